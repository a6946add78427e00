/* Sums, means, variances and extrema along an axis: the CPU code, the ops and their gradients. */
#include <inttypes.h>

#include "ops/reduce/axis.h"
#include "ops/reduce/reduce.h"
#include "runtime/parallel.h"

/* The CPU works on this many neighbouring columns at once. */
enum { PANEL = 64 };

/* Adds rows of `width` elements, or their squared distances from the centres, to `sums`. */
WNI_VECTORIZED static void add_rows(const float *x, int64_t rows, int64_t stride, int64_t width,
                                    const float *centres, double *restrict sums)
{
    for (int64_t i = 0; i < rows; i++, x += stride) {
        if (centres)
            for (int64_t c = 0; c < width; c++)
                sums[c] += wni_fold_lift(WNI_FOLD_SQUARES, x[c], i, centres[c]).value;
        else
            for (int64_t c = 0; c < width; c++)
                sums[c] += x[c];
    }
}

/* A contiguous row is summed as a panel, so that it too fills the vector lanes. */
static double sum_row(const float *x, int64_t length, const float *centre)
{
    int64_t width = length < 4 * (int64_t)PANEL ? 1 : PANEL, rows = length / width;
    double sums[PANEL], total = 0;
    float centres[PANEL];
    for (int64_t c = 0; c < width; c++) {
        sums[c] = 0;
        centres[c] = centre ? *centre : 0;
    }
    add_rows(x, rows, width, width, centre ? centres : NULL, sums);
    add_rows(x + rows * width, length % width, 1, 1, centre, &total);
    for (int64_t c = 0; c < width; c++)
        total += sums[c];
    return total;
}

static void sum_panel(const wni_reduce_args *a, const float *x, int64_t at, int64_t width)
{
    const float *centres = a->centres ? a->centres + at : NULL;
    if (a->inner == 1) {
        a->values[at] = (float)(sum_row(x, a->length, centres) / a->divisor);
        return;
    }
    double sums[PANEL] = {0};
    add_rows(x, a->length, a->inner, width, centres, sums);
    for (int64_t c = 0; c < width; c++)
        a->values[at + c] = (float)(sums[c] / a->divisor);
}

static void extremum_panel(const wni_reduce_args *a, const float *x, int64_t at, int64_t width)
{
    wni_partial extrema[PANEL];
    for (int64_t c = 0; c < width; c++)
        extrema[c] = wni_fold_nothing(WNI_FOLD_MAX);
    for (int64_t i = 0; i < a->length; i++, x += a->inner)
        for (int64_t c = 0; c < width; c++)
            if (!(a->sign * x[c] < extrema[c].value)) /* most elements are out at a glance */
                extrema[c] = wni_fold_merge(WNI_FOLD_MAX, extrema[c],
                                            wni_fold_lift(WNI_FOLD_MAX, x[c], i, a->sign));
    for (int64_t c = 0; c < width; c++)
        wni_fold_store(WNI_FOLD_MAX, a, at + c, extrema[c]);
}

static void reduce_panels(const void *arguments, const wni_machine *machine, int64_t first,
                          int64_t end)
{
    const wni_reduce_args *a = arguments;
    (void)machine;
    int64_t panels = wni_ceil_div(a->inner, PANEL);
    for (int64_t task = first; task < end; task++) {
        int64_t o = task / panels, column = task % panels * PANEL;
        (a->fold == WNI_FOLD_MAX ? extremum_panel : sum_panel)(
            a, a->x + o * a->length * a->inner + column, o * a->inner + column,
            wni_min(PANEL, a->inner - column));
    }
}

static void reduce_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_reduce_args *a = arguments;
    wni_parallel_for(machine, a->outer * wni_ceil_div(a->inner, PANEL),
                     wni_grain(WNI_AXIS_GRAIN, a->length * wni_min(PANEL, a->inner)), reduce_panels,
                     a);
}

static const wni_kernel reduce_kernel = {"reduce", sizeof(wni_reduce_args), reduce_cpu,
                                         WNI_CUDA(wni_reduce_cuda)};

/* An op's settings, which its gradient rule gets too. */
typedef struct {
    int axis;
    wni_span span;
    wni_fold fold;
    double divisor;
    float sign;
} reduction;

static bool open_reduction(const char *call, const wn_tensor *x, int axis, wni_fold fold,
                           reduction *r)
{
    *r = (reduction){.axis = axis, .fold = fold, .divisor = 1, .sign = 1};
    return WNI_FLOATS(call, x) && wni_resolve_span(x, &r->axis, &r->span);
}

static wn_tensor *reduce(const wn_tensor *x, const reduction *r, const wn_tensor *centres,
                         wn_dtype dtype)
{
    wn_context *ctx = x->object.ctx;
    if (r->fold == WNI_FOLD_MAX && r->span.length == 0)
        wni_fail(ctx, WN_ERROR_SHAPE, "shape %s has no element to pick along that axis",
                 wni_show(&x->shape).text);
    if (dtype == WN_INT32 && r->span.length > INT32_MAX)
        wni_fail(ctx, WN_ERROR_SHAPE, "an index into %" PRId64 " elements does not fit int32",
                 r->span.length);
    wn_shape shape = {0};
    for (int i = 0; r->axis != WN_ALL && i < x->shape.rank; i++)
        if (i != r->axis)
            shape.dims[shape.rank++] = x->shape.dims[i];
    wn_tensor *y = wni_empty(ctx, shape, dtype);
    if (y && y->count) {
        void *result = wni_write(y);
        wni_reduce_args a = {r->fold,
                             r->span.outer,
                             r->span.length,
                             r->span.inner,
                             wni_read(x),
                             wni_read(centres),
                             r->sign,
                             r->divisor,
                             dtype == WN_FLOAT32 ? result : NULL,
                             dtype == WN_INT32 ? result : NULL,
                             NULL};
        wni_launch_declared(ctx, &reduce_kernel, &a, WNI_AT(a.x, a.centres), WNI_AT(result),
                            WNI_USES_MAILBOX);
    }
    return ctx->status ? NULL : y;
}

static void sum_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const reduction *r = (const reduction *)node->settings;
    wn_tensor *scaled = r->divisor == 1 ? grad : wn_div_scalar(grad, (float)r->divisor);
    wn_shape around = WN_SHAPE(r->span.outer, r->span.length, r->span.inner);
    grads[0] =
        wn_reshape(wn_expand(wni_across_axis(scaled, r->span), around), node->inputs[0]->shape);
}

static wn_tensor *sum(const char *call, const wn_tensor *x, int axis, bool mean)
{
    reduction r;
    if (!open_reduction(call, x, axis, WNI_FOLD_SUM, &r))
        return NULL;
    r.divisor = mean ? (double)r.span.length : 1;
    return wni_tape_record(reduce(x, &r, NULL, WN_FLOAT32), sum_rule, WN_TENSORS(x), &r, sizeof r);
}

wn_tensor *wn_sum(const wn_tensor *x, int axis)
{
    return sum(__func__, x, axis, false);
}

wn_tensor *wn_mean(const wn_tensor *x, int axis)
{
    return sum(__func__, x, axis, true);
}

static void variance_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const reduction *r = (const reduction *)node->settings;
    const wn_tensor *x = node->inputs[0], *mean = node->inputs[1];
    wn_tensor *centred = wn_sub(wni_around_axis(x, r->span), wni_across_axis(mean, r->span));
    wn_tensor *scale = wni_across_axis(wn_mul_scalar(grad, (float)(2 / r->divisor)), r->span);
    grads[0] = wn_reshape(wn_mul(centred, scale), x->shape);
}

/* Two passes, the mean first: the difference of two large sums would lose the digits. */
wn_tensor *wn_variance(const wn_tensor *x, int axis, int correction)
{
    reduction r;
    if (!open_reduction(__func__, x, axis, WNI_FOLD_SUM, &r))
        return NULL;
    wn_context *ctx = x->object.ctx;
    if (correction < 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "the correction is %d; give 0 for a population or 1 for a sample", correction);
    wni_begin(ctx);
    wn_tensor *mean = wn_mean(x, r.axis); /* on the tape, for the second derivative */
    r.fold = WNI_FOLD_SQUARES;
    r.divisor = (double)wni_max(0, r.span.length - correction);
    wn_tensor *y = reduce(x, &r, mean, WN_FLOAT32);
    return wni_end(ctx, wni_tape_record(y, variance_rule, WN_TENSORS(x, mean), &r, sizeof r));
}

static void extremum_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const reduction *r = (const reduction *)node->settings;
    const wn_tensor *x = node->inputs[0];
    wn_tensor *winners = wni_across_axis(reduce(x, r, NULL, WN_INT32), r->span);
    wn_tensor *places =
        wn_reshape(wn_arange(node->ctx, r->span.length), WN_SHAPE(r->span.length, 1));
    wn_tensor *routed = wn_where(wn_equal(places, winners), wni_across_axis(grad, r->span),
                                 wn_zeros(node->ctx, WN_SCALAR));
    grads[0] = wn_reshape(routed, x->shape);
}

static wn_tensor *extremum(const char *call, const wn_tensor *x, int axis, float sign,
                           wn_dtype dtype)
{
    reduction r;
    if (!open_reduction(call, x, axis, WNI_FOLD_MAX, &r))
        return NULL;
    r.sign = sign;
    return wni_tape_record(reduce(x, &r, NULL, dtype), extremum_rule, WN_TENSORS(x), &r, sizeof r);
}

wn_tensor *wn_max(const wn_tensor *x, int axis)
{
    return extremum(__func__, x, axis, 1, WN_FLOAT32);
}

wn_tensor *wn_min(const wn_tensor *x, int axis)
{
    return extremum(__func__, x, axis, -1, WN_FLOAT32);
}

wn_tensor *wn_argmax(const wn_tensor *x, int axis)
{
    return extremum(__func__, x, axis, 1, WN_INT32);
}
