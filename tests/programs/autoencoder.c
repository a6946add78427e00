/* Squeezes 16 numbers that depend on 2 through a code of 2, and then uses each half alone. */
#include "check.h"

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    wn_tensor *causes = wn_uniform(ctx, WN_SHAPE(2048, 2), -1, 1);
    wn_tensor *x = wn_sin(wn_matmul(causes, wn_normal(ctx, WN_SHAPE(2, 16), 0, 1)));
    wn_dataset *data = wn_split(wn_dataset_from(x, x), &(wn_split_options){.validation = 0.25});

    wn_model *net = wn_sequential(ctx, 16);
    wn_append_dense(net, 32);
    wn_append_activation(net, WN_TANH);
    wn_append_dense(net, 2);
    wn_append_dense(net, 32);
    wn_append_activation(net, WN_TANH);
    wn_append_dense(net, 16);
    wn_fit(net, wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.01f}), data,
           &(wn_fit_options){.epochs = 30, .schedule = WN_COSINE, .quiet = true});
    double loss = wn_evaluate(net, wn_validation(data), NULL).loss;
    expect("share of the variance lost", loss / wn_item(wn_variance(x, WN_ALL, 0)), 0, 0.02);

    wn_model *encoder = wn_copy_layers(net, 0, 3), *decoder = wn_copy_layers(net, 3, 6);
    wn_tensor *held = wn_inputs(wn_validation(data)), *codes = wn_predict(encoder, held);
    expect("numbers in a code", (double)wn_dim(codes, 1), 2, 2);
    expect("loss of the halves, over the whole's",
           wn_item(wn_mse(wn_predict(decoder, codes), held)) / loss, 0.999, 1.001);
    return wn_close(ctx);
}
