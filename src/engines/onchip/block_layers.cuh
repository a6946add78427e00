/* The forward and backward pass of block.cu over one chunk of rows. Every hidden layer is padded
 * with zeros to WIDTH units: a step is so short that index arithmetic would be half of it, if
 * strides and trip counts were not constants.
 *
 * The chunk's hidden layers have as many 16 x 16 tiles as there are working warps, so each warp
 * keeps the same tile in every layer. The loss goes by rows instead, with LANES lanes to a row. A
 * block may have more warps than that, for fetching rows and for the gradients. */
#ifndef WNI_ONCHIP_BLOCK_LAYERS_CUH
#define WNI_ONCHIP_BLOCK_LAYERS_CUH

#include "engines/onchip/gradients.cuh"

extern __shared__ __align__(16) float shared_floats[];

/* Not inlined, so that the other activations stay out of ReLU's way in the instruction cache. */
static __device__ __noinline__ activated activate_any(const wni_onchip_run &run, int l, float4 sums,
                                                      unit_place at, bool training)
{
    return activate(run, l, sums, at, training);
}

/* Tells the compiler that all lanes have this value, and keeps it from working it out afresh. */
__device__ inline int uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

template <int WIDTH>
struct block_layers {
    static constexpr int STRIDE = WIDTH + 4; /* an odd multiple of 4, as tile.cuh wants */
    static constexpr int ACROSS = WIDTH / TILE, LANES = WIDTH / 8;

    const wni_onchip_run &run;
    const bool training;
    /* Copies, so that they stay in registers across barriers. */
    float *const shared = static_cast<float *>(
        __cvta_shared_to_generic(uniform(__cvta_generic_to_shared(shared_floats))));
    const int rows = uniform(run.plan.rows), last = uniform(run.task.layer_count - 1);
    const int features = uniform(run.task.layers[0].inputs), outputs = uniform(run.task.outputs);
    const int input_stride = wni_padded(features, TILE) + 4;
    const bool relu = uniform(run.plan.relu), thin = uniform(run.plan.thin);
    float *const hidden = shared + run.plan.hidden, *const results = shared + run.plan.outputs;
    const int warp = uniform(threadIdx.x / WARP);
    const int top = warp / unsigned{ACROSS} * TILE, left = warp % unsigned{ACROSS} * TILE;
    const int row = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const bool works = top < rows;

    float *inputs = nullptr;     /* of the present chunk */
    int step = 0, first_row = 0; /* its place in the launch, and in the step's batch */

    /* Each hidden layer has its values, and then its deltas. */
    __device__ float *hidden_values(int l) const
    {
        return hidden + 2 * l * rows * STRIDE;
    }

    __device__ layer_view first_layer() const
    {
        return {0,
                0,
                WIDTH * input_stride,
                wni_padded(features, 8),
                input_stride,
                WIDTH,
                STRIDE,
                inputs,
                hidden,
                hidden + rows * STRIDE};
    }

    /* For l > 0. */
    __device__ layer_view hidden_layer(int l) const
    {
        int weights = WIDTH * (input_stride + 1) + (l - 1) * WIDTH * (STRIDE + 1);
        float *values = hidden_values(l);
        return {l,     weights, weights + WIDTH * STRIDE, WIDTH,  STRIDE,
                WIDTH, STRIDE,  hidden_values(l - 1),     values, values + rows * STRIDE};
    }

    /* Gives the view of a first or a hidden layer the last one's outputs. */
    __device__ layer_view as_last(layer_view layer, bool is_thin) const
    {
        layer.width = is_thin ? WNI_THIN_OUTPUTS : wni_padded(outputs, TILE);
        layer.biases = layer.weights + layer.width * layer.stride;
        layer.output_stride = is_thin ? WNI_THIN_OUTPUTS : layer.width + 4;
        layer.values = results;
        layer.deltas = results + rows * layer.output_stride;
        return layer;
    }

    __device__ layer_view last_layer(bool is_thin) const
    {
        return as_last(last ? hidden_layer(last) : first_layer(), is_thin);
    }

    /* ---- By tiles ---- */

    /* A tile of values = f(inputs x weights' + biases). Unless f is plain ReLU, it keeps f' too. */
    template <int UNROLL>
    __device__ __forceinline__ void forward(const layer_view &layer, int column,
                                            bool plain_relu) const
    {
        int unit = column + tile_column(), r = top + tile_row();
        float4 bias = float4_at(shared + layer.biases + unit);
        tile t = multiply<UNROLL>(
            k_major{layer.inputs + top * layer.stride, layer.stride},
            k_major{shared + layer.weights + column * layer.stride, layer.stride}, layer.depth);
        int at = r * layer.output_stride + unit;
        if (plain_relu) {
            float4_at(layer.values + at) = activate<WN_RELU>(t.rows[0] + bias).values;
            float4_at(layer.values + at + layer.output_stride) =
                activate<WN_RELU>(t.rows[1] + bias).values;
            return;
        }
#pragma unroll
        for (int j = 0; j < 2; j++, at += layer.output_stride) {
            activated out = activate_any(run, layer.number, t.rows[j] + bias,
                                         {step, first_row + r + j, unit}, training);
            float4_at(layer.values + at) = out.values;
            float4_at(layer.deltas + at) = out.derivatives;
        }
    }

    /* Turns the gradients of two groups of four of a hidden layer's values into their deltas. */
    __device__ __forceinline__ void pass_activation(float *values, int apart,
                                                    const float4 (&g)[2]) const
    {
        float *deltas = values + rows * STRIDE, *kept = relu ? values : deltas;
        float4 y[2] = {float4_at(kept), float4_at(kept + apart)};
        if (relu)
#pragma unroll
            for (float4 &v : y)
                v = activate<WN_RELU>(v).derivatives;
        float4_at(deltas) = g[0] * y[0];
        float4_at(deltas + apart) = g[1] * y[1];
    }

    /* The deltas of the layer before = (deltas x weights) * f'. */
    template <int UNROLL>
    __device__ __forceinline__ void backward(const layer_view &layer) const
    {
        if (works) {
            tile t = multiply<UNROLL>(
                k_major{layer.deltas + top * layer.output_stride, layer.output_stride},
                transposed{shared + layer.weights + left, STRIDE}, layer.width);
            pass_activation(layer.inputs + (top + tile_row()) * STRIDE + left + tile_column(),
                            STRIDE, t.rows);
        }
        __syncthreads();
    }

    /* ---- A thin last layer goes by rows, as the loss does, so no barrier comes between them. ----
     */

    /* Lane i of a row gets output i. */
    template <int UNROLL>
    __device__ __forceinline__ void forward_thin(const layer_view &layer) const
    {
        static_assert(LANES >= WNI_THIN_OUTPUTS);
        float own = shared[layer.biases + lane % WNI_THIN_OUTPUTS];
        float *x = layer.inputs + row * layer.stride + 4 * lane;
        float *w = shared + layer.weights + 4 * lane;
        int o = 0;
#pragma unroll 1
        do {
            float4 sum = {};
#pragma unroll UNROLL
            for (int i = 0; i < (UNROLL > 1 ? WIDTH : layer.depth - 4 * lane); i += 4 * LANES)
                sum = sum + float4_at(x + i) * float4_at(w + i);
            float total = sum_of_lanes((sum.x + sum.y) + (sum.z + sum.w), LANES);
            own += lane == o ? total : 0;
            w += layer.stride;
        } while (++o < outputs);
        if (lane < WNI_THIN_OUTPUTS)
            layer.values[row * WNI_THIN_OUTPUTS + lane] = own;
    }

    __device__ __forceinline__ void backward_thin(const layer_view &layer) const
    {
        __syncwarp();
        float4 gradients[2] = {};
        float *w = shared + layer.weights + 4 * lane;
        int o = 0;
#pragma unroll 1
        do {
            float delta = layer.deltas[row * WNI_THIN_OUTPUTS + o];
            gradients[0] = gradients[0] + float4_at(w) * delta;
            gradients[1] = gradients[1] + float4_at(w + WIDTH / 2) * delta;
            w += STRIDE;
        } while (++o < outputs);
        pass_activation(layer.inputs + row * STRIDE + 4 * lane, WIDTH / 2, gradients);
    }

    /* ---- The whole pass ---- */

    __device__ __forceinline__ void forward_hidden_layers() const
    {
        if (last == 0)
            return;
        if (works)
            forward<1>(first_layer(), left, relu);
        __syncthreads();
#pragma unroll 1
        for (int l = 1; l < last; l++) {
            if (works)
                forward<WIDTH / 8>(hidden_layer(l), left, relu);
            __syncthreads();
        }
    }

    __device__ __forceinline__ void forward_last_layer() const
    {
        if (!thin) {
            const layer_view layer = last_layer(false);
#pragma unroll 1
            for (int column = left; works && column < layer.width; column += WIDTH)
                forward<1>(layer, column, false);
            __syncthreads();
        } else if (works && last > 0) {
            forward_thin<2>(as_last(hidden_layer(last), true));
        } else if (works) {
            forward_thin<1>(as_last(first_layer(), true));
        }
    }

    /* Leaves the last layer's deltas. */
    __device__ __forceinline__ void loss(const uint32_t *targets, bool real, float scale,
                                         metric_sums &sums) const
    {
        int stride = thin ? WNI_THIN_OUTPUTS : wni_padded(outputs, TILE) + 4;
        float *values = results + row * stride, *deltas = values + rows * stride;
        const wni_loss_rule rule = run.task.loss;
        loss_of_row<LANES>(rule, values, outputs, targets, real, sums,
                           [&](int o, float derivative) {
                               deltas[o] = derivative * scale * (thin ? 1 : deltas[o]);
                           });
    }

    /* Returns whether any thread has `diverged`, which costs no barrier of its own. */
    __device__ __forceinline__ bool backward_all(bool diverged) const
    {
        if (thin && works && last > 0)
            backward_thin(as_last(hidden_layer(last), true));
        diverged = __syncthreads_or(diverged);
        if (!thin && last > 0)
            backward<2>(as_last(hidden_layer(last), false));
#pragma unroll 1
        for (int l = last - 1; l > 0; l--)
            backward<WIDTH / 8>(hidden_layer(l));
        return diverged;
    }

    /* The tiles of all layers' gradients are dealt round the warps, in one phase. `next` is the
     * warp's next tile, counted from the present layer's first. */
    __device__ __forceinline__ void gradients(const gradient_sink &sink) const
    {
        const int warps = blockDim.x / WARP;
        int next = warp;
        auto deal = [&](const layer_view &layer) {
            const int down = layer.width / TILE, tiles = down * ((layer.depth + TILE - 1) / TILE);
#pragma unroll 1
            for (; next < tiles; next += warps)
                gradient_tile(layer, rows, unsigned(next) % down * TILE,
                              unsigned(next) / down * TILE, sink);
            next -= tiles;
        };
        if (last > 0)
            deal(first_layer());
#pragma unroll 1
        for (int l = 1; l < last; l++)
            deal(hidden_layer(l));
        if (!thin)
            return deal(last_layer(false));
        const layer_view layer = last_layer(true);
#pragma unroll 1
        for (int input = 0; input < layer.depth; input += WARP, next -= outputs)
            if (next < outputs) {
                gradient_strip(layer, rows, next, input, sink);
                next += warps;
            }
    }
};

#endif
