/* Reading a model's file. torch/ reads those that have no description. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "model_files/torch/torch.h"

/* Jansson fails alike on bad text and when memory runs out, so errno must tell them apart. */
static void blame_description(wn_context *ctx, const char *path)
{
    if (errno == ENOMEM)
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory to read %s", path);
    wni_fail(ctx, WN_ERROR_FORMAT, "%s: the model's description is damaged", path);
}

static void expect_few_layers(wn_context *ctx, const wni_saved *saved, int64_t last_place)
{
    if (last_place >= WNI_MOST_LAYERS)
        wni_fail(ctx, WN_ERROR_FORMAT, "%s has more than %d layers", saved->archive.path,
                 WNI_MOST_LAYERS);
}

bool wni_saved_open(wn_context *ctx, wni_saved *saved, const char *path)
{
    *saved = (wni_saved){0};
    const char *wanted = "a model in safetensors format";
    if (!wni_open_archive(ctx, &saved->archive, path, wanted))
        return false;
    wni_io_error error = {0};
    if (!saved->archive.header)
        return wni_file_is_not(path, &saved->archive.file, wanted, &error) ||
               wni_relay(ctx, &error);
    if (!(saved->taken = wni_calloc(ctx, saved->archive.count + 1, sizeof *saved->taken)))
        return false;
    const char *text = json_string_value(json_object_get(saved->archive.metadata, "warpnet"));
    if (!text)
        return true;
    /* Parsed JSON takes 20 times its size, so count first. A checkpoint lists its layers twice. */
    int64_t kinds = 0;
    for (const char *p = text; (p = strstr(p, "\"kind\":")); p++)
        kinds++;
    expect_few_layers(ctx, saved, kinds / 2 - 1);
    errno = 0;
    saved->description = ctx->status ? NULL : json_loads(text, 0, NULL);
    long long version = json_integer_value(json_object_get(saved->description, "version"));
    if (version < 1)
        blame_description(ctx, path);
    else if (version > WNI_FILE_VERSION)
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "%s is of format version %lld, and warpnet " WN_VERSION
                 " reads up to %d; update warpnet",
                 path, version, WNI_FILE_VERSION);
    return !ctx->status;
}

void wni_saved_close(wni_saved *saved)
{
    free(saved->taken);
    json_decref(saved->description);
    wni_archive_free(&saved->archive);
}

wn_tensor *wni_saved_tensor(wn_context *ctx, const wni_saved *saved, const char *name,
                            wn_shape shape)
{
    const char *path = saved->archive.path;
    const wni_array *array = wni_pick_array(ctx, &saved->archive, name);
    if (array)
        saved->taken[array - saved->archive.arrays] = true;
    if (array && array->element->kind != 'f')
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: %s is of type %s, and weights are floats", path, name,
                 array->element->name);
    else if (array && !wni_same_shape(&array->shape, &shape))
        wni_fail(ctx, WN_ERROR_SHAPE, "%s: %s has shape %s, and the model needs %s", path, name,
                 wni_show(&array->shape).text, wni_show(&shape).text);
    return wni_from_array(ctx, array, WN_FLOAT32, path);
}

/* Appends a layer with the file's parameters. Inside another layer, their names start `within`. */
static void append_saved(wn_model *model, const wni_saved *saved, const char *within,
                         wni_layer layer)
{
    wni_layer_plan plan = wni_plan_layer(model, &layer);
    for (int bias = 0; bias < 2; bias++) {
        const wni_parameter_plan *wanted = bias ? &plan.bias : &plan.weight;
        wni_name name;
        snprintf(name.text, sizeof name.text, "%.60s%d.%s", within, model->layer_count,
                 bias ? "bias" : "weight");
        if (wanted->start != WNI_ABSENT)
            *(bias ? &layer.bias : &layer.weight) =
                wni_saved_tensor(model->object.ctx, saved, name.text, wanted->shape);
    }
    wni_append(model, layer);
}

/* An array that no layer took would have been part of the computation. */
static void expect_no_other_arrays(const wn_model *model, const wni_saved *saved)
{
    for (size_t i = 0; i < saved->archive.count && !model->object.ctx->status; i++) {
        const char *name = saved->archive.arrays[i].name;
        bool of_run = strncmp(name, "training.", strlen("training.")) == 0;
        if (!of_run && !saved->taken[i])
            wni_fail(model->object.ctx, WN_ERROR_FORMAT,
                     "%s holds %s, for which the model has no place", saved->archive.path, name);
    }
}

static void take_preprocessing(wn_model *model, const wni_saved *saved)
{
    wn_context *ctx = model->object.ctx;
    json_t *json = json_object_get(saved->description, "preprocessing");
    wni_preprocessing *p =
        json ? wni_preprocessing_from_json(ctx, json, saved->archive.path) : NULL;
    if (p && wni_preprocessing_inputs(p) != model->inputs)
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: the preprocessing does not fit the layers",
                 saved->archive.path);
    if (!ctx->status)
        wni_preprocessing_share(model, p);
    wni_preprocessing_release(p);
}

static bool read_setting(json_t *json, const wni_setting *setting, wni_layer *layer)
{
    void *value = (char *)layer + setting->offset;
    switch (setting->type) {
    case WNI_INT64_SETTING:
        *(int64_t *)value = json_integer_value(json);
        return json_is_integer(json) && *(int64_t *)value >= setting->least;
    case WNI_FLOAT_SETTING:
        *(float *)value = (float)json_number_value(json);
        return json_is_number(json);
    default: *(bool *)value = json_is_true(json); return json_is_boolean(json);
    }
}

/* A layer's kind, its settings and the number of its members. */
static bool read_layer(json_t *json, wni_layer *layer)
{
    const char *kind = json_string_value(json_object_get(json, "kind"));
    if (!kind || !wni_layer_named(kind, layer))
        return false;
    const wni_layer_type *type = wni_type_of(layer);
    for (const wni_setting *setting = type->settings; setting->name; setting++)
        if (!read_setting(json_object_get(json, setting->name), setting, layer))
            return false;
    size_t members = json_array_size(json_object_get(json, "members"));
    layer->member_count = (int)members;
    return type->members == WNI_NUMBERED_MEMBERS ? members >= 1 && members <= WNI_MOST_LAYERS
                                                 : members == (type->members == WNI_ONE_MEMBER);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most WNI_MOST_NESTING deep */
static wn_model *build_layers(wn_context *ctx, const wni_saved *saved, json_t *layers,
                              wn_shape input, const char *within, int depth)
{
    if (!json_is_array(layers) || depth > WNI_MOST_NESTING)
        blame_description(ctx, saved->archive.path);
    expect_few_layers(ctx, saved, (int64_t)json_array_size(layers) - 1);
    wn_model *model = wni_model_new(ctx, input);
    for (size_t i = 0; model && i < json_array_size(layers) && !ctx->status; i++) {
        json_t *json = json_array_get(layers, i), *members = json_object_get(json, "members");
        wni_layer layer;
        if (!read_layer(json, &layer)) {
            wni_fail(ctx, WN_ERROR_FORMAT,
                     "%s: layer %s%zu is damaged, or of a kind that needs a newer warpnet",
                     saved->archive.path, within, i);
            break;
        }
        if (layer.member_count)
            layer.members = wni_calloc(ctx, (size_t)layer.member_count, sizeof *layer.members);
        for (int m = 0; layer.members && m < layer.member_count && !ctx->status; m++) {
            wni_name inner;
            snprintf(inner.text, sizeof inner.text,
                     wni_type_of(&layer)->members == WNI_ONE_MEMBER ? "%.60s%d." : "%.60s%d.%d.",
                     within, (int16_t)i, (int16_t)m);
            layer.members[m] = build_layers(ctx, saved, json_array_get(members, (size_t)m),
                                            wni_output_shape(model), inner.text, depth + 1);
        }
        append_saved(model, saved, within, layer);
        free(layer.members);
    }
    return model;
}

/* "input_shape" is there only if a row has several axes. */
static wn_model *build_described(wn_context *ctx, const wni_saved *saved)
{
    json_t *inputs = json_object_get(saved->description, "input_shape");
    inputs = inputs ? inputs : json_object_get(saved->description, "inputs");
    wn_shape shape = {.rank = (int)wni_min(wni_max((int64_t)json_array_size(inputs), 1), 3)};
    for (int i = 0; i < shape.rank; i++) {
        json_t *length = json_is_array(inputs) ? json_array_get(inputs, (size_t)i) : inputs;
        if ((shape.dims[i] = json_integer_value(length)) < 1 || json_array_size(inputs) > 3)
            blame_description(ctx, saved->archive.path);
    }
    return build_layers(ctx, saved, json_object_get(saved->description, "layers"), shape, "", 0);
}

static const wn_load_options no_options;

static void tell_of_unused(wn_context *ctx, const wn_load_options *options, const char *path)
{
    if (options && (options->order || options->activation))
        wni_tell(ctx, "%s lists its own layers, so the order and activation options are not used",
                 path);
}

static wn_model *load(const char *call, wn_context *ctx, const char *path,
                      const wn_load_options *options)
{
    if (!wni_ready(ctx, call))
        return NULL;
    wni_begin(ctx);
    wni_saved saved;
    wn_model *model = NULL;
    if (wni_saved_open(ctx, &saved, path))
        model = saved.description
                    ? build_described(ctx, &saved)
                    : wni_torch_build(ctx, &saved.archive, options ? options : &no_options);
    if (model && saved.description) {
        expect_no_other_arrays(model, &saved);
        take_preprocessing(model, &saved);
        tell_of_unused(ctx, options, path);
    }
    wni_saved_close(&saved);
    return wni_end(ctx, model);
}

wn_model *wn_load(wn_context *ctx, const char *path)
{
    return load(__func__, ctx, path, NULL);
}

wn_model *wn_load_with(wn_context *ctx, const char *path, const wn_load_options *options)
{
    return load(__func__, ctx, path, options);
}

void wni_saved_restore(wn_model *model, const wni_saved *saved)
{
    wn_context *ctx = model->object.ctx;
    wn_tensor **read = wni_calloc(ctx, (size_t)model->parameter_count, sizeof *read);
    for (int i = 0; read && i < model->parameter_count; i++)
        read[i] = wni_saved_tensor(ctx, saved, wni_parameter_name(model, i).text,
                                   model->parameters[i]->shape);
    expect_no_other_arrays(model, saved);
    take_preprocessing(model, saved);
    for (int i = 0; read && i < model->parameter_count && !ctx->status; i++)
        wni_copy_bytes(ctx, wni_write(model->parameters[i]), wni_read(read[i]), wni_bytes(read[i]));
    free(read);
}

static void tell_of_other_layers(const wn_model *model, const wni_saved *saved)
{
    json_t *theirs = json_object_get(saved->description, "layers");
    json_t *ours = theirs ? wni_layers_to_json(model) : NULL;
    if (theirs && !ours)
        wni_fail(model->object.ctx, WN_ERROR_MEMORY, "out of host memory for the layers as JSON");
    else if (theirs && !json_equal(ours, theirs))
        wni_tell(model->object.ctx,
                 "%s is of a model with other activations or dropout; wn_load gives that one",
                 saved->archive.path);
    json_decref(ours);
}

static wn_status load_weights(const char *call, wn_model *model, const char *path,
                              const wn_load_options *options)
{
    wn_context *ctx = wni_enter(call, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_begin(ctx);
    wni_saved saved;
    if (wni_saved_open(ctx, &saved, path) && !saved.description) {
        wni_torch_fill(model, &saved.archive, options ? options : &no_options);
    } else if (!ctx->status) {
        wni_saved_restore(model, &saved);
        tell_of_other_layers(model, &saved);
        tell_of_unused(ctx, options, path);
    }
    wni_saved_close(&saved);
    wni_end(ctx, NULL);
    return ctx->status;
}

wn_status wn_load_weights(wn_model *model, const char *path)
{
    return load_weights(__func__, model, path, NULL);
}

wn_status wn_load_weights_with(wn_model *model, const char *path, const wn_load_options *options)
{
    return load_weights(__func__, model, path, options);
}
