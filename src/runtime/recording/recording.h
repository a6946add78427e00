/* A recording is a list of launches and the buffers that they touch. It holds those buffers, so
 * nothing made later can share memory with a replay. */
#ifndef WNI_RECORDING_H
#define WNI_RECORDING_H

#include "runtime/recording/passes.h"
#include "warpnet/recording.h"

typedef struct {
    wni_buffer *buffer;
    bool written;
} wni_touch;

struct wn_recording {
    wni_object object;
    wni_recorded *launches;
    wni_touch *touches;
    int64_t launch_count, touch_count;
    wni_call *calls; /* once it has ended: the launches as a backend sees them */
    void *graph;     /* the backend's compiled form, if it has one */
    wni_trials trials;
};

/* Runs the passes over a recording that has just ended, and lists its calls. */
void wni_optimize(wn_recording *recording);
void wni_recorded_free(wni_recorded *launch);

#endif
