/* The layout for shards.cu: deals each layer's shards to the blocks, and reserves their memory. */
#include "engines/persistent/layout.h"

static int64_t shards_for(int64_t width)
{
    return wni_ceil_div(width, WNI_SHARD_OUTPUTS);
}

static int64_t sharded_rows(const wni_task *task)
{
    int64_t rows = 1;
    while (rows < task->order.batch)
        rows *= 2;
    return rows;
}

/* A matrix whose cells are not tiles, but `cell_size` float4s each. */
static wni_scratch_matrix reserve_cells(wni_persistent_plan *plan, int64_t rows, int64_t columns,
                                        int64_t cell_size)
{
    return (wni_scratch_matrix){wni_reserve_scratch(plan, rows * columns * cell_size),
                                (uint32_t)(columns * cell_size), (uint32_t)cell_size, false};
}

/* A row must fit one warp group at a float4 a thread, and a block owns at most one shard of a
 * layer. The last line is a fit to measured times: the cost of shards grows with the rows and that
 * of tiles with the weights, and with two layers the fused head gives tiles a large start. */
static bool suits_shards(const wni_task *task, int blocks)
{
    bool fits = task->order.batch <= WNI_MAX_SHARDED_BATCH;
    int64_t weights = 0, count = task->layer_count;
    for (const wni_task_layer *l = task->layers; l < task->layers + count; l++) {
        fits &= wni_max(l->inputs, l->outputs) <= (int64_t)4 * WNI_WARP_LANES * WNI_GROUP_WARPS &&
                shards_for(l->outputs) <= blocks;
        weights += (int64_t)l->inputs * l->outputs;
    }
    return fits &&
           weights > 20000 * (sharded_rows(task) - 1) * (count + 2) + (count == 2 ? 130000 : 0);
}

/* A shard's eight outputs are two float4s of a row. A layer has these matrices here:
 *
 *     activations  [row][float4], plain rows
 *     deltas       [row][shard], where a cell has two float4s from each shard of the layer above:
 *                  its partial sums of the gradient by this shard's activations
 *     weights      [the weights, then each moment][shard], for what does not fit shared memory */
bool wni_lay_out_shards(wni_persistent_plan *plan, uint32_t shared_limit)
{
    const wni_task *task = &plan->task;
    if (!suits_shards(task, plan->blocks) ||
        shared_limit < WNI_MIN_SHARDED_BYTES / WNI_FLOAT4_BYTES)
        return false;
    plan->sharded_rows = (int32_t)sharded_rows(task);
    int64_t dealt = 0;
    for (int l = 0; l < task->layer_count; l++) {
        wni_layer_matrices *layer = &plan->tables->layers[l];
        int64_t shards = shards_for(task->layers[l].outputs);
        layer->first_block = (int32_t)(dealt % plan->blocks);
        dealt += shards;
        layer->activations = reserve_cells(plan, plan->sharded_rows, 2 * shards, 1);
        if (l + 1 < task->layer_count)
            layer->deltas = reserve_cells(plan, plan->sharded_rows, shards,
                                          2 * shards_for(task->layers[l + 1].outputs));
    }
    wni_reserve_steps(plan);
    for (int l = 0; l < task->layer_count; l++)
        plan->tables->layers[l].weights = reserve_cells(
            plan, 1 + wni_moment_count(&task->rule), shards_for(task->layers[l].outputs),
            2 * shards_for(task->layers[l].inputs) * WNI_SHARD_OUTPUTS);
    plan->shared_size = shared_limit;
    return true;
}
