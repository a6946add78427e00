/* The context: one device, one stream of work, one error, and the scopes that own every object.
 * Contexts share nothing, so threads with a context each need no lock. */
#ifndef WARPNET_CONTEXT_H
#define WARPNET_CONTEXT_H

#include "base.h"

WN_BEGIN_API

/* It runs inside the call that failed, so it may read the error but must not clear it. */
typedef void (*wn_error_handler)(wn_status status, const char *message, void *user);

/* A note says what a call that succeeded has done unasked, such as dropping incomplete rows. */
typedef void (*wn_note_handler)(const char *message, void *user);

/* The precision of matmuls. Tensors, weights and sums are float32 either way. Of the fused engines,
 * only the kernel for narrow networks on large batches gains from WN_BF16; the others ignore it. */
typedef enum {
    WN_FP32, /* float32 accuracy, never TF32 */
    WN_BF16  /* each operand is first rounded to bfloat16, which makes large matmuls faster */
} wn_precision;

typedef struct {
    const char *device; /* "auto" (default), "cpu", "cuda" or "cuda:N" */
    /* The same seed, device and build give the same bits, unless a note says that there was too
     * little free memory for the usual kernels. */
    uint64_t seed;
    wn_precision precision;    /* default: WN_FP32 */
    int threads;               /* on the host; default: OMP_NUM_THREADS, else one a usable core */
    wn_error_handler on_error; /* called for each first error; default: print it to stderr */
    wn_note_handler on_note;   /* called for each note; default: print it to stderr */
    void *user;                /* passed to both */
    bool portable;             /* use only the kernels that run on every supported GPU */
    bool uncached;             /* free each buffer at once, so that sanitizers see it */
    bool poison;               /* fill new buffers with NaN, to expose reads of unwritten memory */
    bool profile;              /* wn_close prints where the time went; also WARPNET_PROFILE=1 */
    /* Work on your cudaStream_t, which may be NULL for the default stream, and not on one of the
     * context's own. It must outlast the context. "auto" then never falls back to the CPU. */
    bool use_stream;
    void *stream;
} wn_open_options;

/* Returns a context even when it fails; the error is then on it. */
wn_context *wn_open(const wn_open_options *options);
/* Waits for the device and frees everything; no handle may be used again. Returns 1 if an error
 * stands, else 0. */
int wn_close(wn_context *ctx);
/* Waits until all queued work is done, and picks up any error that a kernel reported. */
wn_status wn_wait(wn_context *ctx);

/* A GPU starts in the background, and the first two of these wait for it. If it fails to start,
 * "auto" falls back to the CPU at the first use of the device, with a note. */
const char *wn_device(const wn_context *ctx);      /* "cpu", "cuda:N", or "none" */
const char *wn_device_name(const wn_context *ctx); /* such as "NVIDIA H200" */
const char *wn_device_note(const wn_context *ctx); /* why "auto" fell back to the CPU, or "" */

/* Errors stick: after the first one, calls do nothing and return NULL or its status until it is
 * cleared. Scopes, wn_free and wn_close still work, and NULL handles are always safe. */
wn_status wn_error(const wn_context *ctx);
const char *wn_error_message(const wn_context *ctx); /* "" if there is no error */
void wn_clear_error(wn_context *ctx);

/* Every object belongs to the innermost scope that was open when it was made. Whatever uses an
 * object keeps what it needs alive, so objects can end in any order. */
void wn_scope_begin(wn_context *ctx);
void wn_scope_end(wn_context *ctx);
/* Moves an object one scope out and returns it. A computed tensor also leaves the tape. A callback
 * has a scope of its own, inside the one from which you made the call. */
void *wn_keep(void *object);
/* Ends an object before its scope does. */
void wn_free(void *object);

/* Totals since wn_open. */
typedef struct {
    int64_t launches;                    /* kernels queued, those in replays included */
    int64_t waits;                       /* times that the host waited for the device */
    int64_t uploads, uploaded_bytes;     /* host to device */
    int64_t downloads, downloaded_bytes; /* device to host */
    int64_t allocations;                 /* requests that the cache of buffers could not serve */
    int64_t bytes, peak_bytes;           /* device memory held, the cache included */
} wn_stats;

wn_stats wn_stats_of(const wn_context *ctx);

WN_END_API

#ifdef __cplusplus
template <class T>
T *wn_keep(T *object)
{
    return static_cast<T *>(wn_keep(static_cast<void *>(object)));
}
#endif

#endif
