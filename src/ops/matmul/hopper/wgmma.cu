/* Large products on Hopper's tensor cores, from operands in bf16 pieces.
 *
 * One block a multiprocessor stays for the whole product and takes one tile of c after another. It
 * has three groups of four warps. One thread of the first feeds a ring of slots in shared memory by
 * bulk copies. The other two multiply, 64 rows each. Blocks work in pairs, one above the other, and
 * each fetches half of their common b for both. */
#include "ops/matmul/hopper/wgmma.cuh"

constexpr int GROUP = 4 * WARP, THREADS = 3 * GROUP;

/* A slot holds one piece of each patch that a step of 64 along k needs: two of a, then those of b.
 */
template <int PIECES>
struct layout {
    static constexpr int COLUMNS = PIECES == 1 ? WNI_PAIR_COLUMNS_BF16 : WNI_PAIR_COLUMNS;
    static constexpr int B_PATCHES = COLUMNS / WNI_PATCH;
    static constexpr int SLOT_BYTES = (2 + B_PATCHES) * WNI_PIECE_BYTES;
    static constexpr int SLOTS = 224 * 1024 / SLOT_BYTES;
    static constexpr int SHARED_BYTES = 1024 + SLOTS * (SLOT_BYTES + 16);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A place in the ring. Each slot has a barrier that says "full" and one that says "free". */
template <int PIECES>
struct cursor : layout<PIECES> {
    using layout<PIECES>::SLOTS, layout<PIECES>::SLOT_BYTES;
    unsigned ring, slot = 0, lap = 0;

    __device__ cursor(unsigned start) : ring(start)
    {
    }
    __device__ unsigned data() const
    {
        return ring + slot * SLOT_BYTES;
    }
    __device__ unsigned full() const
    {
        return ring + SLOTS * SLOT_BYTES + slot * 16;
    }
    __device__ unsigned free() const
    {
        return full() + 8;
    }
    __device__ void advance()
    {
        if (++slot == SLOTS)
            slot = 0, lap ^= 1;
    }
    /* Waits for the slot to fill, and returns its address without the block's rank above it. */
    __device__ unsigned take()
    {
        unsigned address = data() % (1 << 18);
        barrier_wait(full(), lap);
        advance();
        return address;
    }
    /* Tells both blocks of the pair that this warp has done with the slot. */
    __device__ void release()
    {
        if (threadIdx.x % WARP < 2)
            barrier_arrive(free(), threadIdx.x % WARP);
        advance();
    }
};

/* This block's part of a job, counted in patches. Jobs run down bands of eight tiles, so that those
 * in progress together share their operands in the L2 cache. */
struct job {
    int row, column, slice, first, steps;

    __device__ job(const wni_gemm &p, unsigned index, int columns)
    {
        unsigned down = wni_ceil_div(p.m, WNI_PAIR_ROWS), across = wni_ceil_div(p.n, columns);
        unsigned tile = index % (down * across), top = tile / (8 * across) * 8;
        unsigned height = min(8U, down - top), within = tile - top * across;
        row = (top + within % height) * 4 + blockIdx.x % 2 * 2;
        column = within / height * (columns / WNI_PATCH);
        slice = index / (down * across);
        first = slice * (p.slice_length / WNI_PATCH);
        steps = wni_ceil_div(wni_min(p.slice_length, p.k - slice * p.slice_length), WNI_PATCH);
    }
};

/* Past the last line, any patch will do: those sums are never stored. */
template <int PIECES>
static __device__ const char *piece_at(const wni_lines &operand, int64_t lines, int patch, int step,
                                       int piece)
{
    int across = (operand.pitch + WNI_PATCH - 1) >> 6;
    patch = min(patch, int((lines - 1) >> 6));
    int index = operand.in_rows ? patch * across + step : step * across + patch;
    return static_cast<const char *>(operand.pieces) +
           int64_t(index * PIECES + piece) * WNI_PIECE_BYTES;
}

template <int PIECES>
static __device__ void feed(const wni_gemm &p, const job &work, cursor<PIECES> &to)
{
    constexpr int HALF = layout<PIECES>::B_PATCHES / 2;
    for (int step = work.first; step < work.first + work.steps; step++)
#pragma unroll 1
        for (int piece = PIECES - 1; piece >= 0; piece--, to.advance()) {
            barrier_wait(to.free(), to.lap ^ 1);
            barrier_expect(to.full(), to.SLOT_BYTES);
            for (int i = 0; i < 2; i++)
                copy_piece(to.data() + i * WNI_PIECE_BYTES,
                           piece_at<PIECES>(p.a, p.m, work.row + i, step, piece), to.full());
            for (int half = 0, i = blockIdx.x % 2 * HALF; half < HALF; half++, i++)
                copy_piece_to_both(to.data() + (2 + i) * WNI_PIECE_BYTES,
                                   piece_at<PIECES>(p.b, p.n, work.column + i, step, piece),
                                   to.full());
        }
}

static __device__ unsigned own_half()
{
    return __shfl_sync(ALL_LANES, threadIdx.x / GROUP - 1, 0); /* known to be uniform */
}

/* Starts d = (a's piece in one slot) (b's piece in another), plus d if `add`. */
template <bool A_ROWS, bool B_ROWS, int COUNT>
static __device__ void start(float (&d)[COUNT], unsigned a_piece, unsigned b_slot, bool add)
{
#pragma unroll
    for (int k = 0; k < WNI_PATCH; k += 16)
        wgmma<A_ROWS, B_ROWS>(d, describe(a_piece + k * (A_ROWS ? 2 : 128)),
                              describe(b_slot + 2 * WNI_PIECE_BYTES + k * (B_ROWS ? 2 : 128)),
                              add || k > 0);
}

template <bool A_ROWS, bool B_ROWS>
static __device__ void multiply(float (&sums)[128], int steps, cursor<1> &next)
{
    cursor<1> used = next;
    unsigned own = own_half() * WNI_PIECE_BYTES;
    for (int step = 0; step < steps; step++) {
        unsigned slot = next.take();
        wgmma_fence();
        start<A_ROWS, B_ROWS>(sums, slot + own, slot, true);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            used.release();
    }
    wgmma_wait<0>();
    used.release();
    pin(sums);
}

/* An operand is x0 + x1 / 128 + x2 / 128², and float32 accuracy takes six of the nine products:
 *
 *     a0 b0  +  (a0 b1 + a1 b0) / 128  +  (a0 b2 + a1 b1 + a2 b0) / 128²
 *
 * The tensor cores truncate as they add, which would drift over a long k. So the outer terms start
 * afresh at each step and join `sums` by a float32 addition. The middle term is too small for its
 * drift to show. It runs on, and keeps the tensor cores busy during those additions. A small term
 * that is not finite is dropped: an Inf or NaN comes through a0 b0 alone. */
static __device__ float if_finite(float x)
{
    return fabsf(x) < INFINITY ? x : 0;
}

template <bool A_ROWS, bool B_ROWS>
static __device__ void multiply(float (&sums)[64], int steps, cursor<3> &next)
{
    cursor<3> used = next;
    unsigned own = own_half() * WNI_PIECE_BYTES;
    float outer[64] = {}, middle[64] = {};
    for (int step = 0; step < steps; step++) {
        unsigned x2 = next.take(), x1 = next.take();
        pin(outer);
        wgmma_fence();
        start<A_ROWS, B_ROWS>(outer, x1 + own, x1, false);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            used.release(), used.release();
        unsigned x0 = next.take();
        wgmma_fence();
        start<A_ROWS, B_ROWS>(outer, x2 + own, x0, true);
        start<A_ROWS, B_ROWS>(outer, x0 + own, x2, true);
        wgmma_commit();
        wgmma_fence();
        start<A_ROWS, B_ROWS>(middle, x0 + own, x1, true);
        wgmma_commit();
        wgmma_wait<1>();
        used.release();
        pin(outer);
#pragma unroll
        for (int i = 0; i < 64; i++)
            outer[i] = if_finite(outer[i]) * 0x1p-14f;
        pin(outer);
        wgmma_fence();
        start<A_ROWS, B_ROWS>(outer, x0 + own, x0, true);
        wgmma_commit();
        wgmma_fence();
        start<A_ROWS, B_ROWS>(middle, x1 + own, x0, true);
        wgmma_commit();
        wgmma_wait<1>();
        pin(outer);
#pragma unroll
        for (int i = 0; i < 64; i++)
            sums[i] += outer[i];
    }
    wgmma_wait<0>();
    used.release(), used.release();
    pin(middle);
#pragma unroll
    for (int i = 0; i < 64; i++)
        sums[i] += if_finite(middle[i]) * 0x1p-7f;
}

/* Of each 8 columns, a lane holds two neighbours in one row and two 8 rows below. It trades with
 * the next lane, and then holds whole quads: the even lane of one 8 columns, the odd of the next.
 */
template <bool PLAIN, int COUNT>
static __device__ void write_quads(const tile_writer &writer, const float (&sums)[COUNT])
{
    constexpr int BATCH = PLAIN ? 16 : 8;
    bool odd = threadIdx.x % 2;
#pragma unroll
    for (int first = 0; first < COUNT / 4; first += BATCH) {
        float4 addends[BATCH];
#pragma unroll
        for (int quad = first; quad < first + BATCH; quad++)
            addends[quad - first] = writer.addend<PLAIN>(quad % 2 * 8, quad / 2 * 16);
#pragma unroll
        for (int quad = first; quad < first + BATCH; quad++) {
            const float *left = sums + quad / 2 * 8 + quad % 2 * 2, *right = left + 4;
            float u = __shfl_xor_sync(ALL_LANES, odd ? left[0] : right[0], 1);
            float v = __shfl_xor_sync(ALL_LANES, odd ? left[1] : right[1], 1);
            float4 sum = odd ? float4{u, v, right[0], right[1]} : float4{left[0], left[1], u, v};
            writer.write<PLAIN, false>(quad % 2 * 8, quad / 2 * 16, sum, addends[quad - first]);
        }
    }
}

template <int COUNT>
static __device__ void write_tile(const wni_gemm &p, const job &work, const float (&sums)[COUNT])
{
    unsigned lane = threadIdx.x % WARP, warp = (threadIdx.x - GROUP) / WARP;
    const tile_writer writer(p, epilogue_of(p, work.slice),
                             int64_t(work.row) * WNI_PATCH + warp * 16 + lane / 4,
                             int64_t(work.column) * WNI_PATCH + lane % 2 * 8 + lane / 2 % 2 * 4);
    writer.plain ? write_quads<true>(writer, sums) : write_quads<false>(writer, sums);
}

#endif

template <int PIECES>
static __host__ __device__ unsigned job_count(const wni_gemm &p)
{
    return wni_ceil_div(p.m, WNI_PAIR_ROWS) * wni_ceil_div(p.n, layout<PIECES>::COLUMNS) * p.slices;
}

template <int PIECES>
static __global__ void __launch_bounds__(THREADS, 1) hopper(const __grid_constant__ wni_gemm p)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int COLUMNS = layout<PIECES>::COLUMNS;
    extern __shared__ char shared[];
    cursor<PIECES> next((__cvta_generic_to_shared(shared) + 1023) / 1024 * 1024);
    if (threadIdx.x == 0) {
        for (cursor<PIECES> each = next; each.lap == 0; each.advance()) {
            barrier_init(each.full(), 1);
            barrier_init(each.free(), 16); /* the multiplying warps of both blocks */
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_sync();
    pdl_wait();

    unsigned jobs = job_count<PIECES>(p);
    if (threadIdx.x < GROUP) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            for (unsigned index = blockIdx.x / 2; index < jobs; index += gridDim.x / 2)
                feed(p, job(p, index, COLUMNS), next);
        cluster_sync(); /* the other block may still signal this one */
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        for (unsigned index = blockIdx.x / 2; index < jobs; index += gridDim.x / 2) {
            const job work(p, index, COLUMNS);
            float sums[COLUMNS / 2] = {};
            if (p.a.in_rows)
                p.b.in_rows ? multiply<true, true>(sums, work.steps, next)
                            : multiply<true, false>(sums, work.steps, next);
            else
                p.b.in_rows ? multiply<false, true>(sums, work.steps, next)
                            : multiply<false, false>(sums, work.steps, next);
            write_tile(p, work, sums);
        }
        cluster_sync();
    }
#endif
}

template <int PIECES>
static void launch(const wni_gemm &p, const wni_machine *machine)
{
    constexpr int BYTES = layout<PIECES>::SHARED_BYTES;
    cudaFuncSetAttribute(hopper<PIECES>, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    unsigned pairs = wni_min(job_count<PIECES>(p), machine->multiprocessors / 2);
    launch_clusters(hopper<PIECES>, 2 * pairs, 2, THREADS, BYTES, p, machine);
}

WNI_LAUNCHER(wni_hopper_cuda)
{
    const wni_gemm &p = *static_cast<const wni_gemm *>(arguments);
    p.bf16 ? launch<1>(p, machine) : launch<3>(p, machine);
}
