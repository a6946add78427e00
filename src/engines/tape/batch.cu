/* A block copies one row of the batch, once its first thread has worked out which. Each thread
 * loads several values before it stores any. */
#include "engines/tape/batch.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 128, EACH = 8;

static __device__ float as_input(float number)
{
    return number;
}

static __device__ float as_input(uint8_t pixel)
{
    return wni_brightness(pixel);
}

template <class T>
static __global__ void gather_batch(const __grid_constant__ wni_batch_args a)
{
    __shared__ int64_t from;
    pdl_wait_and_trigger();
    for (int64_t to = blockIdx.x; to < a.rows; to += gridDim.x, __syncthreads()) {
        if (threadIdx.x == 0)
            from = wni_step_row(&a.order, a.clock->run_steps, to);
        __syncthreads();
        const T *row = static_cast<const T *>(a.all_inputs) + from * a.features;
        for (int64_t i = threadIdx.x; i < wni_max(a.features, a.outputs); i += THREADS * EACH) {
            T inputs[EACH];
            uint32_t targets[EACH];
#pragma unroll
            for (int e = 0; e < EACH; e++) {
                int64_t at = i + e * THREADS;
                inputs[e] = at < a.features ? row[at] : 0;
                targets[e] = at < a.outputs ? a.all_targets[from * a.outputs + at] : 0;
            }
#pragma unroll
            for (int e = 0; e < EACH; e++) {
                int64_t at = i + e * THREADS;
                if (at < a.features)
                    a.inputs[to * a.features + at] = as_input(inputs[e]);
                if (at < a.outputs)
                    a.targets[to * a.outputs + at] = targets[e];
            }
        }
    }
}

WNI_LAUNCHER(wni_batch_cuda)
{
    auto &a = *static_cast<const wni_batch_args *>(arguments);
    launch_dependent(a.pixels ? gather_batch<uint8_t> : gather_batch<float>, blocks_for(a.rows, 1),
                     THREADS, 0, a, machine);
}

static __global__ void check_labels(wni_labels_args a, wni_state *state)
{
    for (int64_t row = grid_thread(); row < a.rows; row += grid_threads())
        wni_check_label(&a, row, state);
}

WNI_LAUNCHER(wni_labels_cuda)
{
    auto &a = *static_cast<const wni_labels_args *>(arguments);
    check_labels<<<blocks_for(a.rows, 256), 256, 0, stream_of(machine)>>>(a, machine->state);
}
