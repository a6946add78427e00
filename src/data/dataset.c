/* Data sets from tensors. */
#include "data/dataset.h"
#include "data/preprocessing.h"

_Static_assert(sizeof(wn_dataset) <= WNI_SLOT_BYTES, "a data set lives in a slot");

static void destroy(void *object)
{
    wn_dataset *data = object;
    wni_drop(data->inputs);
    wni_drop(data->targets);
    wni_drop(data->subset);
    wni_drop(data->validation);
    wni_preprocessing_release(data->preprocessing);
}

const wni_kind wni_dataset_kind = {"data set", destroy, NULL};

static bool belong_together(wn_context *ctx, const wn_tensor *inputs, const wn_tensor *targets)
{
    const wn_shape *x = &inputs->shape, *y = &targets->shape;
    if (inputs->dtype != WN_UINT8 && inputs->dtype != WN_INT32 &&
        !wni_expect_dtype(inputs, WN_FLOAT32, "the inputs"))
        return false;
    if (targets->dtype != WN_FLOAT32 && !wni_expect_dtype(targets, WN_INT32, "class labels"))
        return false;
    if (!x->rank || !y->rank || x->dims[0] != y->dims[0])
        wni_fail(ctx, WN_ERROR_SHAPE, "inputs %s and targets %s differ in their number of rows",
                 wni_show(x).text, wni_show(y).text);
    else if (!inputs->count || !targets->count)
        wni_fail(ctx, WN_ERROR_SHAPE, "inputs %s and targets %s hold no data", wni_show(x).text,
                 wni_show(y).text);
    else if (x->dims[0] > INT32_MAX)
        wni_fail(ctx, WN_ERROR_SHAPE, "inputs %s have more than 2^31 - 1 rows", wni_show(x).text);
    else if (targets->dtype == WN_INT32 && targets->count != y->dims[0])
        wni_fail(ctx, WN_ERROR_SHAPE, "the labels have shape %s; give one class number a row",
                 wni_show(y).text);
    return !ctx->status;
}

wn_dataset *wn_dataset_from(const wn_tensor *inputs, const wn_tensor *targets)
{
    wn_context *ctx = WNI_OPERANDS(__func__, inputs, targets);
    if (!ctx || !belong_together(ctx, inputs, targets))
        return NULL;
    wni_begin(ctx);
    wn_dataset *data = wni_object_new(ctx, &wni_dataset_kind);
    if (data) {
        int64_t rows = data->rows = inputs->shape.dims[0];
        data->features = inputs->count / rows;
        wn_shape shape =
            targets->dtype == WN_INT32 ? WN_SHAPE(rows) : WN_SHAPE(rows, targets->count / rows);
        data->targets = wni_adopt(wni_view(targets, shape, 0));
        shape = inputs->shape.rank == 1 ? WN_SHAPE(rows, 1) : inputs->shape;
        data->inputs = wni_adopt(wni_view(inputs, shape, 0));
    }
    return wni_end(ctx, data);
}

wn_dataset *wni_dataset_with(const wn_tensor *inputs, const wn_tensor *targets,
                             wni_preprocessing *p)
{
    wn_dataset *data = wn_dataset_from(inputs, targets);
    if (data)
        data->preprocessing = wni_preprocessing_hold(p);
    return data;
}

static wn_tensor *all_rows(const wn_dataset *data, const wn_tensor *stored)
{
    wni_begin(data->object.ctx);
    return wni_end(data->object.ctx, wni_rows_of(data, stored, 0, data->rows));
}

wn_tensor *wn_inputs(const wn_dataset *data)
{
    bool usable = wni_enter(__func__, data, &wni_dataset_kind);
    return usable ? all_rows(data, data->inputs) : NULL;
}

wn_tensor *wn_targets(const wn_dataset *data)
{
    bool usable = wni_enter(__func__, data, &wni_dataset_kind);
    return usable ? all_rows(data, data->targets) : NULL;
}

int64_t wn_rows(const wn_dataset *data)
{
    return wni_enter(__func__, data, &wni_dataset_kind) ? data->rows : 0;
}

int64_t wn_input_width(const wn_dataset *data)
{
    return wni_enter(__func__, data, &wni_dataset_kind) ? data->features : 0;
}

int64_t wn_classes(const wn_dataset *data)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    if (!ctx || data->targets->dtype != WN_INT32)
        return 0;
    if (wni_preprocessing_classes(data->preprocessing))
        return wni_preprocessing_outputs(data->preprocessing);
    wni_begin(ctx);
    double highest = wn_item(wn_max(wn_cast(data->targets, WN_FLOAT32), WN_ALL));
    wni_end(ctx, NULL);
    return highest >= 0 ? (int64_t)highest + 1 : 0;
}

int64_t wn_output_width(const wn_dataset *data)
{
    if (!wni_enter(__func__, data, &wni_dataset_kind))
        return 0;
    return data->targets->dtype == WN_INT32 ? wn_classes(data) : data->targets->shape.dims[1];
}
