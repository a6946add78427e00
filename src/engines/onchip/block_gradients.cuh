/* The last phase of block.cu's step: the gradients of all layers, and where they go. A warp has its
 * job's gradients in registers. If the block has seen the whole batch by then, the warp updates
 * those parameters on the spot, and the gradients are never stored.
 *
 * A bias's gradient is a sum of deltas, and so comes with the matmul. */
#ifndef WNI_ONCHIP_BLOCK_GRADIENTS_CUH
#define WNI_ONCHIP_BLOCK_GRADIENTS_CUH

#include "engines/onchip/block_rows.cuh"

/* ---- A lane's share of a job, in any array that is packed like the parameters ---- */

/* Two squares of weights, and one bias unless that is 0. */
template <int APART>
struct tile_place {
    int weights, bias; /* the first counts squares */

    __device__ share<9> load(float *array) const
    {
        const float4 x = (&float4_at(array))[weights], y = (&float4_at(array))[weights + APART];
        return {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, bias ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<9> &x) const
    {
        (&float4_at(array))[weights] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        (&float4_at(array))[weights + APART] = {x.at[4], x.at[5], x.at[6], x.at[7]};
        if (bias)
            array[bias] = x.at[8];
    }
};

/* One weight, and one bias unless that is 0. */
struct strip_place {
    int weight, bias;

    __device__ share<2> load(float *array) const
    {
        return {array[weight], bias ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<2> &x) const
    {
        array[weight] = x.at[0];
        if (bias)
            array[bias] = x.at[1];
    }
};

template <bool AT_ONCE>
struct gradient_phase {
    const wni_onchip_run &run;
    float4 *const shared;
    const thread_place me;
    const int *const block, *const stop; /* in block_state */

    const wni_update_rule rule = run.task.rule;
    const int parameters = run.plan.parameters, moments = run.plan.moments;
    const int running_sums = warp_uniform(run.plan.gradients);
    const int alone = warp_uniform(run.plan.blocks == 1) != 0;

    int first, last; /* whether the chunk is the block's first of the batch, and its last */

    template <class Place, int COUNT>
    __device__ __forceinline__ void update(wni_step_sizes sizes, Place place,
                                           share<COUNT> gradients) const
    {
        float *const all = AT_ONCE || moments ? &shared->x + moments : run.packed + parameters;
        share<COUNT> w = place.load(&shared->x), m = place.load(all);
        share<COUNT> v = place.load(all + rule.adamw * parameters); /* or unused */
        update_all(rule, sizes, w, gradients, m, v);
        if (rule.adamw)
            place.store(all + parameters, v);
        place.store(&shared->x, w);
        place.store(all, m);
    }

    /* `number` counts the tiles of this phase. */
    template <class Place, int COUNT>
    __device__ __forceinline__ void put(int number, wni_step_sizes sizes, Place place,
                                        share<COUNT> gradients) const
    {
        if (!AT_ONCE && !(first && last)) {
            /* The sums over the batch's chunks so far lie tile by tile, and lane by lane. */
            float *running = running_sums
                                 ? &shared->x + running_sums
                                 : run.running + *block * run.plan.gradient_tiles * WNI_TILE_SUMS;
            const int start = number * WNI_TILE_SUMS;
            const tile_place<WARP> own = {start / 4 + me.lane, start + 8 * WARP + me.lane};
            share<9> sums = first ? share<9>{} : own.load(running);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                sums.at[i] = gradients.at[i] += sums.at[i];
            if (!last)
                return own.store(running, sums);
        }
        if (AT_ONCE || alone)
            update(sizes, place, gradients);
        else
            place.store(&shared->x, gradients); /* over weights that the step is done with */
    }

    /* ---- Jobs. Any may be the last of its list, and so waits for the next chunk. It returns the
     * word at `stop`, and if that is set has changed nothing. ---- */

    template <class Shape, bool BIASES>
    __device__ __forceinline__ int of_tiles(const job &j, const chunk &c) const
    {
        line_major deltas = {shared + j.a, j.a_stride};
        line_major inputs = {c.start_for(j, shared) + j.b, j.result_stride};
        move_to_lane(deltas, inputs, me);
        int stopped;
        wni_step_sizes sizes;
        auto wait = [&] {
            j.wait(job::LATE);
            stopped = *stop, sizes = c.sizes().sizes;
        };
        multiply<Shape>(deltas, inputs, j.depth, me, wait, [&](int i, const tile &t) {
            if (stopped)
                return;
            const int row = (8 * i + me.row) * j.result_stride;
            const bool has_bias = BIASES && me.column < 2;
            const tile_place<4> place = {j.result + row + me.column,
                                         has_bias ? 4 * (j.extra + row) + me.column : 0};
            const float4 x = t.squares[0], y = t.squares[1];
            const float bias = BIASES ? row_sum(t, me) : 0;
            put(j.flags / job::TILE + i, sizes, place,
                share<9>{x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, bias});
        });
        __pipeline_wait_prior(0);
        return stopped;
    }

    /* A strip is eight squares. The warp's four groups of eight lanes share the depth. */
    __device__ __forceinline__ int of_strip(const job &j, const chunk &c) const
    {
        const int group = me.lane >> 3, square = me.lane & 7;
        line_major deltas = {shared + j.a, j.a_stride};
        line_major inputs = {c.start_for(j, shared) + j.b, j.result_stride};
        deltas.move(0, group);
        inputs.move(square, group);
        float4 sums = {}, delta_sums = {};
        int depth = j.depth;
        j.wait(job::LATE);
        const int stopped = *stop;
#pragma unroll 1
        do {
#pragma unroll
            for (int i = 0; i < 2; i++, deltas.move(0, 4), inputs.move(0, 4)) {
                const float4 x = deltas.square();
                sums = multiply_add(x, transposed(inputs.square()), sums);
                delta_sums = delta_sums + x;
            }
        } while ((depth -= 8) > 0);
        if (!stopped) {
            float bias = reduce_scatter(delta_sums, me.lane, 8, 16);
            bias += __shfl_xor_sync(ALL_LANES, bias, 16);
            const bool has_bias = j.extra && square == 0 && group < 2;
            const strip_place place = {4 * (j.result + square) + group,
                                       has_bias ? 4 * j.extra + group : 0};
            put(j.flags / job::TILE, c.sizes().sizes, place,
                share<2>{reduce_scatter(sums, me.lane, 8, 16), bias});
        }
        __pipeline_wait_prior(0);
        return stopped;
    }
};

#endif
