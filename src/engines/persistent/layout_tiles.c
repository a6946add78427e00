/* The layout for tiles.cu: the layers' matrices in scratch, and the division of shared memory. */
#include "engines/persistent/layout.h"

enum { TALLEST = WNI_GROUP_WARPS * WNI_TILE, WIDEST = WNI_MAX_WIDE * WNI_TILE }; /* macrotile */

/* ---- Scratch memory ---- */

static wni_scratch_matrix reserve_matrix(wni_persistent_plan *plan, int64_t rows, int64_t columns)
{
    uint32_t row_stride = WNI_TILE_FRAGMENTS * (uint32_t)wni_tiles_for(columns);
    uint32_t start = wni_reserve_scratch(plan, (int64_t)row_stride * wni_tiles_for(rows));
    return (wni_scratch_matrix){start, row_stride, WNI_TILE_FRAGMENTS, false};
}

static void reserve_layers(wni_persistent_plan *plan)
{
    int64_t batch = plan->task.order.batch;
    for (int l = 0; l < plan->task.layer_count; l++) {
        wni_layer_matrices *layer = &plan->tables->layers[l];
        int64_t inputs = plan->task.layers[l].inputs, outputs = plan->task.layers[l].outputs;
        /* Room for whole macrotiles, so that an update need not mind the edges. */
        int64_t rows = wni_ceil_div(outputs, TALLEST) * TALLEST;
        layer->weights = reserve_matrix(plan, rows, wni_ceil_div(inputs, WIDEST) * WIDEST);
        layer->biases = reserve_matrix(plan, rows, 1);
        layer->activations = reserve_matrix(plan, batch, outputs);
        layer->derivatives = reserve_matrix(plan, batch, outputs);
        layer->deltas = reserve_matrix(plan, batch, outputs);
    }
}

/* ---- Shared memory ---- */

static uint32_t reserve_shared(wni_persistent_plan *plan, uint32_t size)
{
    plan->shared_size += size;
    return plan->shared_size - size;
}

/* The most jobs that this warp group has in any block. From one block to the next the number rises
 * only where an op starts, so those are the blocks to look at. */
static uint32_t max_jobs(const wni_persistent_plan *plan, int group)
{
    const wni_persistent_op *ops = plan->tables->ops, *end = ops + plan->op_count;
    int64_t most = 0;
    for (const wni_persistent_op *starting = ops; starting < end; starting++) {
        int64_t count = 0;
        for (const wni_persistent_op *op = ops; op < end; op++) {
            int first = wni_first_macrotile(op, plan->blocks, starting->first_block, group);
            count += op->chunks * wni_ceil_div(wni_max(0, op->macrotiles - first),
                                               (int64_t)WNI_GROUPS * plan->blocks);
        }
        most = wni_max(most, count);
    }
    return (uint32_t)most;
}

/* Reserves the lists of jobs, and gives each work area the least size that its ops can run in. */
static void reserve_the_least(wni_persistent_plan *plan)
{
    const wni_persistent_op *ops = plan->tables->ops;
    plan->shared_size = 0;
    for (int g = 0; g < WNI_GROUPS; g++) {
        wni_group_memory *group = &plan->groups[g];
        *group = (wni_group_memory){.max_jobs = max_jobs(plan, g)};
        group->jobs = reserve_shared(plan, WNI_GROUP_WARPS * group->max_jobs * WNI_JOB_SIZE);
        for (const wni_persistent_op *op = ops; op < ops + plan->op_count; op++)
            if (wni_group_has(op, plan->blocks, g)) {
                group->area_size = (uint32_t)wni_max(group->area_size, wni_area_for(op));
                group->max_partials_size =
                    (uint32_t)wni_max(group->max_partials_size, wni_partials_size(op));
            }
    }
}

static int64_t spare_shared(const wni_persistent_plan *plan, uint32_t limit)
{
    return (int64_t)limit - plan->shared_size - plan->groups[0].area_size -
           plan->groups[1].area_size;
}

/* Grows the work areas until no B overlaps any partial sums, as far as memory allows. */
static void grow_areas(wni_persistent_plan *plan, uint32_t limit)
{
    const wni_persistent_op *ops = plan->tables->ops;
    for (const wni_persistent_op *op = ops; op < ops + plan->op_count; op++)
        for (int g = 0; g < WNI_GROUPS; g++) {
            wni_group_memory *group = &plan->groups[g];
            int64_t more = (int64_t)group->max_partials_size + wni_b_size(op) - group->area_size;
            if (wni_group_has(op, plan->blocks, g) && more > 0 && more <= spare_shared(plan, limit))
                group->area_size += (uint32_t)more;
        }
}

/* Puts a layer's master copy into shared memory if it fits, else into scratch. */
static void place_state(wni_persistent_plan *plan, int layer, uint32_t limit)
{
    wni_persistent_op *op = plan->tables->ops;
    while (op->kind != WNI_UPDATE_OP || op->layer != layer)
        op++;
    op->master_size = op->k_split_size * (uint32_t)(1 + wni_moment_count(&plan->task.rule));
    uint32_t in_a_block = op->master_size * (uint32_t)wni_ceil_div(op->macrotiles, plan->blocks);
    op->master_in_shared = in_a_block <= spare_shared(plan, limit);
    op->master = op->master_in_shared
                     ? reserve_shared(plan, in_a_block)
                     : wni_reserve_scratch(plan, (int64_t)op->master_size * op->macrotiles);
}

/* Cuts the ops for ever smaller work areas, shrinking the larger of the two, until they fit. */
static bool fit_ops(wni_persistent_plan *plan, uint32_t limit)
{
    uint32_t area_limits[WNI_GROUPS] = {limit, limit};
    while (wni_list_ops(plan, area_limits)) {
        reserve_the_least(plan);
        if (spare_shared(plan, limit) >= 0)
            return true;
        int larger = plan->groups[1].area_size > plan->groups[0].area_size;
        area_limits[larger] = plan->groups[larger].area_size / 16 * 15;
    }
    return false;
}

/* Spare memory goes first to what shortens the critical path: the first layer's master copy, which
 * the next step waits for, and then work areas that need no extra barriers. */
bool wni_lay_out_tiles(wni_persistent_plan *plan, uint32_t shared_limit)
{
    reserve_layers(plan);
    wni_reserve_steps(plan);
    if (!fit_ops(plan, shared_limit))
        return false;
    place_state(plan, 0, shared_limit);
    grow_areas(plan, shared_limit);
    for (int layer = 1; layer < plan->task.layer_count; layer++)
        place_state(plan, layer, shared_limit);
    for (int g = 0; g < WNI_GROUPS; g++)
        plan->groups[g].area = reserve_shared(plan, plan->groups[g].area_size);
    return true;
}
