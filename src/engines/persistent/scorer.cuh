/* The loss of some rows, and its derivatives, by a group of threads. A loss that is not finite
 * halts the device and is not passed on, so no parameter gets that step's update. */
#ifndef WNI_SCORER_CUH
#define WNI_SCORER_CUH

#include "engines/persistent/exchange.cuh"

/* A group is a power of two of neighbouring `lanes`, up to a whole team, all of whose threads must
 * make each call. A thread holds up to RUNS runs of RUN neighbouring columns, in each of ROWS rows.
 */
template <int ROWS, int RUN, int RUNS>
struct Scorer {
    const wni_loss_rule &rule;
    unsigned width, lanes, first_column;
    int rows; /* that count; the others are padding */
    bool classes;
    float scale;
    Quad *report_to;
    float outputs[ROWS][RUN * RUNS] = {}; /* which the caller fills in */
    float wanted[ROWS][RUN * RUNS] = {};  /* the targets, or the classes' shares */
    uint32_t labels[ROWS];
    float tops[ROWS], shares[ROWS] = {}, losses[ROWS] = {};

    /* Calls visit(row, slot, column), also for some columns past the last. */
    template <class Visit>
    __device__ void each(Visit visit) const
    {
#pragma unroll
        for (int run = 0; run < RUNS && (run == 0 || run * RUN * lanes < width); run++)
#pragma unroll
            for (int i = 0; i < ROWS * RUN; i++)
                visit(i / RUN, run * RUN + i % RUN, first_column + run * RUN * lanes + i % RUN);
    }

    __device__ Scorer(const Worker &me, int first_row, unsigned lanes)
        : rule(me.plan.loss), width(me.plan.outputs), lanes(lanes),
          first_column((me.thread() & (lanes - 1)) * RUN),
          rows(rows_of_step(me.plan, me.t) - first_row), classes(rule.kind == WN_CROSS_ENTROPY)
    {
        const wni_fused_plan &plan = me.plan;
        unsigned batch = plan.order.batch, words = plan.target_words;
        unsigned row = me.t * batch + first_row;
        const float *targets = in_scratch<float>(plan, plan.targets) + row * words;
        each([&](int r, int i, unsigned c) {
            const float *target = targets + r * words + min(c, words - 1);
            wanted[r][i] = r < rows ? *target : 0;
            if (r < rows && i % RUN == 0 && me.t + 1 < plan.steps) /* the next step's */
                prefetch(target + batch * words);
        });
        scale = in_scratch<wni_fused_step>(plan, plan.step_list)[me.t].loss_scale;
        report_to = in_scratch(plan, plan.scores + row);
    }

    /* Combines each row's values over the group. All of its threads get the results. */
    template <int COUNT, class Combine>
    __device__ void across(const Worker &me, float (&values)[COUNT], Combine combine) const
    {
#pragma unroll
        for (unsigned apart = 1; apart < WARP && apart < lanes; apart *= 2)
            for (float &value : values)
                value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
        if (lanes <= WARP)
            return;
        auto of_warps = reinterpret_cast<float(*)[COUNT]>(me.shared + me.seat->partials);
        unsigned warp = me.seat->warp, warps = lanes / WARP;
        me.meet();
        for (int i = 0; i < COUNT && me.lane == 0; i++)
            of_warps[warp][i] = values[i];
        me.meet();
        for (int i = 0; i < COUNT; i++)
            values[i] = of_warps[(warp & -warps) + (me.lane & (warps - 1))][i];
        for (unsigned apart = 1; apart < warps; apart *= 2)
            for (float &value : values)
                value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
    }

    template <int COUNT>
    __device__ void sum_across(const Worker &me, float (&values)[COUNT]) const
    {
        across(me, values, [](float a, float b) { return a + b; });
    }

    /* Needs no outputs yet. It is apart from the constructor, so that its loads can arrive. */
    __device__ void weigh_classes(const Worker &me)
    {
        for (int r = 0; r < ROWS; r++)
            labels[r] = __float_as_uint(wanted[r][0]);
        if (!classes)
            return;
        each([&](int r, int i, unsigned c) {
            wanted[r][i] = ready(c < width ? wni_class_share(&rule, c, labels[r], width) : 0);
            shares[r] += wanted[r][i];
        });
        sum_across(me, shares);
    }

    /* Calls put(row, slot, delta), and returns after the team's barrier whether it may go on. */
    template <class Put>
    __device__ bool score(Worker &me, Put put)
    {
        auto take = [&](int r, int i, unsigned c, wni_term term) {
            bool counts = r < rows && c < width;
            losses[r] += counts ? term.loss : 0;
            put(r, i, counts ? term.derivative * scale : 0);
        };
        for (float &top : tops)
            top = -INFINITY;
        if (classes) {
            each([&](int r, int i, unsigned c) {
                outputs[r][i] = c < width ? outputs[r][i] : -INFINITY;
                tops[r] = fmaxf(tops[r], outputs[r][i]);
            });
            across(me, tops, [](float a, float b) { return fmaxf(a, b); });
            float sums[ROWS] = {};
            each([&](int r, int i, unsigned) { sums[r] += expf(outputs[r][i] - tops[r]); });
            sum_across(me, sums);
            each([&](int r, int i, unsigned c) {
                take(r, i, c,
                     wni_class_term({tops[r], sums[r], shares[r]}, outputs[r][i], wanted[r][i]));
            });
        } else {
            each([&](int r, int i, unsigned c) {
                take(r, i, c, wni_number_term(&rule, outputs[r][i], wanted[r][i]));
            });
        }
        bool finite = true;
        for (float loss : losses)
            finite &= isfinite(loss);
        if (me.meet_any(!finite))
            me.fault = WNI_FAULT_LOSS;
        return !me.fault;
    }

    /* Stores each row's loss, its weight, and how much of it is right. A class is right if it is on
     * top, and none before it is. */
    __device__ void report(const Worker &me) const
    {
        float sums[2 * ROWS] = {};
        each([&](int r, int i, unsigned c) {
            sums[r] += !classes ? c < width && wni_number_is_right(outputs[r][i], wanted[r][i])
                                : (outputs[r][i] == tops[r]) * ((c == labels[r]) - (c < labels[r]));
        });
        for (int r = 0; r < ROWS; r++)
            sums[ROWS + r] = losses[r];
        sum_across(me, sums);
        for (int r = 0; r < ROWS; r++)
            if (r < rows && first_column == 0)
                report_to[r] = {sums[ROWS + r],
                                classes ? wni_class_weight(&rule, labels[r]) : width,
                                fmaxf(sums[r], 0), 0};
    }
};

/* A tag in only one of two equal outputs would break their tie. */
__device__ inline float without_last_bit(float output)
{
    return tagged(output, 0);
}

#endif
