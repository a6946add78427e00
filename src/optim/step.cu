/* One launch updates many tensors. They are cut into segments, laid end to end, and a block takes
 * one segment. Each thread loads all its elements before it stores any, to have many loads in
 * flight. */
#include "optim/update.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 256, EACH = WNI_UPDATE_SEGMENT / THREADS;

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

static __global__ void sum_squares(const __grid_constant__ wni_update_args a)
{
    pdl_wait_and_trigger();
    __shared__ float of_warp[THREADS / WARP];
    int64_t start;
    const wni_update_item *item = wni_find_segment(&a, blockIdx.x, &start);
    float sum = 0;
#pragma unroll
    for (int e = 0; e < EACH; e++) {
        int64_t i = start + threadIdx.x + e * THREADS;
        sum += i < item->count ? item->grads[i] * item->grads[i] : 0;
    }
    for (int apart = 1; apart < WARP; apart *= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, apart);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    for (int warp = 1; warp < THREADS / WARP; warp++)
        sum += of_warp[warp];
    a.squares[blockIdx.x] = sum;
}

WNI_LAUNCHER(wni_squares_cuda)
{
    auto &a = *static_cast<const wni_update_args *>(arguments);
    launch_dependent(sum_squares, blocks_for(wni_update_segments(&a), 1), THREADS, 0, a, machine);
}

static __global__ void update(const __grid_constant__ wni_update_args a, const wni_state *state)
{
    int64_t start;
    const wni_update_item *item = wni_find_segment(&a, blockIdx.x, &start);
    start += threadIdx.x;
    pdl_wait_and_trigger();
    bool halted = state->halted;
    wni_step_sizes sizes = a.clock->sizes;
    float scale = wni_clip_scale(&a);
    float weight[EACH] = {}, grad[EACH] = {}, moment[EACH][2] = {};
#pragma unroll
    for (int e = 0; e < EACH; e++) {
        int64_t i = start + e * THREADS;
        if (i >= item->count)
            continue;
        weight[e] = item->weights[i];
        grad[e] = item->grads[i];
        for (int m = 0; m < 2; m++)
            if (item->moments[m])
                moment[e][m] = item->moments[m][i];
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) {
        int64_t i = start + e * THREADS;
        if (i < item->count && !item->keeps_grads)
            item->grads[i] = 0;
        if (i >= item->count || halted)
            continue;
        item->weights[i] =
            wni_update(&a.rule, sizes, weight[e], scale * grad[e], &moment[e][0], &moment[e][1]);
        for (int m = 0; m < 2; m++)
            if (item->moments[m])
                item->moments[m][i] = moment[e][m];
    }
}

WNI_LAUNCHER(wni_update_cuda)
{
    auto &a = *static_cast<const wni_update_args *>(arguments);
    launch_dependent(update, blocks_for(wni_update_segments(&a), 1), THREADS, 0, a, machine,
                     machine->state);
}
