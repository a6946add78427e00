/* Layer normalisation, forward and backward, for the CPU and the GPU alike. */
#ifndef WNI_LAYER_NORM_H
#define WNI_LAYER_NORM_H

#include <math.h>

#include "runtime/kernel.h"

#define WNI_NORM_EPSILON 1e-5f /* PyTorch's; added to the variance */

typedef struct {
    int64_t rows, width;
    const float *x, *weight, *bias; /* the last two may be NULL */
    const float *grad;              /* of the output; NULL going forward */
    float *result;                  /* the output, or the gradient of x */
    float *weight_terms;            /* or NULL: their sum over the rows is the weight's gradient */
} wni_norm_args;

/* The mean over a row, from the sum of this thread's part of it. */
WNI_FORMULA double wni_row_mean(double sum, int64_t width)
{
#ifdef __CUDA_ARCH__
    for (int apart = 1; apart < 32; apart *= 2)
        sum += __shfl_xor_sync(~0u, sum, apart);
#endif
    return sum / (double)width;
}

/* Takes the elements lane, lane + lanes, ... of a row. The backward pass finds the mean and the
 * deviation again, which costs less than keeping them. */
WNI_FORMULA void wni_norm_row(const wni_norm_args *a, int64_t row, int lane, int lanes)
{
    int64_t first = row * a->width;
    const float *x = a->x + first, *grad = a->grad ? a->grad + first : NULL;
    double sum = 0, squares = 0, pulls = 0, turns = 0;
    for (int64_t i = lane; i < a->width; i += lanes)
        sum += x[i];
    /* The mean is in two parts, so that a row far from zero keeps its digits. */
    double mean = wni_row_mean(sum, a->width);
    float high = (float)mean, low = (float)(mean - high);
    for (int64_t i = lane; i < a->width; i += lanes) {
        float centred = x[i] - high - low;
        float pull = grad ? grad[i] * (a->weight ? a->weight[i] : 1) : 0;
        squares += centred * centred;
        pulls += pull;
        turns += pull * centred;
    }
    float scale = 1 / sqrtf((float)wni_row_mean(squares, a->width) + WNI_NORM_EPSILON);
    float pull = grad ? (float)wni_row_mean(pulls, a->width) : 0;
    float turn = grad ? (float)wni_row_mean(turns, a->width) * scale : 0;
    for (int64_t i = lane; i < a->width; i += lanes) {
        float normal = (x[i] - high - low) * scale, weight = a->weight ? a->weight[i] : 1;
        if (grad && a->weight_terms)
            a->weight_terms[first + i] = grad[i] * normal;
        a->result[first + i] = grad ? scale * (grad[i] * weight - pull - normal * turn)
                                    : normal * weight + (a->bias ? a->bias[i] : 0);
    }
}

WNI_LAUNCHER(wni_norm_cuda);

#endif
