/* Each element of a row crosses the memory bus once each way. A row that fits in a block's
 * registers is held there; a longer one is cut into tiles, whose blocks exchange their largest
 * logits and totals. Rows of millions, and columns too long for softmax_columns.cu, take two
 * passes: a reduction, then `normalise`. */
#include "ops/reduce/mailbox.cuh"
#include "ops/reduce/reduce.h"
#include "ops/reduce/short_rows.cuh"

namespace
{

constexpr int THREADS = 256, MOST_BITS = 10;
constexpr int HELD_ALIGNED = 32768, HELD_UNALIGNED = 12288; /* the longest rows for one block */

/* Combines a value over a group of `lanes` neighbouring threads. All of them get the result. */
template <class Combine>
__device__ float all_reduce(float value, int lanes, float *shared, Combine combine)
{
    for (int step = 1; step < min(WARP, lanes); step *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    if (lanes <= WARP)
        return value;
    int warp = threadIdx.x / WARP, warps = lanes / WARP;
    if (threadIdx.x % WARP == 0)
        shared[warp] = value;
    __syncthreads();
    value = shared[(warp & -warps) + (threadIdx.x & (warps - 1))];
    for (int step = 1; step < warps; step *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

__device__ float group_max(float value, int lanes)
{
    __shared__ float maxima[WARP];
    return all_reduce(value, lanes, maxima, [](float p, float q) { return fmaxf(p, q); });
}

__device__ float group_sum(float value, int lanes)
{
    __shared__ float totals[WARP];
    return all_reduce(value, lanes, totals, [](float p, float q) { return p + q; });
}

/* What a thread keeps for a logit less the largest, and how the total turns that into a result. */
__device__ float keep(float shifted, bool log, float *total)
{
    float weight = expf(shifted);
    *total += weight;
    return log ? shifted : weight;
}

struct finish {
    float scale, shift;

    __device__ finish(float total, bool log)
        : scale(log ? 1 : 1 / total), shift(log ? -logf(total) : 0)
    {
    }

    __device__ float operator()(float kept) const
    {
        return kept * scale + shift;
    }
};

/* A thread's share of a row: every `lanes`-th vector from its first, of which `left` remain. */
template <int Width, int Loads>
struct Share {
    using Vector = vec<float, Width>;
    Vector held[Loads];
    int lanes, left;

    __device__ void read(const float *x, bool streaming)
    {
#pragma unroll
        for (int i = 0; i < Loads; i++) {
            for (float &value : held[i].at)
                value = -INFINITY;
            if (i * lanes < left)
                held[i] = load_vector(reinterpret_cast<const Vector *>(x) + i * lanes, streaming);
        }
    }

    __device__ float row_max() const
    {
        float largest = -INFINITY;
#pragma unroll
        for (int i = 0; i < Loads; i++)
            for (float value : held[i].at)
                largest = fmaxf(largest, value);
        return group_max(largest, lanes);
    }

    /* Returns this thread's total. */
    __device__ float weigh(float largest, bool log)
    {
        float total = 0;
#pragma unroll
        for (int i = 0; i < Loads; i++)
            for (float &value : held[i].at)
                value = keep(value - largest, log, &total);
        return total;
    }

    __device__ void write(float *y, finish result, bool streaming)
    {
#pragma unroll
        for (int i = 0; i < Loads; i++) {
            for (float &value : held[i].at)
                value = result(value);
            if (i * lanes < left)
                store_vector(reinterpret_cast<Vector *>(y) + i * lanes, held[i], streaming);
        }
    }
};

struct Rows : wni_softmax_args {
    int lane_bits;
};

/* A group of 2^lane_bits threads takes a row. */
template <int Width, int Loads>
__global__ void __launch_bounds__(1 << MOST_BITS) softmax_rows(const Rows a)
{
    int lanes = 1 << a.lane_bits, lane = threadIdx.x & (lanes - 1);
    int64_t row = grid_thread() >> a.lane_bits, at = row * a.length + lane * Width;
    Share<Width, Loads> mine;
    mine.lanes = lanes;
    mine.left = row < a.outer ? static_cast<int>(a.length) / Width - lane : 0;
    pdl_wait_and_trigger();
    mine.read(a.x + at, false);
    float total = group_sum(mine.weigh(mine.row_max(), a.log), lanes);
    mine.write(a.y + at, finish(total, a.log), false);
}

template <int Width, int Loads>
void launch_rows(const wni_softmax_args &a, const wni_machine *machine)
{
    int lane_bits = wni_bits_for(wni_ceil_div(a.length, Width * Loads), MOST_BITS);
    int threads = max(THREADS, 1 << lane_bits);
    launch_dependent(softmax_rows<Width, Loads>, blocks_for(a.outer, threads >> lane_bits), threads,
                     0, Rows{a, lane_bits}, machine);
}

constexpr int TILE = WNI_SOFTMAX_ROW / THREADS;

struct Tiles : wni_softmax_args {
    unsigned tiles, distance; /* in a row; and of the prefetching, at least as many */
    void *mailbox;
    wni_state *state;
};

/* A tile's prefetch block publishes its largest logit and total. Its main block then reads those of
 * the whole row, one a thread. */
template <int Width>
__global__ void __launch_bounds__(THREADS, 4) softmax_tiles(const Tiles a)
{
    auto [prefetches, tile] = role_of(a.distance);
    unsigned all = static_cast<unsigned>(a.outer) * a.tiles, row = tile / a.tiles;
    if (tile >= all)
        return;
    int start = (tile - row * a.tiles) * TILE + threadIdx.x * Width;
    int64_t at = row * a.length + start;
    uint64_t *slots = static_cast<uint64_t *>(a.mailbox) + COUNTER_BYTES / sizeof(uint64_t);
    Share<Width, TILE / THREADS / Width> mine;
    mine.lanes = THREADS;
    mine.left = (static_cast<int>(a.length) - start) / Width;
    pdl_wait_and_trigger();
    if (prefetches) {
        mine.read(a.x + at, false);
        float largest = mine.row_max(); /* a tile that is all masked has a total of 0 */
        float total = group_sum(mine.weigh(largest == -INFINITY ? 0 : largest, false), THREADS);
        if (threadIdx.x == 0)
            publish(slots + tile, float2{largest, total});
        return;
    }
    mine.read(a.x + at, true);
    float2 part = {-INFINITY, 0};
    if (threadIdx.x < a.tiles)
        part = wait_for<float2>(slots + row * a.tiles + threadIdx.x, a.state);
    float largest = group_max(part.x, THREADS);
    float total = group_sum(part.y * expf(part.x - largest), THREADS);
    mine.weigh(largest, a.log);
    mine.write(a.y + at, finish(total, a.log), true);
    if (threadIdx.x < WARP)
        clear_if_last(a.mailbox, all, all * sizeof(uint64_t));
}

/* Each launch takes as many rows as the mailbox has room for. */
template <int Width>
void launch_tiles(const wni_softmax_args &a, const wni_machine *machine)
{
    unsigned tiles = blocks_for(a.length, TILE);
    int64_t most = (WNI_MAILBOX_BYTES - COUNTER_BYTES) / sizeof(uint64_t) / tiles;
    for (int64_t row = 0; row < a.outer; row += most) {
        Tiles t = {a, tiles, 0, machine->mailbox, machine->state};
        t.outer = wni_min(most, a.outer - row);
        t.x += row * a.length;
        t.y += row * a.length;
        unsigned all = static_cast<unsigned>(t.outer) * tiles;
        t.distance =
            min(all, max(tiles, blocks_for(prefetch_distance_bytes(), TILE * sizeof(float))));
        launch_dependent(softmax_tiles<Width>, 2 * (all + t.distance), THREADS, 0, t, machine);
    }
}

__global__ void softmax_short_rows(const wni_softmax_args a)
{
    int length = static_cast<int>(a.length);
    for_short_rows(a.x, a.y, a.outer, length, [&](float *row, int64_t) {
        float largest = -INFINITY, total = 0;
        for (int i = 0; i < length; i++)
            largest = fmaxf(largest, row[i]);
        for (int i = 0; i < length; i++)
            row[i] = keep(row[i] - largest, a.log, &total);
        finish result(total, a.log);
        for (int i = 0; i < length; i++)
            row[i] = result(row[i]);
    });
}

/* A thread takes four neighbouring elements, and divides only to find the line of the first. */
__global__ void normalise(const wni_softmax_args a)
{
    int64_t first = grid_thread() * 4, count = a.outer * a.length * a.inner;
    vec<float, 4> held;
    bool whole = first + 4 <= count && is_aligned(a.x);
    if (whole)
        held = *reinterpret_cast<const vec<float, 4> *>(a.x + first);
    int64_t row = first / a.inner, column = first - row * a.inner;
    int64_t outer = row / a.length, step = row - outer * a.length;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (first + i >= count)
            return;
        wni_partial line = a.partials[outer * a.inner + column];
        float shifted = (whole ? held.at[i] : a.x[first + i]) - line.value;
        held.at[i] = a.log ? shifted - logf(line.weight) : __fdividef(expf(shifted), line.weight);
        if (!whole)
            a.y[first + i] = held.at[i];
        if (++column == a.inner) {
            column = 0;
            if (++step == a.length)
                step = 0, outer++;
        }
    }
    if (whole)
        *reinterpret_cast<vec<float, 4> *>(a.y + first) = held;
}

} // namespace

WNI_LAUNCHER(wni_softmax_cuda)
{
    const wni_softmax_args &a = *static_cast<const wni_softmax_args *>(arguments);
    bool aligned = is_aligned(a.x) && a.length % 4 == 0;
    if (a.partials) {
        wni_reduce_args lines = {WNI_FOLD_SOFTMAX, a.outer, a.length,  a.inner, a.x, nullptr, 1, 1,
                                 nullptr,          nullptr, a.partials};
        wni_reduce_cuda(&lines, machine);
        unsigned blocks = blocks_for(a.outer * a.length * a.inner, 4 * THREADS);
        normalise<<<blocks, THREADS, 0, stream_of(machine)>>>(a);
    } else if (a.inner > 1) {
        wni_softmax_columns_cuda(&a, machine);
    } else if (a.length > (aligned ? HELD_ALIGNED : HELD_UNALIGNED)) {
        (aligned ? launch_tiles<4> : launch_tiles<1>)(a, machine);
    } else if (a.length <= SHORT_ROW && !aligned) {
        launch_short_rows(softmax_short_rows, a, machine);
    } else if (aligned) {
        (a.length <= 64     ? launch_rows<4, 2>
         : a.length <= 4096 ? launch_rows<4, 4>
                            : launch_rows<4, 8>)(a, machine);
    } else {
        (a.length <= 4096 ? launch_rows<1, 8> : launch_rows<1, 24>)(a, machine);
    }
}
