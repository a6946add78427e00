/* Sums by NCCL, on a stream of their own: while one layer's gradient is on its way, the backward
 * pass computes the next. The library is loaded at run time, and MPI stands in where it is not. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/faults.h"
#include "mpi/group.h"

/* clang-format off */
#define FUNCTIONS(X) X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclAllReduce) X(ncclAllGather) \
                     X(ncclCommDestroy) X(ncclCommAbort) X(ncclGetErrorString)
/* clang-format on */

struct wni_nccl {
#define MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(MEMBER)
    ncclComm_t comm;
    cudaStream_t stream;
    cudaEvent_t event;
    wni_faults faults;
};

/* NCCL keeps threads running, so it is never unloaded. */
static bool load(wni_nccl *nccl)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
#define FOUND(name) &&(*(void **)&nccl->name = dlsym(library, #name))
    return library FUNCTIONS(FOUND);
}

static void check(wn_context *ctx, const wni_nccl *nccl, ncclResult_t result)
{
    if (result != ncclSuccess)
        wni_fail(ctx, WN_ERROR_DEVICE, "NCCL: %s", nccl->ncclGetErrorString(result));
}

static void check_cuda(wn_context *ctx, cudaError_t error)
{
    wni_device_said(ctx, error ? cudaGetErrorString(error) : NULL);
}

/* NCCL takes ranks that differ in NCCL_HOSTID for ranks of different machines, and so does this.
 * That lets one card test NCCL with two ranks. */
static bool has_gpu_to_itself(MPI_Comm neighbours)
{
    int index = 0, place, count;
    struct cudaDeviceProp properties = {0};
    cudaGetDevice(&index);
    cudaGetDeviceProperties(&properties, index);
    struct {
        cudaUUID_t gpu;
        char host[64];
    } mine = {properties.uuid, ""}, theirs;
    const char *host = getenv("NCCL_HOSTID");
    snprintf(mine.host, sizeof mine.host, "%s", host ? host : "");
    MPI_Comm_rank(neighbours, &place);
    MPI_Comm_size(neighbours, &count);
    bool shared = false;
    for (int other = 0; other < count; other++) {
        theirs = mine;
        MPI_Bcast(&theirs, sizeof theirs, MPI_BYTE, other, neighbours);
        shared |= other != place && memcmp(&theirs, &mine, sizeof mine) == 0;
    }
    return !shared;
}

void wni_nccl_open(wn_context *ctx, MPI_Comm neighbours)
{
    wni_group *group = wni_group_of(ctx);
    wni_nccl *nccl = wni_calloc(ctx, 1, sizeof *nccl);
    double unable[WNI_SYNC_SUMS] = {!has_gpu_to_itself(neighbours) || !nccl || !load(nccl)};
    ncclUniqueId id;
    if (nccl && unable[0] == 0 && !ctx->muted)
        check(ctx, nccl, nccl->ncclGetUniqueId(&id));
    wni_sync_ranks(ctx, "the start of NCCL", 0, unable);
    if (!nccl || unable[0] > 0 || ctx->status) {
        free(nccl);
        return;
    }
    group->nccl = nccl;
    ctx->no_graphs = false;
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, group->comm);
    check(ctx, nccl,
          nccl->ncclCommInitRank(&nccl->comm, group->ranks.count, id, group->ranks.rank));
    int lowest = 0, highest = 0; /* or the matmuls would keep the sums off the GPU */
    check_cuda(ctx, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    check_cuda(ctx, cudaStreamCreateWithPriority(&nccl->stream, cudaStreamNonBlocking, highest));
    check_cuda(ctx, cudaEventCreateWithFlags(&nccl->event, cudaEventDisableTiming));
    void *faults = NULL;
    check_cuda(ctx, cudaMalloc(&faults, (size_t)group->ranks.count * sizeof(wni_fault)));
    nccl->faults = (wni_faults){faults, group->ranks.rank, group->ranks.count};
    wni_sync_ranks(ctx, "the start of NCCL", 0, NULL);
}

void wni_nccl_close(wni_nccl *nccl, bool failed)
{
    if (!nccl)
        return;
    if (nccl->comm) /* an abort also ends sums that wait for another rank */
        (failed ? nccl->ncclCommAbort : nccl->ncclCommDestroy)(nccl->comm);
    if (nccl->stream)
        cudaStreamDestroy(nccl->stream);
    if (nccl->event)
        cudaEventDestroy(nccl->event);
    cudaFree(nccl->faults.all);
    free(nccl);
}

/* In a graph, this becomes an edge. */
static void follow(wn_context *ctx, cudaStream_t later, cudaStream_t earlier)
{
    cudaEvent_t event = wni_group_of(ctx)->nccl->event;
    check_cuda(ctx, cudaEventRecord(event, earlier));
    check_cuda(ctx, cudaStreamWaitEvent(later, event, 0));
}

WNI_LAUNCHER(wni_nccl_sum)
{
    const wni_sum_args *a = arguments;
    const wni_nccl *nccl = wni_group_of(a->ctx)->nccl;
    follow(a->ctx, nccl->stream, machine->stream);
    check(a->ctx, nccl,
          nccl->ncclAllReduce(a->values, a->values, (size_t)a->count, ncclFloat32, ncclSum,
                              nccl->comm, nccl->stream));
}

WNI_LAUNCHER(wni_nccl_join)
{
    wn_context *ctx = ((const wni_sum_args *)arguments)->ctx;
    const wni_nccl *nccl = wni_group_of(ctx)->nccl;
    const wni_faults *f = &nccl->faults;
    wni_offer_fault_cuda(f, machine);
    follow(ctx, nccl->stream, machine->stream);
    check(ctx, nccl,
          nccl->ncclAllGather(f->all + f->rank, f->all, sizeof *f->all, ncclChar, nccl->comm,
                              nccl->stream));
    follow(ctx, machine->stream, nccl->stream);
    wni_adopt_fault_cuda(f, machine);
}
