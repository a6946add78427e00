/* Ops that move elements. They take any type; indices are int32, and one out of range is an error
 * at the next wait. A row is an entry of the first axis. */
#ifndef WARPNET_REARRANGE_H
#define WARPNET_REARRANGE_H

#include "tensor.h"

WN_BEGIN_API

/* A view with another shape. One size may be -1, for whatever is left. */
wn_tensor *wn_reshape(const wn_tensor *x, wn_shape shape);
/* Entries start to stop - 1 of an axis: a view along the first axis, else a copy. */
wn_tensor *wn_slice(const wn_tensor *x, int axis, int64_t start, int64_t stop);
/* A copy with two axes swapped. */
wn_tensor *wn_transpose(const wn_tensor *x, int axis_a, int axis_b);
/* A copy broadcast to a shape. */
wn_tensor *wn_expand(const wn_tensor *x, wn_shape shape);
/* Joins tensors of one type, whose shapes differ only along the axis. */
wn_tensor *wn_concat(wn_tensors parts, int axis);

/* Row i of the result is row rows[i] of x. */
wn_tensor *wn_gather_rows(const wn_tensor *x, const wn_tensor *rows);
/* A float32 tensor of `count` rows of zeros, with row i of x added to row rows[i], in order. */
wn_tensor *wn_scatter_rows(const wn_tensor *x, const wn_tensor *rows, int64_t count);
/* Overwrites row rows[i] of `to` with row i of `from`; the last of equal indices wins. Not recorded
 * on the tape. */
wn_status wn_assign_rows(wn_tensor *to, const wn_tensor *rows, const wn_tensor *from);
/* As NumPy's take_along_axis: `indices` has x's shape, except along the axis. */
wn_tensor *wn_take_along(const wn_tensor *x, const wn_tensor *indices, int axis);

WN_END_API

#endif
