/* A sine network (SIREN: Sitzmann et al., 2020) learns a photo as a function from a pixel's
 * coordinates to its colour, and then paints it again. */
#include <math.h>

#include "support/cli.h"

/* The distance between two pixels' coordinates. It sets the frequencies of the first layer's waves:
 * too small a one blurs the picture, and too large a one makes it noisy. */
#define PIXEL 0.8f

/* [side * side, 2]: the row and the column of each pixel. */
static wn_tensor *coordinates(wn_context *ctx, int side)
{
    wn_tensor *places =
        wn_sub_scalar(wn_cast(wn_arange(ctx, side), WN_FLOAT32), (float)(side - 1) / 2);
    places = wn_mul_scalar(places, PIXEL);
    wn_tensor *rows = wn_expand(wn_reshape(places, WN_SHAPE(side, 1, 1)), WN_SHAPE(side, side, 1));
    return wn_reshape(wn_concat(WN_TENSORS(rows, wn_transpose(rows, 0, 1)), 2), WN_SHAPE(-1, 2));
}

static wn_model *sine_network(wn_context *ctx, wn_shape hidden, int64_t channels)
{
    wn_model *net = wn_sequential(ctx, 2);
    for (int i = 0; i < hidden.rank; i++) {
        wn_append_dense(net, hidden.dims[i]);
        /* Weights within sqrt(6 / inputs) keep the sines' spread the same in every layer. */
        wn_tensors layer = wn_layer_parameters(net, -1);
        if (i > 0 && layer.count)
            wn_assign(layer.items[0], wn_mul_scalar(layer.items[0], sqrtf(6)));
        wn_append_activation(net, WN_SINE);
    }
    wn_append_dense(net, channels);
    return net;
}

int main(int argc, char **argv)
{
    cli_list photo = {0};
    const char *output = "fitted.png";
    wn_shape hidden = WN_SHAPE(256, 256, 256);
    int side = 256, epochs = 100, batch = 512;
    float lr = 0.002f;
    const flag flags[] = {
        flag_arguments("PHOTO", &photo, 1, 1, "the image to learn"),
        flag_output("--output", &output, "where the network's picture goes"),
        flag_int("--size", &side, 1, "the photo is resized to a square of this side"),
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--epochs", &epochs, 1, "passes over the pixels"),
        flag_int("--batch", &batch, 1, "pixels a step"),
        flag_float("--lr", &lr, 1e-9f, INFINITY, "the highest learning rate")};
    cli app;
    if (!cli_parse(&app, argc, argv, "Fits a sine network to a photo.", flags, COUNT(flags)))
        return app.status;
    wn_context *ctx = cli_open(&app);

    wn_tensor *image =
        wn_read_image(ctx, photo.items[0], &(wn_image_options){.width = side, .height = side});
    if (!image)
        return cli_close(&app, ctx);
    wn_tensor *inputs = coordinates(ctx, side);
    wn_tensor *colours = wn_div_scalar(wn_cast(image, WN_FLOAT32), 255);
    colours = wn_reshape(colours, WN_SHAPE(-1, wn_dim(image, 2)));
    wn_model *net = sine_network(ctx, hidden, wn_dim(image, 2));
    wn_optimizer *adam = wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = lr});
    wn_fit_result run = wn_fit(net, adam, wn_dataset_from(inputs, colours),
                               &(wn_fit_options){.epochs = epochs,
                                                 .batch = batch,
                                                 .schedule = WN_COSINE,
                                                 .warmup_steps = 100,
                                                 .quiet = app.json});

    wn_tensor *painted = wn_clamp(wn_predict(net, inputs), 0, 1);
    double psnr = -10 * log10(wn_item(wn_mse(painted, colours)));
    if (!wn_write_image(wn_reshape(painted, wn_shape_of(image)), output))
        printf("PSNR %.1f dB after %.2f s of training on %s; wrote %s\n", psnr, run.seconds,
               wn_device_name(ctx), output);
    cli_json_number(&app, "psnr", psnr);
    cli_json_number(&app, "train_seconds", run.seconds);
    cli_json_string(&app, "engine", wn_engine_name(run.engine));
    return cli_close(&app, ctx);
}
