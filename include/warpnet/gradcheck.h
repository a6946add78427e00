/* Checking gradients against the function's own values. */
#ifndef WARPNET_GRADCHECK_H
#define WARPNET_GRADCHECK_H

#include "loss.h"

WN_BEGIN_API

typedef struct {
    double tolerance;         /* the relative error that passes; default 0.01 */
    int directions;           /* random ones for each tensor, besides its gradient; default 3 */
    const char *const *names; /* of the tensors, for the message; default "tensor 0", ... */
} wn_gradcheck_options;

typedef struct {
    wn_status status; /* WN_ERROR_GRADIENT, which sticks like any error, for a wrong gradient */
    int tensor;       /* the first whose gradient is wrong, else -1 */
    int64_t element;  /* a wrong element of it, or -1 if none stands out of the noise */
    double error;     /* relative: the one that failed, else the largest along a gradient */
    double noise;     /* the largest relative error along a gradient that noise could have hidden */
} wn_gradcheck_result;

/* Checks the gradient of `function`, whose result may have any shape, for each trainable tensor
 * that is not frozen. It moves a tensor along its gradient and along random directions, and
 * compares the change in the result with the change that the gradients on the way predict.
 *
 * The function is called many times, each in a scope of its own and with the same random numbers,
 * and always at WN_FP32, since the rounding of WN_BF16 would hide a small move. Scopes that it
 * leaves open end when it returns. The listed tensors keep their values and gradients; other
 * trainable tensors that the function uses collect gradients. */
wn_gradcheck_result wn_gradcheck(wn_tensor *(*function)(void *user), void *user, wn_tensors tensors,
                                 const wn_gradcheck_options *options);

/* The same for a model's parameters, under a loss, which may be NULL. By default they are named as
 * in its file. */
wn_gradcheck_result wn_gradcheck_model(const wn_model *model, const wn_tensor *inputs,
                                       const wn_tensor *targets, const wn_loss_options *loss,
                                       const wn_gradcheck_options *options);

WN_END_API

#endif
