/* The order in which a training run visits its rows, computed from the step's number alone. */
#ifndef WNI_ORDER_H
#define WNI_ORDER_H

#include "ops/random/philox.h"

typedef struct {
    int64_t rows, batch;
    uint64_t key; /* of the run; each epoch's permutation comes from it */
    bool shuffled;
    const int32_t *subset; /* on the device: where each of the rows is stored; NULL for all rows */
} wni_order;

WNI_FORMULA int64_t wni_epoch_steps(const wni_order *order)
{
    return wni_ceil_div(order->rows, order->batch);
}

WNI_FORMULA int64_t wni_step_rows(const wni_order *order, int64_t step)
{
    return wni_min(order->batch, order->rows - step % wni_epoch_steps(order) * order->batch);
}

/* Where a data set's row is stored in its inputs and targets. */
WNI_FORMULA int64_t wni_stored_row(const int32_t *subset, int64_t row)
{
    return subset ? subset[row] : row;
}

/* The stored row that is row i of a step's batch. */
WNI_FORMULA int64_t wni_step_row(const wni_order *order, int64_t step, int64_t i)
{
    int64_t epoch = step / wni_epoch_steps(order);
    int64_t place = (step - epoch * wni_epoch_steps(order)) * order->batch + i;
    if (!order->shuffled)
        return wni_stored_row(order->subset, place);
    wni_bits key = wni_philox(order->key, 1, (uint64_t)epoch);
    return wni_stored_row(order->subset, wni_permute(key, (uint32_t)order->rows, (uint32_t)place));
}

#endif
