/* Instructions that CUDA C++ has no name for, and three hints to the compiler. */
#ifndef WNI_PERSISTENT_PTX_CUH
#define WNI_PERSISTENT_PTX_CUH

#include "engines/persistent/plan.h"
#include "runtime/mma.cuh"

/* The engine is never launched elsewhere, so code for other GPUs leaves it out. */
#if __CUDA_ARCH__ == 900
constexpr bool FOR_HOPPER = true;
#else
constexpr bool FOR_HOPPER = false;
#endif

constexpr int GROUP_THREADS = WNI_GROUP_WARPS * WARP;

/* Relaxed atomic accesses, which may race. They bypass the L1 cache, and order nothing else. */
__device__ inline float4 load_relaxed(const float4 *from)
{
    float4 x;
    asm volatile("{ .reg .b128 all; .reg .b64 low, high;\n"
                 "ld.relaxed.gpu.global.b128 all, [%4];\n"
                 "mov.b128 {low, high}, all; mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high; }"
                 : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w)
                 : "l"(from));
    return x;
}

__device__ inline void store_relaxed(float4 *to, float4 x)
{
    asm volatile("{ .reg .b128 all; .reg .b64 low, high;\n"
                 "mov.b64 low, {%0, %1}; mov.b64 high, {%2, %3}; mov.b128 all, {low, high};\n"
                 "st.relaxed.gpu.global.b128 [%4], all; }" ::"f"(x.x),
                 "f"(x.y), "f"(x.z), "f"(x.w), "l"(to));
}

/* Brings a line of 128 bytes into the L2 cache. */
__device__ inline void prefetch_l2(const void *line)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

/* __syncthreads and __syncthreads_or for one warp group. Barrier 0 is the whole block's. */
__device__ inline void named_barrier(unsigned number)
{
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(GROUP_THREADS) : "memory");
}

__device__ inline bool named_barrier_or(unsigned number, bool mine)
{
    int any;
    asm volatile("{ .reg .pred mine, any; setp.ne.s32 mine, %1, 0;\n"
                 "bar.red.or.pred any, %2, %3, mine; selp.s32 %0, 1, 0, any; }"
                 : "=r"(any)
                 : "r"(static_cast<int>(mine)), "r"(number), "n"(GROUP_THREADS)
                 : "memory");
    return __any_sync(ALL_LANES, any); /* tells the compiler that all lanes agree */
}

/* ---- Hints: none of these changes a value ---- */

/* Tells the compiler that all lanes have this value, so that a branch on it cannot diverge. */
__device__ inline int warp_uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* The lane's number, read anew at each call. From threadIdx the compiler would hoist every address
 * that depends on the lane out of the loop over steps, and then spill them all. */
__device__ inline unsigned read_lane()
{
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane < WARP);
    return lane;
}

/* Makes the compiler compute a value here, ahead of a wait, where the time is free. It would
 * otherwise sink the arithmetic to the first use, after the wait and on the critical path. */
__device__ inline unsigned precomputed(unsigned value)
{
    asm volatile("" : "+r"(value));
    return value;
}

__device__ inline float precomputed(float value)
{
    return __uint_as_float(precomputed(__float_as_uint(value)));
}

#endif
