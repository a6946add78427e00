/* Sharing device memory with the caller. */
#include "tensor/tensor.h"

static bool is_dtype(wn_context *ctx, wn_dtype dtype)
{
    if ((unsigned)dtype > WN_UINT8)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is not a wn_dtype", (int)dtype);
    return !ctx->status;
}

wn_tensor *wn_empty(wn_context *ctx, wn_shape shape, wn_dtype dtype)
{
    return wni_ready(ctx, __func__) && is_dtype(ctx, dtype) ? wni_empty(ctx, shape, dtype) : NULL;
}

wn_tensor *wn_wrap(wn_context *ctx, wn_shape shape, wn_dtype dtype, void *data)
{
    if (!wni_ready(ctx, __func__) || !is_dtype(ctx, dtype))
        return NULL;
    if (!data || (uintptr_t)data % wni_dtype_size(dtype))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the address is %s",
                 data ? "not a multiple of the type's size" : "NULL");
    wn_tensor *t = wni_describe(ctx, &shape, dtype);
    if (t && !(t->buffer = wni_buffer_borrow(ctx, data, wni_bytes(t)))) {
        wni_drop(t);
        return NULL;
    }
    return t;
}

const void *wn_data(const wn_tensor *t)
{
    const void *data = WNI_OPERANDS(__func__, t) ? wni_read(t) : NULL;
    return data && !t->object.ctx->status ? data : NULL;
}

void *wn_mutable_data(wn_tensor *t)
{
    return WNI_OPERANDS(__func__, t) ? wni_write(t) : NULL;
}
