/* wn_fit: the loop over epochs. */
#include <stdlib.h>
#include <string.h>

#include "ops/augment/augment.h"
#include "runtime/compare.h"
#include "train/run.h"

/* The engines then train on a data set of the run's own, whose inputs each epoch writes anew. */
static void start_augmenting(wni_run *run)
{
    const wn_tensor *inputs = run->originals = wn_inputs(run->data);
    wn_tensor *room = inputs ? wni_empty(run->ctx, inputs->shape, inputs->dtype) : NULL;
    const wn_dataset *copy = wn_dataset_from(room, wn_targets(run->data));
    run->data = copy ? copy : run->data;
}

/* Clears the gradients, and sets the clock, from which the device knows a step's rate and rows. */
static void prepare_optimizer(const wni_run *run)
{
    wn_zero_grad(wn_parameters(run->model));
    for (int i = 0; i < run->optimizer->count; i++) /* it may hold others too */
        wn_zero_grad(WN_TENSORS(run->optimizer->tracked[i].parameter));
    wni_start_run(run->optimizer, wni_schedule_of(&run->options, &run->order), run->step);
}

/* A callback that freezes or thaws a parameter brings another choice. */
static void choose_engine(wni_run *run, wn_fit_result *result)
{
    wni_end_engine(&run->running);
    run->order.subset = wni_read(run->data->subset);
    run->training = (wni_training){run->ctx,      run->model, run->optimizer,  run->data,
                                   &run->options, run->order, run->accumulator};
    run->running = wni_start_engine(&run->training);
    result->engine = run->running.engine ? run->running.engine->kind : result->engine;
    result->why_not_fused = run->running.why_not_fused;
}

/* This works while an error stands, so that the context always gets its stream back. */
static void swap_random_streams(wni_run *run)
{
    _Static_assert(offsetof(wni_state, counter) == offsetof(wni_state, seed) + sizeof(uint64_t),
                   "they are copied as one");
    if (!run->options.seed)
        return;
    wni_device *device = run->ctx->device;
    char *stream = (char *)device->machine.state + offsetof(wni_state, seed);
    uint64_t was[2] = {0};
    const char *failure = device->backend->download(device, was, stream, sizeof was);
    failure =
        failure ? failure : device->backend->upload(device, stream, run->other_stream, sizeof was);
    wni_device_said(run->ctx, failure ? failure : device->backend->wait(device));
    memcpy(run->other_stream, was, sizeof was);
}

static uint64_t shuffle_key(const wni_run *run)
{
    if (run->options.seed && !wni_wait(run->ctx)) /* for the check of the labels */
        return wni_key_of_seed(run->options.seed);
    int32_t key[2] = {0};
    wn_get_int32(wn_integers(run->ctx, WN_SHAPE(2), 0, INT32_MAX), key, 2);
    return (uint64_t)key[0] << 32 | (uint32_t)key[1];
}

/* Nothing is changed unless the labels are sound. */
static void start(wni_run *run, wn_fit_result *result)
{
    wn_context *ctx = run->ctx;
    const wn_fit_options *o = &run->options;
    wni_check_labels(run->data, run->model->outputs);
    wni_check_labels(o->validation, run->model->outputs);
    run->other_stream[0] = o->seed;
    swap_random_streams(run);
    run->order = (wni_order){run->data->rows, o->batch, shuffle_key(run), !o->in_order, NULL};
    run->accumulator = wni_buffer_new(ctx, sizeof(wni_accumulator));
    wni_set_bytes(ctx, wni_buffer_write(run->accumulator), 0, sizeof(wni_accumulator));
    wni_best_start(run);
    wni_checkpoint_open(run, &result->last);
    prepare_optimizer(run);
    if (wni_distorts(&o->augment))
        start_augmenting(run);
    wni_check_ranks_alike(run); /* first, since NCCL waits for all ranks even to record a sum */
    choose_engine(run, result);
    wni_sync_ranks(ctx, "the first step", 0, NULL);
}

/* Runs the rest of the present epoch, up to step `last` at most. */
static wn_epoch run_epoch(wni_run *run, int64_t last, wni_progress *progress)
{
    wn_context *ctx = run->ctx;
    int64_t epoch_steps = wni_epoch_steps(&run->order), number = run->step / epoch_steps + 1;
    int64_t end = wni_min(number * epoch_steps, last);
    wn_epoch epoch = {.number = number, .validation = {NAN, NAN}, .steps = end - run->step};
    double began = wni_seconds();
    if (run->step % epoch_steps == 0 || ctx->muted) /* one rank carries a pooled accumulator on */
        wni_set_bytes(ctx, wni_buffer_write(run->accumulator), 0, sizeof(wni_accumulator));
    if (run->originals)
        wni_augment_epoch(run->data->inputs, run->originals, &run->options.augment, run->order.key,
                          number);
    /* The CPU does a step as it is queued, so it comes back often to move the bar. */
    int64_t at_once = wni_on_gpu(ctx) ? 4096 : 1;
    while (run->step < end && !ctx->status) {
        run->step += run->running.engine->queue(&run->training, run->running.state, run->step,
                                                wni_min(at_once, end - run->step));
        wni_progress_step(progress);
    }
    int64_t rows = wni_min((end - (number - 1) * epoch_steps) * run->order.batch, run->data->rows);
    wni_pool_metrics(run);
    epoch.training = wni_read_metrics(run->accumulator, run->options.loss.kind, rows);
    epoch.seconds = wni_seconds() - began;

    const wni_clock *clock = wni_buffer_read(run->optimizer->clock);
    wni_download(ctx, &epoch.lr, &clock->sizes.lr, sizeof epoch.lr);
    if (run->options.validation)
        epoch.validation = wn_evaluate(run->model, run->options.validation,
                                       &(wn_evaluate_options){.loss = run->options.loss});
    return epoch;
}

/* The first epoch counts only if it is alone. */
static double median_us_per_step(wn_context *ctx, wn_history history)
{
    int64_t count = history.count - (history.count > 1);
    double *values = count ? wni_calloc(ctx, (size_t)count, sizeof *values) : NULL;
    if (!values)
        return NAN;
    const wn_epoch *epochs = history.epochs + history.count - count;
    for (int64_t i = 0; i < count; i++)
        values[i] = 1e6 * epochs[i].seconds / (double)epochs[i].steps;
    qsort(values, (size_t)count, sizeof *values, wni_compare_doubles);
    double median = (values[(count - 1) / 2] + values[count / 2]) / 2;
    free(values);
    return median;
}

static bool ask_callback(wni_run *run, const wn_epoch *epoch, wn_fit_result *result)
{
    wn_context *ctx = run->ctx;
    uint64_t freezes = ctx->freezes;
    int layers = run->model->layer_count;
    wni_begin(ctx);
    swap_random_streams(run);
    wni_caller caller = wni_callback_begin(ctx);
    bool go_on = run->options.on_epoch(epoch, run->options.user);
    wni_callback_end(ctx, caller);
    swap_random_streams(run);
    wni_end(ctx, NULL);
    if (!wni_accept(ctx, run->model, &wni_model_kind) ||
        !wni_accept(ctx, run->optimizer, &wni_optimizer_kind) ||
        !wni_settle_task(run->model, run->data, &run->options.loss))
        return false;
    if (run->model->layer_count != layers)
        wni_fail(ctx, WN_ERROR_STATE, "on_epoch appended a layer; do that between runs");
    else if (go_on && ctx->freezes != freezes)
        choose_engine(run, result);
    return go_on && !ctx->status;
}

static bool is_between_epochs(const wni_run *run)
{
    return run->step % wni_epoch_steps(&run->order) == 0;
}

static bool has_patience(const wni_run *run)
{
    int64_t epochs = run->step / wni_epoch_steps(&run->order);
    return !run->options.patience || epochs - run->best.epoch < run->options.patience;
}

static void run_epochs(wni_run *run, wn_fit_result *result)
{
    wn_context *ctx = run->ctx;
    wn_model *model = run->model;
    const wn_fit_options *o = &run->options;
    int64_t last = o->epochs * wni_epoch_steps(&run->order);
    last = o->max_steps ? wni_min(last, o->max_steps) : last;
    wni_progress progress = wni_progress_start(run);
    model->history_count = 0;
    while (run->step < last && !ctx->status && has_patience(run)) {
        if (!result->steps)
            wni_checkpoint_go_on(run);
        if (o->on_epoch && result->steps) { /* it may have changed labels, or made steps itself */
            wni_check_labels(run->data, model->outputs);
            prepare_optimizer(run);
        }
        wn_epoch epoch = run_epoch(run, last, &progress);
        if (ctx->status || !wni_reserve(ctx, &model->history, model->history_count, sizeof epoch))
            break;
        result->last = model->history[model->history_count++] = epoch;
        result->steps += epoch.steps;
        result->seconds += epoch.seconds;
        if (is_between_epochs(run))
            wni_keep_if_best(&run->best, &epoch);
        wni_progress_epoch(&progress, &epoch);
        bool go_on = !o->on_epoch || !is_between_epochs(run) || ask_callback(run, &epoch, result);
        if (go_on)
            wni_checkpoint_write(run, &epoch, false);
        if (!wni_all_go_on(ctx, go_on && has_patience(run)))
            break;
    }
    wni_checkpoint_write(run, &result->last, true);
    wni_progress_clear(&progress);
    result->us_per_step = median_us_per_step(ctx, wn_history_of(model));
}

wn_fit_result wn_fit(wn_model *model, wn_optimizer *optimizer, const wn_dataset *data,
                     const wn_fit_options *options)
{
    wn_fit_result result = wni_no_result();
    const wni_object *any = model       ? &model->object
                            : optimizer ? &optimizer->object
                                        : (const wni_object *)data;
    wn_context *ctx = any ? any->ctx : NULL;
    wni_run run = {.ctx = ctx, .model = model, .optimizer = optimizer, .data = data};
    run.options = options ? *options : run.options;
    if (wni_ready(ctx, __func__) && wni_settle_run(&run) && optimizer) {
        wni_begin(ctx);
        start(&run, &result);
        run_epochs(&run, &result);
        swap_random_streams(&run);
        result.best_epoch = wni_best_end(ctx, &run.best);
        if (optimizer->object.kind)
            wni_end_run(optimizer);
        wni_buffer_release(run.accumulator);
        wni_end_engine(&run.running);
        wni_checkpoint_close(&run);
        wni_end(ctx, NULL);
    }
    free(run.places);
    wni_sync_ranks(ctx, "the end of wn_fit", 0, NULL);
    result.status = wn_error(ctx);
    return result;
}
