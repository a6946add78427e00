/* wn_fit on one of several ranks. Each rank gathers the whole batch, so all draw the same random
 * numbers as a lone process, and runs the network on its share of the rows. */
#include <zlib.h>

#include "autograd/backward.h"
#include "tensor/tape.h"
#include "train/run.h"

void wni_check_ranks_alike(const wni_run *run)
{
    wn_context *ctx = run->ctx;
    if (!ctx->ranks)
        return;
    const wn_fit_options *o = &run->options;
    const wni_update_rule *rule = &run->optimizer->rule;
    wni_clock clock = {0};
    wni_download(ctx, &clock, wni_block_read(run->optimizer->clock), sizeof clock);
    const int64_t sizes[] = {run->order.rows, run->order.batch, (int64_t)run->order.key,
                             run->step,       o->epochs,        o->max_steps,
                             o->in_order,     o->schedule,      o->warmup_steps,
                             o->decay_epochs, o->loss.kind,     rule->adamw,
                             rule->nesterov,  o->patience};
    const float rates[] = {clock.lr,      o->decay,           rule->beta1,
                           rule->beta2,   rule->weight_decay, run->optimizer->clip_norm,
                           rule->epsilon, o->loss.delta,      o->loss.label_smoothing};
    uint64_t digest = crc32(0, (const Bytef *)sizes, sizeof sizes);
    digest = crc32(digest, (const Bytef *)rates, sizeof rates);
    digest = crc32(digest, (const Bytef *)&o->augment, sizeof o->augment);
    digest = wni_checksum(digest, o->loss.class_weights);
    digest = wni_checksum(digest, run->originals ? run->originals : run->data->inputs);
    digest = wni_checksum(digest, run->data->targets);
    for (int i = 0; i < run->model->parameter_count; i++) {
        const wn_tensor *t = run->model->parameters[i];
        digest = wni_checksum(digest + t->node->frozen, t);
    }
    wni_meet(ctx, "the start of wn_fit", digest, NULL);
}

/* A layer's parameters take part in one op, so their gradients are complete after it. */
static void start_sum(const wn_tensor *parameter, const void *user)
{
    const wn_optimizer *optimizer = user;
    for (int i = 0; i < optimizer->count; i++)
        if (optimizer->tracked[i].parameter->node == parameter->node)
            parameter->object.ctx->ranks->sum(parameter->node->grad);
}

/* What the mean loss of some rows counts in that of the batch. */
static wn_tensor *weigh(const wni_run *run, wn_tensor *loss, const wn_tensor *targets,
                        int64_t first, int64_t count)
{
    const wn_tensor *class_weights = run->options.loss.class_weights;
    if (!class_weights || !targets)
        return wn_mul_scalar(loss, (float)count / (float)wn_shape_of(targets).dims[0]);
    wn_tensor *weights =
        wn_gather_rows(wn_reshape(wn_detach(class_weights), WN_SHAPE(-1)), targets);
    wn_tensor *all = wn_sum(weights, 0),
              *own = wn_sum(wn_slice(weights, 0, first, first + count), 0);
    return wn_mul(loss, wn_where(all, wn_div(own, all), all));
}

void wni_learn_share(const wni_run *run, const wn_tensor *inputs, const wn_tensor *targets,
                     int64_t rows)
{
    wn_context *ctx = run->ctx;
    const wni_ranks *ranks = ctx->ranks;
    int64_t first = rows * ranks->rank / ranks->count;
    int64_t count = rows * (ranks->rank + 1) / ranks->count - first;
    /* A rank that has no row takes one that counts for nothing, and so makes the same sums. */
    int64_t stop = first + wni_max(count, 1);
    ctx->share = (wni_share){first, rows};
    wn_tensor *outputs = wni_run_layers(run->model, wn_slice(inputs, 0, first, stop), true);
    ctx->share = (wni_share){0};
    wn_tensor *loss = wni_loss(outputs, wn_slice(targets, 0, first, stop), &run->options.loss,
                               count ? run->tally : NULL, 0);
    /* A loss of the user's may use a parameter again, so then the sums wait for the whole pass. */
    const wn_optimizer *optimizer = run->optimizer;
    bool late = run->options.loss.function != NULL;
    wni_backward(weigh(run, loss, targets, first, count), late ? NULL : start_sum, optimizer);
    for (int i = 0; late && i < optimizer->count; i++)
        if (!optimizer->tracked[i].parameter->node->frozen)
            ranks->sum(optimizer->tracked[i].parameter->node->grad);
    ranks->join(ctx);
}

void wni_pool_tally(const wni_run *run)
{
    wn_context *ctx = run->ctx;
    if (!ctx->ranks)
        return;
    wni_tally t = {0};
    wni_download(ctx, &t, wni_block_read(run->tally), sizeof t);
    double sums[WNI_MEETING_SUMS] = {t.loss, t.weight, t.right};
    wni_meet(ctx, "the end of an epoch", (uint64_t)run->step, sums);
    t = (wni_tally){sums[0], sums[1], sums[2]};
    wni_upload(ctx, wni_block_write(run->tally), &t, sizeof t);
}

bool wni_all_go_on(wn_context *ctx, bool go_on)
{
    double stops[WNI_MEETING_SUMS] = {!go_on};
    wni_meet(ctx, "an epoch's callback", 0, stops);
    return stops[0] == 0;
}
