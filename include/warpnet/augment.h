/* Random distortions of images, made on the device. */
#ifndef WARPNET_AUGMENT_H
#define WARPNET_AUGMENT_H

#include "tensor.h"

WN_BEGIN_API

/* Each image draws its own amounts. The first four are limits, either way and about the centre. */
typedef struct {
    float shift;    /* pixels, along each axis */
    float rotation; /* degrees, up to 180 */
    float stretch;  /* a share of the size, up to 0.9, for each axis on its own */
    float shear;    /* pixels sideways for each pixel down */
    float elastic;  /* pixels that a smooth random field moves a point along an axis, as an RMS */
    float spacing;  /* pixels between that field's knots, 2 or more; default 1/4 of the long side */
} wn_augment_options;

/* A distorted copy of uint8 or float32 images, [rows, height, width] or [rows, height, width,
 * channels]. It interpolates bilinearly, and repeats the edge beyond it. No gradient flows. To
 * train on a fresh copy each epoch, set wn_fit_options.augment. */
wn_tensor *wn_augment(const wn_tensor *images, const wn_augment_options *options);

WN_END_API

#endif
