/* The implicit GEMM on the GPU.
 *
 * A small convolution has few outputs and a long k, so the tiles of c are small, and up to eight
 * warps share out the k of each. A warp works alone, so the loop needs no barrier. At the end a
 * tile's warps add up their sums in a fixed order. */
#include "ops/conv/ffma_warp.cuh"
#include "ops/conv/implicit_gemm.h"
#include "ops/conv/mma_warp.cuh"
#include "ops/conv/pool.h"
#include "runtime/ptx.cuh"

constexpr int WARPS = 8;

/* Rows and columns past the edge repeat the last one, and their sums are not written. */
static __device__ int32_t row_offset(const wni_implicit_gemm &p, int row)
{
    return p.ones && row >= p.m - 1 ? ALL_ONES : wni_offset_along(&p.a_rows, min(row, p.m - 1));
}

static __device__ int32_t column_offset(const wni_implicit_gemm &p, int column)
{
    return min(column, p.n - 1) * p.b_stride;
}

/* A sum the slow way, for when 3xTF32 may have turned an infinity into NaN. */
static __device__ __noinline__ float plain_sum(const wni_implicit_gemm &p, int group, int row,
                                               int column)
{
    const wni_gemm_group g = wni_group_of(&p, group);
    int32_t offset = row_offset(p, row);
    float sum = 0;
#pragma unroll 1
    for (int k = g.k_first; k < g.k_end; k++) {
        int32_t in_b = wni_offset_along(&g.b_depth, k) + column_offset(p, column);
        sum += (offset == ALL_ONES ? 1 : g.a[offset + wni_offset_along(&g.a_depth, k)]) *
               (p.picks && p.picks[in_b] != k % 4 ? 0 : g.b[in_b]);
    }
    return sum;
}

/* Tiles are counted across, then down, then through the groups. Each has 2^shift warps. */
struct tiling {
    wni_divisor32 across, down;
    unsigned count;
    int shift;
};

/* A tile's warps have left their sums in shared memory, PART vectors apart. A thread takes four
 * neighbouring columns, in a row or in the four rows of a cell. */
template <class Warp>
struct finisher {
    static constexpr int ACROSS = Warp::COLUMNS / 4, PART = Warp::SHARED_FLOATS / 4;

    const wni_implicit_gemm &p;
    const float4 *parts;
    int warps, group, top, column;
    float4 bias;

    __device__ vec<float> sums_of(int row) const
    {
        const float4 *own = parts + row * ACROSS + own_lane() % ACROSS;
        float4 sum = *own;
        if (warps > 1)
#pragma unroll
            for (int other = 1; other < WARPS; other++)
                if (other < warps)
                    sum = sum + own[other * PART];
        if (!Warp::KEEPS_INFINITY && !isfinite(sum.x + sum.y + sum.z + sum.w))
#pragma unroll 1
            for (int j = 0; j < 4; j++)
                sum = {sum.y, sum.z, sum.w, plain_sum(p, group, top + row, column + j)};
        sum = sum + bias;
        return {{sum.x, sum.y, sum.z, sum.w}};
    }

    template <class T>
    __device__ void store(T *to, int32_t stride, vec<T> values) const
    {
        to += column * stride;
        if (stride == 1 && column + 4 <= p.n && is_aligned(to))
            *reinterpret_cast<vec<T> *>(to) = values;
        else
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (column + j < p.n)
                    to[j * stride] = values.at[j];
    }

    __device__ void write(float *c, int split) const
    {
        int bits = p.a_rows.place_bits, rows = min(TILE_ROWS, p.m - top) >> bits;
#pragma unroll 1
        for (int i = (split * WARP + own_lane()) / ACROSS; i < rows; i += warps * WARP / ACROSS) {
            vec<float> values = sums_of(i << bits);
            vec<int32_t> picks = {};
#pragma unroll 1
            for (int place = 1; place < 1 << bits; place++) {
                vec<float> other = sums_of(4 * i + place);
#pragma unroll
                for (int j = 0; j < 4; j++)
                    wni_keep_larger(other.at[j], place, &values.at[j], &picks.at[j]);
            }
#pragma unroll
            for (int j = 0; j < 4; j++)
                wni_rectify_pick(p.relu, &values.at[j], &picks.at[j]);
            int32_t row = (top >> bits) + i, stride, start = wni_row_of_c(&p, row, &stride);
            store(c + start, stride, values);
            if (p.found)
                store(p.found + row * p.n, 1, picks);
        }
    }
};

template <class Warp>
static __global__ void __launch_bounds__(WARPS *WARP, 2)
    implicit_gemm(const __grid_constant__ wni_implicit_gemm p, const tiling tiles)
{
    constexpr int N = Warp::COLUMNS, PART = finisher<Warp>::PART;
    static_assert(TILE_ROWS * N <= Warp::SHARED_FLOATS, "a warp's shared memory holds its sums");
    __shared__ float4 parts[WARPS * PART];
    int lane = own_lane(), warp = warp_uniform(threadIdx.x / WARP);
    int warps = 1 << tiles.shift, split = warp & (warps - 1), k_stride = warps * STEP;
    unsigned tile = (blockIdx.x * WARPS + warp) >> tiles.shift, group = min(tile, tiles.count - 1);
    int left = wni_divmod32(&group, tiles.across) * N,
        top = wni_divmod32(&group, tiles.down) * TILE_ROWS;
    const wni_gemm_group g = wni_group_of(&p, group);
    Warp own(row_offset(p, top + lane), column_offset(p, left + lane), &parts[warp * PART].x);

    /* A step needs LANES offsets along k, so the warp works out those of several steps at once. */
    constexpr int LANES = STEP / Warp::RUN;
    int32_t k = g.k_first + split * STEP, end = tile < tiles.count ? g.k_end : 0, in_a, in_b;
    auto find_offsets = [&] {
        int term = k + lane / LANES * k_stride + lane % LANES * Warp::RUN;
        term = term < end ? term : k;
        in_a = wni_offset_along(&g.a_depth, term), in_b = wni_offset_along(&g.b_depth, term);
    };
    find_offsets();
    pdl_wait_and_trigger();
#pragma unroll 1
    for (int first = 0; k < end; k += k_stride, first += LANES) {
        if (first == WARP)
            find_offsets(), first = 0;
        own.multiply({g.a, nullptr, in_a, 1, first, end - k},
                     {g.b, p.picks, in_b, g.b_depth.strides[2], first, end - k});
    }
    int column = left + lane % (N / 4) * 4;
    float4 bias = load_float4(p.bias + column, p.bias ? p.n - column : 0, false);
    own.store_sums();
    __syncthreads();
    if (tile < tiles.count)
        finisher<Warp>{p, parts + (warp - split) * PART, warps, int(group), top, column, bias}
            .write(g.c, split);
}

template <int N>
static void launch_tiles(const wni_implicit_gemm &p, const wni_machine *machine)
{
    tiling tiles = {wni_divisor32_of(wni_ceil_div(p.n, N)),
                    wni_divisor32_of(wni_ceil_div(p.m, TILE_ROWS)), 0, 0};
    tiles.count = tiles.across.value * tiles.down.value * p.groups;
    /* Enough warps to fill the GPU, as long as each has a step. The pixels of an image differ in
     * their work, which evens out if there are more blocks than run at once. */
    int64_t steps = wni_ceil_div(p.k_part ? p.k_part : p.first.k_end, STEP);
    int64_t to_fill = (p.across.pixels ? 40 : 20) * machine->multiprocessors;
    int64_t wanted = wni_min(steps, to_fill / tiles.count);
    while (2 << tiles.shift <= wni_min(wanted, WARPS))
        tiles.shift++;

    using kernel = void (*)(wni_implicit_gemm, tiling);
    const kernel on_tensor_cores[2][2] = {{implicit_gemm<mma_warp<N, ALONG_LINES, ALONG_LINES>>,
                                           implicit_gemm<mma_warp<N, ALONG_LINES, ALONG_K>>},
                                          {implicit_gemm<mma_warp<N, ALONG_K, ALONG_LINES>>,
                                           implicit_gemm<mma_warp<N, ALONG_K, ALONG_K>>}};
    const kernel in_ffma[2][2] = {
        {implicit_gemm<ffma_warp<N, false, false>>, implicit_gemm<ffma_warp<N, false, true>>},
        {implicit_gemm<ffma_warp<N, true, false>>, implicit_gemm<ffma_warp<N, true, true>>}};
    bool a_along_k = wni_a_along_k(&p), b_along_k = p.b_stride != 1;
    bool vectors = p.in_fours && is_aligned(p.first.a) && is_aligned(p.first.b);
    kernel chosen = !machine->has.fast_mma ? in_ffma[a_along_k][b_along_k]
                    : vectors              ? on_tensor_cores[a_along_k][b_along_k]
                                           : implicit_gemm<mma_warp<N, SCATTERED, SCATTERED>>;
    launch_dependent(chosen, blocks_for(int64_t(tiles.count) << tiles.shift, WARPS), WARPS * WARP,
                     0, p, machine, tiles);
}

WNI_LAUNCHER(wni_implicit_gemm_cuda)
{
    auto &p = *static_cast<const wni_implicit_gemm *>(arguments);
    (p.n > 16 ? launch_tiles<32> : launch_tiles<16>)(p, machine);
}

constexpr int PARTS_A_WARP = 12; /* whose loads are in flight together */

/* A lane takes an element, and the warps of a block share out its partial sums. */
static __global__ void filter_sums(const __grid_constant__ wni_filter_sums s)
{
    __shared__ float sums[WARP][WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    int64_t count = wni_filter_sum_count(&s), index = int64_t(blockIdx.x) * WARP + lane;
    float *to = warp == 0 && index < count ? wni_filter_sum_at(&s, int32_t(index)) : nullptr;
    pdl_wait_and_trigger();
    float before = to && s.adds ? *to : 0, sum = 0;
    for (int first = warp; first < s.parts && index < count; first += PARTS_A_WARP * warps)
#pragma unroll
        for (int i = 0, part = first; i < PARTS_A_WARP; i++, part += warps)
            sum += part < s.parts ? s.partials[part * count + index] : 0;
    sums[warp][lane] = sum;
    __syncthreads();
    if (!to)
        return;
#pragma unroll
    for (int other = 1; other < WARP; other++)
        sum += other < warps ? sums[other][lane] : 0;
    *to = before + sum;
}

WNI_LAUNCHER(wni_filter_sums_cuda)
{
    auto &s = *static_cast<const wni_filter_sums *>(arguments);
    int warps = int(wni_min(wni_ceil_div(s.parts, PARTS_A_WARP), WARP));
    launch_dependent(filter_sums, blocks_for(wni_filter_sum_count(&s), WARP), warps * WARP, 0, s,
                     machine);
}
