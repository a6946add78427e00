/* Copying models, and parameters from one to another. */
#include <stdlib.h>

#include "nn/model.h"
#include "tensor/tape.h"

static wn_tensor *parameter_for(wn_context *ctx, const wn_tensor *original, wni_tensor_maker make)
{
    wn_tensor *t = original ? wn_trainable(make(ctx, original)) : NULL;
    if (t)
        t->node->frozen = original->node->frozen;
    return t;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
static wn_model *rebuild(wn_context *ctx, const wn_model *model, int start, int stop,
                         wni_tensor_maker make)
{
    wni_begin(ctx);
    wn_model *copy = wni_model_new(ctx, start ? model->layers[start].input : model->input);
    wn_set_training(copy, model->training);
    for (int i = start; copy && i < stop && !ctx->status; i++) {
        wni_layer layer = model->layers[i];
        wn_model *const *members = layer.members;
        layer.weight = parameter_for(ctx, layer.weight, make);
        layer.bias = parameter_for(ctx, layer.bias, make);
        if (members)
            layer.members = wni_calloc(ctx, (size_t)layer.member_count, sizeof *layer.members);
        for (int m = 0; layer.members && m < layer.member_count; m++)
            layer.members[m] = rebuild(ctx, members[m], 0, members[m]->layer_count, make);
        wni_append(copy, layer);
        free(layer.members);
    }
    return wni_end(ctx, copy);
}

wn_model *wni_model_over(wn_context *ctx, const wn_model *model, wni_tensor_maker tensor_for)
{
    return rebuild(ctx, model, 0, model->layer_count, tensor_for);
}

static wn_tensor *copy_of(wn_context *ctx, const wn_tensor *original)
{
    (void)ctx;
    return wn_copy(wn_detach(original));
}

static wn_model *copy_layers(const wn_model *model, int start, int stop)
{
    wn_model *copy = rebuild(model->object.ctx, model, start, stop, copy_of);
    if (copy && stop - start == model->layer_count && (copy->preprocessing = model->preprocessing))
        ((wni_counted *)copy->preprocessing)->holders++;
    return copy;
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
