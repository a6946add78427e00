/* A model as a table. */
#include <inttypes.h>
#include <stdio.h>

#include "nn/model.h"
#include "tensor/tape.h"

/* Starts a line: a layer's number, what it is, and a shape such as 24x24x16. */
static void print_start(const char *number, const char *kind, const wn_shape *shape)
{
    wni_shape_text text;
    for (int axis = 0, used = 0; axis < shape->rank; axis++)
        used += snprintf(text.text + used, sizeof text.text - (size_t)used, "%s%" PRId64,
                         axis ? "x" : "", shape->dims[axis]);
    printf("%5s  %-14s %8s", number, kind, text.text);
}

static wni_name kind_of(const wni_layer *layer)
{
    wni_name kind;
    const char *name = wni_layer_name(layer);
    if (layer->kind == WNI_DROPOUT)
        snprintf(kind.text, sizeof kind.text, "%s %.3g%%", name, 100 * layer->rate);
    else if (layer->kind == WNI_ENSEMBLE)
        snprintf(kind.text, sizeof kind.text, "%s of %d", name, layer->member_count);
    else
        snprintf(kind.text, sizeof kind.text, layer->size ? "%s %" PRId64 : "%s", name,
                 layer->size);
    return kind;
}

wn_status wn_print_model(const wn_model *model)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return wni_refusal(model);
    int64_t total = 0, frozen = 0;
    printf("layer  %-14s %8s %11s\n", "kind", "outputs", "parameters");
    print_start("", "inputs", &model->input);
    printf("\n");
    for (int i = 0; i < model->layer_count; i++) {
        const wni_layer *layer = &model->layers[i];
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        print_start(number, kind_of(layer).text, &layer->output);
        int64_t count = 0, before = frozen;
        for (int k = 0; k < layer->parameter_count; k++) {
            const wn_tensor *t = model->parameters[layer->first_parameter + k];
            count += t->count;
            frozen += t->node->frozen ? t->count : 0;
        }
        if (count)
            printf(" %11" PRId64 "%s", count,
                   frozen == before           ? ""
                   : frozen - before == count ? "  frozen"
                                              : "  partly frozen");
        printf("\n");
        total += count;
    }
    printf("%" PRId64 " parameters, %" PRId64 " of them frozen\n", total, frozen);
    return WN_OK;
}
