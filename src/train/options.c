/* Checking a run before it starts, and filling in the defaults of its options. */
#include <inttypes.h>

#include "data/preprocessing.h"
#include "ops/augment/augment.h"
#include "tensor/tape.h"
#include "train/run.h"

static void expect_at_least(wn_context *ctx, const char *name, int64_t value, int least)
{
    if (value < least)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s is %" PRId64 "; give %d or more", name, value, least);
}

/* An optimizer mostly lists parameters in the model's order, so each search starts where the last
 * one ended. */
int *wni_places_in_model(wn_context *ctx, const wn_optimizer *optimizer, const wn_model *model)
{
    int *places = wni_calloc(ctx, (size_t)optimizer->count, sizeof *places);
    for (int i = 0, next = 0; places && i < optimizer->count; i++) {
        places[i] = -1;
        for (int tried = 0; places[i] < 0 && tried < model->parameter_count; tried++) {
            if (model->parameters[next]->node == optimizer->tracked[i].parameter->node)
                places[i] = next;
            next = (next + 1) % model->parameter_count;
        }
    }
    return places;
}

static bool trains_the_model(const wni_run *run)
{
    for (int i = 0; run->places && i < run->optimizer->count; i++)
        if (run->places[i] >= 0 && !run->optimizer->tracked[i].parameter->node->frozen)
            return true;
    return false;
}

/* The model learns to read its inputs as this data set does. Images may bring new classes, but
 * rescaled columns would undo what it has learnt. */
static bool take_preprocessing(const wni_run *run)
{
    wni_preprocessing *p = run->data->preprocessing;
    const wn_dataset *validation = run->options.validation;
    if (p && !p->image.channels)
        wni_preprocessing_expect(run->ctx, run->model->preprocessing, p);
    if (validation)
        wni_preprocessing_expect(run->ctx, p, validation->preprocessing);
    if (!run->ctx->status)
        wni_preprocessing_share(run->model, p);
    return !run->ctx->status;
}

bool wni_settle_run(wni_run *run)
{
    wn_context *ctx = run->ctx;
    wn_fit_options *o = &run->options;
    if (!wni_accept(ctx, run->model, &wni_model_kind) ||
        !wni_accept(ctx, run->optimizer, &wni_optimizer_kind) ||
        !wni_settle_task(run->model, run->data, &o->loss) ||
        (o->validation && !wni_settle_task(run->model, o->validation, &o->loss)))
        return false;
    o->batch = wni_min(o->batch ? o->batch : 32, run->data->rows);
    if ((o->decay_epochs || o->decay != 0) && o->schedule != WN_STEP_DECAY)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "decay and decay_epochs apply only to WN_STEP_DECAY");
    o->decay = o->decay != 0 ? o->decay : 0.1f;
    expect_at_least(ctx, "epochs", o->epochs, 1);
    expect_at_least(ctx, "batch", o->batch, 1);
    expect_at_least(ctx, "warmup_steps", o->warmup_steps, 0);
    expect_at_least(ctx, "decay_epochs", o->decay_epochs, o->schedule == WN_STEP_DECAY);
    expect_at_least(ctx, "max_steps", o->max_steps, 0);
    expect_at_least(ctx, "patience", o->patience, 0);
    if ((o->patience || o->keep_best) && !o->validation)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s needs a validation set to watch",
                 o->patience ? "patience" : "keep_best");
    if (o->epochs > INT32_MAX || o->decay_epochs > INT32_MAX)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "a run has at most 2^31 - 1 epochs");
    if (!(o->decay > 0 && o->decay <= 1))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "decay is %g; give more than 0 and at most 1", o->decay);
    if ((unsigned)o->schedule > WN_STEP_DECAY)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_schedule", (int)o->schedule);
    if ((unsigned)o->engine > WN_EAGER)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_engine", (int)o->engine);
    if (wni_distorts(&o->augment))
        wni_can_augment(run->data->inputs, &o->augment);
    run->places = wni_places_in_model(ctx, run->optimizer, run->model);
    if (!trains_the_model(run))
        wni_fail(
            ctx, WN_ERROR_ARGUMENT,
            "the optimizer holds none of this model's parameters, or all are frozen; make it from "
            "wn_parameters(model)");
    if (ctx->no_grad || ctx->is_recording)
        wni_fail(ctx, WN_ERROR_STATE, "cannot train %s",
                 ctx->no_grad ? "after wn_no_grad_begin" : "while recording");
    return take_preprocessing(run);
}

wni_schedule wni_schedule_of(const wn_fit_options *o, const wni_order *order)
{
    int64_t epoch_steps = wni_epoch_steps(order);
    return (wni_schedule){o->schedule, o->epochs * epoch_steps, o->warmup_steps,
                          o->decay_epochs * epoch_steps, o->decay};
}
