/* Opening and closing a context, and choosing its device. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/quota.h"
#include "runtime/runtime.h"

/* What wn_open returns when it cannot even allocate a context. Nothing writes to it. */
static const wn_context no_memory = {.status = WN_ERROR_MEMORY,
                                     .message = "wn_open: out of host memory"};

static bool switched_on(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

/* The N of "cuda" or "cuda:N", else -1. */
static int gpu_index(const char *device)
{
    if (strcmp(device, "cuda") == 0)
        return 0;
    if (strncmp(device, "cuda:", 5) != 0 || !isdigit((unsigned char)device[5]))
        return -1;
    char *end;
    long index = strtol(device + 5, &end, 10);
    return *end || index > INT16_MAX ? -1 : (int)index;
}

static wni_device *open_gpu(wn_context *ctx, int index)
{
#ifdef WNI_HAVE_CUDA
    return wni_cuda_open(index, &ctx->options, ctx->note, sizeof ctx->note);
#else
    (void)index;
    snprintf(ctx->note, sizeof ctx->note,
             "this build has no CUDA code; to use an NVIDIA GPU, install its driver and the CUDA "
             "toolkit, and build again");
    return NULL;
#endif
}

static void open_device(wn_context *ctx, const char *device)
{
    bool automatic = strcmp(device, "auto") == 0;
    int index = automatic ? 0 : gpu_index(device);
    if (index < 0 && strcmp(device, "cpu") != 0) {
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "no device is called \"%s\"; use auto, cpu, cuda or cuda:N", device);
        return;
    }
    bool may_fall_back = automatic && !ctx->options.use_stream;
    if (index >= 0 && (ctx->device = open_gpu(ctx, index)))
        ctx->device->on_trial = may_fall_back;
    else if (index >= 0 && !may_fall_back)
        wni_fail(ctx, WN_ERROR_DEVICE, "cannot use %s: %s", device, ctx->note);
    else if (!(ctx->device = wni_cpu_open(&ctx->options)))
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory");
}

void wni_settle_device(wn_context *ctx)
{
    wni_device *gpu = ctx->device;
    if (!gpu->on_trial)
        return;
    gpu->on_trial = false;
    const char *failure = gpu->backend->wait(gpu);
    wni_device *cpu = failure ? wni_cpu_open(&ctx->options) : NULL;
    if (!cpu)
        return;
    snprintf(ctx->note, sizeof ctx->note, "%s, %s, cannot start: %s", gpu->id, gpu->name, failure);
    gpu->backend->close(gpu);
    ctx->device = cpu;
    wni_tell(ctx, "using the CPU: %s", ctx->note);
}

wn_context *wn_open(const wn_open_options *options)
{
    wn_context *ctx = calloc(1, sizeof *ctx);
    if (!ctx)
        return (wn_context *)&no_memory;
    ctx->call = __func__;
    if (options)
        ctx->options = *options;
    ctx->options.uncached |= switched_on("WARPNET_UNCACHED");
    ctx->options.portable |= switched_on("WARPNET_PORTABLE");
    ctx->options.profile |= switched_on("WARPNET_PROFILE");
    if ((unsigned)ctx->options.threads > WNI_MOST_THREADS)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "threads is %d; give 0 to %d", ctx->options.threads,
                 WNI_MOST_THREADS);
    else if (ctx->options.precision != WN_FP32 && ctx->options.precision != WN_BF16)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "precision is %d; give WN_FP32 or WN_BF16",
                 (int)ctx->options.precision);
    else if (ctx->options.stream && !ctx->options.use_stream)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "a stream is given, so set use_stream too");
    else
        open_device(ctx, ctx->options.device ? ctx->options.device : "auto");
    ctx->options.device = NULL; /* the caller's string may not last */
    if (ctx->device && ctx->options.profile) {
        wni_settle_device(ctx);
        wni_profile_open(ctx);
    }
    return ctx;
}

int wn_close(wn_context *ctx)
{
    if (!ctx || ctx == &no_memory)
        return 1;
    if (ctx->device && wni_ready(ctx, __func__)) {
        if (ctx->is_recording)
            wni_fail(ctx, WN_ERROR_STATE, "a wn_record_begin has no wn_record_end");
        wni_wait(ctx);
    }
    wni_drop(ctx->recording);
    wni_unwind(ctx, 0);
    if (ctx->extension)
        ctx->extension->close(ctx);
    if (ctx->device) {
        wni_cache_trim(ctx);
        ctx->device->backend->close(ctx->device);
    }
    free(ctx->scopes);
    wni_slots_close(ctx);
    int failed = ctx->status != WN_OK;
    free(ctx);
    return failed;
}

void wn_clear_error(wn_context *ctx)
{
    if (!ctx || ctx == &no_memory || !ctx->status)
        return;
    ctx->status = WN_OK;
    ctx->message[0] = '\0';
    /* Work queued before the error may have raised the device's error word too. */
    wni_device *device = ctx->device;
    if (device && !device->backend->wait(device) && device->report->kind) {
        if (device->report->kind == WNI_FAULT_STALL) { /* it left mail behind */
            bool was_recording = ctx->is_recording;
            ctx->is_recording = false;
            wni_set_bytes(ctx, device->machine.mailbox, 0, WNI_MAILBOX_BYTES);
            ctx->is_recording = was_recording;
        }
        device->report->kind = WNI_FAULT_NONE;
        device->backend->upload(device, &device->machine.state->halted, &(int32_t){0},
                                sizeof(int32_t));
    }
    /* A recording that missed calls must not be replayed. */
    wni_drop(ctx->recording);
    ctx->recording = NULL;
}

static bool has_device(const wn_context *ctx)
{
    if (!ctx || !ctx->device)
        return false;
    wni_settle_device((wn_context *)ctx);
    return true;
}

const char *wn_device(const wn_context *ctx)
{
    return has_device(ctx) ? ctx->device->id : "none";
}

const char *wn_device_name(const wn_context *ctx)
{
    return has_device(ctx) ? ctx->device->name : "none";
}

const char *wn_device_note(const wn_context *ctx)
{
    return ctx ? ctx->note : "";
}

wn_stats wn_stats_of(const wn_context *ctx)
{
    return ctx ? ctx->stats : (wn_stats){0};
}
