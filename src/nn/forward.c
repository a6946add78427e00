/* Running a model's layers. */
#include <inttypes.h>

#include "nn/model.h"
#include "ops/elementwise/map.h"

wn_tensor *wni_run_layers(const wn_model *model, const wn_tensor *x, bool training)
{
    wn_tensor *y = wn_reshape(x, wn_shape_of(x)); /* a handle of our own, to end early */
    if (!model->layer_count)
        return y;
    wni_pass pass = {model->layers, model->layers + model->layer_count, training};
    while (y && pass.next < pass.end) {
        const wni_layer *layer = pass.next++;
        wn_tensor *before = y;
        y = wni_type_of(layer)->forward(layer, y, &pass);
        if (y != before)
            wni_drop(before);
    }
    return y;
}

static wn_tensor *forward(const char *call, const wn_model *model, const wn_tensor *x, bool learn)
{
    wn_context *ctx = model ? wni_enter(call, model, &wni_model_kind) : WNI_OPERANDS(call, x);
    if (!ctx || !wni_accept(ctx, model, &wni_model_kind) || !wni_accept(ctx, x, &wni_tensor_kind) ||
        !model || (x->dtype != WN_UINT8 && !wni_expect_dtype(x, WN_FLOAT32, "the inputs")))
        return NULL;
    wn_shape shape = x->shape;
    if (shape.rank > 2 && shape.dims[shape.rank - 1] != model->inputs)
        shape = WN_SHAPE(shape.dims[0], wni_span_of(&shape, 0).inner);
    if (!shape.rank || shape.dims[shape.rank - 1] != model->inputs) {
        wni_fail(ctx, WN_ERROR_SHAPE, "the model takes rows of %" PRId64 ", not shape %s",
                 model->inputs, wni_show(&x->shape).text);
        return NULL;
    }
    shape.dims[shape.rank - 1] = model->outputs;

    wni_begin(ctx);
    ctx->no_grad += !learn;
    wn_tensor *rows = wn_reshape(x, WN_SHAPE(x->count / model->inputs, model->inputs));
    if (x->dtype == WN_UINT8)
        rows = wni_map_new(ctx, WNI_MAP(WNI_PIXEL, rows));
    wn_tensor *y = wn_reshape(wni_run_layers(model, rows, learn && model->training), shape);
    ctx->no_grad -= !learn;
    return wni_end(ctx, y);
}

wn_tensor *wn_forward(const wn_model *model, const wn_tensor *x)
{
    return forward(__func__, model, x, true);
}

wn_tensor *wn_predict(const wn_model *model, const wn_tensor *x)
{
    return forward(__func__, model, x, false);
}
