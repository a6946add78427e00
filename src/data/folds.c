/* The rows are shuffled, sorted by their strata, and dealt to the folds like cards. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/folds.h"
#include "ops/random/philox.h"

typedef struct {
    double stratum;
    uint32_t place, row; /* the place is in the shuffle */
} card;

static int by_stratum(const void *first, const void *second)
{
    const card *a = first, *b = second;
    int order = (a->stratum > b->stratum) - (a->stratum < b->stratum);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

int32_t *wni_deal_folds(wn_context *ctx, const double *strata, int64_t rows, int64_t folds,
                        uint64_t seed)
{
    if (folds < 2 || folds > rows)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "cannot make %" PRId64 " folds of %" PRId64 " rows; give 2 to one a row", folds,
                 rows);
    card *cards = ctx->status ? NULL : wni_calloc(ctx, (size_t)rows, sizeof *cards);
    int32_t *dealt = cards ? wni_calloc(ctx, (size_t)rows, sizeof *dealt) : NULL;
    if (dealt) {
        wni_bits key = wni_philox(seed, 3, 0);
        for (uint32_t row = 0; row < rows; row++)
            cards[row] = (card){strata[row], wni_permute(key, (uint32_t)rows, row), row};
        qsort(cards, (size_t)rows, sizeof *cards, by_stratum);
        for (int64_t i = 0; i < rows; i++)
            dealt[cards[i].row] = (int32_t)(i % folds);
    }
    free(cards);
    return dealt;
}

int32_t *wni_folds_of(const wn_dataset *data, int64_t folds, uint64_t seed)
{
    wn_context *ctx = data->object.ctx;
    float *targets = wni_calloc(ctx, (size_t)data->rows, sizeof *targets);
    double *strata = wni_calloc(ctx, (size_t)data->rows, sizeof *strata);
    wni_begin(ctx);
    wn_tensor *all = wn_reshape(wn_cast(wn_targets(data), WN_FLOAT32), WN_SHAPE(data->rows, -1));
    wn_get(wn_slice(all, 1, 0, 1), targets, data->rows);
    wni_end(ctx, NULL);
    for (int64_t i = 0; targets && strata && i < data->rows; i++)
        strata[i] = targets[i];
    int32_t *dealt = strata ? wni_deal_folds(ctx, strata, data->rows, folds, seed) : NULL;
    free(targets);
    free(strata);
    return dealt;
}
