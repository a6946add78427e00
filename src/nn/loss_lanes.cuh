/* Sums of a loss's terms, over neighbouring lanes or a block. The number of lanes is a power of
 * two, and every lane of the warp must take part. */
#ifndef WNI_LOSS_LANES_CUH
#define WNI_LOSS_LANES_CUH

#include "nn/loss_terms.h"
#include "runtime/kernel.cuh"

__device__ inline wni_accumulator sum_of_warp(wni_accumulator mine)
{
    return {sum_of_lanes(mine.loss), sum_of_lanes(mine.weight), sum_of_lanes(mine.right)};
}

/* Lane i reads classes i, i + lanes, .... All learn the first class on top. */
template <class Row>
__device__ inline wni_class_row survey_classes(const wni_loss_rule &rule, Row logits, int classes,
                                               int32_t label, int lanes, int *best)
{
    int lane = threadIdx.x % lanes, first = classes;
    wni_class_row row = {-INFINITY, 0, 0};
#pragma unroll 1
    for (int c = lane; c < classes; c += lanes)
        row.top = fmaxf(row.top, logits[c]);
    for (int apart = 1; apart < lanes; apart *= 2)
        row.top = fmaxf(row.top, __shfl_xor_sync(ALL_LANES, row.top, apart));
#pragma unroll 1
    for (int c = lane; c < classes; c += lanes) {
        row.sum += expf(logits[c] - row.top);
        row.shares += wni_class_share(&rule, c, label, classes);
        first = logits[c] == row.top ? min(first, c) : first;
    }
    for (int apart = 1; apart < lanes; apart *= 2) {
        row.sum += __shfl_xor_sync(ALL_LANES, row.sum, apart);
        row.shares += __shfl_xor_sync(ALL_LANES, row.shares, apart);
        first = min(first, __shfl_xor_sync(ALL_LANES, first, apart));
    }
    *best = first;
    return row;
}

/* For a block of whole warps. The sum is in thread 0. */
__device__ inline wni_accumulator sum_of_block(wni_accumulator mine)
{
    __shared__ wni_accumulator of_warp[WARP];
    mine = sum_of_warp(mine);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = mine;
    __syncthreads();
    if (threadIdx.x >= WARP)
        return mine;
    return sum_of_warp(threadIdx.x < blockDim.x / WARP ? of_warp[threadIdx.x] : wni_accumulator{});
}

#endif
