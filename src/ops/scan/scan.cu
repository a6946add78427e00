/* A scan that reads and writes each element once, and gives the same bits every run.
 *
 * A block scans one tile of a row in registers, and then needs the sum of all tiles before it. The
 * usual look-back adds up whatever happens to be ready, so its rounding depends on timing. Here
 * the tiles are the leaves of a fixed tree with 32 children a node. Write a tile's number in base
 * 32: each digit says how many nodes of that level lie before it under the same parent, and one
 * warp fetches them with one load a level. The last tile of a node posts the node's sum, which
 * depends on nothing outside the node, so no chain of waits runs along the row. */
#include <string.h>

#include "ops/reduce/team.cuh"
#include "ops/scan/scan.h"

namespace
{

constexpr int LEVELS = 5, DIGIT_BITS = 5;
constexpr int MOST_WARPS = 16;

struct Tiling {
    int tiles;         /* in a row */
    int letters;       /* for a row: the nodes of all levels */
    uint32_t *mailbox; /* a count of the blocks that have read their mail, then the letters */
    wni_state *state;
    int ahead, nap; // TUNE
};

template <class T>
__device__ T warp_sum(T value)
{
    for (int step = 1; step < WARP; step *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

/* Run by one warp: posts what this tile completes, and returns the sum of the tiles before it. */
template <class T>
__device__ T sum_before(int tile, T own, const Tiling &tiling, uint32_t *mail)
{
    int lane = threadIdx.x, boxes[LEVELS];
    uint32_t letters[LEVELS];
    for (int level = 0, first = 0; level < LEVELS; level++) {
        int node = tile >> DIGIT_BITS * level;
        boxes[level] = first + node / WARP * WARP + lane;
        letters[level] = lane < node % WARP ? 0 : ~0u; /* nothing to wait for reads as zero */
        first += (tiling.tiles - 1) >> DIGIT_BITS * level;
        first = tiling.tiles > WARP ? (first + WARP - 1) & -WARP : first;
    }
    T before = 0;
    bool completes = tile + 1 < tiling.tiles; /* nobody would read the last tile's letters */
#pragma unroll
    for (int level = 0; level < LEVELS; level++) {
        int node = tile >> DIGIT_BITS * level;
        if (completes && node % WARP < WARP - 1) {
            T sum = before + own; /* never all ones: the GPU's own NaN has a clear sign bit */
            uint32_t bits;
            memcpy(&bits, &sum, sizeof bits);
            if (lane == node % WARP)
                post(mail + boxes[level], ~bits);
            completes = false;
        }
        if (node == 0)
            break;
        for (int looks = 0; !letters[level] && looks < PATIENCE; looks++) {
            if (looks && tiling.nap)
                __nanosleep(tiling.nap); // TUNE
            for (int above = level; above < LEVELS; above++)
                if (!letters[above])
                    letters[above] = peek(mail + boxes[above]);
        }
        if (!letters[level])
            wni_raise(tiling.state, WNI_FAULT_STALL, 0, 0, 0);
        uint32_t bits = ~letters[level];
        T sum;
        memcpy(&sum, &bits, sizeof sum);
        before += warp_sum(sum);
    }
    return before;
}

/* Turns a warp's quads into their running sums, and returns their total. Quad q of a lane follows
 * quad q of the lane before it, so that each load and store of the warp is contiguous. */
template <class T, int QUADS>
__device__ T scan_warp(pack<T, 4> (&quads)[QUADS], bool exclusive)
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
    return total;
}

template <bool Reverse, class T>
__device__ pack<T, 4> in_order(pack<T, 4> quad)
{
    return Reverse ? pack<T, 4>{{quad.at[3], quad.at[2], quad.at[1], quad.at[0]}} : quad;
}

template <class T, bool Reverse, int QUADS>
__global__ void __launch_bounds__(QUADS == 16 ? 256 : MOST_WARPS * WARP, 2)
    scan_tiles(const wni_scan_args a, const Tiling tiling)
{
    using Quad = pack<T, 4>;
    constexpr int FORTH = Reverse ? -1 : 1, PER_WARP = QUADS * 4 * WARP;
    __shared__ T warp_totals[MOST_WARPS], tile_before;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    int64_t row = blockIdx.x / tiling.tiles;
    int tile = blockIdx.x % tiling.tiles;
    int64_t start = (static_cast<int64_t>(tile) * warps + warp) * PER_WARP + lane * 4;
    int64_t at = row * a.length + (Reverse ? a.length - 1 - start : start);
    const T *x = static_cast<const T *>(a.x) + at;
    T *y = static_cast<T *>(a.y) + at;
    int left = static_cast<int>(wni_min(a.length - start, PER_WARP));
    bool whole = left > PER_WARP - 4 * WARP + 3 && is_aligned(x - 3 * Reverse) &&
                 is_aligned(y - 3 * Reverse);

    Quad quads[QUADS];
    if (whole) {
#pragma unroll
        for (int q = 0; q < QUADS; q++)
            quads[q] = in_order<Reverse>(
                reinterpret_cast<const Quad *>(x - 3 * Reverse)[FORTH * q * WARP]);
    } else {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++) {
            int place = i / 4 * 4 * WARP + i % 4;
            quads[i / 4].at[i % 4] = place < left ? x[FORTH * place] : 0;
        }
    }
    if (tiling.ahead && start + tiling.ahead + PER_WARP < a.length) { // TUNE
        for (int i = lane * 32; i < PER_WARP; i += 1024)
            asm volatile(
                "prefetch.global.L2 [%0];" ::"l"(x + FORTH * (tiling.ahead - lane * 4 + i)));
    }
    T total = scan_warp(quads, a.exclusive);
    if (lane == 0)
        warp_totals[warp] = total;
    __syncthreads();
    T before = warp_sum(lane < warp ? warp_totals[lane] : 0);

    unsigned readers = 0;
    if (tiling.tiles > 1) {
        if (warp == 0) {
            T own = warp_sum(lane < warps ? warp_totals[lane] : 0);
            T sum = sum_before(tile, own, tiling, tiling.mailbox + WARP + row * tiling.letters);
            if (lane == 0) {
                tile_before = sum;
                readers = atomicAdd(tiling.mailbox, 1);
            }
        }
        __syncthreads();
        before += tile_before;
    }

#pragma unroll
    for (auto &quad : quads)
        for (T &value : quad.at)
            value += before;
    if (whole) {
#pragma unroll
        for (int q = 0; q < QUADS; q++)
            reinterpret_cast<Quad *>(y - 3 * Reverse)[FORTH * q * WARP] =
                in_order<Reverse>(quads[q]);
    } else {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++) {
            int place = i / 4 * 4 * WARP + i % 4;
            if (place < left)
                y[FORTH * place] = quads[i / 4].at[i % 4];
        }
    }

    /* Every letter has a reader, so once all blocks have read theirs, none is on its way. */
    if (tiling.tiles > 1 && warp == 0 && __shfl_sync(ALL_LANES, readers, 0) == gridDim.x - 1)
        for (int64_t i = lane; 4 * i < WARP + a.outer * tiling.letters; i += WARP)
            reinterpret_cast<uint4 *>(tiling.mailbox)[i] = {};
}

template <class T, bool Reverse, int QUADS>
void launch_tiles(const wni_scan_args &a, const wni_machine *machine)
{
    int64_t shares = wni_ceil_div(a.length, QUADS * 4 * WARP);
    int warps = static_cast<int>(wni_min(shares, tune("CW", 8)));
    Tiling tiling = {static_cast<int>(wni_ceil_div(shares, warps)),
                     0,
                     a.mailbox ? a.mailbox : static_cast<uint32_t *>(machine->mailbox),
                     machine->state,
                     tune("CA", 0) * 262144,
                     tune("CN", 0)};
    for (int level = 0; level < LEVELS; level++) {
        tiling.letters += (tiling.tiles - 1) >> DIGIT_BITS * level;
        tiling.letters = tiling.tiles > WARP ? (tiling.letters + WARP - 1) & -WARP : tiling.letters;
    }
    unsigned blocks = static_cast<unsigned>(a.outer * tiling.tiles);
    scan_tiles<T, Reverse, QUADS><<<blocks, warps * WARP, 0, stream_of(machine)>>>(a, tiling);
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
        launch_tiles<int32_t, false, 8>(a, machine);
    else if (a.inner > 1 || a.length <= WNI_SCAN_SHORT)
        scan_lines<<<blocks_for(a.outer * a.inner, 128), 128, 0, stream_of(machine)>>>(a);
    else if (a.reverse)
        launch_tiles<float, true, 8>(a, machine);
    else if (tune("CQ", 8) == 4) // TUNE
        launch_tiles<float, false, 4>(a, machine);
    else if (tune("CQ", 8) == 16) // TUNE
        launch_tiles<float, false, 16>(a, machine);
    else
        launch_tiles<float, false, 8>(a, machine);
}

WNI_LAUNCHER(wni_compact_cuda)
{
    const wni_compact_args &a = *static_cast<const wni_compact_args *>(arguments);
    compact<<<blocks_for(a.count, 256), 256, 0, stream_of(machine)>>>(a);
}
