/* Matmul as an op: its checks and its gradient rule. */
#include "ops/elementwise/map.h"
#include "ops/matmul/dispatch.h"
#include "tensor/tape.h"

/* The inputs of a matmul's node. The last three are only there for the rule. */
enum { A, B, BIAS, BEFORE, A_PACKED, B_PACKED };

/* A matmul that makes an input's gradient, or adds to the one that it has collected. */
static wni_gemm gradient_of(const wni_node *node, int input, wn_tensor **grads)
{
    const wn_tensor *t = node->inputs[input];
    /* Two matmuls of one launch must not add to the same place. */
    bool twice = input == B && t->node == node->inputs[A]->node;
    wn_tensor *leaf_grad = twice ? NULL : wni_leaf_grad(node, input);
    if (!leaf_grad)
        grads[input] = wni_empty(node->ctx, t->shape, WN_FLOAT32);
    return (wni_gemm){.m = input == BIAS ? 1 : t->shape.dims[0],
                      .n = t->shape.dims[t->shape.rank - 1],
                      .out = {.c = wni_write(leaf_grad ? leaf_grad : grads[input]),
                              .accumulate = leaf_grad && !t->node->single_use},
                      .bf16 = input != BIAS && node->ctx->options.precision == WN_BF16,
                      .can_wait = leaf_grad != NULL};
}

/* An operand in its packed form, which the gradient of the other one needs. */
static const wn_tensor *packed_of(const wni_node *node, int input)
{
    const wn_tensor *kept = node->inputs[A_PACKED + input];
    return kept ? kept : wni_pack(node->inputs[input], NULL);
}

static void matmul_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads);

/* If an operand came out of a matmul's activation and has no other use, its gradient goes back
 * through that activation as it is written, and the earlier matmul is spared a launch. One that
 * has kept packed operands does this as it packs. */
static void pass_activation(const wn_tensor *operand, wni_epilogue *out)
{
    wni_node *source = operand->node;
    if (source->rule != matmul_rule || source->users > 1 || source->inputs[BEFORE] ||
        source->inputs[A_PACKED] || source->inputs[B_PACKED])
        return;
    wn_matmul_options *options = (wn_matmul_options *)source->settings;
    out->gate = options->activation == WN_IDENTITY ? NULL : wni_read(operand);
    out->activation = options->activation;
    options->activation = WN_IDENTITY;
}

/* The same gradients as below, in ops that can be differentiated. */
static void composed_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wn_tensor *const *in = node->inputs;
    wn_matmul_options options = *(const wn_matmul_options *)node->settings;
    wn_activation activation = options.activation;
    options.activation = WN_IDENTITY;
    /* The saved sums are those of this matmul with no activation, so they go on the tape as that.
     */
    wn_tensor *before =
        wni_tape_record(wn_detach(in[BEFORE]), matmul_rule, WN_TENSORS(in[A], in[B], in[BIAS]),
                        &options, sizeof options);
    wn_tensor *z = wni_activation_backward(grad, before, node->output, activation);
    bool ta = options.transpose_a, tb = options.transpose_b;
    if (wni_wants(node, A))
        grads[A] =
            wn_matmul_with(ta ? in[B] : z, ta ? z : in[B],
                           &(wn_matmul_options){.transpose_a = ta && tb, .transpose_b = ta || !tb});
    if (wni_wants(node, B))
        grads[B] =
            wn_matmul_with(tb ? z : in[A], tb ? in[A] : z,
                           &(wn_matmul_options){.transpose_a = tb || !ta, .transpose_b = ta && tb});
    grads[BIAS] = z;
}

/* With z the gradient before the activation, a gets z b', b gets a' z, and the bias a row of ones
 * times z. For the tensor cores, one pass turns the output's gradient into the packed z and its
 * sums over bands of rows, and z itself is never stored. */
static void matmul_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    if (node->ctx->differentiating) {
        composed_rule(node, grad, grads);
        return;
    }
    const wn_matmul_options *options = (const wn_matmul_options *)node->settings;
    const bool transposed[] = {options->transpose_a, options->transpose_b};
    const wn_tensor *packed[2] = {0}, *z_packed = NULL, *z = grad;
    wni_pack_extras extras = {.activation = options->activation,
                              .x = node->inputs[BEFORE],
                              .y = node->output,
                              .wants_sums = wni_wants(node, BIAS)};
    bool pack = wni_packs(node->ctx, grad->shape.dims[0], grad->shape.dims[1],
                          node->inputs[B]->shape.dims[transposed[B]]);
    for (int input = A; input <= B && pack; input++)
        pack = !wni_wants(node, !input) || (packed[input] = packed_of(node, input));
    if (!pack || !(z_packed = wni_pack(grad, &extras)))
        z = wni_activation_backward(grad, extras.x, extras.y, extras.activation);
    if (!z)
        return;

    wni_gemms gemms = {0};
    for (int input = B; input >= A; input--) { /* the gradient that is read next is written last */
        if (!wni_wants(node, input))
            continue;
        wni_gemm p = gradient_of(node, input, grads);
        wni_gemm_operand own = wni_gemm_operand_of(z, input == A, z_packed);
        wni_gemm_operand other =
            wni_gemm_operand_of(node->inputs[!input], transposed[!input] == (input == B),
                                z_packed ? packed[!input] : NULL);
        bool z_first = transposed[input] == (input == B);
        p.k = z->shape.dims[!input];
        p.a = z_first ? own : other;
        p.b = z_first ? other : own;
        if (!z_packed)
            pass_activation(node->inputs[input], &p.out);
        gemms.items[gemms.count++] = p;
    }
    if (wni_wants(node, BIAS)) {
        const wn_tensor *rows = z_packed ? extras.sums : z;
        wni_gemm p = gradient_of(node, BIAS, grads);
        p.k = rows->shape.dims[0];
        p.b = wni_gemm_operand_of(rows, false, NULL);
        gemms.items[gemms.count++] = p;
    }
    wni_multiply(node->ctx, &gemms);
}

static bool fits(wn_context *ctx, const wn_tensor *a, const wn_tensor *b,
                 const wn_matmul_options *options)
{
    const wn_tensor *bias = options->bias;
    if (a->shape.rank != 2 || b->shape.rank != 2)
        wni_fail(ctx, WN_ERROR_SHAPE, "needs two matrices, not %s and %s; wn_reshape makes one",
                 wni_show(&a->shape).text, wni_show(&b->shape).text);
    else if (a->shape.dims[!options->transpose_a] != b->shape.dims[options->transpose_b])
        wni_fail(ctx, WN_ERROR_SHAPE, "cannot multiply %s%s by %s%s: the inner sizes differ",
                 wni_show(&a->shape).text, options->transpose_a ? " transposed" : "",
                 wni_show(&b->shape).text, options->transpose_b ? " transposed" : "");
    else if (!wni_activation_name(options->activation))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is not an activation", (int)options->activation);
    else if (bias && wni_accept(ctx, bias, &wni_tensor_kind) &&
             wni_expect_dtype(bias, WN_FLOAT32, "the bias")) {
        wn_shape wanted = WN_SHAPE(b->shape.dims[!options->transpose_b]);
        if (!wni_same_shape(&bias->shape, &wanted))
            wni_fail(ctx, WN_ERROR_SHAPE, "the bias has shape %s, and the result needs %s",
                     wni_show(&bias->shape).text, wni_show(&wanted).text);
    }
    return !ctx->status;
}

static wn_tensor *matmul(const char *call, const wn_tensor *a, const wn_tensor *b,
                         wn_matmul_options options)
{
    wn_context *ctx = WNI_FLOATS(call, a, b);
    if (!ctx || !fits(ctx, a, b, &options))
        return NULL;
    int64_t m = a->shape.dims[options.transpose_a], n = b->shape.dims[!options.transpose_b];
    int64_t k = b->shape.dims[options.transpose_b];
    wni_begin(ctx);
    wn_tensor *c = wni_empty(ctx, WN_SHAPE(m, n), WN_FLOAT32), *before = NULL;
    if (wni_activation_needs_x(options.activation) &&
        (wni_is_taped(a) || wni_is_taped(b) || wni_is_taped(options.bias)))
        before = wni_empty(ctx, WN_SHAPE(m, n), WN_FLOAT32);
    wn_tensor *a_packed = wni_packs(ctx, m, n, k) ? wni_pack(a, NULL) : NULL;
    wn_tensor *b_packed = a_packed ? wni_pack(b, NULL) : NULL;
    wni_gemm gemm = {.m = m,
                     .n = n,
                     .k = k,
                     .a = wni_gemm_operand_of(a, !options.transpose_a, b_packed ? a_packed : NULL),
                     .b = wni_gemm_operand_of(b, options.transpose_b, b_packed),
                     .out = {.c = wni_write(c),
                             .bias = wni_read(options.bias),
                             .before = wni_write(before),
                             .activation = options.activation},
                     .bf16 = ctx->options.precision == WN_BF16};
    wni_multiply(ctx, &(wni_gemms){.count = 1, .items = {gemm}});

    /* The tape keeps the packed operands that the rule will want, unless memory is getting short.
     */
    bool roomy = (size_t)ctx->stats.bytes < ctx->device->capacity / 4;
    wni_tape_record(c, matmul_rule,
                    WN_TENSORS(a, b, options.bias, before,
                               roomy && wni_is_taped(b) ? a_packed : NULL,
                               roomy && wni_is_taped(a) ? b_packed : NULL),
                    &options, sizeof options);
    return wni_end(ctx, c);
}

wn_tensor *wn_matmul(const wn_tensor *a, const wn_tensor *b)
{
    return matmul(__func__, a, b, (wn_matmul_options){0});
}

wn_tensor *wn_matmul_with(const wn_tensor *a, const wn_tensor *b, const wn_matmul_options *options)
{
    return matmul(__func__, a, b, options ? *options : (wn_matmul_options){0});
}
