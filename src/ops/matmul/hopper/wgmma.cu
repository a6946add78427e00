/* Large matmuls on Hopper's tensor cores, from packed operands. Read packed.cuh first, for the
 * bf16x3 split; wgmma.cuh has the instructions.
 *
 * The kernel is persistent: it has one block a multiprocessor, and each cluster of two blocks takes
 * one work item after another. It is also warp-specialised: a block has three warp groups of four
 * warps:
 *
 *     the producer    has one thread start bulk copies into a ring of stages in shared memory,
 *     two consumers   each multiply 64 rows of a by all of the block's b, and write those rows.
 *
 * The producer runs ahead as far as the ring allows, also into the next work item while the
 * consumers write this one. A cluster's two blocks compute 128 rows each of the same
 * columns of c. So they need the same b: each reads half of it, and multicasts that to both.
 *
 * A tile here is 64 x 64. Every split of k must be at least one step long, and start at a tile. */
#include "ops/matmul/hopper/wgmma.cuh"
#include "ops/matmul/hopper/wgmma.h"

namespace
{

constexpr int WARP_GROUP = 4 * WARP, CONSUMERS = 2, THREADS = (1 + CONSUMERS) * WARP_GROUP;
constexpr int TILE = WNI_PACK_TILE, CLUSTER = WNI_WGMMA_CLUSTER;
static_assert(WNI_WGMMA_ROWS == CLUSTER * CONSUMERS * TILE);

/* A step along k is one tile deep. A stage holds one bf16 part of each tile that a step needs: a
 * tile of a for each consumer, and then those of b. So a step fills PARTS stages. */
template <int PARTS>
struct shape {
    static constexpr int COLUMNS = PARTS == 1 ? WNI_WGMMA_COLUMNS_BF16 : WNI_WGMMA_COLUMNS;
    static constexpr int B_TILES = COLUMNS / TILE;
    static constexpr int STAGE_BYTES = (CONSUMERS + B_TILES) * WGMMA_PART_BYTES;
    /* The swizzle needs the ring aligned. After the stages come two mbarriers for each. */
    static constexpr int ALIGNMENT = 1024;
    static constexpr int STAGES = (WNI_WGMMA_SHARED_BYTES - ALIGNMENT) / (STAGE_BYTES + 16);
    static_assert(STAGES > PARTS, "a consumer holds that many stages at once");
    static constexpr int SHARED_BYTES = ALIGNMENT + STAGES * (STAGE_BYTES + 16);
    using item = work_item<WNI_WGMMA_ROWS, COLUMNS>;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A position in the ring. A stage has two mbarriers: `full`, at which consumers wait for its
 * copies, and `empty`, at which the producer waits until it may overwrite it. Each ends one phase
 * for every lap of the ring, so the phase bit flips with every lap. */
template <int PARTS>
struct cursor : shape<PARTS> {
    using shape<PARTS>::STAGES, shape<PARTS>::STAGE_BYTES;
    unsigned ring, stage = 0, phase = 0;

    __device__ cursor(unsigned start) : ring(start)
    {
    }
    __device__ unsigned data() const
    {
        return ring + stage * STAGE_BYTES;
    }
    __device__ unsigned full() const
    {
        return ring + STAGES * STAGE_BYTES + stage * 16;
    }
    __device__ unsigned empty() const
    {
        return full() + 8;
    }
    __device__ void advance()
    {
        if (++stage == STAGES)
            stage = 0, phase ^= 1;
    }
    /* A consumer waits for the stage to fill, and moves on. It gets the address for a descriptor,
     * which is the low 18 bits: those above say which block of the cluster is meant. */
    __device__ unsigned acquire()
    {
        unsigned address = data() % (1 << 18);
        mbarrier_wait(full(), phase);
        advance();
        return address;
    }
    /* A consumer's warp has done with the stage, and moves on. It tells both blocks' producers,
     * since the multicasts of either write into this block. */
    __device__ void release()
    {
        if (threadIdx.x % WARP < CLUSTER)
            mbarrier_arrive(empty(), threadIdx.x % WARP);
        advance();
    }
};

/* This block's half of a work item, counted in tiles of 64. */
template <int PARTS>
struct block_work {
    int row, column, k_split, first_step, steps;

    __device__ block_work(const wni_gemm &p, unsigned index)
    {
        const typename shape<PARTS>::item item(p, index);
        row = (item.down * CLUSTER + blockIdx.x % CLUSTER) * CONSUMERS;
        column = item.across * shape<PARTS>::B_TILES;
        k_split = item.k_split;
        first_step = item.first_k(p) / TILE;
        steps = wni_ceil_div(item.k_count(p), TILE);
    }
};

/* ---- The producer ---- */

/* Where a part is stored. `size` is m for a and n for b, and `tile` counts along that axis. Past
 * the edge any tile will do, since those sums are never stored. An operand is k-major if k runs
 * along its stored rows. */
template <int PARTS>
__device__ const char *part_at(const wni_gemm_operand &x, int64_t size, int tile, int step,
                               int part)
{
    int tiles_per_row = uint64_t(x.pitch + TILE - 1) / TILE;
    tile = min(tile, int(uint64_t(size - 1) / TILE));
    int index = x.k_major ? tile * tiles_per_row + step : step * tiles_per_row + tile;
    return static_cast<const char *>(x.packed) + int64_t(index * PARTS + part) * WGMMA_PART_BYTES;
}

/* Of each step it sends part 2, then 1, then 0, which is the order in which they are released. */
template <int PARTS>
__device__ void produce(const wni_gemm &p, const block_work<PARTS> &work, cursor<PARTS> &to)
{
    constexpr int OWN_B_TILES = shape<PARTS>::B_TILES / CLUSTER;
    for (int step = work.first_step; step < work.first_step + work.steps; step++)
#pragma unroll 1
        for (int part = PARTS - 1; part >= 0; part--, to.advance()) {
            mbarrier_wait(to.empty(), to.phase ^ 1); /* the lap before; on the first, no wait */
            /* The bytes include the other block's half of b, which may even have landed already. */
            mbarrier_expect(to.full(), to.STAGE_BYTES);
            for (int i = 0; i < CONSUMERS; i++)
                copy_part(to.data() + i * WGMMA_PART_BYTES,
                          part_at<PARTS>(p.a, p.m, work.row + i, step, part), to.full());
            for (int n = 0, j = blockIdx.x % CLUSTER * OWN_B_TILES; n < OWN_B_TILES; n++, j++)
                multicast_part(to.data() + (CONSUMERS + j) * WGMMA_PART_BYTES,
                               part_at<PARTS>(p.b, p.n, work.column + j, step, part), to.full());
        }
}

/* ---- The consumers ----
 *
 * wgmma reads shared memory after it has returned, so a consumer has two cursors: `next` acquires
 * stages, and `used` follows it and releases each once the wgmmas that read it have ended. */

/* Where this consumer's tile of a lies in a stage. wgmma's descriptors must be the same in all
 * lanes. */
__device__ unsigned own_a_offset()
{
    return warp_uniform(threadIdx.x / WARP_GROUP - 1) * WGMMA_PART_BYTES;
}

/* Starts one term of a step: d = a b, plus d if `add`. a and b may be in different stages. */
template <bool A_K_MAJOR, bool B_K_MAJOR, int COUNT>
__device__ void start_term(float (&d)[COUNT], unsigned a_tile, unsigned b_stage, bool add)
{
    unsigned b_tiles = b_stage + CONSUMERS * WGMMA_PART_BYTES;
#pragma unroll
    for (int k = 0; k < TILE; k += 16) /* k runs along a row of 2-byte values, or down the rows */
        wgmma<A_K_MAJOR, B_K_MAJOR>(d, descriptor(a_tile + k * (A_K_MAJOR ? 2 : WGMMA_ROW_BYTES)),
                                    descriptor(b_tiles + k * (B_K_MAJOR ? 2 : WGMMA_ROW_BYTES)),
                                    add || k > 0);
}

/* bf16: one step is always running while the one before it is released. */
template <bool A_K_MAJOR, bool B_K_MAJOR>
__device__ void consume(float (&sums)[128], int steps, cursor<1> &next)
{
    cursor<1> used = next;
    unsigned own = own_a_offset();
    for (int step = 0; step < steps; step++) {
        unsigned stage = next.acquire();
        wgmma_fence();
        start_term<A_K_MAJOR, B_K_MAJOR>(sums, stage + own, stage, true);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            used.release();
    }
    wgmma_wait<0>();
    used.release();
    compiler_fence(sums);
}

/* float32: the six terms of packed.cuh, in three sets of registers.
 *
 *     fresh    starts from zero in every step, takes order 2, is scaled down, and takes order 0,
 *     sums     gets `fresh` added to it after every step, with rounding,
 *     order1   runs on through all steps, and joins `sums` at the end.
 *
 * The threads twice work on `fresh` with ordinary instructions. Each time a term of order 1 has
 * been started just before, which keeps the tensor cores busy meanwhile. */
template <bool A_K_MAJOR, bool B_K_MAJOR>
__device__ void consume(float (&sums)[64], int steps, cursor<3> &next)
{
    cursor<3> used = next;
    unsigned own = own_a_offset();
    float fresh[64] = {}, order1[64] = {};
    auto start = [=](float(&d)[64], unsigned a_stage, unsigned b_stage, bool add = true) {
        start_term<A_K_MAJOR, B_K_MAJOR>(d, a_stage + own, b_stage, add);
    };
    for (int step = 0; step < steps; step++) {
        /* part2, part1 and part0 are the addresses of the stages that hold those parts. */
        unsigned part2 = next.acquire(), part1 = next.acquire();
        compiler_fence(fresh);
        wgmma_fence();
        start(fresh, part1, part1, false); /* a1 b1 */
        wgmma_commit();
        wgmma_wait<1>(); /* the step before has ended: release its parts 1 and 0 */
        if (step > 0)
            used.release(), used.release();

        unsigned part0 = next.acquire();
        wgmma_fence();
        start(fresh, part2, part0); /* a2 b0 */
        start(fresh, part0, part2); /* a0 b2 */
        wgmma_commit();
        wgmma_fence();
        start(order1, part0, part1); /* a0 b1 */
        wgmma_commit();
        wgmma_wait<1>(); /* order 2 has ended: release part 2 */
        used.release();
        compiler_fence(fresh);
#pragma unroll
        for (int i = 0; i < 64; i++)
            fresh[i] = if_finite(fresh[i]) * (1 / (PART_SCALE * PART_SCALE));
        compiler_fence(fresh);

        wgmma_fence();
        start(fresh, part0, part0); /* a0 b0 */
        wgmma_commit();
        wgmma_fence();
        start(order1, part1, part0); /* a1 b0 */
        wgmma_commit();
        wgmma_wait<1>(); /* order 0 has ended */
        compiler_fence(fresh);
#pragma unroll
        for (int i = 0; i < 64; i++)
            sums[i] += fresh[i];
    }
    wgmma_wait<0>();
    used.release(), used.release();
    compiler_fence(order1);
#pragma unroll
    for (int i = 0; i < 64; i++)
        sums[i] += if_finite(order1[i]) * (1 / PART_SCALE);
}

#endif

template <int PARTS>
__global__ void __launch_bounds__(THREADS, 1) wgmma_gemm(const __grid_constant__ wni_gemm p)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    using S = shape<PARTS>;
    extern __shared__ char shared[];
    cursor<PARTS> next((__cvta_generic_to_shared(shared) + S::ALIGNMENT - 1) / S::ALIGNMENT *
                       S::ALIGNMENT);
    if (threadIdx.x == 0) {
        for (cursor<PARTS> each = next; each.phase == 0; each.advance()) {
            mbarrier_init(each.full(), 1); /* this block's producer */
            mbarrier_init(each.empty(), CLUSTER * CONSUMERS * WARP_GROUP / WARP);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_sync(); /* both blocks' mbarriers are ready */
    pdl_wait();

    /* The block starts with 168 registers a thread. The producer hands most of its own over. */
    unsigned items = S::item::count(p), first = blockIdx.x / CLUSTER, stride = gridDim.x / CLUSTER;
    if (threadIdx.x < WARP_GROUP) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            for (unsigned index = first; index < items; index += stride)
                produce(p, block_work<PARTS>(p, index), next);
        cluster_sync(); /* no block may end while the other can still arrive at its mbarriers */
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        for (unsigned index = first; index < items; index += stride) {
            const block_work<PARTS> work(p, index);
            float sums[TILE * S::COLUMNS / WARP_GROUP] = {};
            if (p.a.k_major)
                p.b.k_major ? consume<true, true>(sums, work.steps, next)
                            : consume<true, false>(sums, work.steps, next);
            else
                p.b.k_major ? consume<false, true>(sums, work.steps, next)
                            : consume<false, false>(sums, work.steps, next);
            unsigned warp = (threadIdx.x - WARP_GROUP) / WARP; /* each has 16 rows */
            write_warp_tile<S::COLUMNS>(p, work.k_split, int64_t(work.row) * TILE + warp * 16,
                                        int64_t(work.column) * TILE, sums);
        }
        cluster_sync();
    }
#else
    __trap();
#endif
}

template <int PARTS>
void launch(const wni_gemm &p, const wni_machine *machine)
{
    using S = shape<PARTS>;
    cudaFuncSetAttribute(wgmma_gemm<PARTS>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         S::SHARED_BYTES);
    unsigned clusters = wni_min(S::item::count(p), machine->multiprocessors / CLUSTER);
    launch_clusters(wgmma_gemm<PARTS>, clusters * CLUSTER, CLUSTER, THREADS, S::SHARED_BYTES, p,
                    machine);
}

} // namespace

WNI_LAUNCHER(wni_wgmma_gemm_cuda)
{
    const wni_gemm &p = *static_cast<const wni_gemm *>(arguments);
    p.bf16 ? launch<1>(p, machine) : launch<3>(p, machine);
}
