/* The loss of some rows, its gradient and the metrics, inside a persistent kernel. If a row's loss
 * is not finite, its gradient is never published. Every update waits for all rows' gradients, so no
 * parameter gets that step's update. */
#ifndef WNI_PERSISTENT_FUSED_LOSS_CUH
#define WNI_PERSISTENT_FUSED_LOSS_CUH

#include "engines/persistent/exchange.cuh"

/* ROWS rows of the batch are shared by `threads` neighbouring threads, a power of two up to a whole
 * warp group. Of each row, a thread holds up to RUNS runs of RUN neighbouring columns. All threads
 * of the warp group make these calls together, in this order:
 *
 *     the constructor, expand_labels, (fill in the outputs), compute, store_metrics */
template <int ROWS, int RUN, int RUNS>
struct FusedLoss {
    const wni_loss_rule &rule;
    unsigned width, threads, first_column;
    int rows;     /* that are in the batch, from this thread's first on; the others are padding */
    bool classes; /* the loss is cross-entropy */
    float scale;
    float4 *metrics;
    float outputs[ROWS][RUN * RUNS] = {};
    float targets[ROWS][RUN * RUNS] = {};
    uint32_t labels[ROWS];
    float max_outputs[ROWS], target_sums[ROWS] = {}, losses[ROWS] = {};

    /* Calls visit(row, index in the arrays, column), also for some columns past the last. */
    template <class Visit>
    __device__ void each(Visit visit) const
    {
#pragma unroll
        for (int run = 0; run < RUNS && (run == 0 || run * RUN * threads < width); run++)
#pragma unroll
            for (int i = 0; i < ROWS * RUN; i++)
                visit(i / RUN, run * RUN + i % RUN, first_column + run * RUN * threads + i % RUN);
    }

    /* Starts loading the targets. A label is loaded as its row's target in every column. */
    __device__ FusedLoss(const ThreadContext &me, int first_row, unsigned threads)
        : rule(me.plan.task.loss), width(me.plan.task.outputs), threads(threads),
          first_column((me.thread_in_group() & (threads - 1)) * RUN),
          rows(rows_of_step(me.plan, me.t) - first_row), classes(rule.kind == WN_CROSS_ENTROPY)
    {
        const wni_persistent_plan &plan = me.plan;
        unsigned batch = plan.task.order.batch, target_width = plan.task.target_width;
        unsigned row = me.t * batch + first_row;
        const float *staged = in_scratch<float>(plan, plan.targets) + row * target_width;
        each([&](int r, int i, unsigned c) {
            const float *target = staged + r * target_width + min(c, target_width - 1);
            targets[r][i] = r < rows ? *target : 0;
            if (r < rows && i % RUN == 0 && me.t + 1 < plan.steps)
                prefetch_to_l2(target + batch * target_width); /* the next step's */
        });
        scale = in_scratch<wni_step_scalars>(plan, plan.step_scalars)[me.t].loss_scale;
        metrics = in_scratch(plan, plan.row_metrics + row);
    }

    /* An all-reduce of each value over the threads that share the rows. */
    template <int COUNT, class Combine>
    __device__ void reduce(const ThreadContext &me, float (&values)[COUNT], Combine combine) const
    {
#pragma unroll
        for (unsigned apart = 1; apart < WARP && apart < threads; apart *= 2)
            for (float &value : values)
                value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
        if (threads <= WARP)
            return;
        auto of_warps = reinterpret_cast<float(*)[COUNT]>(me.shared + me.context->partials);
        unsigned warp = me.context->warp, warps = threads / WARP;
        me.sync_group();
        for (int i = 0; i < COUNT && me.lane == 0; i++)
            of_warps[warp][i] = values[i];
        me.sync_group();
        for (int i = 0; i < COUNT; i++)
            values[i] = of_warps[(warp & -warps) + (me.lane & (warps - 1))][i];
        for (unsigned apart = 1; apart < warps; apart *= 2)
            for (float &value : values)
                value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
    }

    template <int COUNT>
    __device__ void sum(const ThreadContext &me, float (&values)[COUNT]) const
    {
        reduce(me, values, [](float a, float b) { return a + b; });
    }

    /* Turns a label into a row of targets: one-hot, then smoothed and weighted by class. The caller
     * does other work between the constructor and this, while the labels arrive. */
    __device__ void expand_labels(const ThreadContext &me)
    {
        for (int r = 0; r < ROWS; r++)
            labels[r] = __float_as_uint(targets[r][0]);
        if (!classes)
            return;
        each([&](int r, int i, unsigned c) {
            targets[r][i] =
                precomputed(c < width ? wni_class_share(&rule, c, labels[r], width) : 0);
            target_sums[r] += targets[r][i];
        });
        sum(me, target_sums);
    }

    /* Only some outputs have lost their lowest bit to a phase bit. All must, or equal outputs
     * would compare unequal. */
    __device__ void set_received_output(int r, int i, float output)
    {
        outputs[r][i] = without_phase(output);
    }

    /* Calls put(row, index, gradient of the mean loss by that output). Ends with a barrier, and
     * returns whether all of the warp group's losses are finite. */
    template <class Put>
    __device__ bool compute(ThreadContext &me, Put put)
    {
        auto take = [&](int r, int i, unsigned c, wni_term term) {
            bool counts = r < rows && c < width;
            losses[r] += counts ? term.loss : 0;
            put(r, i, counts ? term.derivative * scale : 0);
        };
        for (float &max_output : max_outputs)
            max_output = -INFINITY;
        if (classes) {
            each([&](int r, int i, unsigned c) {
                outputs[r][i] = c < width ? outputs[r][i] : -INFINITY;
                max_outputs[r] = fmaxf(max_outputs[r], outputs[r][i]);
            });
            reduce(me, max_outputs, [](float a, float b) { return fmaxf(a, b); });
            float exp_sums[ROWS] = {};
            each([&](int r, int i, unsigned) {
                exp_sums[r] += expf(outputs[r][i] - max_outputs[r]);
            });
            sum(me, exp_sums);
            each([&](int r, int i, unsigned c) {
                take(r, i, c,
                     wni_class_term({max_outputs[r], exp_sums[r], target_sums[r]}, outputs[r][i],
                                    targets[r][i]));
            });
        } else {
            each([&](int r, int i, unsigned c) {
                take(r, i, c, wni_number_term(&rule, outputs[r][i], targets[r][i]));
            });
        }
        bool finite = true;
        for (float loss : losses)
            finite &= isfinite(loss);
        if (me.sync_group_or(!finite))
            me.fault = WNI_FAULT_LOSS;
        return !me.fault;
    }

    /* Stores each row's loss, its weight in the mean, and how many of its answers are right. Among
     * equal outputs the first is the answer, so a maximum counts 1 at the label and -1 before it,
     * and the label is right if those add up to 1. */
    __device__ void store_metrics(const ThreadContext &me) const
    {
        float sums[2 * ROWS] = {}; /* right answers, then losses */
        each([&](int r, int i, unsigned c) {
            sums[r] +=
                classes ? (outputs[r][i] == max_outputs[r]) * ((c == labels[r]) - (c < labels[r]))
                        : c < width && wni_number_is_right(outputs[r][i], targets[r][i]);
        });
        for (int r = 0; r < ROWS; r++)
            sums[ROWS + r] = losses[r];
        sum(me, sums);
        for (int r = 0; r < ROWS; r++)
            if (r < rows && first_column == 0)
                metrics[r] = {sums[ROWS + r], classes ? wni_class_weight(&rule, labels[r]) : width,
                              fmaxf(sums[r], 0), 0};
    }
};

#endif
