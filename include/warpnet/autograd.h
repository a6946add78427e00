/* Gradients. Every op on a trainable tensor, or on a result of one, is recorded on a tape. */
#ifndef WARPNET_AUTOGRAD_H
#define WARPNET_AUTOGRAD_H

#include "extend.h"

WN_BEGIN_API

/* Makes a float32 tensor, parameter or input alike, collect gradients, and returns it. */
wn_tensor *wn_trainable(wn_tensor *t);
/* Adds the gradient of a one-element tensor to every trainable tensor that it came from, and frees
 * that part of the tape. It is an error if one of the tensors involved was overwritten since. */
wn_status wn_backward(wn_tensor *loss);
/* A view of the gradient that a trainable tensor has collected. wn_step and wn_zero_grad clear it,
 * so take a wn_copy to keep it. It is off the tape, so in a loss it is a constant and trains
 * nothing: use wn_derivative there. */
wn_tensor *wn_grad(const wn_tensor *t);
/* Clears gradients without applying them. */
wn_status wn_zero_grad(wn_tensors tensors);
/* A frozen tensor collects no gradient, and optimizers leave it as it is. This clears its gradient.
 * A recording keeps the choice that stood when it was made. */
wn_status wn_set_frozen(wn_tensors tensors, bool frozen);
/* A view of the same values, through which no gradient flows. */
wn_tensor *wn_detach(const wn_tensor *t);
/* Between these two, which nest, nothing is recorded on the tape. */
void wn_no_grad_begin(wn_context *ctx);
void wn_no_grad_end(wn_context *ctx);

/* The gradient of the sum of `result` by `input`, in the input's shape. It is on the tape, so it
 * can enter a loss, or be differentiated again. Where each row of the result comes from its own row
 * of the input, as in a network with one output, each row holds its own derivative.
 *
 * The input is trainable, or computed from something trainable, and the result must have been
 * computed from it. No tensor collects a gradient, and the tape stays. */
wn_tensor *wn_derivative(const wn_tensor *result, const wn_tensor *input);
/* The same by several inputs, in one pass. It fills derivatives[i] for each, with NULL on error. */
wn_status wn_derivatives(const wn_tensor *result, wn_tensors inputs, wn_tensor **derivatives);
/* As wn_apply, whose ops have a first derivative only. Here the backward function is itself
 * differentiated, so it must compute from its arguments with ops on the tape alone: a kernel of
 * your own goes inside another wn_op. */
wn_tensor *wn_apply_differentiable(const wn_op *op, wn_tensors inputs);

WN_END_API

#endif
