/* The ranks of one communicator: what the files of this folder share. */
#ifndef WNI_GROUP_H
#define WNI_GROUP_H

#include "engines/ranks.h"
#include "warpnet/mpi.h"

typedef struct wni_nccl wni_nccl;

typedef struct {
    wni_ranks ranks; /* first, so that the context leads here */
    MPI_Comm comm;   /* a duplicate, apart from the user's messages */
    bool started_mpi;
    bool ended;            /* a rank has closed its context, so there are no more syncs */
    uint64_t shared_error; /* the number of the latest error that the other ranks have heard of */
    wni_nccl *nccl;        /* or NULL */
    float *staging;        /* host memory, through which MPI sums a GPU's tensors */
} wni_group;

static inline wni_group *wni_group_of(const wn_context *ctx)
{
    return (wni_group *)wni_ranks_of(ctx);
}

/* ---- sync.c ---- */

extern const char wni_closing[]; /* the topic of the last sync */
void wni_group_sync(wn_context *ctx, const char *topic, uint64_t digest, double *sums);
void wni_group_combine(wn_context *ctx, void *bytes, size_t size);

/* ---- sum.c ---- */

typedef struct {
    wn_context *ctx;
    float *values;
    int64_t count;
} wni_sum_args;

void wni_group_sum(wn_tensor *t);
void wni_group_join(wn_context *ctx);

/* ---- nccl.c ---- */

/* All ranks call it. Sets the group's `nccl` if each has NCCL and a GPU to itself. */
void wni_nccl_open(wn_context *ctx, MPI_Comm neighbours);
void wni_nccl_close(wni_nccl *nccl, bool failed);
WNI_LAUNCHER(wni_nccl_sum);
WNI_LAUNCHER(wni_nccl_join);

#endif
