/* Losses against PyTorch's values, on hard inputs, and of the user's own. */
#include <math.h>

#include "support/answers.h"

TEST(losses_and_their_gradients_are_pytorchs)
{
    wn_tensor *weights = answer("", "class_weights");
    const struct {
        const char *name, *targets;
        wn_loss_options options;
    } cases[] = {
        {"mse.", "targets", {0}},
        {"huber.", "targets", {WN_HUBER, .delta = 0.7f}},
        {"binary.", "targets", {.kind = WN_BINARY_CROSS_ENTROPY}},
        {"entropy.", "labels", {0}},
        {"smoothed.", "labels", {.label_smoothing = 0.1f}},
        {"weighted.", "labels", {.class_weights = weights}},
        {"both.", "labels", {.label_smoothing = 0.1f, .class_weights = weights}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        wn_tensor *logits = wn_trainable(answer("", "logits"));
        wn_tensor *loss = wn_loss(logits, answer("", cases[i].targets), &cases[i].options);
        wn_backward(loss);
        assert_near(relative_error(loss, answer(cases[i].name, "loss")), 0, 3e-7);
        assert_near(relative_error(wn_grad(logits), answer(cases[i].name, "grad")), 0, 3e-7);
        /* The same from the middle of a tape, twice as large and of the other sign. */
        loss = wn_loss(logits, answer("", cases[i].targets), &cases[i].options);
        wn_backward(wn_mul_scalar(loss, -2));
        assert_near(relative_error(wn_neg(wn_grad(logits)), answer(cases[i].name, "grad")), 0,
                    5e-7);
    }
}

TEST(class_weights_may_be_overwritten_before_the_backward_pass)
{
    wn_tensor *weights = wn_copy(answer("", "class_weights"));
    wn_tensor *logits = wn_trainable(answer("", "logits"));
    wn_tensor *loss =
        wn_loss(logits, answer("", "labels"), &(wn_loss_options){.class_weights = weights});
    wn_assign(weights, wn_full(ctx, WN_SCALAR, NAN));
    assert_null(wn_derivative(loss, logits));
    assert_error(WN_ERROR_STATE, "the class weights of wn_loss were overwritten");
    assert_int_equal(wn_backward(loss), WN_OK);
    assert_near(relative_error(wn_grad(logits), answer("weighted.", "grad")), 0, 3e-7);
}

TEST(large_logits_give_exact_losses_and_gradients)
{
    wn_tensor *logits =
        wn_trainable(wn_tensor_from(ctx, WN_SHAPE(1, 3), (float[]){-400, 250, 420}));
    wn_tensor *loss = wn_cross_entropy(logits, wn_arange(ctx, 1));
    wn_backward(loss);
    assert_values(loss, 0, 820);
    assert_values(wn_grad(logits), 0, -1, 0, 1);
    wn_zero_grad(WN_TENSORS(logits));
    loss = wn_binary_cross_entropy(logits, wn_tensor_from(ctx, WN_SHAPE(1, 3), (float[]){1, 0, 1}));
    wn_backward(loss);
    assert_values(loss, 2e-5, 650 / 3.0);
    assert_values(wn_grad(logits), 1e-7, -1 / 3.0, 1 / 3.0, 0);
    wn_tensor *masked = wn_tensor_from(ctx, WN_SHAPE(1, 3), (float[]){5, -INFINITY, 5});
    assert_values(wn_cross_entropy(masked, wn_arange(ctx, 1)), 1e-7, log(2));
}

TEST(a_backward_pass_from_a_loss_reaches_its_targets_and_runs_once)
{
    wn_tensor *x = wn_full(ctx, WN_SHAPE(2), 3), *targets = wn_trainable(wn_ones(ctx, WN_SHAPE(2)));
    wn_backward(wn_binary_cross_entropy(x, targets));
    assert_values(wn_grad(targets), 0, -1.5, -1.5);
    wn_tensor *loss = wn_mse(x, targets);
    wn_backward(loss);
    assert_values(wn_grad(targets), 0, -3.5, -3.5);
    wn_backward(loss);
    assert_error(WN_ERROR_STATE, "an earlier backward pass freed the tape of wn_mse");
}

TEST(a_bad_label_is_named_with_its_row_and_halts_updates)
{
    wn_tensor *logits = wn_trainable(wn_zeros(ctx, WN_SHAPE(2, 3)));
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(logits), &(wn_sgd_options){.lr = 6});
    const int32_t labels[][2] = {{0, 1000}, {-1, 2}, {0, 2}};
    const char *messages[] = {"label 1000 in row 1 is not one of the 3 classes",
                              "label -1 in row 0"};
    for (int i = 0; i < 3; i++) {
        wn_backward(wn_cross_entropy(logits, wn_tensor_from_int32(ctx, WN_SHAPE(2), labels[i])));
        wn_step(sgd);
        wn_wait(ctx);
        if (i < 2)
            assert_error(WN_ERROR_VALUE, messages[i]);
    }
    assert_values(logits, 1e-6, 2, -1, -1, -1, -1, 2);
}

TEST(what_does_not_fit_a_loss_is_named)
{
    wn_tensor *column = wn_zeros(ctx, WN_SHAPE(4, 1)), *flat = wn_zeros(ctx, WN_SHAPE(4));
    assert_null(wn_mse(column, flat));
    assert_error(WN_ERROR_SHAPE, "outputs [4, 1] and targets [4] differ in shape");
    assert_null(wn_cross_entropy(column, flat));
    assert_error(WN_ERROR_ARGUMENT, "takes int32 class labels");
    assert_null(wn_loss(column, wn_arange(ctx, 4), &(wn_loss_options){.class_weights = flat}));
    assert_error(WN_ERROR_SHAPE, "4 class weights for 1 classes");
    assert_null(wn_loss(flat, flat, &(wn_loss_options){.label_smoothing = 0.1f}));
    assert_error(WN_ERROR_ARGUMENT, "only to WN_CROSS_ENTROPY");
    assert_null(wn_mse(wn_slice(flat, 0, 0, 0), wn_slice(flat, 0, 0, 0)));
    assert_error(WN_ERROR_SHAPE, "empty");
    assert_true(isnan(wn_item(wn_mse(wn_log(flat), flat))));
    assert_error(WN_ERROR_VALUE, "the loss is not finite");
}

static wn_tensor *faulty(const wn_tensor *outputs, const wn_tensor *targets, void *user)
{
    switch (*(const int *)user) {
    case 0: return NULL;
    case 1: return wn_sub(outputs, targets);
    case 2: return wn_log(wn_sum(outputs, WN_ALL));
    case 3: wn_scope_begin(ctx); break;
    case 4: wn_scope_end(ctx); break;
    default: wn_free((void *)targets); return wn_sum(outputs, WN_ALL);
    }
    return wn_mse(outputs, targets);
}

TEST(a_faulty_loss_function_is_named)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(4));
    const wn_status statuses[] = {WN_ERROR_ARGUMENT, WN_ERROR_SHAPE, WN_ERROR_VALUE,
                                  WN_ERROR_STATE,    WN_ERROR_STATE, WN_ERROR_STATE};
    const char *messages[] = {"returned NULL",    "returned shape [4]",
                              "not finite",       "left a scope open",
                              "no scope is open", "wn_loss: a tensor was freed"};
    for (int fault = 0; fault < 6; fault++) {
        wn_item(wn_loss(x, wn_copy(x), &(wn_loss_options){.function = faulty, .user = &fault}));
        assert_error(statuses[fault], messages[fault]);
    }
    assert_values(x, 0, 0, 0, 0, 0);
}
