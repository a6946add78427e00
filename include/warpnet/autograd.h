/* Gradients. Every op on a trainable tensor, or on a result of one, is recorded on a tape. */
#ifndef WARPNET_AUTOGRAD_H
#define WARPNET_AUTOGRAD_H

#include "tensor.h"

WN_BEGIN_API

/* Makes a float32 tensor, parameter or input alike, collect gradients, and returns it. */
wn_tensor *wn_trainable(wn_tensor *t);
/* Adds the gradient of a one-element tensor to every trainable tensor that it came from, and frees
 * that part of the tape. It is an error if one of the tensors involved was overwritten since. */
wn_status wn_backward(wn_tensor *loss);
/* A view of the gradient that a trainable tensor has collected. wn_step and wn_zero_grad clear it,
 * so take a wn_copy to keep it. */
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

WN_END_API

#endif
