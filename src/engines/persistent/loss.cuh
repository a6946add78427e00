/* The tiles that work out the loss: on its own, or as part of the last layer. */
#ifndef WNI_FUSED_LOSS_CUH
#define WNI_FUSED_LOSS_CUH

#include "engines/persistent/layers.cuh"
#include "engines/persistent/scorer.cuh"

/* Where a number is in a row of units, counted in floats. */
__device__ inline unsigned float_at(unsigned row, unsigned column)
{
    return 4 * (column / WNI_UNIT * WNI_QUADS + place_of({row / 2, column / 2})) + row % 2 * 2 +
           column % 2;
}

/* A group of one warp or several takes a row of quads, and a thread up to three of those. */
__device__ __forceinline__ bool run_loss(Worker &me, const Job &job)
{
    const wni_fused_layer &layer = me.plan.layers[job.layer];
    unsigned lanes = uniform(job.loss.lanes), stride = lanes / SIDE * WNI_QUADS;
    Scorer<2, 2, WNI_LOSS_QUADS> scorer(me, 2 * job.spot.row, lanes);
    Spot first = {job.spot.row, scorer.first_column / 2};
    int count = count_below(wni_units(scorer.width) * SIDE, first.column, lanes);
    scorer.weigh_classes(me);
    Quad quads[WNI_LOSS_QUADS];
    me.get(quads, count, quad_word(layer.values, first), stride);
    for (int i = 0; i < WNI_LOSS_QUADS; i++)
        for (int k = 0; k < 4; k++)
            scorer.outputs[k / 2][2 * i + k % 2] = without_last_bit((&quads[i].x)[k]);
    if (uniform(layer.activation == WN_IDENTITY && layer.dropout == 0))
        for (Quad &q : quads)
            q = {1, 1, 1, 1};
    else
        me.get(quads, count, quad_word(layer.derivatives, first), stride);
    auto put = [&](int row, int slot, float delta) {
        (&quads[slot / 2].x)[2 * row + slot % 2] *= delta;
    };
    if (me.meet_any(me.fault) || !scorer.score(me, put))
        return false;
    for (int i = 0; i < WNI_LOSS_QUADS; i++)
        if (i < count)
            me.publish(me.at(quad_word(layer.deltas, first) + i * stride), quads[i]);
    scorer.report(me);
    return true;
}

/* The last layer, the loss and the way back through that layer, with no exchange in between. Teams
 * that share 16 rows all work out their loss, half a warp for each row, and then a warp takes 8
 * columns of the way back. */
__device__ __forceinline__ bool run_head(Worker &me, const Job &job, const Early &early)
{
    constexpr unsigned SHARE = WNI_QUADS + SIDE;
    Scorer<1, 1, 1> scorer(me, job.spot.row / SIDE * WNI_UNIT + me.thread() / WNI_UNIT, WNI_UNIT);
    unsigned column = scorer.first_column, at = float_at(me.thread() / WNI_UNIT, column);
    const Quad *biases_from = me.at(job.head.biases + place_of({column / 2, 0}));
    Quad biases = load_whole(biases_from);
    float *numbers = &me.shared->x, &output = scorer.outputs[0][0];
    unsigned deltas = me.seat->partials + WNI_TEAM_WARPS * SHARE;
    unsigned from = ready(4 * (me.seat->partials + swizzled(at / 4)) + at % 4),
             to = ready(4 * deltas + at);
    bool inside = uniform(job.out.count);
    unsigned word = ready(job.out.word + me.lane + me.copy);
    Split w;
    Quad derivatives = multiply_tile<WNI_HEAD>(me, job, early, job.other + me.lane, [&] {
        unsigned own_column = 2 * job.spot.column + me.lane / 4; /* on the way back */
        auto weight = [&](unsigned row) {
            return inside
                       ? numbers[4 * me.seat->early + float_at(row + me.lane % 4 * 2, own_column)]
                       : 0;
        };
        w = split({weight(0), weight(1), weight(8), weight(9)});
        scorer.weigh_classes(me);
        if (me.any_stale(me.mismatch(biases.w)))
            biases = me.get(biases_from);
        output = ready(column % 2 ? biases.z : biases.x);
    });
    if (me.meet_any(me.fault))
        return false;
    auto two = [&](int i) {
        return numbers[from + 4 * SHARE * i] + numbers[from + 4 * SHARE * (i + 1)];
    };
    output += (two(0) + two(2)) + (two(4) + two(6));
    if (!scorer.score(me, [&](int, int, float delta) { numbers[to] = delta; }))
        return false;

    Split left = split(me.shared[deltas + me.lane]),
          right = split(me.shared[deltas + WARP + me.lane]);
    auto product = [&](Quad a_left, Quad a_right, Quad b) {
        Quad sum = {};
        add_product(sum, a_left, b.x, b.y);
        add_product(sum, a_right, b.z, b.w);
        return sum;
    };
    Quad back = product(left.low, right.low, w.high) + product(left.high, right.high, w.low) +
                product(left.high, right.high, w.high);
    if (inside)
        me.publish(in_scratch(me.plan, word), back * derivatives);
    if (uniform(job.spot.column) < 4 * SIDE) { /* the first team of these rows */
        if (me.thread() < WNI_QUADS)
            me.publish(me.at(job.head.deltas + me.thread()), me.shared[deltas + me.thread()]);
        scorer.report(me);
    }
    return true;
}

#endif
