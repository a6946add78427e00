/* Why nothing hangs: every exchange among the ranks opens with the same small collective, a
 * sync. A rank that has failed skips its work and turns up at a later sync, at wn_close if
 * not before. Whichever sync the others are waiting at, it matches that one, and they hear its
 * error. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "mpi/group.h"

enum { PATIENCE_SECONDS = 10 };

const char wni_closing[] = "wn_close";

typedef struct {
    char topic[32];
    uint64_t digest;
    double sums[WNI_SYNC_SUMS];
    bool closing;
    wn_status status;
    char message[WNI_MESSAGE_BYTES + 32];
    int rank;
    bool disagreement; /* the error is that ranks differ, and yields to any rank's own */
} rank_status;

/* An MPI_User_function, for one item: `in` is of lower ranks than `inout`. */
static void merge(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)count, (void)type;
    rank_status low, high; /* MPI's buffers of bytes need not be aligned */
    memcpy(&low, in, sizeof low);
    memcpy(&high, inout, sizeof high);
    for (int i = 0; i < WNI_SYNC_SUMS; i++)
        low.sums[i] += high.sums[i];
    low.closing |= high.closing;
    if (high.status && (!low.status || (low.disagreement && !high.disagreement))) {
        low.status = high.status;
        low.disagreement = high.disagreement;
        memcpy(low.message, high.message, sizeof low.message);
    } else if (!low.status && strcmp(low.topic, high.topic) != 0) {
        low.status = WN_ERROR_STATE;
        low.disagreement = true;
        snprintf(low.message, sizeof low.message,
                 "rank %d is at %s and rank %d at %s; all ranks must make the same calls", low.rank,
                 low.topic, high.rank, high.topic);
    } else if (!low.status && low.digest != high.digest) {
        low.status = WN_ERROR_ARGUMENT;
        low.disagreement = true;
        snprintf(
            low.message, sizeof low.message,
            "ranks %d and %d differ at %s; give all the same kind of device, seed, data, model "
            "and options",
            low.rank, high.rank, low.topic);
    }
    memcpy(inout, &low, sizeof low);
}

/* Under NCCL, a rank that fails in the middle of a step leaves the others' GPUs waiting for it, and
 * they may never come. Its error is printed by then, and only MPI can still end the run. */
static void await_or_end_the_run(MPI_Comm comm, MPI_Request *request)
{
    int done = 0;
    for (int ms = 0; !done && ms < 1000 * PATIENCE_SECONDS; ms++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    }
    if (!done)
        MPI_Abort(comm, 1);
}

static void all_reduce(const wni_group *group, rank_status *m)
{
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    bool failed = m->status != WN_OK;
    MPI_Type_contiguous(sizeof *m, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(merge, false, &op);
    MPI_Iallreduce(MPI_IN_PLACE, m, 1, type, op, group->comm, &request);
    if (failed && group->nccl)
        await_or_end_the_run(group->comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

static void stay_silent(wn_status status, const char *message, void *user)
{
    (void)status, (void)message, (void)user;
}

void wni_group_sync(wn_context *ctx, const char *topic, uint64_t digest, double *sums)
{
    wni_group *group = wni_group_of(ctx);
    bool closing = topic == wni_closing;
    if (group->ended && !closing)
        wni_fail(ctx, WN_ERROR_STATE, "another rank has closed its context");
    if (group->ended || (ctx->status && group->shared_error == ctx->errors && !closing))
        return;

    rank_status m = {
        .digest = digest, .closing = closing, .status = ctx->status, .rank = group->ranks.rank};
    snprintf(m.topic, sizeof m.topic, "%s", topic);
    if (m.status)
        snprintf(m.message, sizeof m.message, "rank %d: %s", m.rank, ctx->message);
    if (sums)
        memcpy(m.sums, sums, sizeof m.sums);
    all_reduce(group, &m);
    if (sums)
        memcpy(sums, m.sums, sizeof m.sums);
    group->ended = m.closing;
    if (!m.status)
        return;

    /* A handler of the user's hears it on every rank; without one, rank 0 prints it for all. */
    wn_error_handler handler = ctx->options.on_error;
    ctx->options.on_error = handler || !ctx->muted ? handler : stay_silent;
    wni_fail(ctx, m.status, "%s", m.message);
    ctx->options.on_error = handler;
    group->shared_error = ctx->errors;
}

void wni_group_combine(wn_context *ctx, void *bytes, size_t size)
{
    const size_t most = 1 << 24; /* in one message */
    wni_group_sync(ctx, "an exchange of results", size, NULL);
    for (size_t done = 0; done < size && !ctx->status; done += most)
        MPI_Allreduce(MPI_IN_PLACE, (char *)bytes + done,
                      (int)(size - done < most ? size - done : most), MPI_BYTE, MPI_BOR,
                      wni_group_of(ctx)->comm);
}
