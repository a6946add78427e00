/* The loss. A team takes 16 rows of the batch, and half a warp takes a row. A loss that is not
 * finite halts the device and is not passed on, so no parameter gets that step's update. */
#ifndef WNI_FUSED_LOSS_CUH
#define WNI_FUSED_LOSS_CUH

#include "fused/layers.cuh"
#include "nn/loss_lanes.cuh"

/* Where a number is in a row of units, counted in floats. */
__device__ inline unsigned float_at(unsigned row, unsigned column)
{
    return 4 * (column / WNI_UNIT * WNI_QUADS + place_of({row / 2, column / 2})) + row % 2 * 2 +
           column % 2;
}

/* One thread's part in its row's loss: every sixteenth column. each(f) calls f(column, output) for
 * those, and gives minus infinity for padding. */
struct Scorer {
    const wni_loss_rule &rule;
    unsigned width, first_column;
    const uint32_t *targets;
    bool counts, classes; /* a row that does not count is padding */
    uint32_t first_target;
    float gain, first_share;
    Quad *report_to;
    wni_class_row survey = {-INFINITY, 0, 0};
    float loss = 0;

    __device__ Scorer(const Worker &me, const Job &job)
        : rule(me.plan.loss), width(me.plan.outputs), first_column(me.lane % WNI_UNIT)
    {
        const wni_fused_plan &plan = me.plan;
        int in_batch = job.spot.row / SIDE * WNI_UNIT + me.thread() / WNI_UNIT;
        unsigned row = me.t * static_cast<int>(plan.order.batch) + in_batch;
        counts = in_batch < rows_of_step(plan, me.t);
        classes = rule.kind == WN_CROSS_ENTROPY;
        targets = in_scratch<uint32_t>(plan, plan.targets) + row * plan.target_words;
        report_to = in_scratch(plan, plan.scores + row);
        first_target = counts ? targets[min(first_column, plan.target_words - 1)] : 0;
        gain = in_scratch<wni_fused_step>(plan, plan.step_list)[me.t].loss_gain;
        if (counts && me.t + 1 < plan.steps) /* the next step's */
            prefetch(targets + static_cast<int>(plan.order.batch) * plan.target_words);
    }

    /* Apart from the above, so that its loads have time to arrive. */
    __device__ void weigh_classes()
    {
        first_share = ready(share(first_column));
        for (unsigned c = first_column; c < width; c += WNI_UNIT)
            survey.shares += share(c);
        survey.shares = sum_of_lanes(survey.shares, WNI_UNIT);
    }

    __device__ float share(unsigned c) const
    {
        return classes && c < width ? wni_class_share(&rule, c, first_target, width) : 0;
    }

    __device__ float target(unsigned c) const
    {
        return __uint_as_float(c == first_column ? first_target : targets[c]);
    }

    /* Finds what the terms of a row of logits have in common. */
    template <class Each>
    __device__ void look(Each each)
    {
        if (!classes)
            return;
        each([&](unsigned, float output) { survey.top = fmaxf(survey.top, output); });
        for (int apart = 1; apart < WNI_UNIT; apart *= 2)
            survey.top = fmaxf(survey.top, __shfl_xor_sync(ALL_LANES, survey.top, apart));
        each([&](unsigned, float output) { survey.sum += expf(output - survey.top); });
        survey.sum = sum_of_lanes(survey.sum, WNI_UNIT);
    }

    /* Passes each column's delta to put(). */
    template <class Each, class Put>
    __device__ void score(Each each, Put put)
    {
        each([&](unsigned c, float output) {
            wni_term term = {};
            if (classes)
                term = wni_class_term(survey, c < width ? output : survey.top,
                                      c == first_column ? first_share : share(c));
            else if (counts && c < width)
                term = wni_number_term(&rule, output, target(c));
            loss += counts ? term.loss : 0;
            put(c, counts && c < width ? term.slope * gain : 0);
        });
    }

    /* The team's barrier after scoring. */
    __device__ bool all_finite(Worker &me) const
    {
        if (me.meet_any(!isfinite(loss)))
            me.fault = WNI_FAULT_LOSS;
        return !me.fault;
    }

    /* How much of the row is right. */
    template <class Each>
    __device__ float judge(Each each) const
    {
        unsigned best = width;
        float right = 0;
        each([&](unsigned c, float output) {
            best = output == survey.top ? min(best, c) : best;
            right += !classes && counts && c < width && wni_number_is_right(output, target(c));
        });
        if (!classes)
            return sum_of_lanes(right, WNI_UNIT);
        for (int apart = 1; apart < WNI_UNIT; apart *= 2)
            best = min(best, __shfl_xor_sync(ALL_LANES, best, apart));
        return best == first_target;
    }

    __device__ void report(float right) const
    {
        float weight = classes ? wni_class_weight(&rule, first_target) : width;
        Quad sums = {sum_of_lanes(loss, WNI_UNIT), weight, right, 0};
        if (counts && first_column == 0)
            *report_to = sums;
    }
};

__device__ __forceinline__ bool run_loss(Worker &me, const Job &job, const Early &early)
{
    const wni_fused_layer &layer = me.plan.layers[job.layer];
    Scorer scorer(me, job);
    early.await(me);
    scorer.weigh_classes();
    if (me.meet_any(me.fault))
        return false;
    unsigned units = wni_units(scorer.width), row = me.thread() / WNI_UNIT;
    Quad *outputs = me.shared + me.seat->early, *deltas = outputs;
    auto each = [&](auto visit) { /* without their last bits, lest a tag break a tie */
                                  for (unsigned c = scorer.first_column; c < units * WNI_UNIT;
                                       c += WNI_UNIT)
                                      visit(c, c < scorer.width
                                                   ? tagged((&outputs->x)[float_at(row, c)], 0)
                                                   : -INFINITY);
    };
    scorer.look(each);
    float right = scorer.judge(each);
    scorer.score(each, [&](unsigned c, float delta) { (&deltas->x)[float_at(row, c)] = delta; });
    if (!scorer.all_finite(me))
        return false;
    bool plain = uniform(layer.activation == WN_IDENTITY && layer.dropout == 0);
    for (unsigned unit = uniform(me.seat->warp) / 2; unit < units; unit += TEAM / WNI_QUADS) {
        unsigned place = me.thread() % WNI_QUADS, unit_row = job.spot.row / SIDE;
        Quad slopes = plain ? Quad{1, 1, 1, 1}
                            : me.get(me.at(unit_word(layer.slopes, unit_row, unit) + place));
        if (!me.fault)
            me.publish(me.at(unit_word(layer.deltas, unit_row, unit) + place),
                       deltas[unit * WNI_QUADS + place] * slopes);
    }
    scorer.report(right);
    return !me.meet_any(me.fault);
}

/* The last layer, the loss and the way back through that layer, with no exchange in between. Teams
 * that share 16 rows all work out their loss, and then a warp takes 8 columns of the way back. */
__device__ __forceinline__ bool run_head(Worker &me, const Job &job, const Early &early)
{
    constexpr unsigned SHARE = WNI_QUADS + SIDE;
    Scorer scorer(me, job);
    unsigned column = scorer.first_column, at = float_at(me.thread() / WNI_UNIT, column);
    const Quad *biases_from = me.at(job.head.biases + place_of({column / 2, 0}));
    Quad biases = load_whole(biases_from);
    float *numbers = &me.shared->x, output;
    unsigned deltas = me.seat->partials + WNI_TEAM_WARPS * SHARE;
    unsigned from = ready(4 * (me.seat->partials + swizzled(at / 4)) + at % 4),
             to = ready(4 * deltas + at);
    bool inside = uniform(job.out.count);
    unsigned word = ready(job.out.word + me.lane + me.copy);
    Split w;
    Quad slopes = multiply_tile<WNI_HEAD>(me, job, early, job.other + me.lane, [&] {
        unsigned own_column = 2 * job.spot.column + me.lane / 4; /* on the way back */
        auto weight = [&](unsigned row) {
            return inside
                       ? numbers[4 * me.seat->early + float_at(row + me.lane % 4 * 2, own_column)]
                       : 0;
        };
        w = split({weight(0), weight(1), weight(8), weight(9)});
        scorer.weigh_classes();
        if (me.any_stale(me.mismatch(biases.w)))
            biases = me.get(biases_from);
        output = ready(column >= scorer.width ? -INFINITY : column % 2 ? biases.z : biases.x);
    });
    if (me.meet_any(me.fault))
        return false;
    auto two = [&](int i) {
        return numbers[from + 4 * SHARE * i] + numbers[from + 4 * SHARE * (i + 1)];
    };
    output += (two(0) + two(2)) + (two(4) + two(6));
    auto each = [&](auto visit) { visit(column, output); };
    scorer.look(each);
    scorer.score(each, [&](unsigned, float delta) { numbers[to] = delta; });
    if (!scorer.all_finite(me))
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
        me.publish(in_scratch(me.plan, word), back * slopes);
    if (uniform(job.spot.column) < 4 * SIDE) { /* the first team of these rows */
        if (me.thread() < WNI_QUADS)
            me.publish(me.at(job.head.deltas + me.thread()), me.shared[deltas + me.thread()]);
        scorer.report(scorer.judge(each));
    }
    return true;
}

#endif
