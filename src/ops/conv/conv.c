/* Convolution as an op.
 *
 * The sum of y times conv(x, w) is linear in each of x, w and y. Its gradient by y is the
 * convolution, and those by x and w are the convolution's own gradients. So there are three ops,
 * each of which makes one tensor from the other two, and one rule serves them all, at any order. */
#include <string.h>

#include "ops/conv/conv.h"
#include "ops/conv/implicit_gemm.h"
#include "ops/elementwise/map.h"
#include "tensor/tape.h"

/* The inputs of a node. The last two are kept for the rule: x as the kernel reads it, and the picks
 * of a pooling in the same launch. */
enum { X, W, Y, BIAS, PADDED, PICKS, INPUTS };

typedef struct {
    wni_window down, across;
    int32_t rows, channels, filters;
    uint8_t makes; /* X, W or Y */
    wni_conv_tail tail;
} conv;

_Static_assert(sizeof(conv) <= WNI_SETTINGS_BYTES, "a node holds it");

static int32_t taps_of(const conv *c)
{
    return c->down.size * c->across.size;
}

static int32_t padded(const wni_window *w)
{
    return w->pixels + 2 * w->padding;
}

static wn_shape shape_of(const conv *c, int role)
{
    return role == X   ? WN_SHAPE(c->rows, c->down.pixels, c->across.pixels, c->channels)
           : role == W ? WN_SHAPE(c->filters, c->channels, c->down.size, c->across.size)
                       : WN_SHAPE(c->rows, c->down.windows, c->across.windows, c->filters);
}

static wn_shape pooled_shape(const conv *c)
{
    return WN_SHAPE(c->rows, c->down.windows / 2, c->across.windows / 2, c->filters);
}

/* ---- The operands of the implicit GEMM ---- */

static void pad(const conv *c, const wn_tensor **in)
{
    if (c->makes != X && !in[PADDED] && c->down.padding)
        in[PADDED] = wni_pad_images(in[X], c->down.padding);
}

/* Rows of a convolution's matmul. Pooling leaves out the last line of an odd side. */
static int32_t windows_of(const conv *c)
{
    int32_t whole = c->tail.max_pool ? ~1 : ~0;
    return c->rows * (c->down.windows & whole) * (c->across.windows & whole);
}

/* The padded images as a matrix: (image, y, x) of a window by (y, x, channel) within it. */
static wni_nested_axis window_axis(const conv *c)
{
    /* The stride of a lone window could overflow. */
    int32_t line = padded(&c->across) * c->channels, cell = c->tail.max_pool ? 2 : 1;
    int32_t down = (c->down.windows > 1 ? c->down.stride : 0) * line;
    int32_t across = (c->across.windows > 1 ? c->across.stride : 0) * c->channels;
    wni_nested_axis axis = wni_axis_of(c->down.windows / cell, c->across.windows / cell,
                                       padded(&c->down) * line, cell * down, cell * across);
    if (c->tail.max_pool)
        axis.place_bits = 2, axis.place_strides[0] = down, axis.place_strides[1] = across;
    return axis;
}

static wni_nested_axis tap_axis(const conv *c)
{
    return wni_axis_of(c->across.size, c->channels, padded(&c->across) * c->channels, c->channels,
                       1);
}

/* Images have their channels together, and PyTorch's weights their taps. So that loads coalesce,
 * the matmuls read a copy of the weight that has the taps first: [taps, channels, filters] for y,
 * and [taps, filters, channels] for x. With one tap the weight serves as it is. */
static const float *read_by_tap(const conv *c, const wn_tensor *weight)
{
    int64_t middle = c->makes == Y ? c->channels : 1;
    wn_shape shape = WN_SHAPE(weight->count / middle / taps_of(c), middle, taps_of(c));
    return wni_read(taps_of(c) > 1 ? wn_transpose(wni_view(weight, shape, 0), 0, 2) : weight);
}

/* ---- The three launches ---- */

static void launch(wn_context *ctx, const conv *c, wni_implicit_gemm p)
{
    p.in_fours = c->channels % 4 == 0 && c->filters % 4 == 0 && !p.picks;
    wni_launch_declared(ctx, &wni_implicit_gemm_kernel, &p,
                        WNI_AT(p.first.a, p.first.b, p.bias, p.picks), WNI_AT(p.first.c, p.found),
                        0);
}

static void convolve(const conv *c, const wn_tensor **in, wn_tensor *y, wn_tensor *picks)
{
    const float *w = read_by_tap(c, in[W]);
    const float *x = wni_read(in[PADDED] ? in[PADDED] : in[X]);
    wni_implicit_gemm p = {.first = {x, w, wni_write(y), 0, taps_of(c) * c->channels, tap_axis(c),
                                     wni_plain_axis(taps_of(c) > 1 ? c->filters : 1)},
                           .m = windows_of(c),
                           .n = c->filters,
                           .groups = 1,
                           .a_rows = window_axis(c),
                           .b_stride = taps_of(c) > 1 ? 1 : c->channels,
                           .c_pitch = c->filters,
                           .bias = wni_read(in[BIAS]),
                           .relu = c->tail.relu,
                           .found = wni_write(picks),
                           .plane = c->tail.planar ? (int32_t)y->shape.dims[2] : 0};
    launch(y->object.ctx, c, p);
}

/* A matmul for each pixel, over all images. */
static void convolve_transposed(const conv *c, const wn_tensor **in, wn_tensor *x)
{
    const float *w = read_by_tap(c, in[W]);
    int32_t tap = c->filters * c->channels;
    int32_t line = c->across.windows * c->filters, pixels = c->down.pixels * c->across.pixels;
    wni_implicit_gemm p = {
        .first = {wni_read(in[Y]), w, wni_write(x), 0, taps_of(c) * c->filters,
                  wni_axis_of(1, c->filters, line, c->filters, 1),
                  wni_axis_of(1, c->filters, c->across.size * tap, tap, c->channels)},
        .m = c->rows,
        .n = c->channels,
        .groups = pixels,
        .a_rows = wni_plain_axis(c->down.windows * line),
        .b_stride = 1,
        .c_pitch = pixels * c->channels,
        .c_step = c->channels,
        .down = c->down,
        .across = c->across};
    launch(x->object.ctx, c, p);
}

/* The weight's gradient has few elements, each a sum over all windows, so it needs split-K. The
 * parts do not depend on the CPU's threads, and so neither do the bits. */
static int32_t part_length(const wn_context *ctx, int32_t m, int32_t n, int32_t k)
{
    int64_t tiles = wni_ceil_div(m, 32) * wni_ceil_div(n, 32);
    int64_t parts = wni_on_gpu(ctx) ? 2 * (int64_t)ctx->device->machine.multiprocessors / tiles
                                    : wni_min(16, 256 / tiles);
    return (int32_t)(128 * wni_max(1, wni_ceil_div(k, 128 * wni_max(1, parts))));
}

/* Stores the gradients of the weight and, optionally, of the bias, or adds to them. Under
 * pooling, y has a value for each cell. */
static void correlate(const conv *c, const wn_tensor **in, wn_tensor *weight, wn_tensor *bias,
                      bool adds)
{
    wn_context *ctx = in[Y]->object.ctx;
    int32_t m = taps_of(c) * c->channels + 1, k = windows_of(c);
    int32_t length = part_length(ctx, m, c->filters, k);
    int32_t parts = (int32_t)wni_max(1, wni_ceil_div(k, length));
    wn_tensor *partials = wni_empty(ctx, WN_SHAPE(parts, m, c->filters), WN_FLOAT32);
    const float *x = wni_read(in[PADDED] ? in[PADDED] : in[X]);
    wni_implicit_gemm p = {.first = {x, wni_read(in[Y]), wni_write(partials), 0, k, window_axis(c),
                                     wni_plain_axis(c->filters)},
                           .m = m,
                           .n = c->filters,
                           .groups = parts,
                           .a_rows = tap_axis(c),
                           .b_stride = 1,
                           .c_pitch = c->filters,
                           .ones = true,
                           .c_step = (int64_t)m * c->filters,
                           .k_part = length};
    if (c->tail.max_pool)
        p.picks = wni_read(in[PICKS]), p.first.b_depth.place_bits = 2;
    launch(ctx, c, p);
    wni_filter_sums s = {wni_read(partials), wni_write(weight), wni_write(bias), parts,
                         taps_of(c),         c->channels,       c->filters,      adds};
    wni_launch_declared(ctx, &wni_filter_sums_kernel, &s, WNI_AT(s.partials),
                        WNI_AT(s.weight, s.bias), 0);
}

/* ---- The ops ---- */

static void conv_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads);

static wn_tensor *make(wn_context *ctx, conv c, const wn_tensor *const *operands)
{
    const wn_tensor *in[INPUTS];
    memcpy(in, operands, sizeof in);
    in[c.makes] = NULL;
    in[PADDED] = c.makes == X ? NULL : in[PADDED];
    wni_begin(ctx);
    pad(&c, in);
    wn_shape shape = c.tail.max_pool ? pooled_shape(&c) : shape_of(&c, c.makes);
    bool taped = wni_is_taped(in[X]) || wni_is_taped(in[W]) || wni_is_taped(in[BIAS]);
    wn_tensor *picks = c.tail.max_pool && taped ? wni_empty(ctx, shape, WN_INT32) : NULL;
    in[PICKS] = picks;
    if (c.tail.planar)
        shape = WN_SHAPE(c.rows, c.filters, shape.dims[1] * shape.dims[2]);
    wn_tensor *result = wni_empty(ctx, shape, WN_FLOAT32);
    if (result && c.makes == W)
        correlate(&c, in, result, NULL, false);
    else if (result && c.rows && c.makes == Y)
        convolve(&c, in, result, picks);
    else if (result && c.rows)
        convolve_transposed(&c, in, result);
    wn_tensors inputs = {INPUTS, (wn_tensor *const *)in};
    return wni_end(ctx, wni_tape_record(result, conv_rule, inputs, &c, sizeof c));
}

static void conv_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    conv c = *(const conv *)node->settings;
    const wn_tensor *in[INPUTS];
    memcpy(in, node->inputs, sizeof in);
    /* A layer's two gradients are collected in one launch. */
    wn_tensor *weight = wni_wants(node, W) ? wni_leaf_grad(node, W) : NULL;
    wn_tensor *bias = weight && wni_wants(node, BIAS) ? wni_leaf_grad(node, BIAS) : NULL;
    /* If that is all, as in a first layer, it takes the pooled gradient as it is. */
    bool pooled =
        c.tail.max_pool && weight && (bias || !wni_wants(node, BIAS)) && !wni_wants(node, X);
    /* A GPU saves a launch by reading a planar one in place, where a CPU would lose its vectors. */
    bool planar = c.tail.planar && !pooled && !node->ctx->differentiating && wni_on_gpu(node->ctx);
    if (c.tail.planar && !planar)
        grad = wn_reshape(wn_transpose(grad, 1, 2), pooled_shape(&c));
    if (grad && c.tail.max_pool && !pooled)
        grad = wni_max_unpool(grad, in[PICKS], shape_of(&c, Y), planar);
    else if (c.tail.relu && !c.tail.max_pool)
        grad = wni_activation_backward(grad, NULL, node->output, WN_RELU);
    if (!grad)
        return;
    in[c.makes] = grad;
    in[BIAS] = NULL;
    c.tail = (wni_conv_tail){.max_pool = pooled};
    for (c.makes = X; c.makes <= Y; c.makes++)
        if (c.makes == W && weight) {
            pad(&c, in);
            correlate(&c, in, weight, bias, true);
        } else if (wni_wants(node, c.makes)) {
            grads[c.makes] = make(node->ctx, c, in);
        }
    if (!bias && wni_wants(node, BIAS))
        grads[BIAS] = wn_reshape(grad, WN_SHAPE(grad->count / c.filters, c.filters));
}

static bool fits(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias)
{
    wn_context *ctx = x->object.ctx;
    if (!wni_are_images(x))
        return false;
    const wn_shape *w = &weight->shape;
    if (w->rank != 4 || !weight->count || w->dims[1] != x->shape.dims[3])
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "a weight of %s, as [filters, channels, height, width], does not fit images of "
                 "%s, as [rows, height, width, channels]",
                 wni_show(w).text, wni_show(&x->shape).text);
    else if (bias && !wni_same_shape(&bias->shape, &WN_SHAPE(w->dims[0])))
        wni_fail(ctx, WN_ERROR_SHAPE, "a bias of shape %s does not fit a weight of %s",
                 wni_show(&bias->shape).text, wni_show(w).text);
    return wni_fits_offsets(ctx, *w);
}

wn_tensor *wni_conv2d(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias,
                      wn_conv_options o, wni_conv_tail tail)
{
    if (!x || !fits(x, weight, bias))
        return NULL;
    wn_context *ctx = x->object.ctx;
    conv c = {.rows = (int32_t)x->shape.dims[0],
              .channels = (int32_t)x->shape.dims[3],
              .filters = (int32_t)weight->shape.dims[0],
              .makes = Y,
              .tail = tail};
    for (int axis = 1; axis <= 2; axis++) {
        int64_t pixels = x->shape.dims[axis], size = weight->shape.dims[axis + 1];
        *(axis == 1 ? &c.down : &c.across) =
            (wni_window){(int32_t)pixels, (int32_t)size, (int32_t)o.stride, (int32_t)o.padding,
                         (int32_t)wni_count_windows(ctx, pixels, size, o.stride, o.padding)};
    }
    if (ctx->status || !wni_fits_offsets(ctx, shape_of(&c, Y)) ||
        !wni_fits_offsets(ctx, WN_SHAPE(c.rows, padded(&c.down), padded(&c.across), c.channels)))
        return NULL;
    return make(ctx, c, (const wn_tensor *[INPUTS]){[X] = x, [W] = weight, [BIAS] = bias});
}

wn_tensor *wn_conv2d(const wn_tensor *images, const wn_tensor *weight, const wn_tensor *bias,
                     const wn_conv_options *options)
{
    wn_conv_options o = options ? *options : (wn_conv_options){0};
    o.stride = o.stride ? o.stride : 1;
    return WNI_FLOATS(__func__, images, weight, bias ? bias : weight)
               ? wni_conv2d(images, weight, bias, o, (wni_conv_tail){0})
               : NULL;
}
