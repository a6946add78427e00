/* Reading a model's file, or PyTorch's. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "ops/elementwise/activation.h"

/* The place of a parameter in an nn.Sequential, from a name like "layers.2.bias", and the length of
 * what comes before it. -1 for a name of another form. */
static long place_in_sequence(const char *name, size_t *prefix)
{
    const char *dot = strrchr(name, '.'), *digits = dot;
    while (digits && digits > name && isdigit((unsigned char)digits[-1]))
        digits--;
    if (digits == dot || (digits > name && digits[-1] != '.'))
        return -1;
    *prefix = (size_t)(digits - name);
    return strtol(digits, NULL, 10);
}

static wni_name name_at(const wni_saved *saved, long place, const char *role)
{
    wni_name name;
    snprintf(name.text, sizeof name.text, "%s%ld.%s", saved->prefix, place, role);
    return name;
}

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
    const char *text = json_string_value(json_object_get(saved->archive.metadata, "warpnet"));
    if (!text) {
        size_t length = 0;
        const char *name = saved->archive.count ? saved->archive.arrays->name : "";
        place_in_sequence(name, &length);
        snprintf(saved->prefix, sizeof saved->prefix, "%.*s", (int)length, name);
        return true;
    }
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
    json_decref(saved->description);
    wni_archive_free(&saved->archive);
}

wn_tensor *wni_saved_tensor(wn_context *ctx, const wni_saved *saved, const char *name,
                            wn_shape shape)
{
    char full[sizeof saved->prefix + 2 * sizeof(wni_name)];
    snprintf(full, sizeof full, "%s%s", saved->prefix, name);
    const char *path = saved->archive.path;
    const wni_array *array = wni_pick_array(ctx, &saved->archive, full);
    if (array && array->element->kind != 'f')
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: %s is of type %s, and weights are floats", path, full,
                 array->element->name);
    else if (array && !wni_same_shape(&array->shape, &shape))
        wni_fail(ctx, WN_ERROR_SHAPE, "%s: %s has shape %s, and the model needs %s", path, full,
                 wni_show(&array->shape).text, wni_show(&shape).text);
    return wni_from_array(ctx, array, WN_FLOAT32, path);
}

static wn_tensor *read_parameter(wn_context *ctx, const wni_saved *saved, int layer,
                                 const char *role, wn_shape shape)
{
    wni_name name;
    snprintf(name.text, sizeof name.text, "%d.%s", layer / (1 + saved->listed), role);
    return wni_saved_tensor(ctx, saved, name.text, shape);
}

static wn_tensor *next_parameter(const wn_model *model, const wni_saved *saved, const char *role,
                                 wn_shape shape)
{
    return read_parameter(model->object.ctx, saved, model->layer_count, role, shape);
}

static void append_dense(wn_model *model, const wni_saved *saved, int64_t outputs, bool bias)
{
    wni_layer layer = {.kind = WNI_DENSE};
    layer.weight = next_parameter(model, saved, "weight", WN_SHAPE(outputs, model->outputs));
    layer.bias = bias ? next_parameter(model, saved, "bias", WN_SHAPE(outputs)) : NULL;
    wni_append(model, layer);
}

static bool is_parameter(const wn_model *model, const wni_saved *saved, const char *name)
{
    size_t prefix;
    long place = place_in_sequence(name, &prefix);
    if (place < 0 || place >= wni_ceil_div(model->layer_count, 1 + saved->listed))
        return false;
    const wni_layer *layer = &model->layers[place * (1 + saved->listed)];
    return (layer->weight && strcmp(name, name_at(saved, place, "weight").text) == 0) ||
           (layer->bias && strcmp(name, name_at(saved, place, "bias").text) == 0);
}

static void append_layer_norm(wn_model *model, const wni_saved *saved)
{
    wni_layer layer = {.kind = WNI_LAYER_NORM};
    layer.weight = next_parameter(model, saved, "weight", WN_SHAPE(model->outputs));
    layer.bias = next_parameter(model, saved, "bias", WN_SHAPE(model->outputs));
    wni_append(model, layer);
}

/* An array that no layer took would have been part of the computation. */
static void expect_no_other_arrays(const wn_model *model, const wni_saved *saved)
{
    for (size_t i = 0; i < saved->archive.count && !model->object.ctx->status; i++) {
        const char *name = saved->archive.arrays[i].name;
        bool of_run = saved->description && strncmp(name, "training.", strlen("training.")) == 0;
        if (!of_run && !is_parameter(model, saved, name))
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

/* ---- Our own files ---- */

static bool append_described(wn_model *model, const wni_saved *saved, json_t *layer)
{
    const char *kind;
    json_int_t outputs;
    int bias;
    double rate;
    if (json_unpack(layer, "{ss}", "kind", &kind))
        return false;
    if (strcmp(kind, "dense") == 0) {
        if (json_unpack(layer, "{sI sb}", "outputs", &outputs, "bias", &bias) || outputs < 1)
            return false;
        append_dense(model, saved, outputs, bias);
        return true;
    }
    if (strcmp(kind, "layer_norm") == 0) {
        append_layer_norm(model, saved);
        return true;
    }
    if (strcmp(kind, "dropout") == 0)
        return !json_unpack(layer, "{sF}", "rate", &rate) && !wn_append_dropout(model, (float)rate);
    for (wn_activation a = WN_IDENTITY; wni_activation_name(a); a++)
        if (strcmp(kind, wni_activation_name(a)) == 0)
            return !wn_append_activation(model, a);
    return false;
}

static wn_model *build_described(wn_context *ctx, const wni_saved *saved)
{
    json_int_t inputs = 0;
    json_t *layers = NULL;
    json_unpack(saved->description, "{sI so}", "inputs", &inputs, "layers", &layers);
    if (inputs < 1 || !json_is_array(layers))
        blame_description(ctx, saved->archive.path);
    expect_few_layers(ctx, saved, (int64_t)json_array_size(layers) - 1);
    wn_model *model = wn_sequential(ctx, inputs);
    for (size_t i = 0; model && i < json_array_size(layers) && !ctx->status; i++) {
        if (append_described(model, saved, json_array_get(layers, i)))
            continue;
        if (errno == ENOMEM)
            blame_description(ctx, saved->archive.path);
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "%s: layer %zu is damaged, or of a kind that needs a newer warpnet",
                 saved->archive.path, i);
    }
    return model;
}

/* ---- PyTorch's files ---- */

static const wni_array *find_at(const wni_saved *saved, long place, const char *role)
{
    return wni_archive_find(&saved->archive, name_at(saved, place, role).text);
}

static long last_place(const wni_saved *saved)
{
    long last = -1;
    for (size_t i = 0, prefix; i < saved->archive.count; i++)
        last = wni_max(last, place_in_sequence(saved->archive.arrays[i].name, &prefix));
    return last;
}

/* An nn.ModuleList leaves no places for its activations, which are calls in `forward`. */
static bool is_a_list(const wni_saved *saved)
{
    long place = saved->description ? 0 : last_place(saved);
    bool several = place > 0 && place < WNI_MOST_LAYERS;
    while (several && place >= 0 && find_at(saved, place, "weight"))
        place--;
    return several && place < 0;
}

/* The first place after a Linear layer that has no parameters becomes a ReLU. Other such places, as
 * of Flatten and Dropout, become the identity, so that every parameter keeps its name. */
static wn_model *build_sequence(wn_context *ctx, const wni_saved *saved)
{
    long last = last_place(saved), spacing = 1 + saved->listed;
    expect_few_layers(ctx, saved, last * spacing);
    wn_model *model = NULL;
    for (long place = 0; place <= last && !ctx->status; place++) {
        const wni_array *weight = find_at(saved, place, "weight");
        if (!weight)
            continue;
        if (weight->shape.rank != 2 || wni_array_bytes(weight) == 0)
            wni_fail(ctx, WN_ERROR_FORMAT,
                     "%s: %s, of shape %s, is not of a Linear layer; build the model and call "
                     "wn_load_weights",
                     saved->archive.path, weight->name, wni_show(&weight->shape).text);
        model = model ? model : wn_sequential(ctx, weight->shape.dims[1]);
        for (bool first = model && model->layer_count;
             model && model->layer_count < place * spacing && !ctx->status; first = false)
            wn_append_activation(model, first ? WN_RELU : WN_IDENTITY);
        if (model)
            append_dense(model, saved, weight->shape.dims[0], find_at(saved, place, "bias"));
    }
    if (!model)
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "%s holds no model: an nn.Sequential has names like 0.weight, not like %s; "
                 "wn_read_tensor reads any array",
                 saved->archive.path, saved->archive.count ? saved->archive.arrays->name : "none");
    return model;
}

wn_model *wn_load(wn_context *ctx, const char *path)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    wni_begin(ctx);
    wni_saved saved;
    wn_model *model = NULL;
    if (wni_saved_open(ctx, &saved, path)) {
        saved.listed = is_a_list(&saved);
        model = saved.description ? build_described(ctx, &saved) : build_sequence(ctx, &saved);
    }
    if (model) {
        expect_no_other_arrays(model, &saved);
        take_preprocessing(model, &saved);
        if (!saved.description && model->layer_count > 1)
            wni_tell(ctx,
                     "%s does not name its activations, so ReLU is assumed; for others, build the "
                     "model and call wn_load_weights",
                     path);
    }
    wni_saved_close(&saved);
    return wni_end(ctx, model);
}

void wni_saved_restore(wn_model *model, const wni_saved *saved)
{
    wn_context *ctx = model->object.ctx;
    wn_tensor **read = wni_calloc(ctx, (size_t)model->parameter_count, sizeof *read);
    for (int l = 0, i = 0; read && l < model->layer_count; l++) {
        const wni_layer *layer = &model->layers[l];
        if (layer->weight)
            read[i++] = read_parameter(ctx, saved, l, "weight", layer->weight->shape);
        if (layer->bias)
            read[i++] = read_parameter(ctx, saved, l, "bias", layer->bias->shape);
    }
    expect_no_other_arrays(model, saved);
    take_preprocessing(model, saved);
    for (int i = 0; read && i < model->parameter_count && !ctx->status; i++)
        wni_copy_bytes(ctx, wni_write(model->parameters[i]), wni_read(read[i]), wni_bytes(read[i]));
    free(read);
}

static bool has_parameters_at_even_places(const wn_model *model)
{
    bool even = true;
    for (int l = 0; l < model->layer_count; l++)
        even &= (model->layers[l].weight != NULL) == (l % 2 == 0);
    return even;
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

wn_status wn_load_weights(wn_model *model, const char *path)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_begin(ctx);
    wni_saved saved;
    if (wni_saved_open(ctx, &saved, path)) {
        saved.listed = is_a_list(&saved) && has_parameters_at_even_places(model);
        wni_saved_restore(model, &saved);
        tell_of_other_layers(model, &saved);
    }
    wni_saved_close(&saved);
    wni_end(ctx, NULL);
    return ctx->status;
}
