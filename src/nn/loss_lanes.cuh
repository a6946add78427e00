/* Sums of a loss's terms, over neighbouring lanes or a block. The number of lanes is a power of
 * two, and every lane of the warp must take part. */
#ifndef WNI_LOSS_LANES_CUH
#define WNI_LOSS_LANES_CUH

#include "nn/loss_terms.h"
#include "runtime/kernel.cuh"

template <class T>
__device__ inline T sum_of_lanes(T value, int lanes)
{
    for (int apart = 1; apart < lanes; apart *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}

/* For a block of 32 warps. The sum is in thread 0. */
__device__ inline wni_accumulator sum_of_block(wni_accumulator mine)
{
    __shared__ wni_accumulator of_warp[WARP];
    for (int level = 0; level < 2; level++) {
        mine = {sum_of_lanes(mine.loss, WARP), sum_of_lanes(mine.weight, WARP),
                sum_of_lanes(mine.right, WARP)};
        if (level == 1)
            break;
        if (threadIdx.x % WARP == 0)
            of_warp[threadIdx.x / WARP] = mine;
        __syncthreads();
        mine = of_warp[threadIdx.x % WARP];
    }
    return mine;
}

#endif
