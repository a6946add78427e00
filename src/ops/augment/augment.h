/* Augmentation as wn_fit uses it. */
#ifndef WNI_AUGMENT_H
#define WNI_AUGMENT_H

#include "tensor/tensor.h"

/* Whether the options ask for any change. */
bool wni_distorts(const wn_augment_options *options);
/* Records an error unless these are images, and the options are in range. */
bool wni_can_augment(const wn_tensor *images, const wn_augment_options *options);
/* Writes an epoch's copy, which depends on nothing but the run's key and the epoch's number. */
void wni_augment_epoch(wn_tensor *result, const wn_tensor *images,
                       const wn_augment_options *options, uint64_t key, int64_t epoch);

#endif
