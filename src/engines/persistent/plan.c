/* What the layouts of tiles and of slices have in common: their limits, and what is staged. */
#include "engines/persistent/layout.h"
#include "nn/dropout.h"

enum { STAGED_WORDS = (64 << 20) / WNI_WORD_BYTES }; /* the batches of one launch */

uint32_t wni_fused_take(wni_fused_plan *plan, int64_t words)
{
    uint32_t start = plan->scratch_words;
    plan->scratch_words += (uint32_t)wni_ceil_div(words, WNI_QUADS) * WNI_QUADS;
    return start;
}

void wni_fused_lay_out_the_rest(wni_fused_plan *plan)
{
    plan->copy_words = plan->scratch_words;
    wni_fused_take(plan, plan->copy_words);

    int64_t batch = plan->order.batch, features = plan->layers[0].inputs;
    plan->draws = plan->input_dropout > 0 ? (int32_t)wni_dropout_draws(1, features) : 0;
    for (wni_fused_layer *layer = plan->layers; layer < plan->layers + plan->layer_count; layer++) {
        layer->draws_before = plan->draws;
        plan->draws += layer->dropout > 0 ? (int32_t)wni_dropout_draws(1, layer->outputs) : 0;
    }
    plan->pixel_scale = 1 / (255 * (1 - plan->input_dropout));
    plan->outputs = plan->layers[plan->layer_count - 1].outputs;
    plan->target_words = plan->loss.kind == WN_CROSS_ENTROPY ? 1 : plan->outputs;
    uint32_t unit_words = wni_unit_words(plan->pixels),
             row_words = unit_words * (uint32_t)wni_units(features);
    plan->input_words = row_words * (uint32_t)wni_units(batch);
    int64_t target_words = wni_ceil_div(batch * plan->target_words, 4);
    int64_t steps = wni_min(wni_epoch_steps(&plan->order),
                            wni_ceil_div(STAGED_WORDS, plan->input_words + target_words));
    plan->most_steps = (int32_t)steps;
    plan->inputs = (wni_exchange){wni_fused_take(plan, steps * plan->input_words), row_words,
                                  unit_words, plan->pixels};
    plan->targets = wni_fused_take(plan, steps * target_words);
    plan->step_list = wni_fused_take(plan, steps);
    plan->scores = wni_fused_take(plan, steps * batch);
    plan->progress = wni_fused_take(plan, 1);
}

const char *wni_fused_lay_out(wni_fused_plan *plan, int blocks)
{
    int64_t size =
        wni_max(plan->order.batch, wni_ceil_div(plan->layers[0].inputs, plan->pixels ? 4 : 1));
    for (int l = 0; l < plan->layer_count; l++)
        size = wni_max(size, plan->layers[l].outputs);
    if (size > 1280)
        return "the batch or a width is over 1,280, or a row has over 5,120 pixels";
    plan->blocks = blocks;
    bool done = wni_fused_lay_out_slices(plan) || wni_fused_lay_out_tiles(plan);
    return done ? NULL : "a step has too many tiles";
}
