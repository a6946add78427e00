/* A row that fits in a block's registers is read once and written once. Anything else takes two
 * passes: a reduction finds each line's largest logit and total, and `normalise` applies them. */
#include "ops/reduce/reduce.h"
#include "ops/reduce/team.cuh"

namespace
{

constexpr int THREADS = 256, MOST_BITS = 10;

/* Combines a value over a team of `lanes` neighbouring threads. All of them get the result. */
template <class Combine>
__device__ float across_team(float value, int lanes, float *shared, Combine combine)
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

/* A team of 2^lane_bits threads takes a row, and each holds up to `Loads` packs of it. */
template <int Width, int Loads>
__global__ void __launch_bounds__(1 << MOST_BITS)
    softmax_rows(const wni_softmax_args a, int lane_bits)
{
    using Pack = pack<float, Width>;
    __shared__ float tops[WARP], totals[WARP];
    int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
    int64_t row = grid_thread() >> lane_bits;
    int left = row < a.outer ? static_cast<int>(a.length) / Width - lane : 0;
    const Pack *x = reinterpret_cast<const Pack *>(a.x + row * a.length) + lane;
    Pack *y = reinterpret_cast<Pack *>(a.y + row * a.length) + lane;

    Pack held[Loads];
#pragma unroll
    for (int i = 0; i < Loads; i++) {
        for (float &value : held[i].at)
            value = -INFINITY;
        if (i * lanes < left)
            held[i] = x[i * lanes];
    }
    float top = -INFINITY, total = 0;
#pragma unroll
    for (int i = 0; i < Loads; i++)
        for (float value : held[i].at)
            top = fmaxf(top, value);
    top = across_team(top, lanes, tops, [](float p, float q) { return fmaxf(p, q); });
#pragma unroll
    for (int i = 0; i < Loads; i++)
        for (float &value : held[i].at) {
            float weight = expf(value - top);
            total += weight;
            value = a.log ? value - top : weight;
        }
    total = across_team(total, lanes, totals, [](float p, float q) { return p + q; });
    float scale = a.log ? 1 : 1 / total, shift = a.log ? -logf(total) : 0;
#pragma unroll
    for (int i = 0; i < Loads; i++) {
        for (float &value : held[i].at)
            value = value * scale + shift;
        if (i * lanes < left)
            y[i * lanes] = held[i];
    }
}

template <int Width, int Loads>
void launch_rows(const wni_softmax_args &a, const wni_machine *machine)
{
    int lane_bits = bits_for(wni_ceil_div(a.length, Width * Loads), MOST_BITS);
    int threads = max(tune("ST", THREADS), 1 << lane_bits);
    softmax_rows<Width, Loads>
        <<<blocks_for(a.outer, threads >> lane_bits), threads, 0, stream_of(machine)>>>(a,
                                                                                        lane_bits);
}

/* A thread takes four neighbouring elements, and divides only to find the line of the first. */
__global__ void normalise(const wni_softmax_args a)
{
    int64_t first = grid_thread() * 4, count = a.outer * a.length * a.inner;
    pack<float, 4> held;
    bool whole = first + 4 <= count && is_aligned(a.x);
    if (whole)
        held = *reinterpret_cast<const pack<float, 4> *>(a.x + first);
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
        *reinterpret_cast<pack<float, 4> *>(a.y + first) = held;
}

} // namespace

WNI_LAUNCHER(wni_softmax_cuda)
{
    const wni_softmax_args &a = *static_cast<const wni_softmax_args *>(arguments);
    if (a.partials) {
        wni_reduce_args lines = {WNI_FOLD_SOFTMAX, a.outer, a.length,  a.inner, a.x, nullptr, 1, 1,
                                 nullptr,          nullptr, a.partials};
        wni_reduce_cuda(&lines, machine);
        unsigned blocks = blocks_for(a.outer * a.length * a.inner, 4 * THREADS);
        normalise<<<blocks, THREADS, 0, stream_of(machine)>>>(a);
    } else if (is_aligned(a.x) && a.length % 4 == 0) {
        (a.length <= 64                 ? launch_rows<4, 2>
         : a.length <= tune("SL", 4096) ? launch_rows<4, 4>
                                        : launch_rows<4, 8>)(a, machine);
    } else {
        (a.length <= 12     ? launch_rows<1, 6>
         : a.length <= 4096 ? launch_rows<1, 8>
                            : launch_rows<1, 32>)(a, machine);
    }
}
