/* An activation function as a layer. */
#include "ops/elementwise/activation.h"
#include "nn/model.h"

bool wni_is_activation(wn_context *ctx, wn_activation activation)
{
    if (!wni_activation_name(activation))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_activation", (int)activation);
    return !ctx->status;
}

static void shape(wn_context *ctx, wni_layer *layer)
{
    wni_is_activation(ctx, layer->activation);
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    (void)pass;
    return wn_activate(x, layer->activation);
}

const wni_layer_type wni_activation_layer = {"activation", shape, .forward = forward};

wn_status wn_append_activation(wn_model *model, wn_activation activation)
{
    return wni_append_as(__func__, model,
                         (wni_layer){.kind = WNI_ACTIVATION, .activation = activation});
}
