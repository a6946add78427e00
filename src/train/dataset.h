/* A data set, as the trainer and the readers see it. */
#ifndef WNI_DATASET_H
#define WNI_DATASET_H

#include "tensor/tensor.h"

struct wn_dataset {
    wni_object object;
    wn_tensor *inputs;  /* [rows, ...], float32 or uint8 */
    wn_tensor *targets; /* int32 [rows], or float32 [rows, outputs] */
    int64_t rows, features;
    struct wni_preprocessing *preprocessing; /* or NULL */
};

extern const wni_kind wni_dataset_kind;

#endif
