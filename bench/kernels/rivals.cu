#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "rivals.h"
#include "runtime/kernel.cuh"

WNI_LAUNCHER(cub_sum)
{
    const cub_args &a = *static_cast<const cub_args *>(arguments);
    size_t bytes = CUB_SCRATCH_BYTES;
    cub::DeviceReduce::Sum(a.scratch, bytes, a.x, a.y, a.count, stream_of(machine));
}

WNI_LAUNCHER(cub_scan)
{
    const cub_args &a = *static_cast<const cub_args *>(arguments);
    size_t bytes = CUB_SCRATCH_BYTES;
    cub::DeviceScan::InclusiveSum(a.scratch, bytes, a.x, a.y, a.count, stream_of(machine));
}

extern "C" double peak_bandwidth()
{
    int kilohertz = 0, bits = 0;
    cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, 0);
    cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, 0);
    return 2 * 1e3 * kilohertz * bits / 8; /* two transfers a cycle */
}
