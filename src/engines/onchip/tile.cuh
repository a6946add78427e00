/* A warp multiplies a 16 x 16 tile of matrices in shared memory, at float32 accuracy: by 3xTF32 on
 * the tensor cores, or where there are none by FFMA.
 *
 * Call the rows of a and the columns of b "lines", so that both operands are 16 lines of some depth
 * k. Training needs each matrix both ways: K-major, where a line is contiguous, and transposed.
 * Either way a lane loads a 2 x 2 square, as two float2s. Lines may be dealt to the lanes in any
 * order, and this one leaves each lane with two rows of four neighbouring columns of the result.
 * If every stride is an odd multiple of 4, no load or store has a bank conflict. */
#ifndef WNI_ONCHIP_TILE_CUH
#define WNI_ONCHIP_TILE_CUH

#include "runtime/mma.cuh"

constexpr int TILE = 16;

/* The same value, but one that the compiler has to keep in a register, and cannot work out afresh.
 */
__device__ inline int pinned(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

template <class T>
__device__ inline T *pinned(T *shared)
{
    return static_cast<T *>(
        __cvta_shared_to_generic(unsigned(pinned(__cvta_generic_to_shared(shared)))));
}

/* The first of this lane's two rows. Swapping two bits spreads the stores over the banks. */
__device__ inline int tile_row()
{
    int g = threadIdx.x % WARP / 4;
    return 2 * ((g & 4) | (g & 1) << 1 | (g & 2) >> 1);
}

/* The first of its four columns. */
__device__ inline int tile_column()
{
    return threadIdx.x % 4 * 4;
}

/* A lane's view of an operand. */
template <bool K_MAJOR>
struct operand {
    const float *own; /* its first square */
    int stride;

    /* From a tile's start to there. Four lanes share the depth on the tensor cores. */
    __device__ static int offset(int line, int stride)
    {
        int k = COMPILED_WITH_MMA ? threadIdx.x % 4 * 2 : 0;
        return K_MAJOR ? line * stride + k : k * stride + line;
    }

    __device__ static int offset_in_a(int stride)
    {
        return offset(tile_row(), stride);
    }

    __device__ static int offset_in_b(int stride)
    {
        return offset(COMPILED_WITH_MMA ? threadIdx.x % WARP / 4 * 2 : tile_column(), stride);
    }

    /* {(line, k), (line, k + 1), (line + 1, k), (line + 1, k + 1)}, counted from its first. */
    __device__ float4 square(int line, int k) const
    {
        const float *at = own + (K_MAJOR ? line * stride + k : k * stride + line);
        float2 near = *reinterpret_cast<const float2 *>(at);
        float2 far = *reinterpret_cast<const float2 *>(at + stride);
        return K_MAJOR ? float4{near.x, near.y, far.x, far.y}
                       : float4{near.x, far.x, near.y, far.y};
    }

    __device__ void advance(int k)
    {
        own += K_MAJOR ? k : k * stride;
    }
};

using k_major = operand<true>;
using transposed = operand<false>;

struct tile {
    float4 rows[2];
    float2 sums; /* of those two lines of a, or a share of them; see line_sums */
};

/* Truncating leaves the high part where it was loaded, which is the cheaper split if the MMA wants
 * it in those registers. If it has to be moved anyway, rounding costs no more, and is unbiased. */
template <bool IN_PLACE>
__device__ inline tf32_split split_square(float4 x)
{
    return IN_PLACE ? split_tf32_truncating(x) : split_tf32(x);
}

/* `depth` is a multiple of AT_ONCE, which is one of 8, and is not 0. */
template <int AT_ONCE, bool A_K_MAJOR, bool B_K_MAJOR>
__device__ __forceinline__ tile multiply(operand<A_K_MAJOR> a, operand<B_K_MAJOR> b, int depth)
{
    /* Two 16 x 8 halves: the tile's even columns, and its odd ones. */
    float4 even = {}, odd = {}, even_low = {}, odd_low = {};
    float2 sums = {};
#pragma unroll 1
    do {
        if constexpr (COMPILED_WITH_MMA) {
#pragma unroll
            for (int k = 0; k < AT_ONCE; k += 8) {
                float4 square = a.square(0, k);
                tf32_split x = split_square<!A_K_MAJOR>(square);
                tf32_split y = split_square<B_K_MAJOR>(b.square(0, k));
                mma_tf32(even_low, x.low, y.high.x, y.high.y);
                mma_tf32(odd_low, x.low, y.high.z, y.high.w);
                mma_tf32(even, x.high, y.high.x, y.high.y);
                mma_tf32(odd, x.high, y.high.z, y.high.w);
                mma_tf32(even_low, x.high, y.low.x, y.low.y);
                mma_tf32(odd_low, x.high, y.low.z, y.low.w);
                sums = {sums.x + (square.x + square.y), sums.y + (square.z + square.w)};
            }
        } else {
#pragma unroll 4
            for (int k = 0; k < AT_ONCE; k += 2) {
                float4 x = a.square(0, k), left = b.square(0, k), right = b.square(2, k);
                float4 now = {x.x, x.x, x.z, x.z}, next = {x.y, x.y, x.w, x.w};
                even = even + now * float4{left.x, right.x, left.x, right.x} +
                       next * float4{left.y, right.y, left.y, right.y};
                odd = odd + now * float4{left.z, right.z, left.z, right.z} +
                      next * float4{left.w, right.w, left.w, right.w};
                sums = {sums.x + (x.x + x.y), sums.y + (x.z + x.w)};
            }
        }
        a.advance(AT_ONCE);
        b.advance(AT_ONCE);
    } while ((depth -= AT_ONCE) > 0);
    even = even + even_low;
    odd = odd + odd_low;
    return {{{even.x, odd.x, even.y, odd.y}, {even.z, odd.z, even.w, odd.w}}, sums};
}

/* The sum along k of this lane's first line of a in even lanes, and of its second in odd ones. */
__device__ inline float line_sums(const tile &t)
{
    bool second = threadIdx.x % 2;
    float own = second ? t.sums.y : t.sums.x;
    if constexpr (COMPILED_WITH_MMA) {
        own += __shfl_xor_sync(ALL_LANES, second ? t.sums.x : t.sums.y, 1);
        own += __shfl_xor_sync(ALL_LANES, own, 2);
    }
    return own;
}

#endif
