/* Turns a float32 matrix into bf16 pieces for the tensor cores.
 *
 * A block takes one patch, and a thread four quads of it, 16 rows apart. A piece is written just as
 * wgmma wants it in shared memory: rows of 128 bytes, whose 16-byte chunks are permuted by the row.
 * So the product fetches it with one plain bulk copy, and reads it either way round. */
#include <cuda_bf16.h>

#include "ops/matmul/quad.cuh"

constexpr int ACROSS = WNI_PATCH / 4, DOWN = 16, ROUNDS = WNI_PATCH / DOWN;

/* Keeps a value from rounding to Inf or to zero, so that the products of its piece turn into Inf or
 * NaN just when its own would. */
static __device__ float in_range(float x)
{
    float size = fabsf(x);
    return size > 0 && size < INFINITY ? copysignf(fminf(fmaxf(size, 0x1p-133f), 0x1.fep127f), x)
                                       : x;
}

/* Rounds a quad to bf16, stores that, and returns it. */
static __device__ float4 store_piece(char *to, float4 x)
{
    __nv_bfloat162 low = __floats2bfloat162_rn(x.x, x.y), high = __floats2bfloat162_rn(x.z, x.w);
    *reinterpret_cast<uint2 *>(to) = {reinterpret_cast<unsigned &>(low),
                                      reinterpret_cast<unsigned &>(high)};
    return {__low2float(low), __high2float(low), __low2float(high), __high2float(high)};
}

/* What a piece missed, times 128. That keeps the pieces of tiny values within bf16's range, and
 * the products of those of huge values within float32's. */
static __device__ float4 rest(float4 x, float4 piece)
{
    return {(x.x - piece.x) * 128, (x.y - piece.y) * 128, (x.z - piece.z) * 128,
            (x.w - piece.w) * 128};
}

static __global__ void __launch_bounds__(ACROSS *DOWN) split(wni_split_pass s)
{
    /* The last rows come first: the kernel that wrote them has left them in the L2 cache. */
    unsigned patch = gridDim.x - 1 - blockIdx.x;
    unsigned patches_across = wni_ceil_div(s.columns, WNI_PATCH);
    unsigned x = threadIdx.x % ACROSS, y = threadIdx.x / ACROSS;
    int64_t band = patch / patches_across, row = band * WNI_PATCH + y;
    int64_t column = int64_t(patch % patches_across) * WNI_PATCH + 4 * x;
    int left = at_most_a_tile(s.columns - column);
    bool aligned = is_aligned(s.columns, s.values, s.x, s.y);
    auto load = [&](const float *matrix, float4(&quads)[ROUNDS]) {
        for (int i = 0; i < ROUNDS; i++)
            quads[i] = load_quad(matrix + (row + i * DOWN) * s.columns + column,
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

    char *to = static_cast<char *>(s.pieces) + int64_t(patch) * (s.bf16 ? 1 : 3) * WNI_PIECE_BYTES +
               y * 128 + (x * 8 ^ y % 8 * 16);
#pragma unroll
    for (int i = 0; i < ROUNDS; i++, to += DOWN * 128) {
        sum = sum + values[i];
        if (s.bf16) {
            store_piece(to, values[i]);
        } else {
            float4 second = rest(values[i], store_piece(to, each(values[i], in_range)));
            float4 third = rest(second, store_piece(to + WNI_PIECE_BYTES, each(second, in_range)));
            store_piece(to + 2 * WNI_PIECE_BYTES, third);
        }
    }

    if (s.band_sums) {
        __shared__ float4 sums[DOWN][ACROSS];
        sums[y][x] = sum;
        __syncthreads();
        if (y == 0) {
            for (int i = 1; i < DOWN; i++)
                sum = sum + sums[i][x];
            store_quad(s.band_sums + band * s.columns + column, left, s.columns % 4 == 0, sum);
        }
    }
}

WNI_LAUNCHER(wni_split_cuda)
{
    const wni_split_pass &s = *static_cast<const wni_split_pass *>(arguments);
    unsigned patches = wni_ceil_div(s.rows, WNI_PATCH) * wni_ceil_div(s.columns, WNI_PATCH);
    launch_dependent(split, patches, ACROSS * DOWN, 0, s, machine);
}
