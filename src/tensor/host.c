/* Copies between tensors and host arrays. */
#include <inttypes.h>
#include <math.h>

#include "tensor/tensor.h"

static bool array_fits(const wn_tensor *t, wn_dtype dtype, const void *values, int64_t count)
{
    wn_context *ctx = t->object.ctx;
    if (count != t->count)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the array has %" PRId64 " values, and the tensor, of shape %s, has %" PRId64,
                 count, wni_show(&t->shape).text, t->count);
    else if (!values && count)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the array is NULL");
    return wni_expect_dtype(t, dtype, "the tensor") && !ctx->status;
}

static wn_status get(const char *call, const wn_tensor *t, wn_dtype dtype, void *to, int64_t count)
{
    wn_context *ctx = WNI_OPERANDS(call, t);
    if (!ctx || !array_fits(t, dtype, to, count))
        return wni_refusal(t);
    return wni_download(ctx, to, wni_read(t), wni_bytes(t));
}

static wn_status set(const char *call, wn_tensor *t, wn_dtype dtype, const void *from,
                     int64_t count)
{
    wn_context *ctx = WNI_OPERANDS(call, t);
    if (!ctx || !array_fits(t, dtype, from, count))
        return wni_refusal(t);
    return wni_upload(ctx, wni_write(t), from, wni_bytes(t));
}

wn_tensor *wni_from_host(wn_context *ctx, wn_shape shape, wn_dtype dtype, const void *values)
{
    wn_tensor *t = wni_empty(ctx, shape, dtype);
    if (!t || set(ctx->call, t, dtype, values, t->count) == WN_OK)
        return t;
    wni_drop(t);
    return NULL;
}

wn_tensor *wn_tensor_from(wn_context *ctx, wn_shape shape, const float *values)
{
    return wni_ready(ctx, __func__) ? wni_from_host(ctx, shape, WN_FLOAT32, values) : NULL;
}

wn_tensor *wn_tensor_from_int32(wn_context *ctx, wn_shape shape, const int32_t *values)
{
    return wni_ready(ctx, __func__) ? wni_from_host(ctx, shape, WN_INT32, values) : NULL;
}

wn_tensor *wn_tensor_from_uint8(wn_context *ctx, wn_shape shape, const uint8_t *values)
{
    return wni_ready(ctx, __func__) ? wni_from_host(ctx, shape, WN_UINT8, values) : NULL;
}

wn_status wn_get(const wn_tensor *t, float *values, int64_t count)
{
    return get(__func__, t, WN_FLOAT32, values, count);
}

wn_status wn_get_int32(const wn_tensor *t, int32_t *values, int64_t count)
{
    return get(__func__, t, WN_INT32, values, count);
}

wn_status wn_get_uint8(const wn_tensor *t, uint8_t *values, int64_t count)
{
    return get(__func__, t, WN_UINT8, values, count);
}

wn_status wn_set(wn_tensor *t, const float *values, int64_t count)
{
    return set(__func__, t, WN_FLOAT32, values, count);
}

wn_status wn_set_int32(wn_tensor *t, const int32_t *values, int64_t count)
{
    return set(__func__, t, WN_INT32, values, count);
}

wn_status wn_set_uint8(wn_tensor *t, const uint8_t *values, int64_t count)
{
    return set(__func__, t, WN_UINT8, values, count);
}

double wn_item(const wn_tensor *t)
{
    wn_context *ctx = WNI_OPERANDS(__func__, t);
    if (!ctx)
        return NAN;
    if (t->count != 1)
        wni_fail(ctx, WN_ERROR_SHAPE, "shape %s is not one element; wn_get reads many",
                 wni_show(&t->shape).text);
    union {
        float real;
        int32_t whole;
        uint8_t byte;
    } item = {0};
    if (wni_download(ctx, &item, wni_read(t), wni_bytes(t)))
        return NAN;
    return t->dtype == WN_FLOAT32 ? (double)item.real
           : t->dtype == WN_INT32 ? item.whole
                                  : item.byte;
}
