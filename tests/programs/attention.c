/* One causal attention head made of tensor ops. At each place of a sequence it must name the
 * largest symbol so far, which it can only find by attending to it. */
#include "check.h"

enum { SYMBOLS = 12, LENGTH = 8, WIDTH = 16 };
enum { EMBEDDING, QUERY, KEY, VALUE, OUTPUT, PARAMETERS };

typedef struct {
    wn_tensor *parameters[PARAMETERS];
    wn_tensor *future;           /* [LENGTH, LENGTH]: very negative where a key is after the query */
    wn_tensor *symbols, *labels; /* [rows * LENGTH] */
} network;

static wn_tensor *project(const wn_tensor *x, const wn_tensor *weight)
{
    return wn_reshape(wn_matmul(x, weight), WN_SHAPE(-1, LENGTH, WIDTH));
}

static wn_tensor *logits(const network *net)
{
    wn_tensor *const *p = net->parameters, *x = wn_gather_rows(p[EMBEDDING], net->symbols);
    wn_tensor *scores = wn_batch_matmul(project(x, p[QUERY]), project(x, p[KEY]),
                                        &(wn_batch_matmul_options){.transpose_b = true});
    wn_tensor *weights = wn_softmax(wn_add(wn_div_scalar(scores, 4), net->future), -1);
    wn_tensor *mixed = wn_batch_matmul(weights, project(x, p[VALUE]), NULL);
    return wn_matmul(wn_reshape(mixed, WN_SHAPE(-1, WIDTH)), p[OUTPUT]);
}

static wn_tensor *loss(void *user)
{
    const network *net = user;
    return wn_cross_entropy(logits(net), net->labels);
}

static void draw(wn_context *ctx, network *net, int64_t rows)
{
    wn_tensor *numbers = wn_uniform(ctx, WN_SHAPE(rows, 1, LENGTH), 0, SYMBOLS);
    wn_tensor *largest = wn_max(wn_add(numbers, net->future), -1);
    net->symbols = wn_reshape(wn_cast(numbers, WN_INT32), WN_SHAPE(-1));
    net->labels = wn_reshape(wn_cast(largest, WN_INT32), WN_SHAPE(-1));
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    network net;
    for (int i = 0; i < PARAMETERS; i++) {
        wn_shape shape = WN_SHAPE(i == EMBEDDING ? SYMBOLS : WIDTH, i == OUTPUT ? SYMBOLS : WIDTH);
        net.parameters[i] = wn_trainable(wn_normal(ctx, shape, 0, i == EMBEDDING ? 1 : 0.2f));
    }
    wn_tensor *places = wn_arange(ctx, LENGTH);
    net.future = wn_mul_scalar(wn_greater(places, wn_reshape(places, WN_SHAPE(LENGTH, 1))), -1e9f);
    wn_tensors parameters = {PARAMETERS, net.parameters};
    draw(ctx, &net, 4);
    expect("error of the gradient", wn_gradcheck(loss, &net, parameters, NULL).error, 0, 0.01);

    wn_optimizer *adamw = wn_adamw(parameters, &(wn_adamw_options){.lr = 0.01f, .clip_norm = 1});
    wn_record_begin(ctx);
    draw(ctx, &net, 32);
    wn_backward(loss(&net));
    wn_step(adamw);
    wn_recording *step = wn_record_end(ctx);
    for (int i = 0; i < 400; i++)
        wn_replay(step);

    draw(ctx, &net, 500);
    wn_tensor *right = wn_equal(wn_argmax(logits(&net), 1), net.labels);
    expect("accuracy", wn_item(wn_mean(right, WN_ALL)), 0.97, 1);
    return wn_close(ctx);
}
