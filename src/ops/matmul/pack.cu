/* Packs a float32 matrix for the tensor cores: rounds it to bf16 or gives it a bf16x3 split
 * (packed.cuh), pads it with zeros, and lays it out for the kernel that will multiply it.
 *
 * A block takes a tile of 64 x 64, and a thread four float4 of it, 16 rows apart. */
#include "ops/matmul/hopper/wgmma.cuh"
#include "ops/matmul/hopper/wgmma.h"
#include "runtime/mma.cuh"

constexpr int TILE = WNI_PACK_TILE, ACROSS = TILE / 4, DOWN = MMA_TILE, ROUNDS = TILE / DOWN;

/* Keeps a value from rounding to Inf or to zero, so that a0 b0 is Inf or NaN just when a b is. */
static __device__ float in_range(float x)
{
    float size = fabsf(x);
    return size > 0 && size < INFINITY ? copysignf(fminf(fmaxf(size, 0x1p-133f), 0x1.fep127f), x)
                                       : x;
}

/* Rounds to bf16, stores that, and returns it. */
static __device__ float4 store_part(char *to, float4 x)
{
    uint2 bits = {pack_bf16(x.x, x.y), pack_bf16(x.z, x.w)};
    *reinterpret_cast<uint2 *>(to) = bits;
    float2 low = unpack_bf16(bits.x), high = unpack_bf16(bits.y);
    return {low.x, low.y, high.x, high.y};
}

static __global__ void __launch_bounds__(ACROSS *DOWN) pack(wni_pack_args s, bool for_wgmma)
{
    /* The last rows come first: the kernel that wrote them has left them in the L2 cache. */
    unsigned tile = gridDim.x - 1 - blockIdx.x, tiles_across = wni_ceil_div(s.columns, TILE);
    unsigned x = threadIdx.x % ACROSS, y = threadIdx.x / ACROSS;
    int64_t band = tile / tiles_across, row = band * TILE + y;
    int64_t column = int64_t(tile % tiles_across) * TILE + 4 * x;
    int left = at_most_a_tile(s.columns - column);
    bool aligned = rows_are_aligned(s.columns, s.values, s.x, s.y);
    auto load = [&](const float *matrix, float4(&to)[ROUNDS]) {
        for (int i = 0; i < ROUNDS; i++)
            to[i] = load_float4(matrix + (row + i * DOWN) * s.columns + column,
                                matrix && row + i * DOWN < s.rows ? left : 0, aligned);
    };

    pdl_wait_and_trigger();
    float4 values[ROUNDS], sum = {};
    load(s.values, values);
    if (s.activation != WN_IDENTITY) {
        float4 before[ROUNDS], after[ROUNDS];
        load(s.x, before);
        load(s.y, after);
#pragma unroll
        for (int i = 0; i < ROUNDS; i++)
            values[i] = s.activation == WN_RELU
                            ? through(WN_RELU, values[i], before[i], after[i])
                            : through(s.activation, values[i], before[i], after[i]);
    }

    /* In bytes: this thread's first values, the same values' next part, and its next round. */
    int64_t parts = s.bf16 ? 1 : 3, first, next_part, next_round;
    if (for_wgmma) {
        next_part = WGMMA_PART_BYTES, next_round = DOWN * WGMMA_ROW_BYTES;
        first = tile * parts * next_part + wgmma_offset_in_part(y, 4 * x);
    } else {
        next_part = MMA_PART_BYTES, next_round = mma_tiles_across(s.columns) * parts * next_part;
        first = band * ROUNDS * next_round + column / MMA_TILE * parts * next_part +
                mma_offset_in_part(y, 4 * x % MMA_TILE);
    }
    char *to = static_cast<char *>(s.packed) + first;
#pragma unroll
    for (int i = 0; i < ROUNDS; i++, to += next_round) {
        sum = sum + values[i];
        if (s.bf16) {
            store_part(to, values[i]);
        } else {
            float4 rest = (values[i] - store_part(to, map4(values[i], in_range))) * PART_SCALE;
            rest = (rest - store_part(to + next_part, map4(rest, in_range))) * PART_SCALE;
            store_part(to + 2 * next_part, rest);
        }
    }

    if (s.band_sums) {
        __shared__ float4 sums[DOWN][ACROSS];
        sums[y][x] = sum;
        __syncthreads();
        if (y == 0) {
            for (int i = 1; i < DOWN; i++)
                sum = sum + sums[i][x];
            store_float4(s.band_sums + band * s.columns + column, left, s.columns % 4 == 0, sum);
        }
    }
}

WNI_LAUNCHER(wni_pack_cuda)
{
    const wni_pack_args &s = *static_cast<const wni_pack_args *>(arguments);
    unsigned tiles = wni_ceil_div(s.rows, TILE) * wni_ceil_div(s.columns, TILE);
    launch_dependent(pack, tiles, ACROSS * DOWN, 0, s, machine, wni_runs_wgmma(machine));
}
