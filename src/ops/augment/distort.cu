/* A warp makes a tile of 32 x 32 pixels, which for small images is all of one. Its lanes draw the
 * tile's knots together; then each owns a column and walks down it, so that the warp writes whole
 * rows. Warps share nothing, so there is no barrier for the block. */
#include "ops/augment/distort.h"
#include "runtime/kernel.cuh"

constexpr int WARPS = 4;
static_assert(WNI_TILE == WARP);

static __global__ void distort_images(const __grid_constant__ wni_distort_args a, wni_state *state)
{
    __shared__ wni_point all_knots[WARPS][WNI_KNOTS * WNI_KNOTS];
    __shared__ wni_point all_across[WARPS][WNI_KNOTS][WNI_TILE];
    auto knots = all_knots[threadIdx.x / WARP];
    auto across = all_across[threadIdx.x / WARP];
    int x = threadIdx.x % WARP;
    uint64_t key =
        a.draws_key ? wni_key_of(wni_philox(state->seed, 0, wni_claim(state, 1))) : a.key;
    for (int64_t i = grid_thread() / WARP; i < wni_tile_count(&a); i += grid_threads() / WARP) {
        wni_tile t = wni_tile_of(&a, i);
        for (int k = x; k < t.knots_across * t.knots_down; k += WARP)
            knots[k] = wni_draw_knot(&a, key, &t, k);
        __syncwarp();
        if (x < t.width) {
            wni_affine map = wni_draw_affine(&a, key, t.image);
            for (int row = 0; row < t.knots_down; row++)
                across[row][x] = wni_spline_across(&t, knots, row, x);
#pragma unroll 4
            for (int y = 0; y < t.height; y++)
                wni_resample(&a, &t, x, y, wni_source(&a, &t, &map, across, x, y));
        }
        __syncwarp();
    }
}

WNI_LAUNCHER(wni_distort_cuda)
{
    auto &a = *static_cast<const wni_distort_args *>(arguments);
    unsigned blocks = wni_min(blocks_for(wni_tile_count(&a), WARPS), 24 * machine->multiprocessors);
    distort_images<<<blocks, WARPS * WARP, 0, stream_of(machine)>>>(a, machine->state);
}
