/* The kernels that feed a training step. */
#ifndef WNI_BATCH_H
#define WNI_BATCH_H

#include "ops/elementwise/formulas.h"
#include "ops/random/order.h"
#include "optim/update.h"

/* Gathers `rows` rows of the batch of the step that the clock has reached. */
typedef struct {
    wni_order order;
    const wni_clock *clock;
    int64_t rows, features, outputs;
    bool pixels;
    const void *all_inputs;
    const uint32_t *all_targets; /* labels and numbers alike */
    float *inputs;
    uint32_t *targets;
} wni_batch_args;

/* Reports a label that is not one of the classes. */
typedef struct {
    const int32_t *labels, *subset;
    int64_t rows, classes;
} wni_labels_args;

WNI_FORMULA void wni_check_label(const wni_labels_args *a, int64_t row, wni_state *state)
{
    int32_t label = a->labels[wni_stored_row(a->subset, row)];
    if (label < 0 || label >= a->classes)
        wni_raise(state, WNI_FAULT_LABEL, row, label, a->classes);
}

WNI_LAUNCHER(wni_batch_cuda);
WNI_LAUNCHER(wni_labels_cuda);

#endif
