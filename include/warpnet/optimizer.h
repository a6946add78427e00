/* Optimizers, by PyTorch's formulas. One holds its parameters, which must be trainable. It copies
 * their list, which may join those of several models. */
#ifndef WARPNET_OPTIMIZER_H
#define WARPNET_OPTIMIZER_H

#include "tensor.h"

WN_BEGIN_API

typedef struct {
    float lr; /* the learning rate; required */
    float momentum;
    bool nesterov;
    float weight_decay;
    float clip_norm; /* see wn_step */
} wn_sgd_options;

wn_optimizer *wn_sgd(wn_tensors parameters, const wn_sgd_options *options);

/* A beta that is 0 takes its default. To get one of 0, give this instead. */
#define WN_ZERO 1e-37f

typedef struct {
    float lr;           /* required */
    float beta1, beta2; /* default 0.9 and 0.999 */
    float epsilon;      /* default 1e-8 */
    float weight_decay; /* default 0, which is Adam */
    float clip_norm;    /* see wn_step */
} wn_adamw_options;

wn_optimizer *wn_adamw(wn_tensors parameters, const wn_adamw_options *options);

/* Applies the gradients that the parameters have collected, and clears them. With a clip_norm, all
 * are first scaled down alike until their joint norm is at most that, as by clip_grad_norm_.
 * A parameter that collected none has a gradient of zero, so momentum and weight decay still move
 * it, where PyTorch would skip it; wn_set_frozen stops that. */
wn_status wn_step(wn_optimizer *optimizer);
/* Sets the rate of later steps, replayed ones too, without waiting for the device. */
wn_status wn_set_lr(wn_optimizer *optimizer, float lr);

WN_END_API

#endif
