/* The matrix product as an op: its checks and its gradient rule. */
#include "ops/matmul/product.h"
#include "tensor/tape.h"

static void product_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_product *p = arguments;
#pragma omp parallel for num_threads(machine->threads)
    for (int64_t i = 0; i < p->m; i++)
        for (int64_t j = 0; j < p->n; j++)
            wni_product_element(p, i, j);
}

static const wni_kernel product_kernel = {"matmul", sizeof(wni_product), product_cpu,
                                          WNI_CUDA(wni_product_cuda)};

static void slope_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_slope_pass *s = arguments;
    (void)machine;
    for (int64_t i = 0; i < s->count; i++)
        wni_slope_element(s, i);
}

static wn_tensor *through_activation(const wn_tensor *grad, const wn_tensor *x, const wn_tensor *y,
                                     wn_activation activation)
{
    static const wni_kernel kernel = {"matmul_slope", sizeof(wni_slope_pass), slope_cpu,
                                      WNI_CUDA(wni_slope_pass_cuda)};
    wn_tensor *out = wni_empty(y->object.ctx, y->shape, WN_FLOAT32);
    wni_slope_pass s = {y->count,    wni_read(grad), wni_read(x),
                        wni_read(y), wni_write(out), activation};
    wni_launch(y->object.ctx, &kernel, &s);
    return out;
}

static wni_lines lines_of(const wn_tensor *t, bool columns)
{
    int64_t width = t->shape.dims[1];
    return (wni_lines){wni_read(t), columns ? 1 : width, columns ? width : 1};
}

/* Starts a product whose result is the gradient of an input. */
static wni_product gradient_of(const wni_node *node, int input, wn_tensor **grads)
{
    const wn_tensor *t = node->inputs[input];
    wn_tensor *collector = wni_collector(node, input);
    if (!collector)
        grads[input] = wni_empty(node->ctx, t->shape, WN_FLOAT32);
    return (wni_product){.m = t->shape.rank == 2 ? t->shape.dims[0] : 1,
                         .n = t->shape.dims[t->shape.rank - 1],
                         .c = wni_write(collector ? collector : grads[input]),
                         .accumulate = collector != NULL};
}

static void matmul_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const wn_matmul_options *options = (const wn_matmul_options *)node->settings;
    if (options->activation != WN_IDENTITY)
        grad = through_activation(grad, node->inputs[3], node->output, options->activation);
    if (!grad)
        return;
    for (int input = 0; input < 3; input++) {
        if (!wni_wants(node, input))
            continue;
        wni_product p = gradient_of(node, input, grads);
        p.k = grad->shape.dims[input == 0];
        wni_lines own = lines_of(grad, input != 0), other = {0};
        if (input < 2)
            other = lines_of(node->inputs[!input],
                             input ? !options->transpose_a : options->transpose_b);
        bool first = input == 0 ? !options->transpose_a : input == 1 && options->transpose_b;
        p.a = first ? own : other;
        p.b = first ? other : own;
        wni_launch(node->ctx, &product_kernel, &p);
    }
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
            wni_fail(ctx, WN_ERROR_SHAPE, "the bias has shape %s, and the product needs %s",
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
    wn_shape shape =
        WN_SHAPE(a->shape.dims[options.transpose_a], b->shape.dims[!options.transpose_b]);
    bool taped = wni_is_taped(a) || wni_is_taped(b) || wni_is_taped(options.bias);
    wni_begin(ctx);
    wn_tensor *c = wni_empty(ctx, shape, WN_FLOAT32), *before = NULL;
    if (taped && wni_activation_needs_x(options.activation))
        before = wni_empty(ctx, shape, WN_FLOAT32);
    wni_product p = {.m = shape.dims[0],
                     .n = shape.dims[1],
                     .k = b->shape.dims[options.transpose_b],
                     .a = lines_of(a, options.transpose_a),
                     .b = lines_of(b, !options.transpose_b),
                     .c = wni_write(c),
                     .bias = wni_read(options.bias),
                     .before = wni_write(before),
                     .activation = options.activation};
    wni_launch(ctx, &product_kernel, &p);
    return wni_end(ctx, wni_note(c, matmul_rule, WNI_LIST(a, b, options.bias, before), &options,
                                 sizeof options));
}

wn_tensor *wn_matmul(const wn_tensor *a, const wn_tensor *b)
{
    return matmul(__func__, a, b, (wn_matmul_options){0});
}

wn_tensor *wn_matmul_with(const wn_tensor *a, const wn_tensor *b, const wn_matmul_options *options)
{
    return matmul(__func__, a, b, options ? *options : (wn_matmul_options){0});
}
