/* Dropout. Each row starts a new Philox draw, and each draw decides four neighbours, so a kernel
 * that holds any tile of a layer can draw its part of the mask. */
#ifndef WNI_DROPOUT_H
#define WNI_DROPOUT_H

#include "ops/random/philox.h"
#include "warpnet/base.h"

WNI_FORMULA int64_t wni_dropout_draws(int64_t rows, int64_t width)
{
    return rows * wni_ceil_div(width, 4);
}

WNI_FORMULA float wni_dropout_scale(uint32_t word, float rate)
{
    return wni_unit_interval(word) < rate ? 0.0f : 1.0f / (1.0f - rate);
}

typedef struct {
    float *mask;
    int64_t rows, width;
    float rate;
} wni_dropout_args;

/* Fills the part of the mask that one draw decides. */
WNI_FORMULA void wni_dropout_fill(const wni_dropout_args *a, uint64_t seed, uint64_t first,
                                  int64_t draw)
{
    int64_t per_row = wni_dropout_draws(1, a->width);
    int64_t row = draw / per_row, column = draw % per_row * 4;
    wni_bits bits = wni_philox(seed, 0, first + (uint64_t)draw);
    for (int i = 0; i < 4; i++)
        if (column + i < a->width)
            a->mask[row * a->width + column + i] = wni_dropout_scale(bits.word[i], a->rate);
}

WNI_LAUNCHER(wni_dropout_cuda);

/* Records an error unless it is. */
bool wni_is_dropout_rate(wn_context *ctx, float rate);

#endif
