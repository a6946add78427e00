/* Dropout as a layer, which acts only while training. */
#include "nn/dropout.h"
#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
    wni_is_dropout_rate(ctx, layer->rate);
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    if (!pass->training || layer->input.rank == 1)
        return pass->training ? wn_dropout(x, layer->rate) : x;
    /* Ranks share out a batch's mask by the rows of a matrix. */
    wn_shape matrix = WN_SHAPE(x->shape.dims[0], wni_span_of(&x->shape, 0).inner);
    return wn_reshape(wn_dropout(wn_reshape(x, matrix), layer->rate), x->shape);
}

const wni_layer_type wni_dropout_layer = {
    "dropout", shape, .forward = forward,
    .settings = {{"rate", WNI_FLOAT_SETTING, offsetof(wni_layer, rate), 0}}};

wn_status wn_append_dropout(wn_model *model, float rate)
{
    return wni_append_as(__func__, model, (wni_layer){.kind = WNI_DROPOUT, .rate = rate});
}
