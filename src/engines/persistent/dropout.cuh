/* Dropout in the fused engine draws the numbers that it draws on the tape. */
#ifndef WNI_FUSED_DROPOUT_CUH
#define WNI_FUSED_DROPOUT_CUH

#include "engines/persistent/exchange.cuh"
#include "nn/dropout.h"

/* The mask that wn_dropout would draw at step t, when `draws_before` blocks a row have been. */
__device__ inline Quad dropout_mask(const wni_fused_plan &plan, const wni_state *state, int t,
                                    int draws_before, int width, float rate, Spot s)
{
    uint64_t block = state->counter + t * plan.order.batch * plan.draws +
                     static_cast<int64_t>(rows_of_step(plan, t)) * draws_before + s.column / 2;
    auto row = [&](unsigned r) {
        wni_bits bits = wni_philox(state->seed, 0, block + wni_dropout_draws(r, width));
        return float2{wni_dropout_scale(s.column % 2 ? bits.word[2] : bits.word[0], rate),
                      wni_dropout_scale(s.column % 2 ? bits.word[3] : bits.word[1], rate)};
    };
    float2 upper = row(2 * s.row), lower = row(2 * s.row + 1);
    return {upper.x, upper.y, lower.x, lower.y};
}

#endif
