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
    int16_t all_layers, nesting; /* with those inside layers; and how deep they go, 0 for none */
    bool training;
    bool lacks_layer; /* the latest append failed */
    int history_count, host_rows;
    wn_epoch *history;       /* of the latest wn_fit */
    wn_recording *host_pass; /* wn_predict_host's latest, of host_rows rows; or NULL */
    void *preprocessing;     /* a wni_counted, or NULL */
};

extern const wni_kind wni_model_kind;

/* A model with no layers yet, for rows of this shape. */
wn_model *wni_model_new(wn_context *ctx, wn_shape input);

static inline wn_shape wni_output_shape(const wn_model *model)
{
    return model->layer_count ? model->layers[model->layer_count - 1].output : model->input;
}

/* A model of the same layers in `ctx`, with no preprocessing. Each parameter is what `tensor_for`
 * makes of the original. It only reads `model`, so several threads may call it at once. */
typedef wn_tensor *(*wni_tensor_maker)(wn_context *ctx, const wn_tensor *original);
wn_model *wni_model_over(wn_context *ctx, const wn_model *model, wni_tensor_maker tensor_for);

/* Whether its inputs are int32, because it starts with an embedding. */
bool wni_takes_indices(const wn_model *model);
/* Records an error unless the type of x, and the order of its rows' axes, suit the model. */
bool wni_takes_inputs(const wn_model *model, const wn_tensor *x);
/* The most numbers that a row has between any two layers. */
int64_t wni_widest_row(const wn_model *model);

/* These record an error unless it is. */
bool wni_is_width(wn_context *ctx, int64_t width);
bool wni_is_activation(wn_context *ctx, wn_activation activation);

/* Makes or ends the tape's `single_use` promise for the weight of every dense layer. */
void wni_promise_dense_weights(const wn_model *model, bool promised);

/* The name of the model's parameter number `index`, such as "2.weight". */
typedef struct {
    char text[80];
} wni_name;

wni_name wni_parameter_name(const wn_model *model, int index);

/* Runs the layers on [rows, inputs], and gives [rows, outputs]. */
wn_tensor *wni_run_layers(const wn_model *model, const wn_tensor *x, bool training);
/* The same, but gives [rows, ...output shape]. */
wn_tensor *wni_run_shaped(const wn_model *model, const wn_tensor *x, bool training);
/* The same off the tape, by a fused engine; or NULL, with no error, if none takes it. The toolkit
 * defines this, and the core alone links engines/none.c. */
wn_tensor *wni_predict_fused(const wn_model *model, const wn_tensor *x);

#endif
