/* The instructions that the engine needs and CUDA C++ has no name for. */
#ifndef WNI_HARDWARE_CUH
#define WNI_HARDWARE_CUH

#include <cuda_pipeline_primitives.h>

#include "engines/persistent/plan.h"
#include "runtime/kernel.cuh"

/* The engine is never launched elsewhere, so code for other GPUs leaves it out. */
#if __CUDA_ARCH__ == 900
constexpr bool FOR_HOPPER = true;
#else
constexpr bool FOR_HOPPER = false;
#endif

constexpr int TEAM = WNI_TEAM_WARPS * WARP;

/* Sixteen bytes, read from the L2 cache or written to it in one piece. */
__device__ inline float4 load_whole(const float4 *from)
{
    float4 q;
    asm volatile("{ .reg .b128 all; .reg .b64 low, high;\n"
                 "ld.relaxed.gpu.global.b128 all, [%4];\n"
                 "mov.b128 {low, high}, all; mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high; }"
                 : "=f"(q.x), "=f"(q.y), "=f"(q.z), "=f"(q.w)
                 : "l"(from));
    return q;
}

__device__ inline void store_whole(float4 *to, float4 q)
{
    asm volatile("{ .reg .b128 all; .reg .b64 low, high;\n"
                 "mov.b64 low, {%0, %1}; mov.b64 high, {%2, %3}; mov.b128 all, {low, high};\n"
                 "st.relaxed.gpu.global.b128 [%4], all; }" ::"f"(q.x),
                 "f"(q.y), "f"(q.z), "f"(q.w), "l"(to));
}

/* Brings 128 bytes into the L2 cache. */
__device__ inline void prefetch(const void *line)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

/* Starts a copy of 16 bytes from the L2 cache, or of 8 that never change, into shared memory. */
template <int BYTES>
__device__ inline void start_copy(void *to, const void *from)
{
    __pipeline_memcpy_async(to, from, BYTES);
}

__device__ inline void finish_copies()
{
    __pipeline_commit();
    __pipeline_wait_prior(0);
}

/* Barriers for one team. The second tells all of its threads whether any of them said true. */
__device__ inline void barrier(unsigned number)
{
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(TEAM) : "memory");
}

__device__ inline bool barrier_any(unsigned number, bool mine)
{
    int any;
    asm volatile("{ .reg .pred mine, any; setp.ne.s32 mine, %1, 0;\n"
                 "bar.red.or.pred any, %2, %3, mine; selp.s32 %0, 1, 0, any; }"
                 : "=r"(any)
                 : "r"(static_cast<int>(mine)), "r"(number), "n"(TEAM)
                 : "memory");
    return __any_sync(ALL_LANES, any); /* tells the compiler that all lanes agree */
}

/* Tells the compiler that a warp's lanes all have this value, which makes branches on it cheap. */
__device__ inline int uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Read anew each time. Else the compiler works out once, for the whole kernel, all that follows
 * from it, and keeps that in memory, since the products need the registers. */
__device__ inline unsigned read_lane()
{
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane < WARP);
    return lane;
}

/* Has a value worked out here, ahead of a wait, and not later where it is used. */
__device__ inline unsigned ready(unsigned value)
{
    asm volatile("" : "+r"(value));
    return value;
}

__device__ inline float ready(float value)
{
    return __uint_as_float(ready(__float_as_uint(value)));
}

/* A warp adds a 16 x 8 by 8 x 8 product in TF32, which reads 11 bits of each float's 24. Lane
 * 4g + q holds the quads (g, q) of `a` and `sums`, and row g, columns 2q and 2q + 1, of `b`. */
__device__ inline void add_product(float4 &sums, float4 a, float b0, float b1)
{
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.z)), "r"(__float_as_uint(a.y)),
          "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

#endif
