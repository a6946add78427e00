/* The persistent kernel for batches of up to eight rows. There, passing the weights between blocks
 * would cost far more than the arithmetic, so they stay where they are, and each layer is sharded
 * by its outputs, as in tensor parallelism.
 *
 * A shard is eight outputs with all their weights. One block, of a single warp group, owns it for
 * the forward pass, the backward pass and the update. Going forward it publishes its activations
 * (see exchange.cuh). Going back it publishes its partial sum of the gradient by every input, and
 * the owners of those inputs add the partial sums up.
 *
 * There are no tiles or tensor cores here. A float4 is four neighbours in a row, and thread j takes
 * float4 j of each row of the inputs and of the weights. */
#include "engines/persistent/dropout.cuh"
#include "engines/persistent/fused_loss.cuh"
#include "engines/persistent/shard.cuh"

namespace
{

/* Reads a thread's float4 of each row of step t's batch. That is staged in tiles, where two
 * fragments side by side hold the float4s of two rows. */
template <int ROWS>
__device__ void read_inputs(const wni_persistent_plan &plan, int t, bool inside, float4 (&x)[ROWS])
{
    const Fragment *tile =
        in_scratch(plan, tile_offset(plan.inputs, 0, threadIdx.x / 4) + t * plan.inputs_size);
    unsigned to_next = t + 1 < plan.steps ? plan.inputs_size : 0;
#pragma unroll
    for (unsigned row = 0; row < ROWS; row += 2) {
        unsigned index = index_in_tile({row / 2, 2 * threadIdx.x});
        Fragment left = {}, right = {};
        if (inside && plan.task.pixels) {
            uint2 both = reinterpret_cast<const uint2 *>(tile)[index / 2];
            prefetch_to_l2(reinterpret_cast<const uint2 *>(tile + to_next) + index / 2);
            left = unpack_pixels(both.x) * plan.pixel_scale;
            right = unpack_pixels(both.y) * plan.pixel_scale;
        } else if (inside) {
            prefetch_to_l2(tile + to_next + index);
            left = tile[index], right = tile[index + 1];
        }
        x[row] = float4{left.x, left.y, right.x, right.y};
        if (ROWS > 1)
            x[(row + 1) % ROWS] = float4{left.z, left.w, right.z, right.w};
    }
}

/* For the first layer, `x` already holds the inputs. Like the functions below, this returns false
 * if the block must stop. */
template <int ROWS>
__device__ bool forward(ThreadContext &me, Shard &shard, float (&sums)[WNI_GROUP_WARPS][MAX_SUMS],
                        float4 (&x)[ROWS])
{
    const wni_task_layer &layer = me.plan.task.layers[shard.layer];
    bool inside = threadIdx.x < shard.row_size;
    float4 weights[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++)
        weights[i] = inside ? shard.weights[0][i * shard.row_size + threadIdx.x] : float4{};
    /* The sum that this thread will finish, if it is among the first 8 * ROWS. */
    unsigned row = threadIdx.x / OUTPUTS, column = shard.number * OUTPUTS + threadIdx.x % OUTPUTS;
    float mask = column < layer.outputs; /* keeps the padding columns zero */
    if (layer.dropout > 0 && row < ROWS) {
        Fragment f = dropout_mask(me.plan, me.device_state, me.t, layer.draws_before, layer.outputs,
                                  layer.dropout, {row / 2, column / 2});
        mask *= row % 2 ? (column % 2 ? f.w : f.z) : (column % 2 ? f.y : f.x);
    }
    unsigned to = precomputed(tile_offset(shard.activations, row, column / 4) + me.buffer);
    auto activation =
        static_cast<wn_activation>(precomputed(static_cast<unsigned>(layer.activation)));
    if (warp_uniform(shard.layer) > 0)
        me.receive(x, inside ? ROWS : 0, shard.activations_below.start + threadIdx.x,
                   shard.row_size);

    float mine[ROWS], sum;
    for (int r = 0; r < ROWS; r++) {
        float dots[OUTPUTS];
        for (int i = 0; i < OUTPUTS; i++)
            dots[i] = weights[i].x * x[r].x + weights[i].y * x[r].y + weights[i].z * x[r].z +
                      weights[i].w * x[r].w;
        mine[r] = sum_eight(dots, me.lane);
    }
    if (!sum_warps(me, sums, mine, sum))
        return false;
    if (warp_uniform(threadIdx.x) >= ROWS * OUTPUTS) /* the whole warp has no sum */
        return true;
    sum += shard.biases[0][threadIdx.x % OUTPUTS];
    float value = wni_activation_value(activation, sum), y = value * mask;
    float4 four = {y, __shfl_down_sync(ALL_LANES, y, 1), __shfl_down_sync(ALL_LANES, y, 2),
                   __shfl_down_sync(ALL_LANES, y, 3)};
    if (row < ROWS && column % 4 == 0)
        me.publish(in_scratch(me.plan, to), four);
    shard.derivatives[threadIdx.x] = wni_activation_derivative(activation, sum, value) * mask;
    return true;
}

/* This and the next leave the shard's deltas in shared memory. Every shard of the last layer
 * computes the whole loss, so all of them stop if it is not finite. */
template <int ROWS>
__device__ bool deltas_from_loss(ThreadContext &me, const Shard &shard, SharedLayout &layout)
{
    wni_scratch_matrix activations = shard.activations;
    int log_threads = 32 - __clz(activations.row_stride - 1); /* that share a row */
    int own = threadIdx.x & ((1 << log_threads) - 1);         /* float4 of the row */
    for (int first = 0; first < ROWS; first += GROUP_THREADS >> log_threads) {
        int row = first + (threadIdx.x >> log_threads);
        FusedLoss<1, 4, 1> loss(me, row, 1 << log_threads);
        loss.expand_labels(me);
        float4 outputs[1];
        me.receive(outputs, row < ROWS && own < activations.row_stride,
                   tile_offset(activations, row, own), 0);
        for (int i = 0; i < 4; i++)
            loss.set_received_output(0, i, (&outputs->x)[i]);
        auto put = [&](int, int i, float gradient) {
            if (int at = row * OUTPUTS + own % 2 * 4 + i; row < ROWS && own / 2 == shard.number)
                layout.deltas[at] = gradient * shard.derivatives[at];
        };
        if (me.sync_group_or(me.fault) || !loss.compute(me, put))
            return false;
        if (warp_uniform(shard.number) == 0)
            loss.store_metrics(me);
    }
    return true;
}

/* Threads 2 j and 2 j + 1 receive the eight partial sums a row that shard j above has sent. */
template <int ROWS>
__device__ bool deltas_from_above(ThreadContext &me, const Shard &shard, SharedLayout &layout,
                                  int sum_buffer)
{
    wni_scratch_matrix deltas = shard.deltas;
    float4 partials[ROWS];
    me.receive(partials, threadIdx.x < deltas.column_stride ? ROWS : 0,
               tile_offset(deltas, 0, shard.number) + threadIdx.x, deltas.row_stride);
    float mine[ROWS], sum;
    for (int r = 0; r < ROWS; r++) {
        float4 even = me.lane % 2 ? float4{} : partials[r],
               odd = me.lane % 2 ? partials[r] : float4{};
        float values[OUTPUTS] = {even.x, even.y, even.z, even.w, odd.x, odd.y, odd.z, odd.w};
        mine[r] = sum_eight(values, me.lane);
    }
    if (!sum_warps(me, layout.warp_sums[sum_buffer], mine, sum))
        return false;
    if (threadIdx.x < ROWS * OUTPUTS)
        layout.deltas[threadIdx.x] = sum * shard.derivatives[threadIdx.x];
    me.sync_group();
    return true;
}

/* Publishes the partial sums for the layer below, and updates the shard while those are on their
 * way. For the first layer, it leaves the next step's inputs in `x`. */
template <int ROWS, bool ADAMW>
__device__ bool backward(ThreadContext &me, Shard &shard, SharedLayout &layout, int sum_buffer,
                         float4 (&x)[ROWS])
{
    const wni_persistent_plan &plan = me.plan;
    wni_update_rule rule = plan.task.rule;
    rule.adamw = ADAMW; /* now known to the compiler */
    int row_size = shard.row_size, layer = warp_uniform(shard.layer);
    bool inside = threadIdx.x < row_size;
    bool has_first = wni_moment_count(&rule) > 0;
    float4 *values = shard.weights[0] + threadIdx.x, *firsts = shard.weights[1] + threadIdx.x,
           *seconds = shard.weights[2] + threadIdx.x;
    ParameterState weights[OUTPUTS] = {};
    for (int i = 0; i < OUTPUTS && inside; i++)
        weights[i] = {values[i * row_size], has_first ? firsts[i * row_size] : float4{},
                      ADAMW ? seconds[i * row_size] : float4{}};
    wni_step_sizes sizes = in_scratch<wni_step_scalars>(plan, plan.step_scalars)[me.t].sizes;
    float4 inputs[ROWS];
    if (layer == 0) {
        read_inputs(plan, me.t, inside, inputs);
        read_inputs(plan, min(me.t + 1, plan.steps - 1), inside, x);
    }
    for (int r = 0; r < ROWS && layer > 0; r++) {
        /* This thread has received these going forward, so they cannot be stale. */
        const float4 *from = me.in_buffer(tile_offset(shard.activations_below, r, threadIdx.x));
        inputs[r] = inside ? load_relaxed(from) : float4{};
        x[r] = {}; /* frees its registers */
    }
    unsigned to = precomputed(tile_offset(shard.deltas_below, 0, threadIdx.x / 2) +
                              2 * shard.number + threadIdx.x % 2 + me.buffer);

    if (!(layer == plan.task.layer_count - 1
              ? deltas_from_loss<ROWS>(me, shard, layout)
              : deltas_from_above<ROWS>(me, shard, layout, sum_buffer)))
        return false;

    float4 grads[OUTPUTS] = {};
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        float4 partial = {}, input = without_phase(inputs[r]);
        for (int i = 0; i < OUTPUTS; i++) {
            partial = partial + weights[i].values * layout.deltas[r * OUTPUTS + i];
            grads[i] = grads[i] + input * layout.deltas[r * OUTPUTS + i];
        }
        if (inside && layer > 0)
            me.publish(in_scratch(plan, to + r * shard.deltas_below.row_stride), partial);
    }
    /* The biases go to the last threads, which are the likeliest to have no weights. */
    if (int i = threadIdx.x - (GROUP_THREADS - OUTPUTS); i >= 0) {
        float grad = 0;
        for (int r = 0; r < ROWS; r++)
            grad += layout.deltas[r * OUTPUTS + i];
        float first = has_first ? shard.biases[1][i] : 0;
        shard.biases[0][i] =
            wni_update(&rule, sizes, shard.biases[0][i], grad, &first, &shard.biases[2][i]);
        shard.biases[1][i] = first;
    }
    for (int i = 0; i < OUTPUTS && inside; i++) {
        weights[i].update(rule, sizes, grads[i]);
        values[i * row_size] = weights[i].values;
        if (has_first)
            firsts[i * row_size] = weights[i].first;
        if (ADAMW)
            seconds[i * row_size] = weights[i].second;
    }
    return true;
}

template <int ROWS, bool ADAMW>
__device__ void run_steps(const wni_persistent_plan &plan, wni_state *state, float4 *shared)
{
    SharedLayout &layout = *reinterpret_cast<SharedLayout *>(shared);
    Shard *shards = reinterpret_cast<Shard *>(&layout + 1);
    int count = 0;
    if (threadIdx.x == 0 && in_scratch<Progress>(plan, plan.progress)->to_do)
        count =
            list_shards(plan, shards, reinterpret_cast<float4 *>(shards + plan.task.layer_count),
                        shared + plan.shared_size);
    /* Broadcasts thread 0's count, which is at most 32: that many lanes of its warp vote. */
    count = warp_uniform(__syncthreads_count(threadIdx.x < warp_uniform(count)));
    if (count == 0)
        return;
    for (int i = 0; i < count; i++)
        move_shard(plan.task, shards[i], false);
    __syncthreads();

    WarpContext context = {0, static_cast<uint16_t>(threadIdx.x / WARP), 0, 0};
    ThreadContext me = {plan, state, shared, &context};
    float4 x[ROWS];
    read_inputs(plan, 0, shards->layer == 0 && threadIdx.x < shards->row_size, x);
    for (bool go_on = true; go_on && me.t < plan.steps;) {
        for (int i = 0; go_on && i < count; i++)
            go_on = forward(me, shards[i], layout.warp_sums[i % 2], x);
        for (int i = count - 1; go_on && i >= 0; i--)
            go_on = backward<ROWS, ADAMW>(me, shards[i], layout, (i + 1) % 2, x);
        if (go_on)
            me.next_step();
    }
    me.report_fault();
    __syncthreads();
    for (int i = 0; i < count; i++)
        move_shard(plan.task, shards[i], true);
}

template <int ROWS, bool ADAMW>
__global__ void __launch_bounds__(GROUP_THREADS, 1)
    train_in_shards(const __grid_constant__ wni_persistent_plan plan, wni_state *state)
{
    extern __shared__ float4 shared[];
    if constexpr (COMPILED_WITH_MMA)
        run_steps<ROWS, ADAMW>(plan, state, shared);
    else
        __trap();
}

template <bool ADAMW>
auto kernel_for(int rows)
{
    return rows == 1   ? train_in_shards<1, ADAMW>
           : rows == 2 ? train_in_shards<2, ADAMW>
           : rows == 4 ? train_in_shards<4, ADAMW>
                       : train_in_shards<8, ADAMW>;
}

} // namespace

WNI_LAUNCHER(wni_persistent_shards_cuda)
{
    auto &plan = *static_cast<const wni_persistent_plan *>(arguments);
    auto kernel = (plan.task.rule.adamw ? kernel_for<true> : kernel_for<false>)(plan.sharded_rows);
    launch_persistent(kernel, GROUP_THREADS, plan, machine);
}
