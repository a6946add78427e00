/* A model's layers, as the trainer and the file formats see them. */
#ifndef WNI_MODEL_H
#define WNI_MODEL_H

#include "nn/layers/layer.h"

enum { WNI_MOST_LAYERS = 10000, WNI_MOST_NESTING = 6 }; /* both with the layers inside layers */

/* All that the core knows of a model's preprocessing: the first member of the real struct. */
typedef struct wni_counted {
    int64_t holders;
    void (*release)(struct wni_counted *counted); /* lets go of one hold */
} wni_counted;

struct wn_model {
    wni_object object;
    wn_shape input;          /* of one row */
    int64_t inputs, outputs; /* the numbers in one row */
    wni_layer *layers;
    wn_tensor **parameters; /* the layers' own handles, in order */
    int layer_count, parameter_count;
    int all_layers, nesting; /* with those inside layers; and how deep they go, 0 for none */
    bool training;
    wn_epoch *history; /* of the latest wn_fit */
    int64_t history_count;
    void *preprocessing; /* a wni_counted, or NULL */
};

extern const wni_kind wni_model_kind;

/* A model with no layers yet, for rows of this shape. */
wn_model *wni_model_new(wn_context *ctx, wn_shape input);

static inline wn_shape wni_output_shape(const wn_model *model)
{
    return model->layer_count ? model->layers[model->layer_count - 1].output : model->input;
}

/* These record an error unless it is. */
bool wni_is_width(wn_context *ctx, int64_t width);
bool wni_is_activation(wn_context *ctx, wn_activation activation);

/* Makes or ends wni_promise_single_use for the weight of every dense layer. */
void wni_promise_dense_weights(const wn_model *model, bool promised);

/* The name of the model's parameter number `index`, such as "2.weight". */
typedef struct {
    char text[80];
} wni_name;

wni_name wni_parameter_name(const wn_model *model, int index);

/* Runs the layers on [rows, inputs], and gives [rows, outputs]. */
wn_tensor *wni_run_layers(const wn_model *model, const wn_tensor *x, bool training);

#endif
