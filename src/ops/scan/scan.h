/* Running sums along the middle axis of [outer, length, inner], for both backends. */
#ifndef WNI_SCAN_H
#define WNI_SCAN_H

#include "runtime/kernel.h"

typedef struct {
    int64_t outer, length, inner;
    const void *x;
    void *y;
    bool counts; /* int32 that are not negative, in one row; else float32 */
    bool exclusive, reverse;
    uint32_t *mailbox; /* zeroed scratch for a scan too large for the device's own, else NULL */
} wni_scan_args;

/* On the GPU, a thread walks a line by itself if the line is this short, or if there are this many
 * lines side by side. Other lines must be rows, and are cut into tiles. */
enum { WNI_SCAN_SHORT = 32, WNI_SCAN_MANY = 1 << 14 };

/* A scan too large for the device's own mailbox needs at most a word for this many elements. */
enum { WNI_SCAN_PER_STATUS = 2048 };

typedef struct {
    int64_t count;
    const int32_t *ranks; /* how many elements up to each one are not zero */
    int32_t *indices;
} wni_compact_args;

WNI_FORMULA void wni_compact(const wni_compact_args *a, int64_t i)
{
    int32_t before = i ? a->ranks[i - 1] : 0;
    if (a->ranks[i] != before)
        a->indices[before] = (int32_t)i;
}

WNI_LAUNCHER(wni_scan_cuda);
WNI_LAUNCHER(wni_compact_cuda);

#endif
