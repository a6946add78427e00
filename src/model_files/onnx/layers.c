/* The layers as ONNX nodes: one function for each kind. ONNX's images are channels-first, like
 * PyTorch's, so an image is transposed once on its way in, and every weight is written as it is. */
#include <math.h>
#include <stdlib.h>

#include "model_files/onnx/graph.h"
#include "nn/layer_norm.h"

static wni_value add_layers(wni_onnx *g, const wn_model *model, wni_value x);

/* The next parameter, or 0 if the layer lacks this one. */
static wni_value parameter(wni_onnx *g, const wn_tensor *t)
{
    return t ? wni_onnx_constant(g, WNI_ONNX_FLOAT, t->shape, g->export.next++->data) : 0;
}

static wni_value add_dense(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    wni_value weight = parameter(g, layer->weight), bias = parameter(g, layer->bias);
    if (layer->input.rank == 1)
        return WNI_NODE(g, "Gemm", {x, weight, bias}, {{"transB", .integers = {1}}});
    x = WNI_NODE(g, "MatMul", {x, WNI_NODE(g, "Transpose", {weight})});
    return bias ? WNI_NODE(g, "Add", {x, bias}) : x;
}

static wni_value add_activation(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    switch (layer->activation) {
    case WN_IDENTITY: return x;
    case WN_RELU: return WNI_NODE(g, "Relu", {x});
    case WN_LEAKY_RELU: return WNI_NODE(g, "LeakyRelu", {x}, {{"alpha", .real = 0.01f}});
    case WN_SIGMOID: return WNI_NODE(g, "Sigmoid", {x});
    case WN_TANH: return WNI_NODE(g, "Tanh", {x});
    case WN_SILU: return WNI_NODE(g, "Mul", {x, WNI_NODE(g, "Sigmoid", {x})});
    case WN_SINE: return WNI_NODE(g, "Sin", {x});
    case WN_GELU: { /* x (1 + erf(x / sqrt 2)) / 2 */
        wni_value y = WNI_NODE(g, "Div", {x, wni_onnx_scalar(g, sqrtf(2))});
        y = WNI_NODE(g, "Erf", {y});
        y = WNI_NODE(g, "Add", {y, wni_onnx_scalar(g, 1)});
        y = WNI_NODE(g, "Mul", {x, y});
        return WNI_NODE(g, "Mul", {y, wni_onnx_scalar(g, 0.5f)});
    }
    }
    wni_refuse_layer(&g->export, layer, "ONNX");
    return x;
}

static wni_value add_nothing(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    (void)g, (void)layer;
    return x;
}

static wni_value add_layer_norm(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    wni_value weight = parameter(g, layer->weight), bias = parameter(g, layer->bias);
    return WNI_NODE(g, "LayerNormalization", {x, weight, bias},
                    {{"epsilon", .real = WNI_NORM_EPSILON}});
}

static wni_value add_flatten(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    (void)layer;
    return WNI_NODE(g, "Flatten", {x});
}

static wni_value add_embedding(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    return WNI_NODE(g, "Gather", {parameter(g, layer->weight), x});
}

static wni_value add_window(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    wni_value weight = parameter(g, layer->weight), bias = parameter(g, layer->bias);
    int64_t size = layer->size, stride = layer->stride, pad = layer->padding;
    const char *op = layer->kind == WNI_CONV2D     ? "Conv"
                     : layer->kind == WNI_MAX_POOL ? "MaxPool"
                                                   : "AveragePool";
    return WNI_NODE(g, op, {x, weight, bias},
                    {{"kernel_shape", {size, size}, .count = 2},
                     {"strides", {stride, stride}, .count = 2},
                     {"pads", {pad, pad, pad, pad}, .count = 4}});
}

static wni_value add_residual(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    return WNI_NODE(g, "Add", {x, add_layers(g, layer->members[0], x)});
}

/* Reduces [members, batch, ...] along its first axis. */
static wni_value over_members(wni_onnx *g, const char *op, wni_value all)
{
    return WNI_NODE(g, op, {all}, {{"axes", {0}, .count = 1}, {"keepdims", .integers = {0}}});
}

static wni_value log_sigmoid_of_minus(wni_onnx *g, wni_value x)
{
    return WNI_NODE(g, "Neg", {WNI_NODE(g, "Softplus", {x})});
}

static wni_value add_ensemble(wni_onnx *g, const wni_layer *layer, wni_value x)
{
    wni_value *members = wni_calloc(g->export.ctx, (size_t)layer->member_count + 1, sizeof x);
    wni_value first_axis = wni_onnx_constant(g, WNI_ONNX_INT64, WN_SHAPE(1), &(int64_t){0});
    for (int m = 0; members && m < layer->member_count; m++)
        members[m] = WNI_NODE(g, "Unsqueeze", {add_layers(g, layer->members[m], x), first_axis});
    wni_value all =
        WNI_NODE(g, "Concat", .attributes = {{"axis", .integers = {0}}}, .more_inputs = members);
    free(members);

    wni_value y;
    if (layer->mean == WNI_MEAN_OF_OUTPUTS) {
        y = over_members(g, "ReduceMean", all);
    } else { /* probabilities are added as logarithms, and come back as logits */
        bool softmax = layer->mean == WNI_MEAN_OF_SOFTMAX;
        int channels = wni_is_image(&layer->output) ? 2 : -1;
        wni_value logs = softmax
                             ? WNI_NODE(g, "LogSoftmax", {all}, {{"axis", .integers = {channels}}})
                             : log_sigmoid_of_minus(g, WNI_NODE(g, "Neg", {all}));
        wni_value against = softmax
                                ? wni_onnx_scalar(g, logf((float)layer->member_count))
                                : over_members(g, "ReduceLogSumExp", log_sigmoid_of_minus(g, all));
        y = WNI_NODE(g, "Sub", {over_members(g, "ReduceLogSumExp", logs), against});
        all = layer == g->export.ensemble ? WNI_NODE(g, "Exp", {logs}) : 0;
    }
    if (layer == g->export.ensemble) {
        wni_value apart = WNI_NODE(g, "Sub", {all, over_members(g, "ReduceMean", all)});
        wni_value squares = WNI_NODE(g, "Mul", {apart, apart});
        g->spread = WNI_NODE(g, "Sqrt", {over_members(g, "ReduceMean", squares)});
    }
    return y;
}

static wni_value add_layers(wni_onnx *g, const wn_model *model, wni_value x)
{
    static wni_value (*const writers[WNI_LAYER_KINDS])(wni_onnx *, const wni_layer *, wni_value) = {
        [WNI_DENSE] = add_dense,        [WNI_ACTIVATION] = add_activation,
        [WNI_DROPOUT] = add_nothing,    [WNI_LAYER_NORM] = add_layer_norm,
        [WNI_FLATTEN] = add_flatten,    [WNI_EMBEDDING] = add_embedding,
        [WNI_RESIDUAL] = add_residual,  [WNI_ENSEMBLE] = add_ensemble,
        [WNI_CONV2D] = add_window,      [WNI_MAX_POOL] = add_window,
        [WNI_AVERAGE_POOL] = add_window};
    for (int i = 0; i < model->layer_count && !g->export.ctx->status; i++) {
        const wni_layer *layer = &model->layers[i];
        if (writers[layer->kind])
            x = writers[layer->kind](g, layer, x);
        else
            wni_refuse_layer(&g->export, layer, "ONNX");
    }
    return x;
}

wni_value wni_onnx_network(wni_onnx *g, wni_value x)
{
    const wn_model *model = g->export.model;
    if (wni_is_image(&model->input))
        x = WNI_NODE(g, "Transpose", {x}, {{"perm", {0, 3, 1, 2}, .count = 4}});
    x = add_layers(g, model, x);
    wn_shape output = wni_output_shape(model);
    wni_value *results[] = {&x, &g->spread};
    for (int i = 0; i < 2 && *results[i] && wni_is_image(&output); i++)
        *results[i] = WNI_NODE(g, "Transpose", {*results[i]}, {{"perm", {0, 2, 3, 1}, .count = 4}});
    return x;
}
