/* The forward pass of chain.cu, which training and prediction share. A warp group takes a tile of
 * 64 rows through all layers without a barrier: each layer's result stays in registers, and is the
 * left operand of the next. Every layer is padded to 64 inputs, and to 64 outputs; the last to 16.
 */
#ifndef WNI_ONCHIP_CHAIN_FORWARD_CUH
#define WNI_ONCHIP_CHAIN_FORWARD_CUH

#include "engines/onchip/formulas.cuh"
#include "engines/onchip/group_mma.cuh"

extern __shared__ __align__(128) char shared_bytes[];

constexpr int WIDTH = WNI_CHAIN_WIDTH, PANELS = WIDTH / 8, STEPS = WIDTH / 16;

/* Units 16 k + 4 q to 16 k + 4 q + 3 (see wni_chain_unit) of the lane's upper or lower row. */
template <int COUNT>
__device__ inline float4 get_units(const accumulators<COUNT> &c, int k, bool lower)
{
    float4 left = c.at[2 * k], right = c.at[2 * k + 1];
    return lower ? float4{left.z, left.w, right.z, right.w}
                 : float4{left.x, left.y, right.x, right.y};
}

template <int COUNT>
__device__ inline void set_units(accumulators<COUNT> &c, int k, float4 upper, float4 lower)
{
    c.at[2 * k] = {upper.x, upper.y, lower.x, lower.y};
    c.at[2 * k + 1] = {upper.z, upper.w, lower.z, lower.w};
}

template <int PARTS>
struct chain {
    using hidden_weights = matrix<WIDTH, WIDTH>;
    using last_weights = matrix<WNI_CHAIN_OUTPUTS, WIDTH>;

    const wni_onchip_run &run;
    const int last = run.task.layer_count - 1;
    const int thread = threadIdx.x % GROUP_THREADS, quarter = thread % 4;
    const int row = thread / WARP * 16 + thread % WARP / 4; /* and the one 8 below */

    __device__ char *weights(int l) const
    {
        return shared_bytes + l * PARTS * hidden_weights::PART_BYTES;
    }

    __device__ float *floats_at(int offset) const
    {
        return reinterpret_cast<float *>(shared_bytes) + offset;
    }

    __device__ void clear_shared_memory() const
    {
        for (int i = 4 * threadIdx.x; i < run.plan.shared_bytes / 4; i += 4 * WNI_CHAIN_THREADS)
            float4_at(floats_at(i)) = {};
        __syncthreads();
    }

    template <class Matrix>
    __device__ static void put_weights(Matrix to, int panel, int top, float4 w)
    {
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            to.pair(part, panel, top + threadIdx.x % WARP / 4) = take_part(w.x, w.y);
            to.pair(part, panel, top + threadIdx.x % WARP / 4 + 8) = take_part(w.z, w.w);
        }
    }

    /* The block splits the packed parameters into shared memory. Each of its eight warps takes a
     * panel of every layer, and four of them the biases. Several layers' loads are in flight. */
    __device__ __forceinline__ void load_parameters() const
    {
        constexpr int AT_ONCE = 4;
        const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        for (int first = 0; first <= last; first += AT_ONCE) {
            float4 w[AT_ONCE][STEPS] = {}, bias[AT_ONCE] = {};
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const wni_packed_layer layer =
                    run.plan.layers[first + i]; /* zeros after the last */
                auto tile = [&](int down, int panel) {
                    return __ldcg(&float4_at(run.packed + layer.start + down * 16 * layer.stride +
                                             panel * 128 + 4 * lane));
                };
#pragma unroll
                for (int down = 0; down < STEPS; down++)
                    if (16 * down < layer.rows && 8 * warp < layer.stride - 8)
                        w[i][down] = tile(down, warp);
                if (16 * warp < layer.rows)
                    bias[i] = tile(warp, layer.stride / 8 - 1);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                int l = first + i;
#pragma unroll
                for (int down = 0; down < STEPS; down++)
                    if (l < last)
                        put_weights(hidden_weights{weights(l)}, warp, 16 * down, w[i][down]);
                if (l == last)
                    put_weights(last_weights{weights(l)}, warp, 0, w[i][0]);
                if (l <= last && warp < STEPS && quarter == 0) {
                    *floats_at(run.plan.biases + l * WIDTH + row) = bias[i].x;
                    *floats_at(run.plan.biases + l * WIDTH + row + 8) = bias[i].z;
                }
            }
        }
        fence_for_group_mma();
        __syncthreads();
    }

    /* The inputs of the lane's two rows, which are stored at these places; zeros for -1. */
    __device__ accumulators<PANELS> load_inputs(const void *all, int64_t upper, int64_t lower) const
    {
        const int features = run.task.layers[0].inputs;
        const bool aligned = rows_are_aligned(features, all);
        accumulators<PANELS> c;
#pragma unroll
        for (int k = 0; k < STEPS; k++) {
            auto units = [&](int64_t stored) {
                int unit = 16 * k + 4 * quarter;
                return load_float4(static_cast<const float *>(all) + stored * features + unit,
                                   stored < 0 ? 0 : features - unit, aligned);
            };
            set_units(c, k, units(upper), units(lower));
        }
        return c;
    }

    /* Where this thread keeps a layer's derivatives for the backward pass, GROUP_THREADS apart. */
    __device__ static float4 *derivatives_of(float4 *kept, int l)
    {
        return kept + l * PANELS * GROUP_THREADS;
    }

    __device__ bool is_bare(int l) const
    {
        return run.task.layers[l].activation == WN_IDENTITY && run.task.layers[l].dropout == 0;
    }

    /* Any activation, and dropout. To keep the code small this is a loop, and since registers
     * cannot be indexed, it rotates them. `kept` is NULL in prediction. */
    template <int COUNT>
    __device__ __forceinline__ void activate_all(accumulators<COUNT> &c, int l, unit_place at,
                                                 float4 *kept) const
    {
#pragma unroll 1
        for (int k = 0; k < COUNT / 2; k++) {
            float4 sums[2] = {get_units(c, 0, false), get_units(c, 0, true)};
#pragma unroll 1
            for (int lower = 0; lower < 2; lower++) {
                activated out = activate(run, l, sums[0],
                                         {at.step, at.row + 8 * lower, 16 * k + 4 * quarter}, kept);
                if (kept)
                    derivatives_of(kept, l)[(2 * k + lower) * GROUP_THREADS] = out.derivatives;
                sums[0] = sums[1];
                sums[1] = out.values;
            }
#pragma unroll
            for (int j = 0; j < COUNT - 2; j++)
                c.at[j] = c.at[j + 2];
            set_units(c, COUNT / 2 - 1, sums[0], sums[1]);
        }
    }

    /* out = in x weights' + biases. While the tensor cores work, keep(l, in) may store the inputs.
     */
    template <class Weights, int COUNT, class Keep>
    __device__ __forceinline__ void dense(accumulators<COUNT> &out, const accumulators<PANELS> &in,
                                          int l, Keep keep) const
    {
        const fragments<PARTS, STEPS> a = split<PARTS>(in);
        group_start<PARTS, STEPS>(
            out, [&](int part, int k) { return a.at[part][k]; },
            [&](int part, int k) { return Weights{weights(l)}.template step<false>(part, k); });
        keep(l, a);
        float2 bias[COUNT];
#pragma unroll
        for (int j = 0; j < COUNT; j++)
            bias[j] = *reinterpret_cast<float2 *>(
                floats_at(run.plan.biases + l * WIDTH + 8 * j + 2 * quarter));
        group_wait<0>(out);
#pragma unroll
        for (int j = 0; j < COUNT; j++)
            out.at[j] = out.at[j] + float4{bias[j].x, bias[j].y, bias[j].x, bias[j].y};
    }

    template <class Keep>
    __device__ __forceinline__ accumulators<2> forward(accumulators<PANELS> c, unit_place at,
                                                       float4 *kept, Keep keep) const
    {
#pragma unroll 1
        for (int l = 0; l < last; l++) {
            dense<hidden_weights>(c, c, l, keep);
            if (!run.plan.relu) {
                activate_all(c, l, at, kept);
                continue;
            }
#pragma unroll
            for (float4 &x : c.at)
                x = activate<WN_RELU>(x).values;
        }
        accumulators<2> outputs;
        dense<last_weights>(outputs, c, last, keep);
        if (!is_bare(last))
            activate_all(outputs, last, at, kept);
        return outputs;
    }
};

#endif
