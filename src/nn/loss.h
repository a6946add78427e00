/* Losses, as the trainer sees them. */
#ifndef WNI_LOSS_H
#define WNI_LOSS_H

#include "nn/loss_terms.h"
#include "tensor/tensor.h"

/* Fills in the defaults, and checks the options and targets against outputs of this shape. */
bool wni_settle_loss(wn_loss_options *options, const wn_shape *outputs, const wn_tensor *targets);

/* These take settled options. The loss is also added to `accumulator`, a buffer of one
 * wni_accumulator, unless that is NULL. Messages count rows from `first_row`. */
wni_loss_rule wni_loss_rule_of(const wn_loss_options *options);
wn_tensor *wni_loss(const wn_tensor *outputs, const wn_tensor *targets,
                    const wn_loss_options *options, wni_buffer *accumulator, int64_t first_row);

#endif
