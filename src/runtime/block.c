/* Device memory. Freed blocks are cached by size, so a step in steady state allocates nothing. All
 * work is on one stream, which makes it safe to reuse a block that queued kernels still touch. */
#include <stdlib.h>

#include "runtime/runtime.h"

enum { SMALLEST = 512 };

/* Rounds a size up to one of eight steps between powers of two, and returns that class. */
static int size_class(size_t *bytes)
{
    size_t last = (*bytes < SMALLEST ? SMALLEST : *bytes) - 1;
    int shift = 60 - __builtin_clzll(last);
    *bytes = ((last >> shift) + 1) << shift;
    return shift * 8 + (int)(last >> shift & 7);
}

static void destroy(wni_block *block)
{
    wni_device *device = block->ctx->device;
    device->backend->release(device, block->data);
    block->ctx->stats.bytes -= (int64_t)block->bytes;
    free(block);
}

void wni_cache_trim(wn_context *ctx)
{
    for (int i = 0; i < WNI_SIZE_CLASSES; i++)
        while (ctx->cache[i]) {
            wni_block *block = ctx->cache[i];
            ctx->cache[i] = block->next_cached;
            destroy(block);
        }
}

static wni_block *allocate(wn_context *ctx, size_t bytes)
{
    wni_device *device = ctx->device;
    void *data = NULL;
    if (!wni_device_said(ctx, device->backend->allocate(device, bytes, &data)) && !data) {
        wni_cache_trim(ctx);
        wni_device_said(ctx, device->backend->allocate(device, bytes, &data));
    }
    if (!data)
        return NULL;
    wni_block *block = wni_calloc(ctx, 1, sizeof *block);
    if (!block) {
        device->backend->release(device, data);
        return NULL;
    }
    *block = (wni_block){.ctx = ctx, .data = data, .bytes = bytes};
    ctx->stats.allocations++;
    ctx->stats.bytes += (int64_t)bytes;
    ctx->stats.peak_bytes = wni_max(ctx->stats.peak_bytes, ctx->stats.bytes);
    return block;
}

wni_block *wni_block_try(wn_context *ctx, size_t bytes)
{
    if (ctx->status || bytes > INT64_MAX / 2)
        return NULL;
    size_t rounded = bytes;
    wni_block **cached = &ctx->cache[size_class(&rounded)], *block = *cached;
    if (block)
        *cached = block->next_cached;
    else if (!(block = allocate(ctx, ctx->options.uncached ? (bytes ? bytes : 1) : rounded)))
        return NULL;
    block->holders = 1;
    block->unwritten = ctx->is_recording && bytes; /* no launch writes an empty one */
    if (ctx->options.poison)
        wni_set_bytes(ctx, wni_block_write(block), 0xff, bytes);
    return block;
}

wni_block *wni_block_new(wn_context *ctx, size_t bytes)
{
    wni_block *block = wni_block_try(ctx, bytes);
    if (!block && !ctx->status)
        wni_fail(ctx, WN_ERROR_MEMORY,
                 "out of memory on %s: %.1f MiB more are needed; it has %.1f MiB, of which this "
                 "context holds %.1f",
                 ctx->device->id, (double)bytes / 0x1p20, (double)ctx->device->capacity / 0x1p20,
                 (double)ctx->stats.bytes / 0x1p20);
    return block;
}

wni_block *wni_block_borrow(wn_context *ctx, void *data, size_t bytes)
{
    const wni_backend *backend = ctx->device->backend;
    const char *failure = backend->inspect ? backend->inspect(ctx->device, data) : NULL;
    if (failure)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s: %s", ctx->device->id, failure);
    wni_block *block = failure ? NULL : wni_calloc(ctx, 1, sizeof *block);
    if (block)
        *block =
            (wni_block){.ctx = ctx, .data = data, .bytes = bytes, .holders = 1, .borrowed = true};
    return block;
}

wni_block *wni_block_hold(wni_block *block)
{
    block->holders++;
    return block;
}

void wni_block_release(wni_block *block)
{
    if (!block || --block->holders)
        return;
    if (block->borrowed) {
        free(block);
        return;
    }
    if (block->ctx->options.uncached) {
        destroy(block);
        return;
    }
    wni_block **cached = &block->ctx->cache[size_class(&block->bytes)];
    block->next_cached = *cached;
    *cached = block;
}

const void *wni_block_read(wni_block *block)
{
    if (!block)
        return NULL;
    if (block->ctx->is_recording)
        wni_recording_touch(block, false);
    else if (block->unwritten)
        wni_fail(block->ctx, WN_ERROR_STATE,
                 "a tensor was made while recording, and has no values until wn_replay");
    return block->data;
}

void *wni_block_write(wni_block *block)
{
    if (!block)
        return NULL;
    block->version++;
    if (block->ctx->is_recording)
        wni_recording_touch(block, true);
    else
        block->unwritten = false;
    return block->data;
}
