/* Pooling as an op. Once the largest pixels have been picked it is linear, as averaging always is.
 * So its gradient is its transpose, and the gradient of that is pooling again. */
#include <string.h>

#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "runtime/parallel.h"
#include "tensor/tape.h"

/* A line of windows, or for the transpose of cells, with vectors of channels. */
WNI_POOL_FORMULA void pool_across(const wni_pool_args *a, bool transposed, int32_t image, int32_t y,
                                  int32_t first, int lanes)
{
    const wni_pool_shape *s = &a->shape;
    for (int32_t x = 0; transposed && x * s->stride < s->width; x++)
        wni_unpool_cell(a, image, y, x, first, lanes);
    for (int32_t x = 0; !transposed && x < s->across; x++)
        wni_pool_window(a, image, y, x, first, lanes);
}

/* As on the GPU, the usual window gets a copy of the formulas in which its loops unroll. */
WNI_VECTORIZED static void pool_line(wni_pool_args a, bool transposed, int32_t image, int32_t y)
{
    wni_pool_args halving = a;
    halving.shape.size = halving.shape.stride = 2;
    for (int32_t c = 0; c < a.shape.channels; c += WNI_POOL_LANES)
        if (a.shape.channels - c < WNI_POOL_LANES)
            pool_across(&a, transposed, image, y, c, a.shape.channels - c);
        else if (a.shape.size == 2 && a.shape.stride == 2)
            pool_across(&halving, transposed, image, y, c, WNI_POOL_LANES);
        else
            pool_across(&a, transposed, image, y, c, WNI_POOL_LANES);
}

typedef struct {
    const wni_pool_args *a;
    bool transposed;
    int64_t lines; /* of an image */
} job;

static void run_lines(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    const job *work = arguments;
    (void)machine;
    for (int64_t i = first; i < end; i++)
        pool_line(*work->a, work->transposed, (int32_t)(i / work->lines),
                  (int32_t)(i % work->lines));
}

static void run_job(job work, const wni_machine *machine)
{
    const wni_pool_shape *s = &work.a->shape;
    int64_t grain = wni_grain(16384, (int64_t)s->size * s->width * s->channels);
    wni_parallel_for(machine, s->rows * work.lines, grain, run_lines, &work);
}

static void pool_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_pool_args *a = arguments;
    run_job((job){a, false, a->shape.down}, machine);
}

static void unpool_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_pool_args *a = arguments;
    run_job((job){a, true, wni_ceil_div(a->shape.height, a->shape.stride)}, machine);
}

static const wni_kernel pool_kernel = {"pool", sizeof(wni_pool_args), pool_cpu,
                                       WNI_CUDA(wni_pool_cuda)},
                        unpool_kernel = {"unpool", sizeof(wni_pool_args), unpool_cpu,
                                         WNI_CUDA(wni_unpool_cuda)};

typedef struct {
    wni_pool_shape shape;
    bool transposed;
} settings;

static wn_tensor *launch(const wn_tensor *x, wni_pool_args a, bool transposed)
{
    const wni_pool_shape *s = &a.shape;
    wn_tensor *y = wni_empty(x->object.ctx,
                             transposed ? WN_SHAPE(s->rows, s->height, s->width, s->channels)
                                        : WN_SHAPE(s->rows, s->down, s->across, s->channels),
                             WN_FLOAT32);
    a.from = wni_read(x);
    a.to = wni_write(y);
    if (s->rows)
        wni_launch_declared(x->object.ctx, transposed ? &unpool_kernel : &pool_kernel, &a,
                            WNI_AT(a.from, a.picks), WNI_AT(a.to, a.found), 0);
    return y;
}

static void pool_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads);

static wn_tensor *record(wn_tensor *y, const wn_tensor *x, const wn_tensor *picks, settings own)
{
    return wni_tape_record(y, pool_rule, WN_TENSORS(x, picks), &own, sizeof own);
}

static wn_tensor *linear_pool(const wn_tensor *x, const wn_tensor *picks, settings own)
{
    wni_pool_args a = {.shape = own.shape, .picks = wni_read(picks)};
    return record(launch(x, a, own.transposed), x, picks, own);
}

static void pool_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    settings own;
    memcpy(&own, node->settings, sizeof own);
    grads[0] = linear_pool(grad, node->inputs[1], (settings){own.shape, !own.transposed});
}

static bool fits(const wn_tensor *x, int64_t size, int64_t stride, wni_pool_shape *shape)
{
    wn_context *ctx = x->object.ctx;
    if (!wni_are_images(x))
        return false;
    const int64_t *dims = x->shape.dims;
    *shape = (wni_pool_shape){.rows = (int32_t)dims[0],
                              .height = (int32_t)dims[1],
                              .width = (int32_t)dims[2],
                              .channels = (int32_t)dims[3],
                              .size = (int32_t)size,
                              .stride = (int32_t)stride,
                              .down = (int32_t)wni_count_windows(ctx, dims[1], size, stride, 0)};
    shape->across = (int32_t)wni_count_windows(ctx, dims[2], size, stride, 0);
    return !ctx->status;
}

wn_tensor *wni_max_pool(const wn_tensor *x, int64_t size, int64_t stride, bool relu)
{
    wni_pool_shape s;
    if (!x || !fits(x, size, stride, &s))
        return NULL;
    wn_context *ctx = x->object.ctx;
    wni_begin(ctx);
    wn_shape shape = WN_SHAPE(s.rows, s.down, s.across, s.channels);
    wn_tensor *picks = wni_is_taped(x) ? wni_empty(ctx, shape, WN_INT32) : NULL;
    wni_pool_args a = {.shape = s, .max = true, .relu = relu, .found = wni_write(picks)};
    return wni_end(ctx, record(launch(x, a, false), x, picks, (settings){s, false}));
}

wn_tensor *wni_unhalve(const wn_tensor *grad, const wn_tensor *picks, wn_shape images, bool planar)
{
    const int64_t *dims = images.dims;
    wni_pool_shape shape = {(int32_t)dims[0],
                            (int32_t)dims[1],
                            (int32_t)dims[2],
                            (int32_t)dims[3],
                            .size = 2,
                            .stride = 2,
                            .down = (int32_t)dims[1] / 2,
                            .across = (int32_t)dims[2] / 2,
                            .planar = planar};
    return linear_pool(grad, picks, (settings){shape, true});
}

static int64_t stride_of(int64_t size, const wn_pool_options *options)
{
    return options && options->stride ? options->stride : size;
}

wn_tensor *wn_max_pool(const wn_tensor *images, int64_t size, const wn_pool_options *options)
{
    return WNI_FLOATS(__func__, images)
               ? wni_max_pool(images, size, stride_of(size, options), false)
               : NULL;
}

wn_tensor *wn_average_pool(const wn_tensor *images, int64_t size, const wn_pool_options *options)
{
    wni_pool_shape shape;
    if (!WNI_FLOATS(__func__, images) || !fits(images, size, stride_of(size, options), &shape))
        return NULL;
    return linear_pool(images, NULL, (settings){shape, false});
}

/* Padding is the transpose of pooling single pixels, all but those of a margin. */
wn_tensor *wni_pad_images(const wn_tensor *x, int32_t padding)
{
    const int64_t *dims = x->shape.dims;
    wni_pool_shape shape = {.rows = (int32_t)dims[0],
                            .height = (int32_t)dims[1] + 2 * padding,
                            .width = (int32_t)dims[2] + 2 * padding,
                            .channels = (int32_t)dims[3],
                            .size = 1,
                            .stride = 1,
                            .down = (int32_t)dims[1],
                            .across = (int32_t)dims[2],
                            .margin = padding};
    return launch(x, (wni_pool_args){.shape = shape}, true);
}
