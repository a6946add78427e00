/* What the product's kernels share. They move quads, four neighbours in a row: as one 16-byte
 * access if the matrix is aligned for it, and else one by one. */
#ifndef WNI_QUAD_CUH
#define WNI_QUAD_CUH

#include "ops/matmul/gemm.h"
#include "runtime/kernel.cuh"

__device__ inline bool is_aligned(int64_t width, const void *a, const void *b = nullptr,
                                  const void *c = nullptr)
{
    return ((width * sizeof(float)) | uintptr_t(a) | uintptr_t(b) | uintptr_t(c)) % 16 == 0;
}

/* `left` is how many elements the row has from here on. Those that it lacks read as zero. */
__device__ inline float4 load_quad(const float *from, int left, bool aligned)
{
    if (aligned)
        return left > 0 ? *reinterpret_cast<const float4 *>(from) : float4{};
    return {left > 0 ? from[0] : 0, left > 1 ? from[1] : 0, left > 2 ? from[2] : 0,
            left > 3 ? from[3] : 0};
}

__device__ inline void store_quad(float *to, int left, bool aligned, float4 x)
{
    const float values[] = {x.x, x.y, x.z, x.w};
    if (aligned && left > 0)
        *reinterpret_cast<float4 *>(to) = x;
    if (!aligned)
        for (int i = 0; i < 4; i++)
            if (i < left)
                to[i] = values[i];
}

template <class Function>
__device__ inline float4 each(float4 x, Function f)
{
    return {f(x.x), f(x.y), f(x.z), f(x.w)};
}

__device__ inline float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/* A count of what is left, cut down to an int: no tile is larger than this. */
__device__ inline int at_most_a_tile(int64_t left)
{
    return static_cast<int>(wni_min(left, 1 << 16));
}

__device__ inline float4 through(wn_activation activation, float4 grad, float4 x, float4 y)
{
    return {wni_through(activation, grad.x, x.x, y.x), wni_through(activation, grad.y, x.y, y.y),
            wni_through(activation, grad.z, x.z, y.z), wni_through(activation, grad.w, x.w, y.w)};
}

/* What an activation makes of a sum and its addend, or backwards of a sum and its gate. */
__device__ inline float4 finish(wn_activation activation, bool backwards, float4 sum, float4 other)
{
    auto value = [=](float x) { return wni_activation_value(activation, x); };
    return backwards ? through(activation, sum, {}, other) : each(sum + other, value);
}

/* A call, so that an unrolled epilogue does not hold dozens of copies of every activation. */
static __device__ __noinline__ float4 finish_any(wn_activation activation, bool backwards,
                                                 float4 sum, float4 other)
{
    return finish(activation, backwards, sum, other);
}

/* The epilogue of the tile whose corner is (row, column). Positions count from that corner. Loading
 * what is added to a sum is a step of its own, so that a kernel can have many loads in flight. */
struct tile_writer {
    float *c, *before;
    const float *added;
    int64_t pitch, added_pitch;
    int rows, columns;
    wn_activation activation;
    bool gated, aligned;
    bool plain; /* the common case, for which a kernel has a short copy of its epilogue */

    __device__ tile_writer(const wni_gemm &p, const wni_epilogue &out, int64_t row, int64_t column)
        : c(out.c + row * p.n + column),
          before(out.before ? out.before + row * p.n + column : nullptr),
          added(out.gate         ? out.gate + row * p.n + column
                : out.accumulate ? c
                : out.bias       ? out.bias + column
                                 : nullptr),
          pitch(p.n), added_pitch(out.gate || out.accumulate ? p.n : 0),
          rows(at_most_a_tile(p.m - row)), columns(at_most_a_tile(p.n - column)),
          activation(out.activation), gated(out.gate), aligned(is_aligned(p.n, c, before, added)),
          plain(aligned && (activation == WN_IDENTITY || activation == WN_RELU))
    {
    }

    template <bool PLAIN>
    __device__ float4 addend(int i, int j) const
    {
        return load_quad(added + i * added_pitch + j, added && i < rows ? columns - j : 0,
                         PLAIN || aligned);
    }

    template <bool PLAIN, bool GATES = true>
    __device__ void write(int i, int j, float4 sum, float4 other) const
    {
        int left = i < rows ? columns - j : 0;
        if (!PLAIN && before)
            store_quad(before + i * pitch + j, left, aligned, sum + other);
        float4 x = activation == WN_IDENTITY        ? sum + other
                   : PLAIN || activation == WN_RELU ? finish(WN_RELU, GATES && gated, sum, other)
                                                    : finish_any(activation, gated, sum, other);
        store_quad(c + i * pitch + j, left, PLAIN || aligned, x);
    }
};

/* A slice of k leaves plain sums, and wni_join_slices_cuda applies the epilogue. */
__device__ inline wni_epilogue epilogue_of(const wni_gemm &p, int slice)
{
    if (p.slices == 1)
        return p.out;
    return {p.partials + slice * p.m * p.n, nullptr, nullptr, nullptr, WN_IDENTITY, false};
}

#endif
