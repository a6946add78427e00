/* Tensors that are filled on the device. */
#include <inttypes.h>

#include "ops/elementwise/map.h"

static wn_tensor *full(const char *call, wn_context *ctx, wn_shape shape, float value)
{
    if (!wni_ready(ctx, call))
        return NULL;
    wn_tensor *t = wni_empty(ctx, shape, WN_FLOAT32);
    wni_map_into(t, (wni_map){.formula = WNI_COPY_FLOATS, .constants = {value}});
    return ctx->status ? NULL : t;
}

wn_tensor *wn_zeros(wn_context *ctx, wn_shape shape)
{
    return full(__func__, ctx, shape, 0);
}

wn_tensor *wn_ones(wn_context *ctx, wn_shape shape)
{
    return full(__func__, ctx, shape, 1);
}

wn_tensor *wn_full(wn_context *ctx, wn_shape shape, float value)
{
    return full(__func__, ctx, shape, value);
}

wn_tensor *wn_arange(wn_context *ctx, int64_t count)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    if (count > INT32_MAX)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "int32 cannot count to %" PRId64, count);
    wn_tensor *t = wni_empty(ctx, WN_SHAPE(count), WN_INT32);
    wni_map_into(t, (wni_map){.formula = WNI_INDEX});
    return ctx->status ? NULL : t;
}
