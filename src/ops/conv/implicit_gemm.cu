/* The implicit GEMM on any GPU, in plain FFMA.
 *
 * A small convolution has few outputs and a long k, so a block takes only one small tile of c and
 * its warps share out k. Each warp works alone: it loads 16 terms of both operands into registers,
 * passes them through its own part of shared memory, and loads the next 16 while it multiplies. So
 * the loop needs no block-wide barrier. At the end the warps' sums are added in a fixed order. */
#include "ops/conv/implicit_gemm.h"
#include "runtime/vector.cuh"

constexpr int STEP = 16, MOST_WARPS = 8;
constexpr int32_t ALL_ONES = -1; /* in place of a line's offset */

/* LINES rows of a, or columns of b, on their way to shared memory, where they lie as [k][line].
 * For the loads to coalesce, neighbouring lanes go along k if that is the contiguous direction in
 * global memory (K_MAJOR), and along the lines otherwise. */
template <int LINES, bool K_MAJOR>
struct staged_operand {
    static constexpr int PITCH = LINES + 4, FLOATS = STEP * PITCH;
    static constexpr int LINE_LANES = K_MAJOR ? WARP / STEP : LINES < WARP ? LINES : WARP;
    static constexpr int K_LANES = WARP / LINE_LANES;
    static constexpr int OWN_LINES = LINES / LINE_LANES, OWN_TERMS = STEP / K_LANES;

    int first_line, first_k;
    float values[OWN_TERMS][OWN_LINES];

    __device__ staged_operand(int lane)
        : first_line(K_MAJOR ? lane / K_LANES : lane % LINE_LANES),
          first_k(K_MAJOR ? lane % K_LANES : lane / LINE_LANES)
    {
    }

    /* A line's place in the table of offsets, which keeps those of one lane together. */
    static __device__ int slot(int line)
    {
        return line % LINE_LANES * OWN_LINES + line / LINE_LANES;
    }

    /* Lane i brings the offset of term i % STEP. Terms from `left` on are past the end of k. */
    __device__ void load(const float *data, const int32_t *table, int32_t k_offset, int left)
    {
        const int32_t *lines = table + first_line * OWN_LINES;
#pragma unroll
        for (int i = 0; i < OWN_TERMS; i++) {
            int k = first_k + i * K_LANES;
            int32_t along = K_MAJOR ? k_offset : __shfl_sync(ALL_LANES, k_offset, k);
#pragma unroll
            for (int j = 0; j < OWN_LINES; j++) {
                bool ones = !K_MAJOR && lines[j] == ALL_ONES;
                values[i][j] = k < left && !ones ? data[along + lines[j]] : float(ones);
            }
        }
    }

    __device__ void store(float *stage) const
    {
#pragma unroll
        for (int i = 0; i < OWN_TERMS; i++)
#pragma unroll
            for (int j = 0; j < OWN_LINES; j++)
                stage[(first_k + i * K_LANES) * PITCH + first_line + j * LINE_LANES] = values[i][j];
    }
};

/* A lane keeps 4 columns of the M x N tile, in one or two runs of 4 rows. */
template <int M, int N, bool A_K_MAJOR, bool B_K_MAJOR>
static __global__ void __launch_bounds__(MOST_WARPS *WARP, 2)
    implicit_gemm(const __grid_constant__ wni_implicit_gemm p)
{
    using A = staged_operand<M, A_K_MAJOR>;
    using B = staged_operand<N, B_K_MAJOR>;
    constexpr int ACROSS = N / 4, RUN_PITCH = 4 * WARP / ACROSS, RUNS = M / RUN_PITCH;
    constexpr int STAGE = A::FLOATS + B::FLOATS;
    static_assert(M * N <= STAGE, "a warp's sums take the place of its operands");
    __shared__ __align__(16) int32_t a_table[M], b_table[N];
    extern __shared__ float4 stages[];

    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    unsigned tiles_across = (p.n + N - 1) / N, tiles_down = (p.m + M - 1) / M;
    int left = blockIdx.x % tiles_across * N, top = blockIdx.x / tiles_across % tiles_down * M;
    const wni_gemm_group g = wni_group_of(&p, blockIdx.x / tiles_across / tiles_down);
    /* Lines past the edge repeat the last one, and their sums are not written. */
    for (int i = threadIdx.x; i < M; i += blockDim.x)
        a_table[A::slot(i)] = p.ones && top + i >= p.m - 1
                                  ? ALL_ONES
                                  : wni_offset_along(&p.a_rows, min(top + i, p.m - 1));
    if (threadIdx.x < N)
        b_table[B::slot(threadIdx.x)] = min(left + int(threadIdx.x), p.n - 1) * p.b_stride;
    __syncthreads();
    pdl_wait_and_trigger();

    A a(lane);
    B b(lane);
    auto load = [&](int first) {
        int k = first + lane % STEP;
        a.load(g.a, a_table, wni_offset_along(&g.a_depth, k), g.k_end - first);
        b.load(g.b, b_table, wni_offset_along(&g.b_depth, k), g.k_end - first);
    };
    float *stage = &stages->x + warp * STAGE;
    int row = lane / ACROSS * 4, column = lane % ACROSS * 4, k = g.k_first + warp * STEP;
    vec<float> sums[RUNS][4] = {};
    load(k);
    while (k < g.k_end) {
        a.store(stage);
        b.store(stage + A::FLOATS);
        __syncwarp();
        if ((k += warps * STEP) < g.k_end)
            load(k);
#pragma unroll
        for (int term = 0; term < STEP; term++) {
            auto y = *reinterpret_cast<vec<float> *>(stage + A::FLOATS + term * B::PITCH + column);
#pragma unroll
            for (int run = 0; run < RUNS; run++) {
                auto x = *reinterpret_cast<vec<float> *>(stage + term * A::PITCH + run * RUN_PITCH +
                                                         row);
#pragma unroll
                for (int i = 0; i < 16; i++)
                    sums[run][i / 4].at[i % 4] += x.at[i / 4] * y.at[i % 4];
            }
        }
        __syncwarp();
    }

#pragma unroll
    for (int i = 0; i < 4 * RUNS; i++)
        *reinterpret_cast<vec<float> *>(stage + (i / 4 * RUN_PITCH + row + i % 4) * N + column) =
            sums[i / 4][i % 4];
    /* A thread's column is the same in every round below, since ACROSS divides a warp. */
    int columns = p.n - left - column;
    float4 bias = load_float4(p.bias + left + column, p.bias ? columns : 0, false);
    bool aligned = p.n % 4 == 0 && rows_are_aligned(p.c_pitch, g.c);
    __syncthreads();
    for (int i = threadIdx.x; i < min(M, p.m - top) * ACROSS; i += blockDim.x) {
        float4 sum = stages[i];
        for (int other = 1; other < warps; other++)
            sum = sum + stages[other * (STAGE / 4) + i];
        sum = map4(sum + bias, [&](float x) { return p.relu && x < 0 ? 0.0f : x; });
        store_float4(g.c + (top + i / ACROSS) * p.c_pitch + left + column, columns, aligned, sum);
    }
}

template <int M, int N>
static void launch_tiles(const wni_implicit_gemm &p, const wni_machine *machine)
{
    /* Enough warps to fill the GPU, with the steps shared evenly among those of a block. */
    int64_t blocks = wni_ceil_div(p.m, M) * wni_ceil_div(p.n, N) * p.groups;
    int64_t steps = wni_max(1, wni_ceil_div(p.k_part ? p.k_part : p.first.k_end, STEP));
    int64_t wanted = wni_min(wni_max(1, 16 * machine->multiprocessors / blocks), MOST_WARPS);
    int warps = int(wni_ceil_div(steps, wni_ceil_div(steps, wanted)));

    bool a_k_major = p.a_rows.strides[2] != 1, b_k_major = p.b_stride != 1;
    auto kernel =
        a_k_major   ? b_k_major ? implicit_gemm<M, N, true, true> : implicit_gemm<M, N, true, false>
          : b_k_major ? implicit_gemm<M, N, false, true>
                    : implicit_gemm<M, N, false, false>;
    size_t stage = staged_operand<M, false>::FLOATS + staged_operand<N, false>::FLOATS;
    launch_dependent(kernel, unsigned(blocks), warps * WARP, warps * stage * sizeof(float), p,
                     machine);
}

WNI_LAUNCHER(wni_implicit_gemm_cuda)
{
    auto &p = *static_cast<const wni_implicit_gemm *>(arguments);
    if (p.n > 16)
        launch_tiles<32, 32>(p, machine);
    else if (p.m > 32)
        launch_tiles<64, 16>(p, machine);
    else
        launch_tiles<32, 16>(p, machine);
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
