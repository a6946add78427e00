/* Pooling as an op. Once the largest pixels have been picked it is linear, as averaging always is.
 * So its gradient is its transpose, and the gradient of that is pooling again. */
#include "ops/conv/pool.h"
#include "ops/conv/conv.h"
#include "runtime/parallel.h"
#include "tensor/tape.h"

/* A line of windows, or for the transpose of cells, with vectors of channels. */
WNI_POOL_FORMULA void pool_across(const wni_pool_args *a, int32_t image, int32_t y, int32_t first,
                                  int lanes)
{
    const wni_pool_shape *s = &a->shape;
    for (int32_t x = 0; s->transposed && x * s->stride < s->width; x++)
        wni_unpool_cell(a, image, y, x, first, lanes);
    for (int32_t x = 0; !s->transposed && x < s->across; x++)
        wni_pool_window(a, image, y, x, first, lanes);
}

/* As on the GPU, the usual window gets a copy of the formulas in which its loops unroll. */
WNI_VECTORIZED static void pool_line(wni_pool_args a, int32_t image, int32_t y)
{
    wni_pool_args two_by_two = a;
    two_by_two.shape.size = two_by_two.shape.stride = 2;
    for (int32_t c = 0; c < a.shape.channels; c += WNI_POOL_LANES)
        if (a.shape.channels - c < WNI_POOL_LANES)
            pool_across(&a, image, y, c, a.shape.channels - c);
        else if (a.shape.size == 2 && a.shape.stride == 2)
            pool_across(&two_by_two, image, y, c, WNI_POOL_LANES);
        else
            pool_across(&a, image, y, c, WNI_POOL_LANES);
}

static void pool_lines(const void *arguments, const wni_machine *machine, int64_t first,
                       int64_t end)
{
    const wni_pool_args *a = arguments;
    int64_t lines = wni_pool_count(&a->shape, a->shape.height, a->shape.down);
    (void)machine;
    for (int64_t i = first; i < end; i++)
        pool_line(*a, (int32_t)(i / lines), (int32_t)(i % lines));
}

static void pool_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_pool_shape *s = &((const wni_pool_args *)arguments)->shape;
    wni_parallel_for(machine, (int64_t)s->rows * wni_pool_count(s, s->height, s->down),
                     wni_grain(16384, (int64_t)s->size * s->width * s->channels), pool_lines,
                     arguments);
}

static wn_tensor *launch(const wn_tensor *x, wni_pool_args a)
{
    static const wni_kernel kernels[] = {{"pool", sizeof a, pool_cpu, WNI_CUDA(wni_pool_cuda)},
                                         {"unpool", sizeof a, pool_cpu, WNI_CUDA(wni_pool_cuda)}};
    const wni_pool_shape *s = &a.shape;
    wn_tensor *y = wni_empty(x->object.ctx,
                             s->transposed ? WN_SHAPE(s->rows, s->height, s->width, s->channels)
                                           : WN_SHAPE(s->rows, s->down, s->across, s->channels),
                             WN_FLOAT32);
    a.from = wni_read(x);
    a.to = wni_write(y);
    if (s->rows)
        wni_launch_declared(x->object.ctx, &kernels[s->transposed], &a, WNI_AT(a.from, a.picks),
                            WNI_AT(a.to, a.found), 0);
    return y;
}

static void pool_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads);

static wn_tensor *linear_pool(const wn_tensor *x, const wn_tensor *picks, wni_pool_shape s)
{
    wn_tensor *y = launch(x, (wni_pool_args){s, .picks = wni_read(picks)});
    return wni_tape_record(y, pool_rule, WN_TENSORS(x, picks), &s, sizeof s);
}

static void pool_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wni_pool_shape s = *(const wni_pool_shape *)node->settings;
    s.transposed = !s.transposed;
    grads[0] = linear_pool(grad, node->inputs[1], s);
}

/* Records an error if the windows do not fit. */
static wni_pool_shape windows_on(wn_context *ctx, wn_shape images, int64_t size, int64_t stride)
{
    const int64_t *dims = images.dims;
    wni_pool_shape s = {(int32_t)dims[0], (int32_t)dims[1],      (int32_t)dims[2],
                        (int32_t)dims[3], .size = (int32_t)size, .stride = (int32_t)stride};
    s.down = (int32_t)wni_count_windows(ctx, dims[1], size, stride, 0);
    s.across = (int32_t)wni_count_windows(ctx, dims[2], size, stride, 0);
    return s;
}

wn_tensor *wni_max_pool(const wn_tensor *x, int64_t size, int64_t stride, bool relu)
{
    if (!x || !wni_are_images(x))
        return NULL;
    wn_context *ctx = x->object.ctx;
    wni_pool_shape s = windows_on(ctx, x->shape, size, stride);
    wni_begin(ctx);
    wn_shape shape = WN_SHAPE(s.rows, s.down, s.across, s.channels);
    wn_tensor *picks = wni_is_taped(x) ? wni_empty(ctx, shape, WN_INT32) : NULL;
    wn_tensor *y =
        launch(x, (wni_pool_args){s, .max = true, .relu = relu, .found = wni_write(picks)});
    return wni_end(ctx, wni_tape_record(y, pool_rule, WN_TENSORS(x, picks), &s, sizeof s));
}

wn_tensor *wni_max_unpool(const wn_tensor *grad, const wn_tensor *picks, wn_shape images,
                          bool planar)
{
    wni_pool_shape s = windows_on(grad->object.ctx, images, 2, 2);
    s.transposed = true;
    s.planar = planar;
    return linear_pool(grad, picks, s);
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
    wn_context *ctx = WNI_FLOATS(__func__, images);
    if (!ctx || !wni_are_images(images))
        return NULL;
    return linear_pool(images, NULL,
                       windows_on(ctx, images->shape, size, stride_of(size, options)));
}

/* Padding is the transpose of pooling single pixels, all but those of a margin. */
wn_tensor *wni_pad_images(const wn_tensor *x, int32_t padding)
{
    wni_pool_shape s = windows_on(x->object.ctx, x->shape, 1, 1);
    s.transposed = true;
    s.margin = padding;
    s.height += 2 * padding;
    s.width += 2 * padding;
    return launch(x, (wni_pool_args){.shape = s});
}
