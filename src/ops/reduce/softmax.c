/* Softmax and log-softmax. The largest logit is taken off first, so that exp cannot overflow. */
#include "ops/reduce/axis.h"
#include "ops/reduce/reduce.h"
#include "runtime/parallel.h"

static void softmax_line(const float *x, float *y, int64_t end, int64_t stride, bool logarithm)
{
    float top = -INFINITY;
    for (int64_t i = 0; i < end; i += stride)
        top = x[i] > top ? x[i] : top;
    double total = 0;
    for (int64_t i = 0; i < end; i += stride)
        total += y[i] = expf(x[i] - top);
    float scale = (float)(logarithm ? log(total) : 1 / total);
    for (int64_t i = 0; i < end; i += stride)
        y[i] = logarithm ? x[i] - top - scale : y[i] * scale;
}

static void softmax_lines(const void *arguments, const wni_machine *machine, int64_t first,
                          int64_t end)
{
    const wni_softmax_args *a = arguments;
    (void)machine;
    int64_t size = a->length * a->inner;
    for (int64_t line = first; line < end; line++) {
        int64_t at = line / a->inner * size + line % a->inner;
        softmax_line(a->x + at, a->y + at, size, a->inner, a->log);
    }
}

static void softmax_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_softmax_args *a = arguments;
    wni_parallel_for(machine, a->outer * a->inner, wni_grain(WNI_AXIS_GRAIN / 8, a->length),
                     softmax_lines, a);
}

static const wni_kernel softmax_kernel = {"softmax", sizeof(wni_softmax_args), softmax_cpu,
                                          WNI_CUDA(wni_softmax_cuda)};

static void softmax_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wni_span span = *(const wni_span *)node->settings;
    wn_tensor *y = wni_around_axis(node->output, span), *g = wni_around_axis(grad, span);
    wn_tensor *expected = wni_across_axis(wn_sum(wn_mul(g, y), 1), span);
    grads[0] = wn_reshape(wn_mul(y, wn_sub(g, expected)), node->output->shape);
}

static void log_softmax_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wni_span span = *(const wni_span *)node->settings;
    wn_tensor *y = wni_around_axis(node->output, span), *g = wni_around_axis(grad, span);
    wn_tensor *total = wni_across_axis(wn_sum(g, 1), span);
    grads[0] = wn_reshape(wn_sub(g, wn_mul(wn_exp(y), total)), node->output->shape);
}

/* On the GPU. Columns are read in segments of a row, which is slow unless those fill the memory's
 * sectors of eight floats; the more so, the longer the columns. */
static int64_t longest_in_one_pass(const wn_context *ctx, int64_t inner)
{
    if (inner < 8)
        return inner == 1 ? WNI_SOFTMAX_ROW : 0;
    return ctx->device->machine.has.clusters && inner % 8 == 0 ? WNI_SOFTMAX_CLUSTER
                                                               : WNI_SOFTMAX_COLUMN;
}

static wn_tensor *softmax(const char *call, const wn_tensor *x, int axis, bool logarithm)
{
    wn_context *ctx = WNI_FLOATS(call, x);
    wni_span span;
    if (!ctx || !wni_resolve_span(x, &axis, &span))
        return NULL;
    wn_tensor *y = wni_empty(ctx, x->shape, WN_FLOAT32);
    if (y && y->count) {
        wni_buffer *scratch = NULL;
        if (wni_on_gpu(ctx) && span.length > longest_in_one_pass(ctx, span.inner))
            scratch = wni_buffer_new(ctx, (size_t)(span.outer * span.inner) * sizeof(wni_partial));
        wni_softmax_args a = {span.outer,
                              span.length,
                              span.inner,
                              wni_read(x),
                              wni_write(y),
                              logarithm,
                              wni_buffer_write(scratch)};
        wni_launch_declared(ctx, &softmax_kernel, &a, WNI_AT(a.x), WNI_AT(a.y, a.partials),
                            WNI_USES_MAILBOX);
        wni_buffer_release(scratch);
    }
    return wni_tape_record(y, logarithm ? log_softmax_rule : softmax_rule, WN_TENSORS(x), &span,
                           sizeof span);
}

wn_tensor *wn_softmax(const wn_tensor *x, int axis)
{
    return softmax(__func__, x, axis, false);
}

wn_tensor *wn_log_softmax(const wn_tensor *x, int axis)
{
    return softmax(__func__, x, axis, true);
}
