/* The elementwise ops, and their gradient rules. */
#include <string.h>

#include "ops/elementwise/map.h"
#include "tensor/tape.h"

#define X(constant, name, needs_x, value, derivative) {WNI_OF_##constant, WNI_BACK_##constant},
static const struct {
    wni_formula forward, backward;
} activations[] = {WNI_ACTIVATIONS(X)};
#undef X

_Static_assert(sizeof(wni_map) <= WNI_SETTINGS_BYTES, "a node keeps its op's map");

/* The gradient of operand k of y = op(a, b, c), from the gradient g of y. */
static wn_tensor *gradient(const wni_map *op, int k, wn_tensor *g, const wn_tensor *y)
{
    const wn_tensor *a = op->operands[0], *b = op->operands[1];
    wni_map map;
    switch (op->formula) {
    case WNI_SUB: return k == 0 ? g : wn_neg(g);
    case WNI_NEG: return wn_neg(g);
    case WNI_MUL: map = WNI_MAP(WNI_MUL, g, k == 0 ? b : a); break;
    case WNI_DIV: map = k == 0 ? WNI_MAP(WNI_DIV, g, b) : WNI_MAP(WNI_BACK_DIVISOR, g, a, b); break;
    case WNI_POW: map = WNI_MAP(k == 0 ? WNI_BACK_BASE : WNI_BACK_EXPONENT, g, a, b); break;
    case WNI_MINIMUM: map = WNI_MAP(WNI_BACK_LARGER, g, op->operands[!k], op->operands[k]); break;
    case WNI_MAXIMUM: map = WNI_MAP(WNI_BACK_LARGER, g, op->operands[k], op->operands[!k]); break;
    case WNI_EXP: map = WNI_MAP(WNI_MUL, g, y); break;
    case WNI_LOG: map = WNI_MAP(WNI_DIV, g, a); break;
    case WNI_SQRT: map = WNI_MAP(WNI_BACK_SQRT, g, y); break;
    case WNI_ABS: map = WNI_MAP(WNI_BACK_ABS, g, a); break;
    case WNI_SIN: map = WNI_MAP(WNI_BACK_SIN, g, a); break;
    case WNI_COS: map = WNI_MAP(WNI_BACK_COS, g, a); break;
    case WNI_CLAMP: map = WNI_MAP(WNI_BACK_CLAMP, g, a, y); break;
    case WNI_WHERE:
        return wni_map_new(g->object.ctx, WNI_MAP(WNI_WHERE, a, k == 1 ? g : 0, k == 2 ? g : 0));
    case WNI_ADD:
    case WNI_COPY_FLOATS: return g;
    default: return wni_activation_backward(g, a, y, (wn_activation)op->mode);
    }
    map.constants[1] = map.constants[2] = op->constants[1]; /* wherever a scalar b went */
    return wni_map_new(g->object.ctx, map);
}

static void rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wni_map op;
    memcpy(&op, node->settings, sizeof op);
    for (int k = 0; k < WNI_MAP_OPERANDS; k++)
        op.operands[k] = node->inputs[k];
    for (int k = op.formula == WNI_WHERE; k < WNI_MAP_OPERANDS; k++)
        if (wni_wants(node, k))
            grads[k] = gradient(&op, k, grad, node->output);
}

/* Runs a differentiable op. `ctx` is NULL if its operands were refused. */
static wn_tensor *apply(wn_context *ctx, wni_map op)
{
    if (!ctx)
        return NULL;
    wn_tensors inputs = WNI_LIST(op.operands[0], op.operands[1], op.operands[2]);
    return wni_tape_record(wni_map_new(ctx, op), rule, inputs, &op, sizeof op);
}

static wn_tensor *with_scalar(const char *call, wni_formula formula, const wn_tensor *a, float b)
{
    return apply(WNI_FLOATS(call, a),
                 (wni_map){.formula = formula, .operands = {a}, .constants = {0, b}});
}

wn_tensor *wn_add(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_ADD, a, b));
}

wn_tensor *wn_sub(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_SUB, a, b));
}

wn_tensor *wn_mul(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MUL, a, b));
}

wn_tensor *wn_div(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_DIV, a, b));
}

wn_tensor *wn_pow(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_POW, a, b));
}

wn_tensor *wn_minimum(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MINIMUM, a, b));
}

wn_tensor *wn_maximum(const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, a, b), WNI_MAP(WNI_MAXIMUM, a, b));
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
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_NEG, x));
}

wn_tensor *wn_exp(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_EXP, x));
}

wn_tensor *wn_log(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_LOG, x));
}

wn_tensor *wn_sqrt(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_SQRT, x));
}

wn_tensor *wn_abs(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_ABS, x));
}

wn_tensor *wn_sin(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_SIN, x));
}

wn_tensor *wn_cos(const wn_tensor *x)
{
    return apply(WNI_FLOATS(__func__, x), WNI_MAP(WNI_COS, x));
}

wn_tensor *wn_clamp(const wn_tensor *x, float low, float high)
{
    wn_context *ctx = WNI_FLOATS(__func__, x);
    if (ctx && !(low <= high))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "low (%g) must not be above high (%g)", low, high);
    return apply(ctx,
                 (wni_map){.formula = WNI_CLAMP, .operands = {x}, .constants = {0, low, high}});
}

wn_tensor *wn_where(const wn_tensor *condition, const wn_tensor *a, const wn_tensor *b)
{
    return apply(WNI_FLOATS(__func__, condition, a, b), WNI_MAP(WNI_WHERE, condition, a, b));
}

wn_tensor *wn_activate(const wn_tensor *x, wn_activation activation)
{
    wn_context *ctx = WNI_FLOATS(__func__, x);
    if (wni_activation_name(activation))
        return apply(ctx, (wni_map){activations[activation].forward, {x}, .mode = (int)activation});
    if (ctx)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is not a wn_activation", (int)activation);
    return NULL;
}

wn_tensor *wni_activation_backward(wn_tensor *grad, const wn_tensor *x, const wn_tensor *y,
                                   wn_activation activation)
{
    if (!grad || activation == WN_IDENTITY)
        return grad;
    x = wni_activation_needs_x(activation) ? x : NULL;
    return wni_map_new(grad->object.ctx, WNI_MAP(activations[activation].backward, grad, x, y));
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
        return apply(ctx, WNI_MAP(from_to[x->dtype][dtype], x));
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
    wni_copy_into(to, to->buffer == from->buffer ? wn_copy(from) : from); /* the two may overlap */
    wni_end(ctx, NULL);
    return ctx->status;
}
