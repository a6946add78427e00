#ifndef WNI_METRICS_H
#define WNI_METRICS_H

#include "data/dataset.h"

/* The model's outputs for all rows, computed a few thousand at a time. */
wn_tensor *wni_outputs_for(const wn_model *model, const wn_dataset *data);
/* Continues an epoch's line on stderr with the scores that it does not have yet. */
void wni_print_scores(const wn_model *model, const wn_dataset *data);

#endif
