/* The epochs of a model's latest run. */
#include <inttypes.h>

#include "io/tensors.h"
#include "train/run.h"

wn_history wn_history_of(const wn_model *model)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return (wn_history){0, NULL};
    return (wn_history){model->history_count, model->history};
}

static void put_epoch(FILE *stream, const wn_epoch *e)
{
    const double cells[] = {e->training.loss, e->training.accuracy, e->validation.loss,
                            e->validation.accuracy};
    fprintf(stream, "%" PRId64, e->number);
    for (size_t i = 0; i < sizeof cells / sizeof *cells; i++)
        fprintf(stream, ",%s", isnan(cells[i]) ? "" : wni_show_double(cells[i]).text);
    fprintf(stream, ",%s,%" PRId64 ",%s\n", wni_show_float(e->lr).text, e->steps,
            wni_show_float((float)e->seconds).text);
}

wn_status wn_write_history(const wn_model *model, const char *path)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    if (!model->history_count)
        return wni_fail(ctx, WN_ERROR_STATE, "the model has no history; wn_fit makes one");
    wni_io_error error = {0};
    wni_writer writer;
    if (!ctx->muted && wni_writer_open(&writer, path, &error)) {
        fputs("epoch,loss,accuracy,validation_loss,validation_accuracy,lr,steps,seconds\n",
              writer.stream);
        for (int64_t i = 0; i < model->history_count; i++)
            put_epoch(writer.stream, &model->history[i]);
        wni_writer_commit(&writer, &error);
    }
    wni_relay(ctx, &error);
    return ctx->status;
}
