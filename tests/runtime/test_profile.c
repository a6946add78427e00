/* The profiler's report, read as a user reads it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tensor/tensor.h"

#include "support/support.h"

enum { REPORT_BYTES = 1 << 14 };

/* Closes `ctx`, and returns what that printed. */
static const char *report(void)
{
    FILE *file = fopen(scratch_path("report"), "w+");
    assert_non_null(file);
    int saved = dup(STDERR_FILENO);
    dup2(fileno(file), STDERR_FILENO);
    wn_status status = wn_error(ctx);
    wn_close(ctx);
    dup2(saved, STDERR_FILENO);
    close(saved);
    ctx = open_with((wn_open_options){0});
    char *text = test_memory(REPORT_BYTES);
    rewind(file);
    assert_true(fread(text, 1, REPORT_BYTES, file) < REPORT_BYTES);
    fclose(file);
    assert_int_equal(status, WN_OK);
    return text;
}

static void open_profiled(void)
{
    reopen_with((wn_open_options){.profile = true});
    ctx->options.poison = false; /* its launches would show in the report */
}

typedef struct {
    double count, milliseconds, each, share, blocks;
} figures;

/* The figures on the first line of a call. */
static figures line_of(const char *text, const char *call)
{
    enum { FIRST_COLUMN = 51 };
    char start[64], line[256];
    snprintf(start, sizeof start, "  %s ", call);
    const char *found = strstr(text, start);
    assert_non_null(found);
    while (found[-1] != '\n')
        found--;
    snprintf(line, sizeof line, "%.*s", (int)strcspn(found, "\n"), found);
    double values[5];
    char *next = line + FIRST_COLUMN;
    for (int i = 0; i < 5; i++)
        values[i] = strtod(next + (*next == '%'), &next);
    return (figures){values[0], values[1], values[2], values[3], values[4]};
}

/* An op of one launch, under any name. */
static void clear(const char *call, wn_tensor *t)
{
    if (wni_ready(ctx, call))
        wni_set_bytes(ctx, wni_write(t), 0, wni_bytes(t));
}

static wn_tensor *new_floats(int64_t count)
{
    return wn_tensor_from(ctx, WN_SHAPE(count), test_memory((size_t)count * sizeof(float)));
}

TEST(the_profile_is_printed_only_on_request)
{
    unsetenv("WARPNET_PROFILE");
    reopen_with((wn_open_options){0});
    assert_string_equal(report(), "");
    setenv("WARPNET_PROFILE", "1", 1);
    reopen_with((wn_open_options){0});
    unsetenv("WARPNET_PROFILE");
    assert_non_null(strstr(report(), "warpnet profile of"));
}

TEST(the_profile_counts_ops_bytes_waits_and_memory)
{
    open_profiled();
    wn_tensor *t = new_floats(1024);
    for (int i = 0; i < 1500; i++) /* more than the GPU's ring of events holds */
        clear(i % 3 ? "often" : "seldom", t);
    float values[1024];
    for (int i = 0; i < 3; i++)
        wn_get(t, values, 1024);
    const char *text = report();
    figures often = line_of(text, "often"), seldom = line_of(text, "seldom");
    assert_near(often.count, 1000, 0);
    assert_near(seldom.count, 500, 0);
    assert_true(often.milliseconds > 0);
    assert_near(often.share + seldom.share, 100, 0.11);
    assert_non_null(strstr(text, "Copied 4.0 KiB to the device and 12.0 KiB to the host. "
                                 "Waits: 4. Peak memory: 4.0 KiB."));
    assert_null(strstr(text, "Advice"));
}

TEST(the_profile_divides_a_replay_among_its_ops)
{
    open_profiled();
    wn_tensor *t = new_floats(1024);
    wn_record_begin(ctx);
    clear("twice", t);
    clear("once", t);
    clear("twice", t);
    wn_recording *step = wn_record_end(ctx);
    for (int i = 0; i < 100; i++)
        wn_replay(step);
    assert_int_equal(wn_stats_of(ctx).launches, 300);
    const char *text = report();
    figures whole = line_of(text, "wn_replay");
    figures twice = line_of(text, "twice"), once = line_of(text, "once");
    assert_non_null(strstr(text, "replay of 3 launches"));
    assert_near(whole.count, 100, 0);
    assert_near(twice.count, 200, 0);
    assert_near(once.count, 100, 0);
    assert_near(whole.share, 100, 0);
    assert_near(twice.milliseconds + once.milliseconds, whole.milliseconds, 0.002);
}

static const char *report_of_reading_every(int steps, bool replayed)
{
    open_profiled();
    wn_tensor *t = new_floats(1);
    wn_record_begin(ctx);
    clear("step", t);
    wn_recording *step = wn_record_end(ctx);
    for (int i = 1; i <= 25 * steps; i++) {
        if (replayed)
            wn_replay(step);
        else
            clear("step", t);
        if (i % steps == 0)
            wn_item(t);
    }
    return report();
}

TEST(the_profile_points_out_a_copy_on_every_step)
{
    const char *advice = "wn_item copies to the host on every step of a loop (25 times)";
    assert_non_null(strstr(report_of_reading_every(1, false), advice));
    assert_non_null(strstr(report_of_reading_every(1, true), advice));
    assert_null(strstr(report_of_reading_every(100, false), "on every step"));
    assert_null(strstr(report_of_reading_every(5, true), "on every step"));
}

static const char *report_of_adding(int64_t count)
{
    open_profiled();
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(count));
    for (int i = 0; i < 30; i++)
        wn_free(wn_add(x, x));
    return report();
}

TEST(the_profile_points_out_small_grids)
{
    const char *text = report_of_adding(8), *advice = "grids too small to fill it";
    assert_near(line_of(text, "wn_add").blocks, on_gpu(), 0);
    assert_int_equal(strstr(text, advice) != NULL, on_gpu());
    if (on_gpu())
        assert_null(strstr(report_of_adding(1 << 22), advice));
}

static double loss_after_training(void)
{
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(40, 5), -1, 1);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(5, 9, 5), WN_TANH);
    wn_optimizer *sgd = wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.1f});
    wn_dataset *data = wn_dataset_from(x, wn_argmax(x, 1));
    wn_fit_options options = {.epochs = 30, .batch = 16, .validation = data, .quiet = true};
    return wn_fit(net, sgd, data, &options).last.validation.loss;
}

TEST(profiled_training_gives_the_same_bits_and_no_blame_for_its_epochs)
{
    reopen_with((wn_open_options){0});
    double plain = loss_after_training();
    open_profiled();
    assert_near(loss_after_training(), plain, 0);
    const char *text = report();
    assert_true(line_of(text, "wn_fit").count > 0);
    assert_null(strstr(text, "on every step"));
}

static void count_call(const void *arguments, const wn_machine *machine)
{
    (void)machine;
    ++**(int *const *)arguments;
}

TEST(a_launcher_is_called_no_more_often_than_without_the_profiler)
{
    static const wn_kernel kernel = {"count", sizeof(int *), count_call, count_call};
    int calls[2] = {0};
    for (int profiled = 0; profiled < 2; profiled++) {
        reopen_with((wn_open_options){.profile = profiled});
        int *counter = &calls[profiled];
        wn_launch(ctx, &kernel, &counter);
        assert_int_equal(*counter, 1);
        wn_record_begin(ctx);
        wn_ones(ctx, WN_SCALAR);
        wn_launch(ctx, &kernel, &counter);
        wn_recording *inner = wn_record_end(ctx);
        wn_record_begin(ctx);
        wn_replay(inner);
        wn_recording *outer = wn_record_end(ctx);
        for (int i = 0; i < 5; i++)
            wn_replay(i % 2 ? inner : outer);
    }
    assert_non_null(strstr(report(), "count"));
    assert_int_equal(calls[1], calls[0]);
}
