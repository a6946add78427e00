/* Running a model's layers. */
#include <inttypes.h>

#include "nn/model.h"
#include "ops/elementwise/map.h"

wn_tensor *wni_run_shaped(const wn_model *model, const wn_tensor *x, bool training)
{
    wn_context *ctx = model->object.ctx;
    wn_tensor *y = x ? wn_reshape(x, wni_batch_shape(x, &model->input)) : NULL;
    if (!model->layer_count)
        return y;
    wn_tensor *fused = y && !training && ctx->no_grad ? wni_predict_fused(model, y) : NULL;
    if (fused) {
        wni_drop(y);
        return fused;
    }
    wni_pass pass = {model->layers, model->layers + model->layer_count, training};
    while (y && pass.next < pass.end) {
        const wni_layer *layer = pass.next++;
        wn_tensor *before = y;
        wni_begin(ctx);
        y = wni_end(ctx, wni_type_of(layer)->forward(layer, y, &pass));
        if (y != before)
            wni_drop(before); /* the next layer can have its memory */
    }
    return y;
}

wn_tensor *wni_run_layers(const wn_model *model, const wn_tensor *x, bool training)
{
    wn_tensor *y = wni_run_shaped(model, x, training);
    return y && y->shape.rank > 2 ? wn_reshape(y, WN_SHAPE(y->shape.dims[0], model->outputs)) : y;
}

bool wni_takes_inputs(const wn_model *model, const wn_tensor *x)
{
    wn_context *ctx = model->object.ctx;
    const wn_shape *row = &model->input, wanted = wni_batch_shape(x, row);
    if (wni_takes_indices(model))
        wni_expect_dtype(x, WN_INT32, "an embedding's inputs");
    else if (x->dtype != WN_UINT8)
        wni_expect_dtype(x, WN_FLOAT32, "the inputs");
    /* The same numbers in another order, such as channels-first images, would give nonsense. */
    if (row->rank > 1 && x->shape.rank == wanted.rank && !wni_same_shape(&x->shape, &wanted))
        wni_fail(ctx, WN_ERROR_SHAPE, "the model takes rows of %s%s, not shape %s",
                 wni_show(row).text, wni_is_image(row) ? " (height, width, channels)" : "",
                 wni_show(&x->shape).text);
    return !ctx->status;
}

/* The shape of the model's answer to x, or an error. */
static wn_shape answer_shape(const wn_model *model, const wn_tensor *x)
{
    wn_shape shape = x->shape, output = wni_output_shape(model);
    if (shape.rank > 2 && wni_width(&shape) != model->inputs)
        shape = WN_SHAPE(shape.dims[0], wni_span_of(&shape, 0).inner);
    if (wni_same_shape(&x->shape, &model->input) && wni_width(&shape) != model->inputs)
        shape = WN_SHAPE(model->inputs); /* one image, or one sequence */
    if (!shape.rank || wni_width(&shape) != model->inputs) {
        wni_fail(model->object.ctx, WN_ERROR_SHAPE,
                 "the model takes rows of %" PRId64 "%s%s, not shape %s", model->inputs,
                 model->input.rank > 1 ? " as " : "",
                 model->input.rank > 1 ? wni_show(&model->input).text : "",
                 wni_show(&x->shape).text);
        return shape;
    }
    shape.rank--;
    for (int axis = 0; axis < output.rank; axis++)
        shape.dims[shape.rank++] = output.dims[axis];
    return shape;
}

typedef enum { FORWARD, PREDICT, SPREAD } purpose;

static wn_tensor *run(const char *call, const wn_model *model, const wn_tensor *x, purpose wanted)
{
    wn_context *ctx = model ? wni_enter(call, model, &wni_model_kind) : WNI_OPERANDS(call, x);
    if (!ctx || !wni_accept(ctx, model, &wni_model_kind) || !wni_accept(ctx, x, &wni_tensor_kind) ||
        !model || !wni_takes_inputs(model, x))
        return NULL;
    wn_shape shape = answer_shape(model, x);
    wni_begin(ctx);
    if (wanted == SPREAD && wn_members(model) == 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the model is not one that wn_ensemble has joined");
    if (ctx->status)
        return wni_end(ctx, NULL);

    ctx->no_grad += wanted != FORWARD;
    wn_tensor *rows = wn_reshape(x, WN_SHAPE(x->count / model->inputs, model->inputs));
    if (x->dtype == WN_UINT8)
        rows = wni_map_new(ctx, WNI_MAP(WNI_PIXEL, rows));
    wn_tensor *y = wanted == SPREAD
                       ? wni_ensemble_spread(model->layers, rows)
                       : wni_run_shaped(model, rows, wanted == FORWARD && model->training);
    y = wn_reshape(y, shape);
    ctx->no_grad -= wanted != FORWARD;
    return wni_end(ctx, y);
}

wn_tensor *wn_forward(const wn_model *model, const wn_tensor *x)
{
    return run(__func__, model, x, FORWARD);
}

wn_tensor *wn_predict(const wn_model *model, const wn_tensor *x)
{
    return run(__func__, model, x, PREDICT);
}

wn_tensor *wn_spread(const wn_model *model, const wn_tensor *x)
{
    return run(__func__, model, x, SPREAD);
}
