/* The rows of the table for elementwise and rearranging ops. */
#include <math.h>

#include "ops/table.h"

/* ---- Elementwise ---- */

static const op_size singles[] = {AT(ONE),     AT(S(0)),       AT(S(3, 0)), AT(S(1, 1)),
                                  AT(S(1, 7)), AT(S(5, 3, 7)), AT(S(1024)), AT(S(65537, 1))};

static const op_size pairs[] = {AT(ONE, ONE),
                                AT(S(0, 3), S(3)),
                                AT(S(1, 7), S(7)),
                                AT(S(35, 79), S(35, 79)),
                                AT(S(35, 79), S(79)),
                                AT(S(36, 1), S(36, 80)),
                                AT(S(9, 1), S(1, 3)),
                                AT(ONE, S(5, 2)),
                                AT(S(2, 1, 3, 1, 2, 1, 2, 3), S(3, 1, 2, 1, 2, 2, 1)),
                                AT(S(4, 5, 6), S(4, 1, 1)),
                                AT(S(65537, 1), S(2))};

static const op_size large_pairs[] = {AT(S(1031, 1021), S(1021)), AT(S(1024, 1), S(1024, 512)),
                                      AT(S(600001), S(600001))};

static const op_size triples[] = {AT(ONE, ONE, ONE), AT(S(0, 1), S(2), S(1)),
                                  AT(S(33, 7), S(33, 7), S(33, 7)), AT(S(5, 1, 1), S(3, 1), S(7)),
                                  AT(S(65537, 1), S(2), ONE)};

static array each(const array *in, int count, double (*formula)(double a, double b, double c))
{
    wn_shape shape = ONE;
    for (int k = 0; k < count; k++)
        shape.rank = in[k].shape.rank > shape.rank ? in[k].shape.rank : shape.rank;
    for (int back = 1; back <= shape.rank; back++) {
        shape.dims[shape.rank - back] = 1;
        for (int k = 0; k < count; k++)
            if (back <= in[k].shape.rank && in[k].shape.dims[in[k].shape.rank - back] != 1)
                shape.dims[shape.rank - back] = in[k].shape.dims[in[k].shape.rank - back];
    }
    array y = new_array(shape);
    for (int64_t i = 0, at[WN_MAX_RANK]; i < y.count; i++) {
        double x[OP_INPUTS] = {0};
        coordinates_of(&y, i, at);
        for (int k = 0; k < count; k++)
            x[k] = *element(&in[k], at, shape.rank);
        y.at[i] = formula(x[0], x[1], x[2]);
    }
    return y;
}

/* A row whose reference is a formula of the numbers a, b and c. */
#define EACH(name, count, call, formula, ...)                                                      \
    RUN(name, call)                                                                                \
    static double formula_##name(double a, double b, double c)                                     \
    {                                                                                              \
        (void)b, (void)c;                                                                          \
        return formula;                                                                            \
    }                                                                                              \
    static array reference_##name(const array *in, const int64_t *args)                            \
    {                                                                                              \
        (void)args;                                                                                \
        return each(in, count, formula_##name);                                                    \
    }                                                                                              \
    OP(name, run_##name, reference_##name, count, __VA_ARGS__)

/* clang-format off */
EACH(add, 2, wn_add(a, b), a + b, SIZES(pairs))
EACH(sub, 2, wn_sub(a, b), a - b, SIZES(pairs))
EACH(large_sub, 2, wn_sub(a, b), a - b, SIZES(large_pairs))
EACH(mul, 2, wn_mul(a, b), (a * b), SIZES(pairs))
EACH(div, 2, wn_div(a, b), a / b, SIZES(pairs), .inputs = {ANY, POSITIVE})
EACH(pow, 2, wn_pow(a, b), pow(a, b), SIZES(pairs), .inputs = {POSITIVE, ANY})
EACH(minimum, 2, wn_minimum(a, b), fmin(a, b), SIZES(pairs))
EACH(maximum, 2, wn_maximum(a, b), fmax(a, b), SIZES(pairs))
EACH(same_operand, 1, wn_maximum(wn_mul(a, a), wn_mul(a, a)), (a * a), SIZES(singles))
EACH(add_scalar, 1, wn_add_scalar(a, 1.5f), a + 1.5, SIZES(singles))
EACH(sub_scalar, 1, wn_sub_scalar(a, 1.5f), a - 1.5, SIZES(singles))
EACH(mul_scalar, 1, wn_mul_scalar(a, -3), a * -3, SIZES(singles))
EACH(div_scalar, 1, wn_div_scalar(a, 255), a / 255, SIZES(singles))
EACH(square, 1, wn_pow_scalar(a, 2), (a * a), SIZES(singles))
EACH(cube, 1, wn_pow_scalar(a, 3), pow(a, 3), SIZES(singles))
EACH(neg, 1, wn_neg(a), -a, SIZES(singles))
EACH(exp, 1, wn_exp(a), exp(a), SIZES(singles))
EACH(log, 1, wn_log(a), log(a), SIZES(singles), .inputs = {POSITIVE})
EACH(sqrt, 1, wn_sqrt(a), sqrt(a), SIZES(singles), .inputs = {POSITIVE})
EACH(abs, 1, wn_abs(a), fabs(a), SIZES(singles))
EACH(sin, 1, wn_sin(a), sin(a), SIZES(singles), .inputs = {{WN_FLOAT32, -50, 50, false}})
EACH(cos, 1, wn_cos(a), cos(a), SIZES(singles))
EACH(clamp, 1, wn_clamp(a, -1, 0.5f), fmin(fmax(a, -1), 0.5), SIZES(singles))
EACH(identity, 1, wn_activate(a, WN_IDENTITY), a, SIZES(singles))
EACH(relu, 1, wn_activate(a, WN_RELU), fmax(a, 0), SIZES(singles))
EACH(leaky_relu, 1, wn_activate(a, WN_LEAKY_RELU), fmax(a, a / 100), SIZES(singles))
EACH(sigmoid, 1, wn_activate(a, WN_SIGMOID), (1 + tanh(a / 2)) / 2, SIZES(singles))
EACH(tanh, 1, wn_activate(a, WN_TANH), tanh(a), SIZES(singles))
EACH(gelu, 1, wn_activate(a, WN_GELU), (1 + erf(a / sqrt(2))) * a / 2, SIZES(singles))
EACH(silu, 1, wn_activate(a, WN_SILU), a / (1 + exp(-a)), SIZES(singles))
EACH(sine, 1, wn_activate(a, WN_SINE), sin(a), SIZES(singles), .inputs = {{WN_FLOAT32, -50, 50, false}}, .tolerance = 2e-7)
EACH(where, 3, wn_where(wn_cast(a, WN_FLOAT32), b, c), a ? b : c, SIZES(triples), .inputs = {{WN_INT32, -1, 2, false}})
EACH(equal, 2, wn_equal(a, b), a == b, SIZES(pairs), .inputs = {HUGE_INTS, HUGE_INTS})
EACH(not_equal, 2, wn_not_equal(a, b), a != b, SIZES(pairs), .inputs = {BYTES, BYTES})
EACH(less, 2, wn_less(a, b), a < b, SIZES(pairs), STEP)
EACH(less_equal, 2, wn_less_equal(a, b), a <= b, SIZES(pairs), .inputs = {HUGE_INTS, HUGE_INTS})
EACH(greater, 2, wn_greater(a, b), a > b, SIZES(pairs), .inputs = {BYTES, BYTES})
EACH(greater_equal, 2, wn_greater_equal(a, b), a >= b, SIZES(pairs), .inputs = {INTS, INTS})
EACH(copy, 1, wn_copy(a), a, SIZES(singles))
EACH(copy_ints, 1, wn_copy(a), a, SIZES(singles), .inputs = {HUGE_INTS}, .tolerance = 1e-12)
EACH(copy_bytes, 1, wn_copy(a), a, SIZES(singles), .inputs = {BYTES})
EACH(float_to_int, 1, wn_cast(a, WN_INT32), trunc(a), SIZES(singles))
EACH(float_to_byte, 1, wn_cast(a, WN_UINT8), fmin(fmax(trunc(a), 0), 255), SIZES(singles), .inputs = {{WN_FLOAT32, -300, 300, false}})
EACH(int_to_float, 1, wn_cast(a, WN_FLOAT32), a, SIZES(singles), .inputs = {INTS})
EACH(int_to_byte, 1, wn_cast(a, WN_UINT8), fmin(fmax(a, 0), 255), SIZES(singles), .inputs = {INTS})
EACH(byte_to_float, 1, wn_cast(a, WN_FLOAT32), a, SIZES(singles), .inputs = {BYTES})
EACH(byte_to_int, 1, wn_cast(a, WN_INT32), a, SIZES(singles), .inputs = {BYTES})
EACH(expand, 2, wn_expand(a, wn_shape_of(wn_add(a, b))), a, SIZES(pairs))
/* clang-format on */

/* ---- Rearranging ---- */

/* args: the axis, start and stop. */
static const op_size slices[] = {{{S(7, 5)}, {0, 1, 6}},    {{S(7, 5)}, {1, 1, 4}},
                                 {{S(7, 5)}, {1, 2, 2}},    {{S(0, 5)}, {1, 0, 3}},
                                 {{S(3, 9, 4)}, {1, 4, 9}}, {{S(1, 32)}, {1, 16, 32}},
                                 {{S(65537, 3)}, {1, 1, 2}}};

static array slice(const array *in, const int64_t *args)
{
    wn_shape shape = in->shape;
    shape.dims[args[0]] = args[2] - args[1];
    array y = new_array(shape);
    for (int64_t i = 0, at[WN_MAX_RANK]; i < y.count; i++) {
        coordinates_of(&y, i, at);
        at[args[0]] += args[1];
        y.at[i] = *element(in, at, shape.rank);
    }
    return y;
}

/* args: the two axes. */
static const op_size swaps[] = {
    {{S(1, 1)}, {0, 1}},        {{S(0, 9)}, {0, 1}},         {{S(1, 9)}, {1, 0}},
    {{S(35, 79)}, {0, 1}},      {{S(128, 64)}, {1, 0}},      {{S(5, 4)}, {1, 1}},
    {{S(2, 70, 3, 9)}, {1, 3}}, {{S(9, 10, 3)}, {0, 1}},     {{S(65537, 3)}, {0, 1}},
    {{S(65537, 8)}, {0, 1}},    {{S(3, 61, 2, 65)}, {1, 3}}, {{S(1031, 521)}, {0, 1}},
    {{S(127, 1001)}, {0, 1}},   {{S(3, 2051)}, {0, 1}},      {{S(2, 13, 300)}, {1, 2}},
    {{S(2, 1021, 3)}, {1, 2}}};

static array transpose(const array *in, const int64_t *args)
{
    wn_shape shape = in->shape;
    shape.dims[args[0]] = in->shape.dims[args[1]];
    shape.dims[args[1]] = in->shape.dims[args[0]];
    array y = new_array(shape);
    for (int64_t i = 0, at[WN_MAX_RANK]; i < y.count; i++) {
        coordinates_of(&y, i, at);
        int64_t first = at[args[0]];
        at[args[0]] = at[args[1]];
        at[args[1]] = first;
        y.at[i] = *element(in, at, shape.rank);
    }
    return y;
}

static array flatten(const array *in, const int64_t *args)
{
    (void)args;
    return (array){S(in->count), in->count, in->at};
}

/* args: the axis. */
static const op_size parts[] = {{{S(2, 3), S(0, 3), S(5, 3)}, {0}},
                                {{S(5, 3), S(5, 1), S(5, 8)}, {1}},
                                {{S(0, 3), S(0, 1), S(0, 2)}, {1}},
                                {{S(2, 1, 4), S(2, 3, 4), S(2, 2, 4)}, {1}},
                                {{S(65537, 1), S(65537, 2), S(65537, 1)}, {1}}};

static array concat(const array *in, const int64_t *args)
{
    int64_t axis = args[0];
    wn_shape shape = in->shape;
    shape.dims[axis] += in[1].shape.dims[axis] + in[2].shape.dims[axis];
    array y = new_array(shape);
    for (int64_t i = 0, at[WN_MAX_RANK]; i < y.count; i++) {
        const array *part = in;
        for (coordinates_of(&y, i, at); at[axis] >= part->shape.dims[axis]; part++)
            at[axis] -= part->shape.dims[axis];
        y.at[i] = *element(part, at, shape.rank);
    }
    return y;
}

/* args: the axis, and last the length of the axis that is indexed. */
static const op_size gathers[] = {
    {{S(1), S(1)}, {[3] = 1}},        {{S(5, 3), S(0)}, {[3] = 5}},
    {{S(5, 0), S(2)}, {[3] = 5}},     {{S(7, 3, 5), S(40)}, {[3] = 7}},
    {{S(50, 784), S(9)}, {[3] = 50}}, {{S(65537, 2), S(65539)}, {[3] = 65537}}};

static const op_size takes[] = {{{S(1), S(1)}, {[3] = 1}},
                                {{S(4, 3), S(4, 0)}, {1, [3] = 3}},
                                {{S(33, 10), S(33, 1)}, {1, [3] = 10}},
                                {{S(3, 7, 5), S(3, 40, 5)}, {1, [3] = 7}},
                                {{S(700, 2), S(5, 2)}, {0, [3] = 700}},
                                {{S(65537, 3), S(65537, 2)}, {1, [3] = 3}}};

static array take(const array *in, const int64_t *args)
{
    wn_shape shape = in->shape;
    shape.dims[args[0]] = in[1].shape.dims[args[0]];
    array y = new_array(shape);
    for (int64_t i = 0, at[WN_MAX_RANK]; i < y.count; i++) {
        coordinates_of(&y, i, at);
        at[args[0]] = (int64_t)*element(&in[1], at, in[1].shape.rank);
        y.at[i] = *element(in, at, shape.rank);
    }
    return y;
}

/* The values, the row numbers and, for wn_assign_rows, the target. */
static const op_size placings[] = {{{S(1), S(1), S(1)}, {[3] = 1}},
                                   {{S(0, 3), S(0), S(4, 3)}, {[3] = 4}},
                                   {{S(70, 5, 9), S(70), S(6, 5, 9)}, {[3] = 6}},
                                   {{S(9, 2), S(9), S(5000, 2)}, {[3] = 5000}},
                                   {{S(65539, 2), S(65539), S(65537, 2)}, {[3] = 65537}}};

static array put(const array *in, bool sums)
{
    array y = new_array(in[2].shape);
    for (int64_t i = 0; !sums && i < y.count; i++)
        y.at[i] = in[2].at[i];
    for (int64_t i = 0, at[WN_MAX_RANK] = {0}; i < in->count; i++) {
        coordinates_of(in, i, at);
        at[0] = (int64_t)in[1].at[at[0]];
        double *place = element(&y, at, y.shape.rank);
        *place = (float)(in->at[i] + (sums ? *place : 0)); /* in order, so the bits must match */
    }
    return y;
}

static array scatter(const array *in, const int64_t *args)
{
    (void)args;
    return put(in, true);
}

static array overwrite(const array *in, const int64_t *args)
{
    (void)args;
    return put(in, false);
}

static wn_tensor *assigned(wn_tensor *to, const wn_tensor *rows, const wn_tensor *from)
{
    return wn_assign_rows(to, rows, from) ? NULL : to;
}

RUN(slice, wn_slice(a, (int)args[0], args[1], args[2]))
RUN(transpose, wn_transpose(a, (int)args[0], (int)args[1]))
RUN(reshape, wn_reshape(a, WN_SHAPE(-1)))
RUN(concat, wn_concat(WN_TENSORS(a, b, c), (int)args[0]))
RUN(gather, wn_gather_rows(a, b))
RUN(take, wn_take_along(a, b, (int)args[0]))
RUN(scatter, wn_scatter_rows(a, b, args[3]))
RUN(overwrite, assigned(c, b, a))

OP(slice, run_slice, slice, 1, SIZES(slices), EXACT)
OP(slice_bytes, run_slice, slice, 1, SIZES(slices), .inputs = {BYTES})
OP(transpose, run_transpose, transpose, 1, SIZES(swaps), EXACT)
OP(transpose_bytes, run_transpose, transpose, 1, SIZES(swaps), .inputs = {BYTES})
OP(reshape, run_reshape, flatten, 1, SIZES(singles), EXACT)
OP(concat, run_concat, concat, 3, SIZES(parts), EXACT)
OP(concat_bytes, run_concat, concat, 3, SIZES(parts), .inputs = {BYTES, BYTES, BYTES})
OP(gather_rows, run_gather, take, 2, SIZES(gathers), .inputs = {ANY, INDEX}, EXACT)
OP(gather_byte_rows, run_gather, take, 2, SIZES(gathers), .inputs = {BYTES, INDEX})
OP(take_along, run_take, take, 2, SIZES(takes), .inputs = {ANY, INDEX}, EXACT)
OP(take_bytes_along, run_take, take, 2, SIZES(takes), .inputs = {BYTES, INDEX})
OP(scatter_rows, run_scatter, scatter, 3, SIZES(placings), .inputs = {ANY, INDEX}, EXACT)
OP(assign_rows, run_overwrite, overwrite, 3, SIZES(placings), .inputs = {ANY, INDEX}, EXACT, STEP)
OP(assign_byte_rows, run_overwrite, overwrite, 3, SIZES(placings), .inputs = {BYTES, INDEX, BYTES})
