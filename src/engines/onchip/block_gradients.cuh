/* The last phase of block.cu's step: the gradients of all layers, and where they go. They are cut
 * into jobs, which the block lists once and its warps then take in turn. A warp has its job's
 * gradients in registers. If the block has seen the whole batch by then, the warp updates those
 * parameters on the spot, and the gradients are never stored. */
#ifndef WNI_ONCHIP_BLOCK_GRADIENTS_CUH
#define WNI_ONCHIP_BLOCK_GRADIENTS_CUH

#include "engines/onchip/formulas.cuh"
#include "engines/onchip/tile.cuh"

/* A tile of deltas' x inputs, where a layer's deltas are the loss's derivatives by its sums. For a
 * thin layer a tile would be nearly all padding, so there a job is a strip: up to 32 weights of one
 * output. The jobs of the first inputs also take the biases, whose gradients are sums of deltas. */
struct alignas(16) gradient_job {
    int deltas, inputs, weights, biases; /* places in shared memory; `biases` may be -1 */
    int delta_stride, stride;
    int in_chunk;    /* 1 if the inputs are the network's, and count from the present chunk */
    int strip_width; /* 0 for a tile */
};

static_assert(sizeof(gradient_job) == WNI_JOB_FLOATS * sizeof(float));

__device__ inline gradient_job describe_job(const wni_onchip_run &run, int number)
{
    const wni_onchip_plan &plan = run.plan;
    int l = 0;
    for (; number >= wni_jobs_of_layer(&run, l); l++)
        number -= wni_jobs_of_layer(&run, l);
    const wni_packed_layer &layer = plan.layers[l];
    const bool last = l + 1 == run.task.layer_count, strip = last && plan.thin;
    const int down = strip ? run.task.outputs : wni_padded(run.task.layers[l].outputs, TILE) / TILE;
    const int output = number % down * (strip ? 1 : TILE),
              input = number / down * (strip ? 32 : TILE);
    const int delta_stride = strip ? WNI_THIN_OUTPUTS : layer.rows + 4;
    const int pitch = 2 * plan.rows * (plan.width + 4);
    return {(last ? plan.outputs : plan.hidden + l * pitch) + plan.rows * delta_stride + output,
            (l ? plan.hidden + (l - 1) * pitch : 0) + input,
            layer.start + output * layer.stride + input,
            input ? -1 : layer.start + layer.rows * layer.stride + output,
            delta_stride,
            layer.stride,
            l == 0,
            strip ? min(32, layer.stride - 4 - input) : 0};
}

/* ---- A lane's share of a job, in any array that is packed like the parameters ---- */

/* Two rows of four weights, and one bias unless that is -1. */
struct tile_place {
    int weights, stride, bias;

    __device__ share<9> load(float *array) const
    {
        float4 x = float4_at(array + weights), y = float4_at(array + weights + stride);
        return {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, bias >= 0 ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<9> &x) const
    {
        float4_at(array + weights) = {x.at[0], x.at[1], x.at[2], x.at[3]};
        float4_at(array + weights + stride) = {x.at[4], x.at[5], x.at[6], x.at[7]};
        if (bias >= 0)
            array[bias] = x.at[8];
    }
};

/* One weight and one bias; either may be -1. */
struct strip_place {
    int weight, bias;

    __device__ share<2> load(float *array) const
    {
        return {weight >= 0 ? array[weight] : 0, bias >= 0 ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<2> &x) const
    {
        if (weight >= 0)
            array[weight] = x.at[0];
        if (bias >= 0)
            array[bias] = x.at[1];
    }
};

/* ---- Sinks. fetch comes ahead of the matmul, which hides its loads, and put after it. ---- */

/* For a batch of one chunk, with the moments in shared memory. */
struct updating_sink {
    wni_update_rule rule;
    wni_step_sizes sizes;
    float *parameters, *moments;
    int moment_stride;

    template <int COUNT>
    __device__ share<COUNT> fetch(int) const
    {
        return {};
    }

    template <class Place, int COUNT>
    __device__ void put(int, Place place, share<COUNT>, share<COUNT> gradients) const
    {
        update(rule, sizes, place, gradients, parameters, moments, moment_stride);
    }
};

/* For all else. Its arrays may be in shared or in global memory. */
struct summing_sink {
    updating_sink at_last;
    float *running;   /* the sums over the batch's chunks so far, job by job and lane by lane */
    bool first, last; /* whether the chunk is the block's first of the batch, and its last */
    float *partial;   /* where the last one's sums go, packed; or NULL to update */

    __device__ static tile_place running_place(int job)
    {
        int start = job * WNI_JOB_SUMS, lane = threadIdx.x % WARP;
        __builtin_assume(start >= 0);
        return {start + 4 * lane, 4 * WARP, start + 8 * WARP + lane};
    }

    template <int COUNT>
    __device__ share<COUNT> fetch(int job) const
    {
        share<9> all = first ? share<9>{} : running_place(job).load(running);
        share<COUNT> sums;
        memcpy(&sums, &all, sizeof sums);
        return sums;
    }

    template <class Place, int COUNT>
    __device__ void put(int job, Place place, share<COUNT> fetched, share<COUNT> gradients) const
    {
        share<9> all = {};
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            all.at[i] = gradients.at[i] += fetched.at[i];
        if (!last)
            running_place(job).store(running, all);
        else if (partial)
            place.store(partial, gradients);
        else
            at_last.put(job, place, {}, gradients);
    }
};

/* ---- Jobs ---- */

template <class Sink>
__device__ __forceinline__ void do_tile(int number, const gradient_job &job, const float *deltas,
                                        const float *inputs, int rows, const Sink &sink)
{
    const int quarter = threadIdx.x % 4;
    const tile_place place = {
        pinned(job.weights + tile_row() * job.stride + tile_column()), job.stride,
        pinned(job.biases >= 0 && quarter < 2 ? job.biases + tile_row() + quarter : -1)};
    const transposed a = {pinned(deltas + transposed::offset_in_a(job.delta_stride)),
                          job.delta_stride};
    const transposed b = {pinned(inputs + transposed::offset_in_b(job.stride)), job.stride};
    share<9> fetched = sink.template fetch<9>(number);
    tile t = multiply<TILE>(a, b, rows);
    float4 x = t.rows[0], y = t.rows[1];
    share<9> gradients = {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, line_sums(t)};
    sink.put(number, place, fetched, gradients);
}

/* Eight lanes cover the strip, and the warp's four such groups take every fourth row each. Adding
 * up the groups leaves a lane with one of its four weights. */
template <class Sink>
__device__ __forceinline__ void do_strip(int number, const gradient_job &job, const float *deltas,
                                         float *inputs, int rows, const Sink &sink)
{
    const int group = threadIdx.x % WARP / 8, input = threadIdx.x % 8 * 4;
    const bool real = input < job.strip_width;
    const strip_place place = {pinned(real ? job.weights + input + group : -1),
                               pinned(threadIdx.x % WARP == 0 ? job.biases : -1)};
    share<2> fetched = sink.template fetch<2>(number);
    float4 sums = {};
    float bias = 0;
    deltas = pinned(deltas + group * WNI_THIN_OUTPUTS);
    inputs = pinned(inputs + group * job.stride + (real ? input : 0));
#pragma unroll 1
    do {
#pragma unroll
        for (int i = 0; i < TILE / 4;
             i++, deltas += 4 * WNI_THIN_OUTPUTS, inputs += 4 * job.stride) {
            sums = sums + float4_at(inputs) * *deltas;
            bias += *deltas;
        }
    } while ((rows -= TILE) > 0);
    auto fold = [](bool upper, float low, float high, int apart) {
        return (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, apart);
    };
    float weight = fold(group & 1, fold(group & 2, sums.x, sums.z, 16),
                        fold(group & 2, sums.y, sums.w, 16), 8);
    bias += __shfl_xor_sync(ALL_LANES, bias, 16);
    bias += __shfl_xor_sync(ALL_LANES, bias, 8);
    sink.put(number, place, fetched, share<2>{weight, bias});
}

/* All warps call this, and within it wait for the backward pass. Returns whether any thread has
 * `diverged`; then nothing is stored. `chunk` is the place of the present inputs. */
template <class Sink>
__device__ __forceinline__ bool do_jobs(float *shared, const gradient_job *jobs, int count,
                                        int chunk, int rows, bool diverged, const Sink &sink)
{
    const int warps = blockDim.x / WARP;
    int number = warps - 1 - threadIdx.x / WARP;
    gradient_job job = jobs[min(number, count - 1)]; /* the barrier hides this load */
    if (__syncthreads_or(diverged))
        return true;
#pragma unroll 1
    while (number < count) {
        float *inputs = shared + job.inputs + job.in_chunk * chunk;
        if (__builtin_expect(job.strip_width != 0, false))
            do_strip(number, job, shared + job.deltas, inputs, rows, sink);
        else
            do_tile(number, job, shared + job.deltas, inputs, rows, sink);
        if ((number += warps) < count)
            job = jobs[number];
    }
    return false;
}

#endif
