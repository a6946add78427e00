/* Trains a multilayer perceptron on the MNIST digits. */
#include <math.h>
#include <stdlib.h>

#include "support/cli.h"

static wn_model *new_model(wn_context *ctx, wn_shape hidden, const wn_dataset *data)
{
    wn_model *net = wn_sequential(ctx, wn_features(data));
    for (int i = 0; i < hidden.rank; i++) {
        wn_append_dense(net, hidden.dims[i]);
        wn_append_activation(net, WN_RELU);
    }
    wn_append_dense(net, wn_classes(data));
    return net;
}

static bool until_interrupted(const wn_epoch *epoch, void *user)
{
    (void)epoch, (void)user;
    return !cli_interrupted();
}

int main(int argc, char **argv)
{
    const char *data = getenv("WARPNET_DATA"), *save = NULL, *load = NULL;
    const char *checkpoint = NULL, *export_c = NULL;
    data = data && *data ? data : "data/mnist";
    wn_shape hidden = WN_SHAPE(512, 256);
    int epochs = 10, batch = 128, schedule = WN_COSINE, engine = WN_FASTEST;
    wn_sgd_options sgd = {.lr = 0.1f, .momentum = 0.9f};
    const flag flags[] = {
        flag_string("--data", "DIR", &data, "the folder of the four MNIST files"),
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--epochs", &epochs, 0, "passes over the data; 0 only evaluates"),
        flag_int("--batch", &batch, 1, "images a step"),
        flag_float("--lr", &sgd.lr, 0, INFINITY, "the learning rate"),
        flag_float("--momentum", &sgd.momentum, 0, 1, "SGD's momentum"),
        flag_choice("--schedule", "constant|cosine", &schedule, "how the rate changes"),
        flag_choice("--engine", "fastest|fused|recorded|eager", &engine, "how a step runs"),
        flag_string("--save", "FILE", &save, "where the trained model goes"),
        flag_string("--load", "FILE", &load, "a model to start from"),
        flag_string("--checkpoint", "FILE", &checkpoint, "keeps the run, and resumes it"),
        flag_string("--export-c", "FILE", &export_c, "where the model goes as a C header"),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Trains a network on MNIST.", flags, COUNT(flags)))
        return app.status;

    wn_context *ctx = cli_open(&app);
    wn_dataset *train = epochs ? wn_read_mnist(ctx, data, WN_TRAIN) : NULL;
    wn_dataset *test = wn_read_mnist(ctx, data, WN_TEST);
    wn_model *net = load ? wn_load(ctx, load) : new_model(ctx, hidden, epochs ? train : test);
    wn_fit_result run = {.us_per_step = NAN};
    if (epochs) {
        cli_catch_interrupt();
        run = wn_fit(net, wn_sgd(wn_parameters(net), &sgd), train,
                     &(wn_fit_options){.epochs = epochs,
                                       .batch = batch,
                                       .validation = test,
                                       .schedule = (wn_schedule)schedule,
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

    if (!wn_error(ctx)) {
        if (epochs)
            printf("trained in %.3f s on %s: %.1f us a step, %s\n", run.seconds,
                   wn_device_name(ctx), run.us_per_step, wn_engine_name(run.engine));
        printf("test accuracy %.2f%%, loss %.4f\n", 100 * score.accuracy, score.loss);
    }
    json_string(&app, "engine", epochs ? wn_engine_name(run.engine) : NULL);
    json_number(&app, "test_accuracy", score.accuracy);
    json_number(&app, "test_loss", score.loss);
    json_number(&app, "us_per_step", run.us_per_step);
    json_number(&app, "train_seconds", run.seconds);
    return cli_close(&app, ctx);
}
