/* resumable CHECKPOINT MODEL EPOCHS: trains a model of every kind of layer, and saves it. Prints the
 * number of each epoch before its checkpoint is written, and at the end the loss. */
#include <stdio.h>
#include <stdlib.h>
#include <warpnet.h>

enum { ROWS = 50, INPUTS = 5 };

static bool announce(const wn_epoch *epoch, void *user)
{
    (void)user;
    printf("%lld\n", (long long)epoch->number);
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    float inputs[ROWS * INPUTS];
    int32_t labels[ROWS];
    for (int i = 0; i < ROWS * INPUTS; i++) {
        inputs[i] = (float)(i * i % 17 - 8) / 4;
        labels[i / INPUTS] = i % 17 % 3;
    }
    wn_context *ctx = wn_open(&(wn_open_options){.seed = 1, .threads = 1});
    wn_dataset *data = wn_dataset_from(wn_tensor_from(ctx, WN_SHAPE(ROWS, INPUTS), inputs),
                                       wn_tensor_from_int32(ctx, WN_SHAPE(ROWS), labels));
    wn_model *model = wn_sequential(ctx, INPUTS);
    for (wn_activation activation = WN_IDENTITY; activation <= WN_SILU; activation++) {
        wn_append_dense(model, 8);
        wn_append_activation(model, activation);
    }
    wn_append_layer_norm(model);
    wn_append_dropout(model, 0.1f);
    wn_append_dense(model, 3);
    wn_fit(model, wn_adamw(wn_parameters(model), &(wn_adamw_options){.lr = 0.01f}), data,
           &(wn_fit_options){.epochs = strtol(argv[3], NULL, 10),
                             .batch = 16,
                             .schedule = WN_STEP_DECAY,
                             .decay_epochs = 10,
                             .decay = 0.9f,
                             .checkpoint = argv[1],
                             .on_epoch = announce,
                             .quiet = true});
    wn_save(model, argv[2]);
    printf("%.9g\n", wn_evaluate(model, data, NULL).loss);
    return wn_close(ctx);
}
