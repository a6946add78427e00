/* A thread draws one Philox block. The counter moves on in a second launch, once all have read it.
 */
#include "nn/dropout.h"
#include "runtime/kernel.cuh"

static __global__ void fill_mask(wni_dropout_args a, const wni_state *state, int64_t blocks)
{
    for (int64_t block = grid_thread(); block < blocks; block += grid_threads())
        wni_dropout_fill(&a, state, block);
}

static __global__ void move_counter(wni_state *state, int64_t blocks)
{
    state->counter += blocks;
}

WNI_LAUNCHER(wni_dropout_cuda)
{
    auto &a = *static_cast<const wni_dropout_args *>(arguments);
    int64_t blocks = wni_dropout_blocks(a.rows, a.width);
    fill_mask<<<blocks_for(blocks, 256), 256, 0, stream_of(machine)>>>(a, machine->state, blocks);
    move_counter<<<1, 1, 0, stream_of(machine)>>>(machine->state, blocks);
}
