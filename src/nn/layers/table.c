/* Looking layers up in the table. */
#include <string.h>

#include "nn/layers/layer.h"
#include "ops/elementwise/activation.h"

#define X(kind, type) [kind] = &(type),
static const wni_layer_type *const types[] = {WNI_LAYER_TABLE(X)};
#undef X

const wni_layer_type *wni_type_of(const wni_layer *layer)
{
    return types[layer->kind];
}

const char *wni_layer_name(const wni_layer *layer)
{
    return layer->kind == WNI_ACTIVATION ? wni_activation_name(layer->activation)
                                         : wni_type_of(layer)->name;
}

bool wni_layer_named(const char *name, wni_layer *layer)
{
    for (int kind = 0; kind < WNI_LAYER_KINDS; kind++) {
        *layer = (wni_layer){.kind = (wni_layer_kind)kind};
        if (kind != WNI_ACTIVATION && strcmp(name, types[kind]->name) == 0)
            return true;
    }
    for (*layer = (wni_layer){.kind = WNI_ACTIVATION}; wni_layer_name(layer); layer->activation++)
        if (strcmp(name, wni_layer_name(layer)) == 0)
            return true;
    return false;
}
