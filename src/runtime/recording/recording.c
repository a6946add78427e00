/* Making and replaying recordings. */
#include <stdlib.h>
#include <string.h>

#include "runtime/recording/recording.h"

_Static_assert(sizeof(wn_recording) <= WNI_SLOT_BYTES, "a recording lives in a slot");

void wni_recorded_free(wni_recorded *launch)
{
    free(launch->call.arguments);
    free(launch->accesses);
    free(launch->program);
    *launch = (wni_recorded){0};
}

static void destroy(void *object)
{
    wn_recording *recording = object;
    wni_device *device = recording->object.ctx->device;
    if (recording->graph)
        device->backend->discard(device, recording->graph);
    for (int64_t i = 0; i < recording->launch_count; i++)
        wni_recorded_free(&recording->launches[i]);
    for (int64_t i = 0; i < recording->touch_count; i++)
        wni_buffer_release(recording->touches[i].buffer);
    free(recording->launches);
    free(recording->calls);
    free(recording->touches);
}

static const wni_kind recording_kind = {"recording", destroy, NULL};

void wni_recording_add(wn_context *ctx, const wni_kernel *kernel, const void *arguments)
{
    wn_recording *recording = ctx->recording;
    if (!recording ||
        !wni_reserve(ctx, &recording->launches, recording->launch_count, sizeof(wni_recorded)))
        return;
    void *copy = wni_calloc(ctx, 1, kernel->size);
    if (copy)
        recording->launches[recording->launch_count++] =
            (wni_recorded){{kernel, memcpy(copy, arguments, kernel->size), .name = ctx->call},
                           .barrier = true,
                           .buffers_before = recording->touch_count};
}

/* The launch that has just been added, or NULL if it was not. */
static wni_recorded *latest(const wn_context *ctx)
{
    const wn_recording *recording = ctx->is_recording && !ctx->status ? ctx->recording : NULL;
    return recording ? &recording->launches[recording->launch_count - 1] : NULL;
}

/* The same, no longer a barrier, with room for this many accesses and those of a program. */
static wni_recorded *declare_latest(wn_context *ctx, int accesses)
{
    wni_recorded *launch = latest(ctx);
    size_t room = (size_t)accesses + WNI_MOST_INSTRUCTIONS;
    if (!launch || !(launch->accesses = wni_calloc(ctx, room, sizeof(wni_access))))
        return NULL;
    launch->barrier = false;
    return launch;
}

static void add_access(wni_recorded *launch, const void *at, bool written)
{
    if (at)
        launch->accesses[launch->own_accesses++] = (wni_access){at, .written = written};
}

void wni_launch_declared(wn_context *ctx, const wni_kernel *kernel, const void *arguments,
                         wni_addresses reads, wni_addresses writes, unsigned effects)
{
    wni_launch(ctx, kernel, arguments);
    wni_recorded *launch = declare_latest(ctx, reads.count + writes.count + WNI_STATES);
    if (!launch)
        return;
    for (int k = 0; k < reads.count; k++)
        add_access(launch, reads.at[k], false);
    for (int k = 0; k < writes.count; k++)
        add_access(launch, writes.at[k], true);
    if (effects & WNI_DRAWS)
        add_access(launch, &wni_states[WNI_RANDOM_COUNTER], true);
    if (effects & WNI_USES_MAILBOX)
        add_access(launch, &wni_states[WNI_MAILBOX], true);
    /* Launches that raise may run in any order, like readers, but must not pass one that heeds. */
    if (effects & (WNI_RAISES | WNI_USES_MAILBOX | WNI_HEEDS_FAULTS))
        add_access(launch, &wni_states[WNI_ERROR_WORD], effects & WNI_HEEDS_FAULTS);
    launch->raises = effects & WNI_RAISES;
}

void wni_offer_fusion(wn_context *ctx, const wni_kernel *fused, const wni_program *program)
{
    wni_recorded *launch = latest(ctx);
    if (!launch || !(launch->program = wni_calloc(ctx, 1, sizeof *program)))
        return;
    *launch->program = *program;
    launch->fused = fused;
    if (program->code[0].formula != WNI_GIVEN) /* then the program says it all */
        launch->own_accesses = 0;
}

void wni_recording_touch(wni_buffer *buffer, bool written)
{
    wn_context *ctx = buffer->ctx;
    wn_recording *recording = ctx->recording;
    if (!recording)
        return;
    if (buffer->recording != ctx->recordings) {
        if (!wni_reserve(ctx, &recording->touches, recording->touch_count, sizeof(wni_touch)))
            return;
        buffer->recording = ctx->recordings;
        buffer->place = recording->touch_count++;
        recording->touches[buffer->place] = (wni_touch){wni_buffer_hold(buffer), false};
    }
    recording->touches[buffer->place].written |= written;
}

void wn_record_begin(wn_context *ctx)
{
    if (!wni_ready(ctx, __func__))
        return;
    if (ctx->is_recording) {
        wni_fail(ctx, WN_ERROR_STATE, "a recording is open already");
        return;
    }
    wni_settle_device(ctx);
    ctx->recording = wni_adopt(wni_object_new(ctx, &recording_kind));
    ctx->is_recording = true;
    ctx->recordings++;
}

wn_recording *wn_record_end(wn_context *ctx)
{
    if (!ctx || !ctx->device)
        return NULL;
    wn_recording *draft = ctx->recording, *recording = NULL;
    if (wni_ready(ctx, __func__) && !draft)
        wni_fail(ctx, WN_ERROR_STATE, "%s",
                 ctx->is_recording ? "a call failed while recording, so the recording is incomplete"
                                   : "no recording is open; call wn_record_begin first");
    ctx->recording = NULL;
    ctx->is_recording = false;

    if (draft && !ctx->status && draft->launch_count)
        wni_optimize(draft);
    const wni_backend *backend = ctx->device->backend;
    bool compiles = backend->compile && !ctx->no_graphs;
    if (draft && !ctx->status && compiles && draft->launch_count)
        wni_device_said(
            ctx, backend->compile(ctx->device, draft->calls, draft->launch_count, &draft->graph));
    if (draft && !ctx->status && (recording = wni_object_new(ctx, &recording_kind))) {
        wni_object owned = recording->object; /* the draft's contents move into the scope */
        *recording = *draft;
        recording->object = owned;
        *draft = (wn_recording){.object = draft->object};
    }
    wni_drop(draft);
    return recording;
}

static void launch_each(const wn_recording *recording)
{
    wn_context *ctx = recording->object.ctx;
    const char *call = ctx->call;
    for (int64_t i = 0; i < recording->launch_count; i++) {
        const wni_recorded *inner = &recording->launches[i];
        if (ctx->is_recording) /* a launch keeps its name and its accesses in the outer recording */
            ctx->call = inner->call.name;
        wni_launch(ctx, inner->call.kernel, inner->call.arguments);
        wni_recorded *outer = inner->barrier ? NULL : declare_latest(ctx, inner->access_count);
        for (int k = 0; outer && k < inner->access_count; k++)
            add_access(outer, inner->accesses[k].at, inner->accesses[k].written);
        if (outer)
            outer->raises = inner->raises;
    }
    ctx->call = call;
}

wn_status wn_replay(wn_recording *recording)
{
    wn_context *ctx = wni_enter(__func__, recording, &recording_kind);
    if (!ctx)
        return wni_refusal(recording);
    for (int64_t i = 0; i < recording->touch_count; i++) {
        if (recording->touches[i].written)
            wni_buffer_write(recording->touches[i].buffer);
        else
            wni_buffer_read(recording->touches[i].buffer);
    }
    if (recording->graph && !ctx->is_recording && !ctx->status) {
        ctx->stats.launches += recording->launch_count;
        wni_range_begin(ctx->call, "replay");
        const char *failure = ctx->device->backend->replay(ctx->device, recording->graph);
        wni_range_end();
        return wni_device_said(ctx, failure);
    }
    const wni_machine *machine = &ctx->device->machine;
    if (!ctx->is_recording)
        wni_trial_begin(&recording->trials, machine);
    launch_each(recording);
    if (!ctx->is_recording)
        wni_trial_end(&recording->trials, machine);
    return ctx->status;
}
