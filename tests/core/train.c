/* Linear regression and an MLP, with nothing but warpnet_core. */
#include "programs/check.h"

static void linear_regression(wn_context *ctx)
{
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(64, 2), 0, 1);
    wn_tensor *truth = wn_tensor_from(ctx, WN_SHAPE(2, 1), (float[]){2, -3});
    wn_tensor *y = wn_add_scalar(wn_matmul(x, truth), 1);
    wn_tensor *w = wn_trainable(wn_zeros(ctx, WN_SHAPE(2, 1)));
    wn_tensor *b = wn_trainable(wn_zeros(ctx, WN_SHAPE(1)));
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(w, b), &(wn_sgd_options){.lr = 0.1f});
    for (int step = 0; step < 200; step++) {
        wn_scope_begin(ctx);
        wn_backward(wn_mse(wn_add(wn_matmul(x, w), b), y));
        wn_step(sgd);
        wn_scope_end(ctx);
    }
    expect("squared error of the weights", wn_item(wn_mse(w, truth)), 0, 1e-8);
    expect("bias", wn_item(b), 0.9999, 1.0001);
}

/* Whether a point's two coordinates have the same sign, which no linear model can tell. */
static wn_tensor *labels_of(const wn_tensor *points)
{
    const wn_tensor *xy = wn_mul(wn_slice(points, 1, 0, 1), wn_slice(points, 1, 1, 2));
    return wn_argmax(wn_concat(WN_TENSORS(xy, wn_neg(xy)), 1), 1);
}

static void mlp(wn_context *ctx)
{
    wn_model *model = wn_mlp(ctx, WN_SHAPE(2, 32, 2), WN_RELU);
    wn_optimizer *adamw = wn_adamw(wn_parameters(model), &(wn_adamw_options){.lr = 0.01f});
    for (int step = 0; step < 400; step++) {
        wn_scope_begin(ctx);
        wn_tensor *batch = wn_uniform(ctx, WN_SHAPE(64, 2), -1, 1);
        wn_backward(wn_cross_entropy(wn_forward(model, batch), labels_of(batch)));
        wn_step(adamw);
        wn_scope_end(ctx);
    }
    wn_tensor *unseen = wn_uniform(ctx, WN_SHAPE(2000, 2), -1, 1);
    wn_tensor *right = wn_equal(wn_argmax(wn_predict(model, unseen), 1), labels_of(unseen));
    expect("accuracy", wn_item(wn_mean(right, WN_ALL)), 0.95, 1);
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    linear_regression(ctx);
    mlp(ctx);
    return wn_close(ctx);
}
