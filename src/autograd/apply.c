/* A user's op on the tape. */
#include <string.h>

#include "tensor/tape.h"

_Static_assert(sizeof(wn_op) <= WNI_SETTINGS_BYTES, "a node keeps a copy of the op");

static void user_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wn_context *ctx = node->ctx;
    wn_op op;
    memcpy(&op, node->settings, sizeof op);
    const wn_tensor *given[WNI_MAX_INPUTS] = {0};
    wni_caller caller = wni_callback_begin(ctx);
    op.backward((wn_tensors){node->input_count, node->inputs}, node->output, grad, given, op.user);
    wni_callback_end(ctx, caller);
    for (int i = 0; i < node->input_count; i++) {
        if (!given[i] || !wni_accept(ctx, given[i], &wni_tensor_kind) ||
            !wni_expect_dtype(given[i], WN_FLOAT32, "a gradient"))
            continue;
        if (wni_same_shape(&given[i]->shape, &node->inputs[i]->shape))
            grads[i] = (wn_tensor *)given[i];
        else
            wni_fail(ctx, WN_ERROR_SHAPE, "%s gave input %d, of shape %s, a gradient of shape %s",
                     node->name, i, wni_show(&node->inputs[i]->shape).text,
                     wni_show(&given[i]->shape).text);
    }
}

static wn_tensor *apply(const char *call, const wn_op *op, wn_tensors inputs, bool first_order)
{
    wn_context *ctx = wni_operands(call, inputs, false);
    if (!ctx)
        return NULL;
    if (!op || !op->forward || !op->backward) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "an op needs a forward and a backward function");
        return NULL;
    }
    if (inputs.count > WNI_MAX_INPUTS) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "got %d inputs; an op takes at most %d", inputs.count,
                 WNI_MAX_INPUTS);
        return NULL;
    }
    wni_begin(ctx);
    ctx->no_grad++;
    wni_caller caller = wni_callback_begin(ctx);
    wn_tensor *y = op->forward(inputs, op->user);
    wni_callback_end(ctx, caller);
    ctx->no_grad--;
    if (!y)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the op's forward function returned NULL");
    wni_operands(call, inputs, false); /* the function may have freed one */
    /* A handle of its own, since the function may return one of its inputs. */
    y = wni_accept(ctx, y, &wni_tensor_kind) ? wn_detach(y) : NULL;
    y = wni_tape_record(y, user_rule, inputs, op, sizeof *op);
    if (y && y->node) {
        y->node->name = op->name ? op->name : y->node->name;
        y->node->first_order = first_order;
    }
    return wni_end(ctx, y);
}

wn_tensor *wn_apply(const wn_op *op, wn_tensors inputs)
{
    return apply(__func__, op, inputs, true);
}

wn_tensor *wn_apply_differentiable(const wn_op *op, wn_tensors inputs)
{
    return apply(__func__, op, inputs, false);
}
