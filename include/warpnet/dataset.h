/* Data sets: rows of inputs with their targets, on the device. */
#ifndef WARPNET_DATASET_H
#define WARPNET_DATASET_H

#include "tensor.h"

WN_BEGIN_API

/* Holds both tensors, without a copy; their first axis counts the rows. Inputs are float32, or
 * uint8 pixels that a model reads as value / 255. Targets are float32 numbers, [rows] or
 * [rows, outputs], or int32 class labels, [rows], that count from 0. */
wn_dataset *wn_dataset_from(const wn_tensor *inputs, const wn_tensor *targets);

/* Views of the two tensors. Numeric targets are always [rows, outputs]. */
wn_tensor *wn_inputs(const wn_dataset *data);
wn_tensor *wn_targets(const wn_dataset *data);

/* These give 0 on an error. */
int64_t wn_rows(const wn_dataset *data);
int64_t wn_features(const wn_dataset *data); /* numbers in a row of inputs */
int64_t wn_classes(const wn_dataset *data);  /* the highest label plus 1, or 0 for numbers; waits */

WN_END_API

#endif
