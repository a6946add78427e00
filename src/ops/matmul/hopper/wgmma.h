/* What host code knows of Hopper's kernel for large matmuls. */
#ifndef WNI_WGMMA_H
#define WNI_WGMMA_H

#include "runtime/kernel.h"

/* The tile of c that a cluster of two blocks computes at a time. */
enum { WNI_WGMMA_ROWS = 256, WNI_WGMMA_COLUMNS = 128, WNI_WGMMA_COLUMNS_BF16 = 256 };

enum { WNI_WGMMA_CLUSTER = 2, WNI_WGMMA_SHARED_BYTES = 226 * 1024 };

static inline bool wni_runs_wgmma(const wni_machine *machine)
{
    return machine->has.wgmma && machine->shared_bytes >= WNI_WGMMA_SHARED_BYTES &&
           machine->multiprocessors >= WNI_WGMMA_CLUSTER;
}

WNI_LAUNCHER(wni_wgmma_gemm_cuda); /* over wni_gemm */

#endif
