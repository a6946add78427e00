/* Division by a number that is known before the launch. A GPU has no divide instruction, so the
 * host works out a reciprocal and each thread multiplies by it. */
#ifndef WNI_DIVISOR_H
#define WNI_DIVISOR_H

#include "runtime/kernel.h"

typedef struct {
    int64_t value;
    uint64_t reciprocal; /* in units of 2^-64, rounded down */
} wni_divisor;

typedef struct {
    int64_t quotient, remainder;
} wni_division;

static inline wni_divisor wni_divisor_of(int64_t value)
{
    wni_divisor divisor = {value, value ? UINT64_MAX / (uint64_t)value : 0};
    return divisor;
}

/* For n >= 0. The product is the quotient or one less, which the remainder shows. */
WNI_FORMULA wni_division wni_divide(int64_t n, wni_divisor by)
{
#ifdef __CUDA_ARCH__
    int64_t quotient = (int64_t)__umul64hi(n, by.reciprocal);
#else
    int64_t quotient = n / by.value;
#endif
    wni_division result = {quotient, n - quotient * by.value};
    if (result.remainder >= by.value) {
        result.quotient++;
        result.remainder -= by.value;
    }
    return result;
}

/* ---- The same in 32 bits, which is cheaper ---- */

typedef struct {
    uint32_t value, reciprocal;
} wni_divisor32;

WNI_FORMULA wni_divisor32 wni_divisor32_of(int64_t value)
{
    wni_divisor32 divisor = {(uint32_t)value, UINT32_MAX / (uint32_t)value};
    return divisor;
}

/* Leaves the quotient in *n, and returns the remainder. */
WNI_FORMULA int32_t wni_divmod32(uint32_t *n, wni_divisor32 by)
{
    uint32_t quotient = (uint32_t)((uint64_t)*n * by.reciprocal >> 32);
    uint32_t rest = *n - quotient * by.value;
    *n = quotient + (rest >= by.value);
    return (int32_t)(rest >= by.value ? rest - by.value : rest);
}

#endif
