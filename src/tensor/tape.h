/* The tape: a node for each op that a gradient must pass, and one for each trainable tensor. */
#ifndef WNI_TAPE_H
#define WNI_TAPE_H

#include "tensor/tensor.h"

/* An op's gradient rule, written with ops. Given the gradient of the output, it sets grads[i] for
 * each input that wni_wants. A gradient may keep a broadcast shape, and may be `grad` itself; the
 * backward pass sums it to the input's shape, and frees whatever else the rule made. */
typedef void (*wni_rule)(const wni_node *node, wn_tensor *grad, wn_tensor **grads);

enum { WNI_SETTINGS_BYTES = 64, WNI_MAX_INPUTS = 8 };

struct wni_node {
    wn_context *ctx;
    int64_t holders;

    /* An op. wn_backward empties all of this but the name and the time. */
    const char *name;
    uint64_t time;
    wni_rule rule;
    int input_count;
    bool first_order; /* see wni_tape_record */
    bool takes_null;  /* as the gradient 1, when wn_backward starts at this op */
    bool spares_last; /* see wni_spare_last_input */
    int64_t users;    /* ops that have been recorded on its output */
    wn_tensor *inputs[WNI_MAX_INPUTS];
    wn_tensor *output;
    uint64_t versions; /* the sum of their buffers' versions when the op ran */
    _Alignas(8) char settings[WNI_SETTINGS_BYTES];

    /* A leaf, which is a trainable tensor. */
    wn_tensor *grad; /* what it has collected */
    bool frozen;     /* it collects nothing for now */
    /* A promise that each backward pass reaches it through exactly one matmul. That stores the
     * gradient in place of adding to it, and the optimizer does not clear it, which saves a read
     * and a write. Whoever ends the promise clears the gradient before others see it. */
    bool single_use;

    /* During a pass over the tape. */
    bool listed;            /* it has been seen */
    bool chosen, wanted;    /* wn_derivative's: it is an input; it is one, or depends on one */
    bool owns_pending;      /* no other tensor shares that memory */
    wn_tensor *pending;     /* the gradient that is on its way */
    wni_node *left, *right; /* in the queue */
    wni_node *next;         /* in wn_derivative's list, or in that of the nodes to free */
};

/* Records that `output` came from `inputs`, if a gradient can flow to any of them, and returns it,
 * or NULL if an error stands. Call it after the launch. An input may be NULL, or something that
 * only the rule needs. `settings` are copied into the node.
 *
 * While ctx->differentiating, the rule must compute with ops on the tape alone, from `grad`, the
 * inputs and the output. A saved tensor that is off the tape counts as a constant, so the rule must
 * compute it again. An op whose rule cannot do so sets `first_order` in its output's node: asking
 * for its second derivative is then an error that names it. */
wn_tensor *wni_tape_record(wn_tensor *output, wni_rule rule, wn_tensors inputs,
                           const void *settings, size_t size);
/* Lets the node's last input be overwritten, for one that wn_backward does not read. A rule that
 * reads it while differentiating must check its buffer's version itself. */
void wni_spare_last_input(wni_node *node);
/* Whether an op on this tensor is recorded now. False for NULL. */
bool wni_is_taped(const wn_tensor *t);

static inline bool wni_is_leaf(const wni_node *node)
{
    return node->time == 0;
}

static inline bool wni_wants(const wni_node *node, int input)
{
    const wn_tensor *t = node->inputs[input];
    return t && t->node && (node->ctx->differentiating ? t->node->wanted : !t->node->frozen);
}

/* If a wanted input is trainable itself, and the pass is wn_backward's, its collected gradient,
 * else NULL. A rule may add to that directly and leave grads[input] NULL, which saves a launch. */
wn_tensor *wni_leaf_grad(const wni_node *node, int input);
/* The same, or else the sum of the gradients on their way to the input, if there is one. */
wn_tensor *wni_grad_so_far(const wni_node *node, int input);

/* A trainable tensor's collected gradient, or NULL and an error for any other tensor. */
wn_tensor *wni_grad_of(const wn_tensor *t);

uint64_t wni_node_versions(const wni_node *node);
/* Lets go of an op's tensors. */
void wni_node_empty(wni_node *node);
void wni_node_release(wni_node *node);

#endif
