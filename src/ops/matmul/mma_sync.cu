/* Large matmuls on the tensor cores of any GPU since Ampere, from packed operands (packed.cuh).
 *
 * A block of eight warps computes a tile of c: 128 x 128 in float32 precision, 128 x 256 in bf16.
 * The warps stand two down and four across, and keep their sums in registers. The block walks along
 * k in steps, through a software pipeline of three levels:
 *
 *     cp.async   brings step s + 3 from global memory into a ring of four stages in shared memory,
 *     ldmatrix   loads the fragments that are needed next, from step s or s + 1, into registers,
 *     mma.sync   multiplies those of step s.
 *
 * Packing has done all that is irregular. The operands are padded with zeros, so no load is
 * checked, and a 16 x 16 tile is 512 bytes in a row, which one instruction of a warp copies and one
 * loads, without bank conflicts and transposed if need be. */
#include <cuda_pipeline_primitives.h>

#include "ops/matmul/packed.cuh"
#include "runtime/mma.cuh"

namespace
{

constexpr int WARPS_DOWN = 2, WARPS_ACROSS = 4, WARPS = WARPS_DOWN * WARPS_ACROSS, STAGES = 4;

/* A stage holds the 16 x 16 tiles of a, and then those of b, each in several layers. In float32 the
 * layers are a tile's three parts. In bf16 they are two tiles that follow each other along k. */
template <int PARTS>
struct shape {
    static constexpr int ROWS = WNI_MMA_ROWS;
    static constexpr int COLUMNS = PARTS == 1 ? WNI_MMA_COLUMNS_BF16 : WNI_MMA_COLUMNS;
    static constexpr int LAYERS = PARTS == 1 ? 2 : PARTS, STEP_K = LAYERS / PARTS * MMA_TILE;
    static constexpr int TILE_BYTES = LAYERS * MMA_PART_BYTES;
    static constexpr int A_TILES = ROWS / MMA_TILE, B_TILES = COLUMNS / MMA_TILE;
    static constexpr int STAGE_BYTES = (A_TILES + B_TILES) * TILE_BYTES;
    static constexpr int DOWN = A_TILES / WARPS_DOWN, ACROSS = B_TILES / WARPS_ACROSS; /* a warp */
    static constexpr int SUMS = DOWN * ACROSS * 8;                                     /* a lane */
    using item = work_item<ROWS, COLUMNS>;
    static_assert(STAGES * STAGE_BYTES == WNI_MMA_SHARED_BYTES);
};

/* Copies an operand's TILES tiles of each step. Warp w takes tiles w, w + WARPS, and so on. */
template <int PARTS, int TILES>
struct copier : shape<PARTS> {
    const char *from[TILES / WARPS];
    int64_t k_stride; /* in bytes, from a tile to the next along k */

    /* The operand is `size` long across k, and the block starts at its tile `first`. */
    __device__ copier(const wni_gemm_operand &x, int64_t size, int64_t first, int64_t k)
    {
        int64_t right = PARTS * MMA_PART_BYTES, down = right * mma_tiles_across(x.pitch);
        k_stride = x.k_major ? right : down;
        for (int i = 0; i < TILES / WARPS; i++) {
            /* Past the edge any tile will do, since those sums are never stored. */
            int64_t tile = wni_min(first + i * WARPS + threadIdx.x / WARP, (size - 1) / MMA_TILE);
            from[i] = static_cast<const char *>(x.packed) + tile * (x.k_major ? down : right) +
                      k / MMA_TILE * k_stride + threadIdx.x % WARP * 16;
        }
    }

    __device__ void start_step(char *to)
    {
        to += threadIdx.x / WARP * this->TILE_BYTES + threadIdx.x % WARP * 16;
        for (int i = 0; i < TILES / WARPS; i++) {
            for (int layer = 0; layer < this->LAYERS; layer++)
                __pipeline_memcpy_async(to + i * WARPS * this->TILE_BYTES + layer * MMA_PART_BYTES,
                                        from[i] + layer * (PARTS == 1 ? k_stride : MMA_PART_BYTES),
                                        16);
            from[i] += this->STEP_K / MMA_TILE * k_stride;
        }
    }
};

/* The address that this lane gives to ldmatrix, within a layer. The 8 x 8 matrices arrive in the
 * stored order, down and then across, or else across and then down. */
__device__ unsigned ldmatrix_offset(bool stored_order)
{
    unsigned lane = threadIdx.x % WARP, i = lane / 8;
    return (stored_order ? i : i % 2 * 2 + i / 2) * 128 + lane % 8 * 16;
}

/* One 16 x 16 tile of a times half of one of b, in all their layers. `sum` is the lane's four
 * results, and `small` collects their terms of order 1 and 2, in units of 1 / PART_SCALE. */
template <int LAYERS>
__device__ __forceinline__ void multiply_add(float4 &sum, float4 &small, const uint4 (&a)[LAYERS],
                                             const uint4 (&b)[LAYERS], int half)
{
    auto mma = [&](float4 &c, int i, int j) {
        mma_bf16(c, a[i], half ? b[j].z : b[j].x, half ? b[j].w : b[j].y);
    };
    if constexpr (LAYERS == 2) {
        mma(sum, 0, 0), mma(sum, 1, 1);
    } else {
        float4 order0 = {}, order2 = {};
        mma(order2, 2, 0), mma(order2, 1, 1), mma(order2, 0, 2);
        mma(small, 1, 0), mma(small, 0, 1);
        mma(order0, 0, 0);
        small = small + order2 * (1 / PART_SCALE);
        sum = sum + order0;
    }
}

template <int PARTS, bool A_K_MAJOR, bool B_K_MAJOR>
__device__ __forceinline__ void multiply(const wni_gemm &p, typename shape<PARTS>::item work,
                                         float (&sums)[shape<PARTS>::SUMS])
{
    using S = shape<PARTS>;
    extern __shared__ __align__(128) char ring[];
    unsigned warp = threadIdx.x / WARP;
    auto stage = [](unsigned step) { return step % STAGES * S::STAGE_BYTES; };

    /* The loop takes two steps at a time. An odd one out multiplies the padding's zeros. */
    int steps = 2 * wni_ceil_div(work.k_count(p), 2 * S::STEP_K);
    copier<PARTS, S::A_TILES> a_copier(p.a, p.m, work.down * S::A_TILES, work.first_k(p));
    copier<PARTS, S::B_TILES> b_copier(p.b, p.n, work.across * S::B_TILES, work.first_k(p));
    auto start_copies = [&](int step) {
        if (step < steps) {
            a_copier.start_step(ring + stage(step));
            b_copier.start_step(ring + stage(step) + S::A_TILES * S::TILE_BYTES);
        }
        __pipeline_commit(); /* even if empty, so that the waits count the same to the end */
    };

    /* Registers are double-buffered too. A warp holds all of its b, and one tile of a at a time. */
    uint4 a[2][S::LAYERS], b[2][S::ACROSS][S::LAYERS];
    unsigned start = __cvta_generic_to_shared(ring);
    unsigned a_at =
        start + warp / WARPS_ACROSS * S::DOWN * S::TILE_BYTES + ldmatrix_offset(A_K_MAJOR);
    unsigned b_at = start + (S::A_TILES + warp % WARPS_ACROSS * S::ACROSS) * S::TILE_BYTES +
                    ldmatrix_offset(!B_K_MAJOR);
    auto load_a = [&](uint4(&to)[S::LAYERS], int step, int i) {
        for (int layer = 0; layer < S::LAYERS; layer++)
            to[layer] = ldmatrix<!A_K_MAJOR>(stage(step) + a_at + i * S::TILE_BYTES +
                                             layer * MMA_PART_BYTES);
    };
    auto load_b = [&](uint4(&to)[S::LAYERS], int step, int j) {
        for (int layer = 0; layer < S::LAYERS; layer++)
            to[layer] = ldmatrix<!B_K_MAJOR>(stage(step) + b_at + j * S::TILE_BYTES +
                                             layer * MMA_PART_BYTES);
    };

    pdl_wait();
    for (int step = 0; step < STAGES - 1; step++)
        start_copies(step);
    __pipeline_wait_prior(STAGES - 2);
    __syncthreads();
    load_a(a[0], 0, 0);
    for (int j = 0; j < S::ACROSS; j++)
        load_b(b[0][j], 0, j);

    float4 large[S::DOWN][2 * S::ACROSS] = {}, small[S::DOWN][2 * S::ACROSS] = {};
#pragma unroll 1
    for (int even = 0; even < steps; even += 2)
#pragma unroll
        for (int now = 0, step = even; now < 2; now++, step++) {
            /* After this barrier step + 1 has arrived, and no warp still reads step - 1. */
            __pipeline_wait_prior(STAGES - 3);
            __syncthreads();
#pragma unroll
            for (int i = 0; i < S::DOWN; i++) {
                load_a(a[(i + 1) % 2], step + (i + 1) / S::DOWN, (i + 1) % S::DOWN);
                if (i < S::ACROSS)
                    load_b(b[!now][i], step + 1, i);
#pragma unroll
                for (int j = 0; j < 2 * S::ACROSS; j++)
                    multiply_add(large[i][j], small[i][j], a[i % 2], b[now][j / 2], j % 2);
                if (i == 0)
                    start_copies(step + STAGES - 1);
            }
        }

#pragma unroll
    for (int n = 0; n < S::SUMS / 4; n++) {
        int i = n / (2 * S::ACROSS), j = n % (2 * S::ACROSS);
        float4 sum = large[i][j];
        if (PARTS > 1)
            sum = sum + map4(small[i][j], if_finite) * (1 / PART_SCALE);
        memcpy(sums + 4 * n, &sum, sizeof sum);
    }
}

template <int PARTS>
__global__ void __launch_bounds__(WARPS *WARP, 1) mma_gemm(const __grid_constant__ wni_gemm p)
{
    if constexpr (COMPILED_WITH_MMA) {
        using S = shape<PARTS>;
        const typename S::item work(p, blockIdx.x);
        float sums[S::SUMS];
        if (p.a.k_major)
            p.b.k_major ? multiply<PARTS, true, true>(p, work, sums)
                        : multiply<PARTS, true, false>(p, work, sums);
        else
            p.b.k_major ? multiply<PARTS, false, true>(p, work, sums)
                        : multiply<PARTS, false, false>(p, work, sums);
        constexpr int HEIGHT = S::DOWN * MMA_TILE, WIDTH = S::ACROSS * MMA_TILE;
        unsigned warp = threadIdx.x / WARP;
        write_warp_tile<WIDTH>(
            p, work.k_split, int64_t(work.down) * S::ROWS + warp / WARPS_ACROSS * HEIGHT,
            int64_t(work.across) * S::COLUMNS + warp % WARPS_ACROSS * WIDTH, sums);
    } else {
        __trap();
    }
}

template <int PARTS>
void launch(const wni_gemm &p, const wni_machine *machine)
{
    cudaFuncSetAttribute(mma_gemm<PARTS>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         WNI_MMA_SHARED_BYTES);
    launch_dependent(mma_gemm<PARTS>, shape<PARTS>::item::count(p), WARPS * WARP,
                     WNI_MMA_SHARED_BYTES, p, machine);
}

} // namespace

WNI_LAUNCHER(wni_mma_gemm_cuda)
{
    const wni_gemm &p = *static_cast<const wni_gemm *>(arguments);
    p.bf16 ? launch<1>(p, machine) : launch<3>(p, machine);
}
