/* Random tensors from cuRAND's Philox, addressed by the context's seed and a counter on the device.
 * The CPU and the GPU draw the same numbers (normals within rounding). */
#ifndef WARPNET_RANDOM_H
#define WARPNET_RANDOM_H

#include "tensor.h"

WN_BEGIN_API

/* float32 in [low, high). */
wn_tensor *wn_uniform(wn_context *ctx, wn_shape shape, float low, float high);
wn_tensor *wn_normal(wn_context *ctx, wn_shape shape, float mean, float deviation);
/* int32 in [low, high). */
wn_tensor *wn_integers(wn_context *ctx, wn_shape shape, int32_t low, int32_t high);
/* int32: the numbers 0 to count - 1 in random order. */
wn_tensor *wn_permutation(wn_context *ctx, int64_t count);

WN_END_API

#endif
