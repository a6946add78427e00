/* The tape: how gradients collect and stop, and what its misuse is told. */
#include "support/support.h"

static wn_tensor *variable(float value)
{
    return wn_trainable(wn_full(ctx, WN_SCALAR, value));
}

TEST(gradients_add_up_over_paths_and_passes_until_cleared)
{
    wn_tensor *x = variable(3);
    for (int pass = 1; pass <= 2; pass++) {
        wn_tensor *square = wn_mul(x, x);
        wn_backward(wn_add(wn_mul(square, x), square));
        assert_values(wn_grad(x), 0, 33 * pass);
    }
    wn_zero_grad(WN_TENSORS(x));
    assert_values(wn_grad(x), 0, 0);
}

TEST(gradients_stop_at_detach_keep_and_no_grad)
{
    wn_tensor *x = variable(3);
    wn_no_grad_begin(ctx);
    wn_tensor *untaped = wn_copy(x);
    wn_no_grad_end(ctx);
    wn_backward(wn_mul(wn_mul(x, untaped), wn_mul(wn_detach(x), wn_keep(wn_copy(x)))));
    assert_values(wn_grad(x), 0, 27);
    wn_backward(untaped);
    assert_error(WN_ERROR_STATE, "the loss is not on the tape");
    wn_no_grad_end(ctx);
    assert_error(WN_ERROR_STATE, "no wn_no_grad_begin");
}

TEST(the_tape_holds_what_it_needs_however_long_it_is)
{
    wn_tensor *x = variable(1), *y = wn_copy(x);
    int length = on_gpu() ? 1000 : 50000;
    for (int i = 0; i < length; i++) {
        wn_tensor *before = y;
        y = wn_add(y, x);
        wn_free(before);
    }
    wn_backward(y);
    assert_values(wn_grad(x), 0, length + 1);
}

TEST(misuse_of_the_tape_is_named)
{
    wn_tensor *x = variable(3), *y = wn_exp(x);
    wn_backward(wn_expand(x, WN_SHAPE(2)));
    assert_error(WN_ERROR_SHAPE, "the loss has shape [2]");
    wn_backward(y);
    wn_backward(y);
    assert_error(WN_ERROR_STATE, "an earlier backward pass freed the tape of wn_exp");
    y = wn_sin(x);
    wn_assign(wn_detach(x), y);
    wn_backward(y);
    assert_error(WN_ERROR_STATE, "wn_sin used or made was overwritten");
    assert_null(wn_grad(y));
    assert_error(WN_ERROR_ARGUMENT, "pass it to wn_trainable first");
    assert_null(wn_trainable(wn_arange(ctx, 2)));
    assert_error(WN_ERROR_ARGUMENT, "must be float32");
}

TEST(many_slices_add_their_gradients_in_place)
{
    enum { STEPS = 50 };
    for (int way = 0; way < 4; way++) {
        reopen_with((wn_open_options){.uncached = true});
        int axis = way / 2;
        wn_tensor *leaf = wn_trainable(wn_ones(ctx, WN_SHAPE(STEPS + 1, STEPS + 1)));
        wn_tensor *x = way % 2 ? wn_copy(leaf) : leaf, *loss = wn_sum(x, WN_ALL);
        for (int i = 0; i < STEPS; i++)
            loss = wn_add(loss, wn_sum(wn_slice(x, axis, i, i + 2), WN_ALL));
        wn_backward(wn_add(loss, wn_sum(wn_add(x, leaf), WN_ALL))); /* these two share a gradient */
        const double *grad = values_of(wn_grad(leaf));
        for (int i = 0; i < (STEPS + 1) * (STEPS + 1); i++) {
            int place = axis ? i % (STEPS + 1) : i / (STEPS + 1);
            assert_near(grad[i], place % STEPS ? 5 : 4, 0);
        }
    }
}

/* Each of these takes minutes if its time grows with the square of the count. */
TEST(very_many_parts_kept_tensors_and_parameters)
{
    skip_if_quick();
    int count = on_gpu() ? 2000 : 100000;
    wn_tensor **leaves = test_memory((size_t)count * sizeof(wn_tensor *));
    wn_tensor **parts = test_memory((size_t)count * sizeof(wn_tensor *));
    wn_scope_begin(ctx);
    for (int i = 0; i < count; i++) {
        leaves[i] = wn_keep(wn_trainable(wn_ones(ctx, WN_SHAPE(1))));
        parts[count - 1 - i] = wn_mul_scalar(leaves[i], (float)i);
    }
    wn_backward(wn_sum(wn_concat((wn_tensors){count, parts}, 0), WN_ALL));
    wn_scope_end(ctx);
    wn_step(wn_sgd((wn_tensors){count, leaves}, &(wn_sgd_options){.lr = 1}));
    assert_values(leaves[0], 0, 1);
    assert_values(leaves[count - 1], 0, 2 - count);
}
