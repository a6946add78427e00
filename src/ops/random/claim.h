/* Drawing from the context's stream of Philox draws. The counter lives on the device and is moved
 * by the launch that draws, so each replay of a recording gets new numbers. */
#ifndef WNI_CLAIM_H
#define WNI_CLAIM_H

#include "ops/random/philox.h"

/* Takes the next `draws` draws for the running launch, and returns the counter of the first:
 * draw i is wni_philox(state->seed, 0, first + i). CPU code calls it once, before its threads
 * start. In a kernel, every thread of a one-dimensional grid calls it, once. */
#ifdef __CUDACC__
/* The counter may move only when every block has read it. Each takes a ticket after reading, and
 * the holder of the last moves the counter. Nothing waits, and no second launch is needed. */
__device__ inline uint64_t wni_claim(wni_state *state, uint64_t draws)
{
    __shared__ uint64_t shared_first;
    uint64_t first = 0;
    if (threadIdx.x == 0)
        shared_first = first = *static_cast<volatile uint64_t *>(&state->counter);
    __syncthreads();
    if (threadIdx.x == 0) {
        if (gridDim.x > 1)
            __threadfence();
        if (gridDim.x == 1 || atomicInc(&state->tickets, gridDim.x - 1) == gridDim.x - 1)
            state->counter = first + draws;
    }
    return shared_first;
}
#else
static inline uint64_t wni_claim(wni_state *state, uint64_t draws)
{
    return (state->counter += draws) - draws;
}

#endif

#endif
