/* The scratch memory of some runs is one buffer: the runs, their progress, then each run's arrays.
 */
#include "engines/onchip/plan.h"

static void *next_array(uintptr_t base, size_t *used, int64_t count, size_t size)
{
    uintptr_t start = base + *used;
    *used += ((size_t)count * size + 127) / 128 * 128;
    return (void *)start; /* NOLINT(performance-no-int-to-ptr): an address on the device */
}

/* Behind the blocks' partial gradients, the new parameters are passed. */
static int64_t partial_floats(const wni_onchip_plan *plan)
{
    return plan->chain || plan->blocks > 1 ? (plan->blocks + 1LL) * plan->parameters : 0;
}

/* Of one worker: a warp group of chain.cu, or a block of block.cu. That needs none if it has room
 * in shared memory, or only one chunk of a batch. */
static int64_t running_floats(const wni_onchip_plan *plan)
{
    if (plan->chain)
        return plan->parameters;
    bool spills = !plan->gradients && plan->listed_rows > plan->blocks * plan->rows;
    return spills ? (int64_t)plan->gradient_tiles * WNI_TILE_SUMS : 0;
}

static void place_arrays(wni_onchip_run *run, int64_t runs, uintptr_t base, size_t *used)
{
    /* Rows are listed for a launch at a time: so many in all, but enough to make a launch pay. */
    enum { LISTED_ROWS = 3 << 23, FEWEST_ROWS = 1 << 13, MOST_STEPS = 4096 };
    const wni_onchip_plan *plan = &run->plan;
    const wni_order *order = &run->task.order;
    int64_t steps = wni_ceil_div(wni_max(LISTED_ROWS / runs, FEWEST_ROWS), plan->listed_rows);
    run->most_steps = (int32_t)wni_min(wni_min(steps, MOST_STEPS), wni_epoch_steps(order));
    int64_t workers = (int64_t)plan->blocks * (plan->chain ? plan->chains.groups : 1);
    int64_t tile = plan->chain ? WNI_CHAIN_WIDTH * WNI_CHAIN_WIDTH : 0;
    run->packed = next_array(base, used, 3LL * plan->parameters, sizeof(float));
    run->partials = next_array(base, used, partial_floats(plan), sizeof(float));
    run->running = next_array(base, used, workers * running_floats(plan), sizeof(float));
    run->derivatives =
        next_array(base, used, workers * run->task.layer_count * tile, sizeof(float));
    run->metrics = next_array(base, used, plan->blocks, sizeof *run->metrics);
    run->rows =
        next_array(base, used, (int64_t)run->most_steps * plan->listed_rows, sizeof *run->rows);
    run->steps = next_array(base, used, run->most_steps, sizeof *run->steps);
    run->best = next_array(base, used, run->patience ? plan->parameters : 0, sizeof(float));
}

/* Returns the bytes that it takes. */
static size_t place_all(wni_onchip_run *runs, int64_t count, uintptr_t base)
{
    size_t used = 0;
    next_array(base, &used, count, sizeof *runs);
    wni_onchip_progress *progress = next_array(base, &used, count, sizeof *progress);
    for (int64_t i = 0; i < count; i++) {
        runs[i].progress = progress + i;
        place_arrays(&runs[i], count, base, &used);
    }
    return used;
}

size_t wni_scratch_bytes(wni_onchip_run *runs, int64_t count)
{
    return place_all(runs, count, 0);
}

bool wni_upload_runs(wni_buffer *scratch, wni_onchip_run *runs, int64_t count)
{
    if (!scratch)
        return false;
    void *base = wni_buffer_write(scratch);
    place_all(runs, count, (uintptr_t)base);
    wni_set_bytes(scratch->ctx, runs->progress, 0, (size_t)count * sizeof *runs->progress);
    for (const wni_onchip_run *run = runs; run < runs + count; run++)
        if (partial_floats(&run->plan)) /* their phase bits start as zeros */
            wni_set_bytes(scratch->ctx, run->partials, 0,
                          (size_t)partial_floats(&run->plan) * sizeof(float));
    return wni_upload(scratch->ctx, base, runs, (size_t)count * sizeof *runs) == WN_OK;
}
