/* Sticky errors, scopes, handles, host copies and the cache of buffers. */
#include <math.h>
#include <string.h>

#include "runtime/runtime.h"

#include "support/support.h"

static void count_errors(wn_status status, const char *message, void *user)
{
    *(int *)user += status == WN_ERROR_SHAPE && strstr(message, "wn_add: ") == message;
}

TEST(the_first_error_sticks_until_it_is_cleared)
{
    static int errors;
    reopen_with((wn_open_options){.on_error = count_errors, .user = &errors});
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(2)), *one = wn_ones(ctx, WN_SCALAR);
    wn_scope_begin(ctx);
    assert_null(wn_add(x, wn_ones(ctx, WN_SHAPE(3))));
    int64_t launches = wn_stats_of(ctx).launches;
    assert_null(wn_reshape(x, WN_SHAPE(5)));
    assert_null(wn_ones(ctx, WN_SCALAR));
    assert_int_equal(wn_set(x, (float[]){7, 7}, 2), WN_ERROR_SHAPE);
    assert_true(isnan(wn_item(one)));
    assert_int_equal(wn_count(x), 2);
    wn_scope_end(ctx);
    assert_int_equal(wn_stats_of(ctx).launches, launches);
    assert_int_equal(errors, 1);
    assert_error(WN_ERROR_SHAPE, "wn_add: shapes [2] and [3]");
    assert_values(x, 0, 1, 1);
}

TEST(closing_says_whether_anything_failed)
{
    wn_context *good = open_with((wn_open_options){0}), *bad = open_with((wn_open_options){0});
    wn_gather_rows(wn_ones(bad, WN_SHAPE(1)), wn_arange(bad, 2)); /* seen only by a wait */
    assert_int_equal(wn_close(good), 0);
    assert_int_equal(wn_close(bad), 1);
    assert_int_equal(wn_close(NULL), 1);
}

TEST(null_and_foreign_handles_are_safe)
{
    assert_null(wn_add(NULL, NULL));
    assert_null(wn_zeros(NULL, WN_SCALAR));
    assert_null(wn_keep(NULL));
    wn_free(NULL);
    assert_true(isnan(wn_item(NULL)));
    assert_int_equal(wn_backward(NULL), WN_ERROR_ARGUMENT);
    assert_int_equal(wn_replay(NULL), WN_ERROR_ARGUMENT);
    wn_tensor *x = wn_ones(ctx, WN_SCALAR);
    assert_null(wn_add(NULL, x));
    assert_error(WN_ERROR_ARGUMENT, "a tensor is NULL");
    wn_replay((wn_recording *)x);
    assert_error(WN_ERROR_ARGUMENT, "got a tensor in place of a recording");
    wn_step((wn_optimizer *)x);
    assert_error(WN_ERROR_ARGUMENT, "got a tensor in place of an optimizer");
    wn_context *other = open_with((wn_open_options){0});
    assert_null(wn_add(x, wn_ones(other, WN_SCALAR)));
    assert_error(WN_ERROR_ARGUMENT, "belongs to another context");
    assert_int_equal(wn_close(other), 0);
}

TEST(a_handle_ends_with_its_scope_unless_it_is_kept)
{
    wn_scope_begin(ctx);
    wn_scope_begin(ctx);
    wn_tensor *lost = wn_arange(ctx, 3), *once = wn_keep(wn_ones(ctx, WN_SCALAR));
    wn_tensor *view = wn_keep(wn_keep(wn_slice(lost, 0, 1, 3)));
    wn_scope_end(ctx);
    for (int i = 0; i < 1000; i++) /* none of these takes the lost handle's place or its memory */
        wn_free(wn_zeros(ctx, WN_SHAPE(3)));
    assert_null(wn_copy(lost));
    assert_error(WN_ERROR_STATE, "its scope has ended; wn_keep");
    assert_values(once, 0, 1);
    wn_scope_end(ctx);
    assert_int_equal(wn_count(once), 0);
    assert_error(WN_ERROR_STATE, "its scope has ended");
    assert_values(view, 0, 1, 2);
    wn_free(view);
    wn_free(view);
    assert_error(WN_ERROR_STATE, "wn_free: the object was freed");
    wn_scope_end(ctx);
    assert_error(WN_ERROR_STATE, "no scope is open");
}

TEST(host_copies_are_checked_and_counted)
{
    float values[3] = {1, 2, 3};
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(3), values);
    wn_tensor *y = wn_mul(x, x);
    assert_int_equal(wn_stats_of(ctx).waits, 0);
    wn_get(y, values, 3);
    wn_stats stats = wn_stats_of(ctx);
    assert_true(values[2] == 9 && stats.waits == 1 && stats.uploads == 1 && stats.downloads == 1);
    assert_true(stats.uploaded_bytes == 12 && stats.downloaded_bytes == 12);
    wn_get(x, values, 2);
    assert_error(WN_ERROR_SHAPE, "the array has 2 values, and the tensor, of shape [3], has 3");
    wn_set_int32(x, (int32_t[3]){0}, 3);
    assert_error(WN_ERROR_ARGUMENT, "must be int32, not float32");
    wn_item(x);
    assert_error(WN_ERROR_SHAPE, "[3] is not one element");
    assert_null(wn_tensor_from(ctx, WN_SHAPE(1), NULL));
    assert_error(WN_ERROR_ARGUMENT, "the array is NULL");
}

TEST(freed_buffers_are_reused_and_given_up_when_memory_runs_out)
{
    if (ctx->options.uncached)
        skip();
    wn_free(wn_zeros(ctx, WN_SHAPE(1000)));
    wn_free(wn_zeros(ctx, WN_SHAPE(1001)));
    assert_int_equal(wn_stats_of(ctx).allocations, 1);
    assert_null(wn_zeros(ctx, WN_SHAPE(INT64_C(1) << 44)));
    assert_error(WN_ERROR_MEMORY, "out of memory");
    assert_int_equal(wn_stats_of(ctx).bytes, 0);
    assert_values(wn_ones(ctx, WN_SCALAR), 0, 1);
    reopen_with((wn_open_options){.uncached = true});
    wn_free(wn_zeros(ctx, WN_SHAPE(1000)));
    assert_true(wn_stats_of(ctx).bytes == 0 && wn_stats_of(ctx).peak_bytes == 4000);
}

TEST(memory_stays_flat_over_100000_steps)
{
    skip_if_quick();
    wn_tensor *w = wn_trainable(wn_ones(ctx, WN_SCALAR));
    wn_tensor *target = wn_full(ctx, WN_SCALAR, 5);
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(w), &(wn_sgd_options){.lr = 0.25f});
    wn_stats settled = {0};
    const wni_slab *newest_slab = NULL; /* of host memory for handles */
    for (int step = 0; step < 100000; step++) {
        wn_scope_begin(ctx);
        wn_tensor *loss = wn_mse(w, target);
        if (step % 10) /* the other tapes end unused */
            wn_backward(loss);
        wn_step(sgd);
        wn_scope_end(ctx);
        if (step == 20000) {
            settled = wn_stats_of(ctx);
            newest_slab = ctx->slabs;
        }
    }
    assert_values(w, 1e-6, 5);
    assert_int_equal(wn_stats_of(ctx).peak_bytes, settled.peak_bytes);
    assert_true(ctx->options.uncached || wn_stats_of(ctx).allocations == settled.allocations);
    assert_ptr_equal(ctx->slabs, newest_slab);
}
