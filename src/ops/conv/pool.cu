/* A thread takes four channels of one window, or one, so a warp reads and writes neighbouring
 * addresses. */
#include "ops/conv/pool.h"
#include "runtime/vector.cuh"

constexpr int THREADS = 256;

/* SIZE, if not 0, is both the size and the stride. As constants they unroll the formula's loops,
 * which lets all of a window's loads be in flight together. */
template <bool TRANSPOSED, int SIZE, int LANES>
static __global__ void pool(wni_pool_args a, unsigned down, unsigned across)
{
    if (SIZE)
        a.shape.size = a.shape.stride = SIZE;
    unsigned index = blockIdx.x * THREADS + threadIdx.x, channels = a.shape.channels / LANES;
    unsigned window = index / channels, line = window / across, image = line / down;
    pdl_wait_and_trigger();
    if (image >= unsigned(a.shape.rows))
        return;
    if (TRANSPOSED)
        wni_unpool_cell(&a, image, line % down, window % across, index % channels * LANES, LANES);
    else
        wni_pool_window(&a, image, line % down, window % across, index % channels * LANES, LANES);
}

template <int LANES>
static auto kernel_for(const wni_pool_shape &s)
{
    int size = s.size == s.stride ? s.size : 0; /* padding has size 1 */
    if (!s.transposed)
        return size == 2 ? pool<false, 2, LANES> : pool<false, 0, LANES>;
    return size == 2   ? pool<true, 2, LANES>
           : size == 1 ? pool<true, 1, LANES>
                       : pool<true, 0, LANES>;
}

WNI_LAUNCHER(wni_pool_cuda)
{
    auto &a = *static_cast<const wni_pool_args *>(arguments);
    const wni_pool_shape &s = a.shape;
    unsigned down = wni_pool_count(&s, s.height, s.down),
             across = wni_pool_count(&s, s.width, s.across);
    /* Few elements are done sooner by more threads. */
    int64_t count = int64_t{s.rows} * down * across * s.channels;
    bool fours =
        s.channels % 4 == 0 && is_aligned(a.from) && count > 4 * THREADS * machine->multiprocessors;
    launch_dependent(fours ? kernel_for<4>(s) : kernel_for<1>(s),
                     blocks_for(fours ? count / 4 : count, THREADS), THREADS, 0, a, machine, down,
                     across);
}
