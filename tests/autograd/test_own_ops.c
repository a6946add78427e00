/* Users' own memory, kernels and ops, from C. test_cuda_caller.cu has the rest. */
#include "support/support.h"

static wn_tensor *rounded(wn_tensors in, void *user)
{
    (void)user;
    return wn_cast(wn_cast(in.items[0], WN_INT32), WN_FLOAT32);
}

static wn_tensor *first(wn_tensors in, void *user)
{
    return user ? NULL : in.items[0];
}

static void straight_through(wn_tensors in, const wn_tensor *output, const wn_tensor *grad,
                             const wn_tensor **grads, void *user)
{
    (void)in, (void)output;
    grads[0] = user ? user : grad;
}

TEST(an_own_op_sets_the_gradient_of_the_inputs_that_it_names)
{
    wn_tensor *x = wn_trainable(wn_full(ctx, WN_SHAPE(2), 2.5f)), *other = wn_trainable(wn_copy(x));
    wn_tensor *y =
        wn_apply(&(wn_op){"round", rounded, straight_through, NULL}, WN_TENSORS(x, other));
    wn_tensor *same = wn_apply(&(wn_op){"same", first, straight_through, NULL}, WN_TENSORS(x));
    wn_backward(wn_sum(wn_mul(y, same), 0));
    assert_values(y, 0, 2, 2);
    assert_values(wn_grad(x), 0, 4.5, 4.5);
    assert_values(wn_grad(other), 0, 0, 0);
}

TEST(a_faulty_op_is_named)
{
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(2))), *wide = wn_ones(ctx, WN_SHAPE(3, 2));
    assert_null(wn_apply(&(wn_op){.forward = first}, WN_TENSORS(x)));
    assert_error(WN_ERROR_ARGUMENT, "a forward and a backward function");
    wn_op op = {"round", first, straight_through, wide};
    assert_null(wn_apply(&op, WN_TENSORS(x, x, x, x, x, x, x, x, x)));
    assert_error(WN_ERROR_ARGUMENT, "got 9 inputs");
    assert_null(wn_apply(&op, WN_TENSORS(x)));
    assert_error(WN_ERROR_ARGUMENT, "wn_apply: the op's forward function returned NULL");
    op.forward = rounded;
    wn_backward(wn_sum(wn_apply(&op, WN_TENSORS(x)), 0));
    assert_error(WN_ERROR_SHAPE, "round gave input 0, of shape [2], a gradient of shape [3, 2]");
    wn_tensor *loss = wn_sum(wn_apply(&op, WN_TENSORS(x)), 0);
    wn_mutable_data(x);
    wn_backward(loss);
    assert_error(WN_ERROR_STATE, "round used or made was overwritten");
}

static wn_tensor *consume(wn_tensors in, void *user)
{
    wn_tensor *y = rounded(in, user);
    wn_free(in.items[1]);
    return y;
}

TEST(an_op_that_frees_an_input_is_an_error)
{
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(2)));
    wn_op op = {"consume", consume, straight_through, NULL};
    assert_null(wn_apply(&op, WN_TENSORS(x, wn_ones(ctx, WN_SHAPE(2)))));
    assert_error(WN_ERROR_STATE, "wn_apply: a tensor was freed");
}

static wn_tensor *end_no_grad(wn_tensors in, void *user)
{
    wn_no_grad_end(ctx);
    return rounded(in, user);
}

TEST(an_op_that_ends_no_grad_without_beginning_it_is_an_error)
{
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(2)));
    wn_op op = {"unbalanced", end_no_grad, straight_through, NULL};
    assert_null(wn_apply(&op, WN_TENSORS(x)));
    assert_error(WN_ERROR_STATE, "wn_no_grad_end without wn_no_grad_begin");
    wn_backward(wn_sum(x, 0));
    assert_values(wn_grad(x), 0, 1, 1);
}

TEST(a_wrapped_tensor_shares_memory_and_never_frees_it)
{
    wn_tensor *owner = wn_zeros(ctx, WN_SHAPE(4));
    float *data = wn_mutable_data(owner);
    wn_tensor *middle = wn_wrap(ctx, WN_SHAPE(2), WN_FLOAT32, data + 1);
    assert_ptr_equal(wn_data(middle), data + 1);
    wn_assign(middle, wn_ones(ctx, WN_SCALAR));
    wn_free(middle);
    wn_full(ctx, WN_SHAPE(2), 7);
    assert_values(owner, 0, 0, 1, 1, 0);
    assert_null(wn_wrap(ctx, WN_SHAPE(1), WN_INT32, (char *)data + 1));
    assert_error(WN_ERROR_ARGUMENT, "not a multiple of the type's size");
    assert_null(wn_wrap(ctx, WN_SHAPE(1), WN_INT32, NULL));
    assert_error(WN_ERROR_ARGUMENT, "the address is NULL");
    assert_null(wn_empty(ctx, WN_SHAPE(1), (wn_dtype)3));
    assert_error(WN_ERROR_ARGUMENT, "3 is not a wn_dtype");
    wn_launch(ctx, &(wn_kernel){"idle", sizeof data, NULL, NULL}, &data);
    assert_error(WN_ERROR_ARGUMENT, "kernel idle has no function for");
}
