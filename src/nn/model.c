/* Building and copying models. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "nn/dropout.h"
#include "nn/model.h"
#include "ops/elementwise/activation.h"
#include "tensor/tape.h"

static void destroy(void *object)
{
    wn_model *model = object;
    for (int i = 0; i < model->parameter_count; i++)
        wni_drop(model->parameters[i]);
    free(model->parameters);
    free(model->layers);
    free(model->history);
    wni_counted *preprocessing = model->preprocessing;
    if (preprocessing)
        preprocessing->release(preprocessing);
}

const wni_kind wni_model_kind = {"model", destroy, NULL};

static bool is_width(wn_context *ctx, int64_t width)
{
    if (width < 1)
        wni_fail(ctx, WN_ERROR_SHAPE, "a width is %" PRId64 "; each must be 1 or more", width);
    return width >= 1;
}

static bool is_activation(wn_context *ctx, wn_activation activation)
{
    if (!wni_activation_name(activation))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_activation", (int)activation);
    return !ctx->status;
}

wn_model *wn_sequential(wn_context *ctx, int64_t inputs)
{
    if (!wni_ready(ctx, __func__) || !is_width(ctx, inputs))
        return NULL;
    wn_model *model = wni_object_new(ctx, &wni_model_kind);
    if (model) {
        model->inputs = model->outputs = inputs;
        model->training = true;
    }
    return model;
}

static wn_tensor *add_parameter(wn_model *model, wn_tensor *t)
{
    if (!t || !wni_reserve(model->object.ctx, &model->parameters, model->parameter_count,
                           sizeof(wn_tensor *)))
        return NULL;
    wn_tensor *held = wni_hold(wn_trainable(t));
    if (held)
        model->parameters[model->parameter_count++] = held;
    return held;
}

wn_status wni_append(wn_model *model, wni_layer layer)
{
    wn_context *ctx = model->object.ctx;
    if (model->layer_count == WNI_MOST_LAYERS)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "a model has at most %d layers", WNI_MOST_LAYERS);
    if (ctx->status || !wni_reserve(ctx, &model->layers, model->layer_count, sizeof layer))
        return ctx->status;
    int before = model->parameter_count;
    layer.weight = add_parameter(model, layer.weight);
    layer.bias = add_parameter(model, layer.bias);
    if (ctx->status) {
        while (model->parameter_count > before)
            wni_drop(model->parameters[--model->parameter_count]);
        return ctx->status;
    }
    model->layers[model->layer_count++] = layer;
    if (layer.weight)
        model->outputs = layer.weight->shape.dims[0];
    return WN_OK;
}

wn_status wn_append_dense(wn_model *model, int64_t outputs)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx || !is_width(ctx, outputs))
        return wni_refusal(model);
    wni_begin(ctx);
    float bound = (float)(1 / sqrt((double)model->outputs));
    wn_tensor *weight = wn_uniform(ctx, WN_SHAPE(outputs, model->outputs), -bound, bound);
    wn_tensor *bias = wn_uniform(ctx, WN_SHAPE(outputs), -bound, bound);
    wni_append(model, (wni_layer){.kind = WNI_DENSE, .weight = weight, .bias = bias});
    wni_end(ctx, NULL);
    return ctx->status;
}

wn_status wn_append_activation(wn_model *model, wn_activation activation)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx || !is_activation(ctx, activation))
        return wni_refusal(model);
    return wni_append(model, (wni_layer){.kind = WNI_ACTIVATION, .activation = activation});
}

wn_status wn_append_dropout(wn_model *model, float rate)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx || !wni_is_dropout_rate(ctx, rate))
        return wni_refusal(model);
    return wni_append(model, (wni_layer){.kind = WNI_DROPOUT, .rate = rate});
}

wn_status wn_append_layer_norm(wn_model *model)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_begin(ctx);
    wn_tensor *weight = wn_ones(ctx, WN_SHAPE(model->outputs));
    wn_tensor *bias = wn_zeros(ctx, WN_SHAPE(model->outputs));
    wni_append(model, (wni_layer){.kind = WNI_LAYER_NORM, .weight = weight, .bias = bias});
    wni_end(ctx, NULL);
    return ctx->status;
}

wn_model *wn_mlp(wn_context *ctx, wn_shape widths, wn_activation activation)
{
    if (!wni_ready(ctx, __func__) || !is_activation(ctx, activation))
        return NULL;
    if (widths.rank < 2 || widths.rank > WN_MAX_DIMS) {
        wni_fail(ctx, WN_ERROR_SHAPE, "got %d widths; give 2 to %d, from the inputs to the outputs",
                 widths.rank, WN_MAX_DIMS);
        return NULL;
    }
    wni_begin(ctx);
    wn_model *model = wn_sequential(ctx, widths.dims[0]);
    for (int i = 1; i < widths.rank; i++) {
        if (i > 1)
            wn_append_activation(model, activation);
        wn_append_dense(model, widths.dims[i]);
    }
    return wni_end(ctx, model);
}

wn_tensors wn_parameters(const wn_model *model)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return (wn_tensors){0, NULL};
    return (wn_tensors){model->parameter_count, model->parameters};
}

wn_tensors wn_layer_parameters(const wn_model *model, int layer)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return (wn_tensors){0, NULL};
    if (layer < -model->layer_count || layer >= model->layer_count) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "there is no layer %d; the model has %d, counted from 0",
                 layer, model->layer_count);
        return (wn_tensors){0, NULL};
    }
    int first = 0, count = 0;
    for (int i = 0; i <= (layer < 0 ? layer + model->layer_count : layer); i++) {
        first += count;
        count = (model->layers[i].weight != NULL) + (model->layers[i].bias != NULL);
    }
    if (!count)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "layer %d has no parameters; activations count as layers, as wn_print_model shows",
                 layer);
    return (wn_tensors){count, count ? model->parameters + first : NULL};
}

wn_status wn_set_training(wn_model *model, bool training)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return wni_refusal(model);
    model->training = training;
    return WN_OK;
}

static wn_model *copy_layers(const wn_model *model, int start, int stop)
{
    wn_context *ctx = model->object.ctx;
    int64_t inputs = model->inputs;
    int skipped = 0; /* parameters */
    for (int i = 0; i < start; i++) {
        const wni_layer *layer = &model->layers[i];
        inputs = layer->weight ? layer->weight->shape.dims[0] : inputs;
        skipped += (layer->weight != NULL) + (layer->bias != NULL);
    }
    wni_begin(ctx);
    wn_model *copy = wn_sequential(ctx, inputs);
    wn_set_training(copy, model->training);
    if (copy && stop - start == model->layer_count && (copy->preprocessing = model->preprocessing))
        ((wni_counted *)copy->preprocessing)->holders++;
    for (int i = start; copy && i < stop; i++) {
        wni_layer layer = model->layers[i];
        layer.weight = wn_copy(wn_detach(layer.weight));
        layer.bias = wn_copy(wn_detach(layer.bias));
        wni_append(copy, layer);
    }
    for (int i = 0; copy && i < copy->parameter_count; i++)
        copy->parameters[i]->node->frozen = model->parameters[skipped + i]->node->frozen;
    return wni_end(ctx, copy);
}

wn_model *wn_copy_model(const wn_model *model)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return NULL;
    return copy_layers(model, 0, model->layer_count);
}

wn_model *wn_copy_layers(const wn_model *model, int start, int stop)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return NULL;
    if (start < 0 || start >= stop || stop > model->layer_count) {
        wni_fail(
            ctx, WN_ERROR_ARGUMENT,
            "start is %d and stop is %d; they need 0 <= start < stop <= %d, the model's layers",
            start, stop, model->layer_count);
        return NULL;
    }
    return copy_layers(model, start, stop);
}

wn_status wn_assign_model(wn_model *to, const wn_model *from)
{
    const wn_model *either = to ? to : from;
    wn_context *ctx = wni_enter(__func__, either, &wni_model_kind);
    if (!ctx || !wni_accept(ctx, to, &wni_model_kind) || !wni_accept(ctx, from, &wni_model_kind) ||
        !to || !from)
        return wni_refusal(either);
    if (to->parameter_count != from->parameter_count)
        return wni_fail(ctx, WN_ERROR_SHAPE, "one model has %d parameter tensors, the other %d",
                        to->parameter_count, from->parameter_count);
    for (int i = 0; i < to->parameter_count; i++) {
        const wn_shape *a = &to->parameters[i]->shape, *b = &from->parameters[i]->shape;
        if (!wni_same_shape(a, b))
            return wni_fail(ctx, WN_ERROR_SHAPE, "parameter %d is %s in one model, %s in the other",
                            i, wni_show(a).text, wni_show(b).text);
    }
    wni_begin(ctx);
    for (int i = 0; i < to->parameter_count; i++)
        wn_assign(to->parameters[i], from->parameters[i]);
    wni_end(ctx, NULL);
    return ctx->status;
}

wni_name wni_parameter_name(const wn_model *model, int index)
{
    const wn_tensor *t = model->parameters[index];
    int place = 0;
    while (model->layers[place].weight != t && model->layers[place].bias != t)
        place++;
    wni_name name;
    snprintf(name.text, sizeof name.text, "%d.%s", place,
             model->layers[place].bias == t ? "bias" : "weight");
    return name;
}
