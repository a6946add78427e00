/* Large matmuls on the tensor cores of any GPU since Ampere, from packed operands (packed.cuh).
 *
 * A block of eight warps computes a tile of c: 128 x 128 in float32 precision, 128 x 256 in bf16.
 * The warps stand two down and four across, and keep their sums in registers. The block walks along
 * k in steps of 32. While ldmatrix and mma.sync work on one step, cp.async brings the next ones
 * into a ring of stages in shared memory. In float32 two stages fit, which is double buffering.
 *
 * Packing has done all that is irregular. The operands are padded with zeros, so no load is
 * checked, and a 16 x 16 tile is 512 bytes in a row, which one instruction of a warp copies and one
 * loads, without bank conflicts and transposed if need be. */
#include <cuda_pipeline_primitives.h>

#include "ops/matmul/packed.cuh"
#include "runtime/mma.cuh"
#include "runtime/ptx.cuh"

namespace
{

constexpr int WARPS_DOWN = 2, WARPS_ACROSS = 4, WARPS = WARPS_DOWN * WARPS_ACROSS;
constexpr int DEPTH = 2; /* of a step, in tiles */

/* A strip is the tiles of one step for 16 rows of a, or 16 columns of b. A stage holds the strips
 * of a, and then those of b. */
template <int PARTS>
struct shape {
    static constexpr int ROWS = WNI_MMA_ROWS;
    static constexpr int COLUMNS = PARTS == 1 ? WNI_MMA_COLUMNS_BF16 : WNI_MMA_COLUMNS;
    static constexpr int A_STRIPS = ROWS / MMA_TILE, B_STRIPS = COLUMNS / MMA_TILE;
    static constexpr int STRIP_BYTES = DEPTH * PARTS * MMA_PART_BYTES;
    static constexpr int STAGE_BYTES = (A_STRIPS + B_STRIPS) * STRIP_BYTES;
    static constexpr int STAGES = WNI_MMA_SHARED_BYTES / STAGE_BYTES;
    /* A warp's strips, and a lane's sums. */
    static constexpr int DOWN = A_STRIPS / WARPS_DOWN, ACROSS = B_STRIPS / WARPS_ACROSS;
    static constexpr int SUMS = DOWN * ACROSS * MMA_TILE * MMA_TILE / WARP;
    using item = work_item<ROWS, COLUMNS>;
};

/* Copies an operand's strips, one step after another. Warp w takes strips w, w + WARPS, ... */
template <int PARTS, int STRIPS, bool K_MAJOR>
struct copier {
    static constexpr int TILE_BYTES = PARTS * MMA_PART_BYTES;
    const char *from[STRIPS / WARPS];
    int64_t row_bytes; /* of a row of tiles */

    /* The operand is `size` long across k, and the block starts at its strip `first`. */
    __device__ copier(const wni_gemm_operand &x, int64_t size, int64_t first, int64_t k)
        : row_bytes(mma_tiles_across(x.pitch) * TILE_BYTES)
    {
        for (int i = 0; i < STRIPS / WARPS; i++) {
            /* Past the edge any strip will do, since those sums are never stored. */
            int64_t strip = wni_min(first + i * WARPS + threadIdx.x / WARP, (size - 1) / MMA_TILE);
            from[i] = static_cast<const char *>(x.packed) + threadIdx.x % WARP * 16 +
                      (K_MAJOR ? strip : k / MMA_TILE) * row_bytes +
                      (K_MAJOR ? k / MMA_TILE : strip) * TILE_BYTES;
        }
    }

    __device__ void start_step(char *to)
    {
        to += threadIdx.x / WARP * DEPTH * TILE_BYTES + threadIdx.x % WARP * 16;
        for (int i = 0; i < STRIPS / WARPS; i++)
            for (int k = 0; k < DEPTH; k++, from[i] += K_MAJOR ? TILE_BYTES : row_bytes)
                for (int at = 0; at < TILE_BYTES; at += MMA_PART_BYTES)
                    __pipeline_memcpy_async(to + (i * WARPS * DEPTH + k) * TILE_BYTES + at,
                                            from[i] + at, 16);
    }
};

/* A strip in registers, as the fragments of its tiles' parts. */
template <int PARTS>
struct fragments {
    uint4 at[DEPTH][PARTS];

    /* A part's four 8 x 8 matrices are stored down and then across. For the operand a, an MMA wants
     * them along m and then k; for b, along k and then n. So the middle two may have to swap. */
    template <bool IS_A, bool K_MAJOR>
    __device__ void load(const char *strip)
    {
        unsigned lane = threadIdx.x % WARP, i = lane / 8;
        unsigned matrix = IS_A == K_MAJOR ? i : i % 2 * 2 + i / 2;
        unsigned address = __cvta_generic_to_shared(strip) + matrix * 128 + lane % 8 * 16;
        for (int k = 0; k < DEPTH; k++)
            for (int part = 0; part < PARTS; part++, address += MMA_PART_BYTES)
                at[k][part] = ldmatrix<!K_MAJOR>(address);
    }
};

/* A strip of a times the left or right half of a strip of b. `sum` is the lane's four results, and
 * in float32 `small` collects their terms of order 1 and 2, in units of 1 / PART_SCALE. */
template <int PARTS>
__device__ __forceinline__ void multiply_add(float4 &sum, float4 &small, const fragments<PARTS> &a,
                                             const fragments<PARTS> &b, bool right)
{
    auto mma = [&](float4 &c, int a_part, int b_part) {
        for (int k = 0; k < DEPTH; k++) {
            uint4 both = b.at[k][b_part];
            mma_bf16(c, a.at[k][a_part], right ? both.z : both.x, right ? both.w : both.y);
        }
    };
    if constexpr (PARTS == 1) {
        mma(sum, 0, 0);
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
    auto strip = [](unsigned step, unsigned number) {
        return ring + step % S::STAGES * S::STAGE_BYTES + number * S::STRIP_BYTES;
    };
    int steps = wni_ceil_div(work.k_count(p), DEPTH * MMA_TILE);
    copier<PARTS, S::A_STRIPS, A_K_MAJOR> a_copier(p.a, p.m, work.down * S::A_STRIPS,
                                                   work.first_k(p));
    copier<PARTS, S::B_STRIPS, B_K_MAJOR> b_copier(p.b, p.n, work.across * S::B_STRIPS,
                                                   work.first_k(p));
    auto start_copies = [&](int step) {
        if (step < steps) {
            a_copier.start_step(strip(step, 0));
            b_copier.start_step(strip(step, S::A_STRIPS));
        }
        __pipeline_commit(); /* even if empty, so that the waits count the same to the end */
    };

    unsigned warp = threadIdx.x / WARP, first_a = warp / WARPS_ACROSS * S::DOWN;
    unsigned first_b = S::A_STRIPS + warp % WARPS_ACROSS * S::ACROSS;
    float4 large[S::DOWN][2 * S::ACROSS] = {}, small[S::DOWN][2 * S::ACROSS] = {};
    pdl_wait();
    for (int step = 0; step < S::STAGES - 1; step++)
        start_copies(step);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        /* After this barrier the step has arrived, and no warp still reads the one before. */
        __pipeline_wait_prior(S::STAGES - 2);
        __syncthreads();
        fragments<PARTS> a, b[S::ACROSS];
        for (int j = 0; j < S::ACROSS; j++)
            b[j].template load<false, B_K_MAJOR>(strip(step, first_b + j));
#pragma unroll
        for (int i = 0; i < S::DOWN; i++) {
            a.template load<true, A_K_MAJOR>(strip(step, first_a + i));
#pragma unroll
            for (int j = 0; j < 2 * S::ACROSS; j++)
                multiply_add(large[i][j], small[i][j], a, b[j / 2], j % 2);
            if (i == 0) /* once the tensor cores have work */
                start_copies(step + S::STAGES - 1);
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
    if (COMPILED_WITH_MMA) {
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
    allow_all_shared_memory(mma_gemm<PARTS>);
    launch_dependent(mma_gemm<PARTS>, shape<PARTS>::item::count(p), WARPS * WARP,
                     WNI_MMA_SHARED_BYTES, p, machine);
}

} // namespace

WNI_LAUNCHER(wni_mma_gemm_cuda)
{
    const wni_gemm &p = *static_cast<const wni_gemm *>(arguments);
    p.bf16 ? launch<1>(p, machine) : launch<3>(p, machine);
}
