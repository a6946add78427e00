/* Summing tensors over the ranks. A sum is a launch like any other, so it can be recorded. */
#include "mpi/group.h"
#include "tensor/tape.h"

enum { CHUNK = 1 << 22 }; /* floats in one message */

#ifdef WNI_HAVE_NCCL
#define NCCL(launcher) launcher
#else
#define NCCL(launcher) NULL
#endif

/* Runs on the host for either device, and waits: a kernel's report of bad data then stops all ranks
 * before their update. */
static void sum_by_mpi(const void *arguments, const wni_machine *machine)
{
    const wni_sum_args *a = arguments;
    wn_context *ctx = a->ctx;
    wni_group *group = wni_group_of(ctx);
    bool staged = machine->multiprocessors > 0;
    if (staged && !group->staging)
        group->staging = wni_calloc(ctx, CHUNK, sizeof(float));
    for (int64_t first = 0; first < a->count; first += CHUNK) {
        int64_t count = wni_min(CHUNK, a->count - first);
        size_t bytes = staged ? (size_t)count * sizeof(float) : 0;
        float *values = a->values + first;
        wni_download(ctx, group->staging, values, bytes);
        wni_sync_ranks(ctx, "a sum of gradients", (uint64_t)a->count, NULL);
        if (ctx->status)
            return;
        MPI_Allreduce(MPI_IN_PLACE, staged ? group->staging : values, (int)count, MPI_FLOAT,
                      MPI_SUM, group->comm);
        wni_upload(ctx, values, group->staging, bytes);
    }
}

static const wni_kernel mpi_kernel = {"mpi_sum", sizeof(wni_sum_args), sum_by_mpi, sum_by_mpi};
static const wni_kernel nccl_kernel = {"nccl_sum", sizeof(wni_sum_args), NULL, NCCL(wni_nccl_sum)};
static const wni_kernel join_kernel = {"nccl_join", sizeof(wni_sum_args), NULL,
                                       NCCL(wni_nccl_join)};

void wni_group_sum(wn_tensor *t)
{
    wn_context *ctx = t->object.ctx;
    wni_launch(ctx, wni_group_of(ctx)->nccl ? &nccl_kernel : &mpi_kernel,
               &(wni_sum_args){ctx, wni_write(t), t->count});
}

void wni_group_join(wn_context *ctx)
{
    if (wni_group_of(ctx)->nccl)
        wni_launch(ctx, &join_kernel, &(wni_sum_args){.ctx = ctx});
}

wn_status wn_sum_gradients(wn_tensors parameters)
{
    const wn_tensor *first = parameters.count > 0 && parameters.items ? parameters.items[0] : NULL;
    wn_context *ctx = first ? first->object.ctx : NULL;
    uint64_t digest = 0;
    if (wni_operands(__func__, parameters, true) && first)
        for (int i = 0; i < parameters.count && wni_grad_of(parameters.items[i]); i++)
            if (!parameters.items[i]->node->frozen)
                digest = digest * 1000003 + (uint64_t)parameters.items[i]->count;
    if (!wni_ranks_of(ctx))
        return wn_error(ctx);
    /* Only the hosts wait for each other, so under NCCL the GPUs keep running. */
    wni_sync_ranks(ctx, __func__, digest, NULL);
    for (int i = 0; i < parameters.count && !ctx->status; i++)
        if (!parameters.items[i]->node->frozen)
            wni_group_sum(parameters.items[i]->node->grad);
    wni_group_join(ctx);
    return ctx->status;
}
