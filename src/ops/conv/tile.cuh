/* What the implicit GEMM's kernel shares with the two ways in which a warp can multiply. */
#ifndef WNI_CONV_TILE_CUH
#define WNI_CONV_TILE_CUH

#include "runtime/vector.cuh"

constexpr int TILE_ROWS = 32;
constexpr int STEP = 16;         /* terms of k that a warp takes at a time */
constexpr int32_t ALL_ONES = -1; /* in place of a row's offset */

static __device__ inline int own_lane()
{
    return threadIdx.x % WARP;
}

#endif
