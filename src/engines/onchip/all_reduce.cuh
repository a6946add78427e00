/* The end of a step whose batch several blocks have shared. Each has left partial gradients in
 * global memory. Now each block takes a slice of the parameters, adds up all partials of it in a
 * fixed order, and updates it. The kernel must have had a cooperative launch. */
#ifndef WNI_ONCHIP_ALL_REDUCE_CUH
#define WNI_ONCHIP_ALL_REDUCE_CUH

#include <cooperative_groups.h>

#include "engines/onchip/formulas.cuh"

/* Four neighbours in a packed array. */
struct float4_place {
    int at;

    __device__ share<4> load(float *array) const
    {
        float4 x = float4_at(array + at);
        return {x.x, x.y, x.z, x.w};
    }

    __device__ void store(float *array, share<4> x) const
    {
        float4_at(array + at) = {x.at[0], x.at[1], x.at[2], x.at[3]};
    }
};

/* Adds up partials first, first + stride, ... at one place, with many loads in flight. */
__device__ inline float4 sum_of_partials(const wni_onchip_run &run, int at, int first, int stride,
                                         int partials)
{
    constexpr int IN_FLIGHT = 14;
    float4 sum = {};
    for (; first < partials; first += IN_FLIGHT * stride) {
        float4 loaded[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (int partial = first + i * stride; partial < partials)
                loaded[i] = __ldcg(&float4_at(run.partials + partial * run.plan.parameters + at));
#pragma unroll
        for (float4 x : loaded)
            sum = sum + x;
    }
    return sum;
}

/* Afterwards run.packed has the new parameters. If any thread of the grid has `diverged`, nothing
 * is updated, and all return false. `scratch` has a float4 for each thread. */
__device__ inline bool all_reduce_and_update(const wni_onchip_run &run, int partials,
                                             wni_step_sizes sizes, bool diverged, float4 *scratch)
{
    if (diverged)
        run.progress->diverged = true;
    cooperative_groups::this_grid().sync();
    bool stop = *static_cast<volatile bool *>(&run.progress->diverged);

    /* A slice is mostly narrower than a block, so several threads share each of its float4s. */
    const int all = run.plan.parameters / 4, slice = (all + gridDim.x - 1) / gridDim.x;
    const int width = min(slice, int(blockDim.x)), ways = blockDim.x / width;
    const int way = threadIdx.x / width, end = min(all, int(blockIdx.x + 1) * slice);
    for (int first = blockIdx.x * slice; first < end; first += width) {
        int i = first + threadIdx.x % width;
        float4 sum =
            i < end && way < ways ? sum_of_partials(run, 4 * i, way, ways, partials) : float4{};
        scratch[threadIdx.x] = sum;
        __syncthreads();
        if (i < end && way == 0 && !stop) {
            for (int other = 1; other < ways; other++)
                sum = sum + scratch[threadIdx.x + other * width];
            update(run.task.rule, sizes, float4_place{4 * i}, share<4>{sum.x, sum.y, sum.z, sum.w},
                   run.packed, run.packed + run.plan.parameters, run.plan.parameters);
        }
    }
    cooperative_groups::this_grid().sync();
    return !stop;
}

/* All blocks then run at the same time, or the launch fails. */
template <class Arguments>
void launch_cooperative(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes,
                        const Arguments &arguments, const wni_machine *machine)
{
    void *list[] = {const_cast<Arguments *>(&arguments)};
    cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(kernel), blocks, threads, list,
                                shared_bytes, stream_of(machine));
}

#endif
