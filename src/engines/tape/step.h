/* A training step made of ops on the tape. */
#ifndef WNI_STEP_H
#define WNI_STEP_H

#include "engines/engine.h"

/* Gathers the batch, of this many rows, of the step that the optimizer has reached. */
void wni_gather_batch(const wni_training *t, int64_t rows, wn_tensor **inputs, wn_tensor **targets);
/* Queues a check of all labels, so that an error names its row before any step is made. */
void wni_check_labels(const wn_dataset *data, int64_t classes);

/* On one of several ranks: queues the gradients of this rank's shard of a batch, and their sums
 * over the ranks. */
void wni_learn_shard(const wni_training *t, const wn_tensor *inputs, const wn_tensor *targets,
                     int64_t rows);

#endif
