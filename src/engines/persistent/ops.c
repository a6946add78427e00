/* Lists a step's ops for tiles.cu, cuts them into macrotiles and deals those to warp groups. */
#include "engines/persistent/layout.h"

/* A macrotile of several tiles may have this much B. Allowing more gained nothing overall. */
enum { MAX_B_SIZE = 64 * WNI_TILE_FRAGMENTS };

/* ---- Macrotiles ---- */

static void cut(wni_persistent_op *op, int log_tall, int log_wide)
{
    op->log_tall = log_tall;
    op->log_wide = log_wide;
    op->macrotiles_across = (int32_t)wni_ceil_div(op->n, 1 << log_wide);
    op->macrotiles = op->macrotiles_across * (int32_t)wni_ceil_div(op->m, 1 << log_tall);
    op->slots = (uint32_t)(WNI_TILE_FRAGMENTS * wni_matmul_width(op)) << log_tall;
    op->k_split_size = op->slots + (WNI_TILE / 2 << log_tall);
    op->chunks = 1;
    op->chunk_k = op->k;
}

/* B and the partial sums may take turns in the same memory, but not while the sums wait for another
 * chunk. */
uint32_t wni_area_for(const wni_persistent_op *op)
{
    return op->chunks > 1 ? wni_partials_size(op) + wni_b_size(op)
                          : (uint32_t)wni_max(wni_partials_size(op), wni_b_size(op));
}

static uint32_t area_limit(const wni_persistent_op *op, int blocks, const uint32_t *area_limits)
{
    uint32_t limit = UINT32_MAX;
    for (int group = 0; group < WNI_GROUPS; group++)
        if (wni_group_has(op, blocks, group))
            limit = (uint32_t)wni_min(limit, area_limits[group]);
    return limit;
}

/* Cuts K into the fewest chunks that fit the work area. Returns false if none do. */
static bool fit_area(wni_persistent_op *op, uint32_t limit)
{
    if (wni_area_for(op) <= limit)
        return true;
    int64_t most_k = ((int64_t)limit - wni_partials_size(op)) / (wni_b_size(op) / op->k);
    if (most_k < 1)
        return false;
    op->chunks = (int32_t)wni_ceil_div(op->k, most_k);
    op->chunk_k = (int32_t)wni_ceil_div(op->k, op->chunks);
    return true;
}

/* Roughly the cycles that an op takes, by a fit to times on an H100. The L2 cache gives a
 * multiprocessor 3 float4s a cycle, and all of them together 250. */
static double cycles_of(const wni_persistent_op *op, int blocks)
{
    int tall = 1 << op->log_tall, wide = 1 << op->log_wide;
    double bandwidth = fmin(3, 250.0 / (double)wni_min(op->macrotiles, blocks));
    double load_a = (double)wni_min(tall, op->m) * op->k * WNI_TILE_FRAGMENTS / bandwidth;
    double load_b = wni_b_size(op) * (op->chunks - 0.5) / bandwidth; /* half a chunk is hidden */
    double latency = 600 + 1500 * (op->chunks - 1);
    double mma =
        (double)wni_ceil_div(op->k, WNI_GROUP_WARPS / tall) * wide * (op->b.pixels ? 100 : 150);
    double epilogue = 128 * wide + 200 * (double)wni_ceil_div((int64_t)tall * wide, 4);
    return (double)wni_ceil_div(op->macrotiles, blocks) *
           (latency + load_a + load_b + mma + epilogue);
}

/* Takes the fastest shape that fits. If none does, the op is left too large for its area. */
static void choose_macrotiles(wni_persistent_op *op, int blocks, const uint32_t *area_limits)
{
    cut(op, 0, 0);
    double best = INFINITY;
    for (int log_tall = 0; 1 << log_tall <= WNI_GROUP_WARPS; log_tall++)
        for (int log_wide = 0; 1 << log_wide <= WNI_MAX_WIDE; log_wide++) {
            wni_persistent_op other = *op;
            cut(&other, log_tall, log_wide);
            if ((log_tall + log_wide == 0 || wni_b_size(&other) <= MAX_B_SIZE) &&
                fit_area(&other, area_limit(&other, blocks, area_limits)) &&
                cycles_of(&other, blocks) < best) {
                *op = other;
                best = cycles_of(op, blocks);
            }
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

static wni_scratch_matrix transposed(wni_scratch_matrix m)
{
    return (wni_scratch_matrix){m.start, m.column_stride, m.row_stride, m.pixels};
}

static wni_persistent_op matmul_op(const wni_persistent_plan *plan, wni_op_kind kind, int l)
{
    const wni_layer_matrices *layer = &plan->tables->layers[l];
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
    return op;
}

static void add_op(wni_persistent_plan *plan, wni_op_kind kind, int layer, int group)
{
    wni_persistent_op *op = &plan->tables->ops[plan->op_count++];
    *op = kind == WNI_LOSS_OP ? loss_op(plan) : matmul_op(plan, kind, layer);
    op->group = group % WNI_GROUPS;
}

/* A head holds all the last layer's weights in shared memory, and its epilogue is the loss. */
static bool suits_head(const wni_persistent_plan *plan, const uint32_t *area_limits)
{
    int last = plan->task.layer_count - 1;
    const wni_task_layer *top = &plan->task.layers[last];
    if (last == 0 || top->outputs > WNI_TILE || top->activation != WN_IDENTITY || top->dropout > 0)
        return false;
    wni_persistent_op head = matmul_op(plan, WNI_HEAD_OP, last);
    return head.macrotiles <= plan->blocks &&
           wni_area_for(&head) <= area_limits[(last + 1) % WNI_GROUPS];
}

/* Every warp group takes its macrotiles in the order of this list. An op comes after those whose
 * results of the same step it reads, and weights come from the step before, so there is no
 * deadlock.
 *
 * Going forward, the ops alternate between the two warp groups, so that one prefetches while the
 * other multiplies. Going back, group 0 has the critical path: the backward ops and the first
 * layer's update. Group 1 makes the other updates beside it, except the head's. The next step needs
 * those weights last and starts on group 1, so group 0 updates them at the very end. */
static void order_ops(wni_persistent_plan *plan, bool head)
{
    int last = plan->task.layer_count - 1;
    plan->op_count = 0;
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

bool wni_list_ops(wni_persistent_plan *plan, const uint32_t area_limits[WNI_GROUPS])
{
    order_ops(plan, suits_head(plan, area_limits));
    int dealt = 0; /* an op starts at the block after the last one of the op before */
    for (wni_persistent_op *op = plan->tables->ops; op < plan->tables->ops + plan->op_count; op++) {
        if (op->kind != WNI_LOSS_OP && op->kind != WNI_HEAD_OP)
            choose_macrotiles(op, plan->blocks, area_limits);
        if (wni_area_for(op) > area_limit(op, plan->blocks, area_limits))
            return false;
        op->first_block = dealt % plan->blocks;
        dealt += op->macrotiles;
    }
    return true;
}
