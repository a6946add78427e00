/* Distorting images: each pixel of the result looks up where it comes from. That place is an affine
 * map of its own, plus a cubic B-spline through a lattice of random knots. All random numbers are
 * addressed by key, image and knot, so any tile of any image can be made on its own. */
#ifndef WNI_DISTORT_H
#define WNI_DISTORT_H

#include <math.h>

#include "ops/random/claim.h"
#include "warpnet/augment.h"

/* A tile's side, and the most knots along it: one each 2 pixels, and 4 under any pixel. */
enum { WNI_TILE = 32, WNI_KNOTS = WNI_TILE / 2 + 4 };

typedef struct {
    wn_augment_options limits;
    int64_t rows;
    int height, width, channels;
    bool pixels;    /* uint8, else float32 */
    bool draws_key; /* from the context's stream, in place of `key` */
    uint64_t key;
    const void *images;
    void *result;
} wni_distort_args;

typedef struct {
    float x, y;
} wni_point;

typedef struct {
    int64_t image;
    int left, top, width, height;
    int knot_left, knot_top, knots_across, knots_down;
    float knots_per_pixel;
} wni_tile;

/* Where the image's centre comes from, and the steps there for one pixel right and down. */
typedef struct {
    wni_point centre, right, down;
} wni_affine;

WNI_FORMULA uint64_t wni_key_of(wni_bits bits)
{
    return (uint64_t)bits.word[0] << 32 | bits.word[1];
}

WNI_FORMULA float wni_within(float limit, uint32_t word)
{
    return limit * (2 * wni_unit_interval(word) - 1);
}

WNI_FORMULA int64_t wni_tile_count(const wni_distort_args *a)
{
    return a->rows * wni_ceil_div(a->height, WNI_TILE) * wni_ceil_div(a->width, WNI_TILE);
}

WNI_FORMULA wni_tile wni_tile_of(const wni_distort_args *a, int64_t number)
{
    int across = (int)wni_ceil_div(a->width, WNI_TILE);
    int each = across * (int)wni_ceil_div(a->height, WNI_TILE), place = (int)(number % each);
    wni_tile t;
    t.image = number / each;
    t.left = place % across * WNI_TILE;
    t.top = place / across * WNI_TILE;
    t.width = (int)wni_min(WNI_TILE, a->width - t.left);
    t.height = (int)wni_min(WNI_TILE, a->height - t.top);
    t.knots_per_pixel = 1 / a->limits.spacing;
    t.knot_left = (int)((float)t.left * t.knots_per_pixel);
    t.knot_top = (int)((float)t.top * t.knots_per_pixel);
    t.knots_across = (int)((float)(t.left + t.width - 1) * t.knots_per_pixel) - t.knot_left + 4;
    t.knots_down = (int)((float)(t.top + t.height - 1) * t.knots_per_pixel) - t.knot_top + 4;
    return t;
}

WNI_FORMULA wni_affine wni_draw_affine(const wni_distort_args *a, uint64_t key, int64_t image)
{
    const wn_augment_options *o = &a->limits;
    wni_bits first = wni_philox(key, (uint64_t)image, 0),
             more = wni_philox(key, (uint64_t)image, 1);
    float angle = wni_within(o->rotation * (3.14159265f / 180), first.word[0]);
    float c = cosf(angle), s = sinf(angle), shear = wni_within(o->shear, first.word[1]);
    float x = 1 / (1 + wni_within(o->stretch, first.word[2]));
    float y = 1 / (1 + wni_within(o->stretch, first.word[3]));
    wni_affine map = {{(float)(a->width - 1) / 2 + wni_within(o->shift, more.word[0]),
                       (float)(a->height - 1) / 2 + wni_within(o->shift, more.word[1])},
                      {x * c, x * s},
                      {y * (shear * c - s), y * (shear * s + c)}};
    return map;
}

/* Knot i of a tile, row by row. Uniform numbers have an RMS of 1 / sqrt(3) of their limit, and the
 * spline keeps 151 / 315 of that on average. */
WNI_FORMULA wni_point wni_draw_knot(const wni_distort_args *a, uint64_t key, const wni_tile *t,
                                    int i)
{
    int row = t->knot_top + i / t->knots_across, column = t->knot_left + i % t->knots_across;
    wni_bits bits =
        wni_philox(key, (uint64_t)t->image, (uint64_t)(row + 1) << 32 | (uint64_t)column);
    float limit = a->limits.elastic * (1.7320508f * 315 / 151);
    wni_point knot = {wni_within(limit, bits.word[0]), wni_within(limit, bits.word[1])};
    return knot;
}

/* The weights of the four knots under a pixel. Returns the first of them. */
WNI_FORMULA int wni_spline(const wni_tile *t, int pixel, float weights[4])
{
    float place = (float)pixel * t->knots_per_pixel;
    int first = (int)place;
    float f = place - (float)first, g = 1 - f;
    weights[0] = g * g * g * (1.0f / 6);
    weights[1] = 2.0f / 3 + f * f * (f / 2 - 1);
    weights[2] = 2.0f / 3 + g * g * (g / 2 - 1);
    weights[3] = f * f * f * (1.0f / 6);
    return first;
}

/* The spline is taken one axis at a time. First across: its value at column x on a row of knots. */
WNI_FORMULA wni_point wni_spline_across(const wni_tile *t, const wni_point *knots, int row, int x)
{
    float weights[4];
    knots += row * t->knots_across + wni_spline(t, t->left + x, weights) - t->knot_left;
    wni_point sum = {0, 0};
    for (int k = 0; k < 4; k++)
        sum.x += weights[k] * knots[k].x, sum.y += weights[k] * knots[k].y;
    return sum;
}

/* Then down through those values, on top of the affine map: where pixel (x, y) comes from. */
WNI_FORMULA wni_point wni_source(const wni_distort_args *a, const wni_tile *t,
                                 const wni_affine *map, wni_point across[][WNI_TILE], int x, int y)
{
    float u = (float)(t->left + x) - (float)(a->width - 1) / 2, weights[4];
    float v = (float)(t->top + y) - (float)(a->height - 1) / 2;
    wni_point p = {map->centre.x + u * map->right.x + v * map->down.x,
                   map->centre.y + u * map->right.y + v * map->down.y};
    across += wni_spline(t, t->top + y, weights) - t->knot_top;
    for (int k = 0; k < 4; k++)
        p.x += weights[k] * across[k][x].x, p.y += weights[k] * across[k][x].y;
    return p;
}

WNI_FORMULA float wni_clamp(float value, int last)
{
    return value > 0 ? value < (float)last ? value : (float)last : 0;
}

WNI_FORMULA float wni_blend(const wni_distort_args *a, int64_t at, int step, float fraction)
{
    const uint8_t *bytes = (const uint8_t *)a->images + at;
    const float *floats = (const float *)a->images + at;
    float from = a->pixels ? (float)bytes[0] : floats[0];
    return from + fraction * ((a->pixels ? (float)bytes[step] : floats[step]) - from);
}

/* Writes pixel (x, y) of a tile from the four pixels around p. */
WNI_FORMULA void wni_resample(const wni_distort_args *a, const wni_tile *t, int x, int y,
                              wni_point p)
{
    p.x = wni_clamp(p.x, a->width - 1), p.y = wni_clamp(p.y, a->height - 1);
    int column = (int)p.x, row = (int)p.y, line = a->width * a->channels;
    int right = column + 1 < a->width ? a->channels : 0, down = row + 1 < a->height ? line : 0;
    int64_t image = t->image * a->height * line, from = image + (row * line + column * a->channels);
    int64_t to = image + ((t->top + y) * line + (t->left + x) * a->channels);
    for (int c = 0; c < a->channels; c++) {
        float upper = wni_blend(a, from + c, right, p.x - (float)column);
        float lower = wni_blend(a, from + c + down, right, p.x - (float)column);
        float value = upper + (p.y - (float)row) * (lower - upper);
        if (a->pixels)
            ((uint8_t *)a->result)[to + c] = (uint8_t)(value + 0.5f);
        else
            ((float *)a->result)[to + c] = value;
    }
}

WNI_LAUNCHER(wni_distort_cuda);

#endif
