/* Pooling and its transpose, for the CPU and the GPU alike. A formula takes a few neighbouring
 * channels: a vector of them on the CPU, and four or one a thread on the GPU. */
#ifndef WNI_POOL_H
#define WNI_POOL_H

#include <math.h>
#include <string.h>

#include "runtime/kernel.h"

typedef struct {
    int32_t rows, height, width, channels; /* of the images */
    int32_t size, stride, down, across;    /* of the windows, and their numbers */
    int32_t margin;  /* for the transpose: windows' worth of zeros before the first window */
    bool planar;     /* for the transpose: it reads [rows, channels, windows] */
    bool transposed; /* from the windows back to the images */
} wni_pool_shape;

typedef struct {
    wni_pool_shape shape;
    const float *from;
    float *to;
    /* For each window, the place in it of the one pixel that counts, or -1 for none. Without these,
     * all of its pixels count alike. */
    const int32_t *picks;
    bool max, relu; /* take the largest pixel; and only if it is positive */
    int32_t *found; /* optional: where to leave the picks that `max` makes */
} wni_pool_args;

#ifdef __CUDACC__
enum { WNI_POOL_LANES = 4 };
#define WNI_EACH_LANE(c) for (int c = 0; (c) < lanes; (c)++)
#else
enum { WNI_POOL_LANES = 16 };
/* NOLINTNEXTLINE(bugprone-macro-parentheses): c is a name */
#define WNI_EACH_LANE(c) _Pragma("omp simd") for (int c = 0; (c) < lanes; (c)++)
#endif

#define WNI_POOL_FORMULA WNI_FORMULA __attribute__((always_inline))

/* A word for each lane. On a GPU, four are one aligned access. */
WNI_POOL_FORMULA void wni_load_lanes(void *to, const void *from, int lanes)
{
#ifdef __CUDA_ARCH__
    uint4 words = lanes == 4 ? *(const uint4 *)from : uint4{*(const unsigned *)from};
    from = &words;
#endif
    memcpy(to, from, 4 * (size_t)lanes);
}

WNI_POOL_FORMULA void wni_store_lanes(void *to, const void *from, int lanes)
{
#ifdef __CUDA_ARCH__
    uint4 words;
    memcpy(&words, from, 4 * (size_t)lanes);
    lanes == 4 ? void(*(uint4 *)to = words) : void(*(unsigned *)to = words.x);
#else
    memcpy(to, from, 4 * (size_t)lanes);
#endif
}

/* Max pooling, a pixel at a time. NaN wins, and among equals the first. */
WNI_POOL_FORMULA void wni_keep_larger(float value, int32_t place, float *largest, int32_t *pick)
{
    bool wins = (value > *largest) | (value != value);
    *pick = wins ? place : *pick;
    *largest = wins ? value : *largest;
}

/* A ReLU after it leaves no pixel picked if none is positive. */
WNI_POOL_FORMULA void wni_rectify_pick(bool relu, float *largest, int32_t *pick)
{
    bool dead = *largest <= (relu ? 0 : NAN);
    *pick = dead ? -1 : *pick;
    *largest = dead ? 0 : *largest;
}

/* From the images to window (y, x) of one of them. */
WNI_POOL_FORMULA void wni_pool_window(const wni_pool_args *a, int32_t image, int32_t y, int32_t x,
                                      int32_t channel, int lanes)
{
    const wni_pool_shape s = a->shape;
    int32_t at = ((image * s.down + y) * s.across + x) * s.channels + channel;
    int32_t corner = (image * s.height + y * s.stride) * s.width + x * s.stride;
    float values[WNI_POOL_LANES], pixel[WNI_POOL_LANES];
    int32_t picks[WNI_POOL_LANES] = {0};
    WNI_EACH_LANE (c)
        values[c] = a->max ? -INFINITY : 0;
    if (a->picks)
        wni_load_lanes(picks, a->picks + at, lanes);
    bool all = !a->picks, relu = a->relu;
    for (int32_t i = 0, place = 0; i < s.size; i++)
        for (int32_t j = 0; j < s.size; j++, place++) {
            int32_t from = (corner + i * s.width + j) * s.channels + channel;
            wni_load_lanes(pixel, a->from + from, lanes);
            if (a->max)
                WNI_EACH_LANE (c)
                    wni_keep_larger(pixel[c], place, &values[c], &picks[c]);
            else
                WNI_EACH_LANE (c)
                    values[c] += (all | (picks[c] == place)) ? pixel[c] : 0;
        }
    float count = a->max || a->picks ? 1 : (float)(s.size * s.size);
    WNI_EACH_LANE (c) {
        wni_rectify_pick(relu, &values[c], &picks[c]);
        values[c] /= count;
    }
    wni_store_lanes(a->to + at, values, lanes);
    if (a->found)
        wni_store_lanes(a->found + at, picks, lanes);
}

/* The transpose: from the windows to the stride x stride pixels at which window (y, x) starts. Each
 * pixel gathers from the windows that cover it, so nothing is added atomically. */
WNI_POOL_FORMULA void wni_unpool_cell(const wni_pool_args *a, int32_t image, int32_t y, int32_t x,
                                      int32_t channel, int lanes)
{
    const wni_pool_shape s = a->shape;
    float scale = a->picks ? 1 : 1 / (float)(s.size * s.size);
    for (int32_t dy = 0; dy < s.stride && y * s.stride + dy < s.height; dy++)
        for (int32_t dx = 0; dx < s.stride && x * s.stride + dx < s.width; dx++) {
            float sums[WNI_POOL_LANES] = {0};
            for (int32_t i = dy, v = y - s.margin; i < s.size && v >= 0; i += s.stride, v--)
                for (int32_t j = dx, u = x - s.margin; j < s.size && u >= 0; j += s.stride, u--) {
                    if (v >= s.down || u >= s.across)
                        continue;
                    int32_t at = ((image * s.down + v) * s.across + u) * s.channels + channel;
                    int32_t plane = s.down * s.across, picks[WNI_POOL_LANES];
                    float window[WNI_POOL_LANES];
                    if (s.planar)
                        for (int c = 0; c < lanes; c++)
                            window[c] = a->from[(image * s.channels + channel + c) * plane +
                                                v * s.across + u];
                    else
                        wni_load_lanes(window, a->from + at, lanes);
                    if (a->picks) {
                        wni_load_lanes(picks, a->picks + at, lanes);
                        WNI_EACH_LANE (c)
                            window[c] = picks[c] == i * s.size + j ? window[c] : 0;
                    }
                    WNI_EACH_LANE (c)
                        sums[c] += window[c] * scale;
                }
            int32_t pixel = (image * s.height + y * s.stride + dy) * s.width + x * s.stride + dx;
            wni_store_lanes(a->to + (int64_t)pixel * s.channels + channel, sums, lanes);
        }
}

/* The windows along a side, or for the transpose the cells. */
static inline int32_t wni_pool_count(const wni_pool_shape *s, int32_t pixels, int32_t windows)
{
    return s->transposed ? (int32_t)wni_ceil_div(pixels, s->stride) : windows;
}

WNI_LAUNCHER(wni_pool_cuda);

#endif
