/* The elementwise ops. */
#include "ops/elementwise/map.h"

static wn_tensor *with_scalar(const char *call, wni_formula formula, const wn_tensor *a, float b)
{
    return wni_map_op(WNI_FLOATS(call, a),
                      (wni_map){.formula = formula, .operands = {a}, .constants = {0, b}});
}

wn_tensor *wn_add(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_ADD, a, b));
}

wn_tensor *wn_sub(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_SUB, a, b));
}

wn_tensor *wn_mul(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MUL, a, b));
}

wn_tensor *wn_div(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_DIV, a, b));
}

wn_tensor *wn_pow(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_POW, a, b));
}

wn_tensor *wn_minimum(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MINIMUM, a, b));
}

wn_tensor *wn_maximum(const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MAXIMUM, a, b));
}

wn_tensor *wn_add_scalar(const wn_tensor *a, float b)
{
    return with_scalar(__func__, WNI_ADD, a, b);
}

wn_tensor *wn_sub_scalar(const wn_tensor *a, float b)
{
    return with_scalar(__func__, WNI_SUB, a, b);
}

wn_tensor *wn_mul_scalar(const wn_tensor *a, float b)
{
    return with_scalar(__func__, WNI_MUL, a, b);
}

wn_tensor *wn_div_scalar(const wn_tensor *a, float b)
{
    return with_scalar(__func__, WNI_DIV, a, b);
}

wn_tensor *wn_pow_scalar(const wn_tensor *a, float b)
{
    return with_scalar(__func__, WNI_POW, a, b);
}

wn_tensor *wn_neg(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_NEG, x));
}

wn_tensor *wn_exp(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_EXP, x));
}

wn_tensor *wn_log(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_LOG, x));
}

wn_tensor *wn_sqrt(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_SQRT, x));
}

wn_tensor *wn_abs(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_ABS, x));
}

wn_tensor *wn_sin(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_SIN, x));
}

wn_tensor *wn_cos(const wn_tensor *x)
{
    return wni_map_op(WNI_FLOATS(__func__, x), WNI_MAP(WNI_COS, x));
}

wn_tensor *wn_clamp(const wn_tensor *x, float low, float high)
{
    wn_context *ctx = WNI_FLOATS(__func__, x);
    if (ctx && !(low <= high))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "low (%g) must not be above high (%g)", low, high);
    return wni_map_op(
        ctx, (wni_map){.formula = WNI_CLAMP, .operands = {x}, .constants = {0, low, high}});
}

wn_tensor *wn_where(const wn_tensor *condition, const wn_tensor *a, const wn_tensor *b)
{
    return wni_map_op(WNI_FLOATS(__func__, condition, a, b), WNI_MAP(WNI_WHERE, condition, a, b));
}

wn_tensor *wn_activate(const wn_tensor *x, wn_activation activation)
{
    wn_context *ctx = WNI_FLOATS(__func__, x);
    if (wni_activation_name(activation))
        return wni_map_op(ctx, wni_activation_map(x, activation));
    if (ctx)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is not a wn_activation", (int)activation);
    return NULL;
}

static wn_tensor *compare(const char *call, const wn_tensor *a, const wn_tensor *b, int outcomes)
{
    static const wni_formula formulas[] = {WNI_COMPARE_FLOATS, WNI_COMPARE_INTS, WNI_COMPARE_BYTES};
    wn_context *ctx = WNI_OPERANDS(call, a, b);
    if (!ctx || !wni_expect_dtype(b, a->dtype, "the second operand, like the first,"))
        return NULL;
    return wni_map_new(ctx, (wni_map){formulas[a->dtype], {a, b}, .mode = outcomes});
}

wn_tensor *wn_equal(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_EQUAL);
}

wn_tensor *wn_not_equal(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_LESS | WNI_GREATER | WNI_UNORDERED);
}

wn_tensor *wn_less(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_LESS);
}

wn_tensor *wn_less_equal(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_LESS | WNI_EQUAL);
}

wn_tensor *wn_greater(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_GREATER);
}

wn_tensor *wn_greater_equal(const wn_tensor *a, const wn_tensor *b)
{
    return compare(__func__, a, b, WNI_GREATER | WNI_EQUAL);
}

static wn_tensor *cast(const char *call, const wn_tensor *x, wn_dtype dtype)
{
    static const wni_formula from_to[3][3] = {
        {WNI_COPY_FLOATS, WNI_FLOAT_TO_INT, WNI_FLOAT_TO_BYTE},
        {WNI_INT_TO_FLOAT, WNI_COPY_INTS, WNI_INT_TO_BYTE},
        {WNI_BYTE_TO_FLOAT, WNI_BYTE_TO_INT, WNI_COPY_BYTES},
    };
    wn_context *ctx = WNI_OPERANDS(call, x);
    if (ctx && (unsigned)dtype <= WN_UINT8)
        return wni_map_op(ctx, WNI_MAP(from_to[x->dtype][dtype], x));
    if (ctx)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is not a wn_dtype", (int)dtype);
    return NULL;
}

wn_tensor *wn_cast(const wn_tensor *x, wn_dtype dtype)
{
    return cast(__func__, x, dtype);
}

wn_tensor *wn_copy(const wn_tensor *x)
{
    return WNI_OPERANDS(__func__, x) ? cast(__func__, x, x->dtype) : NULL;
}

wn_status wn_assign(wn_tensor *to, const wn_tensor *from)
{
    wn_context *ctx = WNI_OPERANDS(__func__, to, from);
    if (!ctx || !wni_expect_dtype(from, to->dtype, "the source, like the target,"))
        return wni_refusal(to ? to : from);
    wni_begin(ctx);
    wni_copy_into(to, wni_may_overlap(to, from) ? wn_copy(from) : from);
    wni_end(ctx, NULL);
    return ctx->status;
}
