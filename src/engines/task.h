/* The task that every fused engine is fed: a multilayer perceptron with its data, loss and
 * optimizer, as one plain struct that kernels can read. */
#ifndef WNI_TASK_H
#define WNI_TASK_H

#include "nn/loss_terms.h"
#include "ops/random/order.h"
#include "optim/update.h"

enum { WNI_TASK_LAYERS = 32 };

/* A parameter, then its optimizer's two moments, each a row-major tensor. A moment that the
 * optimizer does not keep is NULL. */
typedef struct {
    float *arrays[3];
} wni_task_parameter;

/* A dense layer, then its activation, then dropout. */
typedef struct {
    int32_t inputs, outputs;
    wn_activation activation;
    float dropout;
    int32_t draws_before; /* Philox draws that dropout makes for a row ahead of this layer */
    wni_task_parameter weight, bias;
} wni_task_layer;

typedef struct {
    wni_order order;
    const void *inputs;      /* all rows: floats, or bytes if `pixels` */
    const uint32_t *targets; /* labels and numbers alike */
    bool pixels;
    int32_t outputs, target_width; /* the latter is 1 for labels */
    float input_dropout;
    int32_t draws; /* Philox draws that dropout makes for a row, in all layers */
    wni_loss_rule loss;
    wni_update_rule rule;
    wni_clock *clock;
    wni_accumulator *accumulator;
    int32_t layer_count;
    wni_task_layer layers[WNI_TASK_LAYERS];
} wni_task;

/* What one step needs besides its rows. It takes one float4. */
typedef struct {
    wni_step_sizes sizes;
    float loss_scale; /* turns the sum over the batch into a mean */
} wni_step_scalars;

#endif
