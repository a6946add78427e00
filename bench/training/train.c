/* Times warpnet on one workload, as rivals.py times the others. It uses the public API only. */
#include <math.h>

#include "support/cli.h"
#include "timing.h"

enum { EPOCHS = 5, PREDICTIONS = 2001 };
enum { FIT, RECORDED_FIT, OWN_STEP };

/* A step that the user writes and records, fed from a fresh shuffle each epoch. */
static double time_own_step(wn_context *ctx, wn_model *net, wn_optimizer *sgd,
                            const wn_dataset *data, int64_t batch)
{
    wn_tensor *rows = wn_arange(ctx, batch);
    wn_record_begin(ctx);
    wn_tensor *logits = wn_forward(net, wn_gather_rows(wn_inputs(data), rows));
    wn_backward(wn_cross_entropy(logits, wn_gather_rows(wn_targets(data), rows)));
    wn_step(sgd);
    wn_recording *step = wn_record_end(ctx);

    int64_t steps = wn_rows(data) / batch;
    double us[EPOCHS];
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        double began = now();
        wn_scope_begin(ctx);
        wn_tensor *order = wn_permutation(ctx, wn_rows(data));
        for (int64_t i = 0; i < steps; i++) {
            wn_assign(rows, wn_slice(order, 0, i * batch, (i + 1) * batch));
            wn_replay(step);
        }
        wn_scope_end(ctx);
        wn_wait(ctx);
        us[epoch] = 1e6 * (now() - began) / (double)steps;
    }
    return median(us + 1, EPOCHS - 1);
}

/* From a row in host memory to its logits in host memory. */
static double time_prediction(wn_context *ctx, const wn_model *net, bool recorded)
{
    float row[784], logits[10];
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(1, COUNT(row)), 0, 1);
    wn_get(x, row, COUNT(row));
    wn_record_begin(ctx);
    wn_tensor *y = wn_predict(net, x);
    wn_recording *prediction = wn_record_end(ctx);
    double us[PREDICTIONS];
    for (int i = 0; i < PREDICTIONS; i++) {
        double began = now();
        wn_scope_begin(ctx);
        wn_set(x, row, COUNT(row));
        if (recorded)
            wn_replay(prediction);
        wn_get(recorded ? y : wn_predict(net, x), logits, COUNT(logits));
        wn_scope_end(ctx);
        us[i] = 1e6 * (now() - began);
    }
    return median(us, PREDICTIONS);
}

int main(int argc, char **argv)
{
    const char *mnist = "data/mnist";
    wn_shape hidden = WN_SHAPE(512, 256);
    int batch = 128, rows = 60000, outputs = 10, way = FIT;
    bool predict = false, floats = false;
    const flag flags[] = {
        flag_string("--mnist", "DIR", &mnist, "the folder of the four MNIST files"),
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--outputs", &outputs, 10, "classes, of which the digits use ten"),
        flag_int("--batch", &batch, 1, "images a step"),
        flag_int("--rows", &rows, 1, "train on this many images"),
        flag_choice("--way", "fit|recorded-fit|own-step", &way, "how the steps are made"),
        flag_switch("--floats", &floats, "train on float32 inputs, not on bytes"),
        flag_switch("--predict", &predict, "also time the prediction of one row")};
    cli app;
    if (!cli_parse(&app, argc, argv, "Times training steps.", flags, COUNT(flags)))
        return app.status;

    wn_context *ctx = cli_open(&app);
    wn_dataset *all = wn_read_mnist(ctx, mnist, WN_TRAIN);
    wn_tensor *inputs = wn_slice(wn_inputs(all), 0, 0, rows);
    inputs = floats ? wn_div_scalar(wn_cast(inputs, WN_FLOAT32), 255) : inputs;
    wn_dataset *train = wn_dataset_from(inputs, wn_slice(wn_targets(all), 0, 0, rows));
    wn_shape widths = WN_SHAPE(784);
    for (int i = 0; i < hidden.rank; i++)
        widths.dims[widths.rank++] = hidden.dims[i];
    widths.dims[widths.rank++] = outputs;
    wn_model *net = wn_mlp(ctx, widths, WN_RELU);
    float lr = 0.05f * fminf(1, (float)batch / 64);
    wn_optimizer *sgd = wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = lr, .momentum = 0.9f});

    wn_fit_result run = {.engine = WN_RECORDED};
    if (way == OWN_STEP)
        run.us_per_step = time_own_step(ctx, net, sgd, train, batch);
    else
        run = wn_fit(net, sgd, train,
                     &(wn_fit_options){.epochs = EPOCHS,
                                       .batch = batch,
                                       .quiet = true,
                                       .engine = way == FIT ? WN_FASTEST : WN_RECORDED});
    cli_json_string(&app, "card", wn_device_name(ctx));
    cli_json_string(&app, "engine", wn_engine_name(run.engine));
    cli_json_number(&app, "us_per_step", run.us_per_step);
    cli_json_number(&app, "accuracy",
                    wn_evaluate(net, wn_read_mnist(ctx, mnist, WN_TEST), NULL).accuracy);
    if (predict) {
        cli_json_number(&app, "us_per_prediction", time_prediction(ctx, net, false));
        cli_json_number(&app, "us_per_recorded_prediction", time_prediction(ctx, net, true));
    }
    return cli_close(&app, ctx);
}
