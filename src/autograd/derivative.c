/* Derivatives as tensors. This is a backward pass that leaves the tape standing and goes on
 * recording: the gradient rules are made of ops, so what they compute is on the tape in its turn.
 * It visits only the nodes between the result and the chosen inputs. */
#include "autograd/pass.h"

/* Lists what the result came from, oldest first, as far back as the oldest input. */
static wni_node *list_ancestors(const wn_tensor *result, wn_tensors inputs)
{
    uint64_t oldest = UINT64_MAX;
    for (int i = 0; i < inputs.count; i++)
        oldest = inputs.items[i]->node->time < oldest ? inputs.items[i]->node->time : oldest;
    wni_node *queue = NULL, *list = NULL;
    result->node->listed = true;
    wni_queue_push(&queue, result->node);
    for (wni_node *node; (node = wni_queue_pop(&queue)); list = node) {
        node->next = list;
        if (node->time > oldest && !node->rule)
            wni_expect_intact(node); /* it may have led to an input */
        for (int i = 0; node->time > oldest && i < node->input_count; i++) {
            wni_node *source = node->inputs[i] ? node->inputs[i]->node : NULL;
            if (source && !source->listed) {
                source->listed = true;
                wni_queue_push(&queue, source);
            }
        }
    }
    return list;
}

static bool wants_any(const wni_node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (wni_wants(node, i))
            return true;
    return false;
}

/* Marks the nodes that depend on a chosen one, and turns the list round. */
static wni_node *mark_wanted(wni_node *list)
{
    wni_node *reversed = NULL;
    for (wni_node *node = list; node; reversed = node, node = list) {
        node->wanted = node->chosen || wants_any(node);
        list = node->next;
        node->next = reversed;
    }
    return reversed;
}

static void refusal_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    (void)grad, (void)grads;
    wni_fail(node->ctx, WN_ERROR_STATE,
             "%s has only a first derivative, and that is being differentiated; for an op of your "
             "own, see wn_apply_differentiable",
             node->name);
}

/* What a rule gave off the tape is right as a value, but would pass for a constant. This puts it on
 * the tape as something that fails, by the op's name, if a gradient ever reaches it. */
static wn_tensor *first_order_only(const wni_node *node, const wn_tensor *grad)
{
    wn_tensor *guarded = wni_tape_record(wn_detach(grad), refusal_rule,
                                         WN_TENSORS(node->output, node->pending), NULL, 0);
    if (guarded && guarded->node)
        guarded->node->name = node->name;
    return guarded;
}

static void pass_through(wni_node *node)
{
    wn_context *ctx = node->ctx;
    wn_tensor *grads[WNI_MAX_INPUTS] = {0};
    wni_begin(ctx);
    node->output->node = node; /* a rule that reads the output must find it on the tape */
    ctx->no_grad += node->first_order;
    node->rule(node, node->pending, grads);
    ctx->no_grad -= node->first_order;
    for (int i = 0; i < node->input_count; i++) {
        if (!grads[i] || !wni_wants(node, i))
            continue;
        wn_tensor *grad = node->first_order ? first_order_only(node, grads[i]) : grads[i];
        if ((grad = wni_sum_to_shape(grad, node->inputs[i])))
            wni_add_pending(node->inputs[i]->node, grad);
    }
    node->output->node = NULL;
    wni_end(ctx, NULL);
}

static void drop_pending(wni_node *node)
{
    wni_drop(node->pending);
    node->pending = NULL;
}

static void handover_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    (void)node;
    grads[0] = grad;
}

/* A derivative counts as depending on the result even where it is constant. So the next one is
 * zero, and "does not depend" stays an error that always points to a mistake. */
static wn_tensor *hand_over(const wn_tensor *result, const wn_tensor *input)
{
    wn_context *ctx = result->object.ctx;
    wni_begin(ctx);
    const wn_tensor *grad = input->node->pending;
    grad = grad ? grad : wn_zeros(ctx, input->shape);
    return wni_end(
        ctx, wni_tape_record(wn_detach(grad), handover_rule, WN_TENSORS(grad, result), NULL, 0));
}

static bool may_start(const wn_tensor *result, wn_tensors inputs)
{
    wn_context *ctx = result->object.ctx;
    if (ctx->differentiating || ctx->backward_passes)
        wni_fail(ctx, WN_ERROR_STATE, "an op's backward function cannot start another pass");
    for (int i = 0; i < inputs.count && !ctx->status; i++) {
        const wn_tensor *t = inputs.items[i];
        if (wni_accept(ctx, t, &wni_tensor_kind) && (!t->node || t->node->frozen))
            wni_fail(ctx, WN_ERROR_ARGUMENT,
                     "input %d, of shape %s, is %s before computing the result", i,
                     wni_show(&t->shape).text,
                     t->node ? "frozen; thaw it" : "not on the tape; pass it to wn_trainable");
    }
    return wni_expect_on_tape(result, "the result");
}

static void differentiate(const wn_tensor *result, wn_tensors inputs, wn_tensor **derivatives)
{
    wn_context *ctx = result->object.ctx;
    if (!may_start(result, inputs))
        return;
    ctx->differentiating = true;
    wni_node *list = list_ancestors(result, inputs);
    for (int i = 0; i < inputs.count; i++)
        if (!(inputs.items[i]->node->chosen = inputs.items[i]->node->listed))
            wni_fail(ctx, WN_ERROR_ARGUMENT,
                     "the result was not computed from input %d, of shape %s, or only through "
                     "wn_detach, wn_keep, wn_no_grad_begin or an op with no gradient",
                     i, wni_show(&inputs.items[i]->shape).text);
    list = mark_wanted(list);

    wni_begin(ctx);
    wni_add_pending(result->node, wn_ones(ctx, result->shape));
    wni_end(ctx, NULL);
    for (wni_node *node = list; node; node = node->next) {
        if (node->pending && wants_any(node) && wni_expect_intact(node))
            pass_through(node);
        if (!node->chosen)
            drop_pending(node);
    }
    for (int i = 0; i < inputs.count; i++)
        derivatives[i] = hand_over(result, inputs.items[i]);
    for (wni_node *node = list; node; node = node->next) {
        node->listed = node->chosen = node->wanted = false;
        drop_pending(node);
    }
    ctx->differentiating = false;
}

wn_status wn_derivatives(const wn_tensor *result, wn_tensors inputs, wn_tensor **derivatives)
{
    wn_context *ctx = WNI_FLOATS(__func__, result);
    if (ctx && (!derivatives || !inputs.items || inputs.count < 1))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "give at least one input, and room for its derivative");
    else if (ctx)
        differentiate(result, inputs, derivatives);
    wn_status status = wni_refusal(result);
    for (int i = 0; status && derivatives && i < inputs.count; i++)
        derivatives[i] = NULL;
    return status;
}

wn_tensor *wn_derivative(const wn_tensor *result, const wn_tensor *input)
{
    wn_tensor *derivative = NULL;
    if (WNI_FLOATS(__func__, result, input))
        differentiate(result, WN_TENSORS(input), &derivative);
    return derivative;
}
