/* What the rows of matrix products share. */
#ifndef BENCH_PRODUCTS_H
#define BENCH_PRODUCTS_H

#include "table.h"

typedef struct {
    int m, n, k;
    bool transpose_a, transpose_b;
    wn_tensor *a, *b;
} product_job;

/* A rival's arguments. Its matrices are row-major, like ours. */
typedef struct {
    product_job job;
    const void *a, *b;
    float *c;
} gemm_args;

/* Fills in the operands: uniform from `least` to 1, and the same in every context of one seed. */
void make_operands(wn_context *ctx, product_job *job, float least);
wn_tensor *our_product(const void *job);
wn_tensor *rival_product(const wni_kernel *kernel, const product_job *job);
/* The relative error of a sample of the result, against float64; Inf if its bits do not repeat. */
double product_error(const product_job *job, timing t);

#endif
