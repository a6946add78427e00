/* Trains a multilayer perceptron, or a convolutional network, on the MNIST digits. */
#include <math.h>
#include <stdlib.h>

#include "support/pictures.h"

/* For --augment none, affine and elastic. */
static const wn_augment_options distortions[] = {
    {0},
    {.shift = 2, .rotation = 12, .stretch = 0.15f, .shear = 0.15f},
    {.rotation = 12, .stretch = 0.18f, .elastic = 1.1f, .spacing = 9.5f},
};

static wn_model *new_model(wn_context *ctx, wn_shape conv, wn_shape hidden, const wn_dataset *data)
{
    wn_shape images = wn_shape_of(wn_inputs(data));
    wn_model *net = conv.rank
                        ? wn_sequential_shaped(ctx, WN_SHAPE(images.dims[1], images.dims[2], 1))
                        : wn_sequential(ctx, wn_input_width(data));
    for (int i = 0; i < conv.rank; i++) {
        wn_append_conv2d(net, conv.dims[i], 5, NULL);
        wn_append_activation(net, WN_RELU);
        wn_append_max_pool(net, 2, NULL);
    }
    if (conv.rank)
        wn_append_flatten(net);
    for (int i = 0; i < hidden.rank; i++) {
        wn_append_dense(net, hidden.dims[i]);
        wn_append_activation(net, WN_RELU);
    }
    wn_append_dense(net, wn_classes(data));
    return net;
}

/* A negative rate stands for the optimizer's usual one. */
static wn_optimizer *new_optimizer(const wn_model *net, bool adamw, wn_sgd_options o)
{
    o.lr = o.lr >= 0 ? o.lr : adamw ? 0.001f : 0.1f;
    wn_adamw_options same = {.lr = o.lr, .weight_decay = o.weight_decay};
    return adamw ? wn_adamw(wn_parameters(net), &same) : wn_sgd(wn_parameters(net), &o);
}

static bool until_interrupted(const wn_epoch *epoch, void *user)
{
    (void)epoch, (void)user;
    return !cli_interrupted();
}

int main(int argc, char **argv)
{
    const char *data = getenv("WARPNET_DATA"), *save = NULL, *load = NULL;
    const char *checkpoint = NULL, *export_c = NULL, *plot = NULL, *mistakes = NULL;
    const char *export_onnx = NULL;
    data = data && *data ? data : "data/mnist";
    wn_shape hidden = WN_SHAPE(512, 256), conv = WN_SCALAR;
    int epochs = 10, batch = 128, schedule = WN_COSINE, engine = WN_FASTEST;
    int adamw = 0, warmup = 0, augment = 0, holdout = 0;
    wn_loss_options loss = {0};
    wn_load_options hints = {0};
    wn_sgd_options sgd = {.lr = -1, .momentum = 0.9f};
    const flag flags[] = {
        flag_string("--data", "DIR", &data, "the folder of the four MNIST files"),
        flag_widths("--conv", &conv, "filters of 5x5 convolutions, each with 2x2 max pooling"),
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--epochs", &epochs, 0, "passes over the data; 0 only evaluates"),
        flag_int("--batch", &batch, 1, "images a step"),
        flag_choice("--optimizer", "sgd|adamw", &adamw, "the rule of each step"),
        flag_float("--lr", &sgd.lr, 0, INFINITY, "the learning rate (default 0.1; AdamW 0.001)"),
        flag_float("--momentum", &sgd.momentum, 0, 1, "SGD's momentum"),
        flag_choice("--schedule", "constant|cosine", &schedule, "how the rate changes"),
        flag_int("--warmup", &warmup, 0, "steps over which the rate first rises"),
        flag_float("--weight-decay", &sgd.weight_decay, 0, INFINITY, "pulls weights towards 0"),
        flag_float("--label-smoothing", &loss.label_smoothing, 0, 1, "the share for all classes"),
        flag_choice("--augment", "none|affine|elastic", &augment, "distortions, fresh each epoch"),
        flag_int("--holdout", &holdout, 0, "training images to validate on, in place of the test"),
        flag_choice("--engine", "fastest|fused|recorded|eager", &engine, "how a step runs"),
        flag_output("--save", &save, "where the trained model goes"),
        flag_string("--load", "FILE", &load,
                    "a model to start from; with --conv, only its weights"),
        flag_string("--order", "NAMES", &hints.order,
                    "a PyTorch file's layers, as they are called"),
        flag_string("--activation", "NAME", &hints.activation, "between its layers (default relu)"),
        flag_output("--checkpoint", &checkpoint, "keeps the run, and resumes it"),
        flag_output("--export-c", &export_c, "where the model goes as a C header"),
        flag_output("--export-onnx", &export_onnx, "where the model goes as ONNX"),
        flag_output("--plot", &plot, "where the learning curves go, as SVG"),
        flag_output("--mistakes", &mistakes, "where the misread digits go, as PNG"),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Trains a network on MNIST.", flags, COUNT(flags)))
        return app.status;
    if (!epochs && !load && (save || export_c || export_onnx)) {
        cli_fail(&app, CLI_USAGE, "--epochs 0 without --load would write an untrained model");
        return cli_close(&app, NULL);
    }

    wn_context *ctx = cli_open(&app);
    wn_dataset *train = epochs || holdout ? wn_read_mnist(ctx, data, WN_TRAIN) : NULL;
    if (train && holdout >= wn_rows(train)) {
        cli_fail(&app, CLI_USAGE, "--holdout %d leaves no image to train on", holdout);
        return cli_close(&app, ctx);
    }
    const char *part = holdout ? "validation" : "test";
    if (holdout)
        train = wn_split(train, &(wn_split_options){.validation = holdout / (double)wn_rows(train),
                                                    .tail = true});
    const wn_dataset *test = holdout ? wn_validation(train) : wn_read_mnist(ctx, data, WN_TEST);
    wn_model *net = load && !conv.rank ? wn_load_with(ctx, load, &hints)
                                       : new_model(ctx, conv, hidden, epochs ? train : test);
    if (load && conv.rank) /* PyTorch's files say nothing of pooling */
        wn_load_weights_with(net, load, &hints);
    wn_fit_result run = {.us_per_step = NAN};
    if (epochs) {
        cli_catch_interrupt();
        run = wn_fit(net, new_optimizer(net, adamw, sgd), train,
                     &(wn_fit_options){.epochs = epochs,
                                       .batch = batch,
                                       .loss = loss,
                                       .validation = test,
                                       .augment = distortions[augment],
                                       .schedule = (wn_schedule)schedule,
                                       .warmup_steps = warmup,
                                       .checkpoint = checkpoint,
                                       .checkpoint_seconds = 5,
                                       .on_epoch = until_interrupted,
                                       .engine = (wn_engine)engine});
    }
    wn_metrics score = wn_evaluate(net, test, NULL);
    if (save)
        wn_save(net, save);
    if (export_c)
        wn_export_c(net, export_c, NULL);
    if (export_onnx)
        wn_export_onnx(net, export_onnx, NULL);

    if (!wn_error(ctx)) {
        if (run.steps)
            printf("trained in %.3f s on %s: %.1f us a step, %s\n", run.seconds,
                   wn_device_name(ctx), run.us_per_step, wn_engine_name(run.engine));
        printf("%s accuracy %.2f%%, loss %.4f\n", part, 100 * score.accuracy, score.loss);
        draw_mistakes(&app, mistakes, net, test);
        draw_curves(&app, plot, wn_history_of(net), part);
    }
    cli_json_string(&app, "engine", epochs ? wn_engine_name(run.engine) : NULL);
    cli_json_number(&app, holdout ? "validation_accuracy" : "test_accuracy", score.accuracy);
    cli_json_number(&app, holdout ? "validation_loss" : "test_loss", score.loss);
    cli_json_number(&app, "us_per_step", run.us_per_step);
    cli_json_number(&app, "train_seconds", run.seconds);
    return cli_close(&app, ctx);
}
