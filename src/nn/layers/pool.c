/* The pooling layers, PyTorch's nn.MaxPool2d and nn.AvgPool2d. */
#include "nn/model.h"

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    (void)pass;
    wn_pool_options options = {layer->stride};
    return (layer->kind == WNI_MAX_POOL ? wn_max_pool : wn_average_pool)(x, layer->size, &options);
}

const wni_layer_type wni_max_pool_layer = {
    "max_pool", wni_slide_window, .forward = forward,
    .settings = {{"size", WNI_INT64_SETTING, offsetof(wni_layer, size), 1},
                 {"stride", WNI_INT64_SETTING, offsetof(wni_layer, stride), 1}}};

const wni_layer_type wni_average_pool_layer = {
    "average_pool", wni_slide_window, .forward = forward,
    .settings = {{"size", WNI_INT64_SETTING, offsetof(wni_layer, size), 1},
                 {"stride", WNI_INT64_SETTING, offsetof(wni_layer, stride), 1}}};

static wni_layer pooling(wni_layer_kind kind, int64_t size, const wn_pool_options *options)
{
    int64_t stride = options && options->stride ? options->stride : size;
    return (wni_layer){.kind = kind, .size = size, .stride = stride};
}

wn_status wn_append_max_pool(wn_model *model, int64_t size, const wn_pool_options *options)
{
    return wni_append_as(__func__, model, pooling(WNI_MAX_POOL, size, options));
}

wn_status wn_append_average_pool(wn_model *model, int64_t size, const wn_pool_options *options)
{
    return wni_append_as(__func__, model, pooling(WNI_AVERAGE_POOL, size, options));
}
