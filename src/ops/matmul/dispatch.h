/* From tensors to the launches of a product. Call these between wni_begin and wni_end, which frees
 * their scratch memory. */
#ifndef WNI_MULTIPLY_H
#define WNI_MULTIPLY_H

#include "ops/matmul/gemm.h"
#include "tensor/tensor.h"

/* `pieces` may be NULL. Either both operands of a product have them, or neither. */
wni_lines wni_lines_of(const wn_tensor *matrix, bool in_rows, const wn_tensor *pieces);

/* Whether a product of this size, and those of its gradients, should run on the tensor cores. */
bool wni_splits(const wn_context *ctx, int64_t m, int64_t n, int64_t k);

/* What the backward pass adds to a split; see wni_split_pass. */
typedef struct {
    wn_activation activation;
    const wn_tensor *x, *y;
    bool wants_sums;
    wn_tensor *sums; /* the result */
} wni_split_extras;

/* A matrix in pieces, or NULL if there is no memory for them. `extras` may be NULL. */
wn_tensor *wni_split(const wn_tensor *matrix, wni_split_extras *extras);

/* Plans the products that have no plan yet, and launches them all. */
void wni_multiply(wn_context *ctx, const wni_gemms *products);

#endif
