/* Layer normalisation as an op. */
#include "nn/layer_norm.h"
#include "runtime/parallel.h"
#include "tensor/tape.h"

static void norm_rows(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    (void)machine;
    for (int64_t row = first; row < end; row++)
        wni_norm_row(arguments, row, 0, 1);
}

static void norm_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_norm_args *a = arguments;
    wni_parallel_for(machine, a->rows, wni_grain(8192, a->width), norm_rows, a);
}

static const wni_kernel norm_kernel = {"layer_norm", sizeof(wni_norm_args), norm_cpu,
                                       WNI_CUDA(wni_norm_cuda)};

enum { X, WEIGHT, BIAS };

static wn_tensor *launch(wn_tensor *const *in, const wn_tensor *grad, wn_tensor *weight_terms)
{
    const wn_tensor *x = in[X];
    int64_t width = x->shape.dims[x->shape.rank - 1];
    wn_tensor *result = wni_empty(x->object.ctx, x->shape, WN_FLOAT32);
    if (x->count)
        wni_launch(x->object.ctx, &norm_kernel,
                   &(wni_norm_args){x->count / width, width, wni_read(x), wni_read(in[WEIGHT]),
                                    wni_read(in[BIAS]), wni_read(grad), wni_write(result),
                                    wni_write(weight_terms)});
    return result;
}

/* A statistic of each row, in a shape that broadcasts against the rows. */
static wn_tensor *per_row(const wn_tensor *statistic)
{
    wn_shape shape = wn_shape_of(statistic);
    shape.dims[shape.rank++] = 1;
    return wn_reshape(statistic, shape);
}

/* The backward kernel's formula, in ops that can be differentiated. */
static void composed_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    const wn_tensor *x = node->inputs[X], *weight = node->inputs[WEIGHT];
    wn_tensor *variance = wn_add_scalar(per_row(wn_variance(x, -1, 0)), WNI_NORM_EPSILON);
    wn_tensor *scale = wn_pow_scalar(variance, -0.5f);
    wn_tensor *normal = wn_mul(wn_sub(x, per_row(wn_mean(x, -1))), scale);
    wn_tensor *weighted = weight ? wn_mul(grad, weight) : grad;
    wn_tensor *centred = wn_sub(weighted, per_row(wn_mean(weighted, -1)));
    wn_tensor *along = wn_mul(normal, per_row(wn_mean(wn_mul(weighted, normal), -1)));
    grads[X] = wn_mul(scale, wn_sub(centred, along));
    grads[WEIGHT] = wni_wants(node, WEIGHT) ? wn_mul(grad, normal) : NULL;
}

static void norm_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    grads[BIAS] = grad;
    if (node->ctx->differentiating) {
        composed_rule(node, grad, grads);
        return;
    }
    if (wni_wants(node, WEIGHT))
        grads[WEIGHT] = wni_empty(node->ctx, grad->shape, WN_FLOAT32);
    grads[X] = launch(node->inputs, grad, grads[WEIGHT]);
}

wn_tensor *wn_layer_norm(const wn_tensor *x, const wn_tensor *weight, const wn_tensor *bias)
{
    wn_context *ctx = WNI_FLOATS(__func__, x, weight ? weight : x, bias ? bias : x);
    int last = -1;
    if (!ctx || !wni_resolve_axis(x, &last))
        return NULL;
    wn_tensors in = WNI_LIST(x, weight, bias);
    for (int i = WEIGHT; i <= BIAS; i++)
        if (in.items[i] && !wni_same_shape(&in.items[i]->shape, &WN_SHAPE(x->shape.dims[last])))
            wni_fail(ctx, WN_ERROR_SHAPE, "a %s of shape %s does not fit the last axis of %s",
                     i == BIAS ? "bias" : "weight", wni_show(&in.items[i]->shape).text,
                     wni_show(&x->shape).text);
    return wni_tape_record_composable(launch(in.items, NULL, NULL), norm_rule, in, NULL, 0);
}
