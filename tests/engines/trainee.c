#include "runtime/runtime.h" /* before the tests' global `ctx`, which it would shadow */

#include "engines/trainee.h"

#include <math.h>
#include <stdlib.h>

const char *engine_way = "persistent";
wn_precision engine_precision = WN_FP32;

static wn_dataset *data_for(wn_context *c, const task *t)
{
    int64_t outputs = t->widths.dims[t->widths.rank - 1];
    wn_shape shape = WN_SHAPE(t->rows, t->widths.dims[0]);
    wn_tensor *inputs =
        t->pixels ? wn_cast(wn_integers(c, shape, 0, 256), WN_UINT8) : wn_uniform(c, shape, -2, 2);
    bool numbers = t->loss && t->loss != WN_CROSS_ENTROPY;
    return wn_dataset_from(inputs, numbers ? wn_uniform(c, WN_SHAPE(t->rows, outputs), 0, 1)
                                           : wn_integers(c, WN_SHAPE(t->rows), 0, (int)outputs));
}

trainee set_up(wn_context *c, const task *t, wn_engine engine)
{
    trainee it = {.model = wn_sequential(c, t->widths.dims[0]), .data = data_for(c, t)};
    if (t->small_gpu) {
        c->device->machine.shared_bytes = 48 * 1024;
        c->device->machine.multiprocessors = 24;
    }
    if (t->input_dropout > 0)
        wn_append_dropout(it.model, t->input_dropout);
    for (int i = 1; i < t->widths.rank; i++) {
        bool last = i == t->widths.rank - 1;
        wn_append_dense(it.model, t->widths.dims[i]);
        if (last ? t->last_activation : t->activation)
            wn_append_activation(it.model, last ? t->last_activation : t->activation);
        if (!last && t->dropout > 0)
            wn_append_dropout(it.model, t->dropout);
    }
    wn_tensors parameters = wn_parameters(it.model);
    wn_adamw_options adamw = {.lr = 0.01f, .epsilon = 1e-5f, .weight_decay = 0.1f};
    wn_sgd_options sgd = t->sgd.lr > 0 ? t->sgd : (wn_sgd_options){.lr = 0.05f, .momentum = 0.9f};
    it.optimizer = t->adamw ? wn_adamw(parameters, &adamw) : wn_sgd(parameters, &sgd);
    wn_shape classes = WN_SHAPE(t->widths.dims[t->widths.rank - 1]);
    it.options = (wn_fit_options){
        .epochs = 1,
        .batch = t->batch,
        .loss = {.kind = t->loss,
                 .delta = t->loss == WN_HUBER ? 0.3f : 0,
                 .label_smoothing = t->smoothing,
                 .class_weights = t->class_weights ? wn_uniform(c, classes, 0, 2) : NULL},
        .schedule = t->schedule,
        .warmup_steps = t->schedule ? 2 : 0,
        .decay_epochs = t->schedule == WN_STEP_DECAY,
        .quiet = true,
        .engine = engine};
    return it;
}

wn_fit_result train(const trainee *it)
{
    setenv("WARPNET_ENGINE", engine_way, 1);
    wn_fit_result result = wn_fit(it->model, it->optimizer, it->data, &it->options);
    unsetenv("WARPNET_ENGINE");
    return result;
}

void assert_same_moves(const wn_model *a, const wn_model *b, const wn_model *start,
                       double tolerance)
{
    for (int i = 0; i < wn_parameters(a).count; i++) {
        const double *x = values_of(wn_parameters(a).items[i]),
                     *y = values_of(wn_parameters(b).items[i]),
                     *from = values_of(wn_parameters(start).items[i]);
        double error = 0, moved = 0, size = 0;
        for (int64_t j = 0; j < wn_count(wn_parameters(a).items[i]); j++) {
            error += pow(x[j] - y[j], 2);
            moved += pow(y[j] - from[j], 2);
            size += pow(y[j], 2);
        }
        double allowed = tolerance > 0 ? tolerance * sqrt(moved) + 1e-7 * sqrt(size) : 0;
        if (!(sqrt(error) <= allowed))
            fail_msg("parameter %d moved by %g and is off by %g", i, sqrt(moved), sqrt(error));
    }
}

void assert_matches(const task *t, wn_engine engine, wn_engine reference, int64_t epochs,
                    int64_t max_steps, double tolerance)
{
    wn_context *other = open_with((wn_open_options){.seed = 1, .precision = engine_precision});
    reopen_with((wn_open_options){.seed = 1, .precision = engine_precision});
    trainee both[2] = {set_up(ctx, t, WN_EAGER), set_up(other, t, WN_EAGER)};
    wn_fit_result results[2];
    wn_model *start = NULL;
    for (int i = 0; i < 2; i++) {
        both[i].options.max_steps = 2;
        train(&both[i]);
        start = wn_copy_model(both[i].model);
        both[i].options.engine = i ? reference : engine;
        both[i].options.epochs = epochs;
        both[i].options.max_steps = max_steps;
        results[i] = train(&both[i]);
        assert_string_equal(wn_error_message(i ? other : ctx), "");
    }
    assert_int_equal(results[0].engine, engine);
    assert_same_moves(both[0].model, both[1].model, start, tolerance);
    wn_metrics ours = results[0].last.training, theirs = results[1].last.training;
    assert_near(ours.loss, theirs.loss, tolerance * theirs.loss);
    if (!isnan(theirs.accuracy))
        assert_near(ours.accuracy, theirs.accuracy, 1.5 / (double)t->batch * (tolerance > 0));
    assert_near(results[0].last.lr, results[1].last.lr, 0);
    assert_near(wn_item(wn_uniform(ctx, WN_SCALAR, 0, 1)),
                wn_item(wn_uniform(other, WN_SCALAR, 0, 1)), 0);
    wn_close(other);
}

/* The last batch is short in most of these. */
const task small_tasks[] = {
    {WIDTHS(13, 19, 7, 5), 100, 37, .activation = WN_RELU},
    {WIDTHS(50, 33, 10), 70, 32, .activation = WN_LEAKY_RELU, .pixels = true,
     .schedule = WN_COSINE},
    {WIDTHS(9, 70, 16), 5, 1, .activation = WN_SIGMOID, .sgd = {.lr = 0.1f}},
    {WIDTHS(20, 24, 17), 50, 16, .activation = WN_TANH, .adamw = true, .smoothing = 0.1f},
    {WIDTHS(7, 40, 31, 3), 90, 40, .activation = WN_GELU, .loss = WN_MSE,
     .sgd = {.lr = 0.05f, .momentum = 0.9f, .nesterov = true, .weight_decay = 0.01f}},
    {WIDTHS(7, 18, 41), 45, 20, .activation = WN_SILU, .loss = WN_HUBER, .schedule = WN_STEP_DECAY},
    {WIDTHS(12, 20, 1), 45, 20, .activation = WN_TANH, .loss = WN_BINARY_CROSS_ENTROPY},
    {WIDTHS(35, 8, 35), 45, 20, .activation = WN_TANH, .last_activation = WN_SIGMOID,
     .loss = WN_MSE, .pixels = true},
    {WIDTHS(6, 9, 300), 45, 20, WN_TANH, .smoothing = 0.1f},
    {WIDTHS(6, 9, 200), 45, 20, WN_TANH, .loss = WN_BINARY_CROSS_ENTROPY},
    {WIDTHS(1, 1), 9, 4, .loss = WN_MSE},
    {WIDTHS(33, 100), 60, 25, .pixels = true, .class_weights = true, .smoothing = 0.2f},
    {WIDTHS(30, 21, 22, 6), 50, 18, .activation = WN_TANH, .class_weights = true,
     .input_dropout = 0.2f, .dropout = 0.3f},
    {WIDTHS(30, 150, 4), 50, 18, .pixels = true, .input_dropout = 0.5f, .dropout = 0.1f,
     .adamw = true, .schedule = WN_COSINE},
    {WIDTHS(5, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 2), 20, 7, .activation = WN_TANH, .adamw = true}};
