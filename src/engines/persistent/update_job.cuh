/* The job of an update op. Its matmul gives the gradient of a macrotile of weights, and its
 * epilogue is the optimizer, so gradients never reach global memory.
 *
 * A warp group owns its macrotiles for the whole launch. It keeps their state to itself: a master
 * copy of the parameters, free of phase bits, and their moments. In step t it publishes the new
 * parameters into the buffer of step t + 1. */
#ifndef WNI_PERSISTENT_UPDATE_JOB_CUH
#define WNI_PERSISTENT_UPDATE_JOB_CUH

#include "engines/persistent/matmul.cuh"

/* [the master copy, then each moment][slot] */
__device__ inline Fragment *master_of(const ThreadContext &me, const Job &job)
{
    return job.master_in_shared ? me.shared + job.update.master
                                : in_scratch(me.plan, job.update.master);
}

/* Where a lane publishes its slot of biases, which has those of two rows. */
__device__ inline unsigned bias_offset(const ThreadContext &me, const Job &job)
{
    return job.extra + me.lane / TILE_SIDE * TILE_SIZE + index_in_tile({me.lane, 0});
}

/* Loads the master copy from the model's and the optimizer's tensors and publishes the parameters
 * for the first step; or, with `to_tensors`, stores it in those tensors. */
__device__ inline void move_master(const ThreadContext &me, const Job &job, bool to_tensors)
{
    const wni_task_layer &layer = me.plan.task.layers[job.layer];
    const wni_layer_matrices matrices = me.plan.tables->layers[job.layer];
    Fragment *master = master_of(me, job);
    Coord c = job.coord + coord_in_tile(me.lane);
    unsigned slots = job.has_biases ? job.k_split_size : job.update.slots;
    for (unsigned slot = me.thread_in_group(); slot < slots;
         slot += GROUP_THREADS, c = c + job.apart) {
        bool bias = slot >= job.update.slots;
        if (bias)
            c = {(job.extra - matrices.biases.start) / TILE_SIZE * TILE_SIDE + me.lane, 0};
        unsigned width = bias ? 1 : layer.inputs;
        for (int a = 0; a <= wni_moment_count(&me.plan.task.rule); a++) {
            float *tensor = (bias ? layer.bias : layer.weight).arrays[a];
            float *own = &master[a * job.k_split_size + slot].x;
            for (unsigned i = 0; i < 4; i++) {
                unsigned row = 2 * c.row + i / 2, column = 2 * c.column + i % 2;
                bool inside = row < layer.outputs && column < width;
                if (!to_tensors)
                    own[i] = inside ? tensor[row * width + column] : 0;
                else if (inside)
                    tensor[row * width + column] = own[i];
            }
        }
        if (!to_tensors)
            me.publish(me.in_buffer(fragment_offset(bias ? matrices.biases : matrices.weights, c)),
                       master[slot]);
    }
}

template <bool ADAMW>
__device__ __forceinline__ void update_epilogue(const ThreadContext &me, const Job &job,
                                                wni_step_sizes sizes, unsigned to, SplitK splits)
{
    wni_update_rule rule = me.plan.task.rule;
    rule.adamw = ADAMW; /* now known to the compiler */
    bool has_first = wni_moment_count(&rule) > 0;
    unsigned next_phase = wni_phase_bit(&me.plan, me.t + 1),
             next_buffer = me.plan.buffer_size - me.buffer;
    unsigned size = splits.stride; /* of the master copy and each moment, as of a split's sums */
    auto load = [&](const Fragment *master) {
        return ParameterState{*master, has_first ? master[size] : Fragment{},
                              ADAMW ? master[2 * size] : Fragment{}};
    };
    auto update = [&](ParameterState p, Fragment grad, Fragment *master, unsigned offset) {
        p.update(rule, sizes, grad);
        store_relaxed(in_scratch(me.plan, offset + next_buffer), with_phase(p.values, next_phase));
        *master = p.values;
        if (has_first)
            master[size] = p.first;
        if (ADAMW)
            master[2 * size] = p.second;
    };

    unsigned slots = job.update.slots, stride = job.out.stride,
             bias_slot = slots + (me.thread_in_group() - slots) % GROUP_THREADS;
    bool has_bias = job.has_biases && bias_slot < size;
    Fragment *master = master_of(me, job);
    const Fragment *partials = me.shared + me.context->partials;
    float scale = job.scale;
    if (has_bias)
        update(load(master + bias_slot), splits.sum(partials + bias_slot), master + bias_slot,
               bias_offset(me, job));
    master += me.thread_in_group();
    partials += swizzle_slot(me.thread_in_group());
    if (slots <= GROUP_THREADS) {
        if (me.thread_in_group() < slots)
            update(load(master), splits.sum(partials) * scale, master, to);
        return;
    }
    constexpr int PAIR = 2 * GROUP_THREADS; /* two slots at once overlap their latencies */
#pragma unroll 1
    for (; slots; slots -= PAIR, master += PAIR, partials += PAIR, to += 2 * stride) {
        ParameterState both[2] = {load(master), load(master + GROUP_THREADS)};
        Fragment grads[2];
        auto sum_both = [&](auto count) {
            for (int i = 0; i < 2; i++)
                grads[i] = splits.sum_of<count>(partials + i * GROUP_THREADS) * scale;
        };
        splits.count == 4   ? sum_both(std::integral_constant<int, 4>())
        : splits.count == 2 ? sum_both(std::integral_constant<int, 2>())
                            : sum_both(std::integral_constant<int, 1>());
        update(both[0], grads[0], master, to);
        update(both[1], grads[1], master + GROUP_THREADS, to + stride);
    }
}

__device__ __forceinline__ bool run_update(ThreadContext &me, const Job &job, const Prefetcher &b)
{
    const wni_persistent_plan &plan = me.plan;
    wni_step_sizes sizes = in_scratch<wni_step_scalars>(plan, plan.step_scalars)[me.t].sizes;
    if (!warp_uniform(job.master_in_shared)) {
        constexpr unsigned LINE = 128 / sizeof(float4);
        unsigned size = job.k_split_size * (1 + wni_moment_count(&plan.task.rule));
        for (unsigned i = LINE * me.thread_in_group(); i < size; i += LINE * GROUP_THREADS)
            prefetch_to_l2(in_scratch(plan, job.update.master + i));
    }
    multiply_macrotile<WNI_UPDATE_OP>(me, job, b, 0, [] {});
    SplitK splits = {job.k_splits, job.k_split_size};
    unsigned to = job.out.offset + me.lane;
    bool more_chunks = warp_uniform(job.more_chunks);
    if (me.sync_group_or(me.fault))
        return false;
    if (more_chunks)
        return true;
    if (plan.task.rule.adamw)
        update_epilogue<true>(me, job, sizes, to, splits);
    else
        update_epilogue<false>(me, job, sizes, to, splits);
    return true;
}

#endif
