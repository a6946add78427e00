/* Learns what the code that the driver really loaded can do. That depends on the architectures of
 * the build as well as on the card: an H100 that runs PTX for compute_80 has no wgmma. The probe
 * kernel never runs; its attributes tell which of its versions the driver took. */
#include "runtime/backend.h"
#include "runtime/kernel.cuh"

/* No attribute tells sm_90a code from sm_90 code, so the launch bounds carry that. */
constexpr int THREADS_WITH_WGMMA = 2 * WARP;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int THREADS = THREADS_WITH_WGMMA;
#else
[[maybe_unused]] constexpr int THREADS = WARP;
#endif

static __global__ void __launch_bounds__(THREADS) probe()
{
}

/* On the chips for graphics, the tensor cores are only 2 to 4 times as fast as FFMA. */
static bool is_for_graphics(int capability)
{
    return capability == 86 || capability == 89 || capability / 10 == 12;
}

int wni_probe_capabilities(int compute_capability, wni_capabilities *has)
{
    cudaFuncAttributes code = {};
    cudaError_t error = cudaFuncGetAttributes(&code, probe);
    has->tf32_mma = has->async_copy = code.ptxVersion >= 80;
    has->fast_mma =
        has->tf32_mma && !is_for_graphics(compute_capability) && !is_for_graphics(code.ptxVersion);
    has->dependent_launch = has->clusters = code.ptxVersion >= 90;
    has->wgmma = code.maxThreadsPerBlock == THREADS_WITH_WGMMA;
    return error;
}
