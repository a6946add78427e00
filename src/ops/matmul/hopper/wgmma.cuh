/* Hopper's instructions, one function each: barriers that count bytes, the bulk copy engine (TMA),
 * and the tensor cores' wgmma. Addresses in shared memory are 32-bit offsets. */
#ifndef WNI_HOPPER_CUH
#define WNI_HOPPER_CUH

#include "ops/matmul/quad.cuh"

__device__ inline void barrier_init(unsigned barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/* Arrives, and keeps the phase open until copies have delivered this many bytes. */
__device__ inline void barrier_expect(unsigned barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Arrives at this barrier in one block of the cluster. */
__device__ inline void barrier_arrive(unsigned barrier, unsigned block)
{
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(block)
                 : "memory");
}

/* Waits for the end of the phase of this parity. One that never ends fails the launch. */
__device__ inline void barrier_wait(unsigned barrier, unsigned parity)
{
    asm volatile("{.reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
                 "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
                 "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 0x4000000; @p bra AGAIN; trap;\n"
                 "DONE:}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

__device__ inline void cluster_sync()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline void copy_piece(unsigned to, const char *from, unsigned barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "n"(int{WNI_PIECE_BYTES}), "r"(barrier)
                 : "memory");
}

/* One read that lands at the same place in both blocks of the cluster. */
__device__ inline void copy_piece_to_both(unsigned to, const char *from, unsigned barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "n"(int{WNI_PIECE_BYTES}), "r"(barrier), "h"(uint16_t{3})
                 : "memory");
}

/* Comes between ordinary use of an accumulator and a wgmma on it. */
__device__ inline void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Closes a batch of wgmmas. */
__device__ inline void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until no more than the last RUNNING batches are unfinished. */
template <int RUNNING>
__device__ inline void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(RUNNING) : "memory");
}

/* Keeps the compiler from moving work on an accumulator across this point. */
template <int COUNT>
__device__ inline void pin(float (&d)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(d[i])::"memory");
}

/* Describes pieces that lie side by side: 8192 bytes to the next 64 columns, 1024 to the next 8
 * rows, and the 128-byte swizzle. */
__device__ inline uint64_t describe(unsigned address)
{
    return address >> 4 | uint64_t{WNI_PIECE_BYTES >> 4} << 16 | uint64_t{1024 >> 4} << 32 |
           uint64_t{1} << 62;
}

#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D16(i) D4(i), D4(i + 4), D4(i + 8), D4(i + 12)
#define D64(i) D16(i), D16(i + 16), D16(i + 32), D16(i + 48)
#define FIRST_64                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "   \
    "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "   \
    "%56, %57, %58, %59, %60, %61, %62, %63"
#define SECOND_64                                                                                  \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, "   \
    "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, "   \
    "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, "   \
    "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

/* Four warps start d[64, 2 COUNT] = a[64, 16] b[16, 2 COUNT], plus d if `add`. */
template <bool A_ROWS, bool B_ROWS, int COUNT>
__device__ inline void wgmma(float (&d)[COUNT], uint64_t a, uint64_t b, int add)
{
    if constexpr (COUNT == 64)
        asm volatile("{.reg .pred p; setp.ne.b32 p, %66, 0;"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" FIRST_64
                     "}, %64, %65, p, 1, 1, %67, %68;}"
                     : D64(0)
                     : "l"(a), "l"(b), "r"(add), "n"(int{!A_ROWS}), "n"(int{!B_ROWS}));
    else
        asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;"
                     "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" FIRST_64
                     ", " SECOND_64 "}, %128, %129, p, 1, 1, %131, %132;}"
                     : D64(0), D64(64)
                     : "l"(a), "l"(b), "r"(add), "n"(int{!A_ROWS}), "n"(int{!B_ROWS}));
}

#endif
