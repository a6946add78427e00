/* A dense layer for a few rows, as one matrix-vector product (GEMV) a row. */
#ifndef WNI_GEMV_H
#define WNI_GEMV_H

#include "ops/elementwise/activation.h"

enum { WNI_GEMV_ROWS = 8, WNI_GEMV_INPUTS = 8192 }; /* at most; a row waits in shared memory */

typedef struct {
    const float *x, *weight, *bias; /* the last may be NULL */
    float *y;
    int rows, inputs, outputs;
    wn_activation activation;
} wni_gemv_args;

/* It reads the weights before it waits for the launch before it, which must therefore not be the
 * one that writes them. */
WNI_LAUNCHER(wni_gemv_cuda);

#endif
