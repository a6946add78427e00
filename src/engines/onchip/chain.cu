/* Training and prediction of a narrow network on a large batch. Every block has all weights in
 * shared memory, and its two warp groups each take tiles of 64 rows. They never wait for each
 * other, so one uses the tensor cores while the other converts and stores.
 *
 * A tile goes forward through the layers in registers (chain_forward.cuh), and comes back the same
 * way. But a weight's gradient is a sum over the rows of all four warps, so each layer's inputs
 * are also stored in shared memory, and on the way back its deltas (the loss's derivatives by its
 * sums) replace the next layer's inputs. A group sums these gradients over its tiles, and the grid
 * ends the step with an all-reduce (all_reduce.cuh). */
#include "engines/onchip/all_reduce.cuh"
#include "engines/onchip/chain_forward.cuh"

enum layer_place { FIRST, BETWEEN, LAST };

template <int PARTS>
struct chain_trainer : chain<PARTS> {
    using base = chain<PARTS>;
    using base::floats_at, base::last, base::quarter, base::row, base::run, base::thread;

    /* A layer's inputs have one more panel, whose first column is all ones. The matmul that gives
     * the weights' gradients then gives the biases' too. */
    using stored_inputs = matrix<WIDTH, WIDTH + 8>;
    using last_deltas = matrix<WIDTH, WNI_CHAIN_OUTPUTS>;

    const int group = __shfl_sync(ALL_LANES, threadIdx.x / GROUP_THREADS, 0);
    const int worker = group * gridDim.x + blockIdx.x, workers = run.plan.groups * gridDim.x;
    const int layer_bytes = PARTS * stored_inputs::PART_BYTES;
    char *const own = shared_bytes + 4 * run.plan.hidden +
                      group * (PARTS * last_deltas::PART_BYTES + (last + 1) * layer_bytes);
    float *const running = run.plan.gradients
                               ? floats_at(run.plan.gradients + group * run.plan.parameters)
                               : run.partials + worker * run.plan.parameters;
    const int first_panels = run.plan.layers[0].stride / 8;
    /* This lane's first running sums, of the first layer and of the second. */
    float4 *const first_sums =
        &float4_at(running) + thread / WARP * first_panels * WARP + thread % WARP;
    float4 *const later_sums = &float4_at(running + run.plan.layers[1].start) +
                               thread / WARP * (PANELS + 1) * WARP + thread % WARP;
    float4 *const kept =
        &float4_at(run.derivatives) + worker * (last + 1) * PANELS * GROUP_THREADS + thread;
    metric_sums sums;

    __device__ stored_inputs inputs_of(int l) const
    {
        return {own + PARTS * last_deltas::PART_BYTES + l * layer_bytes};
    }

    __device__ void group_barrier() const
    {
        named_barrier(1 + group, GROUP_THREADS);
    }

    /* ---- The loss. Two lanes take a row, which passes through shared memory to reach them. ----
     */

    __device__ float *outputs_of(int r) const
    {
        return floats_at(run.plan.outputs + (group * WIDTH + r) * WNI_CHAIN_ROW);
    }

    __device__ uint32_t *targets(int r) const
    {
        return reinterpret_cast<uint32_t *>(floats_at(run.plan.targets)) +
               (group * WIDTH + r) * (run.task.target_width | 1);
    }

    /* Turns the outputs into the loss's derivatives by them. Those that are padding stay zeros. */
    __device__ __forceinline__ void loss(accumulators<2> &c, bool real, float scale)
    {
        float4 &upper = float4_at(outputs_of(row) + 4 * quarter);
        float4 &lower = float4_at(outputs_of(row + 8) + 4 * quarter);
        float *outputs = outputs_of(thread / 2);
        upper = get_units(c, 0, false);
        lower = get_units(c, 0, true);
        await_async_copies();
        __syncwarp();
        loss_of_row<2>(run.task.loss, outputs, run.task.outputs, targets(thread / 2), real, sums,
                       [&](int o, float derivative) { outputs[o] = derivative * scale; });
        __syncwarp();
        set_units(c, 0, upper, lower);
    }

    /* The same for the squared error, which is simple enough to stay in the lanes that have the
     * outputs. `real` has a bit for each lane of the warp, as they took the rows. */
    __device__ __forceinline__ void squared_error(accumulators<2> &c, unsigned real, float scale)
    {
        await_async_copies();
        __syncwarp();
        const wni_loss_rule rule = {WN_MSE};
        float4 derivatives[2];
        float loss = 0;
        int count = 0;
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            int r = row + 8 * lower,
                left = real >> (r % 16 * 2) & 1 ? run.task.outputs - 4 * quarter : 0;
            const float *own = reinterpret_cast<float *>(targets(r)) + 4 * quarter;
            auto term = [&](float output, int i) {
                wni_term t = wni_number_term(&rule, output, i < left ? own[i] : output);
                loss += i < left ? t.loss : 0;
                return i < left ? t.derivative * scale : 0;
            };
            float4 y = get_units(c, 0, lower);
            derivatives[lower] = {term(y.x, 0), term(y.y, 1), term(y.z, 2), term(y.w, 3)};
            count += max(0, min(4, left));
        }
        sums.add(loss, count, false);
        set_units(c, 0, derivatives[0], derivatives[1]);
    }

    /* ---- Backward ---- */

    template <int COUNT>
    __device__ void multiply_by_derivatives(accumulators<COUNT> &c, int l) const
    {
        const float4 *derivatives = base::derivatives_of(kept, l);
#pragma unroll
        for (int k = 0; k < COUNT / 2; k++)
            set_units(c, k, get_units(c, k, false) * derivatives[2 * k * GROUP_THREADS],
                      get_units(c, k, true) * derivatives[(2 * k + 1) * GROUP_THREADS]);
    }

    /* The deltas of hidden layer l, from the gradient of its values. ReLU's derivative is 1 where
     * the stored value is not zero. */
    __device__ __forceinline__ fragments<PARTS, STEPS> deltas_of(accumulators<PANELS> c,
                                                                 int l) const
    {
        if (__builtin_expect(!run.plan.relu, false)) {
            multiply_by_derivatives(c, l);
            return split<PARTS>(c);
        }
        fragments<PARTS, STEPS> a = split<PARTS>(c);
#pragma unroll
        for (int k = 0; k < STEPS; k++) {
            uint4 y = inputs_of(l + 1).load(0, k);
            y = {nonzero_halves(y.x), nonzero_halves(y.y), nonzero_halves(y.z),
                 nonzero_halves(y.w)};
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                uint4 &x = a.at[part][k];
                x = {x.x & y.x, x.y & y.y, x.z & y.z, x.w & y.w};
            }
        }
        return a;
    }

    /* Calls f(j, place in the running sums) for each of the lane's gradients of layer l that is
     * not padding. The last fragment has the biases'. */
    template <layer_place PLACE, class Function>
    __device__ __forceinline__ void each_gradient(int l, Function f) const
    {
        float4 *sums_of_layer =
            PLACE == FIRST ? first_sums : later_sums + (l - 1) * (PANELS + 1) * GROUP_THREADS;
#pragma unroll
        for (int panel = 0; panel <= PANELS; panel++)
            if (PLACE == FIRST ? panel < 3 || panel < first_panels
                               : PLACE == BETWEEN || thread < WARP)
                f(panel ? panel - 1 : PANELS, sums_of_layer[panel * WARP]);
    }

    /* Takes layer l's deltas, stores them in `place`, and adds up the layer's gradients. Unless it
     * is the first, returns the deltas of the layer before. The tensor cores compute
     * deltas x weights first, so that the lanes can work on that during deltas' x inputs.
     *
     * At bfloat16 they go on from the running sums. At float32 their truncation would add up. */
    template <layer_place PLACE, int DEPTH, class Place, class Meanwhile>
    __device__ __forceinline__ fragments<PARTS, STEPS>
    backward(const fragments<PARTS, DEPTH> &deltas, Place place, int l, bool first_tile,
             Meanwhile meanwhile) const
    {
        using Weights = matrix<PLACE == LAST ? WNI_CHAIN_OUTPUTS : WIDTH, WIDTH>;
        accumulators<PANELS> c;
        accumulators<PANELS + 1> gradients, earlier; /* what is padding is left as it is */
        fragments<PARTS, STEPS> before = {};
        auto load_earlier = [&] {
            if (__builtin_expect(first_tile, false))
                earlier = {};
            else
                each_gradient<PLACE>(l, [&](int j, float4 &sum) { earlier.at[j] = sum; });
        };
        if (PARTS == 1)
            load_earlier();
        if constexpr (PLACE != FIRST)
            group_start<PARTS, DEPTH>(
                c, false, [&](int part, int k) { return deltas.at[part][k]; },
                [&](int part, int k) {
                    return Weights{base::weights(l)}.template step<true>(part, k);
                });
        place.store(deltas);
        fence_for_group_mma();
        group_barrier();
        if (PARTS == 1)
            gradients = earlier;
        /* The last layer's deltas are narrower than the 64 columns that this reads. What lies
         * behind them gives rows of the result that each_gradient leaves out. */
        group_start<PARTS, STEPS>(
            gradients, PARTS == 1,
            [&](int part, int k) { return place.template step<true>(part, k); },
            [&](int part, int k) { return inputs_of(l).template step<true>(part, k); });
        /* Loads from global memory come after the fence, which would wait for them. */
        if (PARTS > 1)
            load_earlier();
        meanwhile();
        if constexpr (PLACE != FIRST) {
            group_wait<1>(c);
            before = deltas_of(c, l - 1);
        }
        group_wait<0>(gradients);
        each_gradient<PLACE>(l, [&](int j, float4 &sum) {
            sum = PARTS == 1 ? gradients.at[j] : earlier.at[j] + gradients.at[j];
        });
        group_barrier(); /* all warps have read these inputs, which the next deltas overwrite */
        return before;
    }

    /* ---- A tile, a step and a launch ---- */

    /* Starts to load a tile, given where its row thread / 2 is stored. */
    __device__ __forceinline__ raw_inputs load_tile(int stored) const
    {
        const int width = run.task.target_width;
        const uint32_t *from = run.task.targets + int64_t{stored} * width;
#pragma unroll
        for (int i = 0; i < WNI_CHAIN_OUTPUTS; i += 2)
            if (int own = i + thread % 2; stored >= 0 && own < width)
                __pipeline_memcpy_async(targets(thread / 2) + own, from + own, 4);
        int upper = __shfl_sync(ALL_LANES, stored, thread % WARP / 4 * 2);
        int lower = __shfl_sync(ALL_LANES, stored, thread % WARP / 4 * 2 + 16);
        return base::load_inputs(run.task.inputs, upper, lower);
    }

    /* Replaces `x` with the inputs of the group's next tile, whose loads it leaves in flight. */
    __device__ __forceinline__ void learn_tile(raw_inputs &x, int step, int first, float scale,
                                               int64_t stored, int64_t next)
    {
        const wni_task &task = run.task;
        accumulators<2> outputs =
            base::forward(x, {step, first + row, 0}, kept,
                          [&](int l, const fragments<PARTS, STEPS> &a) { inputs_of(l).store(a); });
        if (int features = task.layers[0].inputs; next >= 0) {
            prefetch_to_l2(static_cast<const float *>(task.inputs) + next * features +
                           thread % 2 * (features - 1));
            prefetch_to_l2(task.targets + next * task.target_width);
        }

        if (task.loss.kind == WN_MSE)
            squared_error(outputs, __ballot_sync(ALL_LANES, stored >= 0), scale);
        else
            loss(outputs, stored >= 0, scale);
        if (__builtin_expect(!run.plan.bare, false))
            multiply_by_derivatives(outputs, last);
        const bool first_tile = first == worker * WIDTH;
        fragments<PARTS, STEPS> deltas =
            backward<LAST>(split<PARTS>(outputs), last_deltas{own}, last, first_tile, [] {});
#pragma unroll 1
        for (int l = last - 1; l > 0; l--)
            deltas = backward<BETWEEN>(deltas, inputs_of(l + 1), l, first_tile, [] {});
        backward<FIRST>(deltas, inputs_of(1), 0, first_tile, [&] { x = load_tile(next); });
    }

    /* Leaves the step's partial gradients in global memory, and returns how many there are. */
    __device__ int publish_gradients(int tiles) const
    {
        if (!run.plan.gradients)
            return min(tiles, workers);
        const int parameters = run.plan.parameters;
        __syncthreads();
        for (int i = 4 * threadIdx.x; i < parameters; i += 4 * WNI_CHAIN_THREADS) {
            float *sums_of_groups = floats_at(run.plan.gradients + i);
            float4_at(run.partials + blockIdx.x * parameters + i) =
                float4_at(sums_of_groups) +
                (run.plan.groups > 1 ? float4_at(sums_of_groups + parameters) : float4{});
        }
        return gridDim.x;
    }

    __device__ __forceinline__ void train()
    {
        const wni_onchip_rows rows = {nullptr, nullptr, run.rows, run.progress->listed.count,
                                      false};
        const int steps = run.progress->steps, tiles = run.plan.listed_rows / WIDTH;
        const bool takes_rows = group < run.plan.groups;
        base::clear_shared_memory();
        for (int l = 0; takes_rows && quarter == 0 && l <= last; l++)
            inputs_of(l).pair(0, PANELS, row) = inputs_of(l).pair(0, PANELS, row + 8) =
                pack_bf16(1, 0);

        int step = 0, stored = stored_row(rows, worker * WIDTH + thread / 2);
        raw_inputs x = load_tile(takes_rows ? stored : -1);
        for (; step < steps; step++) {
            const wni_onchip_step sizes = run.steps[step];
            base::load_parameters();
#pragma unroll 1
            for (int tile = worker; takes_rows && tile < tiles; tile += workers) {
                int ahead = tile + workers < tiles ? tile + workers : tiles + worker;
                int next = stored_row(rows, (step * tiles + ahead) * WIDTH + thread / 2);
                learn_tile(x, step, tile * WIDTH, sizes.loss_scale, stored, next);
                stored = next;
            }
            if (!all_reduce_and_update(run, publish_gradients(tiles), sizes.sizes, sums.diverged,
                                       &float4_at(floats_at(run.plan.outputs))))
                break;
        }
        await_async_copies();
        report(run, blockIdx.x, sums, step, floats_at(run.plan.outputs));
    }
};

template <int PARTS>
static __global__ void __launch_bounds__(WNI_CHAIN_THREADS, 1)
    train_in_chains(const __grid_constant__ wni_onchip_run run)
{
    if constexpr (!COMPILED_WITH_MMA)
        __trap();
    else if (run.progress->steps)
        chain_trainer<PARTS>{{run}}.train();
}

WNI_LAUNCHER(wni_onchip_chain_cuda)
{
    auto &run = *static_cast<const wni_onchip_run *>(arguments);
    auto kernel = run.plan.parts == 1 ? train_in_chains<1> : train_in_chains<3>;
    allow_all_shared_memory(kernel);
    launch_cooperative(kernel, run.plan.blocks, WNI_CHAIN_THREADS, run.plan.shared_bytes, run,
                       machine);
}

/* ---- Prediction keeps nothing, so shared memory holds only the weights. ---- */

template <int PARTS>
static __global__ void __launch_bounds__(WNI_CHAIN_THREADS, 2)
    predict_in_chains(const __grid_constant__ wni_onchip_prediction p)
{
    if constexpr (!COMPILED_WITH_MMA)
        __trap();
    const chain<PARTS> layers = {p.run};
    const int64_t rows = p.run.validation.count, width = p.run.task.outputs;
    pdl_wait_and_trigger();
    layers.load_parameters();
    for (int64_t tile = grid_thread() / GROUP_THREADS; tile * WIDTH < rows;
         tile += grid_threads() / GROUP_THREADS) {
        int64_t upper = tile * WIDTH + layers.row, lower = upper + 8;
        accumulators<2> outputs =
            layers.forward(layers.load_inputs(p.run.validation.inputs, upper < rows ? upper : -1,
                                              lower < rows ? lower : -1),
                           {}, nullptr, [](int, const fragments<PARTS, STEPS> &) {});
        int unit = 4 * layers.quarter;
        store_float4(p.outputs + upper * width + unit, upper < rows ? width - unit : 0, false,
                     get_units(outputs, 0, false));
        store_float4(p.outputs + lower * width + unit, lower < rows ? width - unit : 0, false,
                     get_units(outputs, 0, true));
    }
}

WNI_LAUNCHER(wni_onchip_predict_cuda)
{
    auto &p = *static_cast<const wni_onchip_prediction *>(arguments);
    auto kernel = p.run.plan.parts == 1 ? predict_in_chains<1> : predict_in_chains<3>;
    allow_all_shared_memory(kernel);
    launch_dependent(kernel, p.run.plan.blocks, WNI_CHAIN_THREADS, p.run.plan.shared_bytes, p,
                     machine);
}
