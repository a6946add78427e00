/* Building a model, and questions about it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "nn/model.h"
#include "tensor/tape.h"

_Static_assert(sizeof(wn_model) <= WNI_SLOT_BYTES, "a model lives in a slot");

static void destroy(void *object)
{
    wn_model *model = object;
    for (int i = 0; i < model->layer_count; i++) {
        for (int m = 0; m < model->layers[i].member_count; m++)
            wni_drop(model->layers[i].members[m]);
        free(model->layers[i].members);
    }
    for (int i = 0; i < model->parameter_count; i++)
        wni_drop(model->parameters[i]);
    free(model->parameters);
    free(model->layers);
    free(model->history);
    wni_drop(model->host_pass);
    wni_counted *preprocessing = model->preprocessing;
    if (preprocessing)
        preprocessing->release(preprocessing);
}

const wni_kind wni_model_kind = {"model", destroy, NULL};

bool wni_is_width(wn_context *ctx, int64_t width)
{
    if (width < 1)
        wni_fail(ctx, WN_ERROR_SHAPE, "a width is %" PRId64 "; each must be 1 or more", width);
    return width >= 1;
}

wn_model *wni_model_new(wn_context *ctx, wn_shape input)
{
    for (int i = 0; i < input.rank; i++)
        wni_is_width(ctx, input.dims[i]);
    int64_t count = input.rank == 1 ? input.dims[0] : wni_shape_count(ctx, &input);
    wn_model *model = ctx->status ? NULL : wni_object_new(ctx, &wni_model_kind);
    if (model) {
        model->input = input;
        model->inputs = model->outputs = count;
        model->training = true;
    }
    return model;
}

wn_model *wn_sequential(wn_context *ctx, int64_t inputs)
{
    return wni_ready(ctx, __func__) ? wni_model_new(ctx, WN_SHAPE(inputs)) : NULL;
}

wn_model *wn_sequential_shaped(wn_context *ctx, wn_shape row)
{
    if (wni_ready(ctx, __func__) && (row.rank < 1 || row.rank > 3))
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "a row has %d axes; give [width], [length, width] or [height, width, channels]",
                 row.rank);
    return wni_ready(ctx, __func__) ? wni_model_new(ctx, row) : NULL;
}

static bool layer_takes_indices(const wni_layer *layer)
{
    while (layer->member_count && layer->members[0]->layer_count)
        layer = layer->members[0]->layers;
    return layer->kind == WNI_EMBEDDING;
}

bool wni_takes_indices(const wn_model *model)
{
    return model->layer_count && layer_takes_indices(model->layers);
}

wni_layer_plan wni_plan_layer(const wn_model *model, wni_layer *layer)
{
    wn_context *ctx = model->object.ctx;
    const wni_layer_type *type = wni_type_of(layer);
    layer->input = layer->output = wni_output_shape(model);
    if (!ctx->status && (model->layer_count || layer->kind == WNI_RESIDUAL) &&
        layer_takes_indices(layer))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "an embedding must be a model's first layer");
    if (type->shape && !ctx->status)
        type->shape(ctx, layer);
    return type->parameters && !ctx->status ? type->parameters(layer) : (wni_layer_plan){0};
}

static wn_tensor *draw(wn_context *ctx, const wni_parameter_plan *plan)
{
    switch (plan->start) {
    case WNI_CONSTANT: return wn_full(ctx, plan->shape, plan->value);
    case WNI_UNIFORM: return wn_uniform(ctx, plan->shape, -plan->value, plan->value);
    case WNI_NORMAL: return wn_normal(ctx, plan->shape, 0, plan->value);
    default: return NULL;
    }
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

static void add_parameters(wn_model *model, wni_layer *layer, const wni_layer_plan *plan)
{
    wn_context *ctx = model->object.ctx;
    wni_begin(ctx);
    layer->first_parameter = model->parameter_count;
    layer->weight = add_parameter(model, layer->weight ? layer->weight : draw(ctx, &plan->weight));
    layer->bias = add_parameter(model, layer->bias ? layer->bias : draw(ctx, &plan->bias));
    for (int m = 0; m < layer->member_count; m++)
        for (int i = 0; i < layer->members[m]->parameter_count; i++)
            add_parameter(model, layer->members[m]->parameters[i]);
    while (ctx->status && model->parameter_count > layer->first_parameter)
        wni_drop(model->parameters[--model->parameter_count]);
    layer->parameter_count = model->parameter_count - layer->first_parameter;
    wni_end(ctx, NULL);
}

wn_status wni_append(wn_model *model, wni_layer layer)
{
    wn_context *ctx = model->object.ctx;
    model->lacks_layer = true;
    if (ctx->status)
        return ctx->status;
    int64_t all_layers = model->all_layers + 1, nesting = model->nesting;
    for (int m = 0; m < layer.member_count; m++) {
        all_layers += layer.members[m]->all_layers;
        nesting = wni_max(nesting, layer.members[m]->nesting + 1);
    }
    if (all_layers > WNI_MOST_LAYERS)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "a model has at most %d layers", WNI_MOST_LAYERS);
    if (nesting > WNI_MOST_NESTING)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "layers go at most %d deep inside layers",
                 WNI_MOST_NESTING);
    wni_layer_plan plan = wni_plan_layer(model, &layer);
    int64_t outputs = ctx->status ? 0 : wni_shape_count(ctx, &layer.output);
    if (ctx->status || !wni_reserve(ctx, &model->layers, model->layer_count, sizeof layer))
        return ctx->status;
    wn_model **members =
        layer.member_count ? wni_calloc(ctx, (size_t)layer.member_count, sizeof *members) : NULL;
    add_parameters(model, &layer, &plan);
    if (ctx->status) {
        free(members);
        return ctx->status;
    }
    for (int m = 0; members && m < layer.member_count; m++)
        members[m] = wni_adopt(layer.members[m]);
    layer.members = members;
    model->layers[model->layer_count++] = layer;
    model->outputs = outputs;
    model->all_layers = (int16_t)all_layers;
    model->nesting = (int16_t)nesting;
    model->lacks_layer = false;
    wni_drop(model->host_pass);
    model->host_pass = NULL;
    return WN_OK;
}

/* Questions are answered while an error stands, but asking about an ended model is one. */
static bool answers(const wn_model *model, const char *call)
{
    return model &&
           (wni_enter(call, model, &wni_model_kind) || model->object.kind == &wni_model_kind);
}

wn_status wni_append_as(const char *call, wn_model *model, wni_layer layer)
{
    return answers(model, call) ? wni_append(model, layer) : wni_refusal(model);
}

wn_model *wn_mlp(wn_context *ctx, wn_shape widths, wn_activation activation)
{
    if (!wni_ready(ctx, __func__) || !wni_is_activation(ctx, activation))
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

/* What stands for a list that an error has kept from being made. A caller may index it as it would
 * have the real one, and gets NULL, which every call accepts while the error stands. */
static wn_tensors no_parameters(void)
{
    static wn_tensor *nulls[2 * WNI_MOST_LAYERS];
    return (wn_tensors){0, nulls};
}

static bool is_whole(const wn_model *model, const char *call)
{
    return answers(model, call) && !(model->lacks_layer && model->object.ctx->status);
}

wn_tensors wn_parameters(const wn_model *model)
{
    return is_whole(model, __func__) ? (wn_tensors){model->parameter_count, model->parameters}
                                     : no_parameters();
}

wn_tensors wn_layer_parameters(const wn_model *model, int layer)
{
    if (!is_whole(model, __func__))
        return no_parameters();
    wn_context *ctx = model->object.ctx;
    if (layer < -model->layer_count || layer >= model->layer_count) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "there is no layer %d; the model has %d, counted from 0",
                 layer, model->layer_count);
        return no_parameters();
    }
    const wni_layer *own = &model->layers[layer < 0 ? layer + model->layer_count : layer];
    if (own->parameter_count)
        return (wn_tensors){own->parameter_count, model->parameters + own->first_parameter};
    wni_fail(ctx, WN_ERROR_ARGUMENT,
             "layer %d has no parameters; activations count as layers, as wn_print_model shows",
             layer);
    return no_parameters();
}

wn_shape wn_input_shape(const wn_model *model)
{
    return answers(model, __func__) ? model->input : WN_SCALAR;
}

wn_shape wn_output_shape(const wn_model *model)
{
    return answers(model, __func__) ? wni_output_shape(model) : WN_SCALAR;
}

int wn_members(const wn_model *model)
{
    bool joined =
        answers(model, __func__) && model->layer_count == 1 && model->layers->kind == WNI_ENSEMBLE;
    return joined ? model->layers->member_count : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
int64_t wni_widest_row(const wn_model *model)
{
    int64_t widest = model->inputs;
    for (int i = 0; i < model->layer_count; i++) {
        const wni_layer *layer = &model->layers[i];
        int64_t count = wni_span_of(&layer->output, 0).inner * layer->output.dims[0];
        widest = wni_max(widest, count * wni_max(1, layer->member_count));
        for (int m = 0; m < layer->member_count; m++)
            widest = wni_max(widest, wni_widest_row(layer->members[m]));
    }
    return widest;
}

wn_status wn_set_training(wn_model *model, bool training)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return wni_refusal(model);
    model->training = training;
    return WN_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
void wni_promise_dense_weights(const wn_model *model, bool promised)
{
    for (int i = 0; i < model->layer_count; i++) {
        const wni_layer *layer = &model->layers[i];
        if (layer->kind == WNI_DENSE)
            layer->weight->node->single_use = promised;
        for (int m = 0; m < layer->member_count; m++)
            wni_promise_dense_weights(layer->members[m], promised);
    }
}

/* The last layer whose parameters start at or before this one, by bisection. */
static const wni_layer *owner_of(const wn_model *model, int parameter)
{
    int low = 0, high = model->layer_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(model->layers[middle].first_parameter <= parameter ? &low : &high) = middle;
    }
    return &model->layers[low];
}

wni_name wni_parameter_name(const wn_model *model, int index)
{
    wni_name name;
    for (char *next = name.text, *end = next + sizeof name.text;;) {
        const wni_layer *layer = owner_of(model, index);
        next += snprintf(next, (size_t)(end - next), "%d.", (int)(layer - model->layers));
        if (!layer->member_count) {
            snprintf(next, (size_t)(end - next), "%s",
                     model->parameters[index] == layer->bias ? "bias" : "weight");
            return name;
        }
        int m = 0;
        for (index -= layer->first_parameter; index >= layer->members[m]->parameter_count; m++)
            index -= layer->members[m]->parameter_count;
        if (wni_type_of(layer)->members == WNI_NUMBERED_MEMBERS)
            next += snprintf(next, (size_t)(end - next), "%d.", m);
        model = layer->members[m];
    }
}
