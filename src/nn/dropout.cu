/* A thread draws one Philox block at a time. The grid just fills the GPU, since each of its blocks
 * takes a ticket for the counter. */
#include "nn/dropout.h"
#include "ops/random/claim.h"
#include "runtime/kernel.cuh"

static __global__ void fill_mask(wni_dropout_args a, wni_state *state, int64_t blocks)
{
    take_turn();
    uint64_t first = wni_claim(state, blocks);
    for (int64_t block = grid_thread(); block < blocks; block += grid_threads())
        wni_dropout_fill(&a, state->seed, first, block);
}

WNI_LAUNCHER(wni_dropout_cuda)
{
    auto &a = *static_cast<const wni_dropout_args *>(arguments);
    int64_t blocks = wni_dropout_blocks(a.rows, a.width);
    unsigned grid = wni_min(blocks_for(blocks, 256), 8 * machine->multiprocessors);
    launch_early(fill_mask, grid, 256, 0, a, machine, machine->state, blocks);
}
