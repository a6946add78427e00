/* The gradient check catches wrong gradients, and only those. */
#include "support/support.h"

typedef enum { RIGHT, FLIPPED, SCALED, TRANSPOSED, MISSING, HALF_MISSING } fault;

/* w's values, with a gradient that has the fault. */
static wn_tensor *spoiled(const wn_tensor *w, fault kind)
{
    int64_t rows = wn_dim(w, 0);
    wn_tensor *path = kind == TRANSPOSED ? wn_transpose(w, 0, 1)
                      : kind == HALF_MISSING
                          ? wn_concat(WN_TENSORS(wn_slice(w, 0, 0, rows / 2),
                                                 wn_detach(wn_slice(w, 0, rows / 2, rows))),
                                      0)
                          : wn_mul_scalar(w, (float[]){1, -1, 1.05f, 0, 0}[kind]);
    return wn_add(wn_detach(w), wn_sub(path, wn_detach(path)));
}

typedef struct {
    wn_tensors parameters;
    wn_tensor *inputs, *labels;
    int faulty;
    fault kind;
} network;

static wn_tensor *network_loss(void *user)
{
    const network *n = user;
    wn_tensor *x = n->inputs;
    for (int i = 0; i < n->parameters.count; i += 2) {
        wn_tensor *weight = n->parameters.items[i];
        wn_matmul_options dense = {.transpose_b = true,
                                   .bias = n->parameters.items[i + 1],
                                   .activation =
                                       i + 2 < n->parameters.count ? WN_RELU : WN_IDENTITY};
        x = wn_matmul_with(x, i == n->faulty ? spoiled(weight, n->kind) : weight, &dense);
    }
    return wn_cross_entropy(x, n->labels);
}

static network network_of(const wn_model *model, int64_t rows, int64_t features)
{
    wn_tensor *inputs = wn_uniform(ctx, WN_SHAPE(rows, features), 0, 1);
    return (network){wn_parameters(model), inputs, wn_integers(ctx, WN_SHAPE(rows), 0, 10), -1,
                     RIGHT};
}

TEST(each_kind_of_wrong_gradient_is_caught_and_its_tensor_named)
{
    network n = network_of(wn_mlp(ctx, WN_SHAPE(12, 16, 16, 10), WN_RELU), 8, 12);
    n.faulty = 2;
    assert_int_equal(wn_gradcheck(network_loss, &n, n.parameters, NULL).tensor, -1);
    for (n.kind = FLIPPED; n.kind <= HALF_MISSING; n.kind++) {
        wn_gradcheck_result result = wn_gradcheck(network_loss, &n, n.parameters, NULL);
        assert_error(WN_ERROR_GRADIENT,
                     "wn_gradcheck: the gradient of tensor 2, of shape [16, 16], is wrong");
        assert_true(result.status == WN_ERROR_GRADIENT && result.tensor == 2);
        if (n.kind == SCALED)
            assert_near(result.error, 0.05, 0.01);
        if (n.kind == HALF_MISSING)
            assert_in_range(result.element, 128, 255);
    }
}

TEST(a_context_at_bf16_is_checked_at_fp32_and_stays_at_bf16)
{
    reopen_with((wn_open_options){.precision = WN_BF16});
    wn_model *net = wn_mlp(ctx, WN_SHAPE(8, 16, 10), WN_TANH);
    network n = network_of(net, 32, 8);
    assert_int_equal(wn_gradcheck_model(net, n.inputs, n.labels, NULL, NULL).status, WN_OK);
    wn_tensor *x = wn_full(ctx, WN_SHAPE(1, 1), 1.001f);
    assert_values(wn_matmul(x, x), 0, 1);
    wn_gradcheck_model(net, n.inputs, n.labels, NULL, &(wn_gradcheck_options){.tolerance = -1});
    assert_error(WN_ERROR_ARGUMENT, "must not be negative");
}

TEST(a_deep_relu_network_raises_no_false_alarm_and_hides_no_fault)
{
    skip_if_quick();
    wn_model *deep = wn_mlp(ctx, WN_SHAPE(784, 256, 256, 256, 256, 256, 10), WN_RELU);
    network n = network_of(deep, on_gpu() ? 256 : 16, 784);
    wn_gradcheck_result result = wn_gradcheck_model(deep, n.inputs, n.labels, NULL, NULL);
    assert_int_equal(result.status, WN_OK);
    assert_true(result.noise < 0.02);
    n.faulty = 2;
    for (n.kind = FLIPPED; n.kind <= TRANSPOSED; n.kind++) {
        wn_gradcheck(network_loss, &n, WN_TENSORS(n.parameters.items[2]),
                     &(wn_gradcheck_options){.names = (const char *[]){"2.weight"}});
        assert_error(WN_ERROR_GRADIENT, "the gradient of 2.weight");
    }
}

static wn_tensor *relu(void *x)
{
    return wn_activate(x, WN_RELU);
}

static wn_tensor *noisy(void *x)
{
    return wn_sub_scalar(wn_add_scalar(wn_sum(wn_sin(x), WN_ALL), 3000), 3000);
}

static wn_tensor *jumping(void *x)
{
    return wn_add(x, wn_greater(x, wn_zeros(ctx, WN_SCALAR)));
}

static wn_tensor *rooted(void *x)
{
    return wn_sqrt(wn_add_scalar(x, 1e-5f));
}

static wn_tensor *random_mask(void *x)
{
    return wn_dropout(x, 0.5f);
}

TEST(kinks_jumps_noise_edges_and_dropout_raise_no_false_alarm)
{
    wn_tensor *(*functions[])(void *) = {relu, noisy, jumping, rooted, random_mask};
    for (int i = 0; i < 5; i++)
        for (int64_t count = 1; count < 100; count *= 9) {
            wn_tensor *x = wn_trainable(wn_zeros(ctx, WN_SHAPE(count)));
            assert_int_equal(wn_gradcheck(functions[i], x, WN_TENSORS(x), NULL).status, WN_OK);
        }
}

static wn_tensor *one_wrong_element(void *x)
{
    wn_tensor *scale = wn_tensor_from(ctx, WN_SHAPE(5), (float[]){0, 0, 0, 1, 0});
    return wn_add(wn_mul(x, x), wn_mul(wn_sub(x, wn_detach(x)), scale));
}

TEST(a_check_names_the_element_and_leaves_values_gradients_and_random_numbers_alone)
{
    wn_tensor *x = wn_trainable(wn_full(ctx, WN_SHAPE(5), 2));
    wn_backward(wn_sum(x, WN_ALL));
    assert_int_equal(wn_gradcheck(one_wrong_element, x, WN_TENSORS(x), NULL).element, 3);
    assert_error(WN_ERROR_GRADIENT, "element 3 has");
    wn_gradcheck(random_mask, x, WN_TENSORS(x), NULL);
    assert_values(x, 0, 2, 2, 2, 2, 2);
    assert_values(wn_grad(x), 0, 1, 1, 1, 1, 1);
    double drawn = wn_item(wn_uniform(ctx, WN_SCALAR, 0, 1));
    reopen_with((wn_open_options){.seed = 1});
    assert_near(wn_item(wn_uniform(ctx, WN_SCALAR, 0, 1)), drawn, 0);
}

TEST(what_cannot_be_checked_is_refused)
{
    wn_tensor *x = wn_full(ctx, WN_SCALAR, -1e-5f);
    wn_gradcheck(relu, x, WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_ARGUMENT, "pass it to wn_trainable first");
    wn_gradcheck(rooted, wn_trainable(x), WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_GRADIENT, "the gradient of tensor 0 is inf at element 0");
    wn_gradcheck(rooted, wn_neg(wn_ones(ctx, WN_SCALAR)), WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_VALUE, "the function's result is not finite");
    wn_gradcheck(relu, NULL, WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_ARGUMENT, "the function returned NULL");
}

static wn_tensor *caching(void *user)
{
    wn_tensor **x_and_scale = user;
    if (!x_and_scale[1])
        x_and_scale[1] = wn_keep(wn_full(ctx, WN_SCALAR, 3));
    return wn_mul(x_and_scale[0], x_and_scale[1]);
}

TEST(what_the_function_keeps_goes_to_the_callers_scope)
{
    wn_tensor *x_and_scale[] = {wn_trainable(wn_ones(ctx, WN_SHAPE(2))), NULL};
    wn_gradcheck(caching, x_and_scale, WN_TENSORS(x_and_scale[0]), NULL);
    assert_values(x_and_scale[1], 0, 3);
}

static wn_tensor *opening(void *x)
{
    wn_scope_begin(ctx);
    wn_tensor *sine = wn_sin(x);
    wn_scope_begin(ctx);
    return wn_mul(sine, x);
}

/* Half of this function's gradient is missing. */
static wn_tensor *opening_wrongly(void *x)
{
    wn_scope_begin(ctx);
    return wn_mul(wn_detach(x), x);
}

TEST(the_check_ends_the_scopes_that_its_function_leaves_open)
{
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(1)));
    wn_scope_begin(ctx);
    wn_tensor *scoped = wn_ones(ctx, WN_SCALAR);
    assert_int_equal(wn_gradcheck(opening, x, WN_TENSORS(x), NULL).status, WN_OK);
    wn_gradcheck(opening_wrongly, x, WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_GRADIENT, "has 1 and should have 2");
    wn_scope_end(ctx); /* this test's own, and no scope of the functions' */
    wn_sin(scoped);
    assert_error(WN_ERROR_STATE, "its scope has ended");
}

static wn_tensor *freeing(void *x)
{
    wn_tensor *y = wn_sin(x);
    wn_free(x);
    return y;
}

TEST(a_function_that_frees_its_tensor_is_an_error)
{
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(2)));
    wn_gradcheck(freeing, x, WN_TENSORS(x), NULL);
    assert_error(WN_ERROR_STATE, "wn_sin: a tensor was freed");
}
