/* A model's layers, as the trainer and the file formats see them. */
#ifndef WNI_MODEL_H
#define WNI_MODEL_H

#include "tensor/tensor.h"

typedef enum { WNI_DENSE, WNI_ACTIVATION, WNI_DROPOUT, WNI_LAYER_NORM } wni_layer_kind;

typedef struct {
    wni_layer_kind kind;
    wn_tensor *weight, *bias; /* either may be NULL */
    wn_activation activation;
    float rate; /* of dropout */
} wni_layer;

enum { WNI_MOST_LAYERS = 10000 };

/* All that the core knows of a model's preprocessing: the first member of the real struct. */
typedef struct wni_counted {
    int64_t holders;
    void (*release)(struct wni_counted *counted); /* lets go of one hold */
} wni_counted;

struct wn_model {
    wni_object object;
    int64_t inputs, outputs;
    wni_layer *layers;
    wn_tensor **parameters; /* the layers' own handles, in order */
    int layer_count, parameter_count;
    bool training;
    wn_epoch *history; /* of the latest wn_fit */
    int64_t history_count;
    void *preprocessing; /* a wni_counted, or NULL */
};

extern const wni_kind wni_model_kind;

/* Appends a layer whose tensors fit the model's outputs. Makes them trainable, and holds them. */
wn_status wni_append(wn_model *model, wni_layer layer);

/* The name of the model's parameter number `index`, such as "2.weight". */
typedef struct {
    char text[80];
} wni_name;

wni_name wni_parameter_name(const wn_model *model, int index);

/* Runs the layers on float32 [rows, inputs]. */
wn_tensor *wni_run_layers(const wn_model *model, const wn_tensor *x, bool training);

#endif
