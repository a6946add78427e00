/* A block copies one row of the batch. Every thread works out for itself which row that is. */
#include "runtime/kernel.cuh"
#include "train/batch_args.h"

static __global__ void gather_batch(const __grid_constant__ wni_batch_args a)
{
    for (int64_t to = blockIdx.x; to < a.rows; to += gridDim.x) {
        int64_t from = wni_step_row(&a.order, a.clock->run_steps, to);
#pragma unroll 4
        for (int64_t i = threadIdx.x; i < a.features; i += blockDim.x)
            a.inputs[to * a.features + i] = wni_batch_input(&a, from * a.features + i);
        for (int64_t i = threadIdx.x; i < a.outputs; i += blockDim.x)
            a.targets[to * a.outputs + i] = a.all_targets[from * a.outputs + i];
    }
}

WNI_LAUNCHER(wni_batch_cuda)
{
    auto &a = *static_cast<const wni_batch_args *>(arguments);
    unsigned threads = WARP * blocks_for(wni_min(a.features, 256), WARP);
    gather_batch<<<blocks_for(a.rows, 1), threads, 0, stream_of(machine)>>>(a);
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
