/* Writing a model's file. */
#include <math.h>
#include <stdlib.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "ops/elementwise/activation.h"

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

static json_t *layer_to_json(const wni_layer *layer)
{
    switch (layer->kind) {
    case WNI_DENSE:
        return json_pack("{ss sI sb}", "kind", "dense", "outputs",
                         (json_int_t)layer->weight->shape.dims[0], "bias", layer->bias != NULL);
    case WNI_ACTIVATION: return json_pack("{ss}", "kind", wni_activation_name(layer->activation));
    case WNI_LAYER_NORM: return json_pack("{ss}", "kind", "layer_norm");
    case WNI_DROPOUT: return json_pack("{ss sf}", "kind", "dropout", "rate", (double)layer->rate);
    }
    return NULL;
}

json_t *wni_layers_to_json(const wn_model *model)
{
    json_t *layers = json_array();
    for (int i = 0; i < model->layer_count; i++)
        if (json_array_append_new(layers, layer_to_json(&model->layers[i]))) {
            json_decref(layers);
            return NULL;
        }
    return layers;
}

void wni_write_model(const wn_model *model, const wni_parcel *parcel, json_t *training,
                     const char *path)
{
    wn_context *ctx = model->object.ctx;
    const wni_preprocessing *p = model->preprocessing;
    json_t *description =
        json_pack("{si sI so so* sO*}", "version", WNI_FILE_VERSION, "inputs",
                  (json_int_t)model->inputs, "layers", wni_layers_to_json(model), "preprocessing",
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
