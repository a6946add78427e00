/* A team owns its tiles of parameters for the whole launch. It keeps their exact values and moments
 * to itself, and publishes a copy for each step. Gradients are never stored. */
#ifndef WNI_FUSED_UPDATE_CUH
#define WNI_FUSED_UPDATE_CUH

#include "fused/product.cuh"

/* [values, then each moment][slot] */
__device__ inline Quad *state_of(const Worker &me, const Job &job)
{
    return job.resident ? me.shared + job.state : in_scratch(me.plan, job.state);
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
    for (unsigned slot = me.thread(); slot < job.owned; slot += TEAM, s = s + job.apart) {
        bool bias = slot >= job.slots;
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

__device__ inline bool run_update(Worker &me, const Job &job)
{
    Early<true> early(me, job);
    wni_pace pace = in_scratch<wni_fused_step>(me.plan, me.plan.step_list)[me.t].pace;
    unsigned next_copy = me.plan.copy_words - me.copy;
    unsigned word = ready(job.out.word + me.lane + next_copy),
             biases = ready(bias_word(me, job) + next_copy);
    multiply_tile<WNI_UPDATE>(me, job, early, nullptr);
    Shares shares = {job.shares, job.share_words};
    unsigned slots = job.slots, owned = job.owned, stride = job.out.stride;
    Quad *state = state_of(me, job) + me.thread();
    float gain = job.gain;
    if (me.meet_any(me.gave_up))
        return false;

    auto update = [&](bool adamw) {
        wni_update_rule rule = me.plan.rule;
        rule.adamw = adamw;
        bool has_first = wni_moment_count(&rule) > 0;
#pragma unroll 1
        for (unsigned slot = me.thread(); slot < owned;
             slot += TEAM, state += TEAM, word += stride) {
            bool bias = slot >= slots;
            Quad w = *state, first = has_first ? state[shares.stride] : Quad{},
                 second = adamw ? state[2 * shares.stride] : Quad{};
            Quad grad = shares.sum(me.shared + me.partials + (bias ? slot : swizzled(slot))) *
                        (bias ? 1 : gain);
            w = {wni_update(&rule, pace, w.x, grad.x, &first.x, &second.x),
                 wni_update(&rule, pace, w.y, grad.y, &first.y, &second.y),
                 wni_update(&rule, pace, w.z, grad.z, &first.z, &second.z),
                 wni_update(&rule, pace, w.w, grad.w, &first.w, &second.w)};
            store_whole(in_scratch(me.plan, bias ? biases : word), tagged(w, tag_of(me.t + 1)));
            *state = w;
            if (has_first)
                state[shares.stride] = first;
            if (adamw)
                state[2 * shares.stride] = second;
        }
    };
    me.plan.rule.adamw ? update(true) : update(false);
    return true;
}

#endif
