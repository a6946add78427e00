/* A segment takes 256 threads, with four neighbours each. A step is short, so what counts is
 * the chain of loads that depend on each other: all of a thread's loads start at once. */
#include "optim/step.h"
#include "runtime/vector.cuh"

constexpr int THREADS = WNI_UPDATE_SEGMENT / 4;

static __global__ void act_on_clock(wni_clock_args a, const wni_state *state)
{
    pdl_wait_and_trigger();
    wni_clock_act(&a, state);
}

WNI_LAUNCHER(wni_clock_cuda)
{
    auto &a = *static_cast<const wni_clock_args *>(arguments);
    launch_dependent(act_on_clock, 1, 1, 0, a, machine, machine->state);
}

/* A thread's four elements of a segment. */
struct share {
    const wni_update_item *item;
    int64_t first;
    int left;
    bool aligned;

    __device__ share(const wni_update_args &a, int64_t segment)
    {
        item = wni_find_segment(&a, segment, &first);
        first += 4 * (threadIdx.x % THREADS);
        left = int(wni_min(item->count - first, 4));
        aligned =
            left == 4 && is_aligned(item->weights) && is_aligned(item->grads); /* moments are */
    }

    __device__ float4 load(const float *from) const
    {
        return from ? load_float4(from + first, left, aligned) : float4{};
    }

    __device__ void store(float *to, float4 values) const
    {
        if (to)
            store_float4(to + first, left, aligned, values);
    }
};

/* The blocks are large, so that there are few sums for the update to add. */
constexpr int SEGMENTS = WNI_SEGMENTS_A_SUM;

static __global__ void __launch_bounds__(SEGMENTS *THREADS)
    sum_squares(const __grid_constant__ wni_update_args a, int64_t segments)
{
    __shared__ float of_warp[WARP];
    int64_t segment = grid_thread() / THREADS;
    share mine(a, wni_min(segment, segments - 1));
    /* CUDA 12.0's compiler crashes if the loop carries `item`, which points into the arguments. */
    const float *grads = mine.item->grads;
    pdl_wait_and_trigger();
    float sum = 0;
    while (segment < segments) {
        float4 g = mine.load(grads);
        if ((segment += SEGMENTS * gridDim.x) < segments) {
            mine = share(a, segment);
            grads = mine.item->grads;
        }
        sum += (g.x * g.x + g.y * g.y) + (g.z * g.z + g.w * g.w);
    }
    sum = sum_of_lanes(sum);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x < WARP)
        sum = sum_of_lanes(of_warp[threadIdx.x]);
    if (threadIdx.x == 0)
        a.square_sums[blockIdx.x] = sum;
}

WNI_LAUNCHER(wni_squares_cuda)
{
    auto &a = *static_cast<const wni_update_args *>(arguments);
    launch_dependent(sum_squares, a.square_sum_count, SEGMENTS * THREADS, 0, a, machine,
                     wni_update_segments(&a));
}

/* Every warp adds up the squares for itself, which is quicker than a launch for that. */
static __global__ void __launch_bounds__(THREADS)
    update(const __grid_constant__ wni_update_args a, const wni_state *state)
{
    const share mine(a, blockIdx.x);
    const wni_update_item &item = *mine.item;
    pdl_wait_and_trigger();
    bool halted = state->halted;
    wni_step_sizes sizes = a.clock->sizes;
    float4 weight = mine.load(item.weights), grad = mine.load(item.grads);
    float4 first = mine.load(item.moments[0]), second = mine.load(item.moments[1]);
    if (a.square_sum_count) {
        float4 sums = {};
#pragma unroll 1
        for (int i = threadIdx.x % WARP * 4, left; (left = a.square_sum_count - i) > 0;
             i += 8 * WARP)
            sums = sums + load_float4(a.square_sums + i, left, false) +
                   load_float4(a.square_sums + i + 4 * WARP, left - 4 * WARP, false);
        grad = grad * wni_clip_scale(&a, sum_of_lanes((sums.x + sums.y) + (sums.z + sums.w)));
    }
    if (!item.keeps_grads)
        mine.store(item.grads, {});
    if (halted)
        return;
    weight = {wni_update(&a.rule, sizes, weight.x, grad.x, &first.x, &second.x),
              wni_update(&a.rule, sizes, weight.y, grad.y, &first.y, &second.y),
              wni_update(&a.rule, sizes, weight.z, grad.z, &first.z, &second.z),
              wni_update(&a.rule, sizes, weight.w, grad.w, &first.w, &second.w)};
    mine.store(item.weights, weight);
    mine.store(item.moments[0], first);
    mine.store(item.moments[1], second);
}

WNI_LAUNCHER(wni_update_cuda)
{
    auto &a = *static_cast<const wni_update_args *>(arguments);
    launch_dependent(update, blocks_for(wni_update_segments(&a), 1), THREADS, 0, a, machine,
                     machine->state);
}
