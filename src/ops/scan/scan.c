/* Cumulative sums, and on them the indices of the elements that are not zero. */
#include <inttypes.h>

#include "ops/reduce/axis.h"
#include "ops/scan/scan.h"
#include "runtime/parallel.h"

/* The CPU works on this many neighbouring columns at once. */
enum { PANEL = 64 };

static inline void scan_panel(const wni_scan_args *a, int64_t first, int64_t width)
{
    double sums[PANEL];
    for (int64_t c = 0; c < width; c++)
        sums[c] = 0;
    for (int64_t i = 0; i < a->length; i++) {
        int64_t at = first + (a->reverse ? a->length - 1 - i : i) * a->inner;
        const float *x = (const float *)a->x + at;
        float *y = (float *)a->y + at;
        for (int64_t c = 0; c < width; c++) {
            double after = sums[c] + x[c];
            y[c] = (float)(a->exclusive ? sums[c] : after);
            sums[c] = after;
        }
    }
}

static void scan_panels(const void *arguments, const wni_machine *machine, int64_t first,
                        int64_t end)
{
    const wni_scan_args *a = arguments;
    (void)machine;
    int64_t panels = wni_ceil_div(a->inner, PANEL);
    for (int64_t task = first; task < end; task++) {
        int64_t column = task % panels * PANEL;
        int64_t at = task / panels * a->length * a->inner + column;
        if (a->inner == 1)
            scan_panel(a, at, 1); /* with a known width, the sum stays in a register */
        else
            scan_panel(a, at, wni_min(PANEL, a->inner - column));
    }
}

static void scan_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_scan_args *a = arguments;
    if (a->counts) {
        int32_t sum = 0;
        for (int64_t i = 0; i < a->length; i++)
            ((int32_t *)a->y)[i] = sum += ((const int32_t *)a->x)[i];
        return;
    }
    wni_parallel_for(machine, a->outer * wni_ceil_div(a->inner, PANEL),
                     wni_grain(WNI_AXIS_GRAIN, a->length * wni_min(PANEL, a->inner)), scan_panels,
                     a);
}

static const wni_kernel scan_kernel = {"scan", sizeof(wni_scan_args), scan_cpu,
                                       WNI_CUDA(wni_scan_cuda)};

static wn_tensor *scan(const wn_tensor *x, wni_span span, wn_cumsum_options options)
{
    wn_tensor *y = x ? wni_empty(x->object.ctx, x->shape, x->dtype) : NULL;
    if (!y || !y->count)
        return y;
    wn_context *ctx = x->object.ctx;
    size_t status_bytes = (size_t)(x->count / WNI_SCAN_PER_STATUS + 64) * sizeof(uint32_t);
    wni_buffer *mailbox = NULL;
    if (wni_on_gpu(ctx) && status_bytes > WNI_MAILBOX_BYTES &&
        (mailbox = wni_buffer_new(ctx, status_bytes)))
        wni_set_bytes(ctx, wni_buffer_write(mailbox), 0, status_bytes);
    wni_scan_args a = {span.outer,        span.length,     span.inner,
                       wni_read(x),       wni_write(y),    x->dtype == WN_INT32,
                       options.exclusive, options.reverse, wni_buffer_write(mailbox)};
    wni_launch_declared(ctx, &scan_kernel, &a, WNI_AT(a.x), WNI_AT(a.y, a.mailbox),
                        WNI_USES_MAILBOX);
    wni_buffer_release(mailbox);
    return y;
}

/* A few long columns would keep only a few threads busy, so they become rows first. */
static wn_tensor *scan_as_rows(const wn_tensor *x, wni_span span, wn_cumsum_options options)
{
    wn_context *ctx = x->object.ctx;
    wni_begin(ctx);
    wn_tensor *rows = wn_transpose(wni_around_axis(wn_detach(x), span), 1, 2);
    wn_tensor *sums = scan(rows, (wni_span){span.outer * span.inner, span.length, 1}, options);
    return wni_end(ctx, wn_reshape(wn_transpose(sums, 1, 2), x->shape));
}

typedef struct {
    int axis;
    wn_cumsum_options options;
} cumsum_settings;

static void cumsum_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    cumsum_settings settings = *(const cumsum_settings *)node->settings;
    settings.options.reverse = !settings.options.reverse;
    grads[0] = wn_cumsum(grad, settings.axis, &settings.options);
}

wn_tensor *wn_cumsum(const wn_tensor *x, int axis, const wn_cumsum_options *options)
{
    wn_context *ctx = WNI_FLOATS(__func__, x);
    wni_span span;
    if (!ctx || !wni_resolve_span(x, &axis, &span))
        return NULL;
    cumsum_settings settings = {axis, options ? *options : (wn_cumsum_options){0}};
    bool as_rows = wni_on_gpu(ctx) && span.inner > 1 && span.length > WNI_SCAN_SHORT &&
                   span.outer * span.inner < WNI_SCAN_MANY;
    wn_tensor *y = (as_rows ? scan_as_rows : scan)(x, span, settings.options);
    return wni_tape_record(y, cumsum_rule, WN_TENSORS(x), &settings, sizeof settings);
}

static void compact_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_compact_args *a = arguments;
    (void)machine;
    for (int64_t i = 0; i < a->count; i++)
        wni_compact(a, i);
}

static const wni_kernel compact_kernel = {"compact", sizeof(wni_compact_args), compact_cpu,
                                          WNI_CUDA(wni_compact_cuda)};

wn_tensor *wn_nonzero(const wn_tensor *x)
{
    wn_context *ctx = WNI_OPERANDS(__func__, x);
    if (!ctx)
        return NULL;
    if (x->count > INT32_MAX)
        wni_fail(ctx, WN_ERROR_SHAPE, "an index into %" PRId64 " elements does not fit int32",
                 x->count);
    wni_begin(ctx);
    wn_tensor *zero = wn_cast(wn_zeros(ctx, WN_SCALAR), x->dtype);
    wn_tensor *flags = wn_cast(wn_not_equal(x, zero), WN_INT32);
    wn_tensor *ranks = scan(flags, (wni_span){1, x->count, 1}, (wn_cumsum_options){0});
    int32_t found = 0;
    if (ranks && x->count)
        wni_download(ctx, &found, (const int32_t *)wni_read(ranks) + x->count - 1, sizeof found);
    wn_tensor *indices = wni_empty(ctx, WN_SHAPE(found), WN_INT32);
    if (indices && found)
        wni_launch(ctx, &compact_kernel,
                   &(wni_compact_args){x->count, wni_read(ranks), wni_write(indices)});
    return wni_end(ctx, indices);
}
