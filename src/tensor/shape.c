/* Arithmetic on shapes. */
#include <inttypes.h>
#include <stdio.h>

#include "tensor/tensor.h"

int64_t wni_shape_count(wn_context *ctx, const wn_shape *shape)
{
    if (shape->rank < 0 || shape->rank > WN_MAX_RANK) {
        wni_fail(ctx, WN_ERROR_SHAPE, "a tensor has 0 to %d axes, not %d", WN_MAX_RANK,
                 shape->rank);
        return -1;
    }
    /* Empty axes are left out of the limit, so that no product of some of the sizes overflows. */
    int64_t product = 1;
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        if (size < 0 || size > (INT64_C(1) << 56) / product) {
            wni_fail(ctx, WN_ERROR_SHAPE, "shape %s %s", wni_show(shape).text,
                     size < 0 ? "has a negative size" : "is too large: its size overflows");
            return -1;
        }
        empty |= size == 0;
        product *= size ? size : 1;
    }
    return empty ? 0 : product;
}

bool wni_same_shape(const wn_shape *a, const wn_shape *b)
{
    bool same = a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = a->dims[i] == b->dims[i];
    return same;
}

wni_span wni_span_of(const wn_shape *shape, int axis)
{
    wni_span span = {1, 1, 1};
    for (int i = 0; i < shape->rank; i++)
        *(i < axis ? &span.outer : i == axis ? &span.length : &span.inner) *= shape->dims[i];
    return span;
}

wni_shape_text wni_show(const wn_shape *shape)
{
    wni_shape_text shown = {"["};
    size_t used = 1;
    for (int i = 0; i < shape->rank && i < WN_MAX_DIMS; i++)
        used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%" PRId64,
                                 i ? ", " : "", shape->dims[i]);
    shown.text[used] = ']';
    return shown;
}
