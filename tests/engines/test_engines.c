/* Every engine does the training that the tape defines. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

#include "engines/trainee.h"

/* These have macrotiles of every shape, several for a warp group, and parameters too many for
 * shared memory. */
static const task large_tasks[] = {
    {WIDTHS(784, 128, 10), 150, 64, .activation = WN_TANH, .pixels = true},
    {WIDTHS(784, 512, 256, 10), 300, 128, .activation = WN_TANH, .pixels = true},
    {WIDTHS(784, 256, 256, 256, 10), 600, 256, .activation = WN_TANH, .dropout = 0.1f},
    {WIDTHS(1023, 1024, 1021, 1000), 7, 3, .activation = WN_GELU, .adamw = true},
    {WIDTHS(1100, 1024, 1021, 1000), 7, 3, .activation = WN_GELU, .adamw = true},
    {WIDTHS(784, 1024, 1024, 1024, 1024, 1024, 1024, 1024, 10), 3, 1, WN_TANH, .pixels = true,
     .sgd = {.lr = 0.01f, .momentum = 0.9f}},
    {WIDTHS(300, 700, 5, 900, 1024), 20, 8, WN_SILU, .loss = WN_MSE, .dropout = 0.1f},
    {WIDTHS(30, 40, 1280), 1100, 530, WN_TANH, .class_weights = true, .smoothing = 0.1f},
    {WIDTHS(30, 40, 600), 1100, 1000, WN_TANH, WN_SIGMOID, .loss = WN_HUBER},
    {WIDTHS(100, 1009, 333, 16), 1100, 511, .activation = WN_SILU, .loss = WN_MSE},
    {WIDTHS(4096, 17, 1024, 3), 1400, 1280, .activation = WN_TANH, .pixels = true}};

static void skip_unless_fused(void)
{
    trainee it = set_up(ctx, small_tasks, WN_FASTEST);
    skip_without_engine(train(&it).why_not_fused);
}

static void assert_recorded_because(trainee it, const char *reason)
{
    wn_fit_result result = train(&it);
    assert_int_equal(result.engine, WN_RECORDED);
    assert_non_null(strstr(result.why_not_fused, reason));
    it.options.engine = WN_FUSED;
    train(&it);
    assert_error(WN_ERROR_ARGUMENT, reason);
}

/* Whether a large task has a plan. It must on a GPU of an H100's size; a smaller one may fall back
 * to a recording, and must then say why. */
static bool fits_this_gpu(const task *t)
{
    const wni_machine *gpu = &ctx->device->machine;
    if (gpu->shared_bytes >= 227 * 1024 && gpu->multiprocessors >= 132)
        return true;
    trainee it = set_up(ctx, t, WN_FASTEST);
    it.options.max_steps = 1;
    if (!strstr(train(&it).why_not_fused, "shared memory"))
        return true;
    assert_recorded_because(it, "too many tiles for this GPU's shared memory");
    print_message("a task of %d layers falls back on this GPU\n", t->widths.rank - 1);
    return false;
}

TEST(fit_is_the_loop_that_a_user_would_write)
{
    trainee it = set_up(ctx, small_tasks, WN_FASTEST);
    wn_model *start = wn_copy_model(it.model), *own = wn_copy_model(it.model);
    wn_optimizer *sgd =
        wn_sgd(wn_parameters(own), &(wn_sgd_options){.lr = 0.05f, .momentum = 0.9f});
    double loss_sum = 0;
    for (int64_t row = 0; row < 100; row += 37) {
        int64_t end = row + 37 < 100 ? row + 37 : 100;
        wn_tensor *loss =
            wn_cross_entropy(wn_forward(own, wn_slice(wn_inputs(it.data), 0, row, end)),
                             wn_slice(wn_targets(it.data), 0, row, end));
        loss_sum += wn_item(loss) * (double)(end - row);
        wn_backward(loss);
        wn_step(sgd);
    }
    it.options.in_order = true;
    assert_near(train(&it).last.training.loss, loss_sum / 100, 1e-6);
    assert_same_moves(it.model, own, start, 1e-5);
}

TEST(a_recording_gives_the_tapes_bits)
{
    for (const task *t = small_tasks; t < END(small_tasks); t++)
        assert_matches(t, WN_RECORDED, WN_EAGER, 2, 0, 0);
    task many_steps = {WIDTHS(6, 9, 3), 277, 4, .activation = WN_TANH, .dropout = 0.2f};
    assert_matches(&many_steps, WN_RECORDED, WN_EAGER, 2, 0, 0);
}

TEST(one_fused_step_matches_the_tape)
{
    skip_unless_fused();
    for (const task *t = small_tasks; t < END(small_tasks); t++)
        assert_matches(t, WN_FUSED, WN_EAGER, 1, 1, 1e-5);
}

TEST(fused_epochs_match_the_tape)
{
    skip_unless_fused();
    for (const task *t = small_tasks; t < END(small_tasks); t++)
        assert_matches(t, WN_FUSED, WN_EAGER, 2, 0, 5e-5);
}

/* Up to eight rows, the engine shards the layers, if they have enough weights. */
TEST(very_small_batches_match_the_tape)
{
    skip_unless_fused();
    for (const task *t = small_tasks; t < END(small_tasks); t++)
        for (int64_t batch = 1 + (t - small_tasks) % 2; batch <= 8; batch += 2) {
            task few = *t;
            few.batch = batch;
            few.rows = 3 * batch - batch / 2;
            if (few.widths.rank > 2 && few.widths.rank < 5) {
                few.widths.dims[0] = 1001, few.widths.dims[1] = 803;
                few.sgd = t->sgd.lr > 0 ? t->sgd : (wn_sgd_options){.momentum = 0.9f};
                few.sgd.lr = 0.002f;
            }
            assert_matches(&few, WN_FUSED, WN_EAGER, 1, 0, 5e-5);
        }
}

TEST(large_fused_networks_match_the_tape)
{
    skip_if_quick();
    skip_unless_fused();
    for (const task *t = large_tasks; t < END(large_tasks); t++)
        if (fits_this_gpu(t))
            assert_matches(t, WN_FUSED, WN_EAGER, 1, 0, 5e-5);
}

/* With 48 KB and 24 multiprocessors, B and the partial sums overlap in most ops. These also have K
 * cut into chunks: going forward and back, in updates, and with pixels. test_plan.c checks that. */
TEST(with_little_shared_memory_steps_match_the_tape)
{
    skip_unless_fused();
    skip_without(ctx->device->machine.multiprocessors >= 24, "24 multiprocessors");
    const task tasks[] = {
        {WIDTHS(600, 20, 600), 50, 20, WN_TANH, .dropout = 0.1f, .adamw = true},
        {WIDTHS(30, 20, 3), 1300, 600, .activation = WN_TANH},
        {WIDTHS(3000, 40, 3), 50, 20, WN_TANH, .pixels = true, .sgd = {.lr = 0.01f}},
        {WIDTHS(150, 250, 150, 10), 250, 100, .activation = WN_TANH}};
    for (const task *t = tasks; t < END(tasks); t++) {
        task held = *t;
        held.small_gpu = true;
        assert_matches(&held, WN_FUSED, WN_EAGER, 2, 0, 5e-5);
    }
}

TEST(two_hundred_fused_steps_match_the_tape_with_tanh)
{
    skip_if_quick();
    skip_unless_fused();
    task t = {WIDTHS(784, 512, 256, 10), 12750,          128,
              .activation = WN_TANH,     .pixels = true, .sgd = {.lr = 0.01f, .momentum = 0.9f},
              .schedule = WN_COSINE};
    assert_matches(&t, WN_FUSED, WN_EAGER, 2, 0, 1e-4);
    t.rows = 299, t.batch = 3, t.sgd.lr = 0.001f;
    assert_matches(&t, WN_FUSED, WN_EAGER, 2, 0, 1e-4);
}

TEST(two_fused_runs_give_the_same_bits)
{
    skip_if_quick();
    skip_unless_fused();
    for (const task *t = large_tasks; t < END(large_tasks); t++) {
        task longer = *t;
        longer.rows *= 10;
        longer.sgd = (wn_sgd_options){.lr = 0.01f, .momentum = 0.5f};
        if (fits_this_gpu(&longer))
            assert_matches(&longer, WN_FUSED, WN_FUSED, 3, 0, 0);
    }
}

TEST(an_epoch_of_several_launches_matches_a_recording)
{
    skip_if_quick();
    skip_unless_fused();
    task t = {WIDTHS(1200, 8, 2),  2001, 2, .activation = WN_TANH, .dropout = 0.1f,
              .sgd = {.lr = 1e-4f}};
    assert_matches(&t, WN_FUSED, WN_RECORDED, 1, 0, 1e-3);
    t.widths.dims[0] = 1000, t.widths.dims[1] = 300, t.rows = 2501; /* now in shards */
    assert_matches(&t, WN_FUSED, WN_RECORDED, 1, 0, 1e-3);
}

/* The bad row is in the third batch, so two steps stand, and the optimizer goes on from there. */
TEST(a_loss_that_is_not_finite_keeps_the_steps_before_it)
{
    for (int i = 0; i < 4; i++) {
        int outputs = i % 2 ? 20 : 2, batch = i / 2 ? 20 : 4, bad = 2 * batch + batch / 2;
        task t = {WIDTHS(i / 2 ? 4 : 700, i / 2 ? 30 : 700, outputs),
                  200,
                  batch,
                  .activation = WN_TANH,
                  .loss = WN_MSE,
                  .adamw = true};
        wn_context *other = open_with((wn_open_options){.seed = 1});
        reopen_with((wn_open_options){.seed = 1});
        trainee it = set_up(ctx, &t, WN_FASTEST), sound = set_up(other, &t, WN_EAGER);
        wn_model *start = wn_copy_model(it.model);
        wn_assign(wn_slice(wn_targets(it.data), 0, bad, bad + 1),
                  wn_full(ctx, WN_SHAPE(1, outputs), NAN));
        it.options.in_order = sound.options.in_order = true;
        assert_int_equal(train(&it).status, WN_ERROR_VALUE);
        assert_error(WN_ERROR_VALUE, "the loss is not finite");
        it.options.max_steps = sound.options.max_steps = 2;
        train(&sound);
        assert_same_moves(it.model, sound.model, start, 5e-5);
        train(&it);
        train(&sound);
        assert_same_moves(it.model, sound.model, start, 5e-5);
        wn_close(other);
    }
}

static bool note_stats(const wn_epoch *epoch, void *stats)
{
    ((wn_stats *)stats)[epoch->number - 1] = wn_stats_of(ctx);
    return true;
}

TEST(the_host_only_reads_an_epochs_results)
{
    const wn_engine engines[] = {WN_FASTEST, WN_RECORDED, WN_EAGER};
    for (int i = 0; i < 3; i++) {
        task t = {WIDTHS(6, 9, 3), 1001, 4, .activation = WN_RELU};
        trainee it = set_up(ctx, &t, engines[i]);
        wn_stats after[3];
        it.options.epochs = 3;
        it.options.on_epoch = note_stats;
        it.options.user = after;
        train(&it);
        if (!getenv("WARPNET_UNCACHED"))
            assert_int_equal(after[2].allocations, after[1].allocations);
        assert_int_equal(after[2].uploads, after[1].uploads);
        assert_in_range(after[2].waits - after[1].waits, 1, 2); /* the metrics and the rate */
    }
}

/* Makes a step that moves nothing, and leaves gradients behind. */
static bool take_a_step_and_gradients(const wn_epoch *epoch, void *user)
{
    const trainee *it = user;
    (void)epoch;
    wn_step(it->optimizer);
    wn_backward(wn_sum(wn_forward(it->model, wn_inputs(it->data)), WN_ALL));
    return true;
}

TEST(a_callbacks_steps_and_gradients_leave_the_run_as_it_is)
{
    task t = {WIDTHS(4, 8, 3), 10, 8, WN_TANH, .sgd = {.lr = 0.1f}, .schedule = WN_COSINE};
    for (int i = 0; i < 4; i++) {
        wn_engine engine = i % 2 ? WN_RECORDED : WN_FASTEST;
        wn_context *other = open_with((wn_open_options){.seed = 1});
        reopen_with((wn_open_options){.seed = 1});
        trainee it = set_up(ctx, &t, engine), undisturbed = set_up(other, &t, engine);
        it.options.epochs = undisturbed.options.epochs = 6;
        it.options.in_order = undisturbed.options.in_order = i / 2;
        it.options.on_epoch = take_a_step_and_gradients;
        it.options.user = &it;
        assert_near(train(&it).last.lr, train(&undisturbed).last.lr, 0);
        assert_same_moves(it.model, undisturbed.model, it.model, 0);
        wn_close(other);
    }
}

static bool spoil_a_label(const wn_epoch *epoch, void *data)
{
    (void)epoch;
    wn_assign(wn_slice(wn_targets(data), 0, 7, 8),
              wn_tensor_from_int32(ctx, WN_SHAPE(1), (int32_t[]){-1}));
    return true;
}

TEST(a_bad_label_from_a_callback_is_named)
{
    task t = {WIDTHS(4, 8, 3), 10, 4, WN_TANH, .class_weights = true};
    trainee it = set_up(ctx, &t, WN_FASTEST);
    it.options.epochs = 2;
    it.options.on_epoch = spoil_a_label;
    it.options.user = it.data;
    assert_int_equal(train(&it).steps, 3);
    assert_error(WN_ERROR_VALUE, "label -1 in row 7");
}

static wn_tensor *stepping_loss(const wn_tensor *logits, const wn_tensor *labels, void *optimizer)
{
    wn_step(optimizer);
    return wn_cross_entropy(logits, labels);
}

TEST(a_loss_function_may_not_step)
{
    trainee it = set_up(ctx, small_tasks, WN_FASTEST);
    it.options.loss = (wn_loss_options){.function = stepping_loss, .user = it.optimizer};
    train(&it);
    assert_error(WN_ERROR_STATE, "a loss function only returns its loss");
    assert_int_equal(wn_step(it.optimizer), WN_OK);
}

/* The last ReLU leaves every output at zero, so the first class wins, which no row has. */
TEST(among_equal_outputs_the_first_is_the_answer)
{
    wn_model *net = wn_sequential(ctx, 2);
    wn_append_dense(net, 2);
    wn_append_activation(net, WN_RELU);
    wn_assign(wn_parameters(net).items[1], wn_full(ctx, WN_SHAPE(2), -1));
    wn_dataset *data =
        wn_dataset_from(wn_zeros(ctx, WN_SHAPE(16, 2)), wn_integers(ctx, WN_SHAPE(16), 1, 2));
    wn_optimizer *sgd = wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.1f});
    for (int batch = 1; batch <= 16; batch += 15) {
        wn_fit_result run = train(&(trainee){net, sgd, data, {3, batch, .quiet = true}});
        assert_near(run.last.training.accuracy, 0, 0);
    }
}

TEST(without_tensor_cores_fit_is_recorded_and_says_why)
{
    const char *reason = on_gpu() ? "TF32 tensor cores" : "a GPU";
    trainee it = set_up(ctx, small_tasks, WN_FASTEST);
    if (ctx->device->machine.has.tf32_mma)
        assert_int_equal(train(&it).engine, WN_FUSED);
    else
        assert_recorded_because(it, reason);
    reopen_with((wn_open_options){.portable = true});
    assert_recorded_because(set_up(ctx, small_tasks, WN_FASTEST), reason);
}

TEST(what_the_engine_does_not_cover_is_recorded_and_says_why)
{
    skip_unless_fused();
    task wide = {WIDTHS(4, 1281, 2), 8, 4, .activation = WN_RELU};
    assert_recorded_because(set_up(ctx, &wide, WN_FASTEST), "1,280");

    trainee it = set_up(ctx, small_tasks, WN_FASTEST);
    wn_optimizer *whole = it.optimizer;
    it.optimizer = wn_sgd(WN_TENSORS(wn_parameters(it.model).items[0]), &(wn_sgd_options){.lr = 1});
    assert_recorded_because(it, "not in the optimizer");

    it.optimizer = whole;
    wn_append_dropout(it.model, 0.1f);
    wn_append_activation(it.model, WN_TANH);
    assert_recorded_because(it, "more than dense layers");
}

TEST(a_large_step_is_recorded_sooner_at_bf16)
{
    skip_if_quick();
    skip_unless_fused();
    int64_t batch = wni_min((int64_t)7 * ctx->device->machine.multiprocessors, 1280);
    task t = {WIDTHS(784, 1280, 10), batch, batch, WN_RELU, .pixels = true};
    trainee it = set_up(ctx, &t, WN_FASTEST);
    assert_int_equal(train(&it).engine, WN_FUSED);
    reopen_with((wn_open_options){.precision = WN_BF16});
    it = set_up(ctx, &t, WN_FASTEST);
    assert_non_null(strstr(train(&it).why_not_fused, "faster as a recording"));
    it.options.engine = WN_FUSED;
    assert_int_equal(train(&it).engine, WN_FUSED);
}
