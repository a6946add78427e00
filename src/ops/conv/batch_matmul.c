/* The batched matmul: an implicit GEMM with a group for each pair of matrices. */
#include <string.h>

#include "ops/conv/conv.h"
#include "ops/conv/implicit_gemm.h"
#include "tensor/tape.h"

static wn_tensor *multiply(const wn_tensor *a, bool transpose_a, const wn_tensor *b,
                           bool transpose_b)
{
    return wn_batch_matmul(a, b, &(wn_batch_matmul_options){transpose_a, transpose_b});
}

static void batch_matmul_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wn_batch_matmul_options o = *(const wn_batch_matmul_options *)node->settings;
    const wn_tensor *a = node->inputs[0], *b = node->inputs[1];
    if (wni_wants(node, 0))
        grads[0] = o.transpose_a ? multiply(b, o.transpose_b, grad, true)
                                 : multiply(grad, false, b, !o.transpose_b);
    if (wni_wants(node, 1))
        grads[1] = o.transpose_b ? multiply(grad, true, a, o.transpose_a)
                                 : multiply(a, !o.transpose_a, grad, false);
}

/* The result's shape, or an error. */
static wn_shape result_shape(const wn_tensor *a, const wn_tensor *b, wn_batch_matmul_options o)
{
    wn_context *ctx = a->object.ctx;
    wn_shape shape = a->shape;
    int batch = shape.rank - 2;
    if (batch < 0 || b->shape.rank != shape.rank ||
        memcmp(shape.dims, b->shape.dims, sizeof *shape.dims * (size_t)batch) != 0) {
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "needs two stacks of matrices with the same leading axes, not %s and %s",
                 wni_show(&a->shape).text, wni_show(&b->shape).text);
        return shape;
    }
    if (a->shape.dims[batch + !o.transpose_a] != b->shape.dims[batch + o.transpose_b])
        wni_fail(ctx, WN_ERROR_SHAPE, "cannot multiply %s%s by %s%s: the inner sizes differ",
                 wni_show(&a->shape).text, o.transpose_a ? " transposed" : "",
                 wni_show(&b->shape).text, o.transpose_b ? " transposed" : "");
    shape.dims[batch] = a->shape.dims[batch + o.transpose_a];
    shape.dims[batch + 1] = b->shape.dims[batch + !o.transpose_b];
    wni_fits_offsets(ctx, a->shape);
    wni_fits_offsets(ctx, b->shape);
    wni_fits_offsets(ctx, shape);
    return shape;
}

wn_tensor *wn_batch_matmul(const wn_tensor *a, const wn_tensor *b,
                           const wn_batch_matmul_options *options)
{
    wn_context *ctx = WNI_FLOATS(__func__, a, b);
    wn_batch_matmul_options o = options ? *options : (wn_batch_matmul_options){0};
    wn_tensor *c = ctx ? wni_empty(ctx, result_shape(a, b, o), WN_FLOAT32) : NULL;
    if (c && c->count) {
        int batch = c->shape.rank - 2;
        int64_t m = c->shape.dims[batch], n = c->shape.dims[batch + 1];
        int32_t k = (int32_t)b->shape.dims[batch + o.transpose_b];
        wni_implicit_gemm p = {.first = {wni_read(a), wni_read(b), wni_write(c), 0, k,
                                         wni_plain_axis(o.transpose_a ? (int32_t)m : 1),
                                         wni_plain_axis(o.transpose_b ? 1 : (int32_t)n)},
                               .m = (int32_t)m,
                               .n = (int32_t)n,
                               .groups = (int32_t)(c->count / (m * n)),
                               .a_rows = wni_plain_axis(o.transpose_a ? 1 : k),
                               .b_stride = o.transpose_b ? k : 1,
                               .c_pitch = (int32_t)n,
                               .in_fours =
                                   (a->shape.dims[batch + 1] | b->shape.dims[batch + 1]) % 4 == 0,
                               .a_step = m * k,
                               .b_step = k * n,
                               .c_step = m * n};
        wni_launch_declared(ctx, &wni_implicit_gemm_kernel, &p, WNI_AT(p.first.a, p.first.b),
                            WNI_AT(p.first.c), 0);
    }
    return wni_tape_record(c, batch_matmul_rule, WN_TENSORS(a, b), &o, sizeof o);
}
