/* The forward pass of chain.cu, which training and prediction share. A warp group takes a tile of
 * 64 rows through all layers without a barrier: each layer's result stays in registers, and is the
 * left operand of the next. Every layer is padded to whole strips of 16 units. */
#ifndef WNI_ONCHIP_CHAIN_FORWARD_CUH
#define WNI_ONCHIP_CHAIN_FORWARD_CUH

#include "engines/onchip/group_mma.cuh"

extern __shared__ __align__(128) char shared_bytes[];

constexpr int TILE_ROWS = WNI_CHAIN_WIDTH, GROUPS = WNI_CHAIN_THREADS / GROUP_THREADS;

/* Units 16 k + 4 q to 16 k + 4 q + 3 (see wni_chain_unit) of the lane's upper or lower row. */
__device__ inline float4 get_units(const accumulators &c, int k, bool lower)
{
    float4 left = c.at[2 * k], right = c.at[2 * k + 1];
    return lower ? float4{left.z, left.w, right.z, right.w}
                 : float4{left.x, left.y, right.x, right.y};
}

__device__ inline void set_units(accumulators &c, int k, float4 upper, float4 lower)
{
    c.at[2 * k] = {upper.x, upper.y, lower.x, lower.y};
    c.at[2 * k + 1] = {upper.z, upper.w, lower.z, lower.w};
}

/* Where the lane's two rows are stored, or -1 for padding. */
struct row_pair {
    int upper, lower;
};

__device__ inline const float *row_of(const void *all, unsigned width, unsigned row)
{
    return reinterpret_cast<const float *>(static_cast<const char *>(all) +
                                           uint64_t{row} * (4 * width));
}

/* As load_float4. These loads are predicated, where the compiler would often branch around each. */
__device__ inline float4 load_units(const float *from, int left, bool aligned)
{
    float4 x = {};
    auto load_one = [&](float &to, int i) {
        asm volatile("{.reg .pred p; setp.gt.s32 p, %2, %3; @p ld.global.nc.f32 %0, [%1];}"
                     : "+f"(to)
                     : "l"(from + i), "r"(left), "r"(i));
    };
    if (aligned)
        asm volatile("{.reg .pred p; setp.gt.s32 p, %5, 0;"
                     "@p ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];}"
                     : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w)
                     : "l"(from), "r"(left));
    else
        load_one(x.x, 0), load_one(x.y, 1), load_one(x.z, 2), load_one(x.w, 3);
    return x;
}

/* Loads the lane's units, from `first` on, of two rows of `width` floats. It waits for no load. */
template <int STRIPS>
__device__ __forceinline__ accumulators load_rows(const void *all, int width, row_pair rows,
                                                  int first, bool aligned)
{
    accumulators x = {};
    auto load = [&](int row, int k) {
        return load_units(row_of(static_cast<const float *>(all) + first, width, row) + 16 * k,
                          (row < 0 ? 0 : width - first) - 16 * k, aligned);
    };
#pragma unroll
    for (int k = 0; k < STRIPS; k++)
        set_units(x, k, load(rows.upper, k), load(rows.lower, k));
    return x;
}

template <int STRIPS>
__device__ __forceinline__ accumulators load_inputs(const void *all, int width, row_pair rows)
{
    const int first = threadIdx.x % 4 * 4;
    return rows_are_aligned(width, all) ? load_rows<STRIPS>(all, width, rows, first, true)
                                        : load_rows<STRIPS>(all, width, rows, first, false);
}

__device__ inline int last_layer_of(const wni_task &task)
{
    __builtin_assume(task.layer_count > 1);
    return task.layer_count - 1;
}

/* USUAL is the plan's `usual`. With two warps to a scheduler nothing hides the branches on a
 * layer's width and activation, so the commonest networks have a kernel without them. */
template <class Format, bool USUAL>
struct chain {
    static constexpr int STRIP_BYTES = 2 * Format::PANEL_BYTES;

    const wni_onchip_run &run;
    const wni_chain_plan &plan = run.plan.chains;
    const int last = last_layer_of(run.task);
    const int thread = threadIdx.x % GROUP_THREADS, quarter = thread % 4;
    const int group = warp_uniform(threadIdx.x / GROUP_THREADS);

    __device__ int input_strips(int l) const
    {
        return USUAL && l ? MOST_STRIPS : unsigned(run.plan.layers[l].stride) / 16;
    }

    /* The same for a layer that is not the first, which the compiler cannot always tell. */
    __device__ int hidden_strips(int l) const
    {
        return USUAL ? MOST_STRIPS : input_strips(l);
    }

    __device__ bool is_relu() const
    {
        return USUAL || __builtin_expect(run.plan.relu, true);
    }

    __device__ bool is_bare() const
    {
        return USUAL || __builtin_expect(run.plan.bare, true);
    }

    __device__ int weights_offset(int l) const
    {
        return STRIP_BYTES * (!USUAL ? unsigned(run.plan.layers[l].start) / WNI_CHAIN_STRIP
                              : l    ? input_strips(0) + (l - 1) * MOST_STRIPS
                                     : 0);
    }

    __device__ char *weights(int l) const
    {
        return shared_bytes + weights_offset(l);
    }

    __device__ float *biases(int l) const
    {
        return reinterpret_cast<float *>(shared_bytes + plan.biases) + l * WNI_CHAIN_WIDTH;
    }

    /* The block splits the packed parameters into shared memory, with many loads in flight.
     * load(into, count, first) gets `count` of their float4s, GROUP_THREADS apart. */
    template <class Load>
    __device__ __forceinline__ void load_parameters(Load load) const
    {
        constexpr int AT_ONCE = 6, STRIP = WNI_CHAIN_STRIP / 4;
        const int weights = plan.weights / 4, all = run.plan.parameters / 4;
        for (int k = group * AT_ONCE; k * STRIP < all; k += GROUPS * AT_ONCE) {
            const int first = k * STRIP + thread;
            float4 w[2 * AT_ONCE];
            load(w, (all - first + GROUP_THREADS - 1) / GROUP_THREADS, first);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const int at = first + i * STRIP;
                if ((k + i) * STRIP < weights)
                    Format::store(shared_bytes, k + i, Format::split(w[2 * i], w[2 * i + 1]));
                else
                    for (int half = 0; half < 2 && at + half * GROUP_THREADS < all; half++)
                        float4_at(biases(0) + 4 * (at + half * GROUP_THREADS - weights)) =
                            w[2 * i + half];
            }
        }
        fence_for_group_mma();
        __syncthreads();
    }

    /* The same from run.packed, through a function of each float4. */
    template <class Function>
    __device__ __forceinline__ void load_packed(Function f) const
    {
        load_parameters([&](auto &into, int count, int first) {
            int i = 0;
#pragma unroll
            for (float4 &x : into) {
                x = i < count ? f(__ldcg(&float4_at(run.packed) + first + i * GROUP_THREADS))
                              : float4{};
                i++;
            }
        });
    }

    template <int STRIPS, bool RELU = false>
    __device__ __forceinline__ static operand<Format> split(const accumulators &c)
    {
        operand<Format> a = {};
#pragma unroll
        for (int k = 0; k < STRIPS; k++)
            a.at[k] = RELU ? Format::split_relu(c.at[2 * k], c.at[2 * k + 1])
                           : Format::split(c.at[2 * k], c.at[2 * k + 1]);
        return a;
    }

    /* Where this thread keeps a layer's derivatives for the backward pass, GROUP_THREADS apart. */
    __device__ static float4 *derivatives_of(float4 *kept, int l)
    {
        return kept + l * 2 * MOST_STRIPS * GROUP_THREADS;
    }

    /* Any activation, and dropout. To keep the code small this is a loop, and since registers
     * cannot be indexed, it rotates them. `kept` is NULL in prediction. */
    template <int STRIPS>
    __device__ __forceinline__ void activate_all(accumulators &c, int l, unit_place at,
                                                 float4 *kept) const
    {
#pragma unroll 1
        for (int k = 0; k < STRIPS; k++) {
            float4 sums[2] = {get_units(c, 0, false), get_units(c, 0, true)};
#pragma unroll 1
            for (int lower = 0; lower < 2 && 16 * k < run.task.layers[l].outputs; lower++) {
                activated out = activate(run, l, sums[0],
                                         {at.step, at.row + 8 * lower, 16 * k + 4 * quarter}, kept);
                if (kept)
                    derivatives_of(kept, l)[(2 * k + lower) * GROUP_THREADS] = out.derivatives;
                sums[0] = sums[1];
                sums[1] = out.values;
            }
#pragma unroll
            for (int j = 0; j < 2 * STRIPS - 2; j++)
                c.at[j] = c.at[j + 2];
            set_units(c, STRIPS - 1, sums[0], sums[1]);
        }
    }

    /* Returns a x weights + biases. While the tensor cores work, keep(l, a, strips) may store the
     * inputs. */
    template <int STRIPS, summing WAY, class Keep>
    __device__ __forceinline__ accumulators dense(const operand<Format> &a, int depth, int l,
                                                  Keep keep) const
    {
        accumulators sums = {};
#pragma unroll
        for (int k = 0; k < STRIPS; k++) {
            float4 units = float4_at(biases(l) + 16 * k + 4 * quarter);
            set_units(sums, k, units, units);
        }
        accumulators c;
        Format::template multiply<STRIPS, WAY>(c, a, depth, weights(l),
                                               [&](int strips) { keep(l, a, strips); });
        add<STRIPS>(sums, c);
        return sums;
    }

    /* Replaces the inputs of a hidden layer, `depth` strips of them, with its values. */
    template <class Keep>
    __device__ __forceinline__ void forward_hidden(operand<Format> &a, int depth, int l,
                                                   unit_place at, float4 *kept, Keep keep) const
    {
        accumulators c;
        with_strips(hidden_strips(l + 1), [&](auto strips) {
            constexpr int STRIPS = decltype(strips)::value;
            c = dense<STRIPS, ALONG>(a, depth, l, keep);
            a = split<STRIPS, true>(c);
        });
        if (!is_relu()) {
            activate_all<MOST_STRIPS>(c, l, at, kept);
            a = split<MOST_STRIPS>(c);
        }
    }

    /* Returns the outputs of the rows `x`, in the first strip. `finally` runs beside the last
     * matmul. */
    template <class Keep, class Finally>
    __device__ __forceinline__ accumulators forward(const accumulators &x, unit_place at,
                                                    float4 *kept, Keep keep, Finally finally) const
    {
        operand<Format> a;
        with_strips(input_strips(0), [&](auto strips) {
            constexpr int STRIPS = decltype(strips)::value;
            a = split<STRIPS>(x);
            if constexpr (USUAL)
                forward_hidden(a, STRIPS, 0, at, kept, keep);
        });
#pragma unroll 1
        for (int l = USUAL; l < last; l++)
            forward_hidden(a, hidden_strips(l), l, at, kept, keep);
        accumulators outputs = dense<1, DOWN>(a, hidden_strips(last), last, [&](auto &&...inputs) {
            keep(inputs...);
            finally();
        });
        if (!is_bare())
            activate_all<1>(outputs, last, at, kept);
        return outputs;
    }
};

#endif
