/* Data sets: rows of inputs with their targets, on the device. */
#ifndef WARPNET_DATASET_H
#define WARPNET_DATASET_H

#include "tensor.h"

WN_BEGIN_API

/* Holds both tensors, without a copy; their first axis counts the rows. Inputs are float32,
 * uint8 pixels that a model reads as value / 255, or int32 indices for an embedding. Targets are
 * float32 numbers, [rows] or [rows, outputs], or int32 class labels, [rows], that count from 0. */
wn_dataset *wn_dataset_from(const wn_tensor *inputs, const wn_tensor *targets);

/* Views of the two tensors, or for a subset copies of its rows. Numeric targets are always [rows,
 * outputs]. */
wn_tensor *wn_inputs(const wn_dataset *data);
wn_tensor *wn_targets(const wn_dataset *data);

/* These give 0 on an error. */
int64_t wn_rows(const wn_dataset *data);
int64_t wn_classes(const wn_dataset *data); /* 0 for numbers; may wait for the highest label */
/* What a model needs: the numbers in a row of inputs; and one output a class, or one a target. */
int64_t wn_input_width(const wn_dataset *data);
int64_t wn_output_width(const wn_dataset *data);

typedef struct {
    double validation; /* the share of the rows to hold out, from 0 to less than 1 */
    bool tail;         /* hold out the last rows, as for a time series, and not random ones */
} wn_split_options;

/* A copy of the rows to train on, in their order. wn_validation of it gives the others. A table is
 * split while it is read instead, so that only its training rows set its scaling. */
wn_dataset *wn_split(const wn_dataset *data, const wn_split_options *options);
/* The rows that were held out of `data`, which owns them, or NULL if there are none. */
const wn_dataset *wn_validation(const wn_dataset *data);

/* The listed rows of `data`, with no copy of them. `rows` is int32 [count], and may repeat a row,
 * as a bootstrap sample does. It waits, to check the list. A subset has the whole's classes. */
wn_dataset *wn_subset(const wn_dataset *data, const wn_tensor *rows);

typedef struct {
    int64_t folds;   /* default 5 */
    uint64_t seed;   /* with the number of rows, it decides which fold holds a row out */
    bool in_order;   /* hold out consecutive rows, and not random ones */
    bool stratified; /* each fold gets its share of every class, or range of the first target */
} wn_fold_options;

/* For cross-validation: the subset that fold number `fold`, from 0, trains on. wn_validation of it
 * gives the others. Each row is held out by one fold. A table keeps the scaling of all its rows. */
wn_dataset *wn_fold(const wn_dataset *data, int64_t fold, const wn_fold_options *options);

WN_END_API

#endif
