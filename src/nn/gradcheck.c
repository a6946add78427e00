/* The gradient check of a model under a loss. */
#include <stdlib.h>

#include "nn/model.h"

typedef struct {
    const wn_model *model;
    const wn_tensor *inputs, *targets;
    const wn_loss_options *loss;
} problem;

static wn_tensor *loss_of(void *user)
{
    const problem *p = user;
    wn_context *ctx = p->model->object.ctx;
    wni_ready(ctx, "wn_gradcheck_model"); /* for errors to name, since the user made neither call */
    wni_begin(ctx);
    return wni_end(ctx, wn_loss(wn_forward(p->model, p->inputs), p->targets, p->loss));
}

wn_gradcheck_result wn_gradcheck_model(const wn_model *model, const wn_tensor *inputs,
                                       const wn_tensor *targets, const wn_loss_options *loss,
                                       const wn_gradcheck_options *options)
{
    wn_gradcheck_result result = {.tensor = -1, .element = -1};
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx) {
        result.status = wni_refusal(model);
        return result;
    }
    if (!model->parameter_count)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the model has no parameters");
    wni_name *texts = wni_calloc(ctx, (size_t)model->parameter_count, sizeof *texts);
    const char **names = wni_calloc(ctx, (size_t)model->parameter_count, sizeof *names);
    for (int i = 0; texts && names && i < model->parameter_count; i++) {
        texts[i] = wni_parameter_name(model, i);
        names[i] = texts[i].text;
    }
    wn_gradcheck_options o = options ? *options : (wn_gradcheck_options){0};
    o.names = o.names ? o.names : names;
    wni_begin(ctx);
    result =
        wn_gradcheck(loss_of, &(problem){model, inputs, targets, loss}, wn_parameters(model), &o);
    wni_end(ctx, NULL);
    free(texts);
    free(names);
    result.status = ctx->status;
    return result;
}
