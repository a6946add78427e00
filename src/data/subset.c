/* Data sets that are a list of another's rows: subsets, and the folds of a cross-validation. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/folds.h"
#include "ops/random/philox.h"

wn_tensor *wni_rows_of(const wn_dataset *data, const wn_tensor *stored, int64_t first,
                       int64_t count)
{
    if (data->subset) {
        wn_tensor *numbers = wni_view(data->subset, WN_SHAPE(count), first);
        wn_tensor *rows = wn_gather_rows(stored, numbers);
        wni_drop(numbers);
        return rows;
    }
    wn_shape shape = stored->shape;
    shape.dims[0] = count;
    return wni_view(stored, shape, first * (stored->count / data->rows));
}

/* The numbers are rows of `data`, which may itself be a subset. */
static wn_dataset *subset_of(const wn_dataset *data, const int32_t *numbers, int64_t count)
{
    wn_tensor *rows = wn_tensor_from_int32(data->object.ctx, WN_SHAPE(count), numbers);
    wn_dataset *subset = wni_dataset_with(data->inputs, data->targets, data->preprocessing);
    if (subset) {
        subset->rows = count;
        subset->subset = wni_adopt(data->subset ? wn_gather_rows(data->subset, rows) : rows);
    }
    return subset;
}

wn_dataset *wn_subset(const wn_dataset *data, const wn_tensor *rows)
{
    wn_context *ctx =
        data ? wni_enter(__func__, data, &wni_dataset_kind) : WNI_OPERANDS(__func__, rows);
    if (!ctx || !wni_accept(ctx, data, &wni_dataset_kind) || !data ||
        !wni_accept(ctx, rows, &wni_tensor_kind) ||
        !wni_expect_dtype(rows, WN_INT32, "the row numbers"))
        return NULL;
    if (rows->shape.rank != 1 || !rows->count || rows->count > INT32_MAX) {
        wni_fail(ctx, WN_ERROR_SHAPE, "the row numbers have shape %s; give a list of 1 to 2^31 - 1",
                 wni_show(&rows->shape).text);
        return NULL;
    }
    wni_begin(ctx);
    int32_t *numbers = wni_calloc(ctx, (size_t)rows->count, sizeof *numbers);
    wn_get_int32(rows, numbers, rows->count);
    for (int64_t i = 0; i < rows->count && !ctx->status; i++)
        if (numbers[i] < 0 || numbers[i] >= data->rows)
            wni_fail(ctx, WN_ERROR_VALUE,
                     "%d at position %" PRId64 " is not one of the %" PRId64
                     " rows, which count from 0",
                     numbers[i], i, data->rows);
    wn_dataset *subset = subset_of(data, numbers, rows->count);
    free(numbers);
    return wni_end(ctx, subset);
}

/* Each row's fold, for free(). A row has a place in a permutation, and a fold a range of places. */
static int32_t *deal(wn_context *ctx, int64_t rows, int64_t folds, const wn_fold_options *o)
{
    int32_t *fold_of = wni_calloc(ctx, (size_t)rows, sizeof *fold_of);
    wni_bits key = wni_philox(o->seed, 3, 0);
    for (uint32_t row = 0; fold_of && row < rows; row++) {
        int64_t place = o->in_order ? row : wni_permute(key, (uint32_t)rows, row);
        fold_of[row] = (int32_t)(((place + 1) * folds - 1) / rows);
    }
    return fold_of;
}

wn_dataset *wn_fold(const wn_dataset *data, int64_t fold, const wn_fold_options *options)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    if (!ctx)
        return NULL;
    wn_fold_options o = options ? *options : (wn_fold_options){0};
    int64_t rows = data->rows, folds = o.folds ? o.folds : 5;
    if (folds < 2 || folds > rows)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "cannot make %" PRId64 " folds of %" PRId64 " rows; give 2 to one a row", folds,
                 rows);
    else if (fold < 0 || fold >= folds)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "fold is %" PRId64 "; give 0 to %" PRId64, fold,
                 folds - 1);
    else if (o.in_order && o.stratified)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "folds cannot be both in_order and stratified");
    if (ctx->status)
        return NULL;

    wni_begin(ctx);
    int32_t *fold_of =
        o.stratified ? wni_folds_of(data, folds, o.seed) : deal(ctx, rows, folds, &o);
    int32_t *numbers = fold_of ? wni_calloc(ctx, (size_t)rows, sizeof *numbers) : NULL;
    int64_t held = 0;
    for (int64_t row = 0; numbers && row < rows; row++)
        held += fold_of[row] == fold;
    for (int64_t row = 0, trained_on = 0, held_out = rows - held; numbers && row < rows; row++)
        numbers[fold_of[row] == fold ? held_out++ : trained_on++] = (int32_t)row;
    free(fold_of);
    wn_dataset *training = subset_of(data, numbers, rows - held);
    if (training)
        training->validation = wni_adopt(subset_of(data, numbers + rows - held, held));
    free(numbers);
    return wni_end(ctx, training);
}
