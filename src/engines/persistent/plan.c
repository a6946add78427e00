/* What the layouts of the two kernels have in common: their limits, and the staged batches. */
#include "engines/persistent/layout.h"

enum { STAGED_SIZE = (64 << 20) / WNI_FLOAT4_BYTES }; /* of the batches of one launch */

uint32_t wni_reserve_scratch(wni_persistent_plan *plan, int64_t size)
{
    uint32_t start = plan->scratch_size;
    plan->scratch_size += (uint32_t)wni_ceil_div(size, WNI_TILE_FRAGMENTS) * WNI_TILE_FRAGMENTS;
    return start;
}

void wni_reserve_steps(wni_persistent_plan *plan)
{
    plan->buffer_size = plan->scratch_size;
    wni_reserve_scratch(plan, plan->buffer_size);

    const wni_task *task = &plan->task;
    int64_t batch = task->order.batch;
    uint32_t tile_size = wni_tile_size(task->pixels),
             row_stride = tile_size * (uint32_t)wni_tiles_for(task->layers[0].inputs);
    plan->inputs_size = row_stride * (uint32_t)wni_tiles_for(batch);
    int64_t targets_size = wni_ceil_div(batch * task->target_width, 4);
    int64_t steps = wni_min(wni_epoch_steps(&task->order),
                            wni_ceil_div(STAGED_SIZE, plan->inputs_size + targets_size));
    plan->max_steps = (int32_t)steps;
    plan->inputs = (wni_scratch_matrix){wni_reserve_scratch(plan, steps * plan->inputs_size),
                                        row_stride, tile_size, task->pixels};
    plan->targets = wni_reserve_scratch(plan, steps * targets_size);
    plan->step_scalars = wni_reserve_scratch(plan, steps);
    plan->row_metrics = wni_reserve_scratch(plan, steps * batch);
    plan->progress = wni_reserve_scratch(plan, 1);
}

const char *wni_persistent_lay_out(wni_persistent_plan *plan, const wni_machine *machine)
{
    const wni_task *task = &plan->task;
    int64_t largest =
        wni_max(task->order.batch, wni_ceil_div(task->layers[0].inputs, task->pixels ? 4 : 1));
    for (int l = 0; l < task->layer_count; l++)
        largest = wni_max(largest, task->layers[l].outputs);
    if (largest > 1280)
        return "the batch or a width is over 1,280, or a row has over 5,120 pixels";
    plan->blocks = machine->multiprocessors;
    uint32_t shared_limit = (uint32_t)machine->shared_bytes / WNI_FLOAT4_BYTES;
    plan->pixel_scale = 1 / (255 * (1 - task->input_dropout));
    if (wni_lay_out_shards(plan, shared_limit) || wni_lay_out_tiles(plan, shared_limit))
        return NULL;
    return "a step has too many tiles for this GPU's shared memory";
}
