/* The three ways to run training steps. The step below is the definition. */
#include "tensor/tape.h"
#include "train/run.h"

enum { MANY = 16 }; /* steps in one graph: launching costs about as much as a small step */

/* Unless the user's loss also reads them, a dense layer's weights get all their gradient from one
 * product. That can store it, and then nothing has to clear it or read it back. */
static void overwrite_gradients(const wni_run *run, bool on)
{
    for (int i = 0; i < run->model->layer_count; i++)
        if (run->model->layers[i].kind == WNI_DENSE)
            run->model->layers[i].weight->node->overwritten = on;
}

static void step(const wni_run *run, int64_t rows)
{
    wni_begin(run->ctx);
    wn_tensor *inputs, *targets;
    wni_gather_batch(run, rows, &inputs, &targets);
    bool plain = !run->options.loss.function && !run->ctx->ranks;
    if (plain)
        overwrite_gradients(run, true);
    run->optimizer->mid_step = true;
    if (run->ctx->ranks) {
        wni_learn_share(run, inputs, targets, rows);
    } else {
        wn_tensor *outputs = wni_run_layers(run->model, inputs, true);
        wn_backward(wni_loss(outputs, targets, &run->options.loss, run->tally, 0));
    }
    run->optimizer->mid_step = false;
    wn_step(run->optimizer);
    if (plain)
        overwrite_gradients(run, false);
    wni_end(run->ctx, NULL);
}

static wn_recording *record_step(const wni_run *run, int64_t rows)
{
    wn_record_begin(run->ctx);
    step(run, rows);
    return wn_record_end(run->ctx);
}

static void record(wni_run *run)
{
    int64_t batch = run->order.batch, rest = run->order.rows % batch;
    run->one_step = record_step(run, batch);
    run->short_step = rest ? record_step(run, rest) : NULL;
    if (run->order.rows / batch < 4 * (int64_t)MANY || !wni_on_gpu(run->ctx))
        return;
    wn_record_begin(run->ctx);
    for (int i = 0; i < MANY; i++)
        wn_replay(run->one_step);
    run->many_steps = wn_record_end(run->ctx);
}

/* What the run uses that only the tape can do, or NULL. */
static const char *needs_the_tape(const wni_run *run)
{
    if (run->ctx->ranks)
        return "ranks sum their gradients between launches";
    for (int i = 0; i < run->model->layer_count; i++)
        if (run->model->layers[i].kind == WNI_LAYER_NORM)
            return "the model has layer normalisation";
    for (int i = 0; i < run->model->parameter_count; i++)
        if (run->model->parameters[i]->node->frozen)
            return "a parameter is frozen";
    if (run->optimizer->clip_norm > 0)
        return "the optimizer clips gradients";
    return run->options.loss.function ? "the loss is a function of your own" : NULL;
}

void wni_start_engine(wni_run *run)
{
    /* A callback that freezes a layer brings another choice. */
    wni_fused_end(run);
    wni_drop(run->one_step);
    wni_drop(run->many_steps);
    wni_drop(run->short_step);
    run->one_step = run->many_steps = run->short_step = NULL;

    wn_engine wanted = run->options.engine;
    const char *why_not = wanted > WN_FUSED ? "another engine was chosen" : needs_the_tape(run);
    why_not = why_not ? why_not : wni_fused_start(run);
    run->engine = !why_not ? WN_FUSED : wanted == WN_EAGER ? WN_EAGER : WN_RECORDED;
    run->why_not_fused = why_not ? why_not : "";
    if (wanted == WN_FUSED && why_not)
        wni_fail(run->ctx, WN_ERROR_ARGUMENT, "cannot use WN_FUSED: %s", run->why_not_fused);
    if (run->engine == WN_RECORDED)
        record(run);
}

void wni_queue_steps(wni_run *run, int64_t steps)
{
    for (int64_t end = run->step + steps; run->step < end && !run->ctx->status; run->step++) {
        int64_t rows = wni_step_rows(&run->order, run->step);
        if (run->engine == WN_FUSED) {
            run->step += wni_fused_queue(run, end - run->step) - 1;
        } else if (run->engine == WN_EAGER) {
            step(run, rows);
        } else if (run->many_steps && end - run->step >= MANY &&
                   wni_step_rows(&run->order, run->step + MANY - 1) == run->order.batch) {
            wn_replay(run->many_steps);
            run->step += MANY - 1;
        } else {
            wn_replay(rows == run->order.batch ? run->one_step : run->short_step);
        }
    }
}

const char *wn_engine_name(wn_engine engine)
{
    static const char *const names[] = {"fastest", "fused", "recorded", "eager"};
    return (size_t)engine < sizeof names / sizeof *names ? names[engine] : "none";
}
