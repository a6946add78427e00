/* The work around a launch of steps. Before it, whatever does not depend on the weights is done for
 * all steps at once: the shuffle, the rates, the losses' divisors. After it, the books are closed.
 */
#include "engines/persistent/dropout.cuh"
#include "nn/loss_lanes.cuh"

constexpr int THREADS = 256;

static __device__ uint32_t *targets_of(const wni_fused_plan &plan, int t, int row)
{
    return in_scratch<uint32_t>(plan, plan.targets) +
           (t * plan.order.batch + row) * plan.target_words;
}

/* A block gathers 16 rows of a batch: their targets, and their inputs as a row of units. */
template <class Input>
static __global__ void stage_rows(const __grid_constant__ wni_fused_plan plan,
                                  const wni_state *state)
{
    __shared__ int64_t sources[WNI_UNIT];
    int t = blockIdx.x, first = blockIdx.y * WNI_UNIT, width = plan.layers[0].inputs;
    int rows = min(WNI_UNIT, rows_of_step(plan, t) - first), words = plan.target_words;
    if (int row = threadIdx.x; row < rows)
        sources[row] = wni_step_row(&plan.order, plan.clock->run_steps + t, first + row);
    __syncthreads();
    uint32_t *targets = targets_of(plan, t, first);
#pragma unroll 4
    for (int i = threadIdx.x; i < rows * words; i += THREADS)
        targets[i] = plan.all_targets[sources[i / words] * words + i % words];

    auto source = [&](int row) {
        return row < rows ? static_cast<const Input *>(plan.all_inputs) + sources[row] * width
                          : nullptr;
    };
    Spot within = spot_at(threadIdx.x % WNI_QUADS);
    const Input *upper = source(2 * within.row), *lower = source(2 * within.row + 1);
    Quad *units = in_scratch(plan, unit_word(plan.inputs, blockIdx.y, 0) + t * plan.input_words);
#pragma unroll 4
    for (unsigned slot = threadIdx.x; slot < wni_units(width) * WNI_QUADS; slot += THREADS) {
        Spot s = {blockIdx.y * SIDE + within.row, slot / WNI_QUADS * SIDE + within.column};
        Quad mask = {1, 1, 1, 1};
        if (plan.input_dropout > 0)
            mask = dropout_mask(plan, state, t, 0, width, plan.input_dropout, s);
        auto at = [&](const Input *row, unsigned i) {
            return row && 2 * s.column + i < width ? row[2 * s.column + i] : Input{};
        };
        Input x = at(upper, 0), y = at(upper, 1), z = at(lower, 0), w = at(lower, 1);
        if constexpr (sizeof(Input) == 1) /* the phase's scale scales these */
            reinterpret_cast<uchar4 *>(units)[slot] =
                make_uchar4(mask.x ? x : 0, mask.y ? y : 0, mask.z ? z : 0, mask.w ? w : 0);
        else
            units[slot] = tagged(Quad{x, y, z, w} * mask, wni_tag_of(&plan, t));
    }
}

/* A warp works out a step's sizes, and what its loss is divided by. */
static __global__ void stage_steps(const __grid_constant__ wni_fused_plan plan,
                                   const wni_state *state)
{
    int t = blockIdx.x;
    double weight = 0;
    /* After a bad label the device has halted, and it must not be used as an index. */
    for (int row = threadIdx.x; row < rows_of_step(plan, t); row += WARP)
        weight += plan.loss.kind == WN_CROSS_ENTROPY && !state->halted
                      ? wni_class_weight(&plan.loss, *targets_of(plan, t, row))
                      : plan.target_words;
    weight = sum_of_lanes(weight, WARP);
    if (threadIdx.x > 0)
        return;
    in_scratch<wni_fused_step>(plan, plan.step_list)[t] = {
        wni_step_sizes_of(&plan.rule, plan.clock, t), static_cast<float>(wni_mean_scale(weight))};
    if (int steps = state->halted ? 0 : plan.steps; t == 0)
        *in_scratch<Progress>(plan, plan.progress) = {steps, steps};
}

WNI_LAUNCHER(wni_fused_stage_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    dim3 grid(plan.steps, wni_units(plan.order.batch));
    auto kernel = plan.pixels ? stage_rows<uint8_t> : stage_rows<float>;
    kernel<<<grid, THREADS, 0, stream_of(machine)>>>(plan, machine->state);
    stage_steps<<<plan.steps, WARP, 0, stream_of(machine)>>>(plan, machine->state);
}

/* One block adds up the rows' scores, and moves the clock and the random counter on. */
static __global__ void __launch_bounds__(WARP *WARP)
    finish_steps(const __grid_constant__ wni_fused_plan plan, wni_state *state)
{
    int steps = in_scratch<Progress>(plan, plan.progress)->done;
    if (steps == 0)
        return;
    int64_t rows = (steps - 1) * plan.order.batch + rows_of_step(plan, steps - 1);
    wni_accumulator sum = {};
#pragma unroll 8
    for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
        Quad score = in_scratch(plan, plan.scores)[row];
        wni_accumulate(&sum, {score.x, score.y, score.z});
    }
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) {
        wni_accumulate(plan.accumulator, sum);
        wni_clock_advance(&plan.rule, plan.clock, steps);
        state->counter += rows * plan.draws;
    }
}

WNI_LAUNCHER(wni_fused_finish_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    finish_steps<<<1, WARP * WARP, 0, stream_of(machine)>>>(plan, machine->state);
}
