/* What a reduction computes, for both backends. Each element is lifted to a partial result, and
 * partial results merge in an order that depends on the shape and the device alone. */
#ifndef WNI_REDUCE_H
#define WNI_REDUCE_H

#include <math.h>

#include "runtime/kernel.h"

typedef enum {
    WNI_FOLD_SUM,
    WNI_FOLD_SQUARES, /* the sum of (x - centre)^2 */
    WNI_FOLD_MAX,     /* the largest sign * x, and where it is */
    WNI_FOLD_SOFTMAX  /* the largest x, and the sum of exp(x - largest) */
} wni_fold;

typedef struct {
    float value;
    union {
        int32_t index; /* of an extremum */
        float weight;  /* of a softmax */
    };
} wni_partial;

/* x is [outer, length, inner]; the centres and the results are [outer, inner]. */
typedef struct {
    wni_fold fold;
    int64_t outer, length, inner;
    const float *x, *centres;
    float sign;
    double divisor;        /* of a sum */
    float *values;         /* or NULL, for an extremum of which only the index is wanted */
    int32_t *indices;      /* or NULL */
    wni_partial *partials; /* the results of a softmax */
} wni_reduce_args;

WNI_FORMULA wni_partial wni_fold_nothing(wni_fold fold)
{
    wni_partial none = {fold == WNI_FOLD_MAX || fold == WNI_FOLD_SOFTMAX ? -INFINITY : 0, {0}};
    if (fold == WNI_FOLD_MAX)
        none.index = INT32_MAX;
    return none;
}

/* `setting` is the centre of squares, or the sign of an extremum. */
WNI_FORMULA wni_partial wni_fold_lift(wni_fold fold, float x, int64_t index, float setting)
{
    wni_partial one = {x, {0}};
    if (fold == WNI_FOLD_SQUARES) {
        one.value = (x - setting) * (x - setting);
    } else if (fold == WNI_FOLD_MAX) {
        one.value = setting * x;
        one.index = (int32_t)(index & INT32_MAX);
    } else if (fold == WNI_FOLD_SOFTMAX) {
        one.weight = 1;
    }
    return one;
}

/* A softmax's total, as it counts when `largest` is the largest logit. */
WNI_FORMULA float wni_weight_under(wni_partial p, float largest)
{
    return p.weight * (p.value == -INFINITY ? 0 : expf(p.value - largest));
}

WNI_FORMULA wni_partial wni_fold_merge(wni_fold fold, wni_partial a, wni_partial b)
{
    if (fold == WNI_FOLD_MAX) {
        bool tie = a.value == b.value || (isnan(a.value) && isnan(b.value));
        return (tie ? a.index < b.index : a.value > b.value || isnan(a.value)) ? a : b;
    }
    if (fold == WNI_FOLD_SOFTMAX) {
        wni_partial high = a.value < b.value ? b : a, low = a.value < b.value ? a : b;
        high.weight += wni_weight_under(low, high.value);
        high.weight = high.value == INFINITY ? NAN : high.weight;
        return high;
    }
    a.value += b.value;
    return a;
}

WNI_FORMULA void wni_fold_store(wni_fold fold, const wni_reduce_args *a, int64_t at, wni_partial p)
{
    if (fold == WNI_FOLD_SOFTMAX)
        a->partials[at] = p;
    else if (fold != WNI_FOLD_MAX)
        a->values[at] = a->divisor == 1 ? p.value : (float)(p.value / a->divisor);
    else if (a->values)
        a->values[at] = a->sign * p.value;
    else
        a->indices[at] = p.index;
}

/* The exponent of the first power of two that reaches `count`, or `most` if that is less. */
static inline int wni_bits_for(int64_t count, int most)
{
    int bits = 0;
    while (bits < most && (INT64_C(1) << bits) < count)
        bits++;
    return bits;
}

WNI_LAUNCHER(wni_reduce_cuda);

/* The longest lines whose softmax the GPU makes in one pass: a row, a column, and a column with
 * has.clusters. Others need `partials`. */
enum { WNI_SOFTMAX_ROW = 1 << 21, WNI_SOFTMAX_COLUMN = 1024, WNI_SOFTMAX_CLUSTER = 8192 };

typedef struct {
    int64_t outer, length, inner;
    const float *x;
    float *y;
    bool log;
    wni_partial *partials; /* scratch, [outer, inner] */
} wni_softmax_args;

WNI_LAUNCHER(wni_softmax_cuda);
WNI_LAUNCHER(wni_softmax_columns_cuda);

#endif
