/* Data parallelism. Each rank gathers the whole batch, so all draw the same random numbers as a
 * lone process, and runs the network on its shard of the rows. */
#include "autograd/backward.h"
#include "engines/ranks.h"
#include "engines/tape/step.h"
#include "tensor/tape.h"

/* A layer's parameters take part in one op, so their gradients are complete after it. */
static void start_sum(const wn_tensor *parameter, const void *user)
{
    const wn_optimizer *optimizer = user;
    for (int i = 0; i < optimizer->count; i++)
        if (optimizer->tracked[i].parameter->node == parameter->node)
            wni_ranks_of(parameter->object.ctx)->sum(parameter->node->grad);
}

/* What the mean loss of some rows counts in that of the batch. */
static wn_tensor *weigh(const wni_training *t, wn_tensor *loss, const wn_tensor *targets,
                        int64_t first, int64_t count)
{
    const wn_tensor *class_weights = t->options->loss.class_weights;
    if (!class_weights || !targets)
        return wn_mul_scalar(loss, (float)count / (float)wn_shape_of(targets).dims[0]);
    wn_tensor *weights =
        wn_gather_rows(wn_reshape(wn_detach(class_weights), WN_SHAPE(-1)), targets);
    wn_tensor *all = wn_sum(weights, 0),
              *own = wn_sum(wn_slice(weights, 0, first, first + count), 0);
    return wn_mul(loss, wn_where(all, wn_div(own, all), all));
}

void wni_learn_shard(const wni_training *t, const wn_tensor *inputs, const wn_tensor *targets,
                     int64_t rows)
{
    wn_context *ctx = t->ctx;
    const wni_ranks *ranks = wni_ranks_of(ctx);
    int64_t first = rows * ranks->rank / ranks->count;
    int64_t count = rows * (ranks->rank + 1) / ranks->count - first;
    /* A rank that has no row takes one that counts for nothing, and so makes the same sums. */
    int64_t stop = first + wni_max(count, 1);
    ctx->window = (wni_row_window){first, rows};
    wn_tensor *outputs = wni_run_layers(t->model, wn_slice(inputs, 0, first, stop), true);
    ctx->window = (wni_row_window){0};
    wn_tensor *loss = wni_loss(outputs, wn_slice(targets, 0, first, stop), &t->options->loss,
                               count ? t->accumulator : NULL, 0);
    /* A loss of the user's may use a parameter again, so then the sums wait for the whole pass. */
    const wn_optimizer *optimizer = t->optimizer;
    bool late = t->options->loss.function != NULL;
    wni_backward(weigh(t, loss, targets, first, count), late ? NULL : start_sum, optimizer);
    for (int i = 0; late && i < optimizer->count; i++)
        if (!optimizer->tracked[i].parameter->node->frozen)
            ranks->sum(optimizer->tracked[i].parameter->node->grad);
    ranks->join(ctx);
}
