/* The persistent engine's row of the table of engines: it plans a task, and queues its launches. */
#include <stdlib.h>

#include "engines/engine.h"
#include "engines/persistent/plan.h"

typedef struct {
    wni_task task;
    wni_fused_plan plan;
    wni_buffer *scratch;
    wn_tensor *class_weights; /* or NULL */
} engine;

/* Past this many multiply-adds in the mean layer, the large matmuls are mostly faster. */
static const double most_that_pays[] = {[WN_FP32] = 1e9, [WN_BF16] = 4e8};

static void copy_task(wni_fused_plan *plan, const wni_task *task)
{
    plan->order = task->order;
    plan->pixels = task->pixels;
    plan->all_inputs = task->inputs;
    plan->all_targets = task->targets;
    plan->input_dropout = task->input_dropout;
    plan->loss = task->loss;
    plan->rule = task->rule;
    plan->clock = task->clock;
    plan->accumulator = task->accumulator;
    plan->layer_count = task->layer_count;
    for (int l = 0; l < task->layer_count; l++) {
        wni_fused_layer *to = &plan->layers[l];
        const wni_task_layer *from = &task->layers[l];
        to->inputs = from->inputs;
        to->outputs = from->outputs;
        to->activation = from->activation;
        to->dropout = from->dropout;
        to->weight = from->weight;
        to->bias = from->bias;
    }
}

static const char *make_plan(const wni_training *t, engine *e)
{
    const wni_machine *machine = &t->ctx->device->machine;
    const char *why_not = wni_describe_task(t, &e->task);
    if (why_not)
        return why_not;
    if (!machine->has.wgmma)
        return "it needs a Hopper GPU, and the portable option off";
    copy_task(&e->plan, &e->task);
    return wni_fused_lay_out(&e->plan, machine->multiprocessors);
}

static const char *why_not(const wni_training *t)
{
    engine e = {0};
    const char *cause = make_plan(t, &e);
    double weights = 0;
    for (int l = 0; l < e.task.layer_count; l++)
        weights += (double)e.task.layers[l].inputs * e.task.layers[l].outputs;
    if (!cause && t->options->engine != WN_FUSED &&
        weights * (double)t->order.batch >
            most_that_pays[t->ctx->options.precision] * e.task.layer_count)
        return "a step this large is usually faster as a recording";
    return cause;
}

static void end(void *state)
{
    engine *e = state;
    wni_buffer_release(e->scratch);
    wni_drop(e->class_weights);
    free(e);
}

static void *start(const wni_training *t)
{
    engine *e = wni_calloc(t->ctx, 1, sizeof *e);
    if (!e)
        return NULL;
    make_plan(t, e);
    e->class_weights = wni_hold(t->options->loss.class_weights);
    e->scratch = wni_buffer_try(t->ctx, (size_t)e->plan.scratch_words * WNI_WORD_BYTES);
    if (e->scratch)
        return e;
    end(e);
    return NULL;
}

static const wni_kernel stage_kernel = {"fused_stage", sizeof(wni_fused_plan), NULL,
                                        WNI_CUDA(wni_fused_stage_cuda)};
static const wni_kernel tiles_kernel = {"fused_tiles", sizeof(wni_fused_plan), NULL,
                                        WNI_CUDA(wni_fused_tiles_cuda)};
static const wni_kernel slices_kernel = {"fused_slices", sizeof(wni_fused_plan), NULL,
                                         WNI_CUDA(wni_fused_slices_cuda)};
static const wni_kernel finish_kernel = {"fused_finish", sizeof(wni_fused_plan), NULL,
                                         WNI_CUDA(wni_fused_finish_cuda)};

static int64_t queue(const wni_training *t, void *state, int64_t first, int64_t count)
{
    engine *e = state;
    wni_fused_plan *plan = &e->plan;
    wni_bind_task(t, &e->task);
    copy_task(plan, &e->task);
    plan->first_step = (uint32_t)first;
    plan->steps = (int32_t)wni_min(count, plan->most_steps);
    plan->last_rows = (int32_t)wni_step_rows(&t->order, first + plan->steps - 1);
    plan->scratch = wni_buffer_write(e->scratch);
    size_t bytes = (size_t)plan->copy_words * WNI_WORD_BYTES;
    for (int i = 0; i < 2; i++) /* nothing has the tag that the first two steps wait for */
        wni_set_bytes(t->ctx, (char *)plan->scratch + i * bytes, wni_tag_of(plan, i) ? 0 : 0xff,
                      bytes);
    wni_launch(t->ctx, &stage_kernel, plan);
    wni_launch(t->ctx, plan->sliced_rows ? &slices_kernel : &tiles_kernel, plan);
    wni_launch(t->ctx, &finish_kernel, plan);
    return plan->steps;
}

const wni_engine wni_persistent_engine = {WN_FUSED, why_not, start, queue, end};
