/* The jobs that compute the loss: on its own, or fused with the last layer as the head. */
#ifndef WNI_PERSISTENT_LOSS_JOBS_CUH
#define WNI_PERSISTENT_LOSS_JOBS_CUH

#include "engines/persistent/fused_loss.cuh"
#include "engines/persistent/matmul.cuh"

/* Where a single number is in a row of tiles, counted in floats. */
__device__ inline unsigned float_index(unsigned row, unsigned column)
{
    return 4 * (column / WNI_TILE * TILE_SIZE + index_in_tile({row / 2, column / 2})) +
           row % 2 * 2 + column % 2;
}

/* One warp or several take a row of fragments, which is two rows of the batch. */
__device__ __forceinline__ bool run_loss(ThreadContext &me, const Job &job)
{
    const wni_task_layer &layer = me.plan.task.layers[job.layer];
    unsigned threads = warp_uniform(job.loss.threads), stride = threads / TILE_SIDE * TILE_SIZE;
    FusedLoss<2, 2, WNI_LOSS_FRAGMENTS> loss(me, 2 * job.coord.row, threads);
    unsigned column = loss.first_column / 2,
             own = column / TILE_SIDE * TILE_SIZE + index_in_tile({0, column});
    int count = count_below(wni_tiles_for(loss.width) * TILE_SIDE, column, threads);
    loss.expand_labels(me);
    /* This array holds the activations first, then their derivatives, and last the deltas. */
    Fragment fragments[WNI_LOSS_FRAGMENTS];
    me.receive(fragments, count, job.loss.activations + own, stride);
    for (int i = 0; i < WNI_LOSS_FRAGMENTS; i++)
        for (int k = 0; k < 4; k++)
            loss.set_received_output(k / 2, 2 * i + k % 2, (&fragments[i].x)[k]);
    if (warp_uniform(layer.activation == WN_IDENTITY && layer.dropout == 0))
        for (Fragment &f : fragments)
            f = {1, 1, 1, 1};
    else
        me.receive(fragments, count, job.loss.derivatives + own, stride);
    auto put = [&](int row, int i, float gradient) {
        (&fragments[i / 2].x)[2 * row + i % 2] *= gradient;
    };
    if (me.sync_group_or(me.fault) || !loss.compute(me, put))
        return false;
    for (int i = 0; i < WNI_LOSS_FRAGMENTS; i++)
        if (i < count)
            me.publish(me.in_buffer(job.out.offset + own + i * stride), fragments[i]);
    loss.store_metrics(me);
    return true;
}

/* The head does three ops for 16 rows of the batch, and so saves two trips through the L2 cache:
 *
 *  1. The last layer's forward matmul, whose result is a single tile.
 *  2. The loss, with a thread for each number of that tile. Its deltas go to shared memory.
 *  3. The backward matmul, deltas x weights, for 64 of the layer's inputs: 8 for each warp.
 *
 * A layer with more inputs has several macrotiles for these rows, which all repeat 1 and 2. */
__device__ __forceinline__ bool run_head(ThreadContext &me, const Job &job, const Prefetcher &b)
{
    constexpr unsigned SPLIT_SIZE = TILE_SIZE + TILE_SIDE;
    unsigned row = me.thread_in_group() / WNI_TILE;
    FusedLoss<1, 1, 1> loss(me, job.coord.row / TILE_SIDE * WNI_TILE + row, WNI_TILE);
    unsigned column = loss.first_column, own = float_index(row, column);
    const Fragment *biases_from = me.in_buffer(job.head.biases + index_in_tile({column / 2, 0}));
    Fragment biases = load_relaxed(biases_from);
    float *floats = &me.shared->x, &output = loss.outputs[0][0];
    unsigned deltas = me.context->partials + WNI_GROUP_WARPS * SPLIT_SIZE;
    unsigned own_partial =
                 precomputed(4 * (me.context->partials + swizzle_slot(own / 4)) + own % 4),
             own_delta = precomputed(4 * deltas + own);
    bool inside = warp_uniform(job.out.count); /* the warp's 8 inputs are within the matrix */
    unsigned to = precomputed(job.out.offset + me.lane + me.buffer);
    tf32_split weights; /* part 3's operand B: x and y for outputs 0 to 7, z and w for 8 to 15 */
    Fragment derivatives = multiply_macrotile<WNI_HEAD_OP>(me, job, b, job.extra + me.lane, [&] {
        unsigned input = 2 * job.coord.column + me.lane / 4;
        auto weight = [&](unsigned i) {
            return inside
                       ? floats[4 * me.context->b_start + float_index(i + me.lane % 4 * 2, input)]
                       : 0;
        };
        weights = split_tf32({weight(0), weight(1), weight(8), weight(9)});
        loss.expand_labels(me);
        if (me.any_lane_stale(me.staleness(biases)))
            biases = me.receive(biases_from);
        output = precomputed(column % 2 ? biases.z : biases.x);
    });
    if (me.sync_group_or(me.fault))
        return false;

    auto two_splits = [&](int i) {
        return floats[own_partial + 4 * SPLIT_SIZE * i] +
               floats[own_partial + 4 * SPLIT_SIZE * (i + 1)];
    };
    output += (two_splits(0) + two_splits(2)) + (two_splits(4) + two_splits(6));
    if (!loss.compute(me, [&](int, int, float delta) { floats[own_delta] = delta; }))
        return false;

    tf32_split left = split_tf32(me.shared[deltas + me.lane]),
               right = split_tf32(me.shared[deltas + WARP + me.lane]);
    auto term = [](Fragment a_left, Fragment a_right, float4 w) {
        Fragment sum = {};
        mma_tf32(sum, a_left, w.x, w.y);
        mma_tf32(sum, a_right, w.z, w.w);
        return sum;
    };
    Fragment gradient = term(left.low, right.low, weights.high) +
                        term(left.high, right.high, weights.low) +
                        term(left.high, right.high, weights.high);
    if (inside)
        me.publish(in_scratch(me.plan, to), gradient * derivatives);
    if (warp_uniform(job.coord.column) < 4 * TILE_SIDE) { /* the first macrotile of these rows */
        unsigned i = me.thread_in_group();
        if (i < TILE_SIZE)
            me.publish(me.in_buffer(job.head.deltas + i), me.shared[deltas + i]);
        loss.store_metrics(me);
    }
    return true;
}

#endif
