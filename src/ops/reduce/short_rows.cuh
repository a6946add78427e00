/* Rows too short to share among threads. A block copies its rows into shared memory with loads that
 * coalesce, and each thread then works on whole rows there. */
#ifndef WNI_SHORT_ROWS_CUH
#define WNI_SHORT_ROWS_CUH

#include "runtime/vector.cuh"

constexpr int SHORT_ROW = 32, SHORT_THREADS = 256, SHORT_LOADS = 4;

/* A multiple of four, so that every block's rows are aligned alike. */
__host__ __device__ inline int short_rows_a_block(int length)
{
    return 4 * (SHORT_THREADS * SHORT_LOADS / length);
}

/* Calls per_row(values, row). Unless `y` is NULL, what that leaves in `values` goes there. */
template <class PerRow>
__device__ void for_short_rows(const float *x, float *y, int64_t rows, int length, PerRow per_row)
{
    __shared__ float4 vectors[SHORT_THREADS * SHORT_LOADS];
    float *staged = reinterpret_cast<float *>(vectors);
    int most = short_rows_a_block(length);
    int64_t first = static_cast<int64_t>(blockIdx.x) * most;
    int own = static_cast<int>(wni_min(rows - first, most)), count = own * length;
    int whole = is_aligned(x) ? count / 4 : 0;
    x += first * length;
    pdl_wait_and_trigger();

    float4 loaded[SHORT_LOADS];
#pragma unroll
    for (int turn = 0, i = threadIdx.x; turn < SHORT_LOADS; turn++, i += SHORT_THREADS)
        loaded[turn] = i < whole ? reinterpret_cast<const float4 *>(x)[i] : float4{};
#pragma unroll
    for (int turn = 0; turn < SHORT_LOADS; turn++)
        vectors[turn * SHORT_THREADS + threadIdx.x] = loaded[turn];
    if (4 * whole < count) {
        __syncthreads();
#pragma unroll 4
        for (int i = 4 * whole + threadIdx.x; i < count; i += SHORT_THREADS)
            staged[i] = x[i];
    }
    __syncthreads();
    for (int row = threadIdx.x; row < own; row += SHORT_THREADS)
        per_row(staged + row * length, first + row);
    if (!y)
        return;
    __syncthreads();
    y += first * length;
    for (int i = threadIdx.x; i < count / 4; i += SHORT_THREADS)
        reinterpret_cast<float4 *>(y)[i] = vectors[i];
    if (threadIdx.x < count % 4)
        y[count - 1 - threadIdx.x] = staged[count - 1 - threadIdx.x];
}

template <class Arguments>
void launch_short_rows(void (*kernel)(Arguments), const Arguments &a, const wni_machine *machine)
{
    int rows = short_rows_a_block(static_cast<int>(a.length));
    launch_dependent(kernel, blocks_for(a.outer, rows), SHORT_THREADS, 0, a, machine);
}

#endif
