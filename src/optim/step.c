/* A step: one launch updates many tensors, and clipping takes one more. The clock's tick needs no
 * gradient, so in a recording it runs beside the backward pass. */
#include <string.h>

#include "optim/optimizer.h"
#include "optim/step.h"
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
    wni_launch_declared(optimizer->object.ctx, &clock_kernel, &arguments, WNI_AT(NULL),
                        WNI_AT(arguments.clock), action == WNI_CLOCK_TICK ? WNI_HEEDS_FAULTS : 0);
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

enum { SEGMENT = WNI_UPDATE_SEGMENT, GRAIN = 8 };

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

typedef struct {
    const wni_update_args *a;
    float scale;
} update_job;

static void update_segments(const void *arguments, const wni_machine *machine, int64_t first,
                            int64_t end)
{
    const update_job *job = arguments;
    for (int64_t segment = first; segment < end; segment++) {
        int64_t start;
        const wni_update_item *item = wni_find_segment(job->a, segment, &start);
        int64_t count = wni_min(SEGMENT, item->count - start);
        if (!machine->state->halted)
            update_segment(job->a->rule, job->a->clock->sizes, job->scale, item, start, count);
        if (!item->keeps_grads)
            memset(item->grads + start, 0, (size_t)count * sizeof(float));
    }
}

static void update_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_update_args *a = arguments;
    double squares = 0;
    for (int i = 0; i < a->square_sum_count; i++)
        squares += a->square_sums[i];
    update_job job = {a, wni_clip_scale(a, (float)squares)};
    wni_parallel_for(machine, wni_update_segments(a), GRAIN, update_segments, &job);
}

WNI_VECTORIZED static float squares_of(const float *values, int64_t count)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sum;
}

static void sum_squares(const void *arguments, const wni_machine *machine, int64_t first,
                        int64_t end)
{
    const wni_update_args *a = arguments;
    (void)machine;
    for (int64_t i = first, segments = wni_update_segments(a), start; i < end; i++) {
        a->square_sums[i] = 0;
        for (int64_t segment = i; segment < segments; segment += a->square_sum_count) {
            const wni_update_item *item = wni_find_segment(a, segment, &start);
            a->square_sums[i] +=
                squares_of(item->grads + start, wni_min(SEGMENT, item->count - start));
        }
    }
}

static void squares_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_update_args *a = arguments;
    wni_parallel_for(machine, a->square_sum_count, wni_grain(GRAIN, WNI_SEGMENTS_A_SUM),
                     sum_squares, a);
}

static const wni_kernel update_kernel = {"optimizer_update", sizeof(wni_update_args), update_cpu,
                                         WNI_CUDA(wni_update_cuda)};
static const wni_kernel squares_kernel = {"gradient_squares", sizeof(wni_update_args), squares_cpu,
                                          WNI_CUDA(wni_squares_cuda)};

/* The first parameter from this one on that has anything to update, or their count. */
static int next_live(const wn_optimizer *optimizer, int i)
{
    for (; i < optimizer->count; i++)
        if (!optimizer->tracked[i].parameter->node->frozen &&
            optimizer->tracked[i].parameter->count)
            break;
    return i;
}

/* Fills in as many items as a launch takes, from parameter `i` on, and returns the next. */
static int list_items(wn_optimizer *optimizer, int i, wni_update_args *a)
{
    for (a->item_count = 0; i < optimizer->count && a->item_count < WNI_UPDATES_A_LAUNCH;
         i = next_live(optimizer, i + 1)) {
        wni_tracked *t = &optimizer->tracked[i];
        a->items[a->item_count++] =
            (wni_update_item){wni_write(t->parameter),
                              wni_write(t->parameter->node->grad),
                              {wni_write(t->moments[0]), wni_write(t->moments[1])},
                              t->parameter->count,
                              t->parameter->node->single_use};
    }
    return i;
}

/* Launches the sums of the squared gradients, and tells `update` where they are. */
static void launch_squares(wn_optimizer *optimizer, wni_update_args *update)
{
    wn_context *ctx = optimizer->object.ctx;
    int64_t launches = wni_ceil_div(optimizer->count, WNI_UPDATES_A_LAUNCH);
    update->square_sums =
        wni_write(wni_empty(ctx, WN_SHAPE(launches, WNI_SQUARE_SUMS), WN_FLOAT32));
    wni_update_args a = {0};
    for (int i = next_live(optimizer, 0); i < optimizer->count && !ctx->status;) {
        i = list_items(optimizer, i, &a);
        a.square_sums = update->square_sums + update->square_sum_count;
        a.square_sum_count = (int)wni_min(wni_ceil_div(wni_update_segments(&a), WNI_SEGMENTS_A_SUM),
                                          WNI_SQUARE_SUMS);
        update->square_sum_count += a.square_sum_count;
        const void *grads[WNI_UPDATES_A_LAUNCH];
        for (int j = 0; j < a.item_count; j++)
            grads[j] = a.items[j].grads;
        wni_launch_declared(ctx, &squares_kernel, &a, (wni_addresses){grads, a.item_count},
                            WNI_AT(update->square_sums), 0);
    }
}

static void launch_update(wn_context *ctx, const wni_update_args *a)
{
    enum { MOST = 4 * WNI_UPDATES_A_LAUNCH + 2 };
    const void *reads[MOST] = {a->clock, a->square_sums}, *writes[MOST] = {NULL};
    int read = 2, written = 0;
    for (const wni_update_item *item = a->items; item < a->items + a->item_count; item++) {
        reads[read++] = item->grads;
        writes[written++] = item->keeps_grads ? NULL : item->grads;
        writes[written++] = item->weights;
        writes[written++] = item->moments[0];
        writes[written++] = item->moments[1];
    }
    wni_launch_declared(ctx, &update_kernel, a, (wni_addresses){reads, read},
                        (wni_addresses){writes, written}, WNI_HEEDS_FAULTS);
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
    tell_clock(optimizer, WNI_CLOCK_TICK, (wni_clock){0});
    wni_update_args a = {.rule = optimizer->rule,
                         .clock = wni_buffer_read(optimizer->clock),
                         .clip_norm = optimizer->clip_norm};
    if (optimizer->clip_norm > 0)
        launch_squares(optimizer, &a);
    for (int i = next_live(optimizer, 0); i < optimizer->count;) {
        i = list_items(optimizer, i, &a);
        launch_update(ctx, &a);
    }
    wni_end(ctx, NULL);
    return ctx->status;
}
