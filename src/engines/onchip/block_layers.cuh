/* The forward and backward pass of block.cu over one chunk of rows.
 *
 * Every hidden layer is padded with zeros to WIDTH units, and has as many 16 x 16 tiles as there
 * are working warps. So a warp keeps the same tile in every layer, and a lane's addresses only move
 * on by a constant. The loss goes by rows instead, with LANES lanes to a row.
 *
 * A step is so short that a branch costs one percent of it, and index arithmetic could cost half.
 * So addresses are worked out once, and the pass is compiled a second time for PLAIN networks: ReLU
 * in all hidden layers, at least one of them, a thin last layer, and no dropout. */
#ifndef WNI_ONCHIP_BLOCK_LAYERS_CUH
#define WNI_ONCHIP_BLOCK_LAYERS_CUH

#include "engines/onchip/formulas.cuh"
#include "engines/onchip/tile.cuh"

/* Not inlined, so that one copy serves all layers. */
static __device__ __noinline__ activated activate_any(const wni_onchip_run &run, int l, float4 sums,
                                                      unit_place at, bool training)
{
    return activate(run, l, sums, at, training);
}

/* A chunk in shared memory: the step's sizes, the rows' inputs, and their targets. Each row of
 * targets ends with two more words: whether the row is real, and where the next chunk's row is
 * stored. Rows that a short batch lacks keep old values, and count for nothing. */
struct chunk {
    float *inputs;
    int step, first_row; /* its place in the launch, and in the step's batch */

    __device__ wni_onchip_step &sizes() const
    {
        return reinterpret_cast<wni_onchip_step *>(inputs)[-1];
    }
};

template <int WIDTH>
struct block_layers {
    static constexpr int STRIDE = WIDTH + 4;           /* an odd multiple of 4, as tile.cuh wants */
    static constexpr int LAYER = WIDTH * (STRIDE + 1); /* from layer to layer of the parameters */
    static constexpr int ACROSS = WIDTH / TILE, LANES = WIDTH / 8;

    const wni_onchip_run &run;
    float *const shared;
    const bool training;

    const int rows = run.plan.rows, last = run.task.layer_count - 1;
    const int outputs = run.task.outputs, input_stride = run.plan.layers[0].stride;
    const int input_depth = pinned(wni_padded(run.task.layers[0].inputs, 8));
    const wn_loss_kind loss_kind = run.task.loss.kind;
    const float huber_delta = run.task.loss.delta;
    /* Each layer has its values and then its deltas, the loss's derivatives by its sums. */
    const int to_deltas = pinned(rows * STRIDE);

    /* This lane's places, for the first layer that has one: by tiles, and by rows. */
    const int in_inputs = pinned(top() * input_stride + k_major::offset_in_a(input_stride));
    float *const in_first_weights =
        pinned(shared + left() * input_stride + k_major::offset_in_b(input_stride));
    float *const in_biases = pinned(shared + WIDTH * input_stride + left() + tile_column());
    float *const in_weights =
        pinned(second_layer() + left() * STRIDE + k_major::offset_in_b(STRIDE));
    float *const in_transposed_weights =
        pinned(second_layer() + left() + transposed::offset_in_b(STRIDE));
    float *const in_values =
        pinned(shared + run.plan.hidden + top() * STRIDE + k_major::offset_in_a(STRIDE));
    float *const in_results =
        pinned(shared + run.plan.hidden + (top() + tile_row()) * STRIDE + left() + tile_column());
    float *const in_last_values =
        pinned(shared + run.plan.hidden + 2 * (last - 1) * to_deltas + row() * STRIDE + 4 * lane());
    float *const last_weights = pinned(shared + run.plan.layers[last].start);
    float *const last_values = pinned(shared + run.plan.outputs);
    const int in_targets = pinned(rows * input_stride + row() * (run.task.target_width + 2));

    __device__ static int top()
    {
        return threadIdx.x / (ACROSS * WARP) * TILE;
    }

    __device__ static int left()
    {
        return threadIdx.x / WARP % ACROSS * TILE;
    }

    __device__ static int row()
    {
        return threadIdx.x / LANES;
    }

    __device__ static int lane()
    {
        return threadIdx.x % LANES;
    }

    __device__ float *second_layer() const
    {
        return shared + WIDTH * (input_stride + 1);
    }

    __device__ void barrier() const
    {
        named_barrier(1, rows * LANES);
    }

    /* ---- By tiles ---- */

    /* Stores f(sums + biases) for layer l. Unless f is plain ReLU, f' goes where the deltas will.
     */
    __device__ __forceinline__ void store_values(const chunk &c, int l, bool plain_relu,
                                                 const tile &t, float4 biases, int column,
                                                 float *values, int stride, int deltas) const
    {
#pragma unroll
        for (int j = 0; j < 2; j++, values += stride) {
            if (plain_relu) {
                float4_at(values) = relu(t.rows[j] + biases);
                continue;
            }
            unit_place at = {c.step, c.first_row + top() + tile_row() + j, column + tile_column()};
            activated out = activate_any(run, l, t.rows[j] + biases, at, training);
            float4_at(values) = out.values;
            float4_at(values + deltas) = out.derivatives;
        }
    }

    __device__ __forceinline__ void forward_hidden_layers(const chunk &c, bool plain_relu) const
    {
        float4 biases = float4_at(in_biases);
        tile t = multiply<8>(k_major{c.inputs + in_inputs, input_stride},
                             k_major{in_first_weights, input_stride}, input_depth);
        store_values(c, 0, plain_relu, t, biases, left(), in_results, STRIDE, to_deltas);
#pragma unroll 1
        for (int l = 1, values = 0, weights = 0; l < last; l++) {
            biases = float4_at(in_biases + weights + LAYER);
            barrier();
            t = multiply<WIDTH>(k_major{in_values + values, STRIDE},
                                k_major{in_weights + weights, STRIDE}, WIDTH);
            values += 2 * to_deltas;
            weights += LAYER;
            store_values(c, l, plain_relu, t, biases, left(), in_results + values, STRIDE,
                         to_deltas);
        }
        barrier();
    }

    /* Stores the deltas of two groups of four values, `apart`, given their gradients. */
    __device__ __forceinline__ void store_deltas(float *values, int apart,
                                                 const float4 (&gradients)[2],
                                                 const float4 (&derivatives)[2]) const
    {
        float4_at(values + to_deltas) = gradients[0] * derivatives[0];
        float4_at(values + to_deltas + apart) = gradients[1] * derivatives[1];
    }

    __device__ __forceinline__ float4 derivatives_at(float *values, bool plain_relu) const
    {
        return plain_relu ? relu_derivatives(float4_at(values)) : float4_at(values + to_deltas);
    }

    /* The deltas of the layer before = (deltas x weights) * f'. */
    template <int AT_ONCE>
    __device__ __forceinline__ void backward(k_major deltas, float *weights, int depth,
                                             float *values, bool plain_relu) const
    {
        float4 derivatives[2] = {derivatives_at(values, plain_relu),
                                 derivatives_at(values + STRIDE, plain_relu)};
        barrier();
        store_deltas(values, STRIDE,
                     multiply<AT_ONCE>(deltas, transposed{weights, STRIDE}, depth).rows,
                     derivatives);
    }

    __device__ __forceinline__ void backward_hidden_layers(bool plain_relu) const
    {
#pragma unroll 1
        for (int l = last - 2, values = 2 * l * to_deltas; l >= 0; l--, values -= 2 * to_deltas)
            backward<WIDTH>({in_values + values + 3 * to_deltas, STRIDE},
                            in_transposed_weights + l * LAYER, WIDTH, in_results + values,
                            plain_relu);
    }

    /* ---- The last layer, the loss, and the first step back ---- */

    __device__ __forceinline__ void wide_last_layer(const chunk &c, metric_sums &sums) const
    {
        const int width = run.plan.layers[last].rows, stride = run.plan.layers[last].stride;
        const int output_stride = width + 4, to_last_deltas = rows * output_stride;
        const int before = 2 * (last - 1) * to_deltas;
        float *inputs = last ? in_values + before : c.inputs + in_inputs;
#pragma unroll 1
        for (int column = left(); column < width; column += WIDTH) {
            float4 biases = float4_at(last_weights + width * stride + column + tile_column());
            tile t = multiply<TILE>(
                k_major{inputs, stride},
                k_major{last_weights + column * stride + k_major::offset_in_b(stride), stride},
                stride - 4);
            store_values(c, last, false, t, biases, column,
                         last_values + (top() + tile_row()) * output_stride + column +
                             tile_column(),
                         output_stride, to_last_deltas);
        }
        barrier();
        float *values = last_values + row() * output_stride, scale = c.sizes().loss_scale;
        const uint32_t *targets = reinterpret_cast<uint32_t *>(c.inputs + in_targets);
        const wni_loss_rule rule = run.task.loss;
        loss_of_row<LANES>(
            rule, values, outputs, targets, targets[run.task.target_width], sums,
            [&](int o, float derivative) { values[to_last_deltas + o] *= derivative * scale; });
        if (training && last > 0)
            backward<TILE>({last_values + to_last_deltas + top() * output_stride +
                                k_major::offset_in_a(output_stride),
                            output_stride},
                           in_transposed_weights + (last - 1) * LAYER, width, in_results + before,
                           run.plan.relu);
    }

    /* A thin layer goes by rows as the loss does, so all three need no barrier between them. Lane i
     * of a row has output i. `x` is the lane's first four inputs. */
    template <bool HIDDEN>
    __device__ __forceinline__ void thin_last_layer(const chunk &c, float *x, bool plain_relu,
                                                    metric_sums &sums) const
    {
        static_assert(LANES >= WNI_THIN_OUTPUTS);
        const int stride = HIDDEN ? STRIDE : input_stride, own = min(lane(), outputs - 1);
        const bool classes = loss_kind == WN_CROSS_ENTROPY;
        const uint32_t *targets = reinterpret_cast<uint32_t *>(c.inputs + in_targets);
        const bool real = targets[classes ? 1 : outputs];
        const float target = __uint_as_float(targets[classes ? 0 : own]),
                    scale = c.sizes().loss_scale;
        float output = last_weights[WNI_THIN_OUTPUTS * stride + own];
        float *weights = last_weights + 4 * lane();
        float4 inputs[2] = {};
        if (HIDDEN)
            inputs[0] = float4_at(x), inputs[1] = float4_at(x + WIDTH / 2);
        int o = 0;
#pragma unroll 1
        do {
            float *w = weights + o * stride;
            float4 sum = {};
            if (HIDDEN)
                sum = inputs[0] * float4_at(w) + inputs[1] * float4_at(w + WIDTH / 2);
#pragma unroll 1
            for (int i = 0; !HIDDEN && i + 4 * lane() < input_depth; i += 4 * LANES)
                sum = sum + float4_at(x + i) * float4_at(w + i);
            float total = sum_of_lanes((sum.x + sum.y) + (sum.z + sum.w), LANES);
            output += own == o ? total : 0;
        } while (++o < outputs);

        float *values = last_values + row() * WNI_THIN_OUTPUTS, delta = 0;
        if (__builtin_expect(classes, false)) {
            if (lane() < outputs)
                values[own] = output;
            const wni_loss_rule rule = run.task.loss;
            class_loss_of_row<LANES>(rule, values, outputs, targets[0], real, sums,
                                     [&](int, float derivative) { delta = derivative * scale; });
        } else {
            delta = scale * number_loss({loss_kind, huber_delta}, output, target,
                                        real && lane() < outputs, sums);
        }
        if (lane() < outputs)
            values[rows * WNI_THIN_OUTPUTS + own] = delta;
        if (!HIDDEN)
            return;

        float4 gradients[2] = {};
        o = 0;
#pragma unroll 1
        do {
            float of_output = __shfl_sync(ALL_LANES, delta, o, LANES);
            gradients[0] = gradients[0] + float4_at(weights + o * STRIDE) * of_output;
            gradients[1] = gradients[1] + float4_at(weights + o * STRIDE + WIDTH / 2) * of_output;
        } while (++o < outputs);
        store_deltas(
            x, WIDTH / 2, gradients,
            {plain_relu ? relu_derivatives(inputs[0]) : derivatives_at(x, false),
             plain_relu ? relu_derivatives(inputs[1]) : derivatives_at(x + WIDTH / 2, false)});
    }

    /* ---- The whole pass ---- */

    __device__ __forceinline__ void drop_inputs(const chunk &c) const
    {
        const int features = run.task.layers[0].inputs;
#pragma unroll 1
        for (int unit = 4 * lane(); unit < features; unit += 4 * LANES) {
            float4 &x = float4_at(c.inputs + row() * input_stride + unit);
            x = x * dropout_mask(run, 0, features, run.task.input_dropout,
                                 {c.step, c.first_row + row(), unit});
        }
        barrier();
    }

    template <bool PLAIN>
    __device__ __forceinline__ void pass(const chunk &c, metric_sums &sums) const
    {
        const bool plain_relu = PLAIN || run.plan.relu, hidden = PLAIN || last > 0;
        const bool thin = PLAIN || run.plan.thin;
        if (!PLAIN && training && run.task.input_dropout > 0)
            drop_inputs(c);
        if (hidden)
            forward_hidden_layers(c, plain_relu);
        if (!thin)
            wide_last_layer(c, sums);
        else if (hidden)
            thin_last_layer<true>(c, in_last_values, plain_relu, sums);
        else
            thin_last_layer<false>(c, c.inputs + row() * input_stride + 4 * lane(), false, sums);
        if (PLAIN || training)
            backward_hidden_layers(plain_relu);
    }
};

#endif
