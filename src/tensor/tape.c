/* Recording ops on the tape, freeing its nodes, and the gradients of trainable tensors. */
#include <string.h>

#include "tensor/tape.h"

_Static_assert(sizeof(wni_node) <= WNI_SLOT_BYTES, "a node lives in a slot");

static wni_node *node_new(wn_context *ctx)
{
    wni_node *node = wni_slot_new(ctx);
    if (node)
        *node = (wni_node){.ctx = ctx, .holders = 1};
    return node;
}

bool wni_is_taped(const wn_tensor *t)
{
    return t && t->node && !t->node->frozen && !t->object.ctx->no_grad;
}

uint64_t wni_node_versions(const wni_node *node)
{
    uint64_t sum = node->output->buffer->version;
    for (int i = 0; i < node->input_count - node->spares_last; i++)
        sum += node->inputs[i] ? node->inputs[i]->buffer->version : 0;
    return sum;
}

void wni_spare_last_input(wni_node *node)
{
    node->spares_last = true;
    node->versions = wni_node_versions(node);
}

wn_tensor *wni_tape_record(wn_tensor *output, wni_rule rule, wn_tensors inputs,
                           const void *settings, size_t size)
{
    if (!output || output->object.ctx->status)
        return NULL;
    bool taped = false;
    for (int i = 0; i < inputs.count; i++)
        taped |= wni_is_taped(inputs.items[i]);
    if (!taped || output->dtype != WN_FLOAT32)
        return output;

    wn_context *ctx = output->object.ctx;
    wni_node *node = node_new(ctx);
    if (!node)
        return NULL;
    node->name = ctx->call;
    node->time = ++ctx->tape_time;
    node->rule = rule;
    node->input_count = inputs.count;
    for (int i = 0; i < inputs.count; i++)
        if ((node->inputs[i] = wni_hold(inputs.items[i])) && node->inputs[i]->node)
            node->inputs[i]->node->users++;
    /* A view off the tape, or the node would hold itself. */
    node->output = wni_adopt(wni_view(output, output->shape, 0));
    if (size)
        memcpy(node->settings, settings, size);
    wni_node_release(output->node);
    output->node = node;
    if (ctx->status)
        return NULL;
    node->versions = wni_node_versions(node);
    return output;
}

/* Empties a node, and lists the nodes that only it held. A tape can be too long for recursion. */
static void empty_into(wni_node *node, wni_node **orphans)
{
    for (int i = 0; i < node->input_count; i++) {
        wn_tensor *input = node->inputs[i];
        if (input && input->node && --input->node->holders == 0) {
            input->node->next = *orphans;
            *orphans = input->node;
        }
        if (input)
            input->node = NULL;
        wni_drop(input);
    }
    wni_drop(node->output);
    wni_drop(node->grad);
    wni_drop(node->pending);
    node->output = node->grad = node->pending = NULL;
    node->input_count = 0;
    node->rule = NULL;
}

void wni_node_empty(wni_node *node)
{
    wni_node *orphans = NULL;
    empty_into(node, &orphans);
    while (orphans) {
        wni_node *orphan = orphans;
        orphans = orphan->next;
        empty_into(orphan, &orphans);
        wni_slot_free(orphan->ctx, orphan);
    }
}

void wni_node_release(wni_node *node)
{
    if (node && --node->holders == 0) {
        wni_node_empty(node);
        wni_slot_free(node->ctx, node);
    }
}

wn_tensor *wni_leaf_grad(const wni_node *node, int input)
{
    const wni_node *source = node->inputs[input]->node;
    return wni_is_leaf(source) && !node->ctx->differentiating ? source->grad : NULL;
}

wn_tensor *wni_grad_so_far(const wni_node *node, int input)
{
    const wni_node *source = node->inputs[input]->node;
    bool may_add = source->pending && source->owns_pending && !node->ctx->differentiating;
    return may_add ? source->pending : wni_leaf_grad(node, input);
}

wn_tensor *wn_trainable(wn_tensor *t)
{
    wn_context *ctx = WNI_FLOATS(__func__, t);
    if (!ctx)
        return NULL;
    if (t->node && wni_is_leaf(t->node))
        return t;
    wn_tensor *grad = wni_empty(ctx, t->shape, WN_FLOAT32);
    wni_node *leaf = grad ? node_new(ctx) : NULL;
    if (!leaf)
        return NULL;
    wni_set_bytes(ctx, wni_write(grad), 0, wni_bytes(grad));
    leaf->grad = wni_adopt(grad);
    wni_node_release(t->node);
    t->node = leaf;
    return t;
}

wn_tensor *wni_grad_of(const wn_tensor *t)
{
    if (t->node && wni_is_leaf(t->node))
        return t->node->grad;
    wni_fail(t->object.ctx, WN_ERROR_ARGUMENT,
             "a tensor of shape %s collects no gradient; pass it to wn_trainable first",
             wni_show(&t->shape).text);
    return NULL;
}

wn_tensor *wn_grad(const wn_tensor *t)
{
    wn_tensor *grad = WNI_OPERANDS(__func__, t) ? wni_grad_of(t) : NULL;
    return grad ? wni_view(grad, grad->shape, 0) : NULL;
}

static wn_status zero_grad(const char *call, wn_tensors tensors)
{
    wn_context *ctx = wni_operands(call, tensors, true);
    if (!ctx)
        return wni_refusal(tensors.count > 0 && tensors.items ? tensors.items[0] : NULL);
    for (int i = 0; i < tensors.count; i++) {
        wn_tensor *grad = wni_grad_of(tensors.items[i]);
        if (grad)
            wni_set_bytes(ctx, wni_write(grad), 0, wni_bytes(grad));
    }
    return ctx->status;
}

wn_status wn_zero_grad(wn_tensors tensors)
{
    return zero_grad(__func__, tensors);
}

wn_status wn_set_frozen(wn_tensors tensors, bool frozen)
{
    wn_status status = zero_grad(__func__, tensors);
    for (int i = 0; !status && i < tensors.count; i++) {
        wni_node *leaf = tensors.items[i]->node;
        leaf->ctx->freezes += leaf->frozen != frozen;
        leaf->frozen = frozen;
    }
    return status;
}

wn_tensor *wn_detach(const wn_tensor *t)
{
    return WNI_OPERANDS(__func__, t) ? wni_view(t, t->shape, 0) : NULL;
}

void wn_no_grad_begin(wn_context *ctx)
{
    if (ctx && ctx->device)
        ctx->no_grad++;
}

void wn_no_grad_end(wn_context *ctx)
{
    if (ctx && ctx->no_grad)
        ctx->no_grad--;
    else if (wni_ready(ctx, __func__))
        wni_fail(ctx, WN_ERROR_STATE, "there is no wn_no_grad_begin to end");
}
