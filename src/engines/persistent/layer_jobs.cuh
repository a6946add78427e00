/* The jobs of the forward and backward ops: a matmul, then an epilogue in which a thread finishes
 * and publishes one fragment at a time. Every run_ function returns false if the warp group must
 * stop. */
#ifndef WNI_PERSISTENT_LAYER_JOBS_CUH
#define WNI_PERSISTENT_LAYER_JOBS_CUH

#include "engines/persistent/dropout.cuh"
#include "engines/persistent/matmul.cuh"

template <wn_activation F>
__device__ inline void activate(Fragment x, Fragment &y, Fragment &derivative)
{
    y = map4(x, [](float sum) { return wni_activation_value(F, sum); });
    derivative = {wni_activation_derivative(F, x.x, y.x), wni_activation_derivative(F, x.y, y.y),
                  wni_activation_derivative(F, x.z, y.z), wni_activation_derivative(F, x.w, y.w)};
}

__device__ inline void activate(wn_activation activation, Fragment x, Fragment &y,
                                Fragment &derivative)
{
    switch (activation) {
#define X(constant, name, needs_x, value, derivative_formula)                                      \
    case constant: activate<constant>(x, y, derivative); break;
        WNI_ACTIVATIONS(X)
#undef X
    }
}

/* Adds the biases, and applies the activation and dropout. It publishes the derivatives too, with
 * dropout's mask in them, so that the backward op only has to multiply. */
__device__ __forceinline__ bool run_forward(ThreadContext &me, const Job &job, const Prefetcher &b)
{
    bool transposed =
        warp_uniform(job.prefetch.from_inputs); /* the first layer has weights x inputs' */
    Coord own = transposed_if(transposed, coord_in_tile(me.lane));
    int count = warp_uniform(job.out.count),
        columns_left = precomputed(job.forward.columns_left - 2 * own.column);
    unsigned to = precomputed(job.out.offset + index_in_tile(own) + me.buffer);
    unsigned bias_offset = job.extra + index_in_tile({own.column, 0});
    Fragment biases = multiply_macrotile<WNI_FORWARD_OP>(me, job, b, bias_offset, [] {});
    SplitK splits = {job.k_splits, job.k_split_size};
    float scale = job.scale;
    bool plain_relu = job.plain_relu;
    const Fragment *from = me.shared + me.context->partials + swizzle_slot(me.thread_in_group());
    if (me.sync_group_or(me.fault))
        return false;

    for (int i = 0; i < count; i++, from += GROUP_THREADS) {
        if (i > 0) {
            to += job.out.stride;
            columns_left -= 2 * job.apart.column;
            if (transposed) /* else a thread's slots are all in the same columns */
                biases = me.receive(me.in_buffer(bias_offset += job.forward.bias_stride));
            if (me.fault)
                break;
        }
        Fragment x = transposed_if(transposed, splits.sum(from)) * scale +
                     Fragment{biases.x, biases.z, biases.x, biases.z};
        float left = columns_left > 0, right = columns_left > 1;
        Fragment y = {}, derivatives = {};
        Fragment mask = {left, right, left, right}; /* keeps the padding columns zero */
        if (plain_relu) {
            activate<WN_RELU>(x, y, derivatives);
        } else {
            const wni_task_layer &layer = me.plan.task.layers[job.layer];
            activate(layer.activation, x, y, derivatives);
            if (layer.dropout > 0) {
                Coord c = job.coord + own + Coord{i * job.apart.row, i * job.apart.column};
                mask = mask * dropout_mask(me.plan, me.device_state, me.t, layer.draws_before,
                                           layer.outputs, layer.dropout, c);
            }
        }
        me.publish(in_scratch(me.plan, to), y * mask);
        me.publish(in_scratch(me.plan, to + job.forward.to_derivatives), derivatives * mask);
    }
    return true;
}

__device__ __forceinline__ bool run_backward(ThreadContext &me, const Job &job, const Prefetcher &b)
{
    int count = warp_uniform(job.out.count);
    Fragment derivatives =
        multiply_macrotile<WNI_BACKWARD_OP>(me, job, b, job.extra + me.lane, [] {});
    SplitK splits = {job.k_splits, job.k_split_size};
    Fragment *to = me.in_buffer(job.out.offset + me.lane);
    const Fragment *from = me.shared + me.context->partials + swizzle_slot(me.thread_in_group());
    if (me.sync_group_or(me.fault))
        return false;

    for (int i = 0; i < count; i++, from += GROUP_THREADS) {
        if (i > 0) {
            to += job.out.stride;
            derivatives = me.receive(me.in_buffer(job.extra + i * job.out.stride + me.lane));
            if (me.fault)
                break;
        }
        me.publish(to, splits.sum(from) * derivatives);
    }
    return true;
}

#endif
