/* Several ranks against one process. Every rank runs every test; `ctx` is its lone context. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <warpnet/mpi.h>

#include "support/support.h"

enum { ROWS = 23, FEATURES = 6, CLASSES = 3 };

static int rank, last_rank;

static void finalize(void)
{
    MPI_Finalize();
}

static void stay_silent(wn_status status, const char *message, void *user)
{
    (void)status, (void)message, (void)user;
}

static wn_context *open_rank(uint64_t seed)
{
    int started;
    MPI_Initialized(&started);
    if (!started) {
        MPI_Init(NULL, NULL);
        atexit(finalize);
    }
    wn_context *joined = wn_open_mpi(MPI_COMM_WORLD, &(wn_open_options){.device = test_device,
                                                                        .seed = seed,
                                                                        .on_error = stay_silent,
                                                                        .poison = true});
    assert_string_equal(wn_error_message(joined), "");
    rank = wn_rank(joined);
    last_rank = wn_rank_count(joined) - 1;
    return joined;
}

/* The same, for a test that needs another rank. */
static wn_context *open_one_of_several(uint64_t seed)
{
    wn_context *joined = open_rank(seed);
    if (last_rank == 0) {
        wn_close(joined);
        skip();
    }
    return joined;
}

static void assert_ends_with(wn_context *joined, wn_status status, const char *text)
{
    if (wn_error(joined) != status || !strstr(wn_error_message(joined), text))
        fail_msg("rank %d has \"%s\", not \"%s\"", rank, wn_error_message(joined), text);
    assert_int_equal(wn_close(joined), 1);
}

typedef enum { PLAIN, DROPOUT, CLASS_WEIGHTS, REGRESSION, OWN_LOSS, VARIETIES } variety;

typedef struct {
    wn_model *model;
    wn_optimizer *optimizer;
    wn_tensor *inputs, *targets, *class_weights;
    bool own_loss;
} task;

static task new_task(wn_context *c, variety kind)
{
    task t = {.inputs = wn_uniform(c, WN_SHAPE(ROWS, FEATURES), -1, 1)};
    t.targets = kind == REGRESSION ? wn_uniform(c, WN_SHAPE(ROWS, CLASSES), -1, 1)
                                   : wn_integers(c, WN_SHAPE(ROWS), 0, CLASSES);
    if (kind == CLASS_WEIGHTS)
        t.class_weights = wn_tensor_from(c, WN_SHAPE(CLASSES), (float[]){3, 0, 0.5f});
    t.model = wn_sequential(c, FEATURES);
    wn_append_dense(t.model, 9);
    t.own_loss = kind == OWN_LOSS;
    if (t.own_loss)
        wn_append_layer_norm(t.model);
    wn_append_activation(t.model, WN_TANH);
    if (kind == DROPOUT)
        wn_append_dropout(t.model, 0.3f);
    wn_append_dense(t.model, CLASSES);
    wn_tensors parameters = wn_parameters(t.model);
    t.optimizer = kind == REGRESSION
                      ? wn_adamw(parameters, &(wn_adamw_options){.lr = 0.01f})
                      : wn_sgd(parameters, &(wn_sgd_options){.lr = 0.1f,
                                                             .momentum = 0.9f,
                                                             .clip_norm = t.own_loss ? 0.5f : 0});
    return t;
}

/* It uses a parameter that a layer uses too. */
static wn_tensor *penalised(const wn_tensor *outputs, const wn_tensor *targets, void *model)
{
    const wn_tensor *w = wn_parameters(model).items[0];
    return wn_add(wn_cross_entropy(outputs, targets), wn_mean(wn_mul(w, w), WN_ALL));
}

static wn_fit_result fit(const task *t, wn_fit_options options)
{
    options.epochs = options.epochs ? options.epochs : 3;
    options.batch = options.batch ? options.batch : 7; /* which leaves a last batch of 2 */
    options.loss.class_weights = t->class_weights;
    options.loss.function = t->own_loss ? penalised : NULL;
    options.loss.user = t->model;
    options.quiet = true;
    return wn_fit(t->model, t->optimizer, wn_dataset_from(t->inputs, t->targets), &options);
}

/* Within rounding of the lone model, and the same bits on all ranks. */
static void assert_alike(const wn_model *joined, const wn_model *lone)
{
    wn_tensors ours = wn_parameters(joined), theirs = wn_parameters(lone);
    assert_true(ours.count >= 4);
    for (int i = 0; i < ours.count; i++) {
        int count = (int)wn_count(ours.items[i]);
        double *first = values_of(ours.items[i]);
        MPI_Bcast(first, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        assert_memory_equal(first, values_of(ours.items[i]), (size_t)count * sizeof *first);
        assert_near(relative_error(ours.items[i], theirs.items[i]), 0, 1e-5);
    }
}

static void compare_fits(wn_context *joined, variety kind, wn_fit_options options)
{
    task ours = new_task(joined, kind), theirs = new_task(ctx, kind);
    wn_fit_result together = fit(&ours, options), alone = fit(&theirs, options);
    assert_string_equal(wn_error_message(joined), "");
    assert_int_equal(together.engine, options.engine);
    assert_near(together.last.training.loss, alone.last.training.loss, 1e-5);
    if (kind != REGRESSION)
        assert_near(together.last.training.accuracy, alone.last.training.accuracy, 0);
    assert_alike(ours.model, theirs.model);
}

TEST(ranks_match_one_process_at_each_step)
{
    wn_context *joined = open_rank(1);
    printf("rank %d on %s, by %s\n", rank, wn_device(joined), wn_transport(joined));
    for (variety kind = PLAIN; kind < VARIETIES; kind++)
        for (int steps = 1; steps <= 6; steps++)
            compare_fits(
                joined, kind,
                (wn_fit_options){.max_steps = steps, .engine = steps % 3 ? WN_RECORDED : WN_EAGER});
    assert_int_equal(wn_close(joined), 0);
}

TEST(a_batch_may_have_fewer_rows_than_there_are_ranks)
{
    wn_context *joined = open_rank(1);
    for (variety kind = PLAIN; kind < VARIETIES; kind++)
        compare_fits(joined, kind,
                     (wn_fit_options){.epochs = 1, .batch = 1, .engine = WN_RECORDED});
    assert_int_equal(wn_close(joined), 0);
}

TEST(the_fused_engine_is_refused_with_the_reason)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, PLAIN);
    assert_non_null(strstr(fit(&t, (wn_fit_options){0}).why_not_fused, "ranks"));
    fit(&t, (wn_fit_options){.engine = WN_FUSED});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "ranks sum their gradients");
}

static void own_step(wn_context *c, const task *t)
{
    int64_t first = ROWS * wn_rank(c) / wn_rank_count(c);
    int64_t stop = ROWS * (wn_rank(c) + 1) / wn_rank_count(c);
    wn_scope_begin(c);
    wn_tensor *loss = wn_cross_entropy(wn_forward(t->model, wn_slice(t->inputs, 0, first, stop)),
                                       wn_slice(t->targets, 0, first, stop));
    wn_backward(wn_mul_scalar(loss, (float)(stop - first) / ROWS));
    wn_sum_gradients(wn_parameters(t->model));
    wn_step(t->optimizer);
    wn_scope_end(c);
}

TEST(an_own_loop_matches_one_process_and_can_be_recorded)
{
    wn_context *joined = open_rank(1);
    task ours = new_task(joined, PLAIN), theirs = new_task(ctx, PLAIN);
    wn_record_begin(joined);
    own_step(joined, &ours);
    wn_recording *recorded = wn_record_end(joined);
    for (int step = 0; step < 6; step++) {
        if (step % 2)
            wn_replay(recorded);
        else
            own_step(joined, &ours);
        own_step(ctx, &theirs);
        assert_alike(ours.model, theirs.model);
    }
    assert_string_equal(wn_transport(ctx), "none");
    assert_int_equal(wn_close(joined), 0);
}

TEST(a_gradient_larger_than_one_message_is_summed_whole)
{
    wn_context *joined = open_rank(1);
    wn_tensor *w = wn_trainable(wn_zeros(joined, WN_SHAPE(5000000)));
    wn_backward(wn_mul_scalar(wn_sum(w, 0), (float)rank + 1));
    wn_sum_gradients(WN_TENSORS(w));
    double expected = (last_rank + 1) * (last_rank + 2) / 2.0;
    assert_values(wn_min(wn_grad(w), 0), 0, expected);
    assert_values(wn_max(wn_grad(w), 0), 0, expected);
    assert_int_equal(wn_close(joined), 0);
}

TEST(the_profiler_does_not_sum_twice)
{
    setenv("WARPNET_PROFILE", "1", 1);
    wn_context *joined = open_rank(1);
    unsetenv("WARPNET_PROFILE");
    wn_tensor *w = wn_trainable(wn_zeros(joined, WN_SCALAR));
    wn_backward(wn_add_scalar(w, 1));
    wn_sum_gradients(WN_TENSORS(w));
    assert_values(wn_grad(w), 0, last_rank + 1);
    assert_int_equal(wn_close(joined), 0);
}

TEST(a_bad_label_on_one_rank_halts_all_until_they_clear_it)
{
    wn_context *joined = open_rank(1);
    task ours = new_task(joined, PLAIN), theirs = new_task(ctx, PLAIN), spoilt = ours;
    spoilt.targets = wn_copy(ours.targets);
    wn_set_int32(wn_slice(spoilt.targets, 0, ROWS - 1, ROWS), (int32_t[]){1000}, 1);
    for (int step = 0; step < 3; step++) {
        own_step(joined, &spoilt);
        wn_wait(joined);
    }
    assert_non_null(strstr(wn_error_message(joined), "label 1000"));
    wn_clear_error(joined);
    wn_zero_grad(wn_parameters(ours.model));
    own_step(joined, &ours);
    own_step(ctx, &theirs);
    assert_alike(ours.model, theirs.model);
    assert_int_equal(wn_close(joined), 0);
}

TEST(an_error_before_the_fit_reaches_all_ranks)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, PLAIN);
    if (rank == last_rank) { /* with no handle left, it tells the others only at wn_close */
        wn_load(joined, "no such model");
        t = new_task(joined, PLAIN);
    }
    fit(&t, (wn_fit_options){0});
    assert_ends_with(joined, WN_ERROR_FILE, "no such model");
}

static bool fail_on_the_last_rank(const wn_epoch *epoch, void *joined)
{
    if (rank == last_rank && epoch->number == 2)
        wn_sum(wn_zeros(joined, WN_SHAPE(2)), 5);
    return true;
}

TEST(an_error_in_a_callback_reaches_all_ranks)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, PLAIN);
    wn_fit_result run =
        fit(&t, (wn_fit_options){.on_epoch = fail_on_the_last_rank, .user = joined});
    assert_int_equal(run.last.number, 2);
    assert_ends_with(joined, WN_ERROR_SHAPE, "wn_sum: shape [2] has no axis 5");
}

TEST(a_loss_that_is_not_finite_on_one_rank_ends_all)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, REGRESSION);
    wn_set(wn_slice(t.targets, 0, 11, 12), (float[]){1e30f, 0, 0}, CLASSES);
    assert_int_equal(fit(&t, (wn_fit_options){0}).status, WN_ERROR_VALUE);
    assert_ends_with(joined, WN_ERROR_VALUE, "the loss is not finite");
}

static bool stop_on_the_last_rank(const wn_epoch *epoch, void *user)
{
    (void)user;
    return rank < last_rank || epoch->number < 2;
}

TEST(one_callback_stops_all_ranks)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, PLAIN);
    assert_int_equal(fit(&t, (wn_fit_options){.on_epoch = stop_on_the_last_rank}).steps, 8);
    assert_int_equal(wn_close(joined), 0);
}

TEST(ranks_that_start_unlike_are_refused)
{
    wn_context *joined = open_one_of_several(1);
    task t = new_task(joined, PLAIN);
    fit(&t, (wn_fit_options){.batch = 5 + (rank == 1)});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit");

    joined = open_rank(1);
    t = new_task(joined, PLAIN);
    wn_fit(t.model, t.optimizer, wn_dataset_from(t.inputs, t.targets),
           &(wn_fit_options){
               .epochs = 1, .quiet = true, .loss.label_smoothing = 0.1f * (float)(rank > 0)});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit");

    joined = open_rank(1);
    t = new_task(joined, PLAIN);
    t.inputs = wn_add_scalar(t.inputs, (float)rank);
    fit(&t, (wn_fit_options){0});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit");

    joined = open_rank(1);
    t = new_task(joined, PLAIN);
    wn_dataset *data = wn_dataset_from(t.inputs, t.targets);
    wn_fit(
        t.model, t.optimizer, data,
        &(wn_fit_options){.epochs = 1, .validation = data, .quiet = true, .keep_best = rank > 0});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit");

    joined = open_rank(1);
    t = new_task(joined, PLAIN);
    data = wn_dataset_from(wn_add_scalar(t.inputs, (float)rank), t.targets);
    assert_int_equal(fit(&t, (wn_fit_options){.validation = data}).status, WN_OK);
    fit(&t, (wn_fit_options){.validation = data, .keep_best = true});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit");

    joined = open_rank((uint64_t)rank);
    t = new_task(joined, PLAIN);
    fit(&t, (wn_fit_options){0});
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "the same kind of device, seed");
}

TEST(a_rank_that_leaves_early_is_an_error_and_no_hang)
{
    wn_context *joined = open_one_of_several(1);
    task t = new_task(joined, PLAIN);
    for (int step = 0; step < (rank ? 5 : 2); step++)
        own_step(joined, &t);
    if (rank == 0) {
        assert_int_equal(wn_close(joined), 1);
        return;
    }
    assert_non_null(strstr(wn_error_message(joined), "rank 0 is at wn_close and rank"));
    wn_clear_error(joined);
    own_step(joined, &t);
    assert_ends_with(joined, WN_ERROR_STATE, "another rank has closed its context");
}

TEST(only_rank_0_writes_files)
{
    wn_context *joined = open_rank(1);
    task t = new_task(joined, PLAIN);
    const char *paths[] = {scratch_path("model"), scratch_path("array"), scratch_path("run"),
                           scratch_path("history")};
    wn_save(t.model, paths[0]);
    wn_write_npy(t.inputs, paths[1]);
    fit(&t, (wn_fit_options){.checkpoint = paths[2]});
    wn_write_history(t.model, paths[3]);
    for (int i = 0; i < 4; i++)
        assert_int_equal(access(paths[i], F_OK) == 0, rank == 0);
    assert_int_equal(wn_close(joined), 0);
}

/* Runs up to a step, from where the checkpoint is, in a context made for it. */
static wn_fit_result resume(wn_context *c, const char *path, int64_t step, task *t)
{
    *t = new_task(c, DROPOUT);
    wn_fit_result run = fit(t, (wn_fit_options){.checkpoint = path, .max_steps = step});
    assert_string_equal(wn_error_message(c), "");
    return run;
}

TEST(a_checkpoint_resumes_on_another_number_of_ranks)
{
    wn_context *joined = open_rank(1), *between = open_with((wn_open_options){.seed = 1});
    char path[512];
    snprintf(path, sizeof path, "%s", scratch_path("run"));
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    task ours, theirs;
    resume(joined, path, 5, &ours);
    assert_int_equal(wn_close(joined), 0);
    if (rank == 0)
        assert_int_equal(resume(between, path, 9, &ours).steps, 4);
    wn_close(between);

    joined = open_rank(1);
    wn_fit_result pieces = resume(joined, path, 0, &ours), whole = resume(ctx, NULL, 0, &theirs);
    assert_int_equal(pieces.steps, 3);
    assert_near(pieces.last.training.loss, whole.last.training.loss, 1e-5);
    assert_near(pieces.last.training.accuracy, whole.last.training.accuracy, 0);
    assert_alike(ours.model, theirs.model);
    assert_int_equal(wn_close(joined), 0);
}

enum { RUNS = 5 };

/* Run 1 diverges, and the others differ in length. */
static wn_run *sweep(wn_context *c, int count)
{
    wn_run *runs = test_memory(RUNS * sizeof *runs);
    for (int i = 0; i < RUNS; i++) {
        task t = new_task(c, i == 1 ? REGRESSION : i % 2 ? DROPOUT : PLAIN);
        if (i == 1)
            wn_set_lr(t.optimizer, 1e30f);
        wn_dataset *data = wn_fold(wn_dataset_from(t.inputs, t.targets), i, NULL);
        runs[i] = (wn_run){t.model, t.optimizer, data,
                           .options = {2 + i, 7, .validation = wn_validation(data), .quiet = true}};
    }
    wn_fit_many(runs, count, NULL);
    return runs;
}

TEST(many_models_are_dealt_to_the_ranks_and_each_rank_ends_with_all)
{
    wn_context *joined = open_rank(1);
    wn_run *dealt = sweep(joined, RUNS), *alone = sweep(ctx, RUNS);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < RUNS - round; i++) {
            const wn_run *a = &dealt[i + round], *b = &alone[i + round];
            assert_int_equal(a->result.status, i + round == 1 ? WN_ERROR_VALUE : WN_OK);
            assert_int_equal(wn_history_of(a->model).count, wn_history_of(b->model).count);
            assert_non_null(a->result.why_not_fused);
            if (a->result.status)
                continue;
            assert_near(a->score.loss, b->score.loss, 1e-4);
            assert_near(wn_history_of(a->model).epochs[1].training.loss,
                        wn_history_of(b->model).epochs[1].training.loss, 1e-4);
            assert_near(
                relative_error(wn_parameters(a->model).items[0], wn_parameters(b->model).items[0]),
                0, 1e-4);
        }
        /* Now another rank trains each, from the optimizer's state that it was sent. */
        wn_fit_many(dealt + 1, RUNS - 1, NULL);
        wn_fit_many(alone + 1, RUNS - 1, NULL);
    }
    assert_int_equal(wn_close(joined), 0);
}

TEST(ranks_that_are_given_other_runs_say_so)
{
    wn_context *joined = open_one_of_several(1);
    sweep(joined, rank ? RUNS : RUNS - 1);
    assert_ends_with(joined, WN_ERROR_ARGUMENT, "differ at the start of wn_fit_many");
}
