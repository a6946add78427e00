/* Writing a model's file. */
#include <math.h>
#include <stdlib.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"

bool wni_pack_parameters(const wn_model *model, wni_parcel *parcel)
{
    wn_context *ctx = model->object.ctx;
    for (int i = 0; i < model->parameter_count; i++) {
        wni_name name = wni_parameter_name(model, i);
        const float *values = wni_parcel_add(parcel, model->parameters[i], name.text);
        for (int64_t k = 0; values && k < model->parameters[i]->count; k++)
            if (!isfinite(values[k]))
                return !wni_fail(ctx, WN_ERROR_VALUE,
                                 "%s holds NaN or an infinity, so nothing was written", name.text);
    }
    return !ctx->status;
}

static json_t *setting_to_json(const wni_layer *layer, const wni_setting *setting)
{
    const void *value = (const char *)layer + setting->offset;
    return setting->type == WNI_INT64_SETTING   ? json_integer(*(const int64_t *)value)
           : setting->type == WNI_FLOAT_SETTING ? json_real(*(const float *)value)
                                                : json_boolean(*(const bool *)value);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
static json_t *layer_to_json(const wni_layer *layer)
{
    json_t *json = json_pack("{ss}", "kind", wni_layer_name(layer));
    int failed = 0;
    for (const wni_setting *setting = wni_type_of(layer)->settings; setting->name; setting++)
        failed |= json_object_set_new(json, setting->name, setting_to_json(layer, setting));
    if (layer->member_count) {
        json_t *members = json_array();
        for (int m = 0; m < layer->member_count; m++)
            members = wni_json_append(members, wni_layers_to_json(layer->members[m]));
        failed |= json_object_set_new(json, "members", members);
    }
    if (failed)
        json_decref(json);
    return failed ? NULL : json;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
json_t *wni_layers_to_json(const wn_model *model)
{
    json_t *layers = json_array();
    for (int i = 0; i < model->layer_count; i++)
        layers = wni_json_append(layers, layer_to_json(&model->layers[i]));
    return layers;
}

/* Version 1 has flat rows, and the kinds of layer and the activations up to these two. */
static int version_of(const wn_model *model)
{
    bool old = model->input.rank == 1;
    for (int i = 0; i < model->layer_count; i++)
        old &= model->layers[i].kind <= WNI_LAYER_NORM && model->layers[i].activation <= WN_SILU;
    return old ? wni_preprocessing_version(model->preprocessing) : 2;
}

void wni_write_model(const wn_model *model, const wni_parcel *parcel, json_t *training,
                     const char *path)
{
    wn_context *ctx = model->object.ctx;
    const wni_preprocessing *p = model->preprocessing;
    json_t *description =
        json_pack(model->input.rank == 1 ? "{si sI so* so so* sO*}" : "{si sI so so so* sO*}",
                  "version", version_of(model), "inputs", (json_int_t)model->inputs, "input_shape",
                  model->input.rank == 1 ? NULL : wni_json_shape(&model->input), "layers",
                  wni_layers_to_json(model), "preprocessing",
                  p ? wni_preprocessing_to_json(ctx, p) : NULL, "training", training);
    char *text = wni_json_text(description);
    json_t *metadata = json_pack("{ss ss}", "format", "pt", "warpnet", text);
    if (!metadata)
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for the model's description");
    wni_parcel_write(ctx, parcel, metadata, path);
    json_decref(metadata);
    free(text);
    json_decref(description);
}

wn_status wn_save(const wn_model *model, const char *path)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_parcel parcel = {0};
    if (wni_pack_parameters(model, &parcel))
        wni_write_model(model, &parcel, NULL, path);
    wni_parcel_free(&parcel);
    return ctx->status;
}
