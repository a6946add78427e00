/* Convolution and pooling of float32 images, [rows, height, width, channels]. They compute in
 * float32 at either precision, on tensors of up to 2^30 elements. A window that would cross the far
 * edge is left out, as in PyTorch. */
#ifndef WARPNET_CONV_H
#define WARPNET_CONV_H

#include "tensor.h"

WN_BEGIN_API

typedef struct {
    int64_t stride;  /* pixels from one window to the next; default 1 */
    int64_t padding; /* pixels of zeros around the image */
} wn_conv_options;

/* PyTorch's conv2d, with its weight, [filters, channels, height, width], and a bias [filters] or
 * NULL. The result has a channel for each filter. */
wn_tensor *wn_conv2d(const wn_tensor *images, const wn_tensor *weight, const wn_tensor *bias,
                     const wn_conv_options *options);

typedef struct {
    int64_t stride; /* default: the window's size */
} wn_pool_options;

/* Over windows of size x size, in each channel. NaN wins, and among equals the first. */
wn_tensor *wn_max_pool(const wn_tensor *images, int64_t size, const wn_pool_options *options);
wn_tensor *wn_average_pool(const wn_tensor *images, int64_t size, const wn_pool_options *options);

WN_END_API

#endif
