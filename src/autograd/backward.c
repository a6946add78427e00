/* The backward pass. Nodes wait in a queue, newest first: every op that used a tensor is newer than
 * the op that made it, so a node's gradient is complete when it reaches the front. */
#include "autograd/backward.h"
#include "ops/elementwise/map.h"
#include "tensor/tape.h"

/* Sums over the axes along which a tensor of this shape was broadcast. */
static wn_tensor *sum_to_shape(wn_tensor *grad, const wn_tensor *like)
{
    const wn_shape *shape = &like->shape;
    for (int back = grad->shape.rank; grad && back > 0; back--) {
        int axis = grad->shape.rank - back;
        int64_t wanted = back > shape->rank ? 1 : shape->dims[shape->rank - back];
        if (grad->shape.dims[axis] != wanted)
            grad = wn_sum(grad, axis);
    }
    return wn_reshape(grad, *shape);
}

static void deliver(const wn_tensor *to, wn_tensor *grad, wni_node **queue)
{
    wni_node *node = to->node;
    grad = sum_to_shape(grad, to);
    if (!grad)
        return;
    if (wni_is_leaf(node)) {
        wni_map_into(node->grad, WNI_MAP(WNI_ADD, node->grad, grad));
    } else if (node->grad) {
        wn_tensor *sum = wni_adopt(wn_add(node->grad, grad));
        if (sum) {
            wni_drop(node->grad);
            node->grad = sum;
        }
    } else {
        node->grad = wni_adopt(grad);
        node->holders++;
        while (*queue && (*queue)->time > node->time)
            queue = &(*queue)->next;
        node->next = *queue;
        *queue = node;
    }
}

static void pass_through(wni_node *node, wni_node **queue)
{
    wn_context *ctx = node->ctx;
    if (!node->rule)
        wni_fail(ctx, WN_ERROR_STATE,
                 "an earlier backward pass freed the tape of %s; compute the loss again, or add "
                 "the losses and call wn_backward once",
                 node->name);
    else if (node->versions != wni_node_versions(node))
        wni_fail(ctx, WN_ERROR_STATE,
                 "a tensor that %s used or made was overwritten since, so its gradient is lost",
                 node->name);
    if (ctx->status || !node->rule)
        return;
    wn_tensor *grads[WNI_MAX_INPUTS] = {0};
    wni_begin(ctx);
    node->rule(node, node->grad, grads);
    for (int i = 0; i < node->input_count; i++)
        if (grads[i] && wni_wants(node, i))
            deliver(node->inputs[i], grads[i], queue);
    wni_end(ctx, NULL);
}

wn_status wni_backward(wn_tensor *loss, wni_collected collected, const void *user)
{
    wn_context *ctx = WNI_FLOATS("wn_backward", loss);
    if (!ctx)
        return wni_refusal(loss);
    if (loss->count != 1)
        return wni_fail(ctx, WN_ERROR_SHAPE,
                        "the loss has shape %s; reduce it to one element with wn_sum or wn_mean",
                        wni_show(&loss->shape).text);
    if (!loss->node || loss->node->frozen)
        return wni_fail(ctx, WN_ERROR_STATE,
                        "the loss is not on the tape: it depends on no trainable tensor that is "
                        "not frozen, was made "
                        "under wn_no_grad_begin, or went through wn_keep or wn_detach");
    wni_begin(ctx);
    ctx->no_grad++;
    wni_node *queue = NULL;
    if (loss->node->takes_null) { /* which spares a training step two launches */
        queue = loss->node;
        queue->holders++;
        queue->next = NULL;
    }
    wn_tensor *one = queue ? NULL : wn_ones(ctx, loss->shape);
    if (one)
        deliver(loss, one, &queue);
    while (queue) {
        wni_node *node = queue;
        queue = node->next;
        pass_through(node, &queue);
        for (int i = 0; collected && i < node->input_count; i++)
            if (wni_wants(node, i) && wni_is_leaf(node->inputs[i]->node))
                collected(node->inputs[i], user);
        wni_node_empty(node);
        wni_node_release(node);
    }
    ctx->no_grad--;
    wni_end(ctx, NULL);
    return ctx->status;
}

wn_status wn_backward(wn_tensor *loss)
{
    return wni_backward(loss, NULL, NULL);
}
