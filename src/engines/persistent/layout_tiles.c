/* The layout for tiles.cu: lists the ops of a step, cuts them into macrotiles, and lays out their
 * memory. */
#include "engines/persistent/layout.h"

enum {
    TALLEST = WNI_GROUP_WARPS * WNI_TILE, /* macrotile, in numbers */
    WIDEST = 4 * WNI_TILE,
    MAX_B_SIZE = 64 * WNI_TILE_FRAGMENTS
};

/* ---- Scratch memory ---- */

static wni_scratch_matrix reserve_matrix(wni_persistent_plan *plan, int64_t rows, int64_t columns)
{
    uint32_t row_stride = WNI_TILE_FRAGMENTS * (uint32_t)wni_tiles_for(columns);
    uint32_t start = wni_reserve_scratch(plan, (int64_t)row_stride * wni_tiles_for(rows));
    return (wni_scratch_matrix){start, row_stride, WNI_TILE_FRAGMENTS, false};
}

static wni_scratch_matrix transposed(wni_scratch_matrix m)
{
    return (wni_scratch_matrix){m.start, m.column_stride, m.row_stride, m.pixels};
}

static void reserve_layers(wni_persistent_plan *plan)
{
    int64_t batch = plan->task.order.batch;
    for (int l = 0; l < plan->task.layer_count; l++) {
        wni_layer_matrices *layer = &plan->layers[l];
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

/* ---- Macrotiles ---- */

/* The width in tiles of a macrotile's matmul. A head's has the last layer's 16 outputs; its
 * log_wide is that of the backward matmul that follows. */
static int matmul_width(const wni_persistent_op *op)
{
    return op->kind == WNI_HEAD_OP ? 1 : 1 << op->log_wide;
}

static void cut(wni_persistent_op *op, int log_tall, int log_wide)
{
    op->log_tall = log_tall;
    op->log_wide = log_wide;
    op->macrotiles_across = (int32_t)wni_ceil_div(op->n, 1 << log_wide);
    op->macrotiles = op->macrotiles_across * (int32_t)wni_ceil_div(op->m, 1 << log_tall);
    op->slots = (uint32_t)(WNI_TILE_FRAGMENTS * matmul_width(op)) << log_tall;
    op->partial_size = op->slots + (WNI_TILE / 2 << log_tall);
}

static int64_t b_size(const wni_persistent_op *op)
{
    return (int64_t)matmul_width(op) * op->k * wni_tile_size(op->b.pixels);
}

/* Roughly the cycles that an op takes, by a fit to times on an H100. The L2 cache gives a
 * multiprocessor 3 float4s a cycle, and all of them together 250. */
static double cycles_of(const wni_persistent_op *op, int blocks)
{
    int tall = 1 << op->log_tall, wide = 1 << op->log_wide;
    double bandwidth = fmin(3, 250.0 / (double)wni_min(op->macrotiles, blocks));
    double load_a = (double)wni_min(tall, op->m) * op->k * WNI_TILE_FRAGMENTS / bandwidth;
    double load_b = (double)b_size(op) / bandwidth / 2; /* the prefetch hides about half */
    double mma =
        (double)wni_ceil_div(op->k, WNI_GROUP_WARPS / tall) * wide * (op->b.pixels ? 100 : 150);
    double epilogue = 128 * wide + 200 * (double)wni_ceil_div((int64_t)tall * wide, 4);
    return (double)wni_ceil_div(op->macrotiles, blocks) * (600 + load_a + load_b + mma + epilogue);
}

static void choose_macrotiles(wni_persistent_op *op, int blocks, int max_log_wide)
{
    cut(op, 0, 0);
    for (int log_tall = 0; 1 << log_tall <= WNI_GROUP_WARPS; log_tall++)
        for (int log_wide = 0; log_wide <= max_log_wide; log_wide++) {
            wni_persistent_op other = *op;
            cut(&other, log_tall, log_wide);
            if (b_size(&other) <= MAX_B_SIZE && cycles_of(&other, blocks) < cycles_of(op, blocks))
                *op = other;
        }
}

/* ---- Ops ---- */

/* In the loss op, n is the number of warps that share a row of fragments. A row of tiles has eight
 * such rows, so it takes n warp groups, and each of those counts as a macrotile. n grows until a
 * thread has one fragment or, once every block is busy, WNI_LOSS_FRAGMENTS of them. */
static wni_persistent_op loss_op(const wni_persistent_plan *plan)
{
    wni_persistent_op op = {.kind = WNI_LOSS_OP, .layer = plan->task.layer_count - 1, .n = 1};
    op.m = wni_tiles_for(plan->task.order.batch);
    int fragments = wni_tiles_for(plan->task.outputs) * WNI_TILE / 2;
    for (;; op.n *= 2) {
        cut(&op, 0, 0);
        int each = op.macrotiles < plan->blocks ? 1 : WNI_LOSS_FRAGMENTS;
        if (op.n == WNI_GROUP_WARPS || fragments <= WNI_WARP_LANES * op.n * each)
            return op;
    }
}

static wni_persistent_op matmul_op(const wni_persistent_plan *plan, wni_op_kind kind, int l)
{
    const wni_layer_matrices *layer = &plan->layers[l];
    wni_scratch_matrix below = l ? layer[-1].activations : plan->inputs;
    int32_t batch = wni_tiles_for(plan->task.order.batch),
            inputs = wni_tiles_for(plan->task.layers[l].inputs),
            outputs = wni_tiles_for(plan->task.layers[l].outputs);
    wni_persistent_op op = {
        .kind = kind, .layer = l, .scale = below.pixels ? plan->pixel_scale : 1};
    if (kind == WNI_UPDATE_OP) {
        op.a = transposed(layer->deltas), op.m = outputs;
        op.b = transposed(below), op.n = inputs, op.k = batch;
    } else if (kind == WNI_BACKWARD_OP) {
        op.a = layer->deltas, op.m = batch;
        op.b = transposed(layer->weights), op.n = inputs, op.k = outputs;
    } else if (l == 0) { /* the batch is staged, and it is the new weights that come last */
        op.a = layer->weights, op.m = outputs;
        op.b = below, op.n = batch, op.k = inputs;
    } else {
        op.a = below, op.m = batch;
        op.b = layer->weights, op.n = kind == WNI_HEAD_OP ? inputs : outputs, op.k = inputs;
    }
    if (kind == WNI_HEAD_OP)
        cut(&op, 0, 2);
    else
        choose_macrotiles(&op, plan->blocks, plan->max_log_wide);
    return op;
}

/* An op starts at the block after the last one of the op before, to spread the work. */
static void add_op(wni_persistent_plan *plan, wni_op_kind kind, int layer, int group)
{
    wni_persistent_op *op = &plan->ops[plan->op_count++];
    *op = kind == WNI_LOSS_OP ? loss_op(plan) : matmul_op(plan, kind, layer);
    op->group = group % WNI_GROUPS;
    if (op > plan->ops)
        op->first_block = (op[-1].first_block + op[-1].macrotiles) % plan->blocks;
}

/* Every warp group takes its macrotiles in the order of this list. An op comes after those whose
 * results it reads, so there is no deadlock.
 *
 * Going forward, the ops alternate between the two warp groups, so that one prefetches while the
 * other multiplies. Going back, group 0 has the critical path: the backward ops and the first
 * layer's update. Group 1 makes the other updates beside it. */
static void list_ops(wni_persistent_plan *plan)
{
    int last = plan->task.layer_count - 1;
    const wni_task_layer *top = &plan->task.layers[last];
    bool head = last > 0 && top->outputs <= WNI_TILE && top->activation == WN_IDENTITY &&
                top->dropout == 0 && matmul_op(plan, WNI_HEAD_OP, last).macrotiles <= plan->blocks;
    for (int l = 0; l <= last; l++)
        add_op(plan, head && l == last ? WNI_HEAD_OP : WNI_FORWARD_OP, l, l + 1);
    if (!head)
        add_op(plan, WNI_LOSS_OP, last, last);
    /* If the head falls to group 0, that group has no time to prefetch for the backward op that
     * follows, so group 1 takes that op. To make up for it, group 0 takes layer 2's update, at the
     * end of the step, when it would only wait for the next step's first layer. */
    bool trade = head && last % 2 && last > 2;
    for (int l = last - head; l >= 0; l--) {
        if (l > 0)
            add_op(plan, WNI_BACKWARD_OP, l, trade && l == last - 1);
        if (l != 2 || !trade)
            add_op(plan, WNI_UPDATE_OP, l, l > 0);
    }
    if (trade)
        add_op(plan, WNI_UPDATE_OP, 2, 0);
    if (head)
        add_op(plan, WNI_UPDATE_OP, last, 0);
}

/* ---- Shared memory ---- */

/* The most macrotiles that one warp group has in a step. */
static uint32_t max_jobs(const wni_persistent_plan *plan)
{
    int64_t most = 0, groups = (int64_t)WNI_GROUPS * plan->blocks;
    for (int i = 0; i < groups; i++) {
        int64_t count = 0;
        for (const wni_persistent_op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
            int first = wni_first_macrotile(op, plan->blocks, i % plan->blocks, i / plan->blocks);
            count += wni_ceil_div(wni_max(0, op->macrotiles - first), groups);
        }
        most = wni_max(most, count);
    }
    return (uint32_t)most;
}

/* A warp group has its partial sums, one more tile for the head's deltas, and operand B. What is
 * left holds the state of updates, the lowest layer's first, since the next step waits for that. */
static void lay_out_shared_memory(wni_persistent_plan *plan)
{
    int64_t largest_b = 0;
    for (const wni_persistent_op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        largest_b = wni_max(largest_b, b_size(op));
        plan->partials_size = (uint32_t)wni_max(
            plan->partials_size,
            op->partial_size * (WNI_GROUP_WARPS >> op->log_tall) + WNI_TILE_FRAGMENTS);
    }
    plan->group_size = plan->partials_size + (uint32_t)largest_b;
    plan->jobs = WNI_GROUPS * plan->group_size;
    plan->max_jobs = max_jobs(plan);
    plan->shared_size = plan->jobs + WNI_GROUPS * WNI_GROUP_WARPS * plan->max_jobs * WNI_JOB_SIZE;
    wni_persistent_op *updates[WNI_TASK_LAYERS] = {0};
    for (wni_persistent_op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        if (op->kind == WNI_UPDATE_OP)
            updates[op->layer] = op;
    for (int l = 0; l < plan->task.layer_count && updates[l]; l++) {
        wni_persistent_op *op = updates[l];
        op->state_size = op->partial_size * (uint32_t)(1 + wni_moment_count(&plan->task.rule));
        uint32_t in_a_block = op->state_size * (uint32_t)wni_ceil_div(op->macrotiles, plan->blocks);
        op->state_in_shared = plan->shared_size + in_a_block <= WNI_SHARED_SIZE;
        op->state = op->state_in_shared
                        ? plan->shared_size
                        : wni_reserve_scratch(plan, (int64_t)op->state_size * op->macrotiles);
        plan->shared_size += op->state_in_shared ? in_a_block : 0;
    }
}

bool wni_lay_out_tiles(wni_persistent_plan *plan)
{
    for (plan->max_log_wide = 2; plan->max_log_wide >= 0; plan->max_log_wide--) {
        plan->scratch_size = plan->partials_size = plan->op_count = 0;
        reserve_layers(plan);
        wni_reserve_steps(plan);
        list_ops(plan);
        lay_out_shared_memory(plan);
        if (plan->shared_size <= WNI_SHARED_SIZE)
            return true;
    }
    return false;
}
