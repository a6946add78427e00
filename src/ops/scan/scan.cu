/* A scan that moves each element from and to DRAM once, and gives the same bits every run.
 *
 * A block scans one tile of a row in registers, and then needs the sum of all tiles before it. The
 * usual decoupled look-back adds up whatever happens to be ready, so its rounding depends on
 * timing. Here the tiles are the leaves of a fixed tree with 128 children a node. Write a tile's
 * number in base 128: each digit says how many nodes of that level lie before it under the same
 * parent. So tile 300 = 2 * 128 + 44 adds the sums of two nodes of level 1, which cover tiles 0 to
 * 255, and of 44 nodes of level 0, which are tiles 256 to 299.
 *
 * The last tile of a node publishes the node's sum as a status (mailbox.cuh). That sum depends on
 * nothing outside the node, so no chain of waits runs along the row. One more warp in each block,
 * the look-back warp, publishes and collects statuses while the others scan. */
#include "ops/reduce/mailbox.cuh"
#include "ops/reduce/short_rows.cuh"
#include "ops/scan/scan.h"

namespace
{

constexpr int LEVELS = 4, DIGIT_BITS = 7, CHILDREN = 1 << DIGIT_BITS;
constexpr int MOST_WARPS = 8; /* besides the look-back warp */

/* Blocks on a multiprocessor. With prefetch blocks, fewer with more registers each are faster. */
constexpr int PREFETCH_OCCUPANCY = 3;
#if __CUDA_ARCH__ == 750
constexpr int OCCUPANCY = 3; /* Turing has room for 1,024 threads */
#else
constexpr int OCCUPANCY = 4;
#endif

/* A slot is the word of the mailbox that takes one node's status. */
struct Tiling : wni_scan_args {
    unsigned tiles;               /* in a row */
    int level_starts[LEVELS + 1]; /* among a row's slots; the last is their count */
    unsigned distance;            /* of the prefetching, in tiles; see role_of */
    wni_state *state;
};

/* The look-back warp, which is the block's first. On each level, lane l keeps the statuses of
 * children l, l + 32, l + 64 and l + 96 of the node above its tile. */
template <class T>
struct LookBack {
    const Tiling &a;
    unsigned tile;
    uint32_t *row_slots;
    uint32_t statuses[LEVELS][CHILDREN / WARP];

    __device__ LookBack(const Tiling &tiling, unsigned row, unsigned own)
        : a(tiling), tile(own),
          row_slots(a.mailbox + COUNTER_BYTES / 4 + row * a.level_starts[LEVELS])
    {
        for (int level = 0; level < LEVELS; level++)
            for (int i = 0; i < CHILDREN / WARP; i++) /* 0: still to come; ~0: a sum of zero */
                statuses[level][i] = i * WARP + threadIdx.x < digit(level) ? 0 : ~0u;
    }

    __device__ unsigned digit(int level) const
    {
        return (tile >> DIGIT_BITS * level) % CHILDREN;
    }

    /* The slot of the first node under the same parent as the tile's own node on this level. */
    __device__ uint32_t *slots(int level) const
    {
        return row_slots + a.level_starts[level] + (tile >> DIGIT_BITS * level) - digit(level);
    }

    /* Waits for the nodes before the tile on levels `low` to `high`, all at once, and returns their
     * sum. Those that an earlier call has seen are not read again. */
    __device__ T collect(int low, int high)
    {
        bool missing = true;
        for (int polls = 0; missing && polls < MAX_POLLS; polls++) {
            for (int level = low; level <= high; level++)
                for (int i = 0; i < CHILDREN / WARP; i++)
                    if (!statuses[level][i])
                        statuses[level][i] = poll(slots(level) + i * WARP + threadIdx.x);
            missing = false;
            for (int level = low; level <= high; level++)
                for (uint32_t status : statuses[level])
                    missing |= !status;
        }
        if (missing)
            wni_raise(a.state, WNI_FAULT_STALL, 0, 0, 0);
        T sum = 0;
        for (int level = low; level <= high; level++)
            for (uint32_t status : statuses[level])
                sum += value_of<T>(status);
        return sum_of_lanes(sum);
    }

    /* Given the tile's sum, publishes that of the largest node that ends with the tile. The smaller
     * ones are last children, which lie before no sibling, so nobody reads them. */
    __device__ void publish_node(T sum)
    {
        if (tile + 1 == a.tiles)
            return; /* nobody would read it */
#pragma unroll
        for (int level = 0; level < LEVELS; level++) {
            if (digit(level) < CHILDREN - 1) {
                if (threadIdx.x == 0)
                    publish(slots(level) + digit(level), sum);
                return;
            }
            sum += collect(level, level);
        }
    }
};

/* Turns a warp's elements into their running sums. A lane holds vectors of four. Vector v of a lane
 * follows vector v of the lane before it, so that each load and store of the warp is contiguous.
 * For each v: scan within the vector, scan the vectors' sums across the lanes, and add those and
 * the total of the earlier v. */
template <class T, int VECTORS>
__device__ void scan_warp(vec<T, 4> (&vectors)[VECTORS], bool exclusive)
{
    int lane = threadIdx.x % WARP;
    T total = 0;
#pragma unroll
    for (auto &vector : vectors) {
        T sum = 0;
        for (T &value : vector.at) {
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
        for (T &value : vector.at)
            value += before;
        total += __shfl_sync(ALL_LANES, sum, WARP - 1);
    }
}

template <bool Reverse, class T>
__device__ vec<T, 4> in_order(vec<T, 4> vector)
{
    return Reverse ? vec<T, 4>{{vector.at[3], vector.at[2], vector.at[1], vector.at[0]}} : vector;
}

/* One warp's part of a tile. `left` counts the row's elements from this lane's first on, up to
 * SIZE. In Reverse the addresses fall, so the 16 bytes of a vector start three elements below its
 * first. */
template <class T, bool Reverse, int VECTORS>
struct Part {
    using Vector = vec<T, 4>;
    static constexpr int DIRECTION = Reverse ? -1 : 1, SIZE = VECTORS * 4 * WARP;
    Vector vectors[VECTORS];
    int left;

    /* Whether this lane's last vector lies within the row, and all are aligned. */
    __device__ bool is_whole(const T *at) const
    {
        return left > SIZE - 4 * WARP + 3 && is_aligned(at - 3 * Reverse);
    }

    __device__ void read(const T *x, bool streaming)
    {
        const Vector *from = reinterpret_cast<const Vector *>(x - 3 * Reverse);
        if (is_whole(x))
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                vectors[v] = in_order<Reverse>(load_vector(from + DIRECTION * v * WARP, streaming));
        else
#pragma unroll
            for (int i = 0; i < 4 * VECTORS; i++) {
                int place = i / 4 * 4 * WARP + i % 4;
                vectors[i / 4].at[i % 4] = place < left ? x[DIRECTION * place] : 0;
            }
    }

    __device__ T total() const
    {
        T sum = 0;
#pragma unroll
        for (const Vector &vector : vectors)
            sum += (vector.at[0] + vector.at[1]) + (vector.at[2] + vector.at[3]);
        return sum_of_lanes(sum);
    }

    __device__ void write(T *y, T before, bool streaming)
    {
        Vector *to = reinterpret_cast<Vector *>(y - 3 * Reverse);
#pragma unroll
        for (Vector &vector : vectors)
            for (T &value : vector.at)
                value += before;
        if (is_whole(y))
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                store_vector(to + DIRECTION * v * WARP, in_order<Reverse>(vectors[v]), streaming);
        else
#pragma unroll
            for (int i = 0; i < 4 * VECTORS; i++) {
                int place = i / 4 * 4 * WARP + i % 4;
                if (place < left)
                    y[DIRECTION * place] = vectors[i / 4].at[i % 4];
            }
    }
};

/* The two kinds of warp work side by side, and synchronise at two named barriers:
 *
 *     the scanning warps                      the look-back warp
 *     load, and leave their sums in `totals`
 *                              -- barrier 0 --
 *     scan their parts                        publishes; collects the sum of the tiles before
 *                              -- barrier 1 --
 *     add what lies before them, and store    helps to leave the mailbox zeroed
 *
 * With Prefetch, a tile's prefetch block only loads and publishes, and needs only barrier 0. Its
 * main block does all but publish, and needs only barrier 1. Either may have to wait for statuses:
 * a prefetch block does if its tile is the last of a node. */
template <class T, bool Reverse, int VECTORS, bool Prefetch>
__global__ void __launch_bounds__((MOST_WARPS + 1) * WARP,
                                  Prefetch ? PREFETCH_OCCUPANCY : OCCUPANCY)
    scan_tiles(const __grid_constant__ Tiling a)
{
    __shared__ T totals[MOST_WARPS], tile_before;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP - 1, warps = blockDim.x / WARP - 1;
    auto [prefetches, number] = Prefetch ? role_of(a.distance) : role{false, blockIdx.x};
    unsigned all = static_cast<unsigned>(a.outer) * a.tiles;
    unsigned row = a.outer == 1 ? 0 : number / a.tiles, tile = number - row * a.tiles;
    if (number >= all)
        return;

    if (warp < 0) {
        LookBack<T> look_back(a, row, tile);
        pdl_wait_and_trigger();
        if (prefetches || !Prefetch) {
            __barrier_sync(0);
            look_back.publish_node(sum_of_lanes(lane < warps ? totals[lane] : 0));
        }
        if (prefetches)
            return;
        T before = look_back.collect(0, LEVELS - 1);
        if (lane == 0)
            tile_before = before;
        __barrier_sync(1);
        if (a.tiles > 1)
            clear_if_last(a.mailbox, all, 4 * a.outer * a.level_starts[LEVELS]);
        return;
    }

    Part<T, Reverse, VECTORS> part;
    int64_t start = (static_cast<int64_t>(tile) * warps + warp) * part.SIZE + lane * 4;
    int64_t at = row * a.length + (Reverse ? a.length - 1 - start : start);
    part.left = static_cast<int>(wni_min(a.length - start, part.SIZE));
    pdl_wait_and_trigger();
    if (prefetches) /* two calls, so that `streaming` is a constant in each */
        part.read(static_cast<const T *>(a.x) + at, false);
    else
        part.read(static_cast<const T *>(a.x) + at, Prefetch);
    T total = part.total();
    if (lane == 0)
        totals[warp] = total;
    if (prefetches || !Prefetch)
        __barrier_sync(0);
    if (prefetches)
        return;
    scan_warp(part.vectors, a.exclusive);
    __barrier_sync(1);
    T before = tile_before + sum_of_lanes(lane < warp ? totals[lane] : 0);
    part.write(static_cast<T *>(a.y) + at, before, Prefetch);
}

template <class T, bool Reverse, int VECTORS, bool Prefetch>
void launch_tiles(const wni_scan_args &a, int most_warps, const wni_machine *machine)
{
    int64_t parts = wni_ceil_div(a.length, VECTORS * 4 * WARP);
    int warps = static_cast<int>(wni_min(parts, most_warps));
    Tiling t = {a, blocks_for(parts, warps), {}, 0, machine->state};
    t.mailbox = a.mailbox ? a.mailbox : static_cast<uint32_t *>(machine->mailbox);
    constexpr int LINE = 32; /* slots in a cache line; the levels of a long row share none */
    for (int level = 0; level < LEVELS; level++) {
        int end = t.level_starts[level] + ((t.tiles - 1) >> DIGIT_BITS * level);
        t.level_starts[level + 1] = t.tiles > LINE ? (end + LINE - 1) & -LINE : end;
    }
    unsigned blocks = static_cast<unsigned>(a.outer) * t.tiles;
    if (Prefetch) {
        t.distance = blocks_for(prefetch_distance_bytes(), warps * VECTORS * 4 * WARP * sizeof(T));
        blocks = 2 * (blocks + t.distance);
    }
    launch_dependent(scan_tiles<T, Reverse, VECTORS, Prefetch>, blocks, (warps + 1) * WARP, 0, t,
                     machine);
}

/* A small scan gets smaller tiles, and so more blocks, as long as one level of the tree covers it.
 * Prefetch blocks pay once the operand outgrows the cache, if they can get ahead of all the running
 * blocks. */
template <class T, bool Reverse>
void launch_tiles(const wni_scan_args &a, const wni_machine *machine)
{
    constexpr int MAX_TILE = MOST_WARPS * 8 * 4 * WARP;
    int64_t count = a.outer * a.length;
    int64_t distance = count > CHILDREN * MAX_TILE ? prefetch_distance_bytes() / sizeof(T) : 0;
    bool prefetch = a.length > MAX_TILE && count > 2 * distance &&
                    distance > machine->multiprocessors * MAX_TILE;
    if (count <= CHILDREN * MAX_TILE / 2)
        launch_tiles<T, Reverse, 4, false>(a, count <= CHILDREN * MAX_TILE / 4 ? 4 : 8, machine);
    else if (prefetch)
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
