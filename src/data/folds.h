/* Stratified folds: each fold gets an equal share of every class, or of every range of a number. */
#ifndef WNI_FOLDS_H
#define WNI_FOLDS_H

#include "data/dataset.h"

/* Each row's fold, for free(); or NULL and an error. `strata` has a class or a number a row. */
int32_t *wni_deal_folds(wn_context *ctx, const double *strata, int64_t rows, int64_t folds,
                        uint64_t seed);
/* The same by a data set's labels, or its first target. */
int32_t *wni_folds_of(const wn_dataset *data, int64_t folds, uint64_t seed);

#endif
