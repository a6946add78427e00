/* A team owns its tiles of parameters for the whole launch. It keeps their exact values and moments
 * to itself, and publishes a copy for each step. Gradients are never stored. */
#ifndef WNI_FUSED_UPDATE_CUH
#define WNI_FUSED_UPDATE_CUH

#include "engines/persistent/product.cuh"

/* [values, then each moment][slot] */
__device__ inline Quad *state_of(const Worker &me, const Job &job)
{
    return job.resident ? me.shared + job.update.state : in_scratch(me.plan, job.update.state);
}

/* Lane i of the warp that has them takes the biases of the tile's rows 2i and 2i + 1. */
__device__ inline unsigned bias_word(const Worker &me, const Job &job)
{
    return job.other + me.lane / SIDE * WNI_QUADS + place_of({me.lane, 0});
}

/* Copies a tile from the model's and the optimizer's tensors and publishes it, or copies it back.
 */
__device__ inline void move_parameters(const Worker &me, const Job &job, bool back)
{
    const wni_fused_layer &layer = me.plan.layers[job.layer];
    Quad *state = state_of(me, job);
    Spot s = job.spot + spot_at(me.lane);
    for (unsigned slot = me.thread(); slot < (job.has_biases ? job.share_words : job.update.slots);
         slot += TEAM, s = s + job.apart) {
        bool bias = slot >= job.update.slots;
        if (bias)
            s = {(job.other - layer.biases.start) / WNI_QUADS * SIDE + me.lane, 0};
        unsigned width = bias ? 1 : layer.inputs;
        for (int a = 0; a <= wni_moment_count(&me.plan.rule); a++) {
            float *tensor = (bias ? layer.bias : layer.weight).arrays[a];
            float *kept = &state[a * job.share_words + slot].x;
            for (unsigned i = 0; i < 4; i++) {
                unsigned row = 2 * s.row + i / 2, column = 2 * s.column + i % 2;
                bool inside = row < layer.outputs && column < width;
                if (!back)
                    kept[i] = inside ? tensor[row * width + column] : 0;
                else if (inside)
                    tensor[row * width + column] = kept[i];
            }
        }
        if (!back)
            me.publish(me.at(quad_word(bias ? layer.biases : layer.weights, s)), state[slot]);
    }
}

template <bool ADAMW>
__device__ __forceinline__ void finish_update(const Worker &me, const Job &job,
                                              wni_step_sizes sizes, unsigned word, Shares shares)
{
    wni_update_rule rule = me.plan.rule;
    rule.adamw = ADAMW;
    bool has_first = wni_moment_count(&rule) > 0;
    unsigned tag = wni_tag_of(&me.plan, me.t + 1), next_copy = me.plan.copy_words - me.copy;
    auto load = [&](const Quad *state) {
        return Kept{*state, has_first ? state[shares.stride] : Quad{},
                    ADAMW ? state[2 * shares.stride] : Quad{}};
    };
    auto update = [&](Kept k, Quad grad, Quad *state, unsigned to) {
        k.update(rule, sizes, grad);
        store_whole(in_scratch(me.plan, to + next_copy), tagged(k.values, tag));
        *state = k.values;
        if (has_first)
            state[shares.stride] = k.first;
        if (ADAMW)
            state[2 * shares.stride] = k.second;
    };

    unsigned slots = job.update.slots, stride = job.out.stride,
             bias_slot = slots + (me.thread() - slots) % TEAM;
    bool has_bias = job.has_biases && bias_slot < shares.stride;
    Quad *state = state_of(me, job);
    const Quad *partials = me.shared + me.seat->partials;
    float scale = job.scale;
    if (has_bias)
        update(load(state + bias_slot), shares.sum(partials + bias_slot), state + bias_slot,
               bias_word(me, job));
    state += me.thread();
    partials += swizzled(me.thread());
    if (slots <= TEAM) {
        if (me.thread() < slots)
            update(load(state), shares.sum(partials) * scale, state, word);
        return;
    }
#pragma unroll 1
    for (; slots; slots -= 2 * TEAM, state += 2 * TEAM, partials += 2 * TEAM, word += 2 * stride) {
        Kept kept[2] = {load(state), load(state + TEAM)}; /* two at once overlap their latencies */
        Quad grads[2];
        auto sum_both = [&](auto count) {
            for (int i = 0; i < 2; i++)
                grads[i] = shares.sum_of<count>(partials + i * TEAM) * scale;
        };
        shares.count == 4   ? sum_both(std::integral_constant<int, 4>())
        : shares.count == 2 ? sum_both(std::integral_constant<int, 2>())
                            : sum_both(std::integral_constant<int, 1>());
        update(kept[0], grads[0], state, word);
        update(kept[1], grads[1], state + TEAM, word + stride);
    }
}

__device__ __forceinline__ bool run_update(Worker &me, const Job &job, const Early &early)
{
    wni_step_sizes sizes = in_scratch<wni_fused_step>(me.plan, me.plan.step_list)[me.t].sizes;
    if (!uniform(job.resident)) {
        unsigned words = job.share_words * (1 + wni_moment_count(&me.plan.rule));
        for (unsigned word = 8 * me.thread(); word < words; word += 8 * TEAM)
            prefetch(in_scratch(me.plan, job.update.state + word));
    }
    multiply_tile<WNI_UPDATE>(me, job, early, 0, [] {});
    Shares shares = {job.shares, job.share_words};
    unsigned word = job.out.word + me.lane;
    if (me.meet_any(me.fault))
        return false;
    if (me.plan.rule.adamw)
        finish_update<true>(me, job, sizes, word, shares);
    else
        finish_update<false>(me, job, sizes, word, shares);
    return true;
}

#endif
