/* A warp takes a row, so its sums need only shuffles. The row is read three times, the last two
 * from the cache. */
#include "nn/layer_norm.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 128;

static __global__ void normalise_rows(const __grid_constant__ wni_norm_args a)
{
    pdl_wait_and_trigger();
    for (int64_t row = grid_thread() / WARP; row < a.rows; row += grid_threads() / WARP)
        wni_norm_row(&a, row, threadIdx.x % WARP, WARP);
}

WNI_LAUNCHER(wni_norm_cuda)
{
    auto &a = *static_cast<const wni_norm_args *>(arguments);
    launch_dependent(normalise_rows, blocks_for(a.rows, THREADS / WARP), THREADS, 0, a, machine);
}
