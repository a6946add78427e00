/* The embedding, PyTorch's nn.Embedding: each int32 input picks a row of the weight. */
#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
    if (layer->input.rank != 1)
        wni_fail(ctx, WN_ERROR_SHAPE, "an embedding takes rows of indices, not of shape %s",
                 wni_show(&layer->input).text);
    if (layer->count < 1 || layer->count > INT32_MAX)
        wni_fail(ctx, WN_ERROR_SHAPE, "an embedding has 1 to 2^31 - 1 vectors, not %lld",
                 (long long)layer->count);
    wni_is_width(ctx, layer->outputs);
    layer->output = WN_SHAPE(layer->input.dims[0], layer->outputs);
}

static wni_layer_plan parameters(const wni_layer *layer)
{
    return (wni_layer_plan){.weight = {WNI_NORMAL, 1, WN_SHAPE(layer->count, layer->outputs)}};
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    (void)pass;
    return wn_reshape(wn_gather_rows(layer->weight, wn_reshape(x, WN_SHAPE(x->count))),
                      wni_batch_shape(x, &layer->output));
}

const wni_layer_type wni_embedding_layer = {
    "embedding", shape, parameters, forward,
    .settings = {{"count", WNI_INT64_SETTING, offsetof(wni_layer, count), 1},
                 {"outputs", WNI_INT64_SETTING, offsetof(wni_layer, outputs), 1}}};

wn_status wn_append_embedding(wn_model *model, int64_t count, int64_t width)
{
    return wni_append_as(__func__, model,
                         (wni_layer){.kind = WNI_EMBEDDING, .count = count, .outputs = width});
}
