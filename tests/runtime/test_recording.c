/* Recordings. */
#include "runtime/runtime.h"

#include "support/support.h"

TEST(a_replay_runs_on_what_the_tensors_hold_now)
{
    wn_tensor *x = wn_ones(ctx, WN_SCALAR);
    wn_record_begin(ctx);
    wn_tensor *doubled = wn_mul_scalar(x, 2);
    wn_assign(x, doubled);
    wn_recording *doubling = wn_record_end(ctx);
    assert_values(x, 0, 1);
    wn_item(doubled);
    assert_error(WN_ERROR_STATE, "has no values until wn_replay");
    wn_set(x, (float[]){3}, 1);
    wn_stats before = wn_stats_of(ctx);
    for (int i = 0; i < 10; i++)
        wn_replay(doubling);
    wn_stats after = wn_stats_of(ctx);
    assert_true(after.waits == before.waits && after.allocations == before.allocations);
    assert_values(doubled, 0, 3072);

    wn_record_begin(ctx);
    wn_replay(doubling);
    wn_replay(doubling);
    wn_recording *twice = wn_record_end(ctx);
    wn_free(doubling);
    wn_replay(twice);
    assert_values(x, 0, 4 * 3072);
}

TEST(each_replay_draws_the_numbers_that_the_calls_would)
{
    wn_context *eager = open_with((wn_open_options){.seed = 1});
    wn_record_begin(ctx);
    wn_tensor *few = wn_integers(ctx, WN_SHAPE(7), 0, 1000),
              *many = wn_normal(ctx, WN_SHAPE(9000), 0, 1);
    wn_recording *draws = wn_record_end(ctx);
    for (int i = 0; i < 3; i++) {
        wn_replay(draws);
        assert_near(relative_error(few, wn_integers(eager, WN_SHAPE(7), 0, 1000)), 0, 0);
        assert_near(relative_error(many, wn_normal(eager, WN_SHAPE(9000), 0, 1)), 0, 0);
    }
    assert_int_equal(wn_close(eager), 0);
}

TEST(tensors_made_after_a_recording_are_safe_from_replays)
{
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(2)), *sum = wn_zeros(ctx, WN_SHAPE(2)), *later[8];
    wn_record_begin(ctx);
    wn_scope_begin(ctx);
    wn_assign(sum, wn_add(sum, wn_neg(x)));
    wn_scope_end(ctx);
    wn_recording *step = wn_record_end(ctx);
    wn_free(x);
    for (int i = 0; i < 8; i++)
        later[i] = wn_full(ctx, WN_SHAPE(2), 7);
    wn_replay(step);
    assert_values(sum, 0, -1, -1);
    for (int i = 0; i < 8; i++)
        assert_values(later[i], 0, 7, 7);
}

TEST(the_host_cannot_take_part_in_a_recording)
{
    wn_tensor *x = wn_ones(ctx, WN_SCALAR);
    for (int call = 0; call < 4; call++) {
        wn_record_begin(ctx);
        switch (call) {
        case 0: wn_item(x); break;
        case 1: wn_set(x, (float[]){2}, 1); break;
        case 2: wn_tensor_from(ctx, WN_SCALAR, (float[]){2}); break;
        default: wn_wait(ctx);
        }
        assert_error(WN_ERROR_STATE, "while recording");
        assert_null(wn_record_end(ctx));
        assert_error(WN_ERROR_STATE, "the recording is incomplete");
    }
    assert_values(x, 0, 1);
}

TEST(recordings_begin_and_end_in_pairs)
{
    assert_null(wn_record_end(ctx));
    assert_error(WN_ERROR_STATE, "no recording is open");
    wn_record_begin(ctx);
    wn_record_begin(ctx);
    assert_null(wn_record_end(ctx));
    assert_error(WN_ERROR_STATE, "a recording is open already");
    wn_record_begin(ctx);
    assert_int_equal(wn_replay(wn_record_end(ctx)), WN_OK);
}

/* A stall cannot be had on demand, so this leaves what one would. */
TEST(clearing_a_stall_empties_the_mailbox_even_while_recording)
{
    if (!on_gpu())
        skip();
    wn_tensor *ones = wn_ones(ctx, WN_SHAPE(1 << 22));
    wni_set_bytes(ctx, ctx->device->machine.mailbox, 0x3f, WNI_MAILBOX_BYTES);
    wn_wait(ctx);
    ctx->device->report->kind = WNI_FAULT_STALL;
    wn_record_begin(ctx);
    wn_item(ones);
    wn_clear_error(ctx);
    assert_null(wn_record_end(ctx));
    assert_error(WN_ERROR_STATE, "the recording is incomplete");
    assert_values(wn_sum(ones, 0), 0, 1 << 22);
}
