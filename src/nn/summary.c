/* A model as a table. */
#include <inttypes.h>
#include <stdio.h>

#include "nn/model.h"
#include "ops/elementwise/activation.h"
#include "tensor/tape.h"

wn_status wn_print_model(const wn_model *model)
{
    if (!wni_enter(__func__, model, &wni_model_kind))
        return wni_refusal(model);
    int64_t width = model->inputs, total = 0, frozen = 0;
    printf("layer  %-14s %8s %11s\n       %-14s %8" PRId64 "\n", "kind", "outputs", "parameters",
           "inputs", width);
    for (int i = 0; i < model->layer_count; i++) {
        const wni_layer *layer = &model->layers[i];
        char kind[32];
        if (layer->kind == WNI_DROPOUT)
            snprintf(kind, sizeof kind, "dropout %.3g%%", 100 * layer->rate);
        else
            snprintf(kind, sizeof kind, "%s",
                     layer->kind == WNI_DENSE        ? "dense"
                     : layer->kind == WNI_LAYER_NORM ? "layer_norm"
                                                     : wni_activation_name(layer->activation));
        width = layer->weight ? layer->weight->shape.dims[0] : width;
        printf("%5d  %-14s %8" PRId64, i, kind, width);
        wn_tensors own = layer->weight ? wn_layer_parameters(model, i) : (wn_tensors){0};
        int64_t count = 0, before = frozen;
        for (int k = 0; k < own.count; k++) {
            count += own.items[k]->count;
            frozen += own.items[k]->node->frozen ? own.items[k]->count : 0;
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
