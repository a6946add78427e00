/* Packed operands: what pack.cu writes, and the two kernels for large matmuls read.
 *
 * In bf16 precision a value is rounded to one bf16 part. In float32 precision it gets a bf16x3
 * split, into three parts of 8 significant bits each:
 *
 *     x = x0 + x1 / S + x2 / S²,  with S = PART_SCALE
 *
 * Of the nine terms of a b, three are below float32's last bit. That leaves six MMAs:
 *
 *     a b = a0 b0  +  (a0 b1 + a1 b0) / S  +  (a0 b2 + a1 b1 + a2 b0) / S²
 *           order 0       order 1                   order 2
 *
 * The tensor cores truncate as they accumulate, so a long sum drifts towards zero. Order 0 is
 * therefore summed in short runs, each in a fresh accumulator (on Hopper, on top of the run's small
 * order 2), and the runs are added by FADD, which rounds. The other orders are too small for their
 * drift to show. So is any drift beside bf16's rounding, so that precision has no runs. */
#ifndef WNI_PACKED_CUH
#define WNI_PACKED_CUH

#include "ops/matmul/epilogue.cuh"

/* Large enough to keep the small parts of tiny values within bf16's range, and small enough that
 * no term of order 1 or 2 overflows before that of order 0. */
constexpr float PART_SCALE = 128;

/* For sums of order 1 and 2. The small parts of an Inf are NaN, and must not reach the result: an
 * Inf or NaN gets there through a0 b0 alone, as it would in a plain loop. */
__device__ inline float if_finite(float x)
{
    return fabsf(x) < INFINITY ? x : 0;
}

/* The layout for mma_sync.cu. The matrix is cut into tiles of 16 x 16, stored row by row, each with
 * its parts one after the other. A part is four 8 x 8 matrices, as ldmatrix loads them: top left,
 * bottom left, top right, bottom right. Hopper's layout is in hopper/wgmma.cuh. */
constexpr int MMA_TILE = 16, MMA_PART_BYTES = MMA_TILE * MMA_TILE * 2;

__device__ inline int64_t mma_tiles_across(int64_t columns)
{
    return wni_ceil_div(columns, WNI_PACK_TILE) * (WNI_PACK_TILE / MMA_TILE);
}

__device__ inline unsigned mma_offset_in_part(unsigned row, unsigned column)
{
    return column / 8 * 256 + row * 16 + column % 8 * 2;
}

/* One work item: a ROWS x COLUMNS tile of c, and one of split-K's ranges of k. Items are numbered
 * down bands that are eight such tiles high, so that those in progress together share operands in
 * the L2 cache. */
template <int ROWS, int COLUMNS>
struct work_item {
    unsigned down, across, k_split; /* the first two count tiles of c */

    static __host__ __device__ unsigned count(const wni_gemm &p)
    {
        return wni_ceil_div(p.m, ROWS) * wni_ceil_div(p.n, COLUMNS) * p.k_splits;
    }

    __device__ work_item(const wni_gemm &p, unsigned index)
    {
        unsigned all_down = wni_ceil_div(p.m, ROWS), all_across = wni_ceil_div(p.n, COLUMNS);
        unsigned tile = index % (all_down * all_across), band_top = tile / (8 * all_across) * 8;
        unsigned band_height = min(8U, all_down - band_top), in_band = tile - band_top * all_across;
        down = band_top + in_band % band_height;
        across = in_band / band_height;
        k_split = index / (all_down * all_across);
    }

    __device__ int64_t first_k(const wni_gemm &p) const
    {
        return k_split * p.k_per_split;
    }

    __device__ int64_t k_count(const wni_gemm &p) const
    {
        return wni_min(p.k_per_split, p.k - first_k(p));
    }
};

/* Writes a warp's accumulators, which are 16 x 8 fragments (runtime/mma.cuh), row by row and
 * COLUMNS wide. A lane holds only two neighbouring columns of each. So for every 16 columns it
 * trades half of its values with the next lane, and can then store 16 bytes at a time: the even
 * lane in the left fragment, the odd lane in the right. v numbers a lane's stores. PLAIN picks the
 * epilogue's short code for the common case (epilogue.cuh). */
template <int COLUMNS, bool PLAIN, int COUNT>
__device__ __forceinline__ void write_fragments(const epilogue &writer, const float (&sums)[COUNT])
{
    constexpr int BATCH = PLAIN ? 16 : 8; /* loads in flight */
    auto row = [](int v) { return v / (COLUMNS / 8) * 16 + v % 2 * 8; };
    auto column = [](int v) { return v % (COLUMNS / 8) / 2 * 16; };
    bool odd = threadIdx.x % 2;
#pragma unroll
    for (int first = 0; first < COUNT / 4; first += BATCH) {
        float4 inputs[BATCH];
#pragma unroll
        for (int v = first; v < first + BATCH; v++)
            inputs[v - first] = writer.load<PLAIN>(row(v), column(v));
#pragma unroll
        for (int v = first; v < first + BATCH; v++) {
            const float *left = sums + v / 2 * 8 + v % 2 * 2, *right = left + 4;
            float s = __shfl_xor_sync(ALL_LANES, odd ? left[0] : right[0], 1);
            float t = __shfl_xor_sync(ALL_LANES, odd ? left[1] : right[1], 1);
            float4 sum = odd ? float4{s, t, right[0], right[1]} : float4{left[0], left[1], s, t};
            writer.write<PLAIN, false>(row(v), column(v), sum, inputs[v - first]);
        }
    }
}

/* The same, for the warp whose top left corner in c is (row, column). */
template <int COLUMNS, int COUNT>
__device__ __forceinline__ void write_warp_tile(const wni_gemm &p, int k_split, int64_t row,
                                                int64_t column, const float (&sums)[COUNT])
{
    unsigned lane = threadIdx.x % WARP;
    const epilogue writer(p, epilogue_of(p, k_split), row + lane / 4,
                          column + lane % 2 * 8 + lane / 2 % 2 * 4);
    writer.plain ? write_fragments<COLUMNS, true>(writer, sums)
                 : write_fragments<COLUMNS, false>(writer, sums);
}

#endif
