/* A step: one launch moves the clock on, and one updates many tensors. */
#include <string.h>

#include "optim/optimizer.h"
#include "tensor/tape.h"

static void clock_cpu(const void *arguments, const wni_machine *machine)
{
    wni_clock_act(arguments, machine->state);
}

static const wni_kernel clock_kernel = {"optimizer_clock", sizeof(wni_clock_args), clock_cpu,
                                        WNI_CUDA(wni_clock_cuda)};

static void tell_clock(wn_optimizer *optimizer, wni_clock_action action, wni_clock values)
{
    wni_clock_args arguments = {action, wni_block_write(optimizer->clock), optimizer->rule, values};
    wni_launch(optimizer->object.ctx, &clock_kernel, &arguments);
}

void wni_start_run(wn_optimizer *optimizer, wni_schedule schedule, int64_t done)
{
    tell_clock(optimizer, WNI_CLOCK_START_RUN,
               (wni_clock){.schedule = schedule, .run_steps = done});
}

void wni_end_run(wn_optimizer *optimizer)
{
    wni_device *device = optimizer->object.ctx->device;
    wni_clock_args arguments = {.action = WNI_CLOCK_START_RUN, .clock = optimizer->clock->data};
    wni_device_said(optimizer->object.ctx,
                    device->backend->launch(device, &clock_kernel, &arguments));
}

wn_status wn_set_lr(wn_optimizer *optimizer, float lr)
{
    wn_context *ctx = wni_enter(__func__, optimizer, &wni_optimizer_kind);
    if (!ctx)
        return wni_refusal(optimizer);
    if (!(lr >= 0 && lr < INFINITY))
        return wni_fail(ctx, WN_ERROR_ARGUMENT, "lr is %g; give a finite number, at least 0", lr);
    tell_clock(optimizer, WNI_CLOCK_SET_LR, (wni_clock){.lr = lr});
    return ctx->status;
}

enum { PIECE = 2048 };

/* The loop is written out for each kind of rule, since one that branches is not vectorised. */
WNI_VECTORIZED static void update_piece(wni_update_rule rule, wni_pace pace,
                                        const wni_update_item *item, int64_t start, int64_t count)
{
    float unkept[2][PIECE];
    float *weights = item->weights + start, *grads = item->grads + start;
    float *first = item->moments[0] ? item->moments[0] + start
                                    : memset(unkept[0], 0, (size_t)count * sizeof(float));
    float *second = item->moments[1] ? item->moments[1] + start : unkept[1];
#define UPDATE_ALL                                                                                 \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) weights[i] =                           \
        wni_update(&rule, pace, weights[i], grads[i], &first[i], &second[i])
    /* NOLINTBEGIN(bugprone-branch-clone) */
    if (rule.adamw) {
        UPDATE_ALL;
    } else if (rule.nesterov) {
        UPDATE_ALL;
    } else {
        UPDATE_ALL;
    }
    /* NOLINTEND(bugprone-branch-clone) */
#undef UPDATE_ALL
}

static void update_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_update_args *a = arguments;
    int64_t total = 0;
    for (int i = 0; i < a->item_count; i++)
        total += a->items[i].count;
#pragma omp parallel num_threads(machine->threads) if (total > 32768)
    for (int i = 0; i < a->item_count; i++) {
        const wni_update_item *item = &a->items[i];
#pragma omp for schedule(static) nowait
        for (int64_t start = 0; start < item->count; start += PIECE) {
            int64_t count = wni_min(PIECE, item->count - start);
            if (!machine->state->halted)
                update_piece(a->rule, a->clock->pace, item, start, count);
            memset(item->grads + start, 0, (size_t)count * sizeof(float));
        }
    }
}

static const wni_kernel update_kernel = {"optimizer_update", sizeof(wni_update_args), update_cpu,
                                         WNI_CUDA(wni_update_cuda)};

wn_status wn_step(wn_optimizer *optimizer)
{
    wn_context *ctx = wni_enter(__func__, optimizer, &wni_optimizer_kind);
    if (!ctx)
        return wni_refusal(optimizer);
    tell_clock(optimizer, WNI_CLOCK_TICK, (wni_clock){0});
    wni_update_args arguments = {.rule = optimizer->rule,
                                 .clock = wni_block_read(optimizer->clock)};
    for (int i = 0; i < optimizer->count; i++) {
        wni_tracked *t = &optimizer->tracked[i];
        if (!t->parameter->node->frozen && t->parameter->count)
            arguments.items[arguments.item_count++] =
                (wni_update_item){wni_write(t->parameter),
                                  wni_write(t->parameter->node->grad),
                                  {wni_write(t->moments[0]), wni_write(t->moments[1])},
                                  t->parameter->count};
        bool last = i == optimizer->count - 1;
        if (arguments.item_count == WNI_UPDATES_A_LAUNCH || (last && arguments.item_count)) {
            wni_launch(ctx, &update_kernel, &arguments);
            arguments.item_count = 0;
        }
    }
    return ctx->status;
}
