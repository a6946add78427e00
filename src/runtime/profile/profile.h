/* What the files of the profiler share. */
#ifndef WNI_PROFILE_H
#define WNI_PROFILE_H

#include "runtime/runtime.h"

typedef enum { WNI_KERNEL, WNI_REPLAY, WNI_UPLOAD, WNI_DOWNLOAD, WNI_WAIT } wni_activity;

/* One line of the report: all the times that one call did one thing. */
typedef struct wni_row {
    struct wni_row *next;
    struct wni_row *parts; /* of a replay: its kernels, from the replays that ran one by one */
    wni_activity activity;
    char call[40], name[40];
    uint64_t signature; /* tells recordings of one length apart */
    int64_t count, bytes;
    int64_t taken_apart; /* replays that ran one launch at a time, and so are timed in `parts` */
    int64_t blocks;      /* the largest grid seen, or 0 */
    int64_t round_trips; /* downloads that came one step after the one before */
    int64_t last_step, last_launch;
    double seconds;
} wni_row;

/* Sorts the rows, and prints them to stderr. */
void wni_profile_report(const wn_context *ctx, wni_row **rows, double seconds);

/* A stopwatch times work on a GPU, and may add to `seconds` as late as `close`. */
typedef struct wni_stopwatch wni_stopwatch;
struct wni_stopwatch {
    void (*start)(wni_stopwatch *watch);
    void (*stop)(wni_stopwatch *watch, double *seconds);
    /* The blocks of the largest grid that a kernel would launch, or 0. It runs nothing. */
    int64_t (*blocks)(wni_stopwatch *watch, const wni_kernel *kernel, const void *arguments);
    void (*close)(wni_stopwatch *watch);
};

/* NULL if it cannot be made. */
wni_stopwatch *wni_cuda_stopwatch(const wni_device *device);

#endif
