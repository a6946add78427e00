/* The activations: the one table that the CPU code, the plain kernels, the matmuls and the fused
 * engines are all compiled from. */
#ifndef WNI_ACTIVATION_H
#define WNI_ACTIVATION_H

#include <math.h>

#include "runtime/kernel.h"
#include "warpnet/elementwise.h"

/* Macros, because wn_export_c writes out each "y from x" as text. */
#define wni_sigmoid(x) (1.0f / (1.0f + expf(-(x))))
#define wni_normal_below(x) (0.5f * erfcf(-0.70710678f * (x)))

/* sin(x + phase * pi), for a phase of 0 or 1/2. libm's sinf has a slow path for huge arguments,
 * which keeps a CPU loop from being vectorised and gives every kernel around it local memory. This
 * is within 2e-7 up to |x| = 10,000, and beyond that within the spacing of the floats around x. */
WNI_FORMULA float wni_shifted_sin(float x, float phase)
{
    /* Cody-Waite reduction to r = x + (phase - k) pi, with pi in three parts. The first two are
     * short, so that their multiples are exact. */
    float k = rintf(x * 0.318309886f + phase), q = k - phase;
    float r = x - q * 3.140625f - q * 9.675025940e-4f - q * 1.509957990e-7f;
    r = r > 1.575f ? 1.575f : r < -1.575f ? -1.575f : r; /* for a large x, k may be off */
    r = 0.5f * k == rintf(0.5f * k) ? r : -r;
    float s = r * r; /* a minimax polynomial, on a little more than [-pi/2, pi/2] */
    return r + r * s * (-0.1666666f + s * (8.333062e-3f + s * (-1.9809276e-4f + s * 2.605018e-6f)));
}

WNI_FORMULA float wni_sin(float x)
{
    return wni_shifted_sin(x, 0);
}

/* X(constant, name in files, whether the derivative needs x, y from x, dy/dx from x and y) */
#define WNI_ACTIVATIONS(X)                                                                         \
    X(WN_IDENTITY, "identity", false, x, 1.0f)                                                     \
    X(WN_RELU, "relu", false, x < 0 ? 0.0f : x, y <= 0 ? 0.0f : 1.0f)                              \
    X(WN_LEAKY_RELU, "leaky_relu", false, x > 0 ? x : 0.01f * x, y > 0 ? 1.0f : 0.01f)             \
    X(WN_SIGMOID, "sigmoid", false, wni_sigmoid(x), (1.0f - y) * y)                                \
    X(WN_TANH, "tanh", false, tanhf(x), 1.0f - y * y)                                              \
    X(WN_GELU, "gelu", true, wni_normal_below(x) * x,                                              \
      wni_normal_below(x) + 0.39894228f * x * expf(-0.5f * x * x))                                 \
    X(WN_SILU, "silu", true, wni_sigmoid(x) * x, wni_sigmoid(x) * (1.0f + (x - y)))                \
    X(WN_SINE, "sine", true, wni_sin(x), wni_shifted_sin(x, 0.5f))

WNI_FORMULA float wni_activation_value(wn_activation activation, float x)
{
    switch (activation) {
#define X(constant, name, needs_x, value, derivative)                                              \
    case constant: return (value);
        WNI_ACTIVATIONS(X)
#undef X
    }
    return x;
}

WNI_FORMULA float wni_activation_derivative(wn_activation activation, float x, float y)
{
    switch (activation) {
#define X(constant, name, needs_x, value, derivative)                                              \
    case constant: return (derivative);
        WNI_ACTIVATIONS(X)
#undef X
    }
    return 1.0f;
}

/* The gradient of x, from that of y. ReLU stops even an infinite one, such as that of a square root
 * at zero. */
WNI_FORMULA float wni_through(wn_activation activation, float grad, float x, float y)
{
    float derivative = wni_activation_derivative(activation, x, y);
    return activation == WN_RELU && derivative == 0 ? 0.0f : grad * derivative;
}

/* If this is false, a fused op need not keep x for the backward pass. */
static inline bool wni_activation_needs_x(wn_activation activation)
{
#define X(constant, name, needs_x, value, derivative) needs_x,
    static const bool needs[] = {WNI_ACTIVATIONS(X)};
#undef X
    return needs[activation];
}

/* NULL for a number that is no activation. */
static inline const char *wni_activation_name(wn_activation activation)
{
#define X(constant, name, needs_x, value, derivative) name,
    static const char *const names[] = {WNI_ACTIVATIONS(X)};
#undef X
    return (size_t)activation < sizeof names / sizeof *names ? names[activation] : NULL;
}

#endif
