/* The ensemble: several models that all read the layer's input, and the mean of what they predict.
 * Classifiers average their probabilities, so that one overconfident member cannot outvote the
 * rest, and the mean is turned back into logits, which is what losses and callers expect. */
#include <stdlib.h>

#include "nn/model.h"

static void shape(wn_context *ctx, wni_layer *layer)
{
    if (layer->mean > WNI_MEAN_OF_SIGMOID)
        wni_fail(ctx, WN_ERROR_FORMAT, "an ensemble's kind of mean needs a newer warpnet");
    layer->output = wni_output_shape(layer->members[0]);
    for (int m = 0; m < layer->member_count; m++) {
        const wn_model *member = layer->members[m];
        wn_shape output = wni_output_shape(member);
        if (!wni_same_shape(&member->input, &layer->input) ||
            !wni_same_shape(&output, &layer->output))
            wni_fail(ctx, WN_ERROR_SHAPE, "model %d turns %s into %s, and model 0 %s into %s", m,
                     wni_show(&member->input).text, wni_show(&output).text,
                     wni_show(&layer->input).text, wni_show(&layer->output).text);
        else if (wni_takes_indices(member) != wni_takes_indices(layer->members[0]))
            wni_fail(ctx, WN_ERROR_ARGUMENT, "only one of models 0 and %d starts with an embedding",
                     m);
    }
}

/* [members, rows, ...output] */
static wn_tensor *run_members(const wni_layer *layer, const wn_tensor *x, bool training)
{
    wn_context *ctx = x->object.ctx;
    wn_tensor **outputs = wni_calloc(ctx, (size_t)layer->member_count, sizeof *outputs);
    for (int m = 0; outputs && m < layer->member_count; m++)
        outputs[m] = wni_run_shaped(layer->members[m], x, training);
    wn_tensor *all = outputs ? wn_concat((wn_tensors){layer->member_count, outputs}, 0) : NULL;
    free(outputs);
    wn_shape shape = {layer->output.rank + 2, {layer->member_count, x->shape.dims[0]}};
    for (int axis = 0; axis < layer->output.rank; axis++)
        shape.dims[axis + 2] = layer->output.dims[axis];
    return wn_reshape(all, shape);
}

/* The log of the members' mean softmax. Taking out the max keeps a probability that is tiny in
 * every member from becoming zero. */
static wn_tensor *log_mean_softmax(const wn_tensor *logits)
{
    wn_tensor *logs = wn_log_softmax(logits, -1), *top = wn_max(wn_detach(logs), 0);
    return wn_add(top, wn_log(wn_mean(wn_exp(wn_sub(logs, top)), 0)));
}

static wn_tensor *forward(const wni_layer *layer, wn_tensor *x, wni_pass *pass)
{
    wn_tensor *all = run_members(layer, x, pass->training);
    if (!all || layer->mean == WNI_MEAN_OF_OUTPUTS)
        return wn_mean(all, 0);
    if (layer->mean == WNI_MEAN_OF_SOFTMAX)
        return log_mean_softmax(all);
    /* A sigmoid is the softmax of the two logits (z, 0). */
    wn_shape column = WN_SHAPE(layer->member_count, all->count / layer->member_count, 1);
    wn_tensor *logs = log_mean_softmax(
        wn_concat(WN_TENSORS(wn_reshape(all, column), wn_zeros(x->object.ctx, column)), -1));
    return wn_reshape(wn_sub(wn_slice(logs, 1, 0, 1), wn_slice(logs, 1, 1, 2)),
                      wni_batch_shape(x, &layer->output));
}

wn_tensor *wni_ensemble_spread(const wni_layer *layer, const wn_tensor *x)
{
    wn_tensor *all = x ? run_members(layer, x, false) : NULL;
    all = layer->mean == WNI_MEAN_OF_SOFTMAX   ? wn_softmax(all, -1)
          : layer->mean == WNI_MEAN_OF_SIGMOID ? wn_activate(all, WN_SIGMOID)
                                               : all;
    return wn_sqrt(wn_variance(all, 0, 0));
}

const wni_layer_type wni_ensemble_layer = {
    "ensemble", shape, .forward = forward,
    .settings = {{"mean", WNI_INT64_SETTING, offsetof(wni_layer, mean), 0}},
    .members = WNI_NUMBERED_MEMBERS};
