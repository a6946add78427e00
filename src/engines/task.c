/* Turning a training into the task of the fused engines. */
#include "engines/engine.h"
#include "engines/ranks.h"
#include "nn/dropout.h"
#include "tensor/tape.h"

static const wni_tracked *tracked_for(const wn_optimizer *optimizer, const wn_tensor *parameter)
{
    for (int i = 0; i < optimizer->count; i++)
        if (optimizer->tracked[i].parameter->node == parameter->node)
            return &optimizer->tracked[i];
    return NULL;
}

static const char *needs_the_tape(const wni_training *t)
{
    if (wni_ranks_of(t->ctx))
        return "ranks sum their gradients between launches";
    for (int i = 0; i < t->model->layer_count; i++)
        if (t->model->layers[i].kind == WNI_LAYER_NORM)
            return "the model has layer normalisation";
    for (int i = 0; i < t->model->parameter_count; i++)
        if (t->model->parameters[i]->node->frozen)
            return "a parameter is frozen";
    if (t->optimizer->clip_norm > 0)
        return "the optimizer clips gradients";
    if (t->options->loss.function)
        return "the loss is a function of your own";
    return wni_on_gpu(t->ctx) ? NULL : "it needs a GPU";
}

static int32_t dropout_draws(float rate, int32_t width)
{
    return rate > 0 ? (int32_t)wni_dropout_draws(1, width) : 0;
}

const char *wni_describe_layers(const wn_model *model, wni_task *task)
{
    const wni_layer *next = model->layers, *end = next + model->layer_count;
    if (next < end && next->kind == WNI_DROPOUT)
        task->input_dropout = next++->rate;
    task->outputs = (int32_t)wni_min(model->inputs, INT32_MAX);
    task->draws = dropout_draws(task->input_dropout, task->outputs);
    for (; next < end && next->kind == WNI_DENSE; task->layer_count++) {
        if (task->layer_count == WNI_TASK_LAYERS)
            return "the model has over 32 dense layers";
        if (!next->bias)
            return "a layer has no bias";
        wni_task_layer *layer = &task->layers[task->layer_count];
        layer->inputs = task->outputs;
        layer->outputs = task->outputs = (int32_t)wni_min(next->outputs, INT32_MAX);
        if (++next < end && next->kind == WNI_ACTIVATION)
            layer->activation = next++->activation;
        if (next < end && next->kind == WNI_DROPOUT)
            layer->dropout = next++->rate;
        layer->draws_before = task->draws;
        task->draws += dropout_draws(layer->dropout, layer->outputs);
    }
    if (next < end || model->input.rank > 1)
        return "the model has more than dense layers, each followed by at most one activation and "
               "then one dropout";
    return NULL;
}

static const char *trains_other_tensors(const wni_training *t)
{
    for (int i = 0; i < t->model->parameter_count; i++)
        if (!tracked_for(t->optimizer, t->model->parameters[i]))
            return "a layer is not in the optimizer";
    if (t->optimizer->count != t->model->parameter_count)
        return "the optimizer also holds tensors that are not the model's";
    return NULL;
}

const char *wni_describe_task(const wni_training *t, wni_task *task)
{
    *task = (wni_task){.order = t->order,
                       .pixels = t->data->inputs->dtype == WN_UINT8,
                       .loss = wni_loss_rule_of(&t->options->loss),
                       .rule = t->optimizer->rule};
    const char *why_not = needs_the_tape(t);
    why_not = why_not ? why_not : wni_describe_layers(t->model, task);
    why_not = why_not ? why_not : trains_other_tensors(t);
    task->target_width = task->loss.kind == WN_CROSS_ENTROPY ? 1 : task->outputs;
    return why_not;
}

static wni_task_parameter arrays_of(const wni_tracked *t)
{
    return (wni_task_parameter){
        {wni_write(t->parameter), wni_write(t->moments[0]), wni_write(t->moments[1])}};
}

void wni_bind_task(const wni_training *t, wni_task *task)
{
    task->inputs = wni_read(t->data->inputs);
    task->targets = wni_read(t->data->targets);
    task->clock = wni_buffer_write(t->optimizer->clock);
    task->accumulator = wni_buffer_write(t->accumulator);
    wn_tensor *const *parameter = t->model->parameters;
    for (int l = 0; l < task->layer_count; l++) {
        task->layers[l].weight = arrays_of(tracked_for(t->optimizer, *parameter++));
        task->layers[l].bias = arrays_of(tracked_for(t->optimizer, *parameter++));
    }
}
