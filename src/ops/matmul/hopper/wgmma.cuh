/* Hopper's instructions, one function each: mbarriers, the bulk copies of the tensor memory
 * accelerator (TMA), and the tensor cores' wgmma. Addresses in shared memory are 32-bit numbers,
 * from __cvta_generic_to_shared. */
#ifndef WNI_WGMMA_CUH
#define WNI_WGMMA_CUH

#include "ops/matmul/packed.cuh"
#include "runtime/ptx.cuh"

/* ---- The packed layout ----
 *
 * The matrix is padded with zeros and cut into tiles of 64 x 64, stored row by row, each with its
 * parts one after the other. A part is just what wgmma wants to find in shared memory, so a plain
 * copy brings it: 64 rows of 128 bytes, with the "128-byte swizzle", which permutes the 16-byte
 * chunks of a row by the row's number against bank conflicts. wgmma can read that transposed too.
 */
constexpr int WGMMA_ROW_BYTES = WNI_PACK_TILE * 2;
constexpr int WGMMA_PART_BYTES = WNI_PACK_TILE * WGMMA_ROW_BYTES;

__device__ inline unsigned wgmma_offset_in_part(unsigned row, unsigned column)
{
    return row * WGMMA_ROW_BYTES + (column * 2 ^ row % 8 * 16);
}

/* wgmma's matrix descriptor for parts that lie one after the other from `address` on. Its fields,
 * in units of 16 bytes: the start, the stride to the next 64 columns (used only for a b that is
 * read transposed), the stride to the next 8 rows; and at the top the 128-byte swizzle. */
__device__ inline uint64_t descriptor(unsigned address)
{
    return address >> 4 | uint64_t{WGMMA_PART_BYTES >> 4} << 16 |
           uint64_t{8 * WGMMA_ROW_BYTES >> 4} << 32 | uint64_t{1} << 62;
}

/* ---- mbarriers ----
 *
 * An mbarrier is 8 bytes of shared memory. Its phase ends, and the next begins, when it has had a
 * set number of arrivals and all the bytes that it was told to expect. */

__device__ inline void mbarrier_init(unsigned barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/* Arrives, and keeps the phase open until bulk copies have delivered this many bytes. */
__device__ inline void mbarrier_expect(unsigned barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Arrives at the mbarrier with this address in the cluster's block number `rank`. */
__device__ inline void mbarrier_arrive(unsigned barrier, unsigned rank)
{
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

/* Waits for the end of an even (0) or odd (1) phase. A new mbarrier is in phase 0, and counts as
 * having ended an odd one. A phase that never ends fails the launch. */
__device__ inline void mbarrier_wait(unsigned barrier, unsigned parity)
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

/* ---- Bulk copies of one part, which report their bytes to an mbarrier ---- */

__device__ inline void copy_part(unsigned to, const char *from, unsigned barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "n"(WGMMA_PART_BYTES), "r"(barrier)
                 : "memory");
}

/* One read lands at the same address in both blocks of the cluster, and reports in both. */
__device__ inline void multicast_part(unsigned to, const char *from, unsigned barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "n"(WGMMA_PART_BYTES), "r"(barrier), "h"(uint16_t{0b11})
                 : "memory");
}

/* ---- wgmma. Its fence, commit and wait are in runtime/ptx.cuh. ---- */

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

/* A warp group starts d[64, 2 COUNT] = a[64, 16] b[16, 2 COUNT], plus d if `add`, and goes on
 * without waiting. a and b are descriptors; one that is not K_MAJOR is read transposed. Each warp
 * holds 16 rows of d, in the 16 x 8 fragments of runtime/mma.cuh. */
template <bool A_K_MAJOR, bool B_K_MAJOR, int COUNT>
__device__ inline void wgmma(float (&d)[COUNT], uint64_t a, uint64_t b, int add)
{
    if constexpr (COUNT == 64)
        asm volatile("{.reg .pred p; setp.ne.b32 p, %66, 0;"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" FIRST_64
                     "}, %64, %65, p, 1, 1, %67, %68;}"
                     : D64(0)
                     : "l"(a), "l"(b), "r"(add), "n"(int{!A_K_MAJOR}), "n"(int{!B_K_MAJOR}));
    else
        asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;"
                     "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" FIRST_64
                     ", " SECOND_64 "}, %128, %129, p, 1, 1, %131, %132;}"
                     : D64(0), D64(64)
                     : "l"(a), "l"(b), "r"(add), "n"(int{!A_K_MAJOR}), "n"(int{!B_K_MAJOR}));
}

#endif
