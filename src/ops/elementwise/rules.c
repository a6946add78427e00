/* The gradient rules of the elementwise formulas. A rule applies a BACK formula, which has a rule
 * of its own, and so on to any order. */
#include "ops/elementwise/map.h"
#include "tensor/tape.h"

#define X(constant, name, needs_x, value, derivative) {WNI_OF_##constant, WNI_BACK_##constant},
static const struct {
    wni_formula forward, backward;
} activations[] = {WNI_ACTIVATIONS(X)};
#undef X

_Static_assert(sizeof(wni_map) <= WNI_SETTINGS_BYTES, "a node keeps its op's map");

/* NULL if an error stands, as it does when an operand could not be computed. */
#define OP(ctx, ...) wni_map_op(ctx, WNI_MAP(__VA_ARGS__))

static wn_tensor *mul_three(wn_context *ctx, int factor, const wn_tensor *a, const wn_tensor *b,
                            const wn_tensor *c)
{
    return wni_map_op(ctx, (wni_map){WNI_MUL_THREE, {a, b, c}, .mode = factor});
}

wni_map wni_activation_map(const wn_tensor *x, wn_activation activation)
{
    return (wni_map){activations[activation].forward, {x}, .mode = (int)activation};
}

wn_tensor *wni_activation_backward(wn_tensor *grad, const wn_tensor *x, const wn_tensor *y,
                                   wn_activation activation)
{
    if (!grad || activation == WN_IDENTITY)
        return grad;
    x = wni_activation_needs_x(activation) ? x : NULL;
    wni_map map = {activations[activation].backward, {grad, x, y}, .mode = (int)activation};
    return wni_map_op(grad->object.ctx, map);
}

/* g h times the derivative of an activation's derivative: by x if that needs x, and else by y. */
static wn_tensor *curvature(wn_activation activation, const wn_tensor *g, const wn_tensor *h,
                            const wn_tensor *x, const wn_tensor *y)
{
    wn_context *ctx = g->object.ctx;
    switch (activation) {
    case WN_IDENTITY:
    case WN_RELU:
    case WN_LEAKY_RELU: break;
    case WN_SIGMOID: return mul_three(ctx, -2, g, h, wn_sub_scalar(y, 0.5f));
    case WN_TANH: return mul_three(ctx, -2, g, h, y);
    case WN_SINE: return mul_three(ctx, -1, g, h, y);
    case WN_GELU: { /* (2 - x^2) times the normal density, which is 0 long before x^2 overflows */
        wn_tensor *square = wn_pow_scalar(wn_clamp(x, -20, 20), 2);
        wn_tensor *density = wn_mul_scalar(wn_exp(wn_mul_scalar(square, -0.5f)), 0.39894228f);
        return mul_three(ctx, -1, g, h, wn_mul(density, wn_sub_scalar(square, 2)));
    }
    case WN_SILU: { /* s t (2 + x (t - s)), where s is the sigmoid of x, and t is 1 - s */
        wn_tensor *s = wn_activate(x, WN_SIGMOID), *t = wn_activate(wn_neg(x), WN_SIGMOID);
        wn_tensor *rest = wn_add_scalar(wn_mul(x, wn_sub(t, s)), 2);
        return mul_three(ctx, 1, g, h, mul_three(ctx, 1, s, t, rest));
    }
    }
    return NULL;
}

/* g times the second derivative of b^c: by b twice, or by b and by c. */
static wn_tensor *power_curvature(const wn_tensor *g, const wn_tensor *b, const wn_tensor *c,
                                  bool mixed)
{
    wn_context *ctx = b->object.ctx;
    wn_tensor *lowered = wn_sub_scalar(c, 1);
    wn_tensor *term = OP(ctx, mixed ? WNI_BACK_EXPONENT : WNI_BACK_BASE, wn_mul(g, c), b, lowered);
    return mixed ? wn_add(term, wn_mul(g, wn_pow(b, lowered))) : term;
}

/* The gradient of operand k of y = BACK(a, b, c), from the gradient g of y. NULL stands for zero.
 */
static wn_tensor *second_gradient(wni_map op, int k, wn_tensor *g, const wn_tensor *y)
{
    wn_context *ctx = g->object.ctx;
    const wn_tensor *a = op.operands[0], *b = op.operands[1], *c = op.operands[2];
    if (k == 0) { /* each is linear in a */
        op.operands[0] = g;
        return wni_map_op(ctx, op);
    }
    switch (op.formula) {
    case WNI_BACK_LARGER:
    case WNI_BACK_ABS:
    case WNI_BACK_CLAMP: return NULL;
    case WNI_BACK_DIVISOR:
        return k == 1 ? OP(ctx, WNI_BACK_DIVISOR, g, a, c)
                      : wn_div(wn_mul_scalar(wn_mul(g, y), -2), c);
    case WNI_BACK_BASE:
        if (c)
            return power_curvature(wn_mul(g, a), b, c, k == 2);
        if (op.constants[2] == 0)
            return NULL;
        op.operands[0] = wn_mul_scalar(wn_mul(g, a), op.constants[2]);
        op.constants[2] -= 1;
        return wni_map_op(ctx, op);
    case WNI_BACK_EXPONENT:
        return k == 1 ? power_curvature(wn_mul(g, a), b, c, true)
                      : OP(ctx, WNI_BACK_EXPONENT, wn_mul(g, y), b, wn_zeros(ctx, WN_SCALAR));
    case WNI_BACK_SQRT: return wn_neg(wn_div(wn_mul(g, y), b));
    case WNI_BACK_SIN: return OP(ctx, WNI_BACK_COS, wn_mul(g, a), b);
    case WNI_BACK_COS: return wn_neg(OP(ctx, WNI_BACK_SIN, wn_mul(g, a), b));
    default: return k == (b ? 1 : 2) ? curvature((wn_activation)op.mode, g, a, b, c) : NULL;
    }
}

/* The gradient of operand k of y = op(a, b, c), from the gradient g of y. */
static wn_tensor *gradient(const wni_map *op, int k, wn_tensor *g, const wn_tensor *y)
{
    wn_context *ctx = g->object.ctx;
    const wn_tensor *a = op->operands[0], *b = op->operands[1];
    wni_map map;
    switch (op->formula) {
    case WNI_SUB: return k == 0 ? g : wn_neg(g);
    case WNI_NEG: return wn_neg(g);
    case WNI_MUL: map = WNI_MAP(WNI_MUL, g, k == 0 ? b : a); break;
    case WNI_MUL_THREE:
        return mul_three(ctx, op->mode, g, op->operands[(k + 1) % 3], op->operands[(k + 2) % 3]);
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
    case WNI_WHERE: return OP(ctx, WNI_WHERE, a, k == 1 ? g : 0, k == 2 ? g : 0);
    case WNI_ADD:
    case WNI_COPY_FLOATS: return g;
    default:
        return op->formula == activations[op->mode].forward
                   ? wni_activation_backward(g, a, y, (wn_activation)op->mode)
                   : second_gradient(*op, k, g, y);
    }
    map.constants[1] = map.constants[2] = op->constants[1]; /* wherever a scalar b went */
    return wni_map_op(ctx, map);
}

static void rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wni_map op = *(const wni_map *)node->settings;
    for (int k = 0; k < WNI_MAP_OPERANDS; k++)
        op.operands[k] = node->inputs[k];
    for (int k = op.formula == WNI_WHERE; k < WNI_MAP_OPERANDS; k++)
        if (wni_wants(node, k))
            grads[k] = gradient(&op, k, grad, node->output);
}

wn_tensor *wni_map_op(wn_context *ctx, wni_map map)
{
    if (!ctx)
        return NULL;
    wn_tensors inputs = WN_TENSORS(map.operands[0], map.operands[1], map.operands[2]);
    return wni_tape_record(wni_map_new(ctx, map), rule, inputs, &map, sizeof map);
}
