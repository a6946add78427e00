/* Prediction of a large batch in one kernel, with nothing stored between the layers. */
#include "engines/engine.h"
#include "engines/onchip/plan.h"

enum { FEWEST_ROWS = 1024 }; /* below this, the layers' own matmuls are as fast */

static const wni_kernel pack_kernel = {"onchip_pack", sizeof(wni_onchip_prediction), NULL,
                                       WNI_CUDA(wni_onchip_pack_cuda)};
static const wni_kernel predict_kernel = {"onchip_predict", sizeof(wni_onchip_prediction), NULL,
                                          WNI_CUDA(wni_onchip_predict_cuda)};

wn_tensor *wni_predict_fused(const wn_model *model, const wn_tensor *x)
{
    wn_context *ctx = model->object.ctx;
    int64_t rows = x->shape.dims[0];
    if (rows < FEWEST_ROWS || rows > INT32_MAX || !wni_on_gpu(ctx))
        return NULL;
    wni_onchip_prediction p = {.run.validation.count = (int32_t)rows};
    wni_task *task = &p.run.task;
    if (wni_describe_layers(model, task) ||
        wni_plan_chains(&p.run, &ctx->device->machine, ctx->options.precision, false) == INFINITY)
        return NULL;
    for (int l = 0; l < task->layer_count; l++) { /* which the kernels only read */
        task->layers[l].weight.arrays[0] = (float *)wni_read(model->parameters[2L * l]);
        task->layers[l].bias.arrays[0] = (float *)wni_read(model->parameters[2L * l + 1]);
    }
    wni_begin(ctx);
    wn_tensor *y = wni_empty(ctx, WN_SHAPE(rows, model->outputs), WN_FLOAT32);
    p.run.packed = wni_write(wni_empty(ctx, WN_SHAPE(p.run.plan.parameters), WN_FLOAT32));
    p.run.validation.inputs = wni_read(x);
    p.outputs = wni_write(y);
    wni_launch(ctx, &pack_kernel, &p);
    wni_launch(ctx, &predict_kernel, &p);
    return wni_end(ctx, y);
}
