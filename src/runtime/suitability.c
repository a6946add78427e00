/* Whether a driver and a GPU can run this build, and what to tell the user if not. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"

bool wni_driver_suits(int driver, int runtime, char *why, size_t size)
{
    if (driver / 1000 >= runtime / 1000) /* minor versions are compatible */
        return true;
    if (driver == 0)
        snprintf(why, size,
                 "no NVIDIA driver is installed; if this machine has an NVIDIA GPU, install a "
                 "driver for CUDA %d or later",
                 runtime / 1000);
    else
        snprintf(why, size,
                 "the NVIDIA driver supports CUDA %d.%d, and this build needs CUDA %d; update the "
                 "driver, or build with an older toolkit",
                 driver / 1000, driver % 1000 / 10, runtime / 1000);
    return false;
}

bool wni_gpu_suits(int capability, const char *architectures, char *why, size_t size)
{
    for (const char *entry = architectures; *entry; entry += strspn(entry, ",")) {
        char *suffix;
        long built = strtol(entry, &suffix, 10);
        /* Machine code runs within its family, and plain PTX on all that is newer. */
        bool exact = *suffix == 'a', plain_ptx = strncmp(suffix, "-virtual", 8) == 0;
        if (exact ? capability == built
                  : capability >= built && (plain_ptx || capability / 10 == built / 10))
            return true;
        entry += strcspn(entry, ",");
    }
    if (capability < 75)
        snprintf(why, size, "the GPU is sm_%d, and warpnet needs sm_75 or later; use the CPU",
                 capability);
    else
        snprintf(why, size,
                 "the GPU is sm_%d, and this build has code for %s only; build again with "
                 "-DWARPNET_CUDA_ARCHITECTURES=%d",
                 capability, architectures, capability);
    return false;
}
