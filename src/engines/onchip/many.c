/* The host queues each epoch for all models at once, with the same few launches however many they
 * are. Now and then it waits, hands on their histories, and sees whether any is still training. */
#include <stdlib.h>

#include "engines/onchip/many.h"
#include "engines/onchip/plan.h"

static const wni_kernel start_runs = {"onchip_start_runs", sizeof(wni_onchip_launch), NULL,
                                      WNI_CUDA(wni_onchip_start_runs_cuda)};
static const wni_kernel end_epoch = {"onchip_end_epoch", sizeof(wni_onchip_launch), NULL,
                                     WNI_CUDA(wni_onchip_end_epoch_cuda)};
static const wni_kernel end_runs = {"onchip_end_runs", sizeof(wni_onchip_launch), NULL,
                                    WNI_CUDA(wni_onchip_end_runs_cuda)};

/* Describes a training, and plans it as one of `models`. Returns why it cannot, or NULL. */
static const char *plan_run(const wni_training *t, int64_t models, bool shared_batch,
                            wni_onchip_run *run, double *us)
{
    const char *why_not = wni_describe_task(t, &run->task);
    *us = why_not ? INFINITY : wni_plan_blocks(run, &t->ctx->device->machine, shared_batch, models);
    return why_not || *us < INFINITY ? why_not : "the model does not fit a block's shared memory";
}

const char *wni_onchip_why_not_many(const wni_training *training)
{
    wni_onchip_run run;
    double us;
    return plan_run(training, 1, false, &run, &us);
}

/* Runs are sorted by the form of their launch, and the slowest come first. */
typedef struct {
    int64_t model;
    int32_t form;
    double epoch_us;
    int64_t heard; /* epochs that the listener has had */
} entry;

/* Large blocks get high numbers. */
static int32_t number_of(wni_block_form form)
{
    return (form.warps * WNI_BLOCK_WARPS - form.resident) * 4 + form.plain * 2 + form.at_once;
}

static int by_form_then_time(const void *first, const void *second)
{
    const entry *a = first, *b = second;
    if (a->form != b->form)
        return b->form - a->form;
    if (a->epoch_us != b->epoch_us)
        return a->epoch_us > b->epoch_us ? -1 : 1;
    return a->model < b->model ? -1 : 1;
}

typedef struct {
    wn_context *ctx;
    wni_onchip_model *models;
    int64_t count;
    entry *entries; /* these three are in the order of the launches */
    wni_onchip_run *runs;
    wni_onchip_progress *progress;
    wni_buffer *scratch;
    bool validates;      /* any run does */
    bool shared_batches; /* a run may have several blocks */
} sweep;

static void describe_run(const sweep *s, const wni_onchip_model *model, wni_onchip_run *run)
{
    const wni_training *t = &model->training;
    const wn_fit_options *o = t->options;
    double us;
    plan_run(t, s->count, s->shared_batches, run, &us);
    wni_bind_task(t, &run->task);
    run->seed = o->seed;
    run->schedule = model->schedule;
    run->last_step =
        wni_min(o->epochs * wni_epoch_steps(&t->order), o->max_steps ? o->max_steps : INT64_MAX);
    run->patience = o->patience;
    const wn_dataset *held_out = o->validation;
    if (held_out)
        run->validation = (wni_onchip_rows){wni_read(held_out->inputs), wni_read(held_out->targets),
                                            wni_read(held_out->subset), (int32_t)held_out->rows,
                                            held_out->inputs->dtype == WN_UINT8};
}

/* Fills in the entries, and returns the microseconds of the longest epoch. */
static double plan_all(const sweep *s, bool shared_batches)
{
    double longest = 0, us;
    for (int64_t i = 0; i < s->count; i++) {
        const wni_training *t = &s->models[i].training;
        plan_run(t, s->count, shared_batches, s->runs, &us);
        us *= (double)wni_epoch_steps(&t->order);
        s->entries[i] = (entry){i, shared_batches ? 0 : number_of(s->runs->plan.form), us, 0};
        longest = fmax(longest, us);
    }
    return longest;
}

static bool set_up(sweep *s)
{
    s->shared_batches = 2 * s->count <= s->ctx->device->machine.multiprocessors &&
                        plan_all(s, true) < plan_all(s, false);
    plan_all(s, s->shared_batches);
    qsort(s->entries, (size_t)s->count, sizeof *s->entries, by_form_then_time);
    for (int64_t i = 0; i < s->count; i++) {
        describe_run(s, &s->models[s->entries[i].model], &s->runs[i]);
        s->validates |= s->runs[i].validation.count > 0;
    }
    s->scratch = wni_buffer_new(s->ctx, wni_scratch_bytes(s->runs, s->count));
    return wni_upload_runs(s->scratch, s->runs, s->count);
}

/* One launch for each form. Blocks that wait for each other must all be in one. */
static void launch_blocks(const sweep *s, wni_onchip_launch all)
{
    for (int64_t first = 0, end = 0; first < s->count; first = end) {
        wni_onchip_launch part = all;
        part.runs += first;
        part.form = s->runs[first].plan.form;
        for (; end < s->count && s->entries[end].form == s->entries[first].form; end++) {
            const wni_onchip_plan *plan = &s->runs[end].plan;
            part.form.plain &= plan->form.plain;
            part.form.at_once &= plan->form.at_once;
            part.blocks = (int32_t)wni_max(part.blocks, plan->blocks);
            part.shared_bytes = (int32_t)wni_max(part.shared_bytes, plan->shared_bytes);
        }
        part.count = (int32_t)(end - first);
        part.beside_previous = first > 0;
        wni_launch(s->ctx, &wni_onchip_block_kernel, &part);
    }
}

static void queue_epoch(const sweep *s, wni_onchip_launch launch, int64_t rounds)
{
    for (int64_t round = 0; round < rounds; round++) {
        wni_launch(s->ctx, &wni_onchip_stage_kernel, &launch);
        launch_blocks(s, launch);
        wni_launch(s->ctx, &wni_onchip_finish_kernel, &launch);
    }
    launch.validating = true;
    if (s->validates)
        launch_blocks(s, launch);
    wni_launch(s->ctx, &end_epoch, &launch);
}

/* Waits for the epochs so far. Returns whether any run has more to do. */
static bool catch_up(const sweep *s, int64_t epoch, wni_onchip_listener listener)
{
    if (wni_download(s->ctx, s->progress, s->runs->progress,
                     (size_t)s->count * sizeof *s->progress))
        return false;
    bool more = false;
    for (int64_t i = 0; i < s->count; i++) {
        const wni_onchip_progress *p = &s->progress[i];
        entry *e = &s->entries[i];
        for (; e->heard < p->epochs; e->heard++)
            listener.on_epoch(e->model, &p->history[e->heard % WNI_ONCHIP_HISTORY], listener.user);
        s->models[e->model].diverged = p->diverged;
        s->models[e->model].best_epoch = p->diverged ? 0 : p->best_epoch;
        more |= !p->diverged && !p->stopped &&
                epoch * wni_epoch_steps(&s->runs[i].task.order) < s->runs[i].last_step;
    }
    return more;
}

static void train(const sweep *s, wni_onchip_listener listener)
{
    int64_t epochs = 0, rounds = 0; /* of launches in an epoch */
    for (const wni_onchip_run *run = s->runs; run < s->runs + s->count; run++) {
        int64_t steps = wni_epoch_steps(&run->task.order);
        epochs = wni_max(epochs, wni_ceil_div(run->last_step, steps));
        rounds = wni_max(rounds, wni_ceil_div(wni_min(steps, run->last_step), run->most_steps));
    }
    wni_onchip_launch launch = {.runs = wni_buffer_write(s->scratch),
                                .count = (int32_t)s->count,
                                .steps = INT64_MAX,
                                .blocks = 1};
    wni_launch(s->ctx, &start_runs, &launch);
    for (bool more = true; more;) {
        launch.epoch++;
        queue_epoch(s, launch, rounds);
        bool last = launch.epoch == epochs ||
                    (listener.go_on && (wni_wait(s->ctx) || !listener.go_on(listener.user)));
        if (last || launch.epoch % WNI_ONCHIP_HISTORY == 0)
            more = catch_up(s, launch.epoch, listener) && !last;
    }
    wni_launch(s->ctx, &end_runs, &launch);
    wni_wait(s->ctx);
}

void wni_onchip_fit_many(wni_onchip_model *models, int64_t count, wni_onchip_listener listener)
{
    if (!count)
        return;
    sweep s = {models->training.ctx, models, count, NULL, NULL, NULL, NULL, false, false};
    s.entries = wni_calloc(s.ctx, (size_t)count, sizeof *s.entries);
    s.runs = wni_calloc(s.ctx, (size_t)count, sizeof *s.runs);
    s.progress = wni_calloc(s.ctx, (size_t)count, sizeof *s.progress);
    if (s.entries && s.runs && s.progress && set_up(&s))
        train(&s, listener);
    wni_buffer_release(s.scratch);
    free(s.entries);
    free(s.runs);
    free(s.progress);
}
