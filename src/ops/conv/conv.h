/* What the ops on windows share with each other and with the layers. */
#ifndef WNI_CONV_H
#define WNI_CONV_H

#include "tensor/tensor.h"

/* How many windows fit along a side. Records an error if none does, or a setting is out of range.
 */
int64_t wni_count_windows(wn_context *ctx, int64_t pixels, int64_t size, int64_t stride,
                          int64_t padding);
/* Records an error unless the tensor has four axes, and suits the kernels' 32-bit offsets. */
bool wni_are_images(const wn_tensor *x);
bool wni_fits_offsets(wn_context *ctx, wn_shape shape);

/* What may follow a convolution in its own launch, in this order. */
typedef struct {
    bool relu;
    bool max_pool; /* 2 x 2 max pooling */
    bool planar;   /* only after that: the result is [rows, filters, pixels] */
} wni_conv_tail;

/* The public ops, with more in the same launch. The stride is 1 or more. */
wn_tensor *wni_conv2d(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias,
                      wn_conv_options options, wni_conv_tail tail);
wn_tensor *wni_max_pool(const wn_tensor *x, int64_t size, int64_t stride, bool relu);
/* The gradient of 2 x 2 max pooling, as an op. `planar` is as in pool.h, and not for the tape. */
wn_tensor *wni_max_unpool(const wn_tensor *grad, const wn_tensor *picks, wn_shape images,
                          bool planar);

/* A copy of images with zeros around them, off the tape. */
wn_tensor *wni_pad_images(const wn_tensor *x, int32_t padding);

#endif
