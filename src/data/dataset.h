/* A data set, as the trainer and the readers see it. */
#ifndef WNI_DATASET_H
#define WNI_DATASET_H

#include "tensor/tensor.h"

struct wn_dataset {
    wni_object object;
    wn_tensor *inputs;  /* [stored rows, ...], float32 or uint8 */
    wn_tensor *targets; /* int32 [stored rows], or float32 [stored rows, outputs] */
    wn_tensor *subset;  /* int32 [rows]: the stored rows that it consists of; NULL for all */
    int64_t rows, features;
    struct wni_preprocessing *preprocessing; /* or NULL */
    wn_dataset *validation;                  /* or NULL */
    int64_t rows_dropped;
};

/* What becomes of a row. */
enum { WNI_TRAINED_ON, WNI_HELD_OUT, WNI_DROPPED };

extern const wni_kind wni_dataset_kind;

/* `count` rows of a data set from row `first`, out of its inputs or its targets: a view, or for a
 * subset a copy. */
wn_tensor *wni_rows_of(const wn_dataset *data, const wn_tensor *stored, int64_t first,
                       int64_t count);
/* Each row's part, for free(), and the number of rows in the first two parts. */
uint8_t *wni_choose_parts(wn_context *ctx, int64_t rows, const wn_split_options *options,
                          int64_t counts[2]);
/* wn_dataset_from, with what its rows mean. */
wn_dataset *wni_dataset_with(const wn_tensor *inputs, const wn_tensor *targets,
                             struct wni_preprocessing *p);

#endif
