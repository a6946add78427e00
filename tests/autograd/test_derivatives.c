/* Derivatives as tensors. The table of ops checks each op's; here are the calls themselves. */
#include <math.h>

#include "ops/elementwise/activation.h"
#include "runtime/runtime.h"
#include "support/support.h"

static wn_tensor *variable(float value)
{
    return wn_trainable(wn_full(ctx, WN_SCALAR, value));
}

TEST(a_polynomial_has_derivatives_of_every_order)
{
    const double at_three[] = {108, 108, 72, 24, 0, 0}, at_zero[] = {0, 0, 0, 24, 0, 0};
    wn_tensor *x = wn_trainable(wn_tensor_from(ctx, WN_SHAPE(2), (float[]){3, 0}));
    wn_tensor *ways[] = {wn_pow_scalar(x, 4), wn_mul(wn_mul(x, x), wn_pow_scalar(x, 2))};
    for (int way = 0; way < 2; way++)
        for (int order = 0; order < 6; order++) {
            ways[way] = wn_derivative(ways[way], x);
            assert_values(ways[way], 1e-4, at_three[order], at_zero[order]);
        }
    assert_values(wn_grad(x), 0, 0, 0);
}

TEST(several_inputs_take_one_pass_and_may_be_computed_or_repeated)
{
    wn_tensor *x = variable(2), *y = variable(5), *u = wn_mul(x, y), *f = wn_mul(u, wn_add(u, x));
    wn_tensor *by[4];
    assert_int_equal(wn_derivatives(f, WN_TENSORS(x, u, f, x), by), WN_OK);
    assert_values(by[0], 0, 120); /* f = x^2 y^2 + x^2 y */
    assert_values(by[1], 0, 22);
    assert_values(by[2], 0, 1);
    assert_values(by[3], 0, 120);
    assert_values(wn_derivative(by[0], y), 0, 44);
    wn_backward(wn_add(f, by[0])); /* the tape still stands */
    assert_values(wn_grad(x), 0, 120 + 60);
    assert_values(wn_grad(y), 0, 44 + 44);
}

TEST(a_constant_derivative_has_the_derivative_zero)
{
    wn_tensor *x = variable(2), *y = variable(5), *by_x = wn_derivative(wn_add(x, y), x);
    assert_values(wn_derivative(by_x, y), 0, 0);
    assert_int_equal(wn_backward(by_x), WN_OK);
    assert_values(wn_grad(x), 0, 0);
}

TEST(only_the_way_to_the_input_is_computed)
{
    ctx->options.poison = false; /* its launches would count */
    wn_model *net = wn_mlp(ctx, WN_SHAPE(2, 8, 8, 1), WN_TANH);
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(4, 2))), *u = wn_forward(net, x);
    int64_t before = wn_stats_of(ctx).launches;
    wn_derivative(u, x);
    assert_int_equal(wn_stats_of(ctx).launches - before, 1 + 3 + 2); /* ones, matmuls, tanhs */
}

typedef struct {
    wn_model *net;
    wn_tensor *x;
    int order;
} field;

/* The derivative of this order along the first input, at each row. */
static wn_tensor *along_first_input(void *user)
{
    const field *f = user;
    wn_tensor *u = wn_forward(f->net, f->x);
    for (int i = 0; i < f->order; i++)
        u = wn_slice(wn_derivative(u, f->x), 1, 0, 1);
    return u;
}

TEST(networks_of_every_activation_are_right_up_to_the_fourth_order)
{
    for (wn_activation a = WN_IDENTITY; wni_activation_name(a); a++) {
        field f = {wn_mlp(ctx, WN_SHAPE(2, 9, 7, 1), a),
                   wn_trainable(wn_uniform(ctx, WN_SHAPE(6, 2), -2, 2)), 0};
        wn_tensor *const *p = wn_parameters(f.net).items;
        for (int i = 0; i < 6; i += 2) /* for stronger bends */
            wn_assign(p[i], wn_mul_scalar(p[i], 2));
        for (f.order = 1; f.order <= 3; f.order++) {
            wn_tensors all = WN_TENSORS(f.x, p[0], p[1], p[2], p[3], p[4], p[5]);
            if (wn_gradcheck(along_first_input, &f, all, NULL).status)
                fail_msg("%s, order %d: %s", wni_activation_name(a), f.order + 1,
                         wn_error_message(ctx));
        }
    }
}

TEST(second_derivatives_of_activations_vanish_far_from_zero)
{
    const wn_activation smooth[] = {WN_SIGMOID, WN_TANH, WN_GELU, WN_SILU};
    wn_tensor *x = wn_trainable(wn_tensor_from(ctx, WN_SHAPE(3), (float[]){2e7f, 1e30f, -1e30f}));
    for (int i = 0; i < 4; i++)
        assert_values(wn_derivative(wn_derivative(wn_activate(x, smooth[i]), x), x), 0, 0, 0, 0);
}

/* Learns u'' = -u with u(0) = 0 and u'(0) = 1 from the equation alone. */
static wn_tensor *solve_oscillator(wn_context *on, int steps, bool recorded)
{
    wn_model *net = wn_mlp(on, WN_SHAPE(1, 16, 1), WN_TANH);
    wn_optimizer *adam = wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.02f});
    wn_tensor *rows = wn_reshape(wn_cast(wn_arange(on, 17), WN_FLOAT32), WN_SHAPE(17, 1));
    wn_tensor *t = wn_trainable(wn_div_scalar(rows, 8));
    if (recorded)
        wn_record_begin(on);
    for (int step = 0; step < (recorded ? 1 : steps); step++) {
        wn_scope_begin(on);
        wn_tensor *u = wn_forward(net, t), *speed = wn_derivative(u, t);
        wn_tensor *misses =
            wn_concat(WN_TENSORS(wn_add(wn_derivative(speed, t), u), wn_slice(u, 0, 0, 1),
                                 wn_sub_scalar(wn_slice(speed, 0, 0, 1), 1)),
                      0);
        wn_backward(wn_mean(wn_pow_scalar(misses, 2), WN_ALL));
        wn_step(adam);
        wn_scope_end(on);
    }
    wn_recording *recording = recorded ? wn_record_end(on) : NULL;
    for (int step = 0; recorded && step < steps; step++)
        wn_replay(recording);
    return wn_sub(wn_predict(net, t), wn_sin(t));
}

TEST(a_differential_equation_trains_alike_in_a_recording)
{
    wn_context *other = open_with((wn_open_options){.seed = 1});
    wn_tensor *error = solve_oscillator(ctx, 600, true);
    assert_true(wn_item(wn_max(wn_abs(error), WN_ALL)) < 0.02);
    assert_near(relative_error(error, solve_oscillator(other, 600, false)), 0, 0);
    assert_int_equal(wn_close(other), 0);
}

static wn_tensor *cube(wn_tensors in, void *user)
{
    (void)user;
    return wn_pow_scalar(in.items[0], 3);
}

static void cube_backward(wn_tensors in, const wn_tensor *output, const wn_tensor *grad,
                          const wn_tensor **grads, void *user)
{
    wn_tensor *x = in.items[0];
    grads[0] = user ? wn_derivative(output, x) : wn_mul(grad, wn_mul_scalar(wn_div(output, x), 3));
}

TEST(an_op_of_your_own_fails_by_name_unless_it_is_declared_differentiable)
{
    wn_op op = {"cube", cube, cube_backward, NULL};
    wn_tensor *x = variable(2), *w = variable(1);
    wn_tensor *first = wn_derivative(wn_mul(wn_apply(&op, WN_TENSORS(x)), w), x);
    assert_values(first, 0, 12);
    assert_null(wn_derivative(first, x));
    assert_error(WN_ERROR_STATE, "cube has only a first derivative");
    assert_null(wn_derivative(first, w));
    assert_error(WN_ERROR_STATE, "cube has only a first derivative");
    wn_backward(first);
    assert_error(WN_ERROR_STATE, "cube has only a first derivative");

    first = wn_derivative(wn_apply_differentiable(&op, WN_TENSORS(x)), x);
    assert_values(wn_derivative(first, x), 1e-5, 12);
    assert_values(wn_derivative(wn_derivative(first, x), x), 1e-5, 6);

    op.user = &op;
    assert_null(wn_derivative(wn_apply(&op, WN_TENSORS(x)), x));
    assert_error(WN_ERROR_STATE, "cannot start another pass");
    wn_backward(wn_apply(&op, WN_TENSORS(x)));
    assert_error(WN_ERROR_STATE, "cannot start another pass");
}

TEST(without_the_tape_a_derivative_is_a_plain_value)
{
    wn_tensor *x = variable(3), *y = wn_mul(x, x);
    wn_no_grad_begin(ctx);
    wn_tensor *plain = wn_derivative(y, x);
    wn_no_grad_end(ctx);
    assert_values(plain, 0, 6);
    assert_null(wn_derivative(plain, x));
    assert_error(WN_ERROR_STATE, "the result is not on the tape");
}

TEST(misuse_is_named_and_leaves_the_tape_usable)
{
    wn_tensor *x = variable(3), *other = variable(1), *y = wn_mul(wn_exp(x), wn_detach(other));
    wn_tensor *by[2] = {x, x};
    assert_int_equal(wn_derivatives(y, WN_TENSORS(x, other), by), WN_ERROR_ARGUMENT);
    assert_error(WN_ERROR_ARGUMENT, "the result was not computed from input 1");
    assert_true(!by[0] && !by[1]);
    assert_null(wn_derivative(y, wn_detach(x)));
    assert_error(WN_ERROR_ARGUMENT, "pass it to wn_trainable");
    assert_null(wn_derivative(y, NULL));
    assert_error(WN_ERROR_ARGUMENT, "a tensor is NULL");
    wn_derivatives(y, WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_ARGUMENT, "room for its derivative");
    wn_set_frozen(WN_TENSORS(x), true);
    assert_null(wn_derivative(y, x));
    assert_error(WN_ERROR_ARGUMENT, "is frozen");
    wn_set_frozen(WN_TENSORS(x), false);
    assert_values(wn_derivative(y, x), 1e-5, exp(3));
    wn_backward(y);
    assert_null(wn_derivative(y, x));
    assert_error(WN_ERROR_STATE, "freed the tape of wn_mul");
    y = wn_sin(x);
    wn_assign(x, other);
    assert_null(wn_derivative(y, x));
    assert_error(WN_ERROR_STATE, "wn_sin used or made was overwritten");
}

static const wni_backend *real_backend;
static int allocations_left;

static const char *allocate(wni_device *device, size_t bytes, void **data)
{
    *data = NULL;
    return allocations_left-- > 0 ? real_backend->allocate(device, bytes, data) : NULL;
}

TEST(memory_may_run_out_anywhere)
{
    reopen_with((wn_open_options){.uncached = true});
    wn_model *net = wn_mlp(ctx, WN_SHAPE(2, 3, 3), WN_SILU);
    wn_append_layer_norm(net);
    wn_append_activation(net, WN_GELU);
    wn_tensor *x = wn_trainable(wn_uniform(ctx, WN_SHAPE(2, 2), 1, 2)), *labels = wn_arange(ctx, 2);
    wni_backend failing = *(real_backend = ctx->device->backend);
    failing.allocate = allocate;
    int64_t bytes = wn_stats_of(ctx).bytes;
    int turn = 0;
    for (bool failed = true; failed; turn += on_gpu() ? 17 : 1) {
        wn_scope_begin(ctx);
        allocations_left = turn;
        ctx->device->backend = &failing;
        wn_tensor *loss = wn_cross_entropy(wn_forward(net, wn_pow(x, x)), labels);
        failed = wn_backward(
            wn_sum(wn_derivative(wn_slice(wn_derivative(loss, x), 1, 0, 1), x), WN_ALL));
        ctx->device->backend = real_backend;
        if (failed)
            assert_error(WN_ERROR_MEMORY, "out of memory");
        wn_scope_end(ctx);
        assert_int_equal(wn_stats_of(ctx).bytes, bytes);
    }
    assert_true(turn > 100);
}
