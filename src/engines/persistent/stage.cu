/* The plain kernels around a persistent one. Before it, two of them stage whatever does not depend
 * on the weights, for all of its steps at once: the shuffled batches, the step sizes and the scales
 * of the losses. After it, one adds up the metrics. */
#include "engines/persistent/dropout.cuh"
#include "nn/loss_lanes.cuh"

constexpr int THREADS = 256;

static __device__ uint32_t *staged_targets(const wni_persistent_plan &plan, int t, int row)
{
    return in_scratch<uint32_t>(plan, plan.targets) +
           (t * plan.task.order.batch + row) * plan.task.target_width;
}

/* Block (t, y) gathers 16 rows of step t's batch: their targets, and their inputs as a row of
 * tiles, with dropout applied. A thread writes one fragment at a time. */
template <class Input>
static __global__ void stage_rows(const __grid_constant__ wni_persistent_plan plan,
                                  const wni_state *state)
{
    __shared__ int64_t sources[WNI_TILE];
    const wni_task &task = plan.task;
    int t = blockIdx.x, first = blockIdx.y * WNI_TILE, width = task.layers[0].inputs;
    int rows = min(WNI_TILE, rows_of_step(plan, t) - first), target_width = task.target_width;
    if (int row = threadIdx.x; row < rows)
        sources[row] = wni_step_row(&task.order, task.clock->run_steps + t, first + row);
    __syncthreads();
    uint32_t *targets = staged_targets(plan, t, first);
#pragma unroll 4
    for (int i = threadIdx.x; i < rows * target_width; i += THREADS)
        targets[i] = task.targets[sources[i / target_width] * target_width + i % target_width];

    auto source = [&](int row) {
        return row < rows ? static_cast<const Input *>(task.inputs) + sources[row] * width
                          : nullptr;
    };
    Coord within = coord_in_tile(threadIdx.x % TILE_SIZE);
    const Input *upper = source(2 * within.row), *lower = source(2 * within.row + 1);
    Fragment *tiles =
        in_scratch(plan, tile_offset(plan.inputs, blockIdx.y, 0) + t * plan.inputs_size);
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < wni_tiles_for(width) * TILE_SIZE; i += THREADS) {
        Coord c = {blockIdx.y * TILE_SIDE + within.row, i / TILE_SIZE * TILE_SIDE + within.column};
        Fragment mask = {1, 1, 1, 1};
        if (task.input_dropout > 0)
            mask = dropout_mask(plan, state, t, 0, width, task.input_dropout, c);
        auto at = [&](const Input *row, unsigned j) {
            return row && 2 * c.column + j < width ? row[2 * c.column + j] : Input{};
        };
        Input x = at(upper, 0), y = at(upper, 1), z = at(lower, 0), w = at(lower, 1);
        if constexpr (sizeof(Input) == 1) /* dropout's scale is in plan.pixel_scale */
            reinterpret_cast<uchar4 *>(tiles)[i] =
                make_uchar4(mask.x ? x : 0, mask.y ? y : 0, mask.z ? z : 0, mask.w ? w : 0);
        else
            tiles[i] = Fragment{x, y, z, w} * mask;
    }
}

/* A block of one warp computes a step's scalars. */
static __global__ void stage_scalars(const __grid_constant__ wni_persistent_plan plan,
                                     const wni_state *state)
{
    const wni_task &task = plan.task;
    int t = blockIdx.x;
    double weight = 0;
    /* If check_labels (engines/tape/batch.cu) has found a bad label, the device has halted, and the
     * label must not be used as an index. */
    for (int row = threadIdx.x; row < rows_of_step(plan, t); row += WARP)
        weight += task.loss.kind == WN_CROSS_ENTROPY && !state->halted
                      ? wni_class_weight(&task.loss, *staged_targets(plan, t, row))
                      : task.target_width;
    weight = sum_of_lanes(weight);
    if (threadIdx.x > 0)
        return;
    in_scratch<wni_step_scalars>(plan, plan.step_scalars)[t] = {
        wni_step_sizes_of(&task.rule, task.clock, t), static_cast<float>(wni_mean_scale(weight))};
    if (int steps = state->halted ? 0 : plan.steps; t == 0)
        *in_scratch<Progress>(plan, plan.progress) = {steps, steps};
}

WNI_LAUNCHER(wni_persistent_stage_cuda)
{
    auto &plan = *static_cast<const wni_persistent_plan *>(arguments);
    dim3 grid(plan.steps, wni_tiles_for(plan.task.order.batch));
    auto kernel = plan.task.pixels ? stage_rows<uint8_t> : stage_rows<float>;
    kernel<<<grid, THREADS, 0, stream_of(machine)>>>(plan, machine->state);
    stage_scalars<<<plan.steps, WARP, 0, stream_of(machine)>>>(plan, machine->state);
}

/* One block adds the rows' metrics to the metric accumulator, and moves the optimizer's clock and
 * the random counter on by the steps that were made. */
static __global__ void __launch_bounds__(WARP *WARP)
    finish_steps(const __grid_constant__ wni_persistent_plan plan, wni_state *state)
{
    const wni_task &task = plan.task;
    int steps = in_scratch<Progress>(plan, plan.progress)->done;
    /* A stall halts the device without lowering `done`, and leaves no step that can be trusted. */
    if (steps == 0 || (state->halted && steps == plan.steps))
        return;
    int64_t rows = (steps - 1) * task.order.batch + rows_of_step(plan, steps - 1);
    wni_accumulator sum = {};
#pragma unroll 8
    for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
        float4 metrics = in_scratch(plan, plan.row_metrics)[row];
        wni_accumulate(&sum, {metrics.x, metrics.y, metrics.z});
    }
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) {
        wni_accumulate(task.accumulator, sum);
        wni_clock_advance(&task.rule, task.clock, steps);
        state->counter += rows * task.draws;
    }
}

WNI_LAUNCHER(wni_persistent_finish_cuda)
{
    auto &plan = *static_cast<const wni_persistent_plan *>(arguments);
    finish_steps<<<1, WARP * WARP, 0, stream_of(machine)>>>(plan, machine->state);
}
