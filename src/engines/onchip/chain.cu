/* Training and prediction of a narrow network on a large batch. Every block has all weights in
 * shared memory, and its two warp groups each take tiles of 64 rows. They never wait for each
 * other, so one uses the tensor cores while the other converts and stores.
 *
 * A tile goes forward through the layers in registers (chain_forward.cuh), meets its targets
 * (chain_loss.cuh) and comes back (chain_backward.cuh). A group sums the gradients of its tiles,
 * and the grid ends the step with an all-reduce (all_reduce.cuh). */
#include "engines/onchip/all_reduce.cuh"
#include "engines/onchip/chain_backward.cuh"
#include "engines/onchip/chain_loss.cuh"
#include "engines/onchip/group_bf16.cuh"
#include "engines/onchip/group_tf32.cuh"

/* Brings rows into the L2 cache, a 32-byte sector at a time. Lanes 16 apart share a row. */
template <int MOST>
static __device__ void prefetch_row(const void *all, int width, int row)
{
    const float *start = row_of(all, width, max(row, 0));
#pragma unroll
    for (int i = 0; i < MOST + 8; i += 16)
        asm volatile("{.reg .pred p; setp.lt.s32 p, %1, %2; @p prefetch.global.L2 [%0];}" ::"l"(
                         start + min(i + threadIdx.x % WARP / 16 * 8, width - 1U)),
                     "r"(i - 7), "r"(width));
}

/* From the place of row `lane % 16` of the warp's, those of the lane's own two. */
__device__ inline row_pair rows_of_lane(int stored)
{
    return {__shfl_sync(ALL_LANES, stored, threadIdx.x % WARP / 4),
            __shfl_sync(ALL_LANES, stored, threadIdx.x % WARP / 4 + 8)};
}

template <class Format, bool USUAL>
struct chain_trainer : chain_learner<Format, USUAL> {
    using base = chain_learner<Format, USUAL>;
    using base::group, base::last, base::plan, base::run, base::worker;

    exchange blocks;
    metric_sums metrics;

    /* Where this lane's row of a tile is stored. Tiles are counted through all steps. */
    __device__ int look_up(int tile) const
    {
        return run.rows[tile * TILE_ROWS + 16 * warp_in_group() + threadIdx.x % 16];
    }

    /* Takes the inputs `x` of the rows at `stored`, and replaces them with those at `next`. */
    __device__ __forceinline__ void learn_tile(accumulators &x, int stored, int next, unit_place at,
                                               float scale, gradient_sums &sums)
    {
        const wni_task &task = run.task;
        const accumulators targets = load_targets(task, rows_of_lane(stored));
        accumulators outputs = base::forward(
            x, at, base::kept_derivatives(),
            [&](int l, const operand<Format> &a, int strips) {
                if (l > 0 || !plan.reloads_inputs)
                    base::store(base::inputs_of(l), a, strips);
            },
            [&] {
                prefetch_row<WNI_CHAIN_WIDTH>(task.inputs, task.layers[0].inputs, next);
                prefetch_row<WNI_CHAIN_OUTPUTS>(task.targets, task.target_width, next);
            });
        take_loss(task, outputs, targets, rows_of_lane(stored), scale, metrics);
        if (!base::is_bare())
            base::template multiply_by_derivatives<1>(outputs, last);

        operand<Format> deltas = base::last_layer(outputs, sums);
        base::hidden_layers(deltas, sums);
        x = base::first_layer(deltas, sums, rows_of_lane(stored), rows_of_lane(next));
    }

    /* Adds up the sums of the block's groups, and sends them. */
    __device__ __forceinline__ void send_gradients(const gradient_sums &sums)
    {
        float4 *passed = reinterpret_cast<float4 *>(shared_bytes + plan.first_group);
        const bool both = plan.groups > 1;
        base::store_last_biases(sums.last_bias);
        const bool refuse = __syncthreads_or(metrics.diverged);
        blocks.phase ^= 1;
        if (both && group == 1)
            base::drain(sums, [&](int i, float4 sum) { passed[i] = sum; });
        for (int i = 4 * base::thread; group == 0 && i < run.plan.parameters - plan.weights;
             i += 4 * GROUP_THREADS)
            blocks.send_partial((plan.weights + i) / 4, base::drain_biases(i), refuse);
        __syncthreads();
        if (group == 0)
            base::drain(sums, [&](int i, float4 sum) {
                blocks.send_partial(i, both ? sum + passed[i] : sum, refuse);
            });
    }

    __device__ void prepare_shared_memory() const
    {
        for (int i = plan.bias_sums + 16 * threadIdx.x; i < plan.ones; i += 16 * WNI_CHAIN_THREADS)
            *reinterpret_cast<float4 *>(shared_bytes + i) = {};
        if (4 * threadIdx.x < plan.first_group - plan.ones)
            reinterpret_cast<unsigned *>(shared_bytes + plan.ones)[threadIdx.x] = pack_bf16(1, 1);
    }

    __device__ __forceinline__ void train()
    {
        const int steps = run.progress->steps, tiles = run.plan.listed_rows / TILE_ROWS;
        const int workers = plan.groups * gridDim.x;
        float *const scratch = reinterpret_cast<float *>(shared_bytes); /* between two steps */
        prepare_shared_memory();
        if (worker < workers)
            base::clear_spilled_sums();

        int step = 0, stored = worker < min(workers, tiles) ? look_up(worker) : -1;
        accumulators x = load_inputs<MOST_STRIPS>(run.task.inputs, run.task.layers[0].inputs,
                                                  rows_of_lane(stored));
        /* As after any step, so that it makes no difference where a launch ends. */
        base::load_packed([](float4 w) { return without_phase(w); });
        while (true) {
            const float scale = run.steps[step].loss_scale;
            gradient_sums sums = {};
#pragma unroll 1
            for (int tile = worker; worker < workers && tile < tiles; tile += workers) {
                int ahead = tile + workers < tiles ? tile + workers : tiles + worker;
                int next = ahead < (steps - step) * tiles ? look_up(step * tiles + ahead) : -1;
                learn_tile(x, stored, next, {step, tile * TILE_ROWS + upper_row(), 0}, scale, sums);
                stored = next;
            }
            const wni_step_sizes sizes = run.steps[step].sizes;
            send_gradients(sums);
            if (!blocks.template update_slice<14>(slice_of(run.plan, blockIdx.x), sizes, scratch) ||
                ++step == steps)
                break;
            base::load_parameters([&](auto &into, int count, int first) {
                metrics.diverged |=
                    !blocks.receive(into, count, blocks.buffer(gridDim.x) + first, GROUP_THREADS);
            });
            barrier_for_racecheck();
        }
        if (grid_thread() == 0) { /* every block has read the phase, since it has sent partials */
            run.progress->phase = blocks.phase;
            run.progress->diverged = step < steps;
        }
        report(run, blockIdx.x, metrics, step, scratch);
    }
};

struct chain_launch {
    wni_onchip_run run;
    wni_state *state;
};

template <class Format, bool USUAL>
static __global__ void __launch_bounds__(WNI_CHAIN_THREADS, 1)
    train_in_chains(const __grid_constant__ chain_launch launch)
{
    if constexpr (!Format::COMPILED)
        __trap();
    else if (launch.run.progress->steps)
        chain_trainer<Format, USUAL>{{{launch.run}},
                                     {launch.run, launch.state, int(blockIdx.x), int(gridDim.x)}}
            .train();
}

/* ---- Prediction keeps nothing, so shared memory holds only the parameters. ---- */

template <class Format, bool USUAL>
static __device__ __forceinline__ void predict(const wni_onchip_run &run, float *outputs)
{
    const chain<Format, USUAL> layers = {run};
    const int64_t count = run.validation.count;
    const int width = run.task.outputs, unit = 4 * layers.quarter;
    const int features = run.task.layers[0].inputs;
    const int64_t start = (blockIdx.x * GROUPS + layers.group) * TILE_ROWS,
                  stride = gridDim.x * GROUPS * TILE_ROWS;
    auto prefetch_tile = [&](int64_t top) {
        int64_t row = min(top + 16 * warp_in_group() + threadIdx.x % 16, count - 1);
        prefetch_row<WNI_CHAIN_WIDTH>(run.validation.inputs, features, row);
    };
    prefetch_tile(start);
    pdl_wait_and_trigger();
    layers.load_packed([](float4 w) { return w; });
    for (int64_t top = start; top < count; top += stride) {
        const int64_t upper = top + upper_row(), lower = upper + 8;
        accumulators x = load_inputs<MOST_STRIPS>(
            run.validation.inputs, features,
            {upper < count ? int(upper) : -1, lower < count ? int(lower) : -1});
        if (top + stride < count)
            prefetch_tile(top + stride);
        accumulators y = layers.forward(
            x, {}, nullptr, [](int, const operand<Format> &, int) {}, [] {});
        store_float4(outputs + upper * width + unit, upper < count ? width - unit : 0, false,
                     get_units(y, 0, false));
        store_float4(outputs + lower * width + unit, lower < count ? width - unit : 0, false,
                     get_units(y, 0, true));
    }
}

template <class Format, bool USUAL>
static __global__ void __launch_bounds__(WNI_CHAIN_THREADS, 2)
    predict_in_chains(const __grid_constant__ wni_onchip_prediction p)
{
    if constexpr (!Format::COMPILED)
        __trap();
    else
        predict<Format, USUAL>(p.run, p.outputs);
}

/* ---- Launchers ---- */

/* The version of a kernel that a plan asks for. */
#define FOR_FORMAT(kernel, plan, Format)                                                           \
    ((plan).usual ? kernel<Format, true> : kernel<Format, false>)
#define FOR_PLAN(kernel, plan)                                                                     \
    ((plan).format == WNI_CHAIN_BF16     ? FOR_FORMAT(kernel, plan, bf16_format<1>)                \
     : (plan).format == WNI_CHAIN_BF16X3 ? FOR_FORMAT(kernel, plan, bf16_format<3>)                \
                                         : FOR_FORMAT(kernel, plan, tf32_format))

WNI_LAUNCHER(wni_onchip_chain_cuda)
{
    auto &run = *static_cast<const wni_onchip_run *>(arguments);
    auto kernel = FOR_PLAN(train_in_chains, run.plan.chains);
    allow_all_shared_memory(kernel);
    launch_cooperative(kernel, run.plan.blocks, WNI_CHAIN_THREADS, run.plan.shared_bytes, machine,
                       chain_launch{run, machine->state});
}

WNI_LAUNCHER(wni_onchip_predict_cuda)
{
    auto &p = *static_cast<const wni_onchip_prediction *>(arguments);
    auto kernel = FOR_PLAN(predict_in_chains, p.run.plan.chains);
    allow_all_shared_memory(kernel);
    launch_dependent(kernel, p.run.plan.blocks, WNI_CHAIN_THREADS, p.run.plan.shared_bytes, p,
                     machine);
}
