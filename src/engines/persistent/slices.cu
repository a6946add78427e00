/* The kernel that makes the steps of a very small batch. There, passing the weights between blocks
 * would cost far more than the arithmetic, so they stay where they are: a block owns a slice of a
 * layer, which is eight outputs with all their weights, for all three of its products. Going
 * forward it publishes those outputs. Going back it publishes its part of every input's gradient,
 * and the owners of those inputs add the parts up. */
#include "engines/persistent/dropout.cuh"
#include "engines/persistent/scorer.cuh"
#include "engines/persistent/slice.cuh"

namespace
{

/* A thread's word of each row of step t's inputs. A row of staged quads holds two rows. */
template <int ROWS>
__device__ void read_inputs(const wni_fused_plan &plan, int t, bool inside, Quad (&x)[ROWS])
{
    const Quad *unit =
        in_scratch(plan, unit_word(plan.inputs, 0, threadIdx.x / 4) + t * plan.input_words);
    unsigned to_next = t + 1 < plan.steps ? plan.input_words : 0;
#pragma unroll
    for (unsigned row = 0; row < ROWS; row += 2) {
        unsigned place = place_of({row / 2, 2 * threadIdx.x});
        Quad left = {}, right = {};
        if (inside && plan.pixels) {
            uint2 both = reinterpret_cast<const uint2 *>(unit)[place / 2];
            prefetch(reinterpret_cast<const uint2 *>(unit + to_next) + place / 2);
            left = unpack(both.x) * plan.pixel_scale, right = unpack(both.y) * plan.pixel_scale;
        } else if (inside) {
            prefetch(unit + to_next + place);
            left = tagged(unit[place], 0), right = tagged(unit[place + 1], 0);
        }
        x[row] = {left.x, left.y, right.x, right.y};
        if (ROWS > 1)
            x[(row + 1) % ROWS] = {left.z, left.w, right.z, right.w};
    }
}

/* `x` comes with the first layer's inputs. This and its like return false to stop the block. */
template <int ROWS>
__device__ bool forward(Worker &me, Slice &slice, float (&sums)[WNI_TEAM_WARPS][MOST_SUMS],
                        Quad (&x)[ROWS])
{
    const wni_fused_layer &layer = me.plan.layers[slice.layer];
    bool inside = threadIdx.x < slice.words;
    Quad weights[SLICE];
    for (int i = 0; i < SLICE; i++)
        weights[i] = inside ? slice.weights[0][i * slice.words + threadIdx.x] : Quad{};
    unsigned row = threadIdx.x / SLICE, column = slice.number * SLICE + threadIdx.x % SLICE;
    float mask = column < layer.outputs; /* padding stays zero */
    if (layer.dropout > 0 && row < ROWS) {
        Quad q = dropout_mask(me.plan, me.state, me.t, layer.draws_before, layer.outputs,
                              layer.dropout, {row / 2, column / 2});
        mask *= row % 2 ? (column % 2 ? q.w : q.z) : (column % 2 ? q.y : q.x);
    }
    unsigned to = ready(unit_word(layer.values, row, column / 4) + me.copy);
    auto activation = static_cast<wn_activation>(ready(static_cast<unsigned>(layer.activation)));
    if (uniform(slice.layer) > 0)
        me.get(x, inside ? ROWS : 0, (&layer)[-1].values.start + threadIdx.x, slice.words);

    float mine[ROWS], sum;
    for (int b = 0; b < ROWS; b++) {
        float dots[SLICE];
        for (int i = 0; i < SLICE; i++)
            dots[i] = weights[i].x * x[b].x + weights[i].y * x[b].y + weights[i].z * x[b].z +
                      weights[i].w * x[b].w;
        mine[b] = sum_eight(dots, me.lane);
    }
    if (!sum_warps(me, sums, mine, sum))
        return false;
    if (uniform(threadIdx.x) >= ROWS * SLICE)
        return true;
    sum += slice.biases[0][threadIdx.x % SLICE];
    float value = wni_activation_value(activation, sum), y = value * mask;
    Quad word = {y, __shfl_down_sync(ALL_LANES, y, 1), __shfl_down_sync(ALL_LANES, y, 2),
                 __shfl_down_sync(ALL_LANES, y, 3)};
    if (row < ROWS && column % 4 == 0)
        me.publish(in_scratch(me.plan, to), word);
    slice.derivatives[threadIdx.x] = wni_activation_derivative(activation, sum, value) * mask;
    return true;
}

/* These two leave the loss's derivatives by the slice's sums on the desk. Every slice of the last
 * layer works out the whole loss, so all of them stop if it is not finite. */
template <int ROWS>
__device__ bool deltas_from_loss(Worker &me, const Slice &slice, Desk &desk)
{
    const wni_exchange &values = me.plan.layers[slice.layer].values;
    int lane_bits = 32 - __clz(values.row_words - 1), word = threadIdx.x & ((1 << lane_bits) - 1);
    for (int first = 0; first < ROWS; first += TEAM >> lane_bits) {
        int row = first + (threadIdx.x >> lane_bits);
        Scorer<1, 4, 1> scorer(me, row, 1 << lane_bits);
        scorer.weigh_classes(me);
        Quad outputs[1];
        me.get(outputs, row < ROWS && word < values.row_words, unit_word(values, row, word), 0);
        for (int i = 0; i < 4; i++)
            scorer.outputs[0][i] = without_last_bit((&outputs->x)[i]);
        auto put = [&](int, int i, float delta) {
            if (int at = row * SLICE + word % 2 * 4 + i; row < ROWS && word / 2 == slice.number)
                desk.deltas[at] = delta * slice.derivatives[at];
        };
        if (me.meet_any(me.fault) || !scorer.score(me, put))
            return false;
        if (uniform(slice.number) == 0)
            scorer.report(me);
    }
    return true;
}

template <int ROWS>
__device__ bool deltas_from_above(Worker &me, const Slice &slice, Desk &desk, int turn)
{
    const wni_exchange &deltas = me.plan.layers[slice.layer].deltas;
    Quad parts[ROWS]; /* two words from each slice of the layer above */
    me.get(parts, threadIdx.x < deltas.column_words ? ROWS : 0,
           unit_word(deltas, 0, slice.number) + threadIdx.x, deltas.row_words);
    float mine[ROWS], sum;
    for (int b = 0; b < ROWS; b++) {
        Quad even = me.lane % 2 ? Quad{} : parts[b], odd = me.lane % 2 ? parts[b] : Quad{};
        float values[SLICE] = {even.x, even.y, even.z, even.w, odd.x, odd.y, odd.z, odd.w};
        mine[b] = sum_eight(values, me.lane);
    }
    if (!sum_warps(me, desk.sums[turn], mine, sum))
        return false;
    if (threadIdx.x < ROWS * SLICE)
        desk.deltas[threadIdx.x] = sum * slice.derivatives[threadIdx.x];
    me.meet();
    return true;
}

/* Also updates the slice, while what it has published is on its way. After the first layer, `x`
 * holds the next step's inputs. */
template <int ROWS, bool ADAMW>
__device__ bool backward(Worker &me, Slice &slice, Desk &desk, int turn, Quad (&x)[ROWS])
{
    const wni_fused_plan &plan = me.plan;
    wni_update_rule rule = plan.rule;
    rule.adamw = ADAMW;
    int words = slice.words, layer = uniform(slice.layer);
    bool inside = threadIdx.x < words;
    bool has_first = wni_moment_count(&rule) > 0;
    Quad *values = slice.weights[0] + threadIdx.x, *firsts = slice.weights[1] + threadIdx.x,
         *seconds = slice.weights[2] + threadIdx.x;
    Kept kept[SLICE] = {};
    for (int i = 0; i < SLICE && inside; i++)
        kept[i] = {values[i * words], has_first ? firsts[i * words] : Quad{},
                   ADAMW ? seconds[i * words] : Quad{}};
    wni_step_sizes sizes = in_scratch<wni_fused_step>(plan, plan.step_list)[me.t].sizes;
    const wni_fused_layer &below = plan.layers[max(layer - 1, 0)];
    Quad inputs[ROWS];
    if (layer == 0) {
        read_inputs(plan, me.t, inside, inputs);
        read_inputs(plan, min(me.t + 1, plan.steps - 1), inside, x);
    }
    for (int b = 0; b < ROWS && layer > 0; b++) {
        inputs[b] = inside ? load_whole(me.at(unit_word(below.values, b, threadIdx.x))) : Quad{};
        x[b] = {};
    }
    unsigned to = ready(unit_word(below.deltas, 0, threadIdx.x / 2) + 2 * slice.number +
                        threadIdx.x % 2 + me.copy);

    if (!(layer == plan.layer_count - 1 ? deltas_from_loss<ROWS>(me, slice, desk)
                                        : deltas_from_above<ROWS>(me, slice, desk, turn)))
        return false;

    Quad grads[SLICE] = {};
#pragma unroll
    for (int b = 0; b < ROWS; b++) {
        Quad part = {}, input = tagged(inputs[b], 0);
        for (int i = 0; i < SLICE; i++) {
            part = part + kept[i].values * desk.deltas[b * SLICE + i];
            grads[i] = grads[i] + input * desk.deltas[b * SLICE + i];
        }
        if (inside && layer > 0)
            me.publish(in_scratch(plan, to + b * below.deltas.row_words), part);
    }
    if (int i = threadIdx.x - (TEAM - SLICE); i >= 0) { /* the last warp has least to do */
        float grad = 0;
        for (int b = 0; b < ROWS; b++)
            grad += desk.deltas[b * SLICE + i];
        float first = has_first ? slice.biases[1][i] : 0;
        slice.biases[0][i] =
            wni_update(&rule, sizes, slice.biases[0][i], grad, &first, &slice.biases[2][i]);
        slice.biases[1][i] = first;
    }
    for (int i = 0; i < SLICE && inside; i++) {
        kept[i].update(rule, sizes, grads[i]);
        values[i * words] = kept[i].values;
        if (has_first)
            firsts[i * words] = kept[i].first;
        if (ADAMW)
            seconds[i * words] = kept[i].second;
    }
    return true;
}

template <int ROWS, bool ADAMW>
__device__ void work(const wni_fused_plan &plan, wni_state *state, Quad *shared)
{
    Desk &desk = *reinterpret_cast<Desk *>(shared);
    Slice *slices = reinterpret_cast<Slice *>(&desk + 1);
    int count = 0;
    if (threadIdx.x == 0 && in_scratch<Progress>(plan, plan.progress)->to_do)
        count = list_slices(plan, slices, reinterpret_cast<Quad *>(slices + plan.layer_count),
                            shared + WNI_SHARED_WORDS);
    count = uniform(__syncthreads_count(threadIdx.x < uniform(count))); /* tells the others */
    if (count == 0)
        return;
    for (int i = 0; i < count; i++)
        move_slice(plan, slices[i], false);
    __syncthreads();

    Seat seat = {0, static_cast<uint16_t>(threadIdx.x / WARP), 0, 0};
    Worker me = {plan, state, shared, &seat};
    Quad x[ROWS];
    read_inputs(plan, 0, slices->layer == 0 && threadIdx.x < slices->words, x);
    for (bool go_on = true; go_on && me.t < plan.steps;) {
        for (int i = 0; go_on && i < count; i++)
            go_on = forward(me, slices[i], desk.sums[i % 2], x);
        for (int i = count - 1; go_on && i >= 0; i--)
            go_on = backward<ROWS, ADAMW>(me, slices[i], desk, (i + 1) % 2, x);
        if (go_on)
            me.next_step();
    }
    me.report_fault();
    __syncthreads();
    for (int i = 0; i < count; i++)
        move_slice(plan, slices[i], true);
}

template <int ROWS, bool ADAMW>
__global__ void __launch_bounds__(TEAM, 1)
    make_sliced_steps(const __grid_constant__ wni_fused_plan plan, wni_state *state)
{
    extern __shared__ Quad shared[];
    if constexpr (FOR_HOPPER)
        work<ROWS, ADAMW>(plan, state, shared);
}

template <bool ADAMW>
auto kernel_for(int rows)
{
    return rows == 1   ? make_sliced_steps<1, ADAMW>
           : rows == 2 ? make_sliced_steps<2, ADAMW>
           : rows == 4 ? make_sliced_steps<4, ADAMW>
                       : make_sliced_steps<8, ADAMW>;
}

} // namespace

WNI_LAUNCHER(wni_fused_slices_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    launch_resident((plan.rule.adamw ? kernel_for<true> : kernel_for<false>)(plan.sliced_rows),
                    TEAM, plan, machine);
}
