/* The engine's numbers come in quads, {x y; z w}: what one lane holds of a tensor core's operand or
 * result. Since they are square, a matrix and its transpose are read from the same copy. */
#ifndef WNI_FUSED_QUAD_CUH
#define WNI_FUSED_QUAD_CUH

#include "engines/persistent/hardware.cuh"

using Quad = float4;

constexpr int SIDE = WNI_UNIT / 2; /* of a unit, in quads */

__device__ inline Quad operator+(Quad a, Quad b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline Quad operator-(Quad a, Quad b)
{
    return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}

__device__ inline Quad operator*(Quad a, Quad b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline Quad operator*(Quad a, float b)
{
    return a * Quad{b, b, b, b};
}

__device__ inline Quad transposed_if(bool wanted, Quad q)
{
    return {q.x, wanted ? q.z : q.y, wanted ? q.y : q.z, q.w};
}

__device__ inline Quad ready_if(bool wanted, Quad q)
{
    return wanted ? Quad{ready(q.x), ready(q.y), ready(q.z), ready(q.w)} : q;
}

/* A byte put at the end of 2^23 is a float without a conversion, which is slow. */
__device__ inline Quad unpack(unsigned pixels)
{
    auto at = [=](unsigned byte) {
        return __uint_as_float(__byte_perm(pixels, 0x4b000000, 0x7650 + byte)) - 8388608.0f;
    };
    return {at(0), at(1), at(2), at(3)};
}

/* A quad of parameters, and of each of its moments. */
struct Kept {
    Quad values, first, second;

    __device__ void update(const wni_update_rule &rule, wni_step_sizes sizes, Quad grad)
    {
        values = {wni_update(&rule, sizes, values.x, grad.x, &first.x, &second.x),
                  wni_update(&rule, sizes, values.y, grad.y, &first.y, &second.y),
                  wni_update(&rule, sizes, values.z, grad.z, &first.z, &second.z),
                  wni_update(&rule, sizes, values.w, grad.w, &first.w, &second.w)};
    }
};

/* A quad's row and column, counted in quads. */
struct Spot {
    unsigned row, column;
};

__device__ inline Spot operator+(Spot a, Spot b)
{
    return {a.row + b.row, a.column + b.column};
}

__device__ inline Spot transposed_if(bool wanted, Spot s)
{
    return wanted ? Spot{s.column, s.row} : s;
}

/* A unit is stored as its left half and then its right, each in the order of a warp's lanes. */
__device__ inline unsigned place_of(Spot s)
{
    return s.column % SIDE / 4 * WARP + s.row % SIDE * 4 + s.column % 4;
}

__device__ inline Spot spot_at(unsigned place)
{
    return {place % WARP / 4, place / WARP * 4 + place % 4};
}

/* Where the quad is stored that belongs at this place of a unit, as the matrix is read. */
__device__ inline unsigned source_of(bool transposed, unsigned place)
{
    return place_of(transposed_if(transposed, spot_at(place)));
}

#endif
