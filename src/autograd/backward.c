/* The backward pass. It adds to the gradients of the trainable tensors, records nothing, and frees
 * each node as it leaves it. */
#include "autograd/backward.h"
#include "autograd/pass.h"
#include "ops/elementwise/map.h"

static void enqueue(wni_node **queue, wni_node *node)
{
    node->holders++;
    wni_queue_push(queue, node);
}

static void deliver(const wn_tensor *to, wn_tensor *grad, wni_node **queue)
{
    wni_node *node = to->node;
    grad = wni_sum_to_shape(grad, to);
    if (!grad)
        return;
    if (wni_is_leaf(node)) {
        wni_map_into(node->grad, WNI_MAP(WNI_ADD, node->grad, grad));
        return;
    }
    bool queued = node->pending;
    wni_add_pending(node, grad);
    if (!queued && node->pending)
        enqueue(queue, node);
}

static void pass_through(wni_node *node, wni_node **queue)
{
    if (!wni_expect_intact(node))
        return;
    wn_tensor *grads[WNI_MAX_INPUTS] = {0};
    wni_begin(node->ctx);
    node->rule(node, node->pending, grads);
    for (int i = 0; i < node->input_count; i++)
        if (grads[i] && wni_wants(node, i))
            deliver(node->inputs[i], grads[i], queue);
    wni_end(node->ctx, NULL);
}

wn_status wni_backward(wn_tensor *loss, wni_collected collected, const void *user)
{
    wn_context *ctx = WNI_FLOATS("wn_backward", loss);
    if (!ctx)
        return wni_refusal(loss);
    if (loss->count != 1)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the loss has shape %s; reduce it to one element with wn_sum or wn_mean",
                 wni_show(&loss->shape).text);
    if (ctx->differentiating)
        wni_fail(ctx, WN_ERROR_STATE, "an op's backward function cannot start another pass");
    if (!wni_expect_on_tape(loss, "the loss"))
        return ctx->status;
    if (!ctx->is_recording && !ctx->backward_passes) {
        wni_trial_end(&ctx->trials, &ctx->device->machine);
        wni_trial_begin(&ctx->trials, &ctx->device->machine);
    }
    wni_begin(ctx);
    ctx->no_grad++;
    ctx->backward_passes++;
    wni_node *queue = NULL;
    if (loss->node->takes_null) /* which spares a training step two launches */
        enqueue(&queue, loss->node);
    else
        deliver(loss, wn_ones(ctx, loss->shape), &queue);
    for (wni_node *node; (node = wni_queue_pop(&queue));) {
        pass_through(node, &queue);
        for (int i = 0; collected && i < node->input_count; i++)
            if (wni_wants(node, i) && wni_is_leaf(node->inputs[i]->node))
                collected(node->inputs[i], user);
        wni_node_empty(node);
        wni_node_release(node);
    }
    ctx->backward_passes--;
    ctx->no_grad--;
    wni_end(ctx, NULL);
    return ctx->status;
}

wn_status wn_backward(wn_tensor *loss)
{
    return wni_backward(loss, NULL, NULL);
}
