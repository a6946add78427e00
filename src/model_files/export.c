/* The first steps of any export. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "model_files/export.h"
#include "model_files/saved.h"

enum { LONGEST_PREFIX = 32 };

static bool is_prefix(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return !text[length] && length <= LONGEST_PREFIX && isalpha((unsigned char)*text);
}

bool wni_export_begin(wni_export *export, const wn_model *model, const wn_export_options *options)
{
    static const wni_preprocessing none;
    wn_context *ctx = model->object.ctx;
    const wni_preprocessing *p = model->preprocessing ? model->preprocessing : &none;
    const char *name = options && options->prefix ? options->prefix : "model";
    *export = (wni_export){.ctx = ctx, .model = model, .name = name, .p = p};
    if (!is_prefix(name))
        wni_fail(
            ctx, WN_ERROR_ARGUMENT,
            "the prefix is \"%s\"; give up to %d letters, digits and _, starting with a letter",
            name, LONGEST_PREFIX);
    if (model->layer_count && model->layers[model->layer_count - 1].kind == WNI_ENSEMBLE)
        export->ensemble = &model->layers[model->layer_count - 1];
    if (p->targets.count && wni_preprocessing_outputs(p) != model->outputs)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the model has %" PRId64 " outputs, and its data had %" PRId64, model->outputs,
                 wni_preprocessing_outputs(p));
    wni_pack_parameters(model, &export->parameters);
    export->next = export->parameters.arrays;
    return !wni_wait(ctx);
}

void wni_refuse_layer(const wni_export *export, const wni_layer *layer, const char *format)
{
    wni_fail(export->ctx, WN_ERROR_ARGUMENT, "a layer of kind %s cannot be exported to %s",
             wni_layer_name(layer), format);
}

int64_t wni_missing_category(const wni_column *column)
{
    for (int64_t k = 0; k < column->category_count; k++)
        if (!*column->categories[k])
            return k;
    return WNI_UNKNOWN_TEXT;
}
