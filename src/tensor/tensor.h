/* A tensor is a shape and a type over part of a buffer, and its place on the tape. */
#ifndef WNI_TENSOR_H
#define WNI_TENSOR_H

#include "runtime/runtime.h"
#include "warpnet.h"

typedef struct wni_node wni_node;

struct wn_tensor {
    wni_object object;
    wni_buffer *buffer;
    size_t offset; /* in bytes; a view need not be aligned beyond its type */
    wn_dtype dtype;
    wn_shape shape;
    int64_t count;
    wni_node *node; /* NULL if no gradient flows through it */
};

extern const wni_kind wni_tensor_kind;

/* Opens an op: returns the operands' context, or NULL if the op must do nothing. The second form
 * also wants them all float32. */
#define WNI_OPERANDS(call, ...) wni_operands(call, WN_TENSORS(__VA_ARGS__), false)
#define WNI_FLOATS(call, ...) wni_operands(call, WN_TENSORS(__VA_ARGS__), true)
wn_context *wni_operands(const char *call, wn_tensors operands, bool floats);
/* Records an error unless the tensor has this type. `role` is, say, "the labels". */
bool wni_expect_dtype(const wn_tensor *t, wn_dtype dtype, const char *role);
/* Turns a negative axis into its place, or records an error if the tensor has no such axis. */
bool wni_resolve_axis(const wn_tensor *t, int *axis);

/* A tensor with no buffer yet. */
wn_tensor *wni_describe(wn_context *ctx, const wn_shape *shape, wn_dtype dtype);
/* A tensor with no values yet. */
wn_tensor *wni_empty(wn_context *ctx, wn_shape shape, wn_dtype dtype);
/* Bytes that the caller can do without: if memory has run out, NULL and no error. */
wn_tensor *wni_scratch(wn_context *ctx, size_t bytes);
/* A view, off the tape, from element `first` of t. The caller has checked that it fits. */
wn_tensor *wni_view(const wn_tensor *t, wn_shape shape, int64_t first);
/* A second handle on the same values and the same place on the tape, which no scope owns. This is
 * how one object holds on to a tensor; it ends the handle with wni_drop. NULL for NULL. */
wn_tensor *wni_hold(const wn_tensor *t);
/* A new tensor with a copy of host values of any type. */
wn_tensor *wni_from_host(wn_context *ctx, wn_shape shape, wn_dtype dtype, const void *values);

/* A tensor's address on the device, for a launch that reads it or writes it. NULL for NULL. */
const void *wni_read(const wn_tensor *t);
void *wni_write(wn_tensor *t);

size_t wni_dtype_size(wn_dtype dtype);
const char *wni_dtype_name(wn_dtype dtype);

static inline size_t wni_bytes(const wn_tensor *t)
{
    return (size_t)t->count * wni_dtype_size(t->dtype);
}

/* Whether a write to one may change the other. Wrapped memory can be in two buffers. */
static inline bool wni_may_overlap(const wn_tensor *a, const wn_tensor *b)
{
    uintptr_t x = (uintptr_t)a->buffer->data + a->offset,
              y = (uintptr_t)b->buffer->data + b->offset;
    return a->buffer == b->buffer || (x < y + wni_bytes(b) && y < x + wni_bytes(a));
}

/* ---- Shapes ---- */

/* The number of elements, or -1 and an error for a shape that no tensor can have. */
int64_t wni_shape_count(wn_context *ctx, const wn_shape *shape);
bool wni_same_shape(const wn_shape *a, const wn_shape *b);

/* A shape around one axis: element (o, i, n) is at (o * length + i) * inner + n. */
typedef struct {
    int64_t outer, length, inner;
} wni_span;

wni_span wni_span_of(const wn_shape *shape, int axis);

/* "[2, 3]", for messages: wni_fail(..., "%s", wni_show(&t->shape).text). */
typedef struct {
    char text[WN_MAX_DIMS * 22 + 3];
} wni_shape_text;

wni_shape_text wni_show(const wn_shape *shape);

#endif
