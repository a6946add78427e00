/* NVTX ranges, which label Nsight's timeline. NVTX is a header of the CUDA toolkit; until a tool
 * attaches, each of its calls only tests a pointer. */
#include "runtime/runtime.h"

#if defined(WNI_HAVE_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop() (void)0
#endif

void wni_range_begin(const char *call, const char *work)
{
    nvtxRangePushA(call);
    nvtxRangePushA(work);
}

void wni_range_end(void)
{
    nvtxRangePop();
    nvtxRangePop();
}
