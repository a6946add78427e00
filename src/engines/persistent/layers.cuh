/* What becomes of a tile's product on the way forward and back. A thread takes a quad. */
#ifndef WNI_LAYERS_CUH
#define WNI_LAYERS_CUH

#include "engines/persistent/dropout.cuh"
#include "engines/persistent/product.cuh"

template <wn_activation F>
__device__ inline void activate(Quad x, Quad &y, Quad &derivative)
{
    y = {wni_activation_value(F, x.x), wni_activation_value(F, x.y), wni_activation_value(F, x.z),
         wni_activation_value(F, x.w)};
    derivative = {wni_activation_derivative(F, x.x, y.x), wni_activation_derivative(F, x.y, y.y),
                  wni_activation_derivative(F, x.z, y.z), wni_activation_derivative(F, x.w, y.w)};
}

__device__ inline void activate(wn_activation activation, Quad x, Quad &y, Quad &derivative)
{
    switch (activation) {
#define X(constant, name, needs_x, value, derivative_formula)                                      \
    case constant: activate<constant>(x, y, derivative); break;
        WNI_ACTIVATIONS(X)
#undef X
    }
}

/* This and its like return false when the team must stop. */
__device__ __forceinline__ bool run_forward(Worker &me, const Job &job, const Early &early)
{
    bool flipped = uniform(job.early.from_inputs);
    Spot own = transposed_if(flipped, spot_at(me.lane));
    int count = uniform(job.out.count),
        columns_left = ready(job.forward.columns_left - 2 * own.column);
    unsigned word = ready(job.out.word + place_of(own) + me.copy);
    unsigned bias_word = job.other + place_of({own.column, 0});
    Quad biases = multiply_tile<WNI_FORWARD>(me, job, early, bias_word, [] {});
    Shares shares = {job.shares, job.share_words};
    float scale = job.scale;
    bool plain_relu = job.plain_relu;
    const Quad *from = me.shared + me.seat->partials + swizzled(me.thread());
    if (me.meet_any(me.fault))
        return false;

    for (int i = 0; i < count; i++, from += TEAM) {
        if (i > 0) {
            word += job.out.stride;
            columns_left -= 2 * job.apart.column;
            biases = flipped ? me.get(me.at(bias_word += job.forward.bias_stride)) : biases;
            if (me.fault)
                break;
        }
        Quad x = transposed_if(flipped, shares.sum(from)) * scale +
                 Quad{biases.x, biases.z, biases.x, biases.z};
        float left = columns_left > 0, right = columns_left > 1;
        Quad y = {}, derivatives = {}, mask = {left, right, left, right}; /* padding stays zero */
        if (plain_relu) {
            activate<WN_RELU>(x, y, derivatives);
        } else {
            const wni_fused_layer &layer = me.plan.layers[job.layer];
            activate(layer.activation, x, y, derivatives);
            if (layer.dropout > 0)
                mask = mask *
                       dropout_mask(me.plan, me.state, me.t, layer.draws_before, layer.outputs,
                                    layer.dropout,
                                    job.spot + own + Spot{i * job.apart.row, i * job.apart.column});
        }
        me.publish(in_scratch(me.plan, word), y * mask);
        me.publish(in_scratch(me.plan, word + job.forward.to_derivatives), derivatives * mask);
    }
    return true;
}

__device__ __forceinline__ bool run_backward(Worker &me, const Job &job, const Early &early)
{
    int count = uniform(job.out.count);
    Quad derivatives = multiply_tile<WNI_BACKWARD>(me, job, early, job.other + me.lane, [] {});
    Shares shares = {job.shares, job.share_words};
    Quad *to = me.at(job.out.word + me.lane);
    const Quad *from = me.shared + me.seat->partials + swizzled(me.thread());
    if (me.meet_any(me.fault))
        return false;

    for (int i = 0; i < count; i++, from += TEAM) {
        if (i > 0) {
            to += job.out.stride;
            derivatives = me.get(me.at(job.other + i * job.out.stride + me.lane));
            if (me.fault)
                break;
        }
        me.publish(to, shares.sum(from) * derivatives);
    }
    return true;
}

#endif
