/* A warp computes one output of one row, and a block shares that row in shared memory. The time is
 * all latency: so each lane fetches its first weights into registers while the layer before is
 * still running. */
#include "nn/host/gemv.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 256, PREFETCHED = 32;

static __global__ void __launch_bounds__(THREADS) gemv(wni_gemv_args a)
{
    extern __shared__ float x[];
    int lane = threadIdx.x % WARP, output = grid_thread() / WARP, row = blockIdx.y;
    const float *weight = a.weight + static_cast<int64_t>(min(output, a.outputs - 1)) * a.inputs;
    pdl_trigger();
    float prefetched[PREFETCHED];
#pragma unroll
    for (int k = 0; k < PREFETCHED; k++)
        prefetched[k] = k * WARP + lane < a.inputs ? weight[k * WARP + lane] : 0;
    float bias = a.bias ? a.bias[min(output, a.outputs - 1)] : 0;

    pdl_wait();
    for (int i = threadIdx.x; i < a.inputs; i += THREADS)
        x[i] = a.x[row * a.inputs + i];
    __syncthreads();

    float sum = 0;
#pragma unroll
    for (int k = 0; k < PREFETCHED; k++)
        sum += k * WARP + lane < a.inputs ? prefetched[k] * x[k * WARP + lane] : 0;
#pragma unroll 8
    for (int i = PREFETCHED * WARP + lane; i < a.inputs; i += WARP)
        sum += weight[i] * x[i];
    sum = sum_of_lanes(sum);
    if (lane == 0 && output < a.outputs)
        a.y[row * a.outputs + output] = wni_activation_value(a.activation, sum + bias);
}

WNI_LAUNCHER(wni_gemv_cuda)
{
    const auto &a = *static_cast<const wni_gemv_args *>(arguments);
    dim3 blocks(blocks_for(a.outputs, THREADS / WARP), a.rows);
    launch_dependent(gemv, blocks, THREADS, a.inputs * sizeof(float), a, machine);
}
