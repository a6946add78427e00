/* A warp's part of the implicit GEMM on the tensor cores, in 3xTF32.
 *
 * An MMA does not care how its rows, columns and terms are numbered, so a lane can be given
 * neighbouring lines and neighbouring terms. Whichever of the two is contiguous in global memory,
 * its fragments then arrive by vector loads, and never pass through shared memory. */
#ifndef WNI_MMA_WARP_CUH
#define WNI_MMA_WARP_CUH

#include "ops/conv/tile.cuh"
#include "ops/matmul/patch.cuh"

/* Which way vectors of four run in global memory, if there are any. */
enum layout { ALONG_K, ALONG_LINES, SCATTERED };

/* Lane 4 g + q holds OWN lines from line OWN g on, each at the terms 4 q to 4 q + 3. Single loads
 * touch fewer cache lines if it is the lanes that have neighbours: then it holds the terms q, q + 4
 * and so on, and of a the lines g, g + 8 and so on. */
template <int LINES, layout LAYOUT, bool IS_A>
struct fragments {
    static constexpr int OWN = LINES / 8, OFFSETS = LAYOUT == ALONG_LINES ? 1 : OWN;

    int32_t offsets[OFFSETS];
    bool has_ones; /* in any lane */
    vec<float> values[OWN];

    static __device__ int line(int j)
    {
        return LAYOUT == SCATTERED && IS_A ? own_lane() / 4 + 8 * j : own_lane() / 4 * OWN + j;
    }

    static __device__ int term(int t)
    {
        return LAYOUT == SCATTERED ? own_lane() % 4 + 4 * t : own_lane() % 4 * 4 + t;
    }

    /* Lane i brings the offset of line i. */
    __device__ fragments(int32_t line_offset)
        : has_ones(IS_A && LAYOUT != ALONG_K && __any_sync(ALL_LANES, line_offset == ALL_ONES))
    {
#pragma unroll
        for (int j = 0; j < OFFSETS; j++)
            offsets[j] = __shfl_sync(ALL_LANES, line_offset, line(j));
        if (LAYOUT == ALONG_LINES && offsets[0] != ALL_ONES)
            offsets[0] &= -OWN; /* past the edge, all lines are the last, which is not aligned */
    }

    template <class T, class Step>
    __device__ void gather(const T *data, Step step, vec<T> (&to)[OWN]) const
    {
#pragma unroll
        for (int t = 0; t < (LAYOUT == ALONG_K ? 1 : 4); t++) {
            int32_t along = step.offset_of(term(0), term(t) - term(0));
            vec<T, OWN> lines;
            if constexpr (LAYOUT == ALONG_LINES)
                lines = *reinterpret_cast<const vec<T, OWN> *>(&data[along + max(offsets[0], 0)]);
#pragma unroll
            for (int j = 0; j < OWN; j++)
                if constexpr (LAYOUT == ALONG_K)
                    to[j] = *reinterpret_cast<const vec<T> *>(&data[along + offsets[j]]);
                else if constexpr (LAYOUT == SCATTERED)
                    to[j].at[t] = data[along + (IS_A ? max(offsets[j], 0) : offsets[j])];
                else
                    to[j].at[t] = lines.at[j];
        }
    }

    /* Sets the values for which `where(line, term)` holds. */
    template <class Where>
    __device__ void set(float value, Where where)
    {
#pragma unroll
        for (int n = 0; n < 4 * OWN; n++)
            values[n / 4].at[n % 4] = where(n / 4, n % 4) ? value : values[n / 4].at[n % 4];
    }
};

/* Lane 4 g + q keeps the tile's rows that it holds of a, in the q-th quarter of its columns. */
template <int N, layout A, layout B>
struct mma_warp {
    static constexpr int COLUMNS = N, OWN = N / 8, SHARED_FLOATS = TILE_ROWS * N;
    static constexpr int RUN = A == ALONG_K ? 4 : 1;
    static constexpr bool KEEPS_INFINITY = false;

    fragments<TILE_ROWS, A, true> a;
    fragments<N, B, false> b;
    float *tile;
    float sums[4][2 * OWN] = {};

    __device__ mma_warp(int32_t row_offset, int32_t column_offset, float *own_shared)
        : a(row_offset), b(column_offset), tile(own_shared)
    {
    }

    /* Other warps work while this one waits for its loads. Terms past the end of k are zeroed in b
     * alone, and if that makes a NaN of an infinity in a, the kernel sums again the slow way. */
    __device__ void multiply(step_of<RUN> of_a, step_of<RUN> of_b)
    {
        a.gather(of_a.data, of_a, a.values), b.gather(of_b.data, of_b, b.values);
        if (B == SCATTERED && of_b.picks) {
            vec<int32_t> picks[OWN];
            b.gather(of_b.picks, of_b, picks);
            b.set(0, [&](int j, int t) { return picks[j].at[t] != b.term(t) % 4; });
        }
        if (of_b.terms < STEP)
            b.set(0, [&](int, int t) { return b.term(t) >= of_b.terms; });
        if (a.has_ones)
            a.set(1, [&](int j, int) { return a.offsets[j % a.OFFSETS] == ALL_ONES; });
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            tf32_split upper = split_tf32(as_float4(a.values[i].at));
            tf32_split lower = split_tf32(as_float4(a.values[i + 1].at));
#pragma unroll
            for (int j = 0; j < OWN; j++) {
                tf32_split column = split_tf32(as_float4(b.values[j].at));
                float4 c = {}; /* afresh, since the tensor cores truncate as they add */
                add_tf32(c, upper.low, lower.low, column.high);
                add_tf32(c, upper.high, lower.high, column.low);
                add_tf32(c, upper.high, lower.high, column.high);
                sums[i][j] += c.x, sums[i][OWN + j] += c.y;
                sums[i + 1][j] += c.z, sums[i + 1][OWN + j] += c.w;
            }
        }
    }

    __device__ void store_sums() const
    {
        float *corner = tile + own_lane() % 4 * 2 * OWN;
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < 2 * OWN; j += 4)
                *reinterpret_cast<float4 *>(corner + a.line(i) * N + j) = {
                    sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]};
    }
};

#endif
