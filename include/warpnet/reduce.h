/* Reductions and scans of float32 tensors. Every sum has a fixed order, so its bits repeat. */
#ifndef WARPNET_REDUCE_H
#define WARPNET_REDUCE_H

#include "tensor.h"

/* As an axis: all elements, as if the tensor were flat. */
#define WN_ALL INT32_MIN

WN_BEGIN_API

/* The result lacks the reduced axis; wn_reshape puts it back without a copy. */
wn_tensor *wn_sum(const wn_tensor *x, int axis);
wn_tensor *wn_mean(const wn_tensor *x, int axis);
/* Divides by the count less `correction`: 0 for a population, 1 for a sample. */
wn_tensor *wn_variance(const wn_tensor *x, int axis, int correction);
/* NaN wins, and among equals the first; the gradient goes to that element. */
wn_tensor *wn_max(const wn_tensor *x, int axis);
wn_tensor *wn_min(const wn_tensor *x, int axis);
wn_tensor *wn_argmax(const wn_tensor *x, int axis); /* int32 */

/* These keep x's shape, and are stable on large values. */
wn_tensor *wn_softmax(const wn_tensor *x, int axis);
wn_tensor *wn_log_softmax(const wn_tensor *x, int axis);

typedef struct {
    bool exclusive; /* leave each element out of its own sum */
    bool reverse;   /* sum from the end */
} wn_cumsum_options;

/* Running sums, in x's shape. */
wn_tensor *wn_cumsum(const wn_tensor *x, int axis, const wn_cumsum_options *options);
/* int32: the flat indices of the elements, of any type, that are not zero, in order. It waits for
 * the device to learn their number, so it cannot be recorded. */
wn_tensor *wn_nonzero(const wn_tensor *x);

WN_END_API

#endif
