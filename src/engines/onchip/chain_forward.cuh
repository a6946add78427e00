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

/* Four units of the upper row, four of the lower, and so on. */
struct raw_inputs {
    float4 at[2 * STEPS];
};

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

    /* They are stored twice over, as a lane's accumulators have them for its two rows. */
    __device__ float *biases(int l) const
    {
        return floats_at(run.plan.biases + 2 * l * WIDTH);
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
                        w[i][down] = tile(down, 1 + warp);
                if (16 * warp < layer.rows)
                    bias[i] = tile(warp, 0);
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
                    float *to = biases(l) + row / 2 * 4 + row % 2;
                    to[0] = to[2] = bias[i].x;
                    to[16] = to[18] = bias[i].z;
                }
            }
        }
        fence_for_group_mma();
        __syncthreads();
    }

    /* The inputs of the lane's two rows, which are stored at these places; zeros for -1. Nothing
     * here waits for a load. */
    __device__ __forceinline__ raw_inputs load_inputs(const void *all, int64_t upper,
                                                      int64_t lower) const
    {
        const int features = run.task.layers[0].inputs;
        raw_inputs x;
        auto load_all = [&](bool aligned) {
#pragma unroll
            for (int i = 0; i < 2 * STEPS; i++) {
                int64_t stored = i % 2 ? lower : upper;
                int unit = i / 2 * 16 + 4 * quarter;
                x.at[i] = load_float4(static_cast<const float *>(all) + stored * features + unit,
                                      stored < 0 ? 0 : features - unit, aligned);
            }
        };
        if (rows_are_aligned(features, all))
            load_all(true);
        else
            load_all(false);
        return x;
    }

    /* Where this thread keeps a layer's derivatives for the backward pass, GROUP_THREADS apart. */
    __device__ static float4 *derivatives_of(float4 *kept, int l)
    {
        return kept + l * PANELS * GROUP_THREADS;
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

    /* Returns a x weights' + biases. While the tensor cores work, keep(l, a) may store the inputs.
     * At bfloat16 the sums start from the biases, which at float32 would truncate the small terms.
     */
    template <class Weights, int COUNT, class Keep>
    __device__ __forceinline__ accumulators<COUNT> dense(const fragments<PARTS, STEPS> &a, int l,
                                                         Keep keep) const
    {
        accumulators<COUNT> c, bias;
#pragma unroll
        for (int j = 0; j < COUNT; j++)
            bias.at[j] = float4_at(biases(l) + 16 * j + 4 * quarter);
        if (PARTS == 1)
            c = bias;
        group_start<PARTS, STEPS>(
            c, PARTS == 1, [&](int part, int k) { return a.at[part][k]; },
            [&](int part, int k) { return Weights{weights(l)}.template step<false>(part, k); });
        keep(l, a);
        group_wait<0>(c);
#pragma unroll
        for (int j = 0; PARTS > 1 && j < COUNT; j++)
            c.at[j] = c.at[j] + float4{bias.at[j].x, bias.at[j].y, bias.at[j].x, bias.at[j].y};
        return c;
    }

    template <class Keep>
    __device__ __forceinline__ accumulators<2> forward(const raw_inputs &x, unit_place at,
                                                       float4 *kept, Keep keep) const
    {
        accumulators<PANELS> c;
#pragma unroll
        for (int k = 0; k < STEPS; k++)
            set_units(c, k, x.at[2 * k], x.at[2 * k + 1]);
        fragments<PARTS, STEPS> a = split<PARTS>(c);
        int l = 0;
#pragma unroll 1
        do {
            c = dense<hidden_weights, PANELS>(a, l, keep);
            if (__builtin_expect(!run.plan.relu, false)) {
                activate_all(c, l, at, kept);
                a = split<PARTS>(c);
            } else {
#pragma unroll
                for (int j = 0; PARTS > 1 && j < PANELS; j++)
                    c.at[j] = relu(c.at[j]);
                a = split<PARTS, PARTS == 1>(c);
            }
        } while (++l < last);
        accumulators<2> outputs = dense<last_weights, 2>(a, last, keep);
        if (__builtin_expect(!run.plan.bare, false))
            activate_all(outputs, last, at, kept);
        return outputs;
    }
};

#endif
