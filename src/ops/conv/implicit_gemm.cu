/* The implicit GEMM on the GPU.
 *
 * A small convolution has few outputs and a long k, so a block takes only one small tile of c, and
 * its warps share out k. Each warp works alone, so the loop needs no block-wide barrier. At the end
 * the warps' sums are added in a fixed order. */
#include "ops/conv/ffma_warp.cuh"
#include "ops/conv/implicit_gemm.h"
#include "ops/conv/mma_warp.cuh"

constexpr int MOST_WARPS = 8;

/* Rows and columns past the edge repeat the last one, and their sums are not written. */
static __device__ int32_t row_offset(const wni_implicit_gemm &p, int row)
{
    return p.ones && row >= p.m - 1 ? ALL_ONES : wni_offset_along(&p.a_rows, min(row, p.m - 1));
}

static __device__ int32_t column_offset(const wni_implicit_gemm &p, int column)
{
    return min(column, p.n - 1) * p.b_stride;
}

/* Four neighbouring sums the slow way, for when 3xTF32 may have turned an infinity into NaN. */
static __device__ __noinline__ float4 plain_sums(const wni_implicit_gemm &p, int group, int row,
                                                 int column)
{
    const wni_gemm_group g = wni_group_of(&p, group);
    int32_t offset = row_offset(p, row);
    float4 sums = {};
#pragma unroll 1
    for (int k = g.k_first; k < g.k_end; k++) {
        const float *b = g.b + wni_offset_along(&g.b_depth, k);
        float4 terms = {b[column_offset(p, column)], b[column_offset(p, column + 1)],
                        b[column_offset(p, column + 2)], b[column_offset(p, column + 3)]};
        sums =
            sums + terms * (offset == ALL_ONES ? 1 : g.a[offset + wni_offset_along(&g.a_depth, k)]);
    }
    return sums;
}

template <class Warp>
static __global__ void __launch_bounds__(MOST_WARPS *WARP, 2)
    implicit_gemm(const __grid_constant__ wni_implicit_gemm p)
{
    constexpr int N = Warp::COLUMNS, ACROSS = N / 4, PART = Warp::SHARED_FLOATS / 4;
    static_assert(TILE_ROWS * N <= Warp::SHARED_FLOATS, "a warp's shared memory holds its sums");
    extern __shared__ float4 parts[];
    int lane = own_lane(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    unsigned tiles_across = (p.n + N - 1) / N, tiles_down = (p.m + TILE_ROWS - 1) / TILE_ROWS;
    int left = blockIdx.x % tiles_across * N,
        top = blockIdx.x / tiles_across % tiles_down * TILE_ROWS;
    int group = blockIdx.x / tiles_across / tiles_down;
    const wni_gemm_group g = wni_group_of(&p, group);
    Warp own(row_offset(p, top + lane), column_offset(p, left + lane), &parts[warp * PART].x);
    pdl_wait_and_trigger();

    int k = g.k_first + warp * STEP;
    auto load = [&] {
        own.a.load(g.a, wni_offset_along(&g.a_depth, k + lane % STEP), g.k_end - k);
        own.b.load(g.b, wni_offset_along(&g.b_depth, k + lane % STEP), g.k_end - k);
    };
    load();
    /* A thread writes the same four columns in every round below, since ACROSS divides a warp. */
    int column = left + lane % ACROSS * 4, columns = p.n - column;
    float4 bias = load_float4(p.bias + column, p.bias ? columns : 0, false);
    while (k < g.k_end)
        own.multiply([&] {
            if ((k += warps * STEP) < g.k_end)
                load();
        });
    own.store_sums();

    bool aligned = p.n % 4 == 0 && rows_are_aligned(p.c_pitch, g.c);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < min(TILE_ROWS, p.m - top) * ACROSS; i += blockDim.x) {
        int row = top + i / ACROSS;
        float4 sum = parts[i];
#pragma unroll
        for (int other = 1; other < MOST_WARPS; other++)
            if (other < warps)
                sum = sum + parts[other * PART + i];
        if (!Warp::KEEPS_INFINITY && !isfinite(sum.x + sum.y + sum.z + sum.w))
            sum = plain_sums(p, group, row, column);
        sum = map4(sum + bias, [&](float x) { return p.relu && x < 0 ? 0.0f : x; });
        store_float4(g.c + row * p.c_pitch + column, columns, aligned, sum);
    }
}

template <template <int, bool, bool> class Warp, int N>
static void launch_tiles(const wni_implicit_gemm &p, const wni_machine *machine)
{
    /* Enough warps to fill the GPU, with the steps shared evenly among those of a block. */
    int64_t blocks = wni_ceil_div(p.m, TILE_ROWS) * wni_ceil_div(p.n, N) * p.groups;
    int64_t steps = wni_max(1, wni_ceil_div(p.k_part ? p.k_part : p.first.k_end, STEP));
    int64_t wanted = wni_min(wni_max(1, 32 * machine->multiprocessors / blocks), MOST_WARPS);
    int warps = int(wni_ceil_div(steps, wni_ceil_div(steps, wanted)));

    void (*const kernels[2][2])(wni_implicit_gemm) = {
        {implicit_gemm<Warp<N, false, false>>, implicit_gemm<Warp<N, false, true>>},
        {implicit_gemm<Warp<N, true, false>>, implicit_gemm<Warp<N, true, true>>}};
    launch_dependent(kernels[p.a_rows.strides[2] != 1][p.b_stride != 1], unsigned(blocks),
                     warps * WARP, warps * Warp<N, false, false>::SHARED_FLOATS * sizeof(float), p,
                     machine);
}

WNI_LAUNCHER(wni_implicit_gemm_cuda)
{
    auto &p = *static_cast<const wni_implicit_gemm *>(arguments);
    if (machine->has.fast_mma && p.in_fours && is_aligned(p.first.a) && is_aligned(p.first.b))
        (p.n > 16 ? launch_tiles<mma_warp, 32> : launch_tiles<mma_warp, 16>)(p, machine);
    else
        (p.n > 16 ? launch_tiles<ffma_warp, 32> : launch_tiles<ffma_warp, 16>)(p, machine);
}

/* A lane takes an element, and the warps of a block share out its partial sums. */
static __global__ void filter_sums(const __grid_constant__ wni_filter_sums s)
{
    __shared__ float sums[WARP][WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    int64_t count = wni_filter_sum_count(&s), index = int64_t(blockIdx.x) * WARP + lane;
    pdl_wait_and_trigger();
    float sum = 0;
    if (index < count)
#pragma unroll 4
        for (int part = warp; part < s.parts; part += warps)
            sum += s.partials[part * count + index];
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || index >= count)
        return;
    for (int other = 1; other < warps; other++)
        sum += sums[other][lane];
    wni_store_filter_sum(&s, int32_t(index), sum);
}

WNI_LAUNCHER(wni_filter_sums_cuda)
{
    auto &s = *static_cast<const wni_filter_sums *>(arguments);
    int warps = int(wni_min(wni_ceil_div(s.parts, 4), WARP));
    launch_dependent(filter_sums, blocks_for(wni_filter_sum_count(&s), WARP), warps * WARP, 0, s,
                     machine);
}
