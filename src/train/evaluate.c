/* Measuring a model on a data set. The sums stay on the device until the last batch is done. */
#include <inttypes.h>

#include "nn/preprocessing.h"
#include "train/run.h"

bool wni_settle_task(const wn_model *model, const wn_dataset *data, wn_loss_options *loss)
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
    return wni_settle_loss(loss, &WN_SHAPE(data->rows, model->outputs), data->targets);
}

wn_metrics wni_read_tally(wni_block *tally, wn_loss_kind kind, int64_t rows)
{
    wn_metrics metrics = {NAN, NAN};
    wni_tally sums;
    if (!tally || wni_download(tally->ctx, &sums, wni_block_read(tally), sizeof sums))
        return metrics;
    metrics.loss = sums.loss * wni_mean_gain(sums.weight);
    if (kind == WN_CROSS_ENTROPY)
        metrics.accuracy = sums.right / (double)rows;
    else if (kind == WN_BINARY_CROSS_ENTROPY)
        metrics.accuracy = sums.right / sums.weight;
    return metrics;
}

wn_metrics wn_evaluate(const wn_model *model, const wn_dataset *data,
                       const wn_evaluate_options *options)
{
    wn_context *ctx = model ? wni_enter(__func__, model, &wni_model_kind)
                            : wni_enter(__func__, data, &wni_dataset_kind);
    wn_evaluate_options o = options ? *options : (wn_evaluate_options){0};
    if (ctx && o.batch < 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "batch is %" PRId64 "; give 1 or more", o.batch);
    if (!ctx || !wni_accept(ctx, model, &wni_model_kind) || !model ||
        !wni_settle_task(model, data, &o.loss) ||
        !wni_preprocessing_expect(ctx, model->preprocessing, data->preprocessing))
        return (wn_metrics){NAN, NAN};

    wni_block *tally = wni_block_new(ctx, sizeof(wni_tally));
    wni_set_bytes(ctx, wni_block_write(tally), 0, sizeof(wni_tally));
    int64_t batch = wni_min(o.batch ? o.batch : 4096, data->rows);
    for (int64_t start = 0; start < data->rows && !ctx->status; start += batch) {
        int64_t rows = wni_min(batch, data->rows - start);
        wni_begin(ctx);
        wn_tensor *inputs =
            wni_view(data->inputs, WN_SHAPE(rows, data->features), start * data->features);
        wn_tensor *targets = wn_slice(data->targets, 0, start, start + rows);
        wni_loss(wn_predict(model, inputs), targets, &o.loss, tally, start);
        wni_end(ctx, NULL);
    }
    wn_metrics metrics = wni_read_tally(tally, o.loss.kind, data->rows);
    wni_block_release(tally);
    return metrics;
}
