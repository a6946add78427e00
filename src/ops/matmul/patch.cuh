/* A warp's patch of c on the tensor cores, from float32 operands in registers. The patch is eight
 * groups of rows by eight of columns. Lane 4 y + x brings row group y of a and column group y of b,
 * at terms 4 x to 4 x + 3, and keeps the sums of row group y and column groups 2 x and 2 x + 1. */
#ifndef WNI_PATCH_CUH
#define WNI_PATCH_CUH

#include "runtime/mma.cuh"

__device__ inline float4 as_float4(const float (&x)[4])
{
    return {x[0], x[1], x[2], x[3]};
}

/* c += a b over 16 terms. A lane brings four of them from two rows of a and from one column of b,
 * and any four will do as long as they are the same in all three. */
__device__ inline void add_tf32(float4 &c, float4 a0, float4 a1, float4 b)
{
    mma_tf32(c, {a0.x, a0.y, a1.x, a1.y}, b.x, b.y);
    mma_tf32(c, {a0.z, a0.w, a1.z, a1.w}, b.z, b.w);
}

__device__ inline float4 multiply_3xtf32(tf32_split a0, tf32_split a1, tf32_split b)
{
    float4 large = {}, small = {};
    add_tf32(small, a0.low, a1.low, b.high);
    add_tf32(large, a0.high, a1.high, b.high);
    add_tf32(small, a0.high, a1.high, b.low);
    return large + small * (1 / TF32_LOW_SCALE);
}

__device__ inline float4 multiply_bf16(float4 a0, float4 a1, float4 b)
{
    float4 c = {};
    uint4 a = {pack_bf16(a0.x, a0.y), pack_bf16(a1.x, a1.y), pack_bf16(a0.z, a0.w),
               pack_bf16(a1.z, a1.w)};
    mma_bf16(c, a, pack_bf16(b.x, b.y), pack_bf16(b.z, b.w));
    return c;
}

/* Adds 16 terms. The tensor cores truncate as they accumulate, so each MMA starts from zero. */
template <bool BF16, int ROWS, int COLUMNS>
__device__ __forceinline__ void add_mma(float (&sums)[ROWS][2 * COLUMNS], const float (&a)[ROWS][4],
                                        const float (&b)[COLUMNS][4])
{
#pragma unroll
    for (int n = 0; n < ROWS / 2 * COLUMNS; n++) {
        int i = n % (ROWS / 2) * 2, j = n / (ROWS / 2);
        float4 a0 = as_float4(a[i]), a1 = as_float4(a[i + 1]), b0 = as_float4(b[j]);
        float4 c = BF16 ? multiply_bf16(a0, a1, b0) /* each line is converted only once */
                        : multiply_3xtf32(split_tf32_scaled(a0), split_tf32_scaled(a1),
                                          split_tf32_scaled(b0));
        sums[i][j] += c.x, sums[i][COLUMNS + j] += c.y;
        sums[i + 1][j] += c.z, sums[i + 1][COLUMNS + j] += c.w;
    }
}

#endif
