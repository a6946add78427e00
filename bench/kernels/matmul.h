/* What the rows of matmuls share. */
#ifndef BENCH_MATMUL_H
#define BENCH_MATMUL_H

#include "table.h"

typedef struct {
    int m, n, k;
    bool transpose_a, transpose_b;
    wn_tensor *a, *b;
} matmul_job;

/* A rival's arguments. Its matrices are row-major, like ours. */
typedef struct {
    matmul_job job;
    const void *a, *b;
    float *c;
} gemm_args;

/* Fills in the operands: uniform from `least` to 1, and the same in every context of one seed. */
void make_operands(wn_context *ctx, matmul_job *job, float least);
wn_tensor *our_matmul(const void *job);
wn_tensor *rival_matmul(const wni_kernel *kernel, const matmul_job *job);
/* The relative error of a sample of the result, against float64; Inf if its bits do not repeat. */
double matmul_error(const matmul_job *job, timing t);

#endif
