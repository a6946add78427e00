/* What the two passes over the tape share: wn_backward's and wn_derivative's. Both visit the nodes
 * newest first. Every op that used a tensor is newer than the op that made it, so a node's gradient
 * is complete when its turn comes. */
#ifndef WNI_PASS_H
#define WNI_PASS_H

#include "tensor/tape.h"

/* A priority queue of nodes, which gives the newest first. An empty one is NULL. */
void wni_queue_push(wni_node **queue, wni_node *node);
wni_node *wni_queue_pop(wni_node **queue);

/* Sums a gradient over the axes along which `like` was broadcast. */
wn_tensor *wni_sum_to_shape(wn_tensor *grad, const wn_tensor *like);
/* Adds to the gradient that is on its way to a node. */
void wni_add_pending(wni_node *node, const wn_tensor *grad);

/* Each records an error unless it is so. `role` is, say, "the loss". */
bool wni_expect_on_tape(const wn_tensor *t, const char *role);
bool wni_expect_intact(const wni_node *node); /* neither freed nor overwritten */

#endif
