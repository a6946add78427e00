/* A run that stops and resumes has the bits of one that never stopped. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/disk.h"
#include "support/notes.h"

typedef struct {
    uint64_t seed;
    bool adamw, dropout, layer_norm, other_data;
    float lr; /* default 0.05 */
    wn_fit_options fit;
} recipe;

static wn_model *model;
static wn_optimizer *optimizer;

/* Trains in a new context, as a new process would. An epoch has 125 steps, and its last is short.
 */
static wn_fit_result train(recipe r, const char *checkpoint, int64_t max_steps)
{
    reopen_with((wn_open_options){.seed = r.seed});
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(997, 3, 4), 0, r.other_data ? 2 : 1);
    wn_dataset *data = wn_dataset_from(x, wn_integers(ctx, WN_SHAPE(997), 0, 3));
    model = wn_sequential(ctx, 12);
    wn_append_dense(model, 16);
    wn_append_activation(model, WN_RELU);
    if (r.layer_norm)
        wn_append_layer_norm(model);
    if (r.dropout)
        wn_append_dropout(model, 0.25f);
    wn_append_dense(model, 3);
    float lr = r.lr > 0 ? r.lr : 0.05f;
    wn_tensors parameters = wn_parameters(model);
    optimizer = r.adamw ? wn_adamw(parameters, &(wn_adamw_options){lr, .weight_decay = 0.1f})
                        : wn_sgd(parameters, &(wn_sgd_options){lr, .momentum = 0.9f});
    r.fit.epochs = r.fit.epochs ? r.fit.epochs : 4;
    r.fit.batch = r.fit.batch ? r.fit.batch : 8;
    r.fit.validation = data;
    r.fit.quiet = true;
    r.fit.checkpoint = checkpoint;
    r.fit.max_steps = max_steps;
    return wn_fit(model, optimizer, data, &r.fit);
}

/* Adds the next random number, since what follows a run must not notice the stop either. */
static const char *save_outcome(const char *name)
{
    wn_append_dense(model, 1);
    assert_int_equal(wn_save(model, scratch_path(name)), WN_OK);
    return scratch_path(name);
}

static void assert_same_file(const char *a, const char *b)
{
    size_t size, other_size;
    const char *first = content_of(a, &size), *second = content_of(b, &other_size);
    assert_int_equal(size, other_size);
    assert_memory_equal(first, second, size);
}

static void assert_resumes(recipe r)
{
    const char *checkpoint = scratch_path("checkpoint");
    wn_fit_result whole = train(r, NULL, 0);
    const char *expected = save_outcome("whole");
    unlink(checkpoint);
    /* Inside an epoch, at its end, before its short step, inside the last; the rest; nothing. */
    static const int64_t stops[] = {200, 250, 374, 401, 0, 0};
    int64_t steps = 0;
    for (int i = 0; i < 6; i++) {
        wn_fit_result part = train(r, checkpoint, stops[i]);
        steps += part.steps;
        assert_int_equal(part.status, WN_OK);
        assert_int_equal(steps, stops[i] && stops[i] < whole.steps ? stops[i] : whole.steps);
        if (stops[i])
            continue;
        assert_same_file(save_outcome("resumed"), expected);
        assert_int_equal(part.best_epoch, whole.best_epoch);
        assert_int_equal(part.last.number, whole.last.number);
        assert_near(part.last.lr, whole.last.lr, 0);
        assert_near(part.last.training.loss, whole.last.training.loss, 1e-6);
        assert_near(part.last.training.accuracy, whole.last.training.accuracy, 0);
        assert_near(part.last.validation.loss, whole.last.validation.loss, 0);
    }
}

TEST(every_engine_resumes_to_the_same_bits)
{
    static const wn_engine engines[] = {WN_RECORDED, WN_EAGER, WN_FUSED};
    bool fuses = train((recipe){0}, NULL, 1).engine == WN_FUSED;
    print_message("the fused engine is %s\n", fuses ? "included" : "not for this device");
    for (int i = 0; i < 2 + fuses; i++) {
        wn_engine e = engines[i];
        assert_resumes((recipe){.fit = {.engine = e}});
        assert_resumes((recipe){.dropout = true, .fit = {.engine = e, .schedule = WN_COSINE}});
        assert_resumes((recipe){.adamw = true, .fit = {.engine = e, .warmup_steps = 220}});
    }
}

TEST(so_do_layer_normalisation_and_early_stopping)
{
    assert_resumes((recipe){.layer_norm = true, .adamw = true});
    recipe r = {.lr = 0.2f, .fit = {.epochs = 50, .patience = 3}};
    wn_fit_result stopped = train(r, NULL, 0);
    assert_in_range(stopped.best_epoch, 1, 46);
    assert_resumes(r);
}

TEST(so_do_augmentation_step_decay_and_the_largest_seed)
{
    assert_resumes((recipe){.fit = {.augment = {.shift = 1, .rotation = 10}}});
    assert_resumes(
        (recipe){.seed = UINT64_MAX,
                 .fit = {.schedule = WN_STEP_DECAY, .decay_epochs = 1, .in_order = true}});
}

static bool change_rate_and_freeze(const wn_epoch *epoch, void *user)
{
    (void)user;
    if (epoch->number == 1)
        wn_set_lr(optimizer, 0.01f * (float)wn_item(wn_uniform(ctx, WN_SHAPE(1), 1, 2)));
    if (epoch->number % 2)
        wn_set_frozen(wn_layer_parameters(model, 0), epoch->number == 1);
    return true;
}

TEST(what_a_callback_did_is_kept)
{
    assert_resumes((recipe){.fit = {.on_epoch = change_rate_and_freeze}});
}

TEST(a_finished_run_can_be_made_longer_and_its_checkpoint_is_a_model)
{
    const char *checkpoint = scratch_path("checkpoint");
    train((recipe){.fit = {.epochs = 3}}, NULL, 0);
    wn_save(model, scratch_path("whole"));
    train((recipe){.fit = {.epochs = 1}}, checkpoint, 0);
    assert_int_equal(train((recipe){.fit = {.epochs = 3}}, checkpoint, 0).steps, 250);
    wn_save(wn_load(ctx, checkpoint), scratch_path("loaded"));
    assert_same_file(scratch_path("loaded"), scratch_path("whole"));
}

TEST(the_checkpoint_of_another_run_is_refused_and_kept)
{
    const char *checkpoint = scratch_path("checkpoint");
    train((recipe){0}, checkpoint, 10);
    size_t size;
    const char *content = content_of(checkpoint, &size), *copy = put_file("copy", content, size);
    const struct {
        recipe other;
        const char *why;
    } cases[] = {
        {{.dropout = true}, "layers was"},
        {{.seed = 7}, "seed was 0 and is now 7"},
        {{.other_data = true}, "data_checksum was"},
        {{.adamw = true}, "optimizer was \"sgd\" and is now \"adamw\""},
        {{.lr = 0.5f}, "lr was 0.05 and is now 0.5"},
        {{.fit = {.batch = 9}}, "batch was 8 and is now 9"},
        {{.fit = {.schedule = WN_COSINE}}, "schedule was"},
        {{.fit = {.augment = {.shift = 1}}}, "shift was"},
        {{.fit = {.loss = {.label_smoothing = 0.1f}}}, "label_smoothing was"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(train(cases[i].other, checkpoint, 0).steps, 0);
        assert_error(WN_ERROR_ARGUMENT, cases[i].why);
        assert_same_file(checkpoint, copy);
    }
}

TEST(a_wrong_path_fails_before_the_first_step)
{
    const char *saved = scratch_path("model"), *text = put_text("notes", "my notes");
    assert_int_equal(train((recipe){0}, scratch_path("no/folder"), 0).steps, 0);
    assert_error(WN_ERROR_FILE, "cannot write");
    wn_save(model, saved);
    train((recipe){0}, saved, 0);
    assert_error(WN_ERROR_FORMAT, "is not a checkpoint");
    train((recipe){0}, text, 0);
    assert_error(WN_ERROR_FORMAT, "it is text");
    assert_string_equal(content_of(text, NULL), "my notes");
}

static bool spoil_the_third_epoch(const wn_epoch *epoch, void *user)
{
    (void)user;
    if (epoch->number == 2)
        wn_set_lr(optimizer, 1e30f);
    return true;
}

TEST(a_run_that_diverges_leaves_the_last_good_checkpoint)
{
    const char *checkpoint = scratch_path("checkpoint");
    recipe r = {.fit = {.on_epoch = spoil_the_third_epoch}};
    train(r, scratch_path("expected"), 250);
    train(r, checkpoint, 0);
    assert_error(WN_ERROR_VALUE, "not finite");
    assert_same_file(checkpoint, scratch_path("expected"));
}

static bool expect_no_file(const wn_epoch *epoch, void *path)
{
    (void)epoch;
    return access(path, F_OK) != 0;
}

TEST(checkpoint_seconds_skips_all_writes_but_the_last)
{
    const char *path = scratch_path("checkpoint");
    recipe r = {
        .fit = {.checkpoint_seconds = 1e9, .on_epoch = expect_no_file, .user = (void *)path}};
    assert_int_equal(train(r, path, 0).steps, 500);
    assert_int_equal(train(r, path, 0).steps, 0);
}

static wn_tensor *scaled_error(const wn_tensor *outputs, const wn_tensor *targets, void *scale)
{
    return wn_mse(wn_mul(outputs, scale), targets);
}

static double train_scale(const char *checkpoint, int64_t max_steps, bool stale_gradient)
{
    reopen_with((wn_open_options){0});
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(64, 1), 0, 1);
    wn_tensor *scale = wn_trainable(wn_ones(ctx, WN_SHAPE(1)));
    if (stale_gradient)
        wn_backward(wn_sum(scale, WN_ALL));
    model = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    wn_tensor *const *own = wn_parameters(model).items;
    wn_fit(model, wn_sgd(WN_TENSORS(own[0], own[1], scale), &(wn_sgd_options){.lr = 0.1f}),
           wn_dataset_from(x, x),
           &(wn_fit_options){.epochs = 4,
                             .loss = {.function = scaled_error, .user = scale},
                             .checkpoint = checkpoint,
                             .max_steps = max_steps,
                             .quiet = true});
    return wn_item(scale);
}

TEST(a_tensor_that_only_the_loss_uses_is_cleared_and_kept_too)
{
    double whole = train_scale(NULL, 0, false);
    assert_near(train_scale(NULL, 0, true), whole, 0);
    assert_true(train_scale(scratch_path("checkpoint"), 5, false) != 1);
    assert_near(train_scale(scratch_path("checkpoint"), 0, false), whole, 0);
}

/* The validation set wants the opposite of the training set, so the first epoch is the best. */
static double scale_of_best_epoch(wn_fit_options fit)
{
    reopen_with((wn_open_options){0});
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(64, 1), 0, 1);
    wn_tensor *scale = wn_trainable(wn_ones(ctx, WN_SHAPE(1)));
    model = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    wn_tensor *const *own = wn_parameters(model).items;
    fit.loss = (wn_loss_options){.function = scaled_error, .user = scale};
    fit.validation = wn_dataset_from(x, wn_mul_scalar(x, -9));
    fit.quiet = true;
    wn_fit_result result =
        wn_fit(model, wn_sgd(WN_TENSORS(own[0], own[1], scale), &(wn_sgd_options){.lr = 0.01f}),
               wn_dataset_from(x, wn_mul_scalar(x, 9)), &fit);
    assert_int_equal(result.status, WN_OK);
    assert_int_equal(result.last.number, fit.patience ? 1 + fit.patience : fit.epochs);
    return wn_item(scale);
}

TEST(the_best_epoch_brings_back_all_that_the_optimizer_trains)
{
    double first = scale_of_best_epoch((wn_fit_options){.epochs = 1});
    assert_true(scale_of_best_epoch((wn_fit_options){.epochs = 5}) != first);
    assert_near(scale_of_best_epoch((wn_fit_options){.epochs = 9, .patience = 2}), first, 0);
    assert_near(scale_of_best_epoch((wn_fit_options){.epochs = 5, .keep_best = true}), first, 0);
    const char *path = scratch_path("checkpoint");
    scale_of_best_epoch((wn_fit_options){.epochs = 3, .checkpoint = path, .keep_best = true});
    assert_near(
        scale_of_best_epoch((wn_fit_options){.epochs = 5, .checkpoint = path, .keep_best = true}),
        first, 0);
}

TEST(keep_best_goes_on_from_a_checkpoint_that_kept_none)
{
    const char *path = scratch_path("checkpoint");
    double third = scale_of_best_epoch((wn_fit_options){.epochs = 3});
    scale_of_best_epoch((wn_fit_options){.epochs = 2, .checkpoint = path});
    assert_near(
        scale_of_best_epoch((wn_fit_options){.epochs = 5, .checkpoint = path, .keep_best = true}),
        third, 0);
}

static wn_status train_on_table(const char *text, int64_t epochs)
{
    reopen_with((wn_open_options){0});
    wn_dataset *data = wn_read_table(ctx, put_text("table.csv", text), NULL);
    model = wn_mlp(ctx, WN_SHAPE(1, 2), WN_RELU);
    wn_fit_options fit = {epochs, .checkpoint = scratch_path("checkpoint"), .quiet = true};
    return wn_fit(model, wn_sgd(wn_parameters(model), &(wn_sgd_options){.lr = 0.1f}), data, &fit)
        .status;
}

TEST(a_table_in_other_units_or_with_other_names_is_other_data)
{
    assert_int_equal(train_on_table("x,label\n0,a\n1,a\n2,b\n3,b\n", 1), WN_OK);
    const char *const others[] = {"x,label\n0,a\n1024,a\n2048,b\n3072,b\n",
                                  "x,label\n0,cat\n1,cat\n2,dog\n3,dog\n",
                                  "z,label\n0,a\n1,a\n2,b\n3,b\n"};
    for (int i = 0; i < 3; i++) {
        train_on_table(others[i], 2);
        assert_error(WN_ERROR_ARGUMENT, "its data had other columns, scaling or classes");
    }
    assert_int_equal(train_on_table("x;label\r\n0;a\r\n1;a\r\n2;b\r\n3;b\r\n", 2), WN_OK);
}

TEST(a_resumed_model_reads_the_table_that_it_resumed_on)
{
    train_on_table("x,label\n0.5,a\n1.5,a\n2.5,b\n3.5,b\n", 1);
    assert_int_equal(train_on_table("x,label\n0.5kg,a\n1.5kg,a\n2.5kg,b\n3.5kg,b\n", 2), WN_OK);
    wn_dataset *again = wn_read_table(ctx, scratch_path("table.csv"), NULL);
    assert_true(wn_evaluate(model, again, NULL).loss > 0); /* and not refused */
}

/* In the files of that release, a constant column has the scale 1, and not 1e300. */
TEST(a_table_with_a_constant_column_resumes_from_release_0_1_0)
{
    const char *const table = "x,label\n7,a\n7,a\n7,b\n7,b\n";
    train_on_table(table, 1);
    size_t size;
    char *content = content_of(scratch_path("checkpoint"), &size);
    char *scale = strstr(content + 8, "e300");
    assert_non_null(scale);
    scale[1] = '0';
    put_file("checkpoint", content, size);
    assert_int_equal(train_on_table(table, 2), WN_OK);
    assert_int_equal(wn_history_of(model).count, 1);
}

/* The kept file is of this run, by release 0.1.0, after 20 epochs. Only the identifier tells the
 * classes apart. */
static wn_fit_result learn_identifiers(int64_t epochs)
{
    char table[1024] = "user_id,x,label\n";
    for (int i = 0; i < 40; i++)
        snprintf(table + strlen(table), 16, "%d,%d,%c\n", 7 * i + i % 3, i % 5, "ab"[i / 20]);
    size_t size;
    const char *kept = content_of(fixture_path("checkpoint_v1_patience.safetensors"), &size);
    listen_with((wn_open_options){.seed = 1});
    wn_dataset *data = wn_read_table(ctx, put_text("table.csv", table),
                                     &(wn_table_options){.split = {.validation = 0.25}});
    model = wn_mlp(ctx, WN_SHAPE(2, 2), WN_RELU);
    return wn_fit(model, wn_sgd(wn_parameters(model), &(wn_sgd_options){.lr = 0.5f}), data,
                  &(wn_fit_options){epochs, .validation = wn_validation(data), .patience = 5,
                                    .checkpoint = put_file("checkpoint", kept, size),
                                    .quiet = true});
}

/* What the model's own preprocessing makes of a large identifier. */
static double large_identifier(void)
{
    const char *path = put_text("new.csv", "user_id,x,label\n1000,1,a\n");
    wn_dataset *row = wn_read_table(ctx, path, &(wn_table_options){.like = model});
    return wn_item(wn_slice(wn_inputs(row), 1, 0, 1));
}

TEST(a_run_of_release_0_1_0_loses_its_identifier_and_its_best_loss_only_if_it_goes_on)
{
    wn_fit_result finished = learn_identifiers(20);
    assert_int_equal(finished.steps, 0);
    assert_int_equal(finished.best_epoch, 20);
    assert_true(large_identifier() > 5);
    assert_null(strstr(notes, "from here on"));

    assert_in_range(learn_identifiers(24).best_epoch, 21, 24);
    assert_near(large_identifier(), 0, 0);
    assert_non_null(strstr(notes, "from here on, column user_id reads as 0"));
}

/* The kept file is of this run, after 5 of its 9 steps. */
static wn_fit_result convolve(const char *checkpoint)
{
    reopen_with((wn_open_options){.seed = 1});
    wn_tensor *x = wn_cast(wn_integers(ctx, WN_SHAPE(10, 4, 4, 1), 0, 256), WN_UINT8);
    wn_dataset *all = wn_dataset_from(x, wn_integers(ctx, WN_SHAPE(10), 0, 2));
    model = wn_sequential_shaped(ctx, WN_SHAPE(4, 4, 1));
    wn_append_conv2d(model, 2, 3, NULL);
    wn_append_activation(model, WN_SINE);
    wn_append_flatten(model);
    wn_append_dense(model, 2);
    optimizer = wn_adamw(wn_parameters(model), &(wn_adamw_options){.lr = 0.05f});
    wn_dataset *data = wn_fold(all, 0, NULL);
    return wn_fit(model, optimizer, data,
                  &(wn_fit_options){3, 3, .validation = wn_validation(data), .keep_best = true,
                                    .seed = 7, .checkpoint = checkpoint, .quiet = true});
}

TEST(the_kept_checkpoint_of_version_2_resumes)
{
    size_t size;
    const char *kept = content_of(fixture_path("checkpoint_v2.safetensors"), &size);
    wn_fit_result run = convolve(put_file("checkpoint", kept, size));
    assert_int_equal(run.steps, 4);
    assert_int_equal(run.best_epoch, 1);
    assert_near(run.last.training.loss, 0.499217, 1e-4);
}
