/* Opening a context as one of several ranks, and closing it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WNI_HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

#include "mpi/group.h"

static void leave(wn_context *ctx)
{
    wni_group *group = wni_group_of(ctx);
    int finalized;
    MPI_Finalized(&finalized);
    if (finalized) {
        wni_fail(ctx, WN_ERROR_STATE, "MPI has ended already; call wn_close before MPI_Finalize");
    } else {
        wni_sync_ranks(ctx, wni_closing, 0, NULL);
        MPI_Comm_free(&group->comm);
    }
#ifdef WNI_HAVE_NCCL
    wni_nccl_close(group->nccl, ctx->status != WN_OK);
#endif
    if (group->started_mpi && !finalized)
        MPI_Finalize();
    free(group->staging);
    free(group);
    ctx->extension = NULL;
}

/* The ranks of one machine share out its GPUs and its cores. */
static wn_context *open_among(MPI_Comm neighbours, wn_open_options options)
{
    int place, count, gpus = 0;
    MPI_Comm_rank(neighbours, &place);
    MPI_Comm_size(neighbours, &count);
#ifdef WNI_HAVE_CUDA
    if (!options.device || !strcmp(options.device, "auto") || !strcmp(options.device, "cuda"))
        cudaGetDeviceCount(&gpus);
#endif
    char device[24];
    if (gpus > 1) {
        snprintf(device, sizeof device, "cuda:%d", place % gpus);
        options.device = device;
    }
    wn_context *ctx = wn_open(&options);
    if (ctx->device && !options.threads) {
        int *threads = &ctx->device->machine.threads;
        *threads = (int)wni_min(*threads, wni_max(1, sysconf(_SC_NPROCESSORS_ONLN) / count));
    }
    return ctx;
}

static wn_context *refuse(const wn_open_options *options, wn_status status, const char *why)
{
    wn_context *ctx = wn_open(options);
    if (wni_ready(ctx, "wn_open_mpi"))
        wni_fail(ctx, status, "%s", why);
    return ctx;
}

wn_context *wn_open_mpi(MPI_Comm communicator, const wn_open_options *options)
{
    int started, finalized, provided;
    MPI_Initialized(&started);
    MPI_Finalized(&finalized);
    if (finalized)
        return refuse(options, WN_ERROR_STATE,
                      "MPI has ended; to open a second context, call MPI_Init before the first, "
                      "and MPI_Finalize after the last");
    if (communicator == MPI_COMM_NULL)
        return refuse(options, WN_ERROR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    if (!started)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);

    MPI_Comm neighbours;
    MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours);
    wn_context *ctx = open_among(neighbours, options ? *options : (wn_open_options){0});
    /* Without memory for these two, a rank could not even tell the others so later. */
    wni_group *group = ctx->status == WN_ERROR_MEMORY ? NULL : wni_calloc(ctx, 1, sizeof *group);
    int able = group != NULL;
    MPI_Allreduce(MPI_IN_PLACE, &able, 1, MPI_INT, MPI_LAND, communicator);
    if (able && group) {
        group->ranks = (wni_ranks){
            {leave}, 0, 1, wni_group_sync, wni_group_sum, wni_group_join, wni_group_combine};
        group->started_mpi = !started;
        MPI_Comm_dup(communicator, &group->comm);
        MPI_Comm_set_errhandler(group->comm, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_rank(group->comm, &group->ranks.rank);
        MPI_Comm_size(group->comm, &group->ranks.count);
        ctx->extension = &group->ranks.extension;
        ctx->muted = group->ranks.rank > 0;
        ctx->no_graphs = true; /* MPI sums through the host */
        bool on_gpu = wni_ready(ctx, __func__) && !wni_wait(ctx) && wni_on_gpu(ctx);
        wni_sync_ranks(ctx, __func__, on_gpu, NULL);
#ifdef WNI_HAVE_NCCL
        if (on_gpu && !ctx->status)
            wni_nccl_open(ctx, neighbours);
#endif
    } else {
        free(group);
        wni_fail(ctx, WN_ERROR_MEMORY, "another rank is out of host memory");
    }
    MPI_Comm_free(&neighbours);
    return ctx;
}

int wn_rank(const wn_context *ctx)
{
    return wni_ranks_of(ctx) ? wni_ranks_of(ctx)->rank : 0;
}

int wn_rank_count(const wn_context *ctx)
{
    return wni_ranks_of(ctx) ? wni_ranks_of(ctx)->count : 1;
}

const char *wn_transport(const wn_context *ctx)
{
    return !wni_ranks_of(ctx) ? "none" : wni_group_of(ctx)->nccl ? "nccl" : "mpi";
}
