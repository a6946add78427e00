/* Dropout in the persistent kernels draws the same random numbers as wn_dropout does in the tape
 * engine (engines/tape/), which runs a step op by op. */
#ifndef WNI_PERSISTENT_DROPOUT_CUH
#define WNI_PERSISTENT_DROPOUT_CUH

#include "engines/persistent/exchange.cuh"
#include "nn/dropout.h"

/* The fragment at `c` of the mask that wn_dropout would make in step t, after earlier layers have
 * made `draws_before` Philox draws for each row. A draw gives four neighbours in a row. */
__device__ inline Fragment dropout_mask(const wni_persistent_plan &plan, const wni_state *state,
                                        int t, int draws_before, int width, float rate, Coord c)
{
    uint64_t counter = state->counter + t * plan.task.order.batch * plan.task.draws +
                       static_cast<int64_t>(rows_of_step(plan, t)) * draws_before + c.column / 2;
    auto row = [&](unsigned r) {
        wni_bits bits = wni_philox(state->seed, 0, counter + wni_dropout_draws(r, width));
        return float2{wni_dropout_scale(c.column % 2 ? bits.word[2] : bits.word[0], rate),
                      wni_dropout_scale(c.column % 2 ? bits.word[3] : bits.word[1], rate)};
    };
    float2 upper = row(2 * c.row), lower = row(2 * c.row + 1);
    return {upper.x, upper.y, lower.x, lower.y};
}

#endif
