/* One launch that applies a formula to each element, as the rest of the library uses it. All of
 * it does nothing while an error stands. */
#ifndef WNI_MAP_H
#define WNI_MAP_H

#include "ops/elementwise/formulas.h"
#include "tensor/tensor.h"

typedef struct {
    wni_formula formula;
    const wn_tensor *operands[WNI_MAP_OPERANDS];
    float constants[WNI_MAP_OPERANDS]; /* stand in for the operands that are NULL */
    int mode;
} wni_map;

#define WNI_MAP(name, ...) ((wni_map){.formula = (name), .operands = {__VA_ARGS__}})

/* ---- Off the tape: map.c ---- */

/* A new tensor in the shape that the operands broadcast to. */
wn_tensor *wni_map_new(wn_context *ctx, wni_map map);
/* Overwrites `to`, which may be one of the operands. They must broadcast to its shape. For example,
 * to += x is wni_map_into(to, WNI_MAP(WNI_ADD, to, x)). */
void wni_map_into(wn_tensor *to, wni_map map);
/* Copies `from` to `to`, stepping by strides[axis] elements along each axis of `to`. */
void wni_copy_strided(wn_tensor *to, const wn_tensor *from, const int64_t *strides);
/* Copies `from`, of the same type, broadcast to the shape of `to`; an error if it does not fit. */
void wni_copy_into(wn_tensor *to, const wn_tensor *from);

/* Follows a declared launch that copies `count` 32-bit words, and offers it for fusion. */
void wni_offer_copy(wn_context *ctx, wni_layout to, wni_layout from, int64_t count);

/* ---- On the tape: rules.c ---- */

/* As wni_map_new, and recorded with the formula's gradient rule. NULL if `ctx` is. */
wn_tensor *wni_map_op(wn_context *ctx, wni_map map);
/* The map of an activation, which must be one. */
wni_map wni_activation_map(const wn_tensor *x, wn_activation activation);
/* The gradient of x, given that of y = activation(x). x may be NULL unless wni_activation_needs_x.
 * For WN_IDENTITY this is `grad` itself. */
wn_tensor *wni_activation_backward(wn_tensor *grad, const wn_tensor *x, const wn_tensor *y,
                                   wn_activation activation);

#endif
