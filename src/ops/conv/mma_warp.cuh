/* A warp's part of the implicit GEMM on the tensor cores, in 3xTF32.
 *
 * An MMA does not care how its rows, columns and terms are numbered, so a lane can be given
 * neighbouring lines and neighbouring terms. Whichever of the two is contiguous in global memory,
 * its fragments then arrive by vector loads, and never pass through shared memory. */
#ifndef WNI_MMA_WARP_CUH
#define WNI_MMA_WARP_CUH

#include "ops/conv/tile.cuh"
#include "runtime/mma.cuh"

/* Lane 4 g + q holds OWN lines from line OWN g on, each at the terms 4 q to 4 q + 3. */
template <int LINES, bool K_MAJOR>
struct fragments {
    static constexpr int OWN = LINES / 8;

    int32_t offsets[K_MAJOR ? OWN : 1];
    vec<float> values[OWN];

    /* The arguments of these two are those of staged_operand's. */
    __device__ fragments(int32_t line_offset)
    {
#pragma unroll
        for (int j = 0; j < (K_MAJOR ? OWN : 1); j++)
            offsets[j] = __shfl_sync(ALL_LANES, line_offset, own_lane() / 4 * OWN + j);
        if (!K_MAJOR && offsets[0] != ALL_ONES)
            offsets[0] &= -OWN; /* past the edge, all lines are the last, which is not aligned */
    }

    __device__ void load(const float *data, int32_t k_offset, int left)
    {
        int first = own_lane() % 4 * 4;
        if constexpr (K_MAJOR) {
            data += __shfl_sync(ALL_LANES, k_offset, first);
#pragma unroll
            for (int j = 0; j < OWN; j++) {
                values[j] = {};
                if (first < left)
                    values[j] = *reinterpret_cast<const vec<float> *>(data + offsets[j]);
            }
        } else {
            bool ones = offsets[0] == ALL_ONES;
#pragma unroll
            for (int term = 0; term < 4; term++) {
                int32_t at = __shfl_sync(ALL_LANES, k_offset, first + term) + offsets[0];
                vec<float, OWN> lines = {{float(ones)}};
                if (first + term < left && !ones)
                    lines = *reinterpret_cast<const vec<float, OWN> *>(data + at);
#pragma unroll
                for (int j = 0; j < OWN; j++)
                    values[j].at[term] = lines.at[j];
            }
        }
    }

    __device__ tf32_split split(int line) const
    {
        const float *x = values[line].at;
        return split_tf32({x[0], x[1], x[2], x[3]});
    }
};

/* c += a b over a step, for two lines of a and one of b. */
static __device__ inline void add_step(float4 &c, float4 upper, float4 lower, float4 b)
{
    mma_tf32(c, {upper.x, upper.y, lower.x, lower.y}, b.x, b.y);
    mma_tf32(c, {upper.z, upper.w, lower.z, lower.w}, b.z, b.w);
}

/* Lane 4 g + q keeps rows 4 g to 4 g + 3 of the tile, in the q-th quarter of its columns. */
template <int N, bool A_K_MAJOR, bool B_K_MAJOR>
struct mma_warp {
    static constexpr int COLUMNS = N, OWN = N / 8, SHARED_FLOATS = TILE_ROWS * N;
    static constexpr bool KEEPS_INFINITY = false;

    fragments<TILE_ROWS, A_K_MAJOR> a;
    fragments<N, B_K_MAJOR> b;
    float *tile;
    float sums[4][2 * OWN] = {};

    __device__ mma_warp(int32_t row_offset, int32_t column_offset, float *own_shared)
        : a(row_offset), b(column_offset), tile(own_shared)
    {
    }

    template <class Load>
    __device__ void multiply(Load load_next)
    {
        const auto rows = a;
        const auto columns = b;
        load_next();
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            tf32_split upper = rows.split(i), lower = rows.split(i + 1);
#pragma unroll
            for (int j = 0; j < OWN; j++) {
                tf32_split column = columns.split(j);
                float4 c = {}; /* afresh, since the tensor cores truncate as they add */
                add_step(c, upper.low, lower.low, column.high);
                add_step(c, upper.high, lower.high, column.low);
                add_step(c, upper.high, lower.high, column.high);
                sums[i][j] += c.x, sums[i][OWN + j] += c.y;
                sums[i + 1][j] += c.z, sums[i + 1][OWN + j] += c.w;
            }
        }
    }

    __device__ void store_sums() const
    {
        float *corner = tile + own_lane() / 4 * 4 * N + own_lane() % 4 * 2 * OWN;
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < 2 * OWN; j += 4)
                *reinterpret_cast<float4 *>(corner + i * N + j) = {sums[i][j], sums[i][j + 1],
                                                                   sums[i][j + 2], sums[i][j + 3]};
    }
};

#endif
