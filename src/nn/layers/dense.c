/* The dense layer, PyTorch's nn.Linear. It acts along the last axis. */
#include <math.h>

#include "nn/model.h"

void wni_refuse_image(wn_context *ctx, wni_layer *layer)
{
    if (wni_is_image(&layer->input))
        wni_fail(ctx, WN_ERROR_SHAPE, "a %s layer cannot take an image, %s; flatten it first",
                 wni_layer_name(layer), wni_show(&layer->input).text);
}

static void shape(wn_context *ctx, wni_layer *layer)
{
    wni_refuse_image(ctx, layer);
    wni_is_width(ctx, layer->outputs);
    layer->output.dims[layer->output.rank - 1] = layer->outputs;
}

static wni_layer_plan parameters(const wni_layer *layer)
{
    int64_t inputs = wni_width(&layer->input);
    float bound = (float)(1 / sqrt((double)inputs));
    return (wni_layer_plan){
        {WNI_UNIFORM, bound, WN_SHAPE(layer->outputs, inputs)},
        {layer->has_bias ? WNI_UNIFORM : WNI_ABSENT, bound, WN_SHAPE(layer->outputs)}};
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    const wni_layer *then = wni_fuse_next(pass, WNI_ACTIVATION);
    wn_matmul_options options = {.transpose_b = true,
                                 .bias = layer->bias,
                                 .activation = then ? then->activation : WN_IDENTITY};
    if (layer->input.rank == 1)
        return wn_matmul_with(x, layer->weight, &options);
    int64_t inputs = wni_width(&layer->input);
    wn_tensor *rows = wn_reshape(x, WN_SHAPE(x->count / inputs, inputs));
    return wn_reshape(wn_matmul_with(rows, layer->weight, &options),
                      wni_batch_shape(x, &layer->output));
}

const wni_layer_type wni_dense_layer = {
    "dense", shape, parameters, forward,
    .settings = {{"outputs", WNI_INT64_SETTING, offsetof(wni_layer, outputs), 1},
                 {"bias", WNI_BOOL_SETTING, offsetof(wni_layer, has_bias), 0}}};

wn_status wn_append_dense(wn_model *model, int64_t outputs)
{
    return wni_append_as(__func__, model,
                         (wni_layer){.kind = WNI_DENSE, .outputs = outputs, .has_bias = true});
}
