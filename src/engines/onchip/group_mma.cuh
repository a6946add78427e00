/* Matmuls of 64 rows by a warp group, which is four warps. On Hopper they are wgmma instructions,
 * which run in the background from group_start until group_wait. Elsewhere each warp does its 16
 * rows at once with mma.sync, on the same layouts.
 *
 * A value is the sum of PARTS bfloat16 numbers. With one part that is bfloat16's precision. With
 * three, six MMAs give float32's: the bf16x3 split. */
#ifndef WNI_ONCHIP_GROUP_MMA_CUH
#define WNI_ONCHIP_GROUP_MMA_CUH

#include "runtime/mma.cuh"
#include "runtime/ptx.cuh"

constexpr int GROUP_THREADS = 4 * WARP;

/* A lane's fragments (see mma.cuh) of a result of 8 COUNT columns. Warp w has rows 16 w onwards. */
template <int COUNT>
struct accumulators {
    float4 at[COUNT];
};

/* The same as a left operand of 16 STEPS columns. A result turns into one with no exchange between
 * lanes, which is what lets a chain of layers stay in registers. */
template <int PARTS, int STEPS>
struct fragments {
    uint4 at[PARTS][STEPS];
};

/* Takes the next part off two values. RELU, for a lone part, first zeroes what is negative. */
template <bool RELU = false>
__device__ inline unsigned take_part(float &first, float &second)
{
    unsigned pair = pack_bf16(first, second);
    if constexpr (RELU && COMPILED_WITH_MMA)
        asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    first -= unpack_bf16(pair).x;
    second -= unpack_bf16(pair).y;
    return pair;
}

template <int PARTS, bool RELU = false, int COUNT>
__device__ __forceinline__ fragments<PARTS, COUNT / 2> split(accumulators<COUNT> c)
{
    fragments<PARTS, COUNT / 2> a;
#pragma unroll
    for (int k = 0; k < COUNT / 2; k++)
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            float4 &left = c.at[2 * k], &right = c.at[2 * k + 1];
            a.at[part][k] = {take_part<RELU>(left.x, left.y), take_part<RELU>(left.z, left.w),
                             take_part<RELU>(right.x, right.y), take_part<RELU>(right.z, right.w)};
        }
    return a;
}

/* All ones in each half of a pair whose bfloat16 is not zero. */
__device__ inline unsigned nonzero_halves(unsigned pair)
{
#if __CUDA_ARCH__ >= 900
    asm("set.ne.u32.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
    return pair;
#else
    return __vcmpne2(pair, 0);
#endif
}

/* What one MMA reads of a matrix in shared memory: 16 along k, of each of its lines. It is made of
 * 8 x 8 core matrices of 128 bytes, and the strides lead from one of those to the next. */
template <bool TRANSPOSED>
struct slab {
    unsigned address;
    unsigned k_stride, line_stride;
};

/* A matrix in shared memory, part after part. A part is a list of panels of 8 columns, each stored
 * row by row, so the tensor cores can read the matrix and its transpose from one copy. */
template <int ROWS, int COLUMNS>
struct matrix {
    static constexpr unsigned PANEL_BYTES = ROWS * 16, PART_BYTES = COLUMNS / 8 * PANEL_BYTES;
    char *start;

    /* The two values of this lane's fragment in one row of a panel. */
    __device__ unsigned &pair(int part, int panel, int row) const
    {
        return *reinterpret_cast<unsigned *>(start + part * PART_BYTES + panel * PANEL_BYTES +
                                             row * 16 + threadIdx.x % 4 * 4);
    }

    /* The row that this lane names to ldmatrix or stmatrix, for its warp's 16 x 16 values. */
    __device__ unsigned row_address(int part, int k) const
    {
        unsigned lane = threadIdx.x % WARP, top = threadIdx.x % GROUP_THREADS / WARP * 16;
        return __cvta_generic_to_shared(start) + (top + lane % 16) * 16 + lane / 16 * PANEL_BYTES +
               part * PART_BYTES + 2 * k * PANEL_BYTES;
    }

    __device__ uint4 load(int part, int k) const
    {
        return ldmatrix<false>(row_address(part, k));
    }

    template <int PARTS, int STEPS>
    __device__ void store(const fragments<PARTS, STEPS> &a) const
    {
#pragma unroll
        for (int part = 0; part < PARTS; part++)
#pragma unroll
            for (int k = 0; k < STEPS; k++) {
                uint4 x = a.at[part][k];
#if __CUDA_ARCH__ >= 900
                asm volatile(
                    "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                        row_address(part, k)),
                    "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w)
                    : "memory");
#else
                int row = threadIdx.x % GROUP_THREADS / WARP * 16 + threadIdx.x % WARP / 4;
                pair(part, 2 * k, row) = x.x;
                pair(part, 2 * k, row + 8) = x.y;
                pair(part, 2 * k + 1, row) = x.z;
                pair(part, 2 * k + 1, row + 8) = x.w;
#endif
            }
    }

    /* Step k of a matmul that sums along the rows, or if TRANSPOSED down the columns. */
    template <bool TRANSPOSED>
    __device__ slab<TRANSPOSED> step(int part, int k) const
    {
        unsigned along = TRANSPOSED ? 128 : PANEL_BYTES, across = TRANSPOSED ? PANEL_BYTES : 128;
        unsigned address = __cvta_generic_to_shared(start);
        return {address + part * PART_BYTES + 2 * k * along, along, across};
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <bool TRANSPOSED>
__device__ inline uint64_t descriptor_of(slab<TRANSPOSED> s)
{
    return uint64_t{s.line_stride >> 4} << 32 | (s.address / 16 + (s.k_stride >> 4 << 16));
}

#define C(i) "+f"(c.at[i].x), "+f"(c.at[i].y), "+f"(c.at[i].z), "+f"(c.at[i].w)
#define C8 C(0), C(1), C(2), C(3), C(4), C(5), C(6), C(7)
#define A_AND_B "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor_of(b))
#define FIRST_32                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

/* c = a b, plus c if `add`. */
template <int COUNT, bool TRANSPOSED>
__device__ inline void group_mma(accumulators<COUNT> &c, uint4 a, slab<TRANSPOSED> b, int add)
{
    if constexpr (COUNT == 8)
        asm volatile("{.reg .pred p; setp.ne.b32 p, %37, 0;"
                     "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32
                     "}, {%32, %33, %34, %35}, %36, p, 1, 1, %38;}"
                     : C8
                     : A_AND_B, "r"(add), "n"(int{TRANSPOSED}));
    else
        asm volatile("{.reg .pred p; setp.ne.b32 p, %13, 0;"
                     "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "
                     "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, p, 1, 1, %14;}"
                     : C(0), C(1)
                     : A_AND_B, "r"(add), "n"(int{TRANSPOSED}));
}

__device__ inline void group_mma(accumulators<9> &c, slab<true> a, slab<true> b, int add)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %38, 0;"
                 "wgmma.mma_async.sync.aligned.m64n72k16.f32.bf16.bf16 {" FIRST_32
                 ", %32, %33, %34, %35}, %36, %37, p, 1, 1, 1, 1;}"
                 : C8, C(8)
                 : "l"(descriptor_of(a)), "l"(descriptor_of(b)), "r"(add));
}

/* Waits for all but the latest RUNNING matmuls. `c` is the result of one that has then ended. */
template <int RUNNING, int COUNT>
__device__ inline void group_wait(accumulators<COUNT> &c)
{
    wgmma_wait<RUNNING>();
#pragma unroll
    for (int i = 0; i < COUNT; i++) /* keeps the compiler from reading c any sooner */
        asm volatile("" : C(i)::"memory");
}

#undef C

/* Between a thread's stores to shared memory and the barrier after which wgmma reads them. */
__device__ inline void fence_for_group_mma()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#else

/* Two panels of 8 lines, as the four core matrices that ldmatrix takes. */
template <bool TRANSPOSED>
__device__ inline uint4 load_lines(slab<TRANSPOSED> s, int first, int second)
{
    unsigned lane = threadIdx.x % WARP;
    return ldmatrix<TRANSPOSED>(s.address + (lane < 16 ? first : second) * s.line_stride +
                                lane / 8 % 2 * s.k_stride + lane % 8 * 16);
}

template <int COUNT, bool TRANSPOSED>
__device__ inline void group_mma(accumulators<COUNT> &c, uint4 a, slab<TRANSPOSED> b, int add)
{
    if (!add)
        c = {};
#pragma unroll
    for (int j = 0; j < COUNT; j += 2) {
        uint4 lines = load_lines(b, j, j + 1 < COUNT ? j + 1 : j);
        mma_bf16(c.at[j], a, lines.x, lines.y);
        if (j + 1 < COUNT)
            mma_bf16(c.at[j + 1], a, lines.z, lines.w);
    }
}

__device__ inline void group_mma(accumulators<9> &c, slab<true> a, slab<true> b, int add)
{
    int warp = threadIdx.x % GROUP_THREADS / WARP;
    uint4 lines = load_lines(a, 2 * warp, 2 * warp + 1);
    group_mma(c, uint4{lines.x, lines.z, lines.y, lines.w}, b, add);
}

template <int RUNNING, int COUNT>
__device__ inline void group_wait(accumulators<COUNT> &)
{
}

__device__ inline void fence_for_group_mma()
{
}

#endif

/* Starts c = a b, plus c if `add`, where a(part, k) and b(part, k) give the operands of STEPS steps
 * along k. The smallest terms come first, so that the accumulator's truncation costs the least. */
template <int PARTS, int STEPS, int COUNT, class A, class B>
__device__ __forceinline__ void group_start(accumulators<COUNT> &c, bool add, A a, B b)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    wgmma_fence();
#endif
#pragma unroll
    for (int order = PARTS - 1; order >= 0; order--)
#pragma unroll
        for (int part = 0; part <= order; part++)
#pragma unroll
            for (int k = 0; k < STEPS; k++)
                group_mma(c, a(part, k), b(order - part, k), add || order < PARTS - 1 || part || k);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    wgmma_commit();
#endif
}

#endif
