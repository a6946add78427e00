/* Deals the slices of a very small batch's layers to the blocks, and lays out their memory. */
#include "engines/persistent/layout.h"

static int64_t slices_of(int64_t width)
{
    return wni_ceil_div(width, WNI_SLICE);
}

static int64_t sliced_rows(const wni_fused_plan *plan)
{
    int64_t rows = 1;
    while (rows < plan->order.batch)
        rows *= 2;
    return rows;
}

static wni_exchange grid(wni_fused_plan *plan, int64_t rows, int64_t columns, int64_t words)
{
    return (wni_exchange){wni_fused_take(plan, rows * columns * words), (uint32_t)(columns * words),
                          (uint32_t)words, false};
}

/* A thread takes four columns, and a block at most one slice of a layer. Slices cost more with each
 * row, and tiles with each weight; and tiles have a head, which saves a wait. */
static bool suits_slices(const wni_fused_plan *plan)
{
    bool fits = plan->order.batch <= WNI_SLICED_BATCH;
    int64_t weights = 0, count = plan->layer_count;
    for (const wni_fused_layer *l = plan->layers; l < plan->layers + count; l++) {
        fits &= wni_max(l->inputs, l->outputs) <= (int64_t)4 * WNI_WARP_LANES * WNI_TEAM_WARPS &&
                slices_of(l->outputs) <= plan->blocks;
        weights += (int64_t)l->inputs * l->outputs;
    }
    return fits &&
           weights > 20000 * (sliced_rows(plan) - 1) * (count + 2) + (count == 2 ? 130000 : 0);
}

/* Eight numbers are two words. Here a layer's values are [row][word]; its deltas are the parts that
 * the slices above send, [row][slice][slice above]; and its weights, for the slices whose blocks
 * have no room for them, are [values, then each moment][slice]. */
bool wni_fused_lay_out_slices(wni_fused_plan *plan)
{
    if (!suits_slices(plan))
        return false;
    plan->sliced_rows = (int32_t)sliced_rows(plan);
    wni_fused_layer *end = plan->layers + plan->layer_count;
    int64_t dealt = 0;
    for (wni_fused_layer *layer = plan->layers; layer < end; layer++) {
        int64_t slices = slices_of(layer->outputs);
        layer->first_block = (int32_t)(dealt % plan->blocks);
        dealt += slices;
        layer->values = grid(plan, plan->sliced_rows, 2 * slices, 1);
        if (layer + 1 < end)
            layer->deltas = grid(plan, plan->sliced_rows, slices, 2 * slices_of(layer[1].outputs));
    }
    wni_fused_lay_out_the_rest(plan);
    for (wni_fused_layer *layer = plan->layers; layer < end; layer++)
        layer->weights = grid(plan, 1 + wni_moment_count(&plan->rule), slices_of(layer->outputs),
                              2 * slices_of(layer->inputs) * WNI_SLICE);
    plan->shared_words = WNI_SHARED_WORDS;
    return true;
}
