/* A scan that reads and writes each element once, and gives the same bits every run.
 *
 * A block scans one tile of a row in registers, and then needs the sum of all tiles before it. The
 * usual look-back adds up whatever happens to be ready, so its rounding depends on timing. Here
 * the tiles are the leaves of a fixed tree with 128 children a node. Write a tile's number in base
 * 128: each digit says how many nodes of that level lie before it under the same parent. The last
 * tile of a node posts the node's sum, which depends on nothing outside the node, so no chain of
 * waits runs along the row. One more warp in each block, the courier, sees to this mail. */
#include "ops/reduce/short_rows.cuh"
#include "ops/scan/scan.h"

namespace
{

constexpr int LEVELS = 4, DIGIT_BITS = 7, CHILDREN = 1 << DIGIT_BITS;
constexpr int MOST_WARPS = 8; /* besides the courier */

#if __CUDA_ARCH__ == 750
constexpr int RESIDENT = 3; /* Turing has room for 1,024 threads */
#else
constexpr int RESIDENT = 4; /* blocks on a multiprocessor; scouts gain more from registers */
#endif

struct Tiling : wni_scan_args {
    unsigned tiles;         /* in a row */
    int firsts[LEVELS + 1]; /* where each level starts in a row's boxes, and where they end */
    unsigned lead;          /* of the scouts, in tiles */
    wni_state *state;
};

template <class T>
__device__ T warp_sum(T value)
{
    for (int step = 1; step < WARP; step *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

/* What a courier knows of the nodes before its tile. */
template <class T>
struct Courier {
    const Tiling &a;
    unsigned tile;
    uint32_t *mail;
    uint32_t letters[LEVELS][CHILDREN / WARP];

    __device__ Courier(const Tiling &tiling, unsigned row, unsigned own)
        : a(tiling), tile(own), mail(a.mailbox + COUNTER_BYTES / 4 + row * a.firsts[LEVELS])
    {
        for (int level = 0; level < LEVELS; level++)
            for (int i = 0; i < CHILDREN / WARP; i++) /* a node that is not wanted reads as zero */
                letters[level][i] = i * WARP + threadIdx.x < digit(level) ? 0 : ~0u;
    }

    __device__ unsigned digit(int level) const
    {
        return (tile >> DIGIT_BITS * level) % CHILDREN;
    }

    __device__ uint32_t *boxes(int level) const
    {
        return mail + a.firsts[level] + (tile >> DIGIT_BITS * level) - digit(level);
    }

    /* Waits for the letters of levels `low` to `high`, all at once, and returns their sum. */
    __device__ T collect(int low, int high)
    {
        bool missing = true;
        for (int looks = 0; missing && looks < PATIENCE; looks++) {
            for (int level = low; level <= high; level++)
                for (int i = 0; i < CHILDREN / WARP; i++)
                    if (!letters[level][i])
                        letters[level][i] = peek(boxes(level) + i * WARP + threadIdx.x);
            missing = false;
            for (int level = low; level <= high; level++)
                for (uint32_t letter : letters[level])
                    missing |= !letter;
        }
        if (missing)
            wni_raise(a.state, WNI_FAULT_STALL, 0, 0, 0);
        T sum = 0;
        for (int level = low; level <= high; level++)
            for (uint32_t letter : letters[level])
                sum += open_letter<T>(letter);
        return warp_sum(sum);
    }

    /* Given the tile's sum, posts that of the largest node that ends with the tile. */
    __device__ void announce(T sum)
    {
        if (tile + 1 == a.tiles)
            return; /* nobody would read it */
#pragma unroll
        for (int level = 0; level < LEVELS; level++) {
            if (digit(level) < CHILDREN - 1) {
                if (threadIdx.x == 0)
                    post(boxes(level) + digit(level), sum);
                return;
            }
            sum += collect(level, level);
        }
    }
};

/* Turns a warp's quads into their running sums. Quad q of a lane follows
 * quad q of the lane before it, so that each load and store of the warp is contiguous. */
template <class T, int QUADS>
__device__ void scan_warp(pack<T, 4> (&quads)[QUADS], bool exclusive)
{
    int lane = threadIdx.x % WARP;
    T total = 0;
#pragma unroll
    for (auto &quad : quads) {
        T sum = 0;
        for (T &value : quad.at) {
            T after = sum + value;
            value = exclusive ? sum : after;
            sum = after;
        }
        for (int step = 1; step < WARP; step *= 2) {
            T other = __shfl_up_sync(ALL_LANES, sum, step);
            sum += lane >= step ? other : 0;
        }
        T before = __shfl_up_sync(ALL_LANES, sum, 1);
        before = lane ? total + before : total;
        for (T &value : quad.at)
            value += before;
        total += __shfl_sync(ALL_LANES, sum, WARP - 1);
    }
}

template <bool Reverse, class T>
__device__ pack<T, 4> in_order(pack<T, 4> quad)
{
    return Reverse ? pack<T, 4>{{quad.at[3], quad.at[2], quad.at[1], quad.at[0]}} : quad;
}

/* One warp's part of a tile. `left` counts the elements from this lane's first on. */
template <class T, bool Reverse, int QUADS>
struct Part {
    using Quad = pack<T, 4>;
    static constexpr int FORTH = Reverse ? -1 : 1, SIZE = QUADS * 4 * WARP;
    Quad quads[QUADS];
    int left;

    __device__ bool is_whole(const T *at) const
    {
        return left > SIZE - 4 * WARP + 3 && is_aligned(at - 3 * Reverse);
    }

    __device__ void read(const T *x, bool passing)
    {
        const Quad *from = reinterpret_cast<const Quad *>(x - 3 * Reverse);
        if (is_whole(x))
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                quads[q] = in_order<Reverse>(load(from + FORTH * q * WARP, passing));
        else
#pragma unroll
            for (int i = 0; i < 4 * QUADS; i++) {
                int place = i / 4 * 4 * WARP + i % 4;
                quads[i / 4].at[i % 4] = place < left ? x[FORTH * place] : 0;
            }
    }

    __device__ T total() const
    {
        T sum = 0;
#pragma unroll
        for (const Quad &quad : quads)
            sum += (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
        return warp_sum(sum);
    }

    __device__ void write(T *y, T before, bool passing)
    {
        Quad *to = reinterpret_cast<Quad *>(y - 3 * Reverse);
#pragma unroll
        for (Quad &quad : quads)
            for (T &value : quad.at)
                value += before;
        if (is_whole(y))
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                store(to + FORTH * q * WARP, in_order<Reverse>(quads[q]), passing);
        else
#pragma unroll
            for (int i = 0; i < 4 * QUADS; i++) {
                int place = i / 4 * 4 * WARP + i % 4;
                if (place < left)
                    y[FORTH * place] = quads[i / 4].at[i % 4];
            }
    }
};

/* Warp 0 is the courier. The warps meet at barrier 0 once the totals are in shared memory, and at
 * barrier 1 once the sum of the tiles before is; with scouts, each block needs only one of them. */
template <class T, bool Reverse, int QUADS, bool Scouts>
__global__ void __launch_bounds__((MOST_WARPS + 1) * WARP, Scouts ? 3 : RESIDENT)
    scan_tiles(const __grid_constant__ Tiling a)
{
    __shared__ T totals[MOST_WARPS], tile_before;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP - 1, warps = blockDim.x / WARP - 1;
    auto [scout, number] = Scouts ? role_of(a.lead) : role{false, blockIdx.x};
    unsigned all = static_cast<unsigned>(a.outer) * a.tiles;
    unsigned row = a.outer == 1 ? 0 : number / a.tiles, tile = number - row * a.tiles;
    if (number >= all)
        return;

    if (warp < 0) {
        Courier<T> courier(a, row, tile);
        pdl_wait_and_trigger();
        if (scout || !Scouts) {
            __barrier_sync(0);
            courier.announce(warp_sum(lane < warps ? totals[lane] : 0));
        }
        if (scout)
            return;
        T before = courier.collect(0, LEVELS - 1);
        if (lane == 0)
            tile_before = before;
        __barrier_sync(1);
        if (a.tiles > 1)
            sign_off(a.mailbox, all, 4 * a.outer * a.firsts[LEVELS]);
        return;
    }

    Part<T, Reverse, QUADS> part;
    int64_t start = (static_cast<int64_t>(tile) * warps + warp) * part.SIZE + lane * 4;
    int64_t at = row * a.length + (Reverse ? a.length - 1 - start : start);
    part.left = static_cast<int>(wni_min(a.length - start, part.SIZE));
    pdl_wait_and_trigger();
    if (scout)
        part.read(static_cast<const T *>(a.x) + at, false);
    else
        part.read(static_cast<const T *>(a.x) + at, Scouts);
    T total = part.total();
    if (lane == 0)
        totals[warp] = total;
    if (scout || !Scouts)
        __barrier_sync(0);
    if (scout)
        return;
    scan_warp(part.quads, a.exclusive);
    __barrier_sync(1);
    T before = tile_before + warp_sum(lane < warp ? totals[lane] : 0);
    part.write(static_cast<T *>(a.y) + at, before, Scouts);
}

template <class T, bool Reverse, int QUADS, bool Scouts>
void launch_tiles(const wni_scan_args &a, int most_warps, const wni_machine *machine)
{
    int64_t parts = wni_ceil_div(a.length, QUADS * 4 * WARP);
    int warps = static_cast<int>(wni_min(parts, most_warps));
    Tiling t = {a, blocks_for(parts, warps), {}, 0, machine->state};
    t.mailbox = a.mailbox ? a.mailbox : static_cast<uint32_t *>(machine->mailbox);
    for (int level = 0; level < LEVELS; level++) {
        int end = t.firsts[level] + ((t.tiles - 1) >> DIGIT_BITS * level);
        t.firsts[level + 1] = t.tiles > WARP ? (end + WARP - 1) & -WARP : end; /* whole lines */
    }
    unsigned blocks = static_cast<unsigned>(a.outer) * t.tiles;
    if (Scouts) {
        t.lead = blocks_for(lead_bytes(), warps * QUADS * 4 * WARP * sizeof(T));
        blocks = 2 * (blocks + t.lead);
    }
    launch_dependent(scan_tiles<T, Reverse, QUADS, Scouts>, blocks, (warps + 1) * WARP, 0, t,
                     machine);
}

/* A small scan is spread thin, as long as one level of the tree covers it. Scouts pay once the
 * operand outgrows the cache, if their lead can exceed what the resident blocks hold. */
template <class T, bool Reverse>
void launch_tiles(const wni_scan_args &a, const wni_machine *machine)
{
    constexpr int TILE = MOST_WARPS * 8 * 4 * WARP;
    int64_t count = a.outer * a.length,
            lead = count > CHILDREN * TILE ? lead_bytes() / sizeof(T) : 0;
    bool scouts = a.length > TILE && count > 2 * lead && lead > machine->multiprocessors * TILE;
    if (count <= CHILDREN * TILE / 2)
        launch_tiles<T, Reverse, 4, false>(a, count <= CHILDREN * TILE / 4 ? 4 : 8, machine);
    else if (scouts)
        launch_tiles<T, Reverse, 8, true>(a, MOST_WARPS, machine);
    else
        launch_tiles<T, Reverse, 8, false>(a, MOST_WARPS, machine);
}

__global__ void scan_short_rows(const wni_scan_args a)
{
    int length = static_cast<int>(a.length);
    for_short_rows(static_cast<const float *>(a.x), static_cast<float *>(a.y), a.outer, length,
                   [&](float *row, int64_t) {
                       float sum = 0;
                       for (int i = 0; i < length; i++) {
                           float &value = row[a.reverse ? length - 1 - i : i], after = sum + value;
                           value = a.exclusive ? sum : after;
                           sum = after;
                       }
                   });
}

/* A thread walks one line, loading a batch ahead. Neighbours take neighbouring lines. */
__global__ void scan_lines(const wni_scan_args a)
{
    constexpr int BATCH = 16;
    int64_t line = grid_thread(), stride = a.reverse ? -a.inner : a.inner;
    if (line >= a.outer * a.inner)
        return;
    int64_t at =
        (line / a.inner * a.length + (a.reverse ? a.length - 1 : 0)) * a.inner + line % a.inner;
    float before = 0;
    for (int64_t left = a.length; left > 0; left -= BATCH, at += BATCH * stride) {
        float values[BATCH], sum = 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            values[i] = i < left ? static_cast<const float *>(a.x)[at + i * stride] : 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            float after = sum + values[i];
            if (i < left)
                static_cast<float *>(a.y)[at + i * stride] = before + (a.exclusive ? sum : after);
            sum = after;
        }
        before += sum;
    }
}

__global__ void compact(const wni_compact_args a)
{
    if (grid_thread() < a.count)
        wni_compact(&a, grid_thread());
}

} // namespace

WNI_LAUNCHER(wni_scan_cuda)
{
    const wni_scan_args &a = *static_cast<const wni_scan_args *>(arguments);
    if (a.counts)
        launch_tiles<int32_t, false, 8, false>(a, MOST_WARPS, machine);
    else if (a.inner > 1)
        scan_lines<<<blocks_for(a.outer * a.inner, 128), 128, 0, stream_of(machine)>>>(a);
    else if (a.length <= SHORT_ROW)
        launch_short_rows(scan_short_rows, a, machine);
    else if (a.reverse)
        launch_tiles<float, true>(a, machine);
    else
        launch_tiles<float, false>(a, machine);
}

WNI_LAUNCHER(wni_compact_cuda)
{
    const wni_compact_args &a = *static_cast<const wni_compact_args *>(arguments);
    compact<<<blocks_for(a.count, 256), 256, 0, stream_of(machine)>>>(a);
}
