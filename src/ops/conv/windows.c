/* The checks of the ops on windows. */
#include <inttypes.h>

#include "ops/conv/conv.h"
#include "ops/conv/implicit_gemm.h"

int64_t wni_count_windows(wn_context *ctx, int64_t pixels, int64_t size, int64_t stride,
                          int64_t padding)
{
    enum { MOST = 1 << 15 };
    const char *const names[] = {"window's size", "stride", "padding"};
    const int64_t values[] = {size, stride, padding}, least[] = {1, 1, 0};
    for (int i = 0; i < 3; i++)
        if (values[i] < least[i] || values[i] > MOST)
            wni_fail(ctx, WN_ERROR_ARGUMENT, "the %s is %" PRId64 "; give %" PRId64 " to %d",
                     names[i], values[i], least[i], MOST);
    if (!ctx->status && pixels < size - 2 * padding)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "a window of %" PRId64 " pixels does not fit in an image's side of %" PRId64 "%s",
                 size, pixels, padding ? ", with its padding" : "");
    return ctx->status ? 0 : (pixels + 2 * padding - size) / stride + 1;
}

bool wni_fits_offsets(wn_context *ctx, wn_shape shape)
{
    double count = 1; /* of one row too, if there are none */
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (double)wni_max(1, shape.dims[axis]);
    if (count > WNI_MOST_IMPLICIT_ELEMENTS)
        wni_fail(ctx, WN_ERROR_SHAPE, "shape %s has over 2^30 elements; give fewer rows at a time",
                 wni_show(&shape).text);
    return !ctx->status;
}

bool wni_are_images(const wn_tensor *x)
{
    if (x->shape.rank != 4 || !wni_span_of(&x->shape, 0).inner)
        wni_fail(x->object.ctx, WN_ERROR_SHAPE,
                 "images have shape [rows, height, width, channels], not %s",
                 wni_show(&x->shape).text);
    return wni_fits_offsets(x->object.ctx, x->shape);
}
