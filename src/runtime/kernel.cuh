/* What the .cu files share. */
#ifndef WNI_KERNEL_CUH
#define WNI_KERNEL_CUH

#include <cuda_runtime.h>

#include "runtime/kernel.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

inline cudaStream_t stream_of(const wni_machine *machine)
{
    return static_cast<cudaStream_t>(machine->stream);
}

/* Blocks for a grid-stride loop over `count` items, `per_block` at a time. */
inline unsigned blocks_for(int64_t count, int64_t per_block)
{
    return static_cast<unsigned>(wni_max(1, wni_min(wni_ceil_div(count, per_block), 1 << 30)));
}

__device__ inline int64_t grid_thread()
{
    return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t grid_threads()
{
    return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

/* Each lane gets the sum over `lanes` neighbours, a power of two. The whole warp must call it. */
template <class T>
__device__ inline T sum_of_lanes(T value, int lanes = WARP)
{
    for (int apart = 1; apart < lanes; apart *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}

/* Programmatic dependent launch (PDL): a kernel starts while the one before it ends, and calls
 * pdl_wait before it touches global memory. pdl_trigger lets the next kernel start. */
__device__ inline void pdl_wait()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void pdl_trigger()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Both at once: the usual opening of a kernel that launch_dependent starts. */
__device__ inline void pdl_wait_and_trigger()
{
    pdl_wait();
    pdl_trigger();
}

/* Launches thread block clusters of `cluster` blocks. More than one needs has.clusters. */
template <class Arguments, class... Types, class... More>
void launch_clusters(void (*kernel)(Arguments, Types...), dim3 blocks, unsigned cluster,
                     int threads, size_t shared_bytes, const Arguments &arguments,
                     const wni_machine *machine, More... more)
{
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = true;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {cluster, 1, 1};
    unsigned count = !machine->has.dependent_launch ? 0 : cluster > 1 ? 2 : 1;
    cudaLaunchConfig_t config = {blocks,     dim3(threads), shared_bytes, stream_of(machine),
                                 attributes, count};
    cudaLaunchKernelEx(&config, kernel, arguments, more...);
}

template <class Kernel, class... Rest>
void launch_dependent(Kernel kernel, dim3 blocks, const Rest &...rest)
{
    launch_clusters(kernel, blocks, 1, rest...);
}

#endif
