/* The tensor cores' warp-wide matrix multiply-accumulate (mma.sync), which needs has.tf32_mma.
 *
 * A matrix is spread over the warp's registers, and a lane's part is called its fragment. Below,
 * the lane is number 4 g + q. Its fragment of the 16 x 8 accumulator c is
 *
 *     {c[g][2q], c[g][2q + 1], c[g + 8][2q], c[g + 8][2q + 1]}
 *
 * The tensor cores truncate as they accumulate, where an FFMA rounds. A long sum therefore drifts
 * towards zero, unless its parts start from zero and are added up in ordinary float32. */
#ifndef WNI_MMA_CUH
#define WNI_MMA_CUH

#include "runtime/vector.cuh"

/* False in code for a GPU without these instructions, where the functions that need them trap. */
#if __CUDA_ARCH__ >= 800
constexpr bool COMPILED_WITH_MMA = true;
#else
constexpr bool COMPILED_WITH_MMA = false;
#endif

/* ---- TF32: a float of which only the top 11 of the 24 significant bits are read ---- */

/* c += a b, for a 16 x 8 and b 8 x 8. The fragment of a is laid out like that of c, and that of b
 * is b[2q][g] and b[2q + 1][g]. (PTX numbers these two terms q and q + 4, but a sum's terms may be
 * numbered in any way that a and b agree on.) */
__device__ inline void mma_tf32(float4 &c, float4 a, float b0, float b1)
{
    if constexpr (COMPILED_WITH_MMA)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
            : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.z)), "r"(__float_as_uint(a.y)),
              "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
    else
        __trap();
}

/* 3xTF32: a float is the sum of two TF32 numbers, and three MMAs then give float32's accuracy:
 * a b = a.high b.high + a.high b.low + a.low b.high. An Inf becomes a NaN. */
struct tf32_split {
    float4 high, low;
};

constexpr unsigned TF32_BITS = ~0x1fffU;

/* Rounds the high part to the nearest, by adding and taking away a much larger number (Veltkamp's
 * splitting). That overflows above 2^114. */
__device__ inline tf32_split split_tf32(float4 x)
{
    float4 high = map4(x, [](float v) { return fmaf(v, -8192, fmaf(v, 8192, v)); });
    return {high, x - high};
}

/* Truncating is cheaper, and leaves a matmul unbiased as long as its other operand is rounded. */
__device__ inline tf32_split split_tf32_truncating(float4 x)
{
    float4 high = map4(x, [](float v) { return __uint_as_float(__float_as_uint(v) & TF32_BITS); });
    return {x, x - high}; /* the tensor cores truncate x themselves */
}

/* For the whole range of float32: x = high + low / TF32_LOW_SCALE. The scale keeps the low part of
 * a tiny value from becoming denormal, where TF32 has too few bits. */
constexpr float TF32_LOW_SCALE = 2048;

__device__ inline tf32_split split_tf32_scaled(float4 x)
{
    float4 high =
        map4(x, [](float v) { return __uint_as_float((__float_as_uint(v) + 0x1000) & TF32_BITS); });
    return {high, (x - high) * TF32_LOW_SCALE};
}

/* ---- bfloat16: two to a register ---- */

/* Rounds to the nearest, ties to even. `first` goes into the low half. */
__device__ inline unsigned pack_bf16(float first, float second)
{
    unsigned pair = 0;
    if constexpr (COMPILED_WITH_MMA)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else
        __trap();
    return pair;
}

__device__ inline float2 unpack_bf16(unsigned pair)
{
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}

/* c += a b, for a 16 x 16 and b 16 x 8. Each register holds two neighbours along k. Those of a
 * start at a[g][2q], a[g + 8][2q], a[g][2q + 8] and a[g + 8][2q + 8]; those of b at b[2q][g] and
 * b[2q + 8][g]. */
__device__ inline void mma_bf16(float4 &c, uint4 a, unsigned b0, unsigned b1)
{
    if constexpr (COMPILED_WITH_MMA)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    else
        __trap();
}

/* Loads four 8 x 8 matrices of 16-bit values from shared memory, one into each register. Lane
 * 8 i + r gives the address (from __cvta_generic_to_shared) of row r of matrix i. The lane receives
 * m[g][2q] and m[g][2q + 1] of each, or if TRANSPOSED m[2q][g] and m[2q + 1][g]. */
template <bool TRANSPOSED>
__device__ inline uint4 ldmatrix(unsigned address)
{
    uint4 m;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address)
                     : "memory");
    return m;
}

#endif
