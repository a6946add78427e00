/* What the ranks of one wn_fit agree on, at its start and after each epoch. */
#include <zlib.h>

#include "tensor/tape.h"
#include "train/run.h"

void wni_check_ranks_alike(const wni_run *run)
{
    wn_context *ctx = run->ctx;
    if (!wni_ranks_of(ctx))
        return;
    const wn_fit_options *o = &run->options;
    const wni_update_rule *rule = &run->optimizer->rule;
    wni_clock clock = {0};
    wni_download(ctx, &clock, wni_buffer_read(run->optimizer->clock), sizeof clock);
    const int64_t sizes[] = {run->order.rows, run->order.batch, (int64_t)run->order.key,
                             run->step,       o->epochs,        o->max_steps,
                             o->in_order,     o->schedule,      o->warmup_steps,
                             o->decay_epochs, o->loss.kind,     rule->adamw,
                             rule->nesterov,  o->patience,      o->keep_best};
    const float rates[] = {clock.lr,      o->decay,           rule->beta1,
                           rule->beta2,   rule->weight_decay, run->optimizer->clip_norm,
                           rule->epsilon, o->loss.delta,      o->loss.label_smoothing};
    uint64_t digest = crc32(0, (const Bytef *)sizes, sizeof sizes);
    digest = crc32(digest, (const Bytef *)rates, sizeof rates);
    digest = crc32(digest, (const Bytef *)&o->augment, sizeof o->augment);
    digest = wni_checksum(digest, o->loss.class_weights);
    digest = wni_checksum(digest, run->originals ? run->originals : run->data->inputs);
    digest = wni_checksum(digest, run->data->targets);
    digest = wni_checksum(digest, run->data->subset);
    if (o->patience || o->keep_best) { /* then the validation set picks the weights */
        digest = wni_checksum(digest, o->validation->inputs);
        digest = wni_checksum(digest, o->validation->targets);
        digest = wni_checksum(digest, o->validation->subset);
    }
    for (int i = 0; i < run->model->parameter_count; i++) {
        const wn_tensor *t = run->model->parameters[i];
        digest = wni_checksum(digest + t->node->frozen, t);
    }
    wni_sync_ranks(ctx, "the start of wn_fit", digest, NULL);
}

void wni_pool_metrics(const wni_run *run)
{
    wn_context *ctx = run->ctx;
    if (!wni_ranks_of(ctx))
        return;
    wni_accumulator t = {0};
    wni_download(ctx, &t, wni_buffer_read(run->accumulator), sizeof t);
    double sums[WNI_SYNC_SUMS] = {t.loss, t.weight, t.right};
    wni_sync_ranks(ctx, "the end of an epoch", (uint64_t)run->step, sums);
    t = (wni_accumulator){sums[0], sums[1], sums[2]};
    wni_upload(ctx, wni_buffer_write(run->accumulator), &t, sizeof t);
}

bool wni_all_go_on(wn_context *ctx, bool go_on)
{
    double stops[WNI_SYNC_SUMS] = {!go_on};
    wni_sync_ranks(ctx, "an epoch's callback", 0, stops);
    return stops[0] == 0;
}
