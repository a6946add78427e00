/* Early stopping: a copy of all that a run trains, from its epoch of lowest validation loss. */
#include <stdlib.h>

#include "train/run.h"

void wni_best_start(wni_run *run)
{
    const wn_model *model = run->model;
    const wn_optimizer *optimizer = run->optimizer;
    wni_best *best = &run->best;
    if (!run->options.patience && !run->options.keep_best)
        return;
    best->kept = wni_calloc(run->ctx, (size_t)model->parameter_count + (size_t)optimizer->count,
                            sizeof *best->kept);
    for (int i = 0; best->kept && i < model->parameter_count; i++)
        best->kept[best->count++].live = wni_hold(model->parameters[i]);
    for (int i = 0; best->kept && i < optimizer->count; i++)
        if (run->places[i] < 0)
            best->kept[best->count++].live = wni_hold(optimizer->tracked[i].parameter);
    for (int i = 0; best->kept && i < best->count; i++)
        best->kept[i].copy = wn_copy(wn_detach(best->kept[i].live));
}

void wni_keep_if_best(wni_best *best, const wn_epoch *epoch)
{
    if (!best->kept || (best->epoch && !(epoch->validation.loss < best->loss)))
        return;
    best->epoch = epoch->number;
    best->loss = epoch->validation.loss;
    for (int i = 0; i < best->count; i++)
        wn_assign(best->kept[i].copy, best->kept[i].live);
}

int64_t wni_best_end(wn_context *ctx, wni_best *best)
{
    for (int i = 0; i < best->count; i++) {
        if (best->epoch)
            wn_assign(best->kept[i].live, best->kept[i].copy);
        wni_drop(best->kept[i].live);
    }
    free(best->kept);
    return ctx->status ? 0 : best->epoch;
}
