/* The epilogue of every matmul kernel: what happens to a sum on its way from a register into c. It
 * works on four neighbours of a row at a time. */
#ifndef WNI_EPILOGUE_CUH
#define WNI_EPILOGUE_CUH

#include "ops/matmul/gemm.h"
#include "runtime/vector.cuh"

/* A count of what is left, cut down to an int: no tile is larger than this. */
__device__ inline int at_most_a_tile(int64_t left)
{
    return static_cast<int>(wni_min(left, 1 << 16));
}

/* `grad` times the derivative of the activation that turned x into y. */
__device__ inline float4 through(wn_activation activation, float4 grad, float4 x, float4 y)
{
    return {wni_through(activation, grad.x, x.x, y.x), wni_through(activation, grad.y, x.y, y.y),
            wni_through(activation, grad.z, x.z, y.z), wni_through(activation, grad.w, x.w, y.w)};
}

/* Forwards, activation(sum + input). Backwards, the input is the forward pass's result. */
__device__ inline float4 activate(wn_activation activation, bool backwards, float4 sum,
                                  float4 input)
{
    auto value = [=](float x) { return wni_activation_value(activation, x); };
    return backwards ? through(activation, sum, {}, input) : map4(sum + input, value);
}

/* A call, so that an unrolled epilogue does not hold dozens of copies of every activation. */
static __device__ __noinline__ float4 activate_any(wn_activation activation, bool backwards,
                                                   float4 sum, float4 input)
{
    return activate(activation, backwards, sum, input);
}

/* Carries out a wni_epilogue, at positions (i, j) that count from (row, column) of c, and drops
 * what falls outside c. Besides the sum it has at most one input: the bias, the old c, or the gate.
 * Loading that is a step of its own, so that a kernel can have many loads in flight. */
struct epilogue {
    float *c, *before;
    const float *input;
    int64_t pitch, input_pitch;
    int rows, columns;
    wn_activation activation;
    bool gated, aligned;
    bool plain; /* the common case, for which a kernel has a short copy of the code: PLAIN */

    __device__ epilogue(const wni_gemm &p, const wni_epilogue &out, int64_t row, int64_t column)
        : c(out.c + row * p.n + column),
          before(out.before ? out.before + row * p.n + column : nullptr),
          input(out.gate         ? out.gate + row * p.n + column
                : out.accumulate ? c
                : out.bias       ? out.bias + column
                                 : nullptr),
          pitch(p.n), input_pitch(out.gate || out.accumulate ? p.n : 0),
          rows(at_most_a_tile(p.m - row)), columns(at_most_a_tile(p.n - column)),
          activation(out.activation), gated(out.gate),
          aligned(rows_are_aligned(p.n, c, before, input)),
          plain(aligned && (activation == WN_IDENTITY || activation == WN_RELU))
    {
    }

    template <bool PLAIN>
    __device__ float4 load(int i, int j) const
    {
        return load_float4(input + i * input_pitch + j, input && i < rows ? columns - j : 0,
                           PLAIN || aligned);
    }

    /* `loaded` is from load(i, j). A kernel that is never given a gate says so with GATES. */
    template <bool PLAIN, bool GATES = true>
    __device__ void write(int i, int j, float4 sum, float4 loaded) const
    {
        int left = i < rows ? columns - j : 0;
        if (!PLAIN && before)
            store_float4(before + i * pitch + j, left, aligned, sum + loaded);
        float4 x = activation == WN_IDENTITY        ? sum + loaded
                   : PLAIN || activation == WN_RELU ? activate(WN_RELU, GATES && gated, sum, loaded)
                                                    : activate_any(activation, gated, sum, loaded);
        store_float4(c + i * pitch + j, left, PLAIN || aligned, x);
    }
};

/* With split-K a kernel only stores its partial sums, and wni_split_k_sum_cuda does the rest. */
__device__ inline wni_epilogue epilogue_of(const wni_gemm &p, int k_split)
{
    if (p.k_splits == 1)
        return p.out;
    return {p.partials + k_split * p.m * p.n, nullptr, nullptr, nullptr, WN_IDENTITY, false};
}

#endif
