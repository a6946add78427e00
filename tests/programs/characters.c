/* A character model, made of layers and trained by wn_fit: an embedding of the last few characters
 * predicts the next. It learns a text by heart, and recites it from its opening. */
#include <string.h>

#include "check.h"

static const char text[] = "a small network reads eight letters and guesses the ninth. "
                           "it reads this text again and again, until it can say it by heart.";

enum {
    CONTEXT = 8,
    LENGTH = sizeof text - 1,
    ROWS = LENGTH - CONTEXT,
    WIDTH = 8,
    FLAT = CONTEXT * WIDTH
};

static wn_tensor *codes(wn_context *ctx, const char *characters, int64_t count)
{
    float values[LENGTH];
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)characters[i];
    return wn_cast(wn_tensor_from(ctx, WN_SHAPE(count), values), WN_INT32);
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    wn_tensor *windows[ROWS];
    for (int row = 0; row < ROWS; row++)
        windows[row] = codes(ctx, text + row, CONTEXT);
    wn_tensor *inputs = wn_reshape(wn_concat((wn_tensors){ROWS, windows}, 0), WN_SHAPE(ROWS, CONTEXT));

    wn_model *net = wn_sequential(ctx, CONTEXT);
    wn_append_embedding(net, 128, WIDTH);
    wn_append_flatten(net);
    wn_append_residual(net, wn_mlp(ctx, WN_SHAPE(FLAT, 32, FLAT), WN_GELU));
    wn_append_dense(net, 128);
    wn_optimizer *adamw = wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.01f});
    wn_fit(net, adamw, wn_dataset_from(inputs, codes(ctx, text + CONTEXT, ROWS)),
           &(wn_fit_options){.epochs = 30, .batch = 32, .quiet = true});

    char recital[LENGTH + 1] = {0};
    memcpy(recital, text, CONTEXT);
    for (int row = 0; row < ROWS; row++) {
        wn_tensor *logits = wn_predict(net, codes(ctx, recital + row, CONTEXT));
        recital[row + CONTEXT] = (char)wn_item(wn_argmax(logits, -1));
    }
    printf("%s\n", recital);
    expect("the recital is the text", strcmp(recital, text) == 0, 1, 1);
    return wn_close(ctx);
}
