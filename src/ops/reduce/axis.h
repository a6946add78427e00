/* An op along an axis sees its operand as [outer, length, inner]. */
#ifndef WNI_AXIS_H
#define WNI_AXIS_H

#include "tensor/tape.h"

/* The fewest elements that are worth another thread on the CPU. */
enum { WNI_AXIS_GRAIN = 1 << 15 };

/* Resolves an axis, which may be WN_ALL, and gives the span around it. */
static inline bool wni_resolve_span(const wn_tensor *x, int *axis, wni_span *span)
{
    if (*axis != WN_ALL && !wni_resolve_axis(x, axis))
        return false;
    *span = *axis == WN_ALL ? (wni_span){1, x->count, 1} : wni_span_of(&x->shape, *axis);
    return true;
}

/* A view of an operand, with the axis in the middle. */
static inline wn_tensor *wni_around_axis(const wn_tensor *t, wni_span span)
{
    return wn_reshape(t, WN_SHAPE(span.outer, span.length, span.inner));
}

/* A view of a reduction's result that broadcasts against that. */
static inline wn_tensor *wni_across_axis(const wn_tensor *t, wni_span span)
{
    return wn_reshape(t, WN_SHAPE(span.outer, 1, span.inner));
}

#endif
