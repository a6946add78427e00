/* The implicit GEMM: a matmul whose operands are never laid out as matrices. Element (i, k) of A is
 * at a[offset(i) + offset(k)], so a row of A can be a window of an image and no im2col copy is
 * made. A convolution, both of its gradients and the batched matmul are all this one kernel. */
#ifndef WNI_IMPLICIT_GEMM_H
#define WNI_IMPLICIT_GEMM_H

#include "ops/elementwise/divisor.h"

/* An index that stands for three, such as (image, y, x): the lengths of the last two, and the
 * stride of each. Under 2 x 2 pooling those are of the cells, and the index's two lowest bits are
 * a place in the cell, down and across. */
typedef struct {
    wni_divisor32 middle, inner;
    int32_t strides[3];
    int32_t place_bits, place_strides[2]; /* all zero without pooling */
} wni_nested_axis;

WNI_FORMULA wni_nested_axis wni_axis_of(int32_t middle, int32_t inner, int32_t outer_stride,
                                        int32_t middle_stride, int32_t inner_stride)
{
    wni_nested_axis axis = {wni_divisor32_of(middle),
                            wni_divisor32_of(inner),
                            {outer_stride, middle_stride, inner_stride},
                            0,
                            {0, 0}};
    return axis;
}

WNI_FORMULA wni_nested_axis wni_plain_axis(int32_t stride)
{
    return wni_axis_of(1, 1, stride, stride, stride);
}

WNI_FORMULA int32_t wni_place_offset(const wni_nested_axis *axis, uint32_t index)
{
    return (index & 2 ? axis->place_strides[0] : 0) + (index & 1 ? axis->place_strides[1] : 0);
}

WNI_FORMULA int32_t wni_offset_along(const wni_nested_axis *axis, uint32_t index)
{
    uint32_t outer = index >> axis->place_bits;
    int32_t inner = wni_divmod32(&outer, axis->inner), middle = wni_divmod32(&outer, axis->middle);
    return (int32_t)outer * axis->strides[0] + middle * axis->strides[1] +
           inner * axis->strides[2] + wni_place_offset(axis, index);
}

/* A window's way along one side of an image. */
typedef struct {
    int32_t pixels, size, stride, padding;
    int32_t windows; /* which is the length of the output's side */
} wni_window;

/* What differs from one matmul of a launch to the next. */
typedef struct {
    const float *a, *b;
    float *c;
    int32_t k_first, k_end;
    wni_nested_axis a_depth, b_depth; /* the operands along k */
} wni_gemm_group;

/* `groups` matmuls of c [m, n] = a b + bias. */
typedef struct {
    wni_gemm_group first;
    int32_t m, n, groups;
    wni_nested_axis a_rows;
    int32_t b_stride, c_pitch; /* from a column of b to the next, and from a row of c */
    const float *bias;         /* optional */
    bool relu;
    bool in_fours; /* both operands are made of contiguous runs of 4, at multiples of 4 */
    bool ones;     /* the last row of a is all ones, so that of c is the sums of b's columns */

    /* If a_rows has cells, a row of c is the largest of a cell's four. `found`, optionally, gets
     * their places, as in pool.h. If `plane` is not 0, each image of that many rows of c is
     * transposed. */
    int32_t *found, plane;
    /* Optional, and laid out like b: an element of b counts only at the place in its cell that this
     * names. So the gradient of pooling is not written out. */
    const int32_t *picks;

    /* From group to group: steps of the three addresses; and, for split-K, each one's part of k. */
    int64_t a_step, b_step, c_step;
    int32_t k_part;
    /* If these are set, a group is a pixel of an image, and k is (window y, window x, filter) over
     * just the windows that cover it. So no time goes to the zeros of a transposed convolution. */
    wni_window down, across;
} wni_implicit_gemm;

/* The windows that cover a pixel: the first, their number, and the pixel's place in the first. */
typedef struct {
    int32_t first, count, tap;
} wni_cover;

WNI_FORMULA wni_cover wni_cover_of(const wni_window *w, int32_t pixel)
{
    int32_t at = pixel + w->padding, first = at < w->size ? 0 : at - w->size + w->stride, last = at;
    if (w->stride > 1)
        first /= w->stride, last /= w->stride;
    int32_t count = (last < w->windows ? last + 1 : w->windows) - first;
    wni_cover cover = {first, count, at - first * w->stride}, none = {0, 0, 0};
    return count > 0 ? cover : none;
}

WNI_FORMULA wni_gemm_group wni_group_of(const wni_implicit_gemm *p, int32_t index)
{
    wni_gemm_group g = p->first;
    g.a += index * p->a_step;
    g.b += index * p->b_step;
    g.c += index * p->c_step;
    if (p->k_part) {
        g.k_first = index * p->k_part;
        g.k_end = (int32_t)wni_min(g.k_end, g.k_first + p->k_part);
    } else if (p->across.pixels) {
        wni_cover y = wni_cover_of(&p->down, index / p->across.pixels);
        wni_cover x = wni_cover_of(&p->across, index % p->across.pixels);
        g.a += y.first * g.a_depth.strides[0] + x.first * g.a_depth.strides[1];
        g.b += y.tap * g.b_depth.strides[0] + x.tap * g.b_depth.strides[1];
        g.k_end = y.count * x.count * (int32_t)g.a_depth.inner.value;
        g.a_depth.middle = g.b_depth.middle = wni_divisor32_of(x.count ? x.count : 1);
        /* In each further window, the pixel lies a stride nearer to the start. */
        g.b_depth.strides[0] *= y.count > 1 ? -p->down.stride : 0;
        g.b_depth.strides[1] *= x.count > 1 ? -p->across.stride : 0;
    }
    return g;
}

/* Whether a's neighbours in memory are along k, and not along its rows. */
WNI_FORMULA bool wni_a_along_k(const wni_implicit_gemm *p)
{
    return p->a_rows.strides[2] != 1;
}

/* Where a row of c starts, and how far apart its elements are. */
WNI_FORMULA int32_t wni_row_of_c(const wni_implicit_gemm *p, int32_t row, int32_t *stride)
{
    int32_t pixel = p->plane ? row % p->plane : 0;
    *stride = p->plane ? p->plane : 1;
    return (row - pixel) * p->c_pitch + pixel;
}

/* Offsets are 32 bits wide. */
enum { WNI_MOST_IMPLICIT_ELEMENTS = 1 << 30 };

extern const wni_kernel wni_implicit_gemm_kernel;
WNI_LAUNCHER(wni_implicit_gemm_cuda);

/* ---- The end of a weight's gradient ---- */

/* Adds up split-K's partial sums, [parts, taps * channels + 1, filters], in order. The last row is
 * the bias's gradient, and the rest go to the weight's own order, [filters, channels, taps]. */
typedef struct {
    const float *partials;
    float *weight, *bias; /* the second may be NULL */
    int32_t parts, taps, channels, filters;
    bool adds; /* to what is there */
} wni_filter_sums;

WNI_FORMULA int32_t wni_filter_sum_count(const wni_filter_sums *s)
{
    return (s->taps * s->channels + 1) * s->filters;
}

/* Where a sum goes, or NULL. */
WNI_FORMULA float *wni_filter_sum_at(const wni_filter_sums *s, int32_t index)
{
    int32_t row = index / s->filters, filter = index % s->filters;
    int32_t tap = row / s->channels, channel = row % s->channels;
    return tap < s->taps ? s->weight + ((int64_t)filter * s->channels + channel) * s->taps + tap
           : s->bias     ? s->bias + filter
                         : NULL;
}

extern const wni_kernel wni_filter_sums_kernel;
WNI_LAUNCHER(wni_filter_sums_cuda);

#endif
