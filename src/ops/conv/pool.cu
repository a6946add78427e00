/* A thread takes one channel of one window, so a warp reads and writes neighbouring addresses. */
#include "ops/conv/pool.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 256;

/* SIZE, if not 0, is both the size and the stride. As constants they unroll the formula's loops,
 * which lets all of a window's loads be in flight together. */
template <bool TRANSPOSED, int SIZE>
static __global__ void pool(wni_pool_args a, unsigned down, unsigned across)
{
    if (SIZE)
        a.shape.size = a.shape.stride = SIZE;
    unsigned index = blockIdx.x * THREADS + threadIdx.x, channels = a.shape.channels;
    unsigned window = index / channels, line = window / across, image = line / down;
    pdl_wait_and_trigger();
    if (image >= unsigned(a.shape.rows))
        return;
    if (TRANSPOSED)
        wni_unpool_cell(&a, image, line % down, window % across, index % channels, 1);
    else
        wni_pool_window(&a, image, line % down, window % across, index % channels, 1);
}

template <bool TRANSPOSED>
static void launch(const wni_pool_args &a, int64_t down, int64_t across, const wni_machine *machine)
{
    bool halves = a.shape.size == 2 && a.shape.stride == 2;
    launch_dependent(halves ? pool<TRANSPOSED, 2> : pool<TRANSPOSED, 0>,
                     blocks_for(a.shape.rows * down * across * a.shape.channels, THREADS), THREADS,
                     0, a, machine, unsigned(down), unsigned(across));
}

WNI_LAUNCHER(wni_pool_cuda)
{
    auto &a = *static_cast<const wni_pool_args *>(arguments);
    launch<false>(a, a.shape.down, a.shape.across, machine);
}

WNI_LAUNCHER(wni_unpool_cuda)
{
    auto &a = *static_cast<const wni_pool_args *>(arguments);
    launch<true>(a, wni_ceil_div(a.shape.height, a.shape.stride),
                 wni_ceil_div(a.shape.width, a.shape.stride), machine);
}
