/* The persistent engine's row of the table of engines: it plans a task, and queues its launches. */
#include <stdlib.h>

#include "engines/engine.h"
#include "engines/persistent/plan.h"

typedef struct {
    wni_persistent_plan plan;
    wni_persistent_tables tables;
    wni_buffer *scratch;      /* the plan's scratch memory, then the device's copy of the tables */
    wn_tensor *class_weights; /* or NULL */
} engine;

/* Past this many multiply-adds in the mean layer, for each multiprocessor, the tape engine is
 * mostly faster: it replays a "recording" of a step's ops, with large matmuls. Measured on an H100.
 */
static const double most_that_pays[] = {[WN_FP32] = 7.6e6, [WN_BF16] = 3e6};

static const char *make_plan(const wni_training *t, engine *e)
{
    const wni_machine *machine = &t->ctx->device->machine;
    const char *why_not = wni_describe_task(t, &e->plan.task);
    if (why_not)
        return why_not;
    if (!machine->has.tf32_mma || !machine->has.async_copy)
        return "it needs TF32 tensor cores: a GPU and a build for sm_80 or later, and the portable "
               "option off";
    e->plan.tables = &e->tables;
    return wni_persistent_lay_out(&e->plan, machine);
}

static const char *why_not(const wni_training *t)
{
    engine e = {0};
    const char *cause = make_plan(t, &e);
    const wni_task *task = &e.plan.task;
    double weights = 0;
    for (int l = 0; l < task->layer_count; l++)
        weights += (double)task->layers[l].inputs * task->layers[l].outputs;
    if (!cause && t->options->engine != WN_FUSED &&
        weights * (double)t->order.batch >
            most_that_pays[t->ctx->options.precision] * task->layer_count * e.plan.blocks)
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
    size_t bytes = (size_t)e->plan.scratch_size * WNI_FLOAT4_BYTES;
    e->scratch = wni_buffer_try(t->ctx, bytes + sizeof e->tables);
    if (!e->scratch) {
        end(e);
        return NULL;
    }
    e->plan.tables = (void *)((char *)wni_buffer_write(e->scratch) + bytes);
    wni_upload(t->ctx, e->plan.tables, &e->tables, sizeof e->tables);
    return e;
}

/* The names are those that the profiler prints; "fused_slices" is the kernel of shards.cu. */
static const wni_kernel stage_kernel = {"fused_stage", sizeof(wni_persistent_plan), NULL,
                                        WNI_CUDA(wni_persistent_stage_cuda)};
static const wni_kernel tiles_kernel = {"fused_tiles", sizeof(wni_persistent_plan), NULL,
                                        WNI_CUDA(wni_persistent_tiles_cuda)};
static const wni_kernel shards_kernel = {"fused_slices", sizeof(wni_persistent_plan), NULL,
                                         WNI_CUDA(wni_persistent_shards_cuda)};
static const wni_kernel finish_kernel = {"fused_finish", sizeof(wni_persistent_plan), NULL,
                                         WNI_CUDA(wni_persistent_finish_cuda)};

/* Fills each buffer with the opposite of the phase bit that its first step waits for. */
static void mark_buffers_stale(wn_context *ctx, const wni_persistent_plan *plan)
{
    size_t bytes = (size_t)plan->buffer_size * WNI_FLOAT4_BYTES;
    for (int t = 0; t < 2; t++)
        wni_set_bytes(ctx, (char *)plan->scratch + t * bytes, wni_phase_bit(plan, t) ? 0 : 0xff,
                      bytes);
}

static int64_t queue(const wni_training *t, void *state, int64_t first, int64_t count)
{
    engine *e = state;
    wni_persistent_plan *plan = &e->plan;
    wni_bind_task(t, &plan->task);
    plan->first_step = (uint32_t)first;
    plan->steps = (int32_t)wni_min(count, plan->max_steps);
    plan->last_rows = (int32_t)wni_step_rows(&t->order, first + plan->steps - 1);
    plan->scratch = wni_buffer_write(e->scratch);
    mark_buffers_stale(t->ctx, plan);
    wni_launch(t->ctx, &stage_kernel, plan);
    wni_launch(t->ctx, plan->sharded_rows ? &shards_kernel : &tiles_kernel, plan);
    wni_launch(t->ctx, &finish_kernel, plan);
    return plan->steps;
}

const wni_engine wni_persistent_engine = {WN_FUSED, why_not, start, queue, end};
