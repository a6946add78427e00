/* Making optimizers. */
#include <float.h>
#include <stdlib.h>

#include "optim/optimizer.h"
#include "tensor/tape.h"

_Static_assert(sizeof(wn_optimizer) <= WNI_SLOT_BYTES, "an optimizer lives in a slot");

static void destroy(void *object)
{
    wn_optimizer *optimizer = object;
    for (int i = 0; i < optimizer->count; i++) {
        wni_drop(optimizer->tracked[i].parameter);
        wni_drop(optimizer->tracked[i].moments[0]);
        wni_drop(optimizer->tracked[i].moments[1]);
    }
    free(optimizer->tracked);
    wni_buffer_release(optimizer->clock);
}

const wni_kind wni_optimizer_kind = {"optimizer", destroy, NULL};

static void expect_below(wn_context *ctx, const char *name, float value, float limit)
{
    if (!(value >= 0 && value < limit))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%s is %g; give at least 0%s", name, value,
                 limit == 1 ? " and less than 1" : ", and a finite number");
}

static void check_parameters(wn_context *ctx, wn_tensors parameters)
{
    int seen = 0;
    for (; seen < parameters.count && wni_grad_of(parameters.items[seen]); seen++) {
        wni_node *node = parameters.items[seen]->node;
        for (int j = 0; node->listed && !ctx->status && j < seen; j++)
            if (parameters.items[j]->node == node)
                wni_fail(ctx, WN_ERROR_ARGUMENT, "parameters %d and %d are the same tensor", j,
                         seen);
        node->listed = true;
    }
    while (seen--)
        parameters.items[seen]->node->listed = false;
}

/* Each moment starts on a multiple of 256 bytes, as a tensor of its own would. */
static int64_t room_for(const wn_tensor *parameter)
{
    return wni_ceil_div(parameter->count, 64) * 64;
}

/* All moments are views of one tensor, which takes one allocation and one launch. */
static void track(wn_optimizer *optimizer, wn_tensors parameters)
{
    int each = wni_moment_count(&optimizer->rule);
    int64_t room = 0, used = 0;
    for (int i = 0; i < parameters.count; i++)
        room += each * room_for(parameters.items[i]);
    wn_tensor *all = each ? wn_zeros(optimizer->object.ctx, WN_SHAPE(room)) : NULL;
    for (int i = 0; i < parameters.count; i++) {
        const wn_tensor *parameter = parameters.items[i];
        wni_tracked *tracked = &optimizer->tracked[optimizer->count++];
        tracked->parameter = wni_hold(parameter);
        for (int m = 0; all && m < each; m++, used += room_for(parameter))
            tracked->moments[m] = wni_adopt(wni_view(all, parameter->shape, used));
    }
}

static wn_optimizer *create(wn_context *ctx, wn_tensors parameters, wni_update_rule rule, float lr,
                            float clip_norm)
{
    if (!(lr > 0 && lr <= FLT_MAX))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "lr is %g; set the learning rate to a number above 0", lr);
    if (!rule.adamw)
        expect_below(ctx, "momentum", rule.beta1, 1);
    expect_below(ctx, "epsilon", rule.epsilon, INFINITY);
    expect_below(ctx, "weight_decay", rule.weight_decay, INFINITY);
    expect_below(ctx, "clip_norm", clip_norm, INFINITY);
    if (rule.nesterov && rule.beta1 == 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "nesterov needs a momentum above 0");
    if (ctx->is_recording)
        wni_fail(ctx, WN_ERROR_STATE, "each replay would reset it; make it before wn_record_begin");
    check_parameters(ctx, parameters);
    if (ctx->status)
        return NULL;

    wni_begin(ctx);
    wn_optimizer *optimizer = wni_object_new(ctx, &wni_optimizer_kind);
    if (optimizer) {
        optimizer->rule = rule;
        optimizer->clip_norm = clip_norm;
        optimizer->clock = wni_buffer_new(ctx, sizeof(wni_clock));
        wni_set_bytes(ctx, wni_buffer_write(optimizer->clock), 0, sizeof(wni_clock));
        wn_set_lr(optimizer, lr);
        optimizer->tracked = wni_calloc(ctx, (size_t)parameters.count, sizeof(wni_tracked));
    }
    if (optimizer && optimizer->tracked)
        track(optimizer, parameters);
    return wni_end(ctx, optimizer);
}

wn_optimizer *wn_sgd(wn_tensors parameters, const wn_sgd_options *options)
{
    wn_context *ctx = wni_operands(__func__, parameters, true);
    wn_sgd_options o = options ? *options : (wn_sgd_options){0};
    wni_update_rule rule = {
        .nesterov = o.nesterov, .beta1 = o.momentum, .weight_decay = o.weight_decay};
    return ctx ? create(ctx, parameters, rule, o.lr, o.clip_norm) : NULL;
}

static float beta_of(wn_context *ctx, const char *name, float given, float usual)
{
    if (!(given >= 0 && given < 1))
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "%s is %g; give more than 0 and less than 1, or WN_ZERO for 0 (0 itself means %g)",
                 name, given, usual);
    return given == 0 ? usual : given == WN_ZERO ? 0 : given;
}

wn_optimizer *wn_adamw(wn_tensors parameters, const wn_adamw_options *options)
{
    wn_context *ctx = wni_operands(__func__, parameters, true);
    if (!ctx)
        return NULL;
    wn_adamw_options o = options ? *options : (wn_adamw_options){0};
    wni_update_rule rule = {.adamw = true,
                            .beta1 = beta_of(ctx, "beta1", o.beta1, 0.9f),
                            .beta2 = beta_of(ctx, "beta2", o.beta2, 0.999f),
                            .epsilon = o.epsilon != 0 ? o.epsilon : 1e-8f,
                            .weight_decay = o.weight_decay};
    if (rule.epsilon > 0) /* a GPU would flush a denormal one, and divide 0 by 0 */
        rule.epsilon = fmaxf(rule.epsilon, FLT_MIN);
    return create(ctx, parameters, rule, o.lr, o.clip_norm);
}
