/* Holding rows out for validation. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "data/dataset.h"
#include "data/preprocessing.h"

uint8_t *wni_choose_parts(wn_context *ctx, int64_t rows, const wn_split_options *options,
                          int64_t counts[2])
{
    double share = options->validation;
    if (!(share >= 0 && share < 1)) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "validation is %g; give a share from 0 to below 1", share);
        return NULL;
    }
    int64_t held = share > 0 ? wni_max(1, llround(share * (double)rows)) : 0;
    if (held && held >= rows) {
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "holding out %" PRId64 " of %" PRId64 " rows leaves none to train on", held, rows);
        return NULL;
    }
    counts[WNI_TRAINED_ON] = rows - held;
    counts[WNI_HELD_OUT] = held;
    uint8_t *parts = wni_calloc(ctx, (size_t)rows, 1);
    int32_t *order = held && !options->tail ? wni_calloc(ctx, (size_t)rows, sizeof *order) : NULL;
    if (order) {
        wn_tensor *permutation = wn_permutation(ctx, rows);
        wn_get_int32(permutation, order, rows);
        wni_drop(permutation);
    }
    for (int64_t i = rows - held; parts && i < rows; i++)
        parts[order ? order[i] : i] = WNI_HELD_OUT;
    free(order);
    return parts;
}

static wn_dataset *rows_where(const wn_dataset *data, const wn_tensor *wanted)
{
    wn_tensor *rows = wn_nonzero(wanted);
    rows = data->subset ? wn_gather_rows(data->subset, rows) : rows;
    return wni_dataset_with(wn_gather_rows(data->inputs, rows), wn_gather_rows(data->targets, rows),
                            data->preprocessing);
}

wn_dataset *wn_split(const wn_dataset *data, const wn_split_options *options)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    if (!ctx)
        return NULL;
    if (data->preprocessing && data->preprocessing->inputs.count)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "this table was standardised by all its rows; give wn_read_table a split instead");
    wni_begin(ctx);
    int64_t counts[2] = {0};
    uint8_t *parts =
        wni_choose_parts(ctx, data->rows, options ? options : &(wn_split_options){0}, counts);
    wn_tensor *held = wn_cast(wn_tensor_from_uint8(ctx, WN_SHAPE(data->rows), parts), WN_FLOAT32);
    free(parts);
    wn_dataset *training = rows_where(data, wn_sub_scalar(held, WNI_HELD_OUT));
    if (training && counts[WNI_HELD_OUT])
        training->validation = wni_adopt(rows_where(data, held));
    return wni_end(ctx, training);
}

const wn_dataset *wn_validation(const wn_dataset *data)
{
    return wni_enter(__func__, data, &wni_dataset_kind) ? data->validation : NULL;
}
