/* Running a model on a data set, a batch at a time. The results stay on the device until the last
 * batch is done. */
#include <inttypes.h>

#include "data/preprocessing.h"
#include "engines/tape/step.h"
#include "train/evaluate.h"

/* The rows at a time, fewer if a layer's output would then be over 64 MiB. */
static int64_t default_batch(const wn_model *model)
{
    return wni_max(1, wni_min(4096, (1 << 24) / wni_widest_row(model)));
}

static bool takes_rows(const wn_model *model, const wn_dataset *data)
{
    wn_context *ctx = model->object.ctx;
    if (!wni_accept(ctx, data, &wni_dataset_kind))
        return false;
    if (data->features != model->inputs) {
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the model takes rows of %" PRId64 " numbers, and the data set's have %" PRId64,
                 model->inputs, data->features);
        return false;
    }
    return wni_takes_inputs(model, data->inputs);
}

/* Opens a call that runs a model on a data set. NULL unless they suit each other. */
static wn_context *enter(const char *call, const wn_model *model, const wn_dataset *data)
{
    wn_context *ctx =
        model ? wni_enter(call, model, &wni_model_kind) : wni_enter(call, data, &wni_dataset_kind);
    bool usable = ctx && wni_accept(ctx, model, &wni_model_kind) && model &&
                  takes_rows(model, data) &&
                  wni_preprocessing_expect(ctx, model->preprocessing, data->preprocessing);
    const wni_column *lost =
        usable ? wni_preprocessing_lost(model->preprocessing, data->preprocessing) : NULL;
    if (lost)
        wni_tell(ctx,
                 "the model was trained on column %.100s, which reads as 0 in this data set, so "
                 "these scores are not those of its predictions",
                 lost->name);
    return usable ? ctx : NULL;
}

bool wni_settle_task(const wn_model *model, const wn_dataset *data, wn_loss_options *loss)
{
    if (!takes_rows(model, data))
        return false;
    if (data->preprocessing && data->preprocessing->targets.count &&
        loss->kind == WN_BINARY_CROSS_ENTROPY)
        wni_fail(model->object.ctx, WN_ERROR_ARGUMENT,
                 "binary cross-entropy needs targets from 0 to 1, and a file's are classes or are "
                 "standardised; for two classes, use two outputs and the default loss");
    int64_t stored = data->targets->shape.dims[0];
    return wni_settle_loss(loss, &WN_SHAPE(stored, model->outputs), data->targets);
}

wn_metrics wni_metrics_of(wni_accumulator sums, wn_loss_kind kind, int64_t rows)
{
    wn_metrics metrics = {sums.loss * wni_mean_scale(sums.weight), NAN};
    if (kind == WN_CROSS_ENTROPY)
        metrics.accuracy = sums.right / (double)rows;
    else if (kind == WN_BINARY_CROSS_ENTROPY)
        metrics.accuracy = sums.right / sums.weight;
    return metrics;
}

wn_metrics wni_read_metrics(wni_buffer *accumulator, wn_loss_kind kind, int64_t rows)
{
    wni_accumulator sums;
    if (!accumulator ||
        wni_download(accumulator->ctx, &sums, wni_buffer_read(accumulator), sizeof sums))
        return (wn_metrics){NAN, NAN};
    return wni_metrics_of(sums, kind, rows);
}

static wn_tensor *predict_rows(const wn_model *model, const wn_dataset *data, int64_t start,
                               int64_t rows)
{
    wn_tensor *inputs = wni_rows_of(data, data->inputs, start, rows);
    wn_tensor *outputs = wn_predict(model, wn_reshape(inputs, WN_SHAPE(rows, data->features)));
    return wn_reshape(outputs, WN_SHAPE(rows, model->outputs));
}

wn_metrics wn_evaluate(const wn_model *model, const wn_dataset *data,
                       const wn_evaluate_options *options)
{
    wn_context *ctx = enter(__func__, model, data);
    wn_evaluate_options o = options ? *options : (wn_evaluate_options){0};
    if (ctx && o.batch < 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "batch is %" PRId64 "; give 1 or more", o.batch);
    if (!ctx || !wni_settle_task(model, data, &o.loss))
        return (wn_metrics){NAN, NAN};

    wni_buffer *accumulator = wni_buffer_new(ctx, sizeof(wni_accumulator));
    wni_set_bytes(ctx, wni_buffer_write(accumulator), 0, sizeof(wni_accumulator));
    int64_t batch = wni_min(o.batch ? o.batch : default_batch(model), data->rows);
    for (int64_t start = 0; start < data->rows && !ctx->status; start += batch) {
        int64_t rows = wni_min(batch, data->rows - start);
        wni_begin(ctx);
        wn_tensor *targets = wni_rows_of(data, data->targets, start, rows);
        wni_loss(predict_rows(model, data, start, rows), targets, &o.loss, accumulator, start);
        wni_end(ctx, NULL);
    }
    wn_metrics metrics = wni_read_metrics(accumulator, o.loss.kind, data->rows);
    wni_buffer_release(accumulator);
    return metrics;
}

wn_tensor *wni_outputs_for(const wn_model *model, const wn_dataset *data)
{
    wn_context *ctx = data->object.ctx;
    wn_tensor *outputs = wni_empty(ctx, WN_SHAPE(data->rows, model->outputs), WN_FLOAT32);
    int64_t batch = default_batch(model);
    for (int64_t start = 0; start < data->rows && !ctx->status; start += batch) {
        int64_t rows = wni_min(batch, data->rows - start);
        wni_begin(ctx);
        wn_assign(wn_slice(outputs, 0, start, start + rows),
                  predict_rows(model, data, start, rows));
        wni_end(ctx, NULL);
    }
    return outputs;
}

wn_scores wn_score(const wn_model *model, const wn_dataset *data)
{
    wn_context *ctx = enter(__func__, model, data);
    if (!ctx)
        return wni_no_scores;
    wni_begin(ctx);
    wn_scores scores = wn_score_outputs(wni_outputs_for(model, data), data);
    wni_end(ctx, NULL);
    return scores;
}

/* Each row's prediction, coded one-hot, is added to the row of its label. */
wn_tensor *wn_confusion(const wn_model *model, const wn_dataset *data)
{
    wn_context *ctx = enter(__func__, model, data);
    if (!ctx || !wni_expect_dtype(data->targets, WN_INT32, "the data set's class labels") ||
        !wni_settle_task(model, data, &(wn_loss_options){0}))
        return NULL;
    wni_begin(ctx);
    wni_check_labels(data, model->outputs);
    wn_tensor *classes = wn_arange(ctx, model->outputs);
    wn_tensor *counts = wn_zeros(ctx, WN_SHAPE(model->outputs, model->outputs));
    int64_t batch = default_batch(model);
    for (int64_t start = 0; start < data->rows && !ctx->status; start += batch) {
        int64_t rows = wni_min(batch, data->rows - start);
        wni_begin(ctx);
        wn_tensor *guesses = wn_argmax(predict_rows(model, data, start, rows), 1);
        wn_tensor *hits = wn_equal(wn_reshape(guesses, WN_SHAPE(rows, 1)), classes);
        wn_tensor *labels = wni_rows_of(data, data->targets, start, rows);
        wn_assign(counts, wn_add(counts, wn_scatter_rows(hits, labels, model->outputs)));
        wni_end(ctx, NULL);
    }
    return wni_end(ctx, counts);
}
