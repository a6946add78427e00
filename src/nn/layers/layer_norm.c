/* Layer normalisation as a layer, with a learned scale and shift. */
#include "nn/layer_norm.h"
#include "nn/model.h"

static wni_layer_plan parameters(const wni_layer *layer)
{
    wn_shape width = WN_SHAPE(wni_width(&layer->input));
    return (wni_layer_plan){{WNI_CONSTANT, 1, width}, {WNI_CONSTANT, 0, width}};
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    const wni_layer *then = wni_fuse_next(pass, WNI_ACTIVATION);
    return wni_layer_norm(x, layer->weight, layer->bias, then ? then->activation : WN_IDENTITY);
}

const wni_layer_type wni_layer_norm_layer = {"layer_norm", wni_refuse_image, parameters,
                                             .forward = forward};

wn_status wn_append_layer_norm(wn_model *model)
{
    return wni_append_as(__func__, model, (wni_layer){.kind = WNI_LAYER_NORM});
}
