/* From a state dict's steps to a model's layers. Batch norm, which at inference is a scale and a
 * shift of each feature, is folded into the weights of a layer beside it. */
#include <stdlib.h>

#include "model_files/torch/torch.h"
#include "nn/layer_norm.h"

static const wni_module *module_at(const wni_state_dict *dict, int step)
{
    return step >= 0 && step < dict->step_count ? dict->steps[step].module : NULL;
}

static bool is_batch_norm(const wni_module *m)
{
    return m && m->kind == WNI_BATCH_NORM_MODULE;
}

/* The step into which the batch norm at `step` folds, or -1. A convolution after it will not do,
 * since its padding would not be shifted. */
static int fold_target(const wni_state_dict *dict, int step)
{
    const wni_module *before = module_at(dict, step - 1), *after = module_at(dict, step + 1);
    int64_t width = dict->steps[step].module->outputs;
    if (before && !is_batch_norm(before) && before->outputs == width)
        return step - 1;
    return after && after->kind == WNI_LINEAR_MODULE && after->inputs == width ? step + 1 : -1;
}

/* In a model with `skips`, a fold across the edge of a container could change what is skipped. */
static void expect_foldable(const wni_state_dict *dict, bool skips)
{
    for (int i = 0; i < dict->step_count && !dict->ctx->status; i++) {
        const wni_module *m = module_at(dict, i);
        if (!is_batch_norm(m))
            continue;
        const wni_module *target = module_at(dict, fold_target(dict, i));
        if (!target || (skips && !wni_share_container(m, target)))
            wni_fail(dict->ctx, WN_ERROR_FORMAT,
                     "%s: batch norm %s cannot be folded into a layer; it must directly follow one "
                     "of its width, or precede a Linear one%s. The order is %s",
                     dict->archive->path, m->name, skips ? ", in its own container" : "",
                     wni_list_steps(dict, true).text);
    }
}

static wn_tensor *read_array(const wni_state_dict *dict, const wni_array *array)
{
    return wni_from_array(dict->ctx, array, WN_FLOAT32, dict->archive->path);
}

/* Reads the weight and the bias of a step, with the batch norms on either side folded in. */
static void read_folded(const wni_state_dict *dict, int step, wni_layer *layer)
{
    const wni_module *m = module_at(dict, step);
    wn_tensor *weight = read_array(dict, m->weight), *bias = read_array(dict, m->bias);
    for (int side = step - 1; side <= step + 1; side += 2) {
        const wni_module *norm = module_at(dict, side);
        if (!is_batch_norm(norm) || fold_target(dict, side) != step)
            continue;
        wn_tensor *variance = read_array(dict, norm->variance);
        wn_tensor *scale =
            wn_div(norm->weight ? read_array(dict, norm->weight) : wn_ones(dict->ctx, WN_SHAPE(1)),
                   wn_sqrt(wn_add_scalar(variance, WNI_NORM_EPSILON)));
        wn_tensor *shift = wn_neg(wn_mul(read_array(dict, norm->mean), scale));
        shift = norm->bias ? wn_add(shift, read_array(dict, norm->bias)) : shift;
        bias = bias ? bias : wn_zeros(dict->ctx, WN_SHAPE(m->outputs));
        wn_tensor *rows = wn_reshape(weight, WN_SHAPE(m->outputs, -1));
        if (side < step) { /* W (scale x + shift) + b */
            bias = wn_add(bias, wn_sum(wn_mul(rows, shift), 1));
            rows = wn_mul(rows, scale);
        } else { /* scale (W x + b) + shift */
            bias = wn_add(wn_mul(bias, scale), shift);
            rows = wn_mul(rows, wn_reshape(scale, WN_SHAPE(m->outputs, 1)));
        }
        weight = wn_reshape(rows, m->weight->shape);
    }
    layer->weight = weight;
    layer->bias = bias;
}

/* What a note adds about the modules that are not layers of the model as they stand. */
static const char *remark(const wni_state_dict *dict)
{
    bool folded = false, tied = false;
    for (int i = 0; i < dict->module_count; i++) {
        folded |= is_batch_norm(&dict->modules[i]);
        tied |= dict->modules[i].tied;
    }
    static const char *const remarks[] = {
        "", "; batch norm is folded into the weights", "; tied weights become copies",
        "; batch norm is folded into the weights, and tied weights become copies"};
    return remarks[folded + 2 * tied];
}

/* ---- Building a model ---- */

/* The layers of one nn.Sequential keep their places, so that a saved copy loads into it again. */
static bool keeps_places(const wni_state_dict *dict, const wn_load_options *options)
{
    bool keeps = !options->order;
    for (const wni_module *m = dict->modules; m < dict->modules + dict->module_count; m++)
        keeps &= m->spaced && wni_are_siblings(m, dict->modules) && !is_batch_norm(m);
    return keeps;
}

static void append_module(wn_model *model, const wni_state_dict *dict, int step)
{
    const wni_module *m = module_at(dict, step);
    if (m->inputs != model->outputs)
        wni_fail(dict->ctx, WN_ERROR_FORMAT,
                 "%s: %s takes %lld inputs, and the layer before it gives %lld. Give the order "
                 "option, or build the model and call wn_load_weights. The layers are %s",
                 dict->archive->path, m->name, (long long)m->inputs, (long long)model->outputs,
                 wni_list_modules(dict).text);
    wni_layer layer = {.kind = WNI_LAYER_NORM};
    read_folded(dict, step, &layer);
    if (m->kind == WNI_LINEAR_MODULE) {
        layer.kind = WNI_DENSE;
        layer.outputs = m->outputs;
        layer.has_bias = layer.bias != NULL;
    }
    if (!dict->ctx->status)
        wni_append(model, layer);
}

static wn_model *build(wni_state_dict *dict, const wn_load_options *options)
{
    wn_context *ctx = dict->ctx;
    for (const wni_module *m = dict->modules; m < dict->modules + dict->module_count; m++)
        if (m->kind == WNI_CONV_MODULE)
            wni_fail(ctx, WN_ERROR_FORMAT,
                     "%s does not say the image's size, the strides or the pooling; build the "
                     "model and call wn_load_weights. The layers are %s",
                     dict->archive->path, wni_list_modules(dict).text);
    if (ctx->status || !wni_order_modules(dict, options, NULL))
        return NULL;
    expect_foldable(dict, false);
    int first = 0;
    while (!module_at(dict, first))
        first++;
    wn_model *model = wn_sequential(ctx, module_at(dict, first)->inputs);
    bool places = keeps_places(dict, options);
    for (int i = 0; model && i < dict->step_count && !ctx->status; i++) {
        const wni_module *m = module_at(dict, i);
        if (m && places && m->place >= WNI_MOST_LAYERS)
            wni_fail(ctx, WN_ERROR_FORMAT, "%s has more than %d layers", dict->archive->path,
                     WNI_MOST_LAYERS);
        while (m && places && model->layer_count < m->place && !ctx->status)
            wn_append_activation(model, WN_IDENTITY); /* for a Flatten or a Dropout */
        if (!m)
            wn_append_activation(model, dict->steps[i].activation);
        else if (!is_batch_norm(m))
            append_module(model, dict, i);
    }
    if (dict->assumed)
        wni_tell(ctx,
                 "%s does not say what lies between or after its layers, and is taken as %s%s. For "
                 "another network, give the order or the activation option",
                 dict->archive->path, wni_list_steps(dict, true).text, remark(dict));
    return model;
}

wn_model *wni_torch_build(wn_context *ctx, const wni_archive *archive,
                          const wn_load_options *options)
{
    wni_state_dict dict = {.ctx = ctx, .archive = archive};
    wn_model *model = wni_find_modules(&dict) ? build(&dict, options) : NULL;
    wni_state_dict_free(&dict);
    return model;
}

/* ---- Filling a model ---- */

/* Lists the layers with weights, those inside layers too, and returns the end of the list. */
/* NOLINTNEXTLINE(misc-no-recursion): WNI_MOST_NESTING bounds it */
static const wni_layer **list_slots(const wn_model *model, const wni_layer **slot)
{
    for (const wni_layer *l = model->layers; l < model->layers + model->layer_count; l++) {
        if (l->weight)
            *slot++ = l;
        for (int i = 0; i < l->member_count; i++)
            slot = list_slots(l->members[i], slot);
    }
    return slot;
}

static void read_for_slot(const wni_state_dict *dict, int step, const wni_layer *slot,
                          wni_layer *read)
{
    const wni_module *m = module_at(dict, step);
    const char *path = dict->archive->path, *point = *m->name ? "." : "";
    read_folded(dict, step, read);
    if (!slot)
        wni_fail(dict->ctx, WN_ERROR_FORMAT, "%s holds %s, for which the model has no place", path,
                 m->weight->name);
    else if (!wni_same_shape(&m->weight->shape, &slot->weight->shape))
        wni_fail(dict->ctx, WN_ERROR_SHAPE, "%s: %s%sweight has shape %s, and the model needs %s",
                 path, m->name, point, wni_show(&m->weight->shape).text,
                 wni_show(&slot->weight->shape).text);
    else if (!read->bias != !slot->bias)
        wni_fail(dict->ctx, WN_ERROR_FORMAT, "%s has %s %s%sbias, and the model's layer has %s",
                 path, read->bias ? "an array" : "no array called", m->name, point,
                 read->bias ? "no bias" : "a bias");
}

static void fill(const wn_model *model, wni_state_dict *dict, const wni_layer *const *slots,
                 wni_layer *read)
{
    wn_context *ctx = dict->ctx;
    expect_foldable(dict, model->nesting > 0);
    int count = 0;
    for (int i = 0; i < dict->step_count && !ctx->status; i++)
        if (module_at(dict, i) && !is_batch_norm(module_at(dict, i))) {
            read_for_slot(dict, i, slots[count], &read[count]);
            count++;
        }
    if (!ctx->status && slots[count])
        wni_fail(ctx, WN_ERROR_FORMAT, "%s has no weight of shape %s for the model; it has %s",
                 dict->archive->path, wni_show(&slots[count]->weight->shape).text,
                 wni_list_modules(dict).text);
    for (int i = 0; i < count && !ctx->status; i++) {
        wn_tensor *to[] = {slots[i]->weight, slots[i]->bias};
        const wn_tensor *from[] = {read[i].weight, read[i].bias};
        for (int k = 0; k < 2 && to[k]; k++)
            wni_copy_bytes(ctx, wni_write(to[k]), wni_read(from[k]), wni_bytes(to[k]));
    }
    /* Nothing is assumed of one list, if it is numbered as the model is or has no gaps. */
    bool plain = !*remark(dict) && !model->nesting;
    for (int i = 0; plain && i < dict->module_count && !ctx->status; i++) {
        const wni_module *m = &dict->modules[i];
        plain = (!i || wni_are_siblings(dict->modules, m)) &&
                (!m->spaced || m->place == slots[i] - model->layers);
    }
    if (dict->assumed && !plain)
        wni_tell(ctx, "%s fills the model's layers in the order %s%s", dict->archive->path,
                 wni_list_steps(dict, false).text, remark(dict));
}

void wni_torch_fill(wn_model *model, const wni_archive *archive, const wn_load_options *options)
{
    wn_context *ctx = model->object.ctx;
    wni_state_dict dict = {.ctx = ctx, .archive = archive};
    const wni_layer **slots = wni_calloc(ctx, (size_t)model->parameter_count + 1, sizeof *slots);
    wni_layer *read = wni_calloc(ctx, (size_t)model->parameter_count + 1, sizeof *read);
    if (slots && read) {
        list_slots(model, slots);
        if (wni_find_modules(&dict) && wni_order_modules(&dict, options, slots))
            fill(model, &dict, slots, read);
    }
    free(read);
    free(slots);
    wni_state_dict_free(&dict);
}
