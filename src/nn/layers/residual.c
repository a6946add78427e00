/* The skip connection: x + body(x), where the body is a model of its own. */
#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
    const wn_model *body = layer->members[0];
    wn_shape output = wni_output_shape(body);
    if (!wni_same_shape(&body->input, &layer->input) || !wni_same_shape(&output, &layer->input))
        wni_fail(ctx, WN_ERROR_SHAPE, "the body turns %s into %s, and must take and give %s",
                 wni_show(&body->input).text, wni_show(&output).text, wni_show(&layer->input).text);
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    return wn_add(x, wni_run_shaped(layer->members[0], x, pass->training));
}

const wni_layer_type wni_residual_layer = {"residual", shape, .forward = forward,
                                           .members = WNI_ONE_MEMBER};

wn_status wn_append_residual(wn_model *model, const wn_model *body)
{
    const wn_model *either = model ? model : body;
    wn_context *ctx = wni_enter(__func__, either, &wni_model_kind);
    wn_model *copy = NULL;
    if (ctx && wni_accept(ctx, model, &wni_model_kind) && wni_accept(ctx, body, &wni_model_kind)) {
        wni_begin(ctx);
        copy = wni_end(ctx, wn_copy_model(body));
    }
    wni_layer layer = {.kind = WNI_RESIDUAL, .members = &copy, .member_count = 1};
    if (wni_append_as(__func__, model, layer))
        wni_drop(copy);
    return wni_refusal(either);
}
