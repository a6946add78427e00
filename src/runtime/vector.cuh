/* Vectors of neighbouring elements, which a thread moves in one access of up to 16 bytes. */
#ifndef WNI_VECTOR_CUH
#define WNI_VECTOR_CUH

#include <string.h>
#include <type_traits>

#include "runtime/kernel.cuh"

/* Like float4, but of any type and width, and with elements that a loop can index. */
template <class T, int Width = 4>
struct alignas(sizeof(T) * Width) vec {
    T at[Width];
};

template <class Vector = float4>
__host__ __device__ inline bool is_aligned(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % sizeof(Vector) == 0;
}

/* Whether every row of these float matrices, all of one width, starts on 16 bytes. */
__device__ inline bool rows_are_aligned(int64_t width, const void *a, const void *b = nullptr,
                                        const void *c = nullptr)
{
    return ((width * sizeof(float)) | uintptr_t(a) | uintptr_t(b) | uintptr_t(c)) % 16 == 0;
}

/* ---- Loads and stores ---- */

/* Four floats of a row that has `left` elements from here on; those past its end read as zero.
 * `aligned` is the answer of rows_are_aligned. */
__device__ inline float4 load_float4(const float *from, int left, bool aligned)
{
    if (aligned)
        return left > 0 ? *reinterpret_cast<const float4 *>(from) : float4{};
    return {left > 0 ? from[0] : 0, left > 1 ? from[1] : 0, left > 2 ? from[2] : 0,
            left > 3 ? from[3] : 0};
}

__device__ inline void store_float4(float *to, int left, bool aligned, float4 x)
{
    const float values[] = {x.x, x.y, x.z, x.w};
    if (aligned && left > 0)
        *reinterpret_cast<float4 *>(to) = x;
    if (!aligned)
        for (int i = 0; i < 4; i++)
            if (i < left)
                to[i] = values[i];
}

/* A vector of 4 or 16 bytes. `streaming` marks its cache line as the first to evict. */
template <class Vector>
__device__ inline Vector load_vector(const Vector *from, bool streaming)
{
    using Bits = std::conditional_t<sizeof(Vector) == 4, int, int4>;
    const Bits *at = reinterpret_cast<const Bits *>(from);
    Bits bits = streaming ? __ldcs(at) : *at;
    Vector value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class Vector>
__device__ inline void store_vector(Vector *to, Vector value, bool streaming)
{
    std::conditional_t<sizeof(Vector) == 4, int, int4> bits;
    memcpy(&bits, &value, sizeof bits);
    if (streaming)
        __stcs(reinterpret_cast<decltype(bits) *>(to), bits);
    else
        *to = value;
}

/* ---- Arithmetic, element by element ---- */

template <class Function>
__device__ inline float4 map4(float4 x, Function f)
{
    return {f(x.x), f(x.y), f(x.z), f(x.w)};
}

__device__ inline float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline float4 operator-(float4 a, float4 b)
{
    return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}

__device__ inline float4 operator*(float4 a, float4 b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline float4 operator*(float4 a, float b)
{
    return a * float4{b, b, b, b};
}

#endif
