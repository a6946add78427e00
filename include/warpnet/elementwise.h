/* Ops on each element. Operands are float32 (see wn_cast) and broadcast as in NumPy. NaN and
 * infinities propagate as in PyTorch. */
#ifndef WARPNET_ELEMENTWISE_H
#define WARPNET_ELEMENTWISE_H

#include "tensor.h"

WN_BEGIN_API

wn_tensor *wn_add(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_sub(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_mul(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_div(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_pow(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_minimum(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_maximum(const wn_tensor *a, const wn_tensor *b);

wn_tensor *wn_add_scalar(const wn_tensor *a, float b);
wn_tensor *wn_sub_scalar(const wn_tensor *a, float b);
wn_tensor *wn_mul_scalar(const wn_tensor *a, float b);
wn_tensor *wn_div_scalar(const wn_tensor *a, float b);
wn_tensor *wn_pow_scalar(const wn_tensor *a, float b);

wn_tensor *wn_neg(const wn_tensor *x);
wn_tensor *wn_exp(const wn_tensor *x);
wn_tensor *wn_log(const wn_tensor *x);
wn_tensor *wn_sqrt(const wn_tensor *x);
wn_tensor *wn_abs(const wn_tensor *x);
wn_tensor *wn_sin(const wn_tensor *x);
wn_tensor *wn_cos(const wn_tensor *x);
wn_tensor *wn_clamp(const wn_tensor *x, float low, float high);

/* Comparisons give float32 ones and zeros, and take operands of any one type. */
wn_tensor *wn_equal(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_not_equal(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_less(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_less_equal(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_greater(const wn_tensor *a, const wn_tensor *b);
wn_tensor *wn_greater_equal(const wn_tensor *a, const wn_tensor *b);
/* `a` where the condition is not zero, else `b`. */
wn_tensor *wn_where(const wn_tensor *condition, const wn_tensor *a, const wn_tensor *b);

typedef enum {
    WN_IDENTITY,
    WN_RELU,
    WN_LEAKY_RELU, /* slope 0.01 below zero */
    WN_SIGMOID,
    WN_TANH,
    WN_GELU, /* the exact form, with erf */
    WN_SILU,
    WN_SINE /* sin(x); a SIREN's factor of 30 goes into the weights or the inputs */
} wn_activation;

/* This is how to take a tanh or a sigmoid, too. */
wn_tensor *wn_activate(const wn_tensor *x, wn_activation activation);

/* A copy in another type. To an integer, it drops the fraction and saturates; NaN gives 0. */
wn_tensor *wn_cast(const wn_tensor *x, wn_dtype dtype);
/* A copy in new memory, of any type. Gradients flow through it. */
wn_tensor *wn_copy(const wn_tensor *x);
/* Overwrites `to` with `from`, of the same type, broadcast to its shape. It is off the tape. */
wn_status wn_assign(wn_tensor *to, const wn_tensor *from);

WN_END_API

#endif
