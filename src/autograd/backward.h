/* The backward pass, for callers that act on a gradient as soon as it is there. */
#ifndef WNI_BACKWARD_H
#define WNI_BACKWARD_H

#include "warpnet/base.h"

typedef void (*wni_collected)(const wn_tensor *parameter, const void *user);

/* As wn_backward. Unless `collected` is NULL, it hears of each trainable tensor after each op that
 * has added to its gradient. */
wn_status wni_backward(wn_tensor *loss, wni_collected collected, const void *user);

#endif
