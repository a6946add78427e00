/* Layer normalisation, optionally followed by an activation, for the CPU and the GPU alike. */
#ifndef WNI_LAYER_NORM_H
#define WNI_LAYER_NORM_H

#include <stdalign.h>

#include "ops/elementwise/activation.h"

#define WNI_NORM_EPSILON 1e-5f /* PyTorch's; added to the variance */

/* What the forward pass keeps of a row. The mean is in two parts, so that a row far from zero keeps
 * its digits. */
typedef struct {
    alignas(16) float mean;
    float mean_rest, scale;
} wni_norm_stats;

typedef struct {
    int64_t rows, width;
    wn_activation activation;
    const float *x, *weight, *bias; /* the last two may be NULL */
    wni_norm_stats *stats;          /* going forward, optional */
    const float *grad;              /* of the output; NULL going forward */
    float *result;                  /* the output; or the gradient of x, if that is wanted */

    /* Optional: the gradients of the weight and the bias, which are added to. On a GPU they are
     * summed over `bands` of rows first, into band_sums [2, bands, width]. */
    float *sums[2], *band_sums;
    int bands;
} wni_norm_args;

enum { WNI_NORM_COLUMNS = 32 }; /* whose sums one thread block, or one CPU iteration, takes */

/* From a first guess at a row's mean, and the means of (x - guess) and of its square. */
WNI_FORMULA wni_norm_stats wni_norm_stats_of(float guess, float rest, float square)
{
    float variance = square - rest * rest;
    wni_norm_stats stats = {guess, rest,
                            1 / sqrtf((variance < 0 ? 0 : variance) + WNI_NORM_EPSILON)};
    return stats;
}

WNI_FORMULA float wni_normalised(wni_norm_stats stats, float x)
{
    return (x - stats.mean - stats.mean_rest) * stats.scale;
}

/* The gradient before the activation, whose input costs less to compute again than to load. */
WNI_FORMULA float wni_norm_through(wn_activation activation, float grad, float normal, float weight,
                                   float bias)
{
    float before = normal * weight + bias;
    return wni_through(activation, grad, before, wni_activation_value(activation, before));
}

/* The gradient of x, where `grad` is that of `normal`. The two means are over the row: of grad, and
 * of grad * normal. */
WNI_FORMULA float wni_norm_gradient(wni_norm_stats stats, float normal, float grad, float mean_grad,
                                    float mean_product)
{
    return stats.scale * (grad - mean_grad - normal * mean_product);
}

extern const wni_kernel wni_norm_kernel;
WNI_LAUNCHER(wni_norm_cuda);

/* wn_layer_norm and an activation in one launch, for operands that are known to fit. */
wn_tensor *wni_layer_norm(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias,
                          wn_activation activation);

#endif
