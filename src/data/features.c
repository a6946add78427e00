/* What a model's inputs and outputs stand for, and its answers in those terms. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/readers.h"

enum { ROWS_AT_ONCE = 1 << 14 };

static const wni_kind *kind_of(const void *holder)
{
    bool model = holder && ((const wni_object *)holder)->kind == &wni_model_kind;
    return model ? &wni_model_kind : &wni_dataset_kind;
}

static wni_preprocessing *held_by(const void *holder)
{
    return kind_of(holder) == &wni_model_kind ? ((const wn_model *)holder)->preprocessing
                                              : ((const wn_dataset *)holder)->preprocessing;
}

wni_preprocessing *wni_preprocessing_of(wn_context *ctx, const void *holder, bool images)
{
    if (!wni_accept(ctx, holder, kind_of(holder)))
        return NULL;
    wni_preprocessing *p = held_by(holder);
    if (p && images == (p->image.channels > 0))
        return p;
    wni_fail(ctx, WN_ERROR_ARGUMENT, "the %s is not for %s: it %s", kind_of(holder)->name,
             images ? "image files" : "tables",
             !p       ? "comes from plain arrays, and knows no columns or image size"
             : images ? "comes from a table"
                      : "comes from images");
    return NULL;
}

static int compare_to_column(const void *feature, const void *column)
{
    int64_t index = *(const int64_t *)feature - ((const wni_column *)column)->first_feature;
    return (index >= wni_column_features(column)) - (index < 0);
}

static wn_feature feature_of(const char *call, const void *of, int64_t index, bool input)
{
    const wni_preprocessing *p = wni_enter(call, of, kind_of(of)) ? held_by(of) : NULL;
    const wni_columns *columns = !p ? NULL : input ? &p->inputs : &p->targets;
    if (!columns || index < 0 || index >= wni_columns_features(columns))
        return (wn_feature){.scale = 1};
    const wni_column *c =
        bsearch(&index, columns->items, (size_t)columns->count, sizeof *c, compare_to_column);
    index -= c->first_feature;
    if (c->category_count || index)
        return (wn_feature){c->name, c->category_count ? c->categories[index] : "", 0, 1};
    return (wn_feature){c->name, NULL, c->offset, c->scale};
}

wn_feature wn_input_feature(const void *of, int64_t index)
{
    return feature_of(__func__, of, index, true);
}

wn_feature wn_output_feature(const void *of, int64_t index)
{
    return feature_of(__func__, of, index, false);
}

bool wn_takes_images(const void *of)
{
    return wni_enter(__func__, of, kind_of(of)) && held_by(of) && held_by(of)->image.channels;
}

/* The targets' offsets or scales, as a tensor. */
static wn_tensor *target_terms(wn_context *ctx, const wni_columns *targets, bool offsets)
{
    wni_filler terms = wni_filler_open(ctx, WN_SHAPE(targets->count), WN_FLOAT32);
    for (int64_t k = 0; k < targets->count && !ctx->status; k++)
        *(float *)wni_filler_next(&terms, 1) =
            (float)(offsets ? targets->items[k].offset : targets->items[k].scale);
    return wni_filler_close(&terms);
}

wn_tensor *wni_answer(const wn_model *model, const wn_tensor *inputs)
{
    wn_context *ctx = model->object.ctx;
    const wni_preprocessing *p = model->preprocessing;
    int64_t outputs = wni_preprocessing_outputs(p), rows = wn_dim(inputs, 0);
    if (outputs && outputs != model->outputs)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the model has %" PRId64 " outputs, and its data had %" PRId64
                 " classes or targets",
                 model->outputs, outputs);
    wn_tensor *y = ctx->status ? NULL : wni_empty(ctx, WN_SHAPE(rows, model->outputs), WN_FLOAT32);
    for (int64_t start = 0; start < rows && !ctx->status; start += ROWS_AT_ONCE) {
        int64_t stop = wni_min(start + ROWS_AT_ONCE, rows);
        wni_begin(ctx);
        wn_tensor *x = wn_reshape(wn_slice(inputs, 0, start, stop), WN_SHAPE(stop - start, -1));
        wn_assign(wn_slice(y, 0, start, stop), wn_predict(model, x));
        wni_end(ctx, NULL);
    }
    if (!outputs || wni_preprocessing_classes(p))
        return outputs ? wn_softmax(y, 1) : y;
    return wn_add(wn_mul(y, target_terms(ctx, &p->targets, false)),
                  target_terms(ctx, &p->targets, true));
}
