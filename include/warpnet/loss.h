/* Losses. Each gives the mean as one element, as PyTorch's do, and is stable on large logits.
 * Outputs and targets do not broadcast. A bad label, or a loss that is not finite, halts all
 * optimizers and is an error at the next wait. */
#ifndef WARPNET_LOSS_H
#define WARPNET_LOSS_H

#include "tensor.h"

WN_BEGIN_API

wn_tensor *wn_mse(const wn_tensor *outputs, const wn_tensor *targets);
/* Quadratic up to an error of `delta`, and linear beyond. */
wn_tensor *wn_huber(const wn_tensor *outputs, const wn_tensor *targets, float delta);
/* Logits [rows, classes] against int32 labels [rows]. */
wn_tensor *wn_cross_entropy(const wn_tensor *logits, const wn_tensor *labels);
/* Each logit against a float32 target from 0 to 1. */
wn_tensor *wn_binary_cross_entropy(const wn_tensor *logits, const wn_tensor *targets);

typedef enum {
    WN_DEFAULT_LOSS, /* cross-entropy for int32 labels, MSE for numbers */
    WN_MSE,
    WN_HUBER,
    WN_CROSS_ENTROPY,
    WN_BINARY_CROSS_ENTROPY
} wn_loss_kind;

typedef struct {
    wn_loss_kind kind;
    float delta;                    /* Huber; default 1 */
    float label_smoothing;          /* cross-entropy: the share spread over all classes */
    const wn_tensor *class_weights; /* cross-entropy: [classes]; the mean is weighted by them */
    /* A loss of your own, made of ops: the mean over the rows, as one element. `kind` then only
     * says how accuracy is counted, and numeric targets may have any width. wn_fit records the
     * function, so it is called only a few times, and must not read or write host values. */
    wn_tensor *(*function)(const wn_tensor *outputs, const wn_tensor *targets, void *user);
    void *user;
} wn_loss_options;

/* Any of the above, with its options. */
wn_tensor *wn_loss(const wn_tensor *outputs, const wn_tensor *targets,
                   const wn_loss_options *options);

WN_END_API

#endif
