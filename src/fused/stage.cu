/* The work around a launch of steps. Before it, whatever does not depend on the weights is done for
 * all steps at once: the shuffle, the rates, the losses' divisors. After it, the books are closed.
 */
#include "fused/layers.cuh"
#include "nn/loss_lanes.cuh"

constexpr int THREADS = 256;

static __device__ int64_t source_row(const wni_fused_plan &plan, int t, int row)
{
    return wni_step_row(&plan.order, plan.clock->run_steps + t, row);
}

/* A block gathers 16 rows of a batch into a row of units, a thread a quad at a time. */
template <class Input>
static __global__ void stage_inputs(const __grid_constant__ wni_fused_plan plan,
                                    const wni_state *state)
{
    __shared__ const Input *rows[WNI_UNIT];
    int t = blockIdx.x, width = plan.layers[0].inputs;
    if (int row = blockIdx.y * WNI_UNIT + threadIdx.x; threadIdx.x < WNI_UNIT)
        rows[threadIdx.x] =
            row < rows_of_step(plan, t)
                ? static_cast<const Input *>(plan.all_inputs) + source_row(plan, t, row) * width
                : nullptr;
    __syncthreads();

    Spot within = spot_at(threadIdx.x % WNI_QUADS);
    const Input *upper = rows[2 * within.row], *lower = rows[2 * within.row + 1];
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
        if constexpr (sizeof(Input) == 1) /* the phase's gain scales these */
            reinterpret_cast<uchar4 *>(units)[slot] =
                make_uchar4(mask.x ? x : 0, mask.y ? y : 0, mask.z ? z : 0, mask.w ? w : 0);
        else
            units[slot] = tagged(Quad{x, y, z, w} * mask, wni_tag_of(&plan, t));
    }
}

/* A warp gathers a step's targets, and works out its pace and what its loss is divided by. */
static __global__ void stage_steps(const __grid_constant__ wni_fused_plan plan,
                                   const wni_state *state)
{
    int t = blockIdx.x, words = plan.target_words;
    uint32_t *targets = in_scratch<uint32_t>(plan, plan.targets) + t * plan.order.batch * words;
    double weight = 0;
    for (int row = threadIdx.x; row < rows_of_step(plan, t); row += WARP) {
        const uint32_t *from = plan.all_targets + source_row(plan, t, row) * words;
        for (int i = 0; i < words; i++)
            targets[row * words + i] = from[i];
        /* After a bad label the device has halted, and it must not be used as an index. */
        weight += plan.loss.kind == WN_CROSS_ENTROPY && !state->halted
                      ? wni_class_weight(&plan.loss, *from)
                      : words;
    }
    weight = sum_of_lanes(weight, WARP);
    if (threadIdx.x > 0)
        return;
    in_scratch<wni_fused_step>(plan, plan.step_list)[t] = {
        wni_pace_of(&plan.rule, plan.clock, t), static_cast<float>(wni_mean_gain(weight))};
    if (int steps = state->halted ? 0 : plan.steps; t == 0)
        *in_scratch<Progress>(plan, plan.progress) = {steps, steps};
}

WNI_LAUNCHER(wni_fused_stage_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    dim3 grid(plan.steps, wni_units(plan.order.batch));
    auto kernel = plan.pixels ? stage_inputs<uint8_t> : stage_inputs<float>;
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
    wni_tally sum = {};
#pragma unroll 8
    for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
        Quad score = in_scratch(plan, plan.scores)[row];
        wni_tally_add(&sum, {score.x, score.y, score.z});
    }
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) {
        wni_tally_add(plan.tally, sum);
        wni_clock_advance(&plan.rule, plan.clock, steps);
        state->counter += rows * plan.draws;
    }
}

WNI_LAUNCHER(wni_fused_finish_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    finish_steps<<<1, WARP * WARP, 0, stream_of(machine)>>>(plan, machine->state);
}
