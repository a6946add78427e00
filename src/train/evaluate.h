/* Measuring a model on a data set. */
#ifndef WNI_EVALUATE_H
#define WNI_EVALUATE_H

#include "data/dataset.h"
#include "nn/loss.h"

/* Checks that a model fits a data set, and settles the loss's options. */
bool wni_settle_task(const wn_model *model, const wn_dataset *data, wn_loss_options *loss);
/* The means of an accumulator of this many rows. The second waits for one on the device. */
wn_metrics wni_metrics_of(wni_accumulator sums, wn_loss_kind kind, int64_t rows);
wn_metrics wni_read_metrics(wni_buffer *accumulator, wn_loss_kind kind, int64_t rows);
/* The model's outputs for all rows, computed a batch at a time. */
wn_tensor *wni_outputs_for(const wn_model *model, const wn_dataset *data);

extern const wn_scores wni_no_scores; /* all NaN */

#endif
