/* Printing a tensor. Only the elements that are shown come to the host. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensor/tensor.h"

enum { EDGE = 3, LONG_AXIS = 10 };

/* Leaves out the middle of each long axis. */
static const wn_tensor *shorten(const wn_tensor *t)
{
    for (int axis = 0; t && axis < t->shape.rank; axis++) {
        int64_t size = t->shape.dims[axis];
        if (size > LONG_AXIS)
            t = wn_concat(
                WN_TENSORS(wn_slice(t, axis, 0, EDGE), wn_slice(t, axis, size - EDGE, size)), axis);
    }
    return t;
}

static void print_value(wn_dtype dtype, const void *values, int64_t i)
{
    if (dtype == WN_FLOAT32)
        printf("%g", (double)((const float *)values)[i]);
    else
        printf("%d",
               dtype == WN_INT32 ? ((const int32_t *)values)[i] : ((const uint8_t *)values)[i]);
}

/* How many of the innermost axes start afresh at element i. */
static int axes_starting(const wn_shape *shape, int64_t i)
{
    int count = 0;
    for (; count < shape->rank && i % shape->dims[shape->rank - 1 - count] == 0; count++)
        i /= shape->dims[shape->rank - 1 - count];
    return count;
}

static void print_values(const wn_tensor *t, const wn_tensor *shown, const void *values)
{
    int rank = t->shape.rank;
    printf("%s %s\n", wni_dtype_name(t->dtype), wni_show(&t->shape).text);
    for (int64_t i = 0; i < shown->count; i++) {
        int opening = axes_starting(&shown->shape, i), axis = rank - 1 - opening;
        if (i > 0) {
            wni_span span = wni_span_of(&shown->shape, axis);
            const char *gap = opening ? "\n" : " ";
            int indent = opening ? axis + 1 : 0;
            if (t->shape.dims[axis] > LONG_AXIS && i / span.inner % span.length == EDGE)
                printf(",%s%*s...", gap, indent, "");
            printf(",%s%*s", gap, indent, "");
        }
        printf("%.*s", opening, "[[[[[[[[");
        print_value(t->dtype, values, i);
        printf("%.*s", axes_starting(&shown->shape, i + 1), "]]]]]]]]");
    }
    printf("%s\n", shown->count ? "" : "[]");
}

wn_status wn_print(const wn_tensor *t)
{
    wn_context *ctx = WNI_OPERANDS(__func__, t);
    if (!ctx)
        return wni_refusal(t);
    wni_begin(ctx);
    const wn_tensor *shown = shorten(wn_detach(t));
    void *values = shown ? wni_calloc(ctx, 1, wni_bytes(shown)) : NULL;
    if (values && !wni_download(ctx, values, wni_read(shown), wni_bytes(shown))) {
        locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* a point, never a comma */
        locale_t before = uselocale(plain);
        print_values(t, shown, values);
        uselocale(before);
        if (plain)
            freelocale(plain);
    }
    free(values);
    wni_end(ctx, NULL);
    return ctx->status;
}
