/* Objects and the scopes that own them. Each open scope has a list of its objects, newest first. */
#include <string.h>

#include "runtime/runtime.h"

static void attach(wni_object *object, int depth)
{
    wni_object **newest = &object->ctx->scopes[depth];
    object->depth = depth;
    object->older = *newest;
    object->newer = NULL;
    if (*newest)
        (*newest)->newer = object;
    *newest = object;
}

void *wni_adopt(void *handle)
{
    wni_object *object = handle;
    if (object && object->depth != WNI_HELD) {
        if (object->older)
            object->older->newer = object->newer;
        *(object->newer ? &object->newer->older : &object->ctx->scopes[object->depth]) =
            object->older;
        object->depth = WNI_HELD;
    }
    return object;
}

void *wni_object_new(wn_context *ctx, const wni_kind *kind)
{
    for (; ctx->scope_count <= ctx->depth; ctx->scopes[ctx->scope_count++] = NULL)
        if (!wni_reserve(ctx, &ctx->scopes, ctx->scope_count, sizeof(wni_object *)))
            return NULL;
    wni_object *object = wni_slot_new(ctx);
    if (object) {
        object->ctx = ctx;
        object->kind = kind;
        attach(object, ctx->depth);
    }
    return object;
}

void wni_drop(void *handle)
{
    wni_object *object = wni_adopt(handle);
    if (!object)
        return;
    object->kind->destroy(object);
    object->kind = NULL;
    wni_slot_free(object->ctx, object);
}

void wni_unwind(wn_context *ctx, int depth)
{
    for (int64_t d = wni_min(ctx->depth, ctx->scope_count - 1); d >= depth; d--)
        while (ctx->scopes[d])
            wni_drop(ctx->scopes[d]);
}

static const char *article(const wni_kind *kind)
{
    return strchr("aeiou", *kind->name) ? "an" : "a";
}

bool wni_accept(wn_context *ctx, const void *handle, const wni_kind *kind)
{
    const wni_object *object = handle;
    if (!object)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s %s is NULL", article(kind), kind->name);
    else if (object->ctx != ctx)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s %s belongs to another context", article(kind),
                 kind->name);
    else if (!object->kind)
        wni_fail(ctx, WN_ERROR_STATE,
                 "%s %s was freed, or its scope has ended; wn_keep moves one out of its scope",
                 article(kind), kind->name);
    else if (object->kind != kind)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "got %s %s in place of %s %s", article(object->kind),
                 object->kind->name, article(kind), kind->name);
    return object && !ctx->status;
}

wn_context *wni_enter(const char *call, const void *handle, const wni_kind *kind)
{
    const wni_object *object = handle;
    bool usable = object && wni_ready(object->ctx, call) && wni_accept(object->ctx, object, kind);
    return usable ? object->ctx : NULL;
}

wn_status wni_refusal(const void *handle)
{
    const wni_object *object = handle;
    return object ? object->ctx->status : WN_ERROR_ARGUMENT;
}

void wni_begin(wn_context *ctx)
{
    ctx->inner_calls++;
    ctx->depth++;
}

void *wni_end(wn_context *ctx, void *result)
{
    wni_object *object = ctx->status ? NULL : result;
    bool moves = object && object->depth >= ctx->depth;
    if (moves)
        wni_adopt(object);
    wni_unwind(ctx, ctx->depth);
    ctx->depth--;
    if (moves)
        attach(object, ctx->depth);
    ctx->inner_calls--;
    return object;
}

wni_caller wni_callback_begin(wn_context *ctx)
{
    wni_caller before = {ctx->call, ctx->inner_calls, ctx->floor, ctx->outside, ctx->no_grad};
    ctx->floor = ctx->depth;
    ctx->outside = ctx->depth - ctx->inner_calls;
    ctx->inner_calls = 0;
    return before;
}

void wni_callback_end(wn_context *ctx, wni_caller before)
{
    ctx->call = before.call;
    if (ctx->depth > ctx->floor)
        wni_fail(ctx, WN_ERROR_STATE, "a callback left a scope open; each needs one wn_scope_end");
    if (ctx->no_grad < before.no_grad) {
        wni_fail(ctx, WN_ERROR_STATE, "a callback called wn_no_grad_end without wn_no_grad_begin");
        ctx->no_grad = before.no_grad;
    }
    wni_unwind(ctx, ctx->floor + 1);
    ctx->depth = ctx->floor;
    ctx->inner_calls = before.inner_calls;
    ctx->floor = before.floor;
    ctx->outside = before.outside;
}

void wn_scope_begin(wn_context *ctx)
{
    if (ctx && ctx->device)
        ctx->depth++;
}

void wn_scope_end(wn_context *ctx)
{
    if (!ctx || !ctx->device)
        return;
    if (ctx->depth > ctx->floor) {
        wni_unwind(ctx, ctx->depth);
        ctx->depth--;
    } else if (wni_ready(ctx, __func__)) {
        wni_fail(ctx, WN_ERROR_STATE, "no scope is open; each needs one wn_scope_begin");
    }
}

/* Whether a scope owns the object. This works while an error stands. */
static bool in_scope(const wni_object *object, const char *call)
{
    if (!object)
        return false;
    if (object->kind && object->depth != WNI_HELD)
        return true;
    wni_ready(object->ctx, call);
    if (object->kind)
        wni_fail(object->ctx, WN_ERROR_STATE, "this %s is part of another object, and ends with it",
                 object->kind->name);
    else
        wni_fail(object->ctx, WN_ERROR_STATE, "the object was freed, or its scope has ended");
    return false;
}

void *wn_keep(void *handle)
{
    wni_object *object = handle;
    if (!in_scope(object, __func__))
        return NULL;
    if (object->kind->keep)
        object->kind->keep(object);
    int depth = object->depth == object->ctx->floor ? object->ctx->outside : object->depth - 1;
    if (depth >= 0)
        attach(wni_adopt(object), depth);
    return object;
}

void wn_free(void *object)
{
    if (in_scope(object, __func__))
        wni_drop(object);
}
