/* From tensors to the launches of a matmul. Call these between wni_begin and wni_end, which frees
 * their scratch memory. */
#ifndef WNI_DISPATCH_H
#define WNI_DISPATCH_H

#include "ops/matmul/gemm.h"
#include "tensor/tensor.h"

/* `packed` may be NULL. Either both operands of a matmul are packed, or neither. */
wni_gemm_operand wni_gemm_operand_of(const wn_tensor *matrix, bool k_major,
                                     const wn_tensor *packed);

/* Whether a matmul of this size, and those of its gradients, should have packed operands. */
bool wni_packs(const wn_context *ctx, int64_t m, int64_t n, int64_t k);

/* What the backward pass adds to packing; see wni_pack_args. */
typedef struct {
    wn_activation activation;
    const wn_tensor *x, *y;
    bool wants_sums;
    wn_tensor *sums; /* the result */
} wni_pack_extras;

/* The matrix packed for the tensor cores, or NULL if there is no memory. `extras` may be NULL. */
wn_tensor *wni_pack(const wn_tensor *matrix, wni_pack_extras *extras);

/* Plans the matmuls that have no plan yet, and launches them all. */
void wni_multiply(wn_context *ctx, const wni_gemms *gemms);

#endif
