/* A thread makes one Philox draw at a time. The grid just fills the GPU, since each of its blocks
 * takes a ticket for the counter. */
#include "nn/dropout.h"
#include "ops/random/claim.h"
#include "runtime/kernel.cuh"

static __global__ void fill_mask(wni_dropout_args a, wni_state *state, int64_t draws)
{
    pdl_wait_and_trigger();
    uint64_t first = wni_claim(state, draws);
    for (int64_t draw = grid_thread(); draw < draws; draw += grid_threads())
        wni_dropout_fill(&a, state->seed, first, draw);
}

WNI_LAUNCHER(wni_dropout_cuda)
{
    auto &a = *static_cast<const wni_dropout_args *>(arguments);
    int64_t draws = wni_dropout_draws(a.rows, a.width);
    unsigned grid = wni_min(blocks_for(draws, 256), 8 * machine->multiprocessors);
    launch_dependent(fill_mask, grid, 256, 0, a, machine, machine->state, draws);
}
