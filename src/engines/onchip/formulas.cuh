/* The library's formulas as both on-chip kernels apply them: to four neighbouring units of a row,
 * to a row's outputs, and to a lane's share of the parameters. */
#ifndef WNI_ONCHIP_FORMULAS_CUH
#define WNI_ONCHIP_FORMULAS_CUH

#include <cuda_pipeline_primitives.h>

#include "engines/onchip/run.h"
#include "nn/dropout.h"
#include "nn/loss_lanes.cuh"
#include "ops/elementwise/formulas.h"
#include "runtime/ptx.cuh"
#include "runtime/vector.cuh"

__device__ inline float4 &float4_at(float *address)
{
    return *reinterpret_cast<float4 *>(address);
}

/* ---- Activation and dropout ---- */

/* A row of one of the launch's steps, and a unit in it whose number is a multiple of 4. */
struct unit_place {
    int step, row, unit;
};

/* The factors that wn_dropout would draw on the tape, where each layer draws its whole mask. */
__device__ inline float4 dropout_mask(const wni_onchip_run &run, int draws_before, int width,
                                      float rate, unit_place at)
{
    int64_t first = at.step * run.task.order.batch;
    int64_t rows = wni_min(run.task.order.batch, run.progress->rows - first);
    uint64_t draw = run.progress->counter + first * run.task.draws + rows * draws_before +
                    wni_dropout_draws(at.row, width) + at.unit / 4;
    wni_bits bits = wni_philox(run.progress->seed, 0, draw);
    return {wni_dropout_scale(bits.word[0], rate), wni_dropout_scale(bits.word[1], rate),
            wni_dropout_scale(bits.word[2], rate), wni_dropout_scale(bits.word[3], rate)};
}

struct activated {
    float4 values, derivatives;
};

template <wn_activation ACTIVATION>
__device__ inline activated activate(float4 x)
{
    float4 y = map4(x, [](float v) { return wni_activation_value(ACTIVATION, v); });
    auto derivative = [](float v, float w) { return wni_activation_derivative(ACTIVATION, v, w); };
    return {
        y,
        {derivative(x.x, y.x), derivative(x.y, y.y), derivative(x.z, y.z), derivative(x.w, y.w)}};
}

/* The table's ReLU, as the one instruction that the compiler does not find. */
__device__ inline float4 relu(float4 x)
{
#if __CUDA_ARCH__ >= 800
    return map4(x, [](float v) {
        asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(v));
        return v;
    });
#else
    return activate<WN_RELU>(x).values;
#endif
}

__device__ inline float4 relu_derivatives(float4 y)
{
    return map4(y, [](float v) { return wni_activation_derivative(WN_RELU, v, v); });
}

/* All that follows dense layer l. Units that are only padding must stay at zero, or the next layer
 * would learn weights for them. */
__device__ inline activated activate(const wni_onchip_run &run, int l, float4 sums, unit_place at,
                                     bool training)
{
    const wni_task_layer &layer = run.task.layers[l];
    activated out = {};
    switch (layer.activation) {
#define X(constant, ...)                                                                           \
    case constant: out = activate<constant>(sums); break;
        WNI_ACTIVATIONS(X)
#undef X
    }
    int left = layer.outputs - at.unit;
    float4 mask = {float(left > 0), float(left > 1), float(left > 2), float(left > 3)};
    if (training && layer.dropout > 0)
        mask = mask * dropout_mask(run, layer.draws_before, layer.outputs, layer.dropout, at);
    return {out.values * mask, out.derivatives * mask};
}

/* ---- The loss ---- */

/* What one thread has seen of a launch. */
struct metric_sums {
    double loss = 0, weight = 0;
    int right = 0;
    int diverged = false;

    __device__ void add(float term, float term_weight, bool is_right)
    {
        loss += term;
        weight += term_weight;
        right += is_right;
        diverged |= !isfinite(term);
    }
};

/* Returns the loss's derivative by an output, or 0 if that is not `real`. */
__device__ inline float number_loss(const wni_loss_rule &rule, float output, float target,
                                    bool real, metric_sums &sums)
{
    wni_term term = wni_number_term(&rule, output, target);
    sums.add(real ? term.loss : 0, real, real && wni_number_is_right(output, target));
    return real ? term.derivative : 0;
}

/* LANES neighbouring lanes take the loss of a row in shared memory, every LANES-th output each.
 * They call put(output, derivative of the loss); for a row that is not `real`, with zeros. */
template <int LANES, class Row, class Put>
__device__ inline void class_loss_of_row(const wni_loss_rule &rule, Row logits, int width,
                                         int label, bool real, metric_sums &sums, Put put)
{
    int best;
    wni_class_row row = survey_classes(rule, logits, width, label, LANES, &best);
#pragma unroll 1
    for (int c = threadIdx.x % LANES; c < width; c += LANES) {
        wni_term term = wni_class_term(row, logits[c], wni_class_share(&rule, c, label, width));
        put(c, real ? term.derivative : 0);
        if (real)
            sums.add(term.loss, c == label ? wni_class_weight(&rule, c) : 0,
                     c == label && c == best);
    }
}

/* The same for any loss. */
template <int LANES, class Row, class Put>
__device__ inline void loss_of_row(const wni_loss_rule &rule, Row outputs, int width,
                                   const uint32_t *targets, bool real, metric_sums &sums, Put put)
{
    if (rule.kind == WN_CROSS_ENTROPY)
        return class_loss_of_row<LANES>(rule, outputs, width, targets[0], real, sums, put);
#pragma unroll 1
    for (int i = threadIdx.x % LANES; i < width; i += LANES)
        put(i, number_loss(rule, outputs[i], __uint_as_float(targets[i]), real, sums));
}

/* Ends a launch: the block adds up its threads' sums, in `scratch`, one accumulator a warp. */
__device__ inline void report(const wni_onchip_run &run, int block, const metric_sums &sums,
                              int steps_done, void *scratch)
{
    auto *of_warp = static_cast<wni_accumulator *>(scratch);
    wni_accumulator total = sum_of_warp({sums.loss, sums.weight, double(sums.right)});
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = total;
    __syncthreads();
    if (threadIdx.x > 0)
        return;
#pragma unroll 1
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        wni_accumulate(&total, of_warp[warp]);
    run.metrics[block] = total;
    if (block == 0)
        run.progress->done = steps_done;
}

/* ---- The optimizer ---- */

/* A lane's share of the packed parameters, or of their gradients or moments. */
template <int COUNT>
struct share {
    float at[COUNT];
};

/* Updates parameters and their moments. One branch serves all, so that their instructions can
 * overlap. */
template <int COUNT>
__device__ inline void update_all(const wni_update_rule &rule, wni_step_sizes sizes,
                                  share<COUNT> &w, const share<COUNT> &gradients,
                                  share<COUNT> &first, share<COUNT> &second)
{
    auto each = [&](bool adamw) {
        wni_update_rule known = rule;
        known.adamw = adamw;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            w.at[i] =
                wni_update(&known, sizes, w.at[i], gradients.at[i], &first.at[i], &second.at[i]);
    };
    rule.adamw ? each(true) : each(false);
}

#endif
