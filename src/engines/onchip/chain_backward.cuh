/* The backward pass of chain.cu. A tile's deltas (the loss's derivatives by a layer's sums) go back
 * through the layers in registers, as its values came. But a weight's gradient is a sum over the
 * rows of all four warps, so both of its operands must be in shared memory. The forward pass has
 * left each layer's inputs there, and a layer's deltas replace the inputs of the next.
 *
 *     tensor cores:  deltas x weights | deltas' x inputs, and the biases' gradients
 *     lanes:         store the deltas | split the next deltas                       | add up */
#ifndef WNI_ONCHIP_CHAIN_BACKWARD_CUH
#define WNI_ONCHIP_CHAIN_BACKWARD_CUH

#include "engines/onchip/chain_forward.cuh"

/* A group's sums of the gradients, over its tiles of one step. The registers have room for the last
 * layer and up to three others. Further layers go to global memory. */
struct gradient_sums {
    accumulators hidden[3], last;
    float last_bias; /* see add_last_biases */
};

/* What of a layer's work runs at the same time. Each takes more registers than the one before. */
enum overlap { NOTHING, SPLIT_AND_GRADIENTS, BOTH_MATMULS };

/* A predicated store to shared memory, where the compiler would let the lanes diverge. */
__device__ inline void store_if(bool wanted, float *to, float x)
{
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.f32 [%1], %2;}" ::"r"(int{wanted}),
        "r"(unsigned(__cvta_generic_to_shared(to))), "f"(x)
        : "memory");
}

template <class Format, bool USUAL>
struct chain_learner : chain<Format, USUAL> {
    using base = chain<Format, USUAL>;
    using base::group, base::hidden_strips, base::input_strips, base::last, base::plan,
        base::quarter, base::run, base::thread, base::weights;

    /* The layers in gradient_sums::hidden. A spilled register costs more than a layer too few. */
    static constexpr int HELD = Format::ROOMY || (USUAL && COMPILED_WITH_WGMMA) ? 3 : 2;

    /* With few tiles, each block gets one before any gets a second. */
    const int worker = group * gridDim.x + blockIdx.x;
    const int warp = warp_uniform(warp_in_group());
    char *const own = shared_bytes + plan.first_group + group * plan.group_bytes;

    __device__ char *inputs_of(int l) const
    {
        return l ? values_of(l - 1) : own + plan.first_inputs;
    }

    /* Of a hidden layer. Its deltas replace them. */
    __device__ char *values_of(int l) const
    {
        __builtin_assume(l >= 0);
        return own + plan.inputs + base::weights_offset(l + 1);
    }

    __device__ float *bias_sums(int of_group) const
    {
        return reinterpret_cast<float *>(shared_bytes + plan.bias_sums) +
               of_group * (last + 1) * WNI_CHAIN_WIDTH;
    }

    /* The group's sums in global memory, laid out like the parameters. */
    __device__ float4 *spilled_sums() const
    {
        return &float4_at(run.running + worker * run.plan.parameters);
    }

    __device__ float4 *kept_derivatives() const
    {
        return base::derivatives_of(&float4_at(run.derivatives) + thread, worker * (last + 1));
    }

    __device__ void group_barrier() const
    {
        named_barrier(1 + group, GROUP_THREADS);
    }

    __device__ __forceinline__ static void store(char *matrix, const operand<Format> &a, int strips)
    {
#pragma unroll
        for (int k = 0; k < MOST_STRIPS && (k == 0 || k < strips); k++)
            Format::store(matrix, k, a.at[k]);
    }

    template <int STRIPS>
    __device__ __forceinline__ void multiply_by_derivatives(accumulators &c, int l) const
    {
        const float4 *derivatives = base::derivatives_of(kept_derivatives(), l);
#pragma unroll
        for (int k = 0; k < STRIPS; k++)
            set_units(c, k, get_units(c, k, false) * derivatives[2 * k * GROUP_THREADS],
                      get_units(c, k, true) * derivatives[(2 * k + 1) * GROUP_THREADS]);
    }

    /* The deltas of hidden layer l, from the gradient of its values. ReLU's derivative is 1 where
     * the stored value is not zero. */
    template <int STRIPS>
    __device__ __forceinline__ operand<Format> deltas_of(accumulators &c, int l) const
    {
        if (!base::is_relu()) {
            multiply_by_derivatives<STRIPS>(c, l);
            return base::template split<STRIPS>(c);
        }
        operand<Format> deltas = {};
#pragma unroll
        for (int k = 0; k < STRIPS; k++)
            deltas.at[k] = Format::split_where(c.at[2 * k], c.at[2 * k + 1], values_of(l), k);
        return deltas;
    }

    /* Adds a' b to the sums that with_sums(f) passes to f, and if BIASES returns the sums of a's
     * columns. The lanes do `meanwhile` while the tensor cores work. IN_PLACE makes the sums their
     * accumulators, which the assembler allows only if no matmul of another width shares them. */
    template <int STRIPS, bool IN_PLACE, bool BIASES, class WithSums, class Meanwhile>
    __device__ __forceinline__ float4 add_gradients(char *a, int a_strips, char *b,
                                                    WithSums with_sums, Meanwhile meanwhile) const
    {
        accumulators of_biases;
        auto multiply =
            [&](accumulators &c) { /* a warp with no strip of a repeats the last */
                                   Format::template start_gradients<STRIPS, BIASES, IN_PLACE>(
                                       c, of_biases,
                                       a + min(warp, a_strips - 1) * base::STRIP_BYTES, b,
                                       shared_bytes + plan.ones);
                                   meanwhile();
                                   group_wait<2 * STRIPS>(c);
                                   if constexpr (BIASES)
                                       pin<1>(of_biases);
            };
        if constexpr (IN_PLACE) {
            with_sums(multiply);
        } else {
            accumulators of_tile;
            multiply(of_tile);
            if (USUAL || warp < a_strips)
                with_sums([&](accumulators &c) { add<STRIPS>(c, of_tile); });
        }
        return BIASES && (USUAL || warp < a_strips) ? of_biases.at[0] : float4{};
    }

    /* Calls f with the group's sums for a layer but the last. Registers cannot be indexed. */
    template <int STRIPS, class Function>
    __device__ __forceinline__ void with_sums(gradient_sums &sums, int l, Function f) const
    {
        if (l == 0) {
            f(sums.hidden[0]);
        } else if (l == 1) {
            f(sums.hidden[1]);
        } else if (l < HELD) {
            f(sums.hidden[2]);
        } else {
            float4 *spilled = spilled_sums() + run.plan.layers[l].start / 4 + thread;
            accumulators c;
#pragma unroll
            for (int j = 0; j < 2 * STRIPS; j++)
                c.at[j] = spilled[j * GROUP_THREADS];
            f(c);
#pragma unroll
            for (int j = 0; j < 2 * STRIPS; j++)
                spilled[j * GROUP_THREADS] = c.at[j];
        }
    }

    /* Adds up the gradients of a layer but the last, whose deltas are stored. */
    template <int STRIPS, bool IN_PLACE, class Meanwhile>
    __device__ __forceinline__ void take_gradients(int l, gradient_sums &sums,
                                                   Meanwhile meanwhile) const
    {
        float *bias_sum =
            bias_sums(group) + l * WNI_CHAIN_WIDTH + wni_chain_unit(upper_row() + quarter % 2 * 8);
        float so_far;
        const float4 of_tile = add_gradients<STRIPS, IN_PLACE, true>(
            values_of(l), hidden_strips(l + 1), inputs_of(l),
            [&](auto f) { with_sums<STRIPS>(sums, l, f); },
            [&] {
                so_far = quarter < 2 ? *bias_sum : 0;
                meanwhile();
            });
        store_if(quarter < 2, bias_sum, so_far + (quarter ? of_tile.z : of_tile.x));
    }

    /* Four lanes with the same units add up their rows, and each keeps the sum of one unit. */
    __device__ __forceinline__ void add_last_biases(const accumulators &deltas, float &sum) const
    {
        auto one_of = [&](float first, float second, int apart) {
            const bool odd = thread & apart;
            return (odd ? second : first) + __shfl_xor_sync(ALL_LANES, odd ? first : second, apart);
        };
        const float4 x = get_units(deltas, 0, false) + get_units(deltas, 0, true);
        sum += one_of(one_of(x.x, x.y, 4), one_of(x.z, x.w, 4), 8);
    }

    /* The last layer has one strip of biases, so each warp has room for sums of its own. */
    __device__ void store_last_biases(float sum) const
    {
        sum += __shfl_xor_sync(ALL_LANES, sum, 16);
        if (thread % WARP < 16)
            bias_sums(group)[last * WNI_CHAIN_WIDTH + 16 * warp_in_group() + 4 * quarter +
                             thread / 4 % 4] = sum;
    }

    /* Replaces the deltas of layer l, `depth` strips of them, with those of the layer before.
     * Beside that it calls store(depth), and then gradients(meanwhile). */
    template <int STRIPS, summing WAY, overlap OVERLAP, class Store, class Gradients>
    __device__ __forceinline__ void go_back(int l, operand<Format> &deltas, int depth, Store store,
                                            Gradients gradients) const
    {
        accumulators c;
        auto split_if = [&](bool now) {
            if (now)
                deltas = deltas_of<STRIPS>(c, l - 1);
        };
        Format::template multiply<STRIPS, WAY>(c, deltas, depth, weights(l), [&](int strips) {
            store(strips);
            if constexpr (OVERLAP == BOTH_MATMULS)
                gradients([&] {
                    group_wait<2 * STRIPS, 1>(c);
                    split_if(true);
                });
        });
        if constexpr (OVERLAP != BOTH_MATMULS)
            gradients([&] { split_if(OVERLAP == SPLIT_AND_GRADIENTS); });
        split_if(OVERLAP == NOTHING);
    }

    /* Its weights are stored transposed, and so are their gradients. Returns the next deltas. */
    __device__ __forceinline__ operand<Format> last_layer(const accumulators &outputs,
                                                          gradient_sums &sums) const
    {
        operand<Format> deltas = base::template split<1>(outputs);
        with_strips(hidden_strips(last), [&](auto strips) {
            constexpr int STRIPS = decltype(strips)::value;
            go_back<STRIPS, ALONG, BOTH_MATMULS>(
                last, deltas, 1,
                [&](int) {
                    store(own, deltas, 1);
                    fence_for_group_mma(); /* also for all that the forward pass has stored */
                    group_barrier();
                },
                [&](auto meanwhile) {
                    add_gradients<1, false, false>(
                        values_of(last - 1), STRIPS, own, [&](auto f) { f(sums.last); },
                        [&] {
                            add_last_biases(outputs, sums.last_bias);
                            meanwhile();
                        });
                });
        });
        return deltas;
    }

    template <bool IN_PLACE>
    __device__ __forceinline__ void hidden_layer(int l, operand<Format> &deltas,
                                                 gradient_sums &sums) const
    {
        __builtin_assume(l > 0);
        with_strips(hidden_strips(l), [&](auto strips) {
            constexpr int STRIPS = decltype(strips)::value;
            go_back<STRIPS, DOWN,
                    IN_PLACE        ? BOTH_MATMULS
                    : Format::ROOMY ? SPLIT_AND_GRADIENTS
                                    : NOTHING>(
                l, deltas, hidden_strips(l + 1),
                [&](int depth) {
                    group_barrier(); /* all warps have read what the deltas replace */
                    store(values_of(l), deltas, depth);
                    group_barrier();
                },
                [&](auto meanwhile) { take_gradients<STRIPS, IN_PLACE>(l, sums, meanwhile); });
        });
    }

    /* All but the first and the last. Those that can add up IN_PLACE each have their own code. */
    __device__ __forceinline__ void hidden_layers(operand<Format> &deltas,
                                                  gradient_sums &sums) const
    {
        constexpr int LOOPED = USUAL && Format::ACCUMULATES ? HELD : 1;
#pragma unroll 1
        for (int l = last - 1; l >= LOOPED; l--)
            hidden_layer<false>(l, deltas, sums);
        if constexpr (LOOPED > 1)
#pragma unroll
            for (int l = LOOPED - 1; l > 0; l--)
                if (l < last)
                    hidden_layer<true>(l, deltas, sums);
    }

    /* Returns the inputs of the group's next tile, whose loads are still in flight. */
    __device__ __forceinline__ accumulators first_layer(const operand<Format> &deltas,
                                                        gradient_sums &sums, row_pair rows,
                                                        row_pair next) const
    {
        const wni_task &task = run.task;
        accumulators x;
        with_strips(input_strips(0), [&](auto strips) {
            constexpr int STRIPS = decltype(strips)::value;
            accumulators again = {};
            if (plan.reloads_inputs)
                again = load_inputs<STRIPS>(task.inputs, task.layers[0].inputs, rows);
            group_barrier();
            store(values_of(0), deltas, hidden_strips(1));
            if (plan.reloads_inputs) {
                store(inputs_of(0), base::template split<STRIPS>(again), STRIPS);
                fence_for_group_mma();
            }
            group_barrier();
            take_gradients<STRIPS, false>(0, sums, [&] {
                x = load_inputs<STRIPS>(task.inputs, task.layers[0].inputs, next);
            });
        });
        group_barrier(); /* before the next tile's inputs replace these */
        return x;
    }

    /* Returns the block's sums of four biases, and clears them. */
    __device__ float4 drain_biases(int first) const
    {
        const int end = first < last * WNI_CHAIN_WIDTH        ? first + 1
                        : first < last * WNI_CHAIN_WIDTH + 16 ? first + WNI_CHAIN_WIDTH
                                                              : first;
        float4 sum = {};
        for (int i = first; i < end; i += 16)
            for (int of_group = 0; of_group < GROUPS; of_group++) {
                sum = sum + float4_at(bias_sums(of_group) + i);
                float4_at(bias_sums(of_group) + i) = {};
            }
        return sum;
    }

    /* Calls f with the index of each of the sums in global memory. */
    template <class Function>
    __device__ __forceinline__ void each_spilled(Function f) const
    {
        const int first = run.plan.layers[min(HELD, last)].start / 4;
#pragma unroll 4
        for (int i = first + thread; i < run.plan.layers[last].start / 4; i += GROUP_THREADS)
            f(i);
    }

    __device__ void clear_spilled_sums() const
    {
        each_spilled([&](int i) { spilled_sums()[i] = {}; });
    }

    /* Calls f(index, sum) for each of this thread's sums, with its index among the float4s of the
     * packed parameters. Those in global memory are then cleared. */
    template <class Function>
    __device__ __forceinline__ void drain(const gradient_sums &sums, Function f) const
    {
        auto of_layer = [&](int l, const accumulators &c, int strips) {
            int first = run.plan.layers[l].start / 4 + thread;
#pragma unroll
            for (int k = 0; k < MOST_STRIPS && k < strips; k++) {
                f(first + 2 * k * GROUP_THREADS, c.at[2 * k]);
                f(first + (2 * k + 1) * GROUP_THREADS, c.at[2 * k + 1]);
            }
        };
#pragma unroll
        for (int l = 0; l < HELD; l++)
            of_layer(l, sums.hidden[l], l < last ? input_strips(l) : 0);
        of_layer(last, sums.last, 1);
        each_spilled([&](int i) { f(i, spilled_sums()[i]); });
        clear_spilled_sums();
    }
};

#endif
