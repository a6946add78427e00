/* What the hand-scheduled kernels share: mostly instructions that CUDA C++ has no name for.
 * (cp.async has one: __pipeline_memcpy_async, which before Ampere is a plain copy.) */
#ifndef WNI_RUNTIME_PTX_CUH
#define WNI_RUNTIME_PTX_CUH

#include "runtime/kernel.cuh"

/* Lets a kernel ask for over 48 KB of dynamic shared memory. The limit holds for all contexts on a
 * GPU, so it is the card's own and not the machine's. The kernel must have no static part. */
template <class Kernel>
void allow_all_shared_memory(Kernel kernel)
{
    int device = 0, most = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
}

/* For blocks that wait for each other, and so must all run at once. A cooperative launch ensures
 * that, or fails. */
template <class... Arguments>
void launch_cooperative(void (*kernel)(Arguments...), int blocks, int threads, size_t shared_bytes,
                        const wni_machine *machine, Arguments... arguments)
{
    void *list[] = {&arguments...};
    cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(kernel), blocks, threads, list,
                                shared_bytes, stream_of(machine));
}

/* Lane 0's value. The compiler then knows that all lanes agree, and that a branch on the value
 * cannot diverge. Code after a branch that may diverge is full of costly checks. */
__device__ inline int warp_uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Barrier `number`, 0 to 15, for `threads` threads in whole warps. __syncthreads uses number 0. */
__device__ inline void named_barrier(unsigned number, unsigned threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/* Brings a cache line into the L2 cache. */
__device__ inline void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* ---- The order of wgmmas, which run asynchronously. Only sm_90a code may call these. ---- */

/* Comes between ordinary use of an accumulator and a wgmma on it. */
__device__ inline void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Makes a batch of the wgmmas that were started since the last commit. Batches end in order. */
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

/* The compiler does not know that a wgmma writes its accumulator later. This emits no instruction,
 * but keeps it from moving work on the accumulator across a wait or a fence. */
template <int COUNT>
__device__ inline void compiler_fence(float (&d)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(d[i])::"memory");
}

#endif
