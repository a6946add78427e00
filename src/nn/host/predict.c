/* Predictions from a host array into a host array. For a few rows on a GPU, the copies and the
 * launches would take longer than the arithmetic. So kernels read and write pinned host memory
 * themselves, and a pass that is asked for twice in a row is replayed from then on. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "nn/host/gemv.h"
#include "nn/model.h"

enum { HALF = WNI_STAGING_BYTES / 2 }; /* the inputs are staged in one, the outputs in the other */

static const wni_kernel gemv_kernel = {"gemv", sizeof(wni_gemv_args), NULL,
                                       WNI_CUDA(wni_gemv_cuda)};

int64_t wn_input_count(const wn_model *model)
{
    return wni_enter(__func__, model, &wni_model_kind) ? model->inputs : 0;
}

int64_t wn_output_count(const wn_model *model)
{
    return wni_enter(__func__, model, &wni_model_kind) ? model->outputs : 0;
}

static wn_tensor *predict(const wn_model *model, const wn_tensor *x)
{
    return wn_predict(model, wni_takes_indices(model) ? wn_cast(x, WN_INT32) : x);
}

/* The last dense layer; or NULL unless all are dense, with at most an activation, or dropout. */
static const wni_layer *last_for_gemv(const wn_model *model)
{
    const wni_layer *last = NULL;
    for (const wni_layer *l = model->layers; l < model->layers + model->layer_count; l++) {
        if (l->kind == WNI_DENSE && l->input.rank == 1 && l->input.dims[0] <= WNI_GEMV_INPUTS)
            last = l;
        else if (l->kind != WNI_DROPOUT && (l->kind != WNI_ACTIVATION || !last || last != l - 1))
            return NULL;
    }
    return last;
}

/* Runs the layers up to `last`, and its activation. */
static void queue_gemvs(const wn_model *model, const wni_layer *last, const wn_tensor *x,
                        wn_tensor *result)
{
    wn_context *ctx = model->object.ctx;
    int rows = (int)result->shape.dims[0];
    wni_pass pass = {model->layers, model->layers + model->layer_count, false};
    while (pass.next <= last && !ctx->status) {
        const wni_layer *layer = pass.next++, *then = wni_fuse_next(&pass, WNI_ACTIVATION);
        if (layer->kind == WNI_DROPOUT)
            continue;
        wn_tensor *y =
            layer == last ? result : wni_empty(ctx, WN_SHAPE(rows, layer->outputs), WN_FLOAT32);
        /* It reads the weights before pdl_wait. That is safe, since no launch of a prediction
         * writes them, and the first is a copy that waits for all before it. */
        wni_launch(ctx, &gemv_kernel,
                   &(wni_gemv_args){wni_read(x), wni_read(layer->weight), wni_read(layer->bias),
                                    wni_write(y), rows, (int)layer->input.dims[0],
                                    (int)layer->outputs, then ? then->activation : WN_IDENTITY});
        x = y;
    }
}

static void queue_staged(const wn_model *model, int rows)
{
    wn_context *ctx = model->object.ctx;
    char *staging = ctx->device->staging;
    /* Every block of the first layer reads the inputs, so a copy brings them over PCIe once. */
    wn_tensor *x = wn_copy(wn_wrap(ctx, WN_SHAPE(rows, model->inputs), WN_FLOAT32, staging));
    wn_tensor *result = wn_wrap(ctx, WN_SHAPE(rows, model->outputs), WN_FLOAT32, staging + HALF);
    const wni_layer *last = rows <= WNI_GEMV_ROWS ? last_for_gemv(model) : NULL;
    if (result && last)
        queue_gemvs(model, last, x, result);
    else if (result)
        wn_assign(result, wn_reshape(predict(model, x), result->shape));
}

static void predict_staged(wn_model *model, const float *inputs, int rows, float *outputs)
{
    wn_context *ctx = model->object.ctx;
    char *staging = ctx->device->staging;
    memcpy(staging, inputs, sizeof(float) * rows * model->inputs);
    if (rows != model->host_rows) {
        wni_drop(model->host_pass);
        model->host_pass = NULL;
    } else if (!model->host_pass) {
        wn_record_begin(ctx);
        queue_staged(model, rows);
        model->host_pass = wni_adopt(wn_record_end(ctx));
    }
    model->host_rows = rows;
    if (model->host_pass)
        wn_replay(model->host_pass);
    else
        queue_staged(model, rows);
    if (wni_wait(ctx) == WN_OK)
        memcpy(outputs, staging + HALF, sizeof(float) * rows * model->outputs);
}

wn_status wn_predict_host(const wn_model *model, const float *inputs, int64_t input_count,
                          float *outputs, int64_t output_count)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    int64_t rows = input_count / model->inputs;
    if (rows < 0 || input_count % model->inputs || output_count % model->outputs ||
        output_count / model->outputs != rows)
        return wni_fail(ctx, WN_ERROR_SHAPE,
                        "got %" PRId64 " inputs and room for %" PRId64
                        " outputs, and each row has %" PRId64 " and %" PRId64,
                        input_count, output_count, model->inputs, model->outputs);
    if (!rows)
        return WN_OK;
    if (!inputs || !outputs)
        return wni_fail(ctx, WN_ERROR_ARGUMENT, "an array is NULL");
    for (int64_t i = 0; wni_takes_indices(model) && i < input_count; i++)
        if (inputs[i] != truncf(inputs[i]))
            return wni_fail(ctx, WN_ERROR_VALUE,
                            "input %" PRId64 " is %g, and an embedding takes whole numbers", i,
                            inputs[i]);
    wni_begin(ctx);
    /* A model with parameters has used the device, which therefore has its staging memory. */
    if (model->parameter_count && ctx->device->staging && !ctx->is_recording &&
        wni_max(input_count, output_count) <= HALF / (int64_t)sizeof(float))
        predict_staged((wn_model *)model, inputs, (int)rows, outputs);
    else
        wn_get(predict(model, wn_tensor_from(ctx, WN_SHAPE(rows, model->inputs), inputs)), outputs,
               output_count);
    wni_end(ctx, NULL);
    return ctx->status;
}
