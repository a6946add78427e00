/* The profiler is a backend that wraps the real one and keeps account of all that passes. A context
 * that is not profiled never runs a line of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/profile/profile.h"

/* Learning a grid costs more than a launch, so only some launches are asked for theirs. The period
 * is a prime, which does not fall in step with a loop over layers. */
enum { FIRST_PROBES = 32, PROBE_PERIOD = 61 };
/* In a loop with no backward pass and no replay, up to this many launches pass for one step. */
enum { SHORT_STEP = 64 };

typedef struct {
    wni_backend backend; /* first, so that the device leads here */
    const wni_backend *inner;
    wn_context *ctx;
    wni_stopwatch *watch; /* NULL on the CPU */
    wni_row *rows;
    wni_row lost; /* takes the counts for which there is no memory */
    int64_t launches, steps;
    bool in_backward;
    double opened;
} profile;

typedef struct {
    const wni_call *calls;
    int64_t count;
    uint64_t signature;
    void *graph;      /* the inner backend's, if it has graphs */
    bool stays_whole; /* its launchers were called to make the graph, and may not be again */
} profiled_graph;

static profile *profile_of(const wni_device *device)
{
    return (profile *)device->backend;
}

/* Counts one more in a row of the list, which it adds if need be. A row copies its names, because
 * those of a user's op may not last. */
static wni_row *count_in(profile *p, wni_row **list, wni_activity activity, const char *call,
                         const char *name, uint64_t signature)
{
    wni_row *row;
    for (; (row = *list); list = &row->next)
        if (row->activity == activity && row->signature == signature &&
            strncmp(row->name, name, sizeof row->name - 1) == 0 &&
            strncmp(row->call, call, sizeof row->call - 1) == 0)
            break;
    if (!row) {
        if (!(row = *list = calloc(1, sizeof *row)))
            return &p->lost;
        row->activity = activity;
        row->signature = signature;
        snprintf(row->call, sizeof row->call, "%s", call);
        snprintf(row->name, sizeof row->name, "%s", name);
    }
    row->count++;
    return row;
}

/* Whether a launcher may be called more often than it would be without the profiler. A user's may
 * count its calls, and one of an extension may talk to other processes. */
static bool may_repeat(const profile *p, const wni_call *call)
{
    return !p->ctx->extension && strcmp(call->name, "wn_launch") != 0;
}

static const char *time_launch(wni_device *device, wni_row **list, const wni_call *call)
{
    profile *p = profile_of(device);
    wni_stopwatch *watch = p->watch;
    wni_row *row = count_in(p, list, WNI_KERNEL, call->name, call->kernel->name, 0);
    if (!watch) { /* a launch is a call, so the host's clock times it */
        double since = wni_seconds();
        const char *failure = p->inner->launch(device, call->kernel, call->arguments);
        row->seconds += wni_seconds() - since;
        return failure;
    }
    if (may_repeat(p, call) && (row->count <= FIRST_PROBES || row->count % PROBE_PERIOD == 0))
        row->blocks = wni_max(row->blocks, watch->blocks(watch, call->kernel, call->arguments));
    watch->start(watch);
    const char *failure = p->inner->launch(device, call->kernel, call->arguments);
    watch->stop(watch, &row->seconds);
    return failure;
}

static const char *profile_launch(wni_device *device, const wni_kernel *kernel,
                                  const void *arguments)
{
    profile *p = profile_of(device);
    bool in_backward = strcmp(p->ctx->call, "wn_backward") == 0;
    p->steps += in_backward && !p->in_backward;
    p->in_backward = in_backward;
    p->launches++;
    return time_launch(device, &p->rows,
                       &(wni_call){kernel, (void *)arguments, .name = p->ctx->call});
}

static const char *profile_compile(wni_device *device, const wni_call *calls, int64_t count,
                                   void **graph)
{
    const wni_backend *inner = profile_of(device)->inner;
    profiled_graph *made = *graph = calloc(1, sizeof *made);
    if (!made)
        return "out of host memory";
    *made = (profiled_graph){.calls = calls, .count = count};
    for (int64_t i = 0; i < count; i++) {
        made->signature = made->signature * 31 + (uintptr_t)calls[i].kernel;
        made->stays_whole |= !may_repeat(profile_of(device), &calls[i]);
    }
    return inner->compile ? inner->compile(device, calls, count, &made->graph) : NULL;
}

/* A graph is timed whole, since stopwatches inside it would undo what makes it fast. Replays 1, 2,
 * 4, 8, ... run one launch at a time instead, to learn each kernel's share. */
static const char *profile_replay(wni_device *device, void *graph)
{
    profile *p = profile_of(device);
    const profiled_graph *g = graph;
    char name[40];
    snprintf(name, sizeof name, "replay of %" PRId64 " launches", g->count);
    wni_row *row = count_in(p, &p->rows, WNI_REPLAY, p->ctx->call, name, g->signature);
    p->launches++;
    p->steps++;
    const char *failure = NULL;
    if (g->graph && (g->stays_whole || (row->count & (row->count - 1)))) {
        p->watch->start(p->watch);
        failure = p->inner->replay(device, g->graph);
        p->watch->stop(p->watch, &row->seconds);
        return failure;
    }
    row->taken_apart++;
    for (int64_t i = 0; i < g->count && !failure; i++)
        failure = time_launch(device, &row->parts, &g->calls[i]);
    return failure;
}

static void profile_discard(wni_device *device, void *graph)
{
    profiled_graph *g = graph;
    if (g->graph)
        profile_of(device)->inner->discard(device, g->graph);
    free(g);
}

/* Copies and waits are counted in the time for which they held up the host. */
static wni_row *held_up(profile *p, wni_activity activity, const char *name, size_t bytes,
                        double since)
{
    wni_row *row = count_in(p, &p->rows, activity, p->ctx->call, name, 0);
    row->seconds += wni_seconds() - since;
    row->bytes += (int64_t)bytes;
    return row;
}

static const char *profile_upload(wni_device *device, void *to, const void *from, size_t bytes)
{
    profile *p = profile_of(device);
    double since = wni_seconds();
    const char *failure = p->inner->upload(device, to, from, bytes);
    held_up(p, WNI_UPLOAD, "copy to the device", bytes, since);
    return failure;
}

static const char *profile_download(wni_device *device, void *to, const void *from, size_t bytes)
{
    profile *p = profile_of(device);
    double since = wni_seconds();
    const char *failure = p->inner->download(device, to, from, bytes);
    wni_row *row = held_up(p, WNI_DOWNLOAD, "copy to the host", bytes, since);
    int64_t steps = p->steps - row->last_step, launches = p->launches - row->last_launch;
    /* These two read once an epoch, and a whole epoch can be one launch. */
    if (strcmp(row->call, "wn_fit") != 0 && strcmp(row->call, "wn_evaluate") != 0)
        row->round_trips += steps == 1 || (steps == 0 && launches > 0 && launches <= SHORT_STEP);
    row->last_step = p->steps;
    row->last_launch = p->launches;
    return failure;
}

static const char *profile_wait(wni_device *device)
{
    profile *p = profile_of(device);
    double since = wni_seconds();
    const char *failure = p->inner->wait(device);
    held_up(p, WNI_WAIT, "wait", 0, since);
    return failure;
}

static void free_rows(wni_row *row)
{
    for (wni_row *next; row; row = next) {
        next = row->next;
        free(row);
    }
}

static void profile_close(wni_device *device)
{
    profile *p = profile_of(device);
    if (p->watch)
        p->watch->close(p->watch);
    wni_profile_report(p->ctx, &p->rows, wni_seconds() - p->opened);
    for (wni_row *row = p->rows; row; row = row->next)
        free_rows(row->parts);
    free_rows(p->rows);
    free_rows(p->lost.parts);
    device->backend = p->inner;
    free(p);
    device->backend->close(device);
}

void wni_profile_open(wn_context *ctx)
{
    wni_device *device = ctx->device;
    if (wni_device_said(ctx, device->backend->wait(device))) /* for the GPU to start */
        return;
    profile *p = wni_calloc(ctx, 1, sizeof *p);
    if (!p)
        return;
#ifdef WNI_HAVE_CUDA
    if (wni_on_gpu(ctx) && !(p->watch = wni_cuda_stopwatch(device))) {
        wni_fail(ctx, WN_ERROR_MEMORY, "out of memory for the profiler");
        free(p);
        return;
    }
#endif
    p->ctx = ctx;
    p->opened = wni_seconds();
    p->inner = device->backend;
    p->backend = *p->inner;
    p->backend.upload = profile_upload;
    p->backend.download = profile_download;
    p->backend.wait = profile_wait;
    p->backend.launch = profile_launch;
    p->backend.compile = profile_compile;
    p->backend.replay = profile_replay;
    p->backend.discard = profile_discard;
    p->backend.close = profile_close;
    device->backend = &p->backend;
}
