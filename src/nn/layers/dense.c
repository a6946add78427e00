/* The dense layer, PyTorch's nn.Linear. */
#include <math.h>

#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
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
    return wn_matmul_with(x, layer->weight, &options);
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
