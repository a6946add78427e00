/* Layer normalisation as an op. */
#include "nn/layer_norm.h"
#include "ops/elementwise/map.h"
#include "tensor/tape.h"

enum { X, WEIGHT, BIAS, STATS };

static wni_norm_args arguments_of(wn_tensor *const *in, wn_activation activation)
{
    int64_t width = in[X]->shape.dims[in[X]->shape.rank - 1];
    return (wni_norm_args){width ? in[X]->count / width : 0,
                           width,
                           activation,
                           wni_read(in[X]),
                           .weight = wni_read(in[WEIGHT]),
                           .bias = wni_read(in[BIAS])};
}

/* A statistic of each row, in a shape that broadcasts against the rows. */
static wn_tensor *per_row(const wn_tensor *statistic)
{
    wn_shape shape = wn_shape_of(statistic);
    shape.dims[shape.rank++] = 1;
    return wn_reshape(statistic, shape);
}

/* The backward kernel's formula, in ops that can be differentiated. */
static void composed_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const wn_tensor *x = node->inputs[X], *weight = node->inputs[WEIGHT];
    wn_tensor *variance = wn_add_scalar(per_row(wn_variance(x, -1, 0)), WNI_NORM_EPSILON);
    wn_tensor *scale = wn_pow_scalar(variance, -0.5f);
    wn_tensor *normal = wn_mul(wn_sub(x, per_row(wn_mean(x, -1))), scale);
    wn_tensor *weighted = weight ? wn_mul(grad, weight) : grad;
    wn_tensor *centred = wn_sub(weighted, per_row(wn_mean(weighted, -1)));
    wn_tensor *along = wn_mul(normal, per_row(wn_mean(wn_mul(weighted, normal), -1)));
    grads[X] = wn_mul(scale, wn_sub(centred, along));
    grads[WEIGHT] = wni_wants(node, WEIGHT) ? wn_mul(grad, normal) : NULL;
    grads[BIAS] = grad;
}

/* Enough bands to fill a GPU, of 256 rows or more; but not many, as one block adds them up. */
static int count_bands(const wn_context *ctx, const wni_norm_args *a)
{
    int64_t to_fill = 4 * (int64_t)ctx->device->machine.multiprocessors /
                      wni_ceil_div(a->width, WNI_NORM_COLUMNS);
    return (int)wni_max(1, wni_min(wni_min(to_fill, 128), a->rows / 256));
}

static void norm_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wn_context *ctx = node->ctx;
    wn_tensor *const *in = node->inputs;
    wn_activation activation = *(const wn_activation *)node->settings;
    if (ctx->differentiating) {
        wn_tensor *before =
            wni_activation_needs_x(activation) ? wn_layer_norm(in[X], in[WEIGHT], in[BIAS]) : NULL;
        composed_rule(node, wni_activation_backward(grad, before, node->output, activation), grads);
        return;
    }
    wni_norm_args a = arguments_of(in, activation);
    a.grad = wni_read(grad);
    a.stats = (wni_norm_stats *)wni_read(in[STATS]);
    if (wni_wants(node, X))
        a.result = wni_write(grads[X] = wni_empty(ctx, in[X]->shape, WN_FLOAT32));
    for (int input = WEIGHT; input <= BIAS; input++) {
        if (!wni_wants(node, input))
            continue;
        /* If the weight is also the bias, two threads must not add to one gradient. */
        bool twice = input == BIAS && in[WEIGHT] && in[WEIGHT]->node == in[BIAS]->node;
        wn_tensor *sums = twice ? NULL : wni_leaf_grad(node, input);
        a.sums[input - WEIGHT] =
            wni_write(sums ? sums : (grads[input] = wn_zeros(ctx, in[input]->shape)));
    }
    if (!a.rows)
        return;
    a.bands = a.sums[0] || a.sums[1] ? count_bands(ctx, &a) : 0;
    if (a.bands > 1)
        a.band_sums = wni_write(wni_empty(ctx, WN_SHAPE(2, a.bands, a.width), WN_FLOAT32));
    wni_launch_declared(ctx, &wni_norm_kernel, &a, WNI_AT(a.x, a.weight, a.bias, a.stats, a.grad),
                        WNI_AT(a.result, a.sums[0], a.sums[1], a.band_sums),
                        a.bands > 1 ? WNI_USES_MAILBOX : 0);
}

wn_tensor *wni_layer_norm(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias,
                          wn_activation activation)
{
    wn_context *ctx = x->object.ctx;
    wni_begin(ctx);
    wni_norm_args a = arguments_of(WN_TENSORS(x, weight, bias).items, activation);
    bool taped = wni_is_taped(x) || wni_is_taped(weight) || wni_is_taped(bias);
    wn_tensor *y = wni_empty(ctx, x->shape, WN_FLOAT32);
    wn_tensor *stats =
        taped ? wni_empty(ctx, WN_SHAPE(a.rows, sizeof *a.stats / sizeof(float)), WN_FLOAT32)
              : NULL;
    a.result = wni_write(y);
    a.stats = wni_write(stats);
    if (a.rows)
        wni_launch_declared(ctx, &wni_norm_kernel, &a, WNI_AT(a.x, a.weight, a.bias),
                            WNI_AT(a.result, a.stats), 0);
    return wni_end(ctx, wni_tape_record(y, norm_rule, WN_TENSORS(x, weight, bias, stats),
                                        &activation, sizeof activation));
}

wn_tensor *wn_layer_norm(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias)
{
    wn_context *ctx = WNI_FLOATS(__func__, x, weight ? weight : x, bias ? bias : x);
    int last = -1;
    if (!ctx || !wni_resolve_axis(x, &last))
        return NULL;
    wn_tensors in = WN_TENSORS(x, weight, bias);
    for (int i = WEIGHT; i <= BIAS; i++)
        if (in.items[i] && !wni_same_shape(&in.items[i]->shape, &WN_SHAPE(x->shape.dims[last])))
            wni_fail(ctx, WN_ERROR_SHAPE, "a %s of shape %s does not fit the last axis of %s",
                     i == BIAS ? "bias" : "weight", wni_show(&in.items[i]->shape).text,
                     wni_show(&x->shape).text);
    return ctx->status ? NULL : wni_layer_norm(x, weight, bias, WN_IDENTITY);
}
