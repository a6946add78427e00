/* A step: one launch moves the clock on, and one updates many tensors. */
#include <string.h>

#include "optim/optimizer.h"
#include "runtime/parallel.h"
#include "tensor/tape.h"

static void clock_cpu(const void *arguments, const wni_machine *machine)
{
    wni_clock_act(arguments, machine->state);
}

static const wni_kernel clock_kernel = {"optimizer_clock", sizeof(wni_clock_args), clock_cpu,
                                        WNI_CUDA(wni_clock_cuda)};

static void tell_clock(wn_optimizer *optimizer, wni_clock_action action, wni_clock values)
{
    wni_clock_args arguments = {action, wni_buffer_write(optimizer->clock), optimizer->rule,
                                values};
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

enum { SEGMENT = WNI_UPDATE_SEGMENT, GRAIN = 16 };

/* The loop is written out for each kind of rule, since one that branches is not vectorised. */
WNI_VECTORIZED static void update_segment(wni_update_rule rule, wni_step_sizes sizes, float scale,
                                          const wni_update_item *item, int64_t start, int64_t count)
{
    float unkept[SEGMENT];
    float *weights = item->weights + start, *grads = item->grads + start;
    float *first = item->moments[0] ? item->moments[0] + start
                                    : memset(unkept, 0, (size_t)count * sizeof(float));
    float *second = item->moments[1] ? item->moments[1] + start : first; /* then it is not used */
#define UPDATE_ALL                                                                                 \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) weights[i] =                           \
        wni_update(&rule, sizes, weights[i], scale * grads[i], &first[i], &second[i])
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

static void update_segments(const void *arguments, const wni_machine *machine, int64_t first,
                            int64_t end)
{
    const wni_update_args *a = arguments;
    float scale = wni_clip_scale(a);
    for (int64_t segment = first; segment < end; segment++) {
        int64_t start;
        const wni_update_item *item = wni_find_segment(a, segment, &start);
        int64_t count = wni_min(SEGMENT, item->count - start);
        if (!machine->state->halted)
            update_segment(a->rule, a->clock->sizes, scale, item, start, count);
        if (!item->keeps_grads)
            memset(item->grads + start, 0, (size_t)count * sizeof(float));
    }
}

static void update_cpu(const void *arguments, const wni_machine *machine)
{
    wni_parallel_for(machine, wni_update_segments(arguments), GRAIN, update_segments, arguments);
}

static void square_segments(const void *arguments, const wni_machine *machine, int64_t first,
                            int64_t end)
{
    const wni_update_args *a = arguments;
    (void)machine;
    for (int64_t segment = first; segment < end; segment++) {
        int64_t start;
        const wni_update_item *item = wni_find_segment(a, segment, &start);
        int64_t stop = wni_min(start + SEGMENT, item->count);
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = start; i < stop; i++)
            sum += item->grads[i] * item->grads[i];
        a->squares[segment] = sum;
    }
}

static void squares_cpu(const void *arguments, const wni_machine *machine)
{
    wni_parallel_for(machine, wni_update_segments(arguments), GRAIN, square_segments, arguments);
}

static const wni_kernel update_kernel = {"optimizer_update", sizeof(wni_update_args), update_cpu,
                                         WNI_CUDA(wni_update_cuda)};
static const wni_kernel squares_kernel = {"gradient_squares", sizeof(wni_update_args), squares_cpu,
                                          WNI_CUDA(wni_squares_cuda)};

static bool is_live(const wni_tracked *tracked)
{
    return !tracked->parameter->node->frozen && tracked->parameter->count;
}

/* Launches either kernel over all parameters that are not frozen. */
static void sweep(wn_optimizer *optimizer, const wni_kernel *kernel, wn_tensor *squares)
{
    wni_update_args arguments = {.rule = optimizer->rule,
                                 .clock = wni_buffer_read(optimizer->clock),
                                 .clip_norm = optimizer->clip_norm,
                                 .squares = wni_write(squares)};
    for (int i = 0; i < optimizer->count; i++) {
        wni_tracked *t = &optimizer->tracked[i];
        if (is_live(t))
            arguments.items[arguments.item_count++] =
                (wni_update_item){wni_write(t->parameter),
                                  wni_write(t->parameter->node->grad),
                                  {wni_write(t->moments[0]), wni_write(t->moments[1])},
                                  t->parameter->count,
                                  !wni_grad_accumulates(t->parameter)};
        bool last = i == optimizer->count - 1;
        if (arguments.item_count == WNI_UPDATES_A_LAUNCH || (last && arguments.item_count)) {
            wni_launch(optimizer->object.ctx, kernel, &arguments);
            if (kernel == &squares_kernel)
                arguments.squares += wni_update_segments(&arguments);
            arguments.item_count = 0;
        }
    }
}

static wn_tensor *squared_norm(wn_optimizer *optimizer)
{
    int64_t segments = 0;
    for (wni_tracked *t = optimizer->tracked; t < optimizer->tracked + optimizer->count; t++)
        segments += is_live(t) ? wni_ceil_div(t->parameter->count, SEGMENT) : 0;
    wn_tensor *squares = wni_empty(optimizer->object.ctx, WN_SHAPE(segments), WN_FLOAT32);
    if (squares)
        sweep(optimizer, &squares_kernel, squares);
    return wn_sum(squares, WN_ALL);
}

wn_status wn_step(wn_optimizer *optimizer)
{
    wn_context *ctx = wni_enter(__func__, optimizer, &wni_optimizer_kind);
    if (!ctx)
        return wni_refusal(optimizer);
    if (optimizer->mid_step)
        return wni_fail(ctx, WN_ERROR_STATE,
                        "wn_fit is using this optimizer; a loss function only returns its loss");
    wni_begin(ctx);
    wn_tensor *squares = optimizer->clip_norm > 0 ? squared_norm(optimizer) : NULL;
    tell_clock(optimizer, WNI_CLOCK_TICK, (wni_clock){0});
    sweep(optimizer, &update_kernel, squares);
    wni_end(ctx, NULL);
    return ctx->status;
}
