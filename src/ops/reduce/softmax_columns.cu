/* Softmax down columns that registers can hold. A warp holds a patch of 32 steps of 32 neighbouring
 * columns, or fewer steps of more. A stack of up to 32 warps holds patches below each other, and
 * with has.clusters so do the blocks of a cluster, which can read each other's shared memory. */
#include <cooperative_groups.h>

#include "ops/reduce/reduce.h"
#include "runtime/vector.cuh"

namespace
{

constexpr int HELD = 32, MOST_WARPS = 32, FEWEST_WARPS = 8;

struct Patches : wni_softmax_args {
    int across_bits, stack_bits; /* lanes side by side in a warp; warps below each other */
    int blocks;                  /* below each other */
};

/* Merges the partial results of a group of neighbouring lanes. All of them get the result. */
__device__ wni_partial merge_lanes(wni_partial mine, int lanes)
{
    wni_partial all = mine;
    for (int step = 1; step < lanes; step *= 2)
        all.value = fmaxf(all.value, __shfl_xor_sync(ALL_LANES, all.value, step));
    all.weight = wni_weight_under(mine, all.value);
    for (int step = 1; step < lanes; step *= 2)
        all.weight += __shfl_xor_sync(ALL_LANES, all.weight, step);
    return all;
}

/* Each warp comes with its block's result for one column, and leaves with the cluster's. */
__device__ wni_partial merge_blocks(wni_partial mine, int blocks)
{
#if __CUDA_ARCH__ >= 900
    __shared__ wni_partial of_blocks[MOST_WARPS][WARP];
    auto cluster = cooperative_groups::this_cluster();
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    cluster.barrier_wait(); /* until the others have started */
    if (lane < blocks)
        *cluster.map_shared_rank(&of_blocks[warp][cluster.block_rank()], lane) = mine;
    cluster.sync();
    mine = lane < blocks ? of_blocks[warp][lane] : wni_fold_nothing(WNI_FOLD_SOFTMAX);
    mine = merge_lanes(mine, WARP);
#else
    (void)blocks;
    __trap();
#endif
    return mine;
}

/* Turns the warps' results into their columns'. For that a thread takes one of them. */
template <int Width>
__device__ void merge_warps(wni_partial (&mine)[Width], const Patches &a)
{
    __shared__ wni_partial of_warps[MOST_WARPS][WARP + 1];
    int stack = 1 << a.stack_bits, warp = threadIdx.x / WARP, first = warp & -stack;
    int place = threadIdx.x * Width % WARP;
    if (threadIdx.x % WARP < WARP / Width)
        for (int c = 0; c < Width; c++)
            of_warps[warp][place + c] = mine[c];
    __syncthreads();
    wni_partial &taken =
        of_warps[first + (threadIdx.x & (stack - 1))][(threadIdx.x >> a.stack_bits) % WARP];
    wni_partial all = merge_lanes(taken, stack);
    taken = a.blocks > 1 ? merge_blocks(all, a.blocks) : all;
    __syncthreads();
    for (int c = 0; c < Width; c++)
        mine[c] = of_warps[warp][place + c];
}

/* A thread's part of a patch: every `down`-th step of `Width` columns. */
template <int Width>
struct Share {
    static constexpr int LOADS = HELD / Width;
    using Vector = vec<float, Width>;
    Vector held[LOADS];
    float maxima[Width]; /* of the patch */
    int down, left;      /* the latter: steps from its first to the columns' end */
    int64_t at, apart;   /* of its first load, and from one to the next */

    __device__ explicit Share(const Patches &a) : down(WARP >> a.across_bits), apart(down * a.inner)
    {
        int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, across = 1 << a.across_bits;
        int64_t stacks = blockDim.x / WARP >> a.stack_bits; /* side by side in a block */
        int64_t stack = blockIdx.x / a.blocks * stacks + (warp >> a.stack_bits);
        int64_t column = (stack * across + (lane & (across - 1))) * Width, outer = column / a.inner;
        int patch = (blockIdx.x % a.blocks << a.stack_bits) + (warp & ((1 << a.stack_bits) - 1));
        int step = patch * LOADS * down + (lane >> a.across_bits);
        left = outer < a.outer ? static_cast<int>(a.length) - step : 0;
        at = column + (outer * (a.length - 1) + step) * a.inner;
    }

    __device__ void read(const float *x)
    {
        x += at;
#pragma unroll
        for (int i = 0; i < LOADS; i++, x += apart) {
            for (float &value : held[i].at)
                value = -INFINITY;
            if (i * down < left)
                held[i] = *reinterpret_cast<const Vector *>(x);
        }
    }

    /* Gives the patch's results. Unless the logarithm is wanted, the weights replace the logits. */
    __device__ void weigh(const Patches &a, wni_partial (&results)[Width])
    {
        for (int c = 0; c < Width; c++) {
            maxima[c] = -INFINITY;
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                maxima[c] = fmaxf(maxima[c], held[i].at[c]);
            for (int step = 1 << a.across_bits; step < WARP; step *= 2)
                maxima[c] = fmaxf(maxima[c], __shfl_xor_sync(ALL_LANES, maxima[c], step));
            results[c] = {maxima[c], {0}};
        }
#pragma unroll
        for (int i = 0; i < LOADS && (i * Width % 8 || i < a.length); i++) /* eight at a time */
            for (int c = 0; c < Width; c++) { /* a patch that is all masked has a total of 0 */
                float weight = expf(held[i].at[c] - (maxima[c] == -INFINITY ? 0 : maxima[c]));
                results[c].weight += weight;
                held[i].at[c] = a.log ? held[i].at[c] : weight;
            }
        for (int step = 1 << a.across_bits; step < WARP; step *= 2)
            for (wni_partial &p : results)
                p.weight += __shfl_xor_sync(ALL_LANES, p.weight, step);
    }

    __device__ void write(float *y, const wni_partial (&columns)[Width], bool log)
    {
        float scales[Width];
        for (int c = 0; c < Width; c++)
            scales[c] = log ? logf(columns[c].weight)
                            : expf(maxima[c] - columns[c].value) / columns[c].weight;
        y += at;
#pragma unroll
        for (int i = 0; i < LOADS && i * down < left; i++, y += apart) {
            for (int c = 0; c < Width; c++) {
                float &value = held[i].at[c];
                value = log ? value - columns[c].value - scales[c] : value * scales[c];
            }
            store_vector(reinterpret_cast<Vector *>(y), held[i], true);
        }
    }
};

template <int Width>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    softmax_columns(const __grid_constant__ Patches a)
{
#if __CUDA_ARCH__ >= 900
    if (a.blocks > 1)
        cooperative_groups::this_cluster().barrier_arrive();
#endif
    Share<Width> mine(a);
    pdl_wait_and_trigger();
    mine.read(a.x);
    wni_partial results[Width];
    mine.weigh(a, results);
    if (a.stack_bits)
        merge_warps(results, a);
    mine.write(a.y, results, a.log);
}

template <int Width>
void launch(const wni_softmax_args &a, const wni_machine *machine)
{
    int down_bits = wni_bits_for(wni_ceil_div(a.length, HELD / Width), Width == 4 ? 2 : 0);
    int64_t patches = wni_ceil_div(a.length, HELD);
    Patches p = {a, 5 - down_bits, wni_bits_for(patches, 5),
                 static_cast<int>(wni_ceil_div(patches, MOST_WARPS))};
    int warps = max(FEWEST_WARPS, 1 << p.stack_bits);
    int columns = (warps >> p.stack_bits) * Width << p.across_bits; /* of a block */
    launch_clusters(softmax_columns<Width>, blocks_for(a.outer * a.inner, columns) * p.blocks,
                    p.blocks, warps * WARP, 0, p, machine);
}

} // namespace

WNI_LAUNCHER(wni_softmax_columns_cuda)
{
    const wni_softmax_args &a = *static_cast<const wni_softmax_args *>(arguments);
    (is_aligned(a.x) && a.inner % 4 == 0 ? launch<4> : launch<1>)(a, machine);
}
