/* Ops that change a tensor's shape, and their gradient rules. */
#include <inttypes.h>

#include "ops/elementwise/map.h"
#include "ops/rearrange/moves.h"
#include "tensor/tape.h"

static void reshape_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    grads[0] = wn_reshape(grad, node->inputs[0]->shape);
}

wn_tensor *wn_reshape(const wn_tensor *x, wn_shape shape)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x);
    if (!ctx)
        return NULL;
    wn_shape known = shape;
    int open = -1;
    for (int axis = 0; axis < shape.rank && axis < WN_MAX_RANK && open < 0; axis++)
        if (shape.dims[axis] == -1)
            known.dims[open = axis] = 1;
    int64_t count = wni_shape_count(ctx, &known);
    if (open >= 0 && count > 0)
        count *= known.dims[open] = x->count / count;
    else if (open >= 0)
        count = -1; /* beside an empty axis, any size would do */
    if (count != x->count)
        wni_fail(ctx, WN_ERROR_SHAPE, "shape %s, of %" PRId64 " elements, cannot become %s",
                 wni_show(&x->shape).text, x->count, wni_show(&shape).text);
    return wni_tape_record(wni_view(x, known, 0), reshape_rule, WN_TENSORS(x), NULL, 0);
}

/* One side of a copy of floats. */
static wni_layout layout_of(const wni_rows_arguments *copy, const char *data, int64_t pitch)
{
    const int64_t size = sizeof(float);
    if (copy->rows == 1 || copy->width == pitch)
        return (wni_layout){.data = (float *)data};
    return (wni_layout){(float *)data, (uint32_t)(copy->width / size), 1, pitch / size};
}

/* Copies `length` entries of an axis, between tensors that are alike on the other axes. */
static void copy_entries(wn_tensor *to, int64_t to_start, const wn_tensor *from, int64_t from_start,
                         int axis, int64_t length)
{
    if (!to || !to->count || !length)
        return;
    wni_span span = wni_span_of(&to->shape, axis);
    int64_t entry = span.inner * (int64_t)wni_dtype_size(to->dtype);
    wni_rows_arguments arguments = {.from = (const char *)wni_read(from) + from_start * entry,
                                    .to = (char *)wni_write(to) + to_start * entry,
                                    .rows = span.outer,
                                    .width = length * entry,
                                    .to_pitch = span.length * entry,
                                    .from_pitch = from->shape.dims[axis] * entry};
    wni_launch_declared(to->object.ctx, &wni_rows_kernel, &arguments, WNI_AT(arguments.from),
                        WNI_AT(arguments.to), 0);
    if (to->dtype == WN_FLOAT32)
        wni_offer_copy(to->object.ctx, layout_of(&arguments, arguments.to, arguments.to_pitch),
                       layout_of(&arguments, arguments.from, arguments.from_pitch),
                       span.outer * length * span.inner);
}

typedef struct {
    int axis;
    int64_t start;
} slice_settings;

static void pad_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    slice_settings at = *(const slice_settings *)node->settings;
    grads[0] = wn_slice(grad, at.axis, at.start, at.start + node->inputs[0]->shape.dims[at.axis]);
}

/* Adds in place where it can: else each of many slices would cost as much as the whole. */
static void slice_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    slice_settings at = *(const slice_settings *)node->settings;
    int64_t length = grad->shape.dims[at.axis];
    wn_tensor *sum = wni_wants(node, 0) ? wni_grad_so_far(node, 0) : NULL;
    if (sum) {
        wn_tensor *part = wn_slice(sum, at.axis, at.start, at.start + length);
        wni_map_into(part, WNI_MAP(WNI_ADD, part, grad));
        if (part && part->buffer != sum->buffer)
            copy_entries(sum, at.start, part, 0, at.axis, length);
        return;
    }
    wn_tensor *padded = wn_zeros(node->ctx, node->inputs[0]->shape);
    copy_entries(padded, at.start, grad, 0, at.axis, length);
    grads[0] = wni_tape_record(padded, pad_rule, WN_TENSORS(grad), &at, sizeof at);
}

wn_tensor *wn_slice(const wn_tensor *x, int axis, int64_t start, int64_t stop)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x);
    if (!ctx || !wni_resolve_axis(x, &axis))
        return NULL;
    if (start < 0 || start > stop || stop > x->shape.dims[axis]) {
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "start %" PRId64 " and stop %" PRId64 " are not a range of axis %d of shape %s",
                 start, stop, axis, wni_show(&x->shape).text);
        return NULL;
    }
    wn_shape shape = x->shape;
    shape.dims[axis] = stop - start;
    wn_tensor *y = axis == 0 ? wni_view(x, shape, start * wni_span_of(&shape, 0).inner)
                             : wni_empty(ctx, shape, x->dtype);
    if (axis > 0)
        copy_entries(y, 0, x, start, axis, stop - start);
    slice_settings at = {axis, start};
    return wni_tape_record(y, slice_rule, WN_TENSORS(x), &at, sizeof at);
}

static void transpose_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const int *axes = (const int *)node->settings;
    grads[0] = wn_transpose(grad, axes[0], axes[1]);
}

static void transpose_into(wn_tensor *y, const wn_tensor *x, int first, int second)
{
    enum { WORTH_A_TILE = 256 };
    wni_span a = wni_span_of(&x->shape, first), b = wni_span_of(&x->shape, second);
    if (first != second && b.inner == 1 && wni_min(a.length, b.length) > 1 &&
        a.length * b.length >= WORTH_A_TILE) {
        wni_transpose_arguments arguments = {.from = wni_read(x),
                                             .to = wni_write(y),
                                             .outer = a.outer,
                                             .rows = a.length,
                                             .middle = a.inner / b.length,
                                             .columns = b.length,
                                             .size = (int)wni_dtype_size(x->dtype)};
        wni_launch_declared(x->object.ctx, &wni_transpose_kernel, &arguments,
                            WNI_AT(arguments.from), WNI_AT(arguments.to), 0);
        return;
    }
    int64_t strides[WN_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++)
        strides[axis] = wni_span_of(&x->shape, axis).inner;
    strides[first] = b.inner;
    strides[second] = a.inner;
    wni_copy_strided(y, x, strides);
}

wn_tensor *wn_transpose(const wn_tensor *x, int axis_a, int axis_b)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x);
    if (!ctx || !wni_resolve_axis(x, &axis_a) || !wni_resolve_axis(x, &axis_b))
        return NULL;
    int axes[2] = {(int)wni_min(axis_a, axis_b), (int)wni_max(axis_a, axis_b)};
    wn_shape shape = x->shape;
    shape.dims[axis_a] = x->shape.dims[axis_b];
    shape.dims[axis_b] = x->shape.dims[axis_a];
    wn_tensor *y = wni_empty(ctx, shape, x->dtype);
    if (y && y->count)
        transpose_into(y, x, axes[0], axes[1]);
    return wni_tape_record(y, transpose_rule, WN_TENSORS(x), axes, sizeof axes);
}

static void expand_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    (void)node;
    grads[0] = grad;
}

wn_tensor *wn_expand(const wn_tensor *x, wn_shape shape)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x);
    if (!ctx)
        return NULL;
    wn_tensor *y = wni_empty(ctx, shape, x->dtype);
    wni_copy_into(y, x);
    return wni_tape_record(y, expand_rule, WN_TENSORS(x), NULL, 0);
}

/* A node has room for only a few inputs, so the parts are recorded in a chain: input 0 of each link
 * is the result as the link before left it, and receives the whole gradient. */
static void concat_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    slice_settings at = *(const slice_settings *)node->settings;
    grads[0] = grad;
    int64_t stop = at.start + node->inputs[1]->shape.dims[at.axis];
    if (wni_wants(node, 1))
        grads[1] = wn_slice(grad, at.axis, at.start, stop);
}

wn_tensor *wn_concat(wn_tensors parts, int axis)
{
    wn_context *ctx = wni_operands(__func__, parts, false);
    if (!ctx || !wni_resolve_axis(parts.items[0], &axis))
        return NULL;
    const wn_tensor *first = parts.items[0];
    wn_shape shape = first->shape;
    for (int i = 1; i < parts.count && !ctx->status; i++) {
        wn_shape other = parts.items[i]->shape;
        shape.dims[axis] += other.dims[axis];
        other.dims[axis] = shape.dims[axis];
        if (!wni_same_shape(&shape, &other))
            wni_fail(ctx, WN_ERROR_SHAPE, "shapes %s and %s may differ only along axis %d",
                     wni_show(&first->shape).text, wni_show(&parts.items[i]->shape).text, axis);
        wni_expect_dtype(parts.items[i], first->dtype, "every part, like the first,");
        wni_shape_count(ctx, &shape);
    }
    wn_tensor *y = wni_empty(ctx, shape, first->dtype);
    slice_settings at = {axis, 0};
    for (int i = 0; y && i < parts.count; at.start += parts.items[i++]->shape.dims[axis])
        copy_entries(y, at.start, parts.items[i], 0, axis, parts.items[i]->shape.dims[axis]);
    at.start = 0; /* recorded after all the copies, which would count as overwriting the result */
    for (int i = 0; y && i < parts.count; at.start += parts.items[i++]->shape.dims[axis])
        y = wni_tape_record(y, concat_rule, WN_TENSORS(y, parts.items[i]), &at, sizeof at);
    return y;
}
