/* The ONNX file as a whole: from raw values to features, the network, and from its outputs to
 * probabilities, class names or the targets' own units. */
#include <math.h>
#include <stdlib.h>

#include "model_files/onnx/graph.h"
#include "warpnet/files.h"

static wni_value cast(wni_onnx *g, wni_value x, wni_onnx_type type)
{
    return WNI_NODE(g, "Cast", {x}, {{"to", .integers = {type}}});
}

static wni_value reshape_rows(wni_onnx *g, wni_value x, const wn_shape *row)
{
    int64_t dims[1 + WN_MAX_DIMS] = {0}; /* 0 keeps the batch axis */
    for (int axis = 0; axis < row->rank; axis++)
        dims[axis + 1] = row->dims[axis];
    wni_value shape = wni_onnx_constant(g, WNI_ONNX_INT64, WN_SHAPE(row->rank + 1), dims);
    return WNI_NODE(g, "Reshape", {x, shape});
}

/* ---- A table's columns. The same few nodes make all features at once. ---- */

/* The constants of those nodes. Each has one term for each feature. */
enum { COLUMN, OFFSET, SCALE, IS_NUMBER, IF_MISSING, MARKER };

/* Feature k of a column is (x - offset) / scale if it is a number, and else whether that is within
 * 0.5 of zero. An indicator's offset is infinite, so only a missing value sets it. */
static double term_of(const wni_preprocessing *p, const wni_column *c, int64_t k, int64_t wanted)
{
    bool text = c->category_count, number = !text && k == 0;
    switch (wanted) {
    case OFFSET: return number ? c->offset : text ? (double)k : INFINITY;
    case SCALE: return number ? c->scale : 1;
    case IS_NUMBER: return number;
    case IF_MISSING:
        return !p->fills ? NAN : text ? (double)(k == wni_missing_category(c)) : (double)k;
    case MARKER: return text ? WNI_MISSING_TEXT : NAN;
    default: return text ? NAN : p->missing.numbers[wanted - MARKER - 1];
    }
}

/* A constant with one term for each feature of these columns. Terms past MARKER are the numbers
 * that mark a missing value. */
static wni_value terms(wni_onnx *g, const wni_columns *columns, int64_t wanted, wni_onnx_type type)
{
    int64_t count = wni_columns_features(columns), n = 0;
    void *data = wni_calloc(g->export.ctx, (size_t)count, sizeof(double));
    for (int64_t i = 0; data && i < columns->count; i++)
        for (int64_t k = 0; k < wni_column_features(&columns->items[i]); k++, n++) {
            if (wanted == COLUMN) {
                ((int64_t *)data)[n] = i;
                continue;
            }
            double value = term_of(g->export.p, &columns->items[i], k, wanted);
            if (type == WNI_ONNX_DOUBLE)
                ((double *)data)[n] = value;
            else if (type == WNI_ONNX_FLOAT)
                ((float *)data)[n] = (float)value;
            else
                ((uint8_t *)data)[n] = value != 0;
        }
    wni_value constant = wni_onnx_constant(g, type, WN_SHAPE(count), data);
    free(data);
    return constant;
}

static wni_value add_features(wni_onnx *g)
{
    const wni_preprocessing *p = g->export.p;
    const wni_columns *columns = &p->inputs;
    wni_value x = WNI_NODE(g, "Gather", {WNI_ONNX_INPUT, terms(g, columns, COLUMN, WNI_ONNX_INT64)},
                           {{"axis", .integers = {1}}});
    wni_value missing = WNI_NODE(g, "IsNaN", {x});
    for (int64_t i = 0; i <= p->missing.number_count; i++) {
        wni_value marked =
            WNI_NODE(g, "Equal", {x, terms(g, columns, MARKER + i, WNI_ONNX_DOUBLE)});
        missing = WNI_NODE(g, "Or", {missing, marked});
    }
    x = WNI_NODE(g, "Sub", {x, terms(g, columns, OFFSET, WNI_ONNX_DOUBLE)});
    x = WNI_NODE(g, "Div", {x, terms(g, columns, SCALE, WNI_ONNX_DOUBLE)});
    x = cast(g, x, WNI_ONNX_FLOAT);
    wni_value half = wni_onnx_scalar(g, 0.5f);
    wni_value hot = cast(g, WNI_NODE(g, "Less", {WNI_NODE(g, "Abs", {x}), half}), WNI_ONNX_FLOAT);
    x = WNI_NODE(g, "Where", {terms(g, columns, IS_NUMBER, WNI_ONNX_BOOL), x, hot});
    return WNI_NODE(g, "Where", {missing, terms(g, columns, IF_MISSING, WNI_ONNX_FLOAT), x});
}

/* ---- The two ends of the graph ---- */

static wni_value add_input(wni_onnx *g)
{
    const wn_model *model = g->export.model;
    const wni_preprocessing *p = g->export.p;
    wni_value x = WNI_ONNX_INPUT;
    wn_shape row = model->input;
    if (p->inputs.count) {
        wni_onnx_declare(g, x, WNI_ONNX_DOUBLE, WN_SHAPE(p->inputs.count));
        x = add_features(g);
        row = WN_SHAPE(model->inputs);
    } else if (p->image.channels) {
        row = WN_SHAPE(p->image.height, p->image.width, p->image.channels);
        wni_onnx_declare(g, x, WNI_ONNX_UINT8, row);
        x = cast(g, x, WNI_ONNX_FLOAT);
        x = WNI_NODE(g, "Div", {x, wni_onnx_scalar(g, 255)});
    } else {
        wni_onnx_declare(g, x, wni_takes_indices(model) ? WNI_ONNX_INT32 : WNI_ONNX_FLOAT, row);
    }
    return wni_same_shape(&row, &model->input) ? x : reshape_rows(g, x, &model->input);
}

/* `name` is WNI_ONNX_OUTPUT or WNI_ONNX_SPREAD. */
static void add_result(wni_onnx *g, wni_value y, wni_value name)
{
    const wni_columns *targets = &g->export.p->targets;
    bool classes = wni_preprocessing_classes(g->export.p), output = name == WNI_ONNX_OUTPUT;
    wn_shape row = wni_output_shape(g->export.model);
    if (targets->count && row.rank > 1) {
        y = WNI_NODE(g, "Flatten", {y});
        row = WN_SHAPE(g->export.model->outputs);
    }
    if (targets->count && !classes)
        y = WNI_NODE(g, "Mul", {y, terms(g, targets, SCALE, WNI_ONNX_FLOAT)});
    if (targets->count && !classes && output)
        y = WNI_NODE(g, "Add", {y, terms(g, targets, OFFSET, WNI_ONNX_FLOAT)});
    WNI_NODE(g, classes && output ? "Softmax" : "Identity", {y}, .output = name);
    wni_onnx_declare(g, name, WNI_ONNX_FLOAT, row);
}

static void add_label(wni_onnx *g, const wni_column *classes)
{
    wni_value names = wni_onnx_constant(g, WNI_ONNX_STRING, WN_SHAPE(classes->category_count),
                                        classes->categories);
    wni_value best = WNI_NODE(g, "ArgMax", {WNI_ONNX_OUTPUT},
                              {{"axis", .integers = {1}}, {"keepdims", .integers = {0}}});
    WNI_NODE(g, "Gather", {names, best}, .output = WNI_ONNX_LABEL);
    wni_onnx_declare(g, WNI_ONNX_LABEL, WNI_ONNX_STRING, (wn_shape){0});
}

/* The columns and the classes, as in a model's own file. */
static json_t *metadata_of(const wni_export *export)
{
    if (!export->model->preprocessing)
        return NULL;
    json_t *p = wni_preprocessing_to_json(export->ctx, export->p);
    json_t *target = json_array_get(json_object_get(p, "targets"), 0);
    json_t *metadata = json_pack("{sO sO*}", "preprocessing", p, "class_names",
                                 json_object_get(target, "categories"));
    json_decref(p);
    if (!metadata)
        wni_fail(export->ctx, WN_ERROR_MEMORY, "out of host memory for the ONNX file");
    return metadata;
}

wn_status wn_export_onnx(const wn_model *model, const char *path, const wn_export_options *options)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_onnx g = {0};
    if (wni_export_begin(&g.export, model, options)) {
        wni_onnx_begin(&g);
        add_result(&g, wni_onnx_network(&g, add_input(&g)), WNI_ONNX_OUTPUT);
        if (wni_preprocessing_classes(g.export.p))
            add_label(&g, wni_preprocessing_classes(g.export.p));
        if (g.spread)
            add_result(&g, g.spread, WNI_ONNX_SPREAD);
        json_t *metadata = metadata_of(&g.export);
        wni_onnx_end(&g, metadata);
        json_decref(metadata);
    }
    wni_begin(ctx);
    wn_write_file(ctx, path, g.bytes, g.size);
    wni_end(ctx, NULL);
    free(g.bytes);
    wni_parcel_free(&g.export.parameters);
    return ctx->status;
}
