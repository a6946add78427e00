/* Elementwise formulas as ops on the tape. */
#ifndef WNI_RULES_H
#define WNI_RULES_H

#include "ops/elementwise/map.h"

/* As wni_map_new, and recorded with the formula's gradient rule. NULL if `ctx` is. */
wn_tensor *wni_map_op(wn_context *ctx, wni_map map);
/* The op of an activation, which must be one. */
wni_map wni_activation_map(const wn_tensor *x, wn_activation activation);

#endif
