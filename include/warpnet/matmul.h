/* Matmuls of float32 tensors, at the context's precision: float32 accuracy by default. */
#ifndef WARPNET_MATMUL_H
#define WARPNET_MATMUL_H

#include "elementwise.h"

WN_BEGIN_API

/* [m, k] times [k, n] gives [m, n]. */
wn_tensor *wn_matmul(const wn_tensor *a, const wn_tensor *b);

typedef struct {
    bool transpose_a, transpose_b; /* read an operand as its transpose, without a copy */
    const wn_tensor *bias;         /* [n], added to every row */
    wn_activation activation;      /* applied last */
} wn_matmul_options;

/* activation(a b + bias), as one op. */
wn_tensor *wn_matmul_with(const wn_tensor *a, const wn_tensor *b, const wn_matmul_options *options);

typedef struct {
    bool transpose_a, transpose_b; /* swap an operand's last two axes, without a copy */
} wn_batch_matmul_options;

/* Many small matmuls in one launch: [..., m, k] times [..., k, n] gives [..., m, n]. The leading
 * axes are the same in both. It computes in float32 at either precision, on up to 2^30 elements. */
wn_tensor *wn_batch_matmul(const wn_tensor *a, const wn_tensor *b,
                           const wn_batch_matmul_options *options);

WN_END_API

#endif
