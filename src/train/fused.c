/* Describes a run to the fused engine, and queues its launches. */
#include <stdlib.h>

#include "fused/plan.h"
#include "tensor/tape.h"
#include "train/run.h"

struct wni_fused {
    wni_fused_plan plan;
    wni_block *scratch;
    wn_tensor *class_weights;                        /* or NULL */
    const wni_tracked *tracked[WNI_FUSED_LAYERS][2]; /* each layer's weight and bias */
};

/* Past this many multiply-adds in the mean layer, the large matrix products are mostly faster. */
static const double most_that_pays[] = {[WN_FP32] = 1e9, [WN_BF16] = 4e8};

static const wni_tracked *tracked_for(const wn_optimizer *optimizer, const wn_tensor *parameter)
{
    for (int i = 0; parameter && i < optimizer->count; i++)
        if (optimizer->tracked[i].parameter->node == parameter->node)
            return &optimizer->tracked[i];
    return NULL;
}

/* These three return why the engine cannot be used, or NULL. */
static const char *describe_model(const wni_run *run, wni_fused *fused)
{
    wni_fused_plan *plan = &fused->plan;
    const wni_layer *next = run->model->layers, *end = next + run->model->layer_count;
    if (next < end && next->kind == WNI_DROPOUT)
        plan->input_dropout = next++->rate;
    for (; next < end && next->kind == WNI_DENSE; plan->layer_count++) {
        if (plan->layer_count == WNI_FUSED_LAYERS)
            return "the model has over 32 dense layers";
        const wni_tracked **tracked = fused->tracked[plan->layer_count];
        tracked[0] = tracked_for(run->optimizer, next->weight);
        tracked[1] = tracked_for(run->optimizer, next->bias);
        if (!tracked[0] || !tracked[1])
            return "a layer has no bias, or is not in the optimizer";
        wni_fused_layer *layer = &plan->layers[plan->layer_count];
        layer->outputs = (int32_t)wni_min(next->weight->shape.dims[0], INT32_MAX);
        layer->inputs = (int32_t)wni_min(next->weight->shape.dims[1], INT32_MAX);
        if (++next < end && next->kind == WNI_ACTIVATION)
            layer->activation = next++->activation;
        if (next < end && next->kind == WNI_DROPOUT)
            layer->dropout = next++->rate;
    }
    if (next < end)
        return "the model has more than dense layers, each followed by at most one activation and "
               "then one dropout";
    if (run->optimizer->count != 2 * plan->layer_count)
        return "the optimizer also holds tensors that are not the model's";
    return NULL;
}

static const char *describe_run(const wni_run *run, wni_fused *fused)
{
    const wni_machine *machine = &run->ctx->device->machine;
    if (!machine->hopper)
        return wni_on_gpu(run->ctx) ? "it needs a Hopper GPU, and the portable option off"
                                    : "it needs a GPU";
    const char *why_not = describe_model(run, fused);
    wni_fused_plan *plan = &fused->plan;
    plan->order = run->order;
    plan->pixels = run->data->inputs->dtype == WN_UINT8;
    plan->loss = wni_loss_rule_of(&run->options.loss);
    plan->rule = run->optimizer->rule;
    return why_not ? why_not : wni_fused_lay_out(plan, machine->multiprocessors);
}

static const char *prepare(const wni_run *run, wni_fused *fused)
{
    const char *why_not = describe_run(run, fused);
    if (why_not)
        return why_not;
    const wni_fused_plan *plan = &fused->plan;
    double weights = 0;
    for (int l = 0; l < plan->layer_count; l++)
        weights += (double)plan->layers[l].inputs * plan->layers[l].outputs;
    if (run->options.engine != WN_FUSED &&
        weights * (double)run->order.batch >
            most_that_pays[run->ctx->options.precision] * plan->layer_count)
        return "a step this large is usually faster as a recording";
    fused->class_weights = wni_hold(run->options.loss.class_weights);
    fused->scratch = wni_block_try(run->ctx, (size_t)plan->scratch_words * WNI_WORD_BYTES);
    return fused->scratch ? NULL : "the device has too little free memory";
}

const char *wni_fused_start(wni_run *run)
{
    run->fused = wni_calloc(run->ctx, 1, sizeof *run->fused);
    const char *why_not = run->fused ? prepare(run, run->fused) : "an error stands";
    if (why_not)
        wni_fused_end(run);
    return why_not;
}

void wni_fused_end(wni_run *run)
{
    if (run->fused) {
        wni_block_release(run->fused->scratch);
        wni_drop(run->fused->class_weights);
    }
    free(run->fused);
    run->fused = NULL;
}

static wni_fused_parameter arrays_of(const wni_tracked *t)
{
    return (wni_fused_parameter){
        {wni_write(t->parameter), wni_write(t->moments[0]), wni_write(t->moments[1])}};
}

static const wni_kernel stage_kernel = {"fused_stage", sizeof(wni_fused_plan), NULL,
                                        WNI_CUDA(wni_fused_stage_cuda)};
static const wni_kernel tiles_kernel = {"fused_tiles", sizeof(wni_fused_plan), NULL,
                                        WNI_CUDA(wni_fused_tiles_cuda)};
static const wni_kernel slices_kernel = {"fused_slices", sizeof(wni_fused_plan), NULL,
                                         WNI_CUDA(wni_fused_slices_cuda)};
static const wni_kernel finish_kernel = {"fused_finish", sizeof(wni_fused_plan), NULL,
                                         WNI_CUDA(wni_fused_finish_cuda)};

int64_t wni_fused_queue(const wni_run *run, int64_t steps)
{
    wni_fused *fused = run->fused;
    wni_fused_plan *plan = &fused->plan;
    plan->first_step = (uint32_t)run->step;
    plan->steps = (int32_t)wni_min(steps, plan->most_steps);
    plan->last_rows = (int32_t)wni_step_rows(&run->order, run->step + plan->steps - 1);
    plan->all_inputs = wni_read(run->data->inputs);
    plan->all_targets = wni_read(run->data->targets);
    plan->clock = wni_block_write(run->optimizer->clock);
    plan->tally = wni_block_write(run->tally);
    plan->scratch = wni_block_write(fused->scratch);
    for (int l = 0; l < plan->layer_count; l++) {
        plan->layers[l].weight = arrays_of(fused->tracked[l][0]);
        plan->layers[l].bias = arrays_of(fused->tracked[l][1]);
    }
    size_t bytes = (size_t)plan->copy_words * WNI_WORD_BYTES;
    for (int t = 0; t < 2; t++) /* nothing has the tag that the first two steps wait for */
        wni_set_bytes(run->ctx, (char *)plan->scratch + t * bytes, wni_tag_of(plan, t) ? 0 : 0xff,
                      bytes);
    wni_launch(run->ctx, &stage_kernel, plan);
    wni_launch(run->ctx, plan->sliced_rows ? &slices_kernel : &tiles_kernel, plan);
    wni_launch(run->ctx, &finish_kernel, plan);
    return plan->steps;
}
