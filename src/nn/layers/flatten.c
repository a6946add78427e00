/* Flattening a row to one axis. An image is flattened channel by channel, as PyTorch's
 * channels-first images are, so the dense layer that follows has the same weight in both. */
#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
    layer->output = WN_SHAPE(wni_shape_count(ctx, &layer->input));
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    (void)pass;
    int64_t rows = x->shape.dims[0], count = layer->output.dims[0];
    int64_t channels = wni_is_image(&layer->input) ? wni_width(&layer->input) : 1;
    if (channels > 1 && channels < count)
        x = wn_transpose(wn_reshape(x, WN_SHAPE(rows, count / channels, channels)), 1, 2);
    return wn_reshape(x, WN_SHAPE(rows, count));
}

const wni_layer_type wni_flatten_layer = {"flatten", shape, .forward = forward};

wn_status wn_append_flatten(wn_model *model)
{
    return wni_append_as(__func__, model, (wni_layer){.kind = WNI_FLATTEN});
}
