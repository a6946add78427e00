/* What the library knows of a context that is one of several ranks. src/mpi fills it in. */
#ifndef WNI_RANKS_H
#define WNI_RANKS_H

#include "runtime/runtime.h"

enum { WNI_MEETING_SUMS = 3 };

struct wni_ranks {
    int rank, count;
    bool through_host; /* sums pass through the host, so recordings cannot become graphs */

    /* Waits for all ranks, even while an error stands, and makes one rank's error that of all. It
     * is an error too if they differ in `topic`, a string constant that names the call, or in
     * `digest`. Adds up `sums` over the ranks, unless that is NULL. */
    void (*meet)(wn_context *ctx, const char *topic, uint64_t digest, double *sums);
    /* Queues the sum of a float32 tensor over the ranks, in place. It may run beside later work,
     * until `join`. */
    void (*sum)(wn_tensor *t);
    void (*join)(wn_context *ctx);
    /* The last meeting; frees this. */
    void (*leave)(wn_context *ctx);
};

/* Whether this context prints and writes files. */
static inline bool wni_leads(const wn_context *ctx)
{
    return !ctx->ranks || ctx->ranks->rank == 0;
}

static inline void wni_meet(wn_context *ctx, const char *topic, uint64_t digest, double *sums)
{
    if (ctx && ctx->ranks)
        ctx->ranks->meet(ctx, topic, digest, sums);
}

#endif
