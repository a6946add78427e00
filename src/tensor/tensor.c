/* Making, checking and describing tensors. */
#include "tensor/tape.h"

_Static_assert(sizeof(wn_tensor) <= WNI_SLOT_BYTES, "a tensor lives in a slot");

static void destroy(void *object)
{
    wn_tensor *t = object;
    wni_node_release(t->node);
    wni_buffer_release(t->buffer);
}

static void leave_tape(void *object)
{
    wn_tensor *t = object;
    if (t->node && !wni_is_leaf(t->node)) {
        wni_node_release(t->node);
        t->node = NULL;
    }
}

const wni_kind wni_tensor_kind = {"tensor", destroy, leave_tape};

size_t wni_dtype_size(wn_dtype dtype)
{
    return dtype == WN_UINT8 ? 1 : 4;
}

const char *wni_dtype_name(wn_dtype dtype)
{
    return dtype == WN_FLOAT32 ? "float32" : dtype == WN_INT32 ? "int32" : "uint8";
}

bool wni_expect_dtype(const wn_tensor *t, wn_dtype dtype, const char *role)
{
    if (t->dtype != dtype)
        wni_fail(t->object.ctx, WN_ERROR_ARGUMENT, "%s must be %s, not %s; wn_cast converts", role,
                 wni_dtype_name(dtype), wni_dtype_name(t->dtype));
    return t->dtype == dtype;
}

wn_context *wni_operands(const char *call, wn_tensors operands, bool floats)
{
    wn_context *ctx = NULL;
    for (int i = 0; operands.items && i < operands.count && !ctx; i++)
        ctx = wn_context_of(operands.items[i]);
    if (!ctx || !wni_ready(ctx, call))
        return NULL;
    for (int i = 0; i < operands.count; i++)
        if (!wni_accept(ctx, operands.items[i], &wni_tensor_kind) ||
            (floats && !wni_expect_dtype(operands.items[i], WN_FLOAT32, "an operand")))
            return NULL;
    return ctx;
}

bool wni_resolve_axis(const wn_tensor *t, int *axis)
{
    if (*axis < -t->shape.rank || *axis >= t->shape.rank) {
        wni_fail(t->object.ctx, WN_ERROR_SHAPE, "shape %s has no axis %d", wni_show(&t->shape).text,
                 *axis);
        return false;
    }
    *axis += *axis < 0 ? t->shape.rank : 0;
    return true;
}

wn_tensor *wni_describe(wn_context *ctx, const wn_shape *shape, wn_dtype dtype)
{
    int64_t count = ctx->status ? -1 : wni_shape_count(ctx, shape);
    wn_tensor *t = count < 0 ? NULL : wni_object_new(ctx, &wni_tensor_kind);
    if (t) {
        t->dtype = dtype;
        t->count = count;
        t->shape.rank = shape->rank;
        for (int i = 0; i < shape->rank; i++)
            t->shape.dims[i] = shape->dims[i];
    }
    return t;
}

wn_tensor *wni_empty(wn_context *ctx, wn_shape shape, wn_dtype dtype)
{
    wn_tensor *t = wni_describe(ctx, &shape, dtype);
    if (t && !(t->buffer = wni_buffer_new(ctx, wni_bytes(t)))) {
        wni_drop(t);
        return NULL;
    }
    return t;
}

wn_tensor *wni_scratch(wn_context *ctx, size_t bytes)
{
    wn_tensor *t = wni_describe(ctx, &WN_SHAPE((int64_t)bytes), WN_UINT8);
    if (t && !(t->buffer = wni_buffer_try(ctx, bytes))) {
        wni_drop(t);
        return NULL;
    }
    return t;
}

wn_tensor *wni_view(const wn_tensor *t, wn_shape shape, int64_t first)
{
    wn_tensor *view = t ? wni_describe(t->object.ctx, &shape, t->dtype) : NULL;
    if (view) {
        view->buffer = wni_buffer_hold(t->buffer);
        view->offset = t->offset + (size_t)first * wni_dtype_size(t->dtype);
    }
    return view;
}

wn_tensor *wni_hold(const wn_tensor *t)
{
    wn_tensor *held = t ? wni_adopt(wni_view(t, t->shape, 0)) : NULL;
    if (held && (held->node = t->node))
        held->node->holders++;
    return held;
}

const void *wni_read(const wn_tensor *t)
{
    return t ? (const char *)wni_buffer_read(t->buffer) + t->offset : NULL;
}

void *wni_write(wn_tensor *t)
{
    return t ? (char *)wni_buffer_write(t->buffer) + t->offset : NULL;
}

/* Questions are answered while an error stands, but asking about an ended tensor is one. */
static bool answers(const wn_tensor *t, const char *call)
{
    return t && (t->object.kind == &wni_tensor_kind || wni_enter(call, t, &wni_tensor_kind));
}

wn_shape wn_shape_of(const wn_tensor *t)
{
    return answers(t, __func__) ? t->shape : WN_SCALAR;
}

int64_t wn_dim(const wn_tensor *t, int axis)
{
    if (!answers(t, __func__))
        return 0;
    wni_ready(t->object.ctx, __func__);
    return wni_resolve_axis(t, &axis) ? t->shape.dims[axis] : 0;
}

int64_t wn_count(const wn_tensor *t)
{
    return answers(t, __func__) ? t->count : 0;
}

wn_dtype wn_dtype_of(const wn_tensor *t)
{
    return answers(t, __func__) ? t->dtype : WN_FLOAT32;
}

wn_context *wn_context_of(const wn_tensor *t)
{
    return t ? t->object.ctx : NULL;
}
