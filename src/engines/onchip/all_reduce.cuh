/* The end of a step whose batch several blocks have shared: an all-reduce with no grid barrier.
 *
 *     each block sends its partial gradients
 *     each block receives all partials of one slice, adds them in a fixed order, and updates it
 *     each block receives all new parameters
 *
 * The data is its own flag (phase_bits.cuh): the phase flips with each step, and a reader loads a
 * float4 until it has this step's. One buffer is enough. A block sends its next partials only when
 * it has all new parameters, whose owners had then read the old partials, and the other way round.
 *
 * The blocks wait for each other, so the kernel must have had a cooperative launch. */
#ifndef WNI_ONCHIP_ALL_REDUCE_CUH
#define WNI_ONCHIP_ALL_REDUCE_CUH

#include "engines/onchip/formulas.cuh"
#include "engines/phase_bits.cuh"

/* The float4s that a block updates, `width` at a time. `ways` threads share the sum of each. */
struct slice {
    int first, end, width, ways;
};

__device__ inline slice slice_of(const wni_onchip_plan &plan, unsigned block)
{
    const unsigned count = plan.parameters / 4, blocks = plan.blocks;
    const unsigned first = block * count / blocks, end = (block + 1) * count / blocks;
    const unsigned width = min(max(end - first, 1U), blockDim.x);
    return {int(first), int(end), int(width), int(min(blockDim.x / width, blocks))};
}

/* How many of first, first + stride, ... are below `end`, up to MOST. A division would take longer.
 */
template <int MOST>
__device__ inline int how_many(int first, int stride, int end)
{
    int count = 0;
#pragma unroll
    for (int i = 0; i < MOST; i++)
        count += first + i * stride < end;
    return count;
}

__device__ inline share<4> as_share(float4 x)
{
    return {x.x, x.y, x.z, x.w};
}

__device__ inline float4 as_float4(const share<4> &x)
{
    return {x.at[0], x.at[1], x.at[2], x.at[3]};
}

/* Doubles the barrier beside it. compute-sanitizer's racecheck (CUDA 13.0) can overlook a lone one
 * after a block's warps have passed unequal numbers of named barriers, and then reports races. */
__device__ inline void barrier_for_racecheck()
{
    __syncthreads();
}

struct exchange {
    /* A block whose loss is not finite sends this for z. No arithmetic gives such a NaN. */
    static constexpr unsigned REFUSAL = 0xffc0dead;

    const wni_onchip_run &run;
    wni_state *state;
    int block, blocks;                    /* this one, and all that share the batch */
    unsigned phase = run.progress->phase; /* of the latest step */

    /* The partials of a block. Behind the last block's are the new parameters. */
    __device__ float4 *buffer(int of) const
    {
        return &float4_at(run.partials + of * run.plan.parameters);
    }

    __device__ void send(float4 *to, float4 x, bool refuse) const
    {
        x.z = refuse ? __uint_as_float(REFUSAL) : x.z;
        store_relaxed(to, with_phase(x, phase));
    }

    __device__ void send_partial(int index, float4 sum, bool refuse) const
    {
        send(buffer(block) + index, sum, refuse);
    }

    __device__ static bool is_refusal(float4 x)
    {
        return __float_as_uint(x.z) == REFUSAL;
    }

    /* Receives `count` float4s that lie `stride` apart, and zeros the rest. After some seconds, or
     * if the device has halted, it gives up and returns false. */
    template <int MOST>
    __device__ __forceinline__ bool receive(float4 (&into)[MOST], int count, const float4 *from,
                                            int stride) const
    {
        unsigned stale, tries = 0;
#pragma unroll
        for (int i = 0; i < MOST; i++)
            into[i] = with_phase(float4{}, phase ^ (i < count));
        do {
#pragma unroll
            for (int i = 0; i < MOST; i++)
                if (staleness(into[i], phase) & 1)
                    into[i] = load_relaxed(from + i * stride);
            stale = 0;
#pragma unroll
            for (float4 x : into)
                stale |= staleness(x, phase) & 1;
        } while (stale && !(++tries % 256 == 0 &&
                            (tries >> 24 || *static_cast<volatile int32_t *>(&state->halted))));
#pragma unroll
        for (float4 &x : into)
            x = without_phase(x);
        if (stale)
            wni_raise(state, WNI_FAULT_STALL, 0, 0, 0);
        return !stale;
    }

    /* Adds up one float4 of the blocks first, first + stride, .... */
    template <int AT_ONCE>
    __device__ __forceinline__ float4 sum_of_partials(int index, int first, int stride,
                                                      bool &refused) const
    {
        float4 sum = {};
        for (; first < blocks; first += AT_ONCE * stride) {
            const int count = how_many<AT_ONCE>(first, stride, blocks);
            float4 partials[AT_ONCE];
            refused |= !receive(partials, count, buffer(first) + index,
                                stride * (run.plan.parameters / 4));
#pragma unroll
            for (float4 x : partials) {
                refused |= is_refusal(x);
                sum = sum + x;
            }
        }
        return sum;
    }

    /* Updates the block's slice in run.packed, and sends it. If any block has refused, it passes
     * that on instead, and returns false. `scratch` has a float4 for each thread. */
    template <int AT_ONCE>
    __device__ __forceinline__ bool update_slice(slice own, wni_step_sizes sizes,
                                                 float *scratch) const
    {
        const int count = run.plan.parameters / 4, way = threadIdx.x / unsigned(own.width);
        float4 *const sums = &float4_at(scratch), *const packed = &float4_at(run.packed);
        float4 *const results = buffer(blocks);
        bool refused = false;
        for (int first = own.first; first < own.end; first += own.width) {
            const int index = first + threadIdx.x - way * own.width;
            const bool updates = way == 0 && index < own.end;
            share<4> w, m, v; /* the parameters and their moments */
            if (updates)
                w = as_share(packed[index]), m = as_share(packed[count + index]),
                v = as_share(packed[2 * count + index]);
            if (way < own.ways && index < own.end)
                sums[threadIdx.x] = sum_of_partials<AT_ONCE>(index, way, own.ways, refused);
            barrier_for_racecheck();
            refused = __syncthreads_or(refused);
            if (updates) {
                const wni_update_rule rule = run.task.rule;
                float4 sum = sums[threadIdx.x];
#pragma unroll 4
                for (int i = 1; i < own.ways; i++)
                    sum = sum + sums[i * own.width + threadIdx.x];
                update_all(rule, sizes, w, as_share(sum), m, v);
                send(results + index, as_float4(w), refused);
                if (!refused)
                    packed[index] = as_float4(w), packed[count + index] = as_float4(m),
                    packed[2 * count + index] = as_float4(v);
            }
            __syncthreads();
        }
        return !refused;
    }
};

#endif
