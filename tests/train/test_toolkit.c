/* The toolkit inside wn_fit: against PyTorch's runs, and what it tells about a run. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/answers.h"
#include "support/disk.h"

static const char *const names[] = {"0.weight", "0.bias",   "1.weight",
                                    "1.bias",   "3.weight", "3.bias"};

static wn_model *starting_model(void)
{
    wn_model *net = wn_sequential(ctx, 13);
    wn_append_dense(net, 19);
    wn_append_layer_norm(net);
    wn_append_activation(net, WN_TANH);
    wn_append_dense(net, 5);
    for (int i = 0; i < wn_parameters(net).count; i++)
        wn_assign(wn_parameters(net).items[i], answer("start.", names[i]));
    return net;
}

static wn_dataset *rows_of(int64_t start, int64_t stop)
{
    return wn_dataset_from(wn_slice(answer("", "x"), 0, start, stop),
                           wn_slice(answer("", "labels"), 0, start, stop));
}

static wn_optimizer *sgd_of(wn_model *net, float clip_norm)
{
    return wn_sgd(wn_parameters(net), &(wn_sgd_options){0.1f, 0.9f, false, 0.01f, clip_norm});
}

static wn_optimizer *adamw_of(wn_model *net, float clip_norm)
{
    return wn_adamw(wn_parameters(net),
                    &(wn_adamw_options){.lr = 0.01f, .weight_decay = 0.1f, .clip_norm = clip_norm});
}

static wn_tensor *focal(const wn_tensor *logits, const wn_tensor *labels, void *user)
{
    wn_tensor *chosen =
        wn_take_along(wn_log_softmax(logits, 1), wn_reshape(labels, WN_SHAPE(-1, 1)), 1);
    (void)user;
    return wn_neg(
        wn_mean(wn_mul(wn_pow_scalar(wn_sub_scalar(wn_exp(chosen), 1), 2), chosen), WN_ALL));
}

static void follow_pytorch(const char *run, wn_optimizer *(*optimizer)(wn_model *, float),
                           float clip_norm, wn_fit_options options)
{
    options.epochs = 12;
    options.batch = 37;
    options.quiet = true;
    wn_dataset *data = rows_of(0, 37);
    const double *expected = values_of(answer(run, "history"));
    for (options.engine = WN_RECORDED; options.engine <= WN_EAGER; options.engine++) {
        wn_model *net = starting_model();
        wn_set_frozen(wn_layer_parameters(net, 0), strcmp(run, "frozen.") == 0);
        wn_gradcheck_model(net, wn_inputs(data), wn_targets(data), &options.loss, NULL);
        wn_fit(net, optimizer(net, clip_norm), data, &options);
        wn_history history = wn_history_of(net);
        assert_int_equal(history.count, 12);
        for (int64_t i = 0; i < history.count; i++) {
            assert_near(history.epochs[i].training.loss, expected[2 * i], 1e-5);
            assert_near(history.epochs[i].lr, expected[2 * i + 1], 1e-8);
        }
        for (int i = 0; i < 6; i++)
            assert_near(relative_error(wn_parameters(net).items[i], answer(run, names[i])), 0,
                        1e-5);
        assert_near(relative_error(wn_confusion(net, data), answer(run, "confusion")), 0, 0);
    }
}

TEST(layer_norm_clipping_and_freezing_follow_pytorch)
{
    follow_pytorch("plain.", sgd_of, 0, (wn_fit_options){0});
    follow_pytorch("clipped.", sgd_of, 0.5f, (wn_fit_options){0});
    follow_pytorch("adamw_clipped.", adamw_of, 0.5f, (wn_fit_options){0});
    follow_pytorch("frozen.", sgd_of, 0, (wn_fit_options){0});
}

TEST(schedules_follow_pytorch)
{
    follow_pytorch("warmed.", adamw_of, 0,
                   (wn_fit_options){.schedule = WN_COSINE, .warmup_steps = 4});
    follow_pytorch("stepped.", sgd_of, 0,
                   (wn_fit_options){.schedule = WN_STEP_DECAY, .decay_epochs = 5, .decay = 0.5f});
}

TEST(weighted_smoothed_and_own_losses_follow_pytorch)
{
    wn_loss_options balanced = {.label_smoothing = 0.1f,
                                .class_weights = answer("", "class_weights")};
    follow_pytorch("balanced.", sgd_of, 0, (wn_fit_options){.loss = balanced});
    follow_pytorch("focal.", sgd_of, 0, (wn_fit_options){.loss.function = focal});
}

static wn_stats cost_of_epochs(int64_t batch)
{
    wn_model *net = starting_model();
    wn_append_dropout(net, 0.1f);
    wn_set_frozen(wn_layer_parameters(net, 0), true);
    wn_dataset *data = rows_of(0, 37);
    wn_stats before = wn_stats_of(ctx);
    wn_fit_result run = wn_fit(
        net, adamw_of(net, 1), data,
        &(wn_fit_options){
            2, batch, {.function = focal}, data, .warmup_steps = 3, .patience = 5, .quiet = true});
    wn_stats after = wn_stats_of(ctx);
    assert_int_equal(run.engine, WN_RECORDED);
    return (wn_stats){.waits = after.waits - before.waits,
                      .uploads = after.uploads - before.uploads,
                      .downloads = after.downloads - before.downloads};
}

TEST(more_steps_in_an_epoch_bring_no_more_waits_or_copies)
{
    wn_stats one = cost_of_epochs(37), many = cost_of_epochs(2);
    assert_memory_equal(&one, &many, sizeof one);
}

TEST(the_fused_engine_is_refused_what_only_the_tape_can_do)
{
    const char *reasons[] = {"layer normalisation", "frozen", "clips", "your own"};
    for (int i = 0; i < 4; i++) {
        wn_model *net = i == 0 ? starting_model() : wn_mlp(ctx, WN_SHAPE(13, 19, 5), WN_TANH);
        wn_set_frozen(wn_layer_parameters(net, -1), i == 1);
        wn_fit(net, sgd_of(net, i == 2 ? 1 : 0), rows_of(0, 37),
               &(wn_fit_options){1, .loss.function = i == 3 ? focal : NULL, .engine = WN_FUSED});
        assert_error(WN_ERROR_ARGUMENT, reasons[i]);
    }
}

typedef struct {
    wn_model *net, *copy;
} watcher;

static bool thaw_after_two(const wn_epoch *epoch, void *user)
{
    watcher *w = user;
    if (epoch->number == 2) {
        w->copy = wn_keep(wn_copy_model(w->net));
        wn_set_frozen(wn_layer_parameters(w->net, 0), false);
    }
    return wn_history_of(w->net).count < 3;
}

TEST(a_callback_can_thaw_a_layer_keep_a_copy_and_stop_the_run)
{
    watcher w = {starting_model(), NULL};
    wn_set_frozen(wn_layer_parameters(w.net, 0), true);
    wn_fit_options options = {9, .on_epoch = thaw_after_two, .user = &w, .quiet = true};
    assert_int_equal(wn_fit(w.net, sgd_of(w.net, 0), rows_of(0, 37), &options).last.number, 3);
    assert_near(relative_error(wn_parameters(w.copy).items[0], answer("start.", names[0])), 0, 0);
    assert_true(relative_error(wn_parameters(w.net).items[0], answer("start.", names[0])) > 1e-3);
    wn_set_frozen(wn_parameters(w.net), true);
    wn_fit(w.net, sgd_of(w.net, 0), rows_of(0, 37), &options);
    assert_error(WN_ERROR_ARGUMENT, "all are frozen");
}

static bool meddle(const wn_epoch *epoch, void *user)
{
    const watcher *w = user;
    (void)epoch;
    if (w->copy)
        wn_free(w->net);
    else
        wn_append_dense(w->net, 9);
    return false;
}

TEST(a_callback_may_neither_grow_nor_free_the_model)
{
    watcher w = {starting_model(), NULL};
    wn_fit_options options = {2, .on_epoch = meddle, .user = &w, .quiet = true};
    wn_fit(w.net, sgd_of(w.net, 0), rows_of(0, 37), &options);
    assert_error(WN_ERROR_STATE, "on_epoch appended a layer");
    w.copy = w.net;
    wn_fit(w.net, sgd_of(w.net, 0), rows_of(0, 37), &options);
    assert_error(WN_ERROR_STATE, "a model was freed");
}

TEST(an_option_that_would_do_nothing_is_refused)
{
    wn_model *net = starting_model();
    wn_fit(net, sgd_of(net, 0), rows_of(0, 37), &(wn_fit_options){1, .decay_epochs = 5});
    assert_error(WN_ERROR_ARGUMENT, "apply only to WN_STEP_DECAY");
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(2));
    wn_loss(x, x, &(wn_loss_options){.delta = 0.5f});
    assert_error(WN_ERROR_ARGUMENT, "delta applies only to WN_HUBER");
    wn_huber(x, x, 0);
    assert_error(WN_ERROR_ARGUMENT, "delta is 0");
}

/* The labels are noisy and the rows few, so the network first learns and then overfits. */
static wn_fit_result overfit(wn_model **net, wn_dataset **validation, wn_fit_options options)
{
    reopen_with((wn_open_options){.seed = 1});
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(240, 4), 0, 1);
    wn_tensor *labels = wn_argmax(wn_add(x, wn_normal(ctx, WN_SHAPE(240, 4), 0, 1)), 1);
    wn_dataset *data = wn_dataset_from(wn_slice(x, 0, 0, 40), wn_slice(labels, 0, 0, 40));
    options.validation = *validation =
        wn_dataset_from(wn_slice(x, 0, 40, 240), wn_slice(labels, 0, 40, 240));
    *net = wn_mlp(ctx, WN_SHAPE(4, 32, 4), WN_TANH);
    return wn_fit(*net, adamw_of(*net, 0), data, &options);
}

TEST(early_stopping_restores_the_best_weights_even_across_a_checkpoint)
{
    wn_model *net;
    wn_dataset *validation;
    wn_fit_options options = {500, 10, .patience = 3, .quiet = true};
    wn_fit_result whole = overfit(&net, &validation, options);
    wn_history history = wn_history_of(net);
    assert_in_range(whole.best_epoch, 2, 100);
    assert_int_equal(history.count, whole.best_epoch + 3);
    double best = wn_evaluate(net, validation, NULL).loss;
    for (int64_t i = 0; i < history.count; i++)
        assert_true(i + 1 == whole.best_epoch ? history.epochs[i].validation.loss == best
                                              : history.epochs[i].validation.loss > best);

    options.checkpoint = scratch_path("run.safetensors");
    const int64_t stops[] = {4 * whole.best_epoch + 6, 0, 0};
    for (int i = 0; i < 3; i++) {
        options.max_steps = stops[i];
        wn_fit_result part = overfit(&net, &validation, options);
        assert_int_equal(part.best_epoch, whole.best_epoch);
        assert_int_equal(part.steps, i == 0 ? stops[0] : i == 1 ? 6 : 0);
        assert_near(wn_evaluate(net, validation, NULL).loss, best, 0);
    }
    wn_fit(net, sgd_of(net, 0), validation, &(wn_fit_options){1, .patience = 1});
    assert_error(WN_ERROR_ARGUMENT, "patience needs a validation set");
}

TEST(the_history_is_written_as_csv)
{
    wn_model *net = starting_model();
    const char *path = scratch_path("history.csv");
    wn_write_history(net, path);
    assert_error(WN_ERROR_STATE, "no history");
    wn_fit_result run =
        wn_fit(net, sgd_of(net, 0), rows_of(0, 37), &(wn_fit_options){2, .quiet = true});
    wn_write_history(net, path);
    const char *text = content_of(path, NULL);
    assert_ptr_equal(
        strstr(text,
               "epoch,loss,accuracy,validation_loss,validation_accuracy,lr,steps,seconds\n1,"),
        text);
    char *cell = strstr(text, "\n2,") + 3;
    assert_near(strtod(cell, &cell), run.last.training.loss, 0);
    assert_near(strtod(cell + 1, &cell), run.last.training.accuracy, 0);
    assert_memory_equal(cell, ",,,0.1,2,", 9);
    wn_write_history(net, scratch_path("no/folder.csv"));
    assert_error(WN_ERROR_FILE, "no/folder.csv");
}

/* The first output is a mean and the second the logarithm of a deviation. */
static wn_tensor *gaussian(const wn_tensor *outputs, const wn_tensor *targets, void *user)
{
    wn_tensor *spread = wn_slice(outputs, 1, 1, 2);
    wn_tensor *z = wn_div(wn_sub(wn_slice(outputs, 1, 0, 1), targets), wn_exp(spread));
    (void)user;
    return wn_mean(wn_add(wn_mul_scalar(wn_mul(z, z), 0.5f), spread), WN_ALL);
}

TEST(an_own_loss_may_take_targets_of_another_width)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(1000, 1)),
              *y = wn_normal(ctx, WN_SHAPE(1000, 1), 3, 0.5f);
    wn_dataset *data = wn_dataset_from(x, y);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 2), WN_RELU);
    wn_fit_result run =
        wn_fit(net, wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.1f}), data,
               &(wn_fit_options){
                   100, 300, {.function = gaussian}, data, .schedule = WN_COSINE, .quiet = true});
    assert_values(wn_parameters(net).items[1], 0.05, 3, log(0.5));
    assert_near(run.last.training.loss, run.last.validation.loss, 1e-3);
    assert_near(run.last.validation.loss, wn_item(gaussian(wn_predict(net, x), y, NULL)), 1e-6);
    assert_true(isnan(run.last.training.accuracy));
    assert_null(wn_confusion(net, data));
    assert_error(WN_ERROR_ARGUMENT, "class labels must be int32");
}

TEST(show_scores_passes_over_outputs_that_have_none)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(4, 1));
    wn_dataset *data = wn_dataset_from(x, x);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 2), WN_RELU);
    wn_fit_options options = {2, 4, {.function = gaussian}, data, .show_scores = true};
    assert_int_equal(wn_fit(net, sgd_of(net, 0), data, &options).status, WN_OK);
}

TEST(evaluation_counts_every_row_whatever_the_batch)
{
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(10000, 13), 0, 1),
              *labels = wn_integers(ctx, WN_SHAPE(10000), 0, 5);
    wn_dataset *data = wn_dataset_from(x, labels);
    wn_model *net = starting_model();
    wn_append_dropout(net, 0.5f);
    wn_tensor *logits = wn_predict(net, x), *counts = wn_confusion(net, data);
    double right = wn_item(wn_sum(wn_equal(wn_argmax(logits, 1), labels), 0));
    wn_tensor *diagonal = wn_take_along(counts, wn_reshape(wn_arange(ctx, 5), WN_SHAPE(5, 1)), 1);
    assert_values(wn_sum(counts, WN_ALL), 0, 10000);
    assert_values(wn_sum(diagonal, WN_ALL), 0, right);
    const wn_loss_options losses[] = {
        {0}, {.class_weights = answer("", "class_weights")}, {.function = focal}};
    for (int k = 0; k < 3; k++)
        for (int64_t batch = 100; batch <= 128; batch += 28) {
            wn_metrics score = wn_evaluate(net, data, &(wn_evaluate_options){batch, losses[k]});
            assert_near(score.loss, wn_item(wn_loss(logits, labels, &losses[k])), 5e-7);
            assert_near(score.accuracy, right / 10000, 0);
        }

    wn_set_int32(wn_slice(labels, 0, 9001, 9002), (int32_t[]){1000}, 1);
    assert_true(isnan(wn_evaluate(net, data, NULL).loss));
    assert_error(WN_ERROR_VALUE, "label 1000 in row 9001");
    wn_print(wn_confusion(net, data));
    assert_error(WN_ERROR_VALUE, "label 1000 in row 9001");
    wn_fit(net, sgd_of(net, 0), data, &(wn_fit_options){1, .quiet = true});
    assert_error(WN_ERROR_VALUE, "label 1000 in row 9001");
    assert_near(relative_error(wn_predict(net, x), logits), 0, 0);
}
