/* What the product's kernels share. They move quads, four neighbours in a row: as one 16-byte
 * access if the matrix is aligned for it, and else one by one. */
#ifndef WNI_QUAD_CUH
#define WNI_QUAD_CUH

#include "ops/matmul/product.h"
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

/* A call, so that an unrolled epilogue does not hold dozens of copies of every activation. */
static __device__ __noinline__ float4 activate(wn_activation activation, float4 x)
{
    return each(x, [=](float v) { return wni_activation_value(activation, v); });
}

/* The epilogue of the tile whose corner is (row, column). Positions count from that corner. Loading
 * what is added to a sum is a step of its own, so that a kernel can have many loads in flight. */
struct tile_writer {
    float *c, *before;
    const float *added;
    int64_t pitch, added_pitch;
    int rows, columns;
    wn_activation activation;
    bool aligned;

    __device__ tile_writer(const wni_product &p, const wni_epilogue &out, int64_t row,
                           int64_t column)
        : c(out.c + row * p.n + column),
          before(out.before ? out.before + row * p.n + column : nullptr),
          added(out.accumulate ? c
                : out.bias     ? out.bias + column
                               : nullptr),
          pitch(p.n), added_pitch(out.accumulate ? p.n : 0), rows(at_most_a_tile(p.m - row)),
          columns(at_most_a_tile(p.n - column)), activation(out.activation),
          aligned(is_aligned(p.n, c, before, added))
    {
    }

    __device__ float4 addend(int i, int j) const
    {
        return load_quad(added + i * added_pitch + j, added && i < rows ? columns - j : 0, aligned);
    }

    __device__ void write(int i, int j, float4 x) const
    {
        int left = i < rows ? columns - j : 0;
        if (activation == WN_RELU) {
            x = each(x, [](float v) { return wni_activation_value(WN_RELU, v); });
        } else if (activation != WN_IDENTITY) {
            if (before)
                store_quad(before + i * pitch + j, left, aligned, x);
            x = activate(activation, x);
        }
        store_quad(c + i * pitch + j, left, aligned, x);
    }
};

/* A slice of k leaves plain sums, and wni_join_slices_cuda applies the epilogue. */
__device__ inline wni_epilogue epilogue_of(const wni_product &p, int slice)
{
    if (p.slices == 1)
        return p.out;
    return {p.partials + slice * p.m * p.n, nullptr, nullptr, WN_IDENTITY, false};
}

#endif
