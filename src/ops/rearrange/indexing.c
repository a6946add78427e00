/* Ops that pick or place elements by index, and their gradient rules. */
#include <inttypes.h>

#include "ops/rearrange/moves.h"
#include "tensor/tape.h"

/* Launches a take or a put, whose switches `arguments` has set. */
static void launch(const wni_kernel *kernel, wn_tensor *to, const wn_tensor *from,
                   const wn_tensor *indices, int axis, wni_indexed_arguments arguments)
{
    if (!to)
        return;
    bool takes = kernel == &wni_take_kernel;
    wni_span span = wni_span_of(takes ? &from->shape : &to->shape, axis);
    arguments.from = wni_read(from);
    arguments.indices = wni_read(indices);
    arguments.to = wni_write(to);
    arguments.outer = span.outer;
    arguments.length = span.length;
    arguments.inner = span.inner;
    arguments.listed = indices->shape.dims[axis];
    arguments.size = (int)wni_dtype_size(to->dtype);
    if (span.outer && span.inner && (arguments.listed || arguments.sums))
        wni_launch_declared(to->object.ctx, kernel, &arguments,
                            WNI_AT(arguments.from, arguments.indices), WNI_AT(arguments.to),
                            WNI_RAISES);
}

static bool are_rows(const wn_tensor *rows, const wn_tensor *of)
{
    if (rows->shape.rank != 1)
        wni_fail(rows->object.ctx, WN_ERROR_SHAPE,
                 "the row numbers must have one axis, not shape %s", wni_show(&rows->shape).text);
    return wni_expect_dtype(rows, WN_INT32, "the row numbers") && wni_resolve_axis(of, &(int){0}) &&
           !rows->object.ctx->status;
}

static wn_shape with_rows(const wn_tensor *t, int64_t rows)
{
    wn_shape shape = t->shape;
    shape.dims[0] = rows;
    return shape;
}

static void gather_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    grads[0] = wn_scatter_rows(grad, node->inputs[1], node->inputs[0]->shape.dims[0]);
}

wn_tensor *wn_gather_rows(const wn_tensor *x, const wn_tensor *rows)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x, rows);
    if (!ctx || !are_rows(rows, x))
        return NULL;
    wn_tensor *y = wni_empty(ctx, with_rows(x, rows->count), x->dtype);
    if (y && y->count) {
        int64_t width = (int64_t)wni_bytes(y) / rows->count;
        wni_rows_arguments arguments = {.from = wni_read(x),
                                        .indices = wni_read(rows),
                                        .to = wni_write(y),
                                        .rows = rows->count,
                                        .width = width,
                                        .to_pitch = width,
                                        .from_pitch = width,
                                        .limit = x->shape.dims[0]};
        wni_launch_declared(ctx, &wni_rows_kernel, &arguments,
                            WNI_AT(arguments.from, arguments.indices), WNI_AT(arguments.to),
                            WNI_RAISES);
    }
    return wni_tape_record(y, gather_rule, WN_TENSORS(x, rows), NULL, 0);
}

static void scatter_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    grads[0] = wn_gather_rows(grad, node->inputs[1]);
}

wn_tensor *wn_scatter_rows(const wn_tensor *x, const wn_tensor *rows, int64_t count)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x, rows);
    if (!ctx || !wni_expect_dtype(x, WN_FLOAT32, "the values") || !are_rows(rows, x))
        return NULL;
    if (x->shape.dims[0] != rows->count)
        wni_fail(ctx, WN_ERROR_SHAPE, "there are %" PRId64 " row numbers for shape %s", rows->count,
                 wni_show(&x->shape).text);
    wn_tensor *y = wni_empty(ctx, with_rows(x, count), WN_FLOAT32);
    launch(&wni_put_kernel, y, x, rows, 0, (wni_indexed_arguments){.sums = true});
    return wni_tape_record(y, scatter_rule, WN_TENSORS(x, rows), NULL, 0);
}

wn_status wn_assign_rows(wn_tensor *to, const wn_tensor *rows, const wn_tensor *from)
{
    wn_context *ctx = WNI_OPERANDS(__func__, to, rows, from);
    if (!ctx || !are_rows(rows, to) ||
        !wni_expect_dtype(from, to->dtype, "the source, like the target,"))
        return wni_refusal(to ? to : rows ? rows : from);
    wn_shape wanted = with_rows(to, rows->count);
    if (!wni_same_shape(&from->shape, &wanted))
        return wni_fail(ctx, WN_ERROR_SHAPE, "the source must have shape %s, not %s",
                        wni_show(&wanted).text, wni_show(&from->shape).text);
    wni_begin(ctx);
    from = wni_may_overlap(to, from) ? wn_copy(from) : from;
    rows = wni_may_overlap(to, rows) ? wn_copy(rows) : rows;
    if (from && rows)
        launch(&wni_put_kernel, to, from, rows, 0, (wni_indexed_arguments){0});
    wni_end(ctx, NULL);
    return ctx->status;
}

static void put_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    grads[0] = wn_take_along(grad, node->inputs[1], *(const int *)node->settings);
}

static void take_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    int axis = *(const int *)node->settings;
    const wn_tensor *indices = node->inputs[1];
    wn_tensor *put = wni_empty(node->ctx, node->inputs[0]->shape, WN_FLOAT32);
    launch(&wni_put_kernel, put, grad, indices, axis,
           (wni_indexed_arguments){.per_element = true, .sums = true});
    grads[0] = wni_tape_record(put, put_rule, WN_TENSORS(grad, indices), &axis, sizeof axis);
}

wn_tensor *wn_take_along(const wn_tensor *x, const wn_tensor *indices, int axis)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x, indices);
    if (!ctx || !wni_expect_dtype(indices, WN_INT32, "the indices") || !wni_resolve_axis(x, &axis))
        return NULL;
    wn_shape shape = x->shape;
    shape.dims[axis] = indices->shape.dims[axis];
    if (!wni_same_shape(&shape, &indices->shape))
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "indices of shape %s must match shape %s except along axis %d",
                 wni_show(&indices->shape).text, wni_show(&x->shape).text, axis);
    wn_tensor *y = wni_empty(ctx, shape, x->dtype);
    launch(&wni_take_kernel, y, x, indices, axis, (wni_indexed_arguments){.per_element = true});
    return wni_tape_record(y, take_rule, WN_TENSORS(x, indices), &axis, sizeof axis);
}
