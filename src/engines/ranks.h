/* What training knows of a context that is one of several MPI ranks. src/mpi fills it in. */
#ifndef WNI_RANKS_H
#define WNI_RANKS_H

#include "runtime/runtime.h"

enum { WNI_SYNC_SUMS = 3 };

typedef struct {
    wni_extension extension;
    int rank, count;

    /* Waits for all ranks, even while an error stands, and makes one rank's error that of all. It
     * is an error too if they differ in `topic`, a string constant that names the call, or in
     * `digest`. Adds up `sums` over the ranks, unless that is NULL. */
    void (*sync)(wn_context *ctx, const char *topic, uint64_t digest, double *sums);
    /* Queues the sum of a float32 tensor over the ranks, in place. It may run beside later work,
     * until `join`. */
    void (*sum)(wn_tensor *t);
    void (*join)(wn_context *ctx);
    /* After a sync, replaces host bytes with their bitwise OR over the ranks. If each byte is zero
     * on all ranks but one, that gives every rank what each has. */
    void (*combine)(wn_context *ctx, void *bytes, size_t size);
} wni_ranks;

/* NULL for a lone context. */
static inline wni_ranks *wni_ranks_of(const wn_context *ctx)
{
    return ctx ? (wni_ranks *)ctx->extension : NULL;
}

static inline void wni_sync_ranks(wn_context *ctx, const char *topic, uint64_t digest, double *sums)
{
    if (wni_ranks_of(ctx))
        wni_ranks_of(ctx)->sync(ctx, topic, digest, sums);
}

#endif
