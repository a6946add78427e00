/* The context's one error, and host allocations that report to it. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

/* Messages quote users' files, and a terminal would obey a control character in one. */
static void escape_controls(char message[WNI_MESSAGE_BYTES])
{
    char escaped[WNI_MESSAGE_BYTES + 4], *to = escaped;
    for (const uint8_t *c = (uint8_t *)message; *c && to < escaped + WNI_MESSAGE_BYTES - 1; c++) {
        bool high = *c == 0xc2 && c[1] >> 5 == 4; /* U+0080 to U+009F */
        c += high;
        to += snprintf(to, 5, high || *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    }
    snprintf(message, WNI_MESSAGE_BYTES, "%.*s", (int)wni_min(to - escaped, WNI_MESSAGE_BYTES - 1),
             escaped);
}

wn_status wni_fail(wn_context *ctx, wn_status status, const char *format, ...)
{
    if (ctx->status)
        return ctx->status;
    ctx->status = status;
    ctx->errors++;
    int used = snprintf(ctx->message, sizeof ctx->message, "%s: ", ctx->call);
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(ctx->message + used, sizeof ctx->message - (size_t)used, format, values);
    va_end(values);
    escape_controls(ctx->message);
    if (ctx->options.on_error)
        ctx->options.on_error(status, ctx->message, ctx->options.user);
    else
        fprintf(stderr, "warpnet: %s\n", ctx->message);
    return status;
}

void wni_tell(wn_context *ctx, const char *format, ...)
{
    if (ctx->status)
        return;
    char note[WNI_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): as above */
    vsnprintf(note, sizeof note, format, values);
    va_end(values);
    escape_controls(note);
    if (ctx->options.on_note)
        ctx->options.on_note(note, ctx->options.user);
    else if (!ctx->muted)
        fprintf(stderr, "warpnet: %s\n", note);
}

bool wni_ready(wn_context *ctx, const char *call)
{
    if (!ctx || ctx->status)
        return false;
    if (!ctx->inner_calls)
        ctx->call = call;
    if (!ctx->device)
        wni_fail(ctx, WN_ERROR_DEVICE, "the context has no device, because wn_open failed");
    return ctx->device != NULL;
}

wn_status wn_error(const wn_context *ctx)
{
    return ctx ? ctx->status : WN_ERROR_ARGUMENT;
}

const char *wn_error_message(const wn_context *ctx)
{
    return ctx ? ctx->message : "the context is NULL";
}

void *wni_calloc(wn_context *ctx, size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for %zu items of %zu bytes", count,
                 size);
    return memory;
}

/* The capacity is not stored: it is the count, rounded up to a power of two. */
bool wni_reserve(wn_context *ctx, void *array, int64_t count, size_t size)
{
    if (count & (count - 1))
        return true;
    void *items;
    memcpy(&items, array, sizeof items);
    size_t bytes = (count ? 2 * (size_t)count : 1) * size;
    items = realloc(items, bytes);
    if (!items) {
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for %zu bytes", bytes);
        return false;
    }
    memcpy(array, &items, sizeof items);
    return true;
}
