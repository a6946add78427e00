/* The distributions. Elements 4i to 4i + 3 of a tensor come from draw i of its claim. */
#ifndef WNI_DRAW_H
#define WNI_DRAW_H

#include <math.h>

#include "ops/random/claim.h"

typedef enum { WNI_UNIFORM, WNI_NORMAL, WNI_INTEGERS, WNI_PERMUTATION } wni_distribution;

typedef struct {
    wni_distribution distribution;
    void *result;
    int64_t count;
    uint64_t draws; /* to claim */
    float a, b;     /* low and high, or mean and deviation */
    int32_t low, high;
} wni_draw_arguments;

typedef union {
    float floats[4];
    int32_t ints[4];
} wni_drawn;

/* Box and Muller's transform: two words give two independent normals. */
WNI_FORMULA void wni_normal_pair(uint32_t first, uint32_t second, float *pair)
{
    float radius = sqrtf(-2.0f * logf(((float)first + 0.5f) * (1.0f / 4294967296.0f)));
    float half_turns = 2.0f * wni_unit_interval(second);
#ifdef __CUDA_ARCH__
    sincospif(half_turns, &pair[0], &pair[1]);
#else
    pair[0] = sinf(3.14159265f * half_turns);
    pair[1] = cosf(3.14159265f * half_turns);
#endif
    pair[0] *= radius;
    pair[1] *= radius;
}

WNI_FORMULA wni_drawn wni_draw(const wni_draw_arguments *a, uint64_t seed, uint64_t first,
                               int64_t i)
{
    bool one_key = a->distribution == WNI_PERMUTATION;
    wni_bits bits = wni_philox(seed, 0, first + (one_key ? 0 : (uint64_t)i));
    wni_drawn drawn = {{0}};
    switch (a->distribution) {
    case WNI_UNIFORM:
        for (int j = 0; j < 4; j++) {
            float value = fmaf(wni_unit_interval(bits.word[j]), a->b - a->a, a->a);
            drawn.floats[j] = value < a->b ? value : a->a; /* rounding can reach the high end */
        }
        break;
    case WNI_NORMAL:
        wni_normal_pair(bits.word[0], bits.word[1], &drawn.floats[0]);
        wni_normal_pair(bits.word[2], bits.word[3], &drawn.floats[2]);
        for (int j = 0; j < 4; j++)
            drawn.floats[j] = fmaf(drawn.floats[j], a->b, a->a);
        break;
    case WNI_INTEGERS: {
        /* A fraction of 64 bits, so that no value of even the widest range is noticeably likelier.
         */
        wni_bits more = wni_philox(seed, 0, first + a->draws / 2 + (uint64_t)i);
        uint64_t range = (uint64_t)((int64_t)a->high - a->low);
        for (int j = 0; j < 4; j++)
            drawn.ints[j] =
                (int32_t)(a->low +
                          (int64_t)((bits.word[j] * range + (more.word[j] * range >> 32)) >> 32));
        break;
    }
    default:
        for (int j = 0; j < 4; j++)
            if (4 * i + j < a->count)
                drawn.ints[j] =
                    (int32_t)wni_permute(bits, (uint32_t)a->count, (uint32_t)(4 * i + j));
    }
    return drawn;
}

WNI_LAUNCHER(wni_draw_cuda);

#endif
