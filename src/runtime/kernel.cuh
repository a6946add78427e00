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

#endif
