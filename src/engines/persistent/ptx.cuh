/* The instructions that this engine needs beyond runtime/ptx.cuh, and two hints to the compiler. */
#ifndef WNI_PERSISTENT_PTX_CUH
#define WNI_PERSISTENT_PTX_CUH

#include "engines/persistent/plan.h"
#include "engines/phase_bits.cuh"
#include "runtime/mma.cuh"
#include "runtime/ptx.cuh"

constexpr int GROUP_THREADS = WNI_GROUP_WARPS * WARP;

/* Two more kinds of named barrier for one warp group: a predicated one, which costs no branch, and
 * one like __syncthreads_or. */
__device__ inline void named_barrier_if(bool wanted, unsigned number)
{
    asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %0, 0; @wanted bar.sync %1, %2; }" ::"r"(
                     static_cast<int>(wanted)),
                 "r"(number), "n"(GROUP_THREADS)
                 : "memory");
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

/* ---- Hints, which change no value ---- */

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
