/* CUB's device-wide sum and scan, as launchers. */
#ifndef BENCH_RIVALS_H
#define BENCH_RIVALS_H

#include "runtime/kernel.h"

/* More than CUB asks for at any size in the table. */
enum { CUB_SCRATCH_BYTES = 1 << 23 };

typedef struct {
    const float *x;
    float *y;
    int count;
    void *scratch;
} cub_args;

WNI_LAUNCHER(cub_sum);
WNI_LAUNCHER(cub_scan);

#endif
