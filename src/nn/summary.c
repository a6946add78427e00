/* A model as a table. */
#include <inttypes.h>
#include <stdio.h>

#include "nn/model.h"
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
        snprintf(kind, sizeof kind, layer->kind == WNI_DROPOUT ? "%s %.3g%%" : "%s",
                 wni_layer_name(layer), 100 * layer->rate);
        printf("%5d  %-14s %8" PRId64, i, kind, wni_width(&layer->output));
        wn_tensors own = layer->parameter_count ? wn_layer_parameters(model, i) : (wn_tensors){0};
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
