/* A residual network made of tensor ops learns a checkerboard, from a recorded step. */
#include "check.h"

enum { BLOCKS = 4, WIDTH = 32, LAYERS = 2 * BLOCKS + 2 };

typedef struct {
    wn_tensor *parameters[2 * LAYERS]; /* each layer's weight, then its bias */
    wn_tensor *points, *labels;
} network;

static wn_tensor *dense(const network *net, size_t layer, const wn_tensor *x, wn_activation activation)
{
    wn_matmul_options options = {.bias = net->parameters[2 * layer + 1], .activation = activation};
    return wn_matmul_with(x, net->parameters[2 * layer], &options);
}

static wn_tensor *logits(const network *net)
{
    wn_tensor *x = dense(net, 0, net->points, WN_IDENTITY);
    for (size_t layer = 1; layer < LAYERS - 1; layer += 2) {
        wn_tensor *inner = dense(net, layer, wn_layer_norm(x, NULL, NULL), WN_GELU);
        x = wn_add(x, dense(net, layer + 1, inner, WN_IDENTITY));
    }
    return dense(net, LAYERS - 1, x, WN_IDENTITY);
}

static wn_tensor *loss(void *user)
{
    const network *net = user;
    return wn_cross_entropy(logits(net), net->labels);
}

static void draw(wn_context *ctx, network *net, int64_t rows)
{
    net->points = wn_uniform(ctx, WN_SHAPE(rows, 2), -2, 2);
    wn_tensor *waves = wn_sin(wn_mul_scalar(net->points, 2.4f));
    const wn_tensor *product = wn_mul(wn_slice(waves, 1, 0, 1), wn_slice(waves, 1, 1, 2));
    net->labels = wn_argmax(wn_concat(WN_TENSORS(product, wn_neg(product)), 1), 1);
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    network net;
    for (size_t layer = 0; layer < LAYERS; layer++) {
        int64_t in = layer == 0 ? 2 : WIDTH, out = layer == LAYERS - 1 ? 2 : WIDTH;
        net.parameters[2 * layer] = wn_trainable(wn_normal(ctx, WN_SHAPE(in, out), 0, 0.15f));
        net.parameters[2 * layer + 1] = wn_trainable(wn_normal(ctx, WN_SHAPE(out), 0, 0.15f));
    }
    wn_tensors parameters = {2 * LAYERS, net.parameters};
    draw(ctx, &net, 8);
    expect("error of the gradient", wn_gradcheck(loss, &net, parameters, NULL).error, 0, 0.01);

    wn_optimizer *adamw = wn_adamw(parameters, &(wn_adamw_options){.lr = 0.005f, .clip_norm = 1});
    wn_record_begin(ctx);
    draw(ctx, &net, 64);
    wn_backward(loss(&net));
    wn_step(adamw);
    wn_recording *step = wn_record_end(ctx);
    for (int left = 1000; left > 0; left--) {
        wn_set_lr(adamw, 5e-6f * (float)left);
        wn_replay(step);
    }

    draw(ctx, &net, 2000);
    wn_tensor *right = wn_equal(wn_argmax(logits(&net), 1), net.labels);
    expect("accuracy", wn_item(wn_mean(right, WN_ALL)), 0.93, 1);
    return wn_close(ctx);
}
