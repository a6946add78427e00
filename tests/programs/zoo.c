/* zoo: exports models with every kind of layer as NAME.h and NAME.onnx, with inputs NAME.x.npy and
 * the library's NAME.output.npy and NAME.spread.npy.
 * zoo MODEL: exports a saved model under the name "saved". */
#include <stdio.h>
#include <warpnet.h>

enum { ROWS = 7, WORDS = 11 };

static wn_context *ctx;

static const char *file(const char *name, const char *ending)
{
    static char path[80];
    snprintf(path, sizeof path, "%s.%s", name, ending);
    return path;
}

static void export_both(const wn_model *model, const char *name)
{
    wn_export_c(model, file(name, "h"), &(wn_export_options){.prefix = name});
    wn_export_onnx(model, file(name, "onnx"), &(wn_export_options){.prefix = name});
}

/* The exports are of a copy that has been through a file, with weights from -scale to scale. */
static void show(wn_model *model, const char *name, float scale, bool indices)
{
    wn_tensors parameters = wn_parameters(model);
    for (int i = 0; i < parameters.count; i++)
        wn_assign(parameters.items[i],
                  wn_uniform(ctx, wn_shape_of(parameters.items[i]), -scale, scale));
    wn_shape row = wn_input_shape(model), shape = {row.rank + 1, {ROWS}};
    for (int axis = 0; axis < row.rank; axis++)
        shape.dims[axis + 1] = row.dims[axis];
    wn_tensor *x =
        indices ? wn_cast(wn_uniform(ctx, shape, 0, WORDS), WN_INT32) : wn_uniform(ctx, shape, -2, 2);
    wn_write_npy(x, file(name, "x.npy"));
    wn_write_npy(wn_predict(model, x), file(name, "output.npy"));
    if (wn_members(model))
        wn_write_npy(wn_spread(model, x), file(name, "spread.npy"));
    wn_save(model, file(name, "safetensors"));
    export_both(wn_load(ctx, file(name, "safetensors")), name);
}

/* Its widths leave every remainder that the header's loops over 32 and 8 outputs can. */
static wn_model *dense(void)
{
    wn_model *model = wn_sequential(ctx, 5);
    static const int widths[] = {75, 8, 32, 3, 9, 40, 7, 6};
    for (wn_activation a = WN_IDENTITY; a <= WN_SINE; a++) {
        wn_append_dense(model, widths[a]);
        wn_append_activation(model, a);
        wn_append_dropout(model, 0.5f);
        wn_append_layer_norm(model);
    }
    return model;
}

/* Gives images, and pads so widely that some windows see no pixel. */
static wn_model *filters(void)
{
    wn_model *model = wn_sequential_shaped(ctx, WN_SHAPE(9, 12, 3));
    wn_append_conv2d(model, 9, 3, &(wn_conv_options){.stride = 2, .padding = 4});
    wn_append_max_pool(model, 3, &(wn_pool_options){.stride = 1});
    wn_model *body = wn_sequential_shaped(ctx, wn_output_shape(model));
    wn_append_conv2d(body, 9, 3, &(wn_conv_options){.padding = 1});
    wn_append_activation(body, WN_TANH);
    wn_append_residual(model, body);
    wn_append_average_pool(model, 2, NULL);
    return model;
}

static wn_model *words(void)
{
    wn_model *model = wn_sequential(ctx, 3);
    wn_append_embedding(model, WORDS, 4);
    wn_model *inner = wn_sequential_shaped(ctx, wn_output_shape(model));
    wn_append_layer_norm(inner);
    wn_append_dense(inner, 4);
    wn_model *outer = wn_copy_model(inner);
    wn_append_residual(outer, inner);
    wn_append_residual(model, outer);
    wn_append_flatten(model);
    wn_append_dense(model, 2);
    return model;
}

static wn_model *joined(wn_loss_kind loss)
{
    wn_model *members[] = {wn_mlp(ctx, WN_SHAPE(4, 6, 3), WN_RELU),
                           wn_mlp(ctx, WN_SHAPE(4, 3), WN_RELU),
                           wn_mlp(ctx, WN_SHAPE(4, 9, 2, 3), WN_TANH)};
    return wn_ensemble(members, 3, loss);
}

static void show_all(void)
{
    show(dense(), "dense", 1, false);
    show(wn_sequential(ctx, 2), "empty", 1, false);
    wn_model *classifier = filters();
    wn_append_flatten(classifier);
    wn_append_dense(classifier, 4);
    show(classifier, "classifier", 0.5f, false);
    show(wn_ensemble((wn_model *[]){filters(), filters()}, 2, WN_CROSS_ENTROPY), "pixels", 0.5f, false);
    show(wn_ensemble((wn_model *[]){words(), words()}, 2, WN_MSE), "words", 1, true);
    show(joined(WN_CROSS_ENTROPY), "softmaxes", 1, false);
    show(joined(WN_BINARY_CROSS_ENTROPY), "sigmoids", 1, false);
    show(joined(WN_CROSS_ENTROPY), "certain", 300, false);
    show(joined(WN_BINARY_CROSS_ENTROPY), "extreme", 300, false);
    wn_model *continued = joined(WN_MSE);
    wn_append_dense(continued, 2);
    show(continued, "continued", 1, false);
}

int main(int argc, char **argv)
{
    ctx = wn_open(NULL);
    if (argc > 1)
        export_both(wn_load(ctx, argv[1]), "saved");
    else
        show_all();
    return wn_close(ctx);
}
