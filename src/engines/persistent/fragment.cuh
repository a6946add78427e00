/* Fragments, and their order in a tile.
 *
 * A fragment is the 2 x 2 numbers {x y; z w}, and a tile is 8 x 8 fragments. Each half of a tile,
 * 16 x 8 numbers, is operand A of one MMA, or operand B of two. Lane 4 g + q holds its fragment in
 * row g and column q. (The tensor cores take A's rows 2 g and 2 g + 1 for rows g and g + 8, and
 * columns 2 q and 2 q + 1 for k = q and q + 4. That permutes the rows of A and of the result alike,
 * and K in A and B alike, so both cancel.)
 *
 * Memory has the fragments in that order, so a warp loads an operand with one coalesced access.
 * And since they are square, the same copy serves as the transpose: a lane loads the fragment at
 * the mirrored position, and swaps y and z. */
#ifndef WNI_PERSISTENT_FRAGMENT_CUH
#define WNI_PERSISTENT_FRAGMENT_CUH

#include "engines/persistent/ptx.cuh"

using Fragment = float4;

constexpr int TILE_SIDE = WNI_TILE / 2, TILE_SIZE = WNI_TILE_FRAGMENTS; /* in fragments */

__device__ inline Fragment transposed_if(bool wanted, Fragment f)
{
    return {f.x, wanted ? f.z : f.y, wanted ? f.y : f.z, f.w};
}

__device__ inline Fragment precomputed_if(bool wanted, Fragment f)
{
    return wanted ? map4(f, [](float x) { return precomputed(x); }) : f;
}

/* Four bytes as floats. Conversion instructions are slow, so this puts each byte into the low bits
 * of the float 2^23, and subtracts 2^23. */
__device__ inline Fragment unpack_pixels(unsigned pixels)
{
    auto at = [=](unsigned byte) {
        return __uint_as_float(__byte_perm(pixels, 0x4b000000, 0x7650 + byte)) - 8388608.0f;
    };
    return {at(0), at(1), at(2), at(3)};
}

/* Four parameters, with the optimizer's first and second moments of each. */
struct ParameterState {
    float4 values, first, second;

    __device__ void update(const wni_update_rule &rule, wni_step_sizes sizes, float4 grad)
    {
        values = {wni_update(&rule, sizes, values.x, grad.x, &first.x, &second.x),
                  wni_update(&rule, sizes, values.y, grad.y, &first.y, &second.y),
                  wni_update(&rule, sizes, values.z, grad.z, &first.z, &second.z),
                  wni_update(&rule, sizes, values.w, grad.w, &first.w, &second.w)};
    }
};

/* A fragment's position in a matrix, counted in fragments. */
struct Coord {
    unsigned row, column;
};

__device__ inline Coord operator+(Coord a, Coord b)
{
    return {a.row + b.row, a.column + b.column};
}

__device__ inline Coord transposed_if(bool wanted, Coord c)
{
    return wanted ? Coord{c.column, c.row} : c;
}

/* A tile is stored as its left half and then its right half, each in the order of the lanes. */
__device__ inline unsigned index_in_tile(Coord c)
{
    return c.column % TILE_SIDE / 4 * WARP + c.row % TILE_SIDE * 4 + c.column % 4;
}

__device__ inline Coord coord_in_tile(unsigned index)
{
    return {index % WARP / 4, index / WARP * 4 + index % 4};
}

/* Where the fragment is stored that has this index in the tile or, if wanted, in its transpose. */
__device__ inline unsigned stored_index(bool transposed, unsigned index)
{
    return index_in_tile(transposed_if(transposed, coord_in_tile(index)));
}

#endif
