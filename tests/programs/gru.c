/* A GRU made of tensor ops reads ten symbols, and must then name the first of them. */
#include "check.h"

enum { SYMBOLS = 6, LENGTH = 10, WIDTH = 24, GATES = 3 * WIDTH };
enum { INPUT, HIDDEN, HIDDEN_BIAS, OUTPUT, PARAMETERS };

typedef struct {
    wn_tensor *parameters[PARAMETERS];
    wn_tensor *symbols; /* [LENGTH, rows] */
} network;

static wn_tensor *symbols_at(const network *net, int64_t time)
{
    return wn_reshape(wn_slice(net->symbols, 0, time, time + 1), WN_SHAPE(-1));
}

/* The reset gate's, the update gate's or the candidate's third of the columns. */
static wn_tensor *third(const wn_tensor *x, int64_t which)
{
    return wn_slice(x, 1, which * WIDTH, (which + 1) * WIDTH);
}

static wn_tensor *logits(const network *net)
{
    wn_tensor *const *p = net->parameters;
    wn_tensor *h = wn_zeros(wn_context_of(net->symbols), WN_SHAPE(wn_dim(net->symbols, 1), WIDTH));
    for (int64_t time = 0; time < LENGTH; time++) {
        wn_tensor *x = wn_gather_rows(p[INPUT], symbols_at(net, time));
        wn_tensor *past = wn_matmul_with(h, p[HIDDEN], &(wn_matmul_options){.bias = p[HIDDEN_BIAS]});
        wn_tensor *gates = wn_activate(wn_add(x, past), WN_SIGMOID);
        wn_tensor *candidate =
            wn_activate(wn_add(third(x, 2), wn_mul(third(gates, 0), third(past, 2))), WN_TANH);
        h = wn_add(candidate, wn_mul(third(gates, 1), wn_sub(h, candidate)));
    }
    return wn_matmul(h, p[OUTPUT]);
}

static wn_tensor *loss(void *user)
{
    return wn_cross_entropy(logits(user), symbols_at(user, 0));
}

static void draw(wn_context *ctx, network *net, int64_t rows)
{
    net->symbols = wn_cast(wn_uniform(ctx, WN_SHAPE(LENGTH, rows), 0, SYMBOLS), WN_INT32);
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    const wn_shape shapes[] = {WN_SHAPE(SYMBOLS, GATES), WN_SHAPE(WIDTH, GATES), WN_SHAPE(GATES),
                               WN_SHAPE(WIDTH, SYMBOLS)};
    network net;
    for (int i = 0; i < PARAMETERS; i++)
        net.parameters[i] = wn_trainable(wn_normal(ctx, shapes[i], 0, i == INPUT ? 1 : 0.2f));
    wn_tensors parameters = {PARAMETERS, net.parameters};
    draw(ctx, &net, 4);
    expect("error of the gradient", wn_gradcheck(loss, &net, parameters, NULL).error, 0, 0.01);

    wn_optimizer *adamw = wn_adamw(parameters, &(wn_adamw_options){.lr = 0.02f, .clip_norm = 1});
    wn_record_begin(ctx);
    draw(ctx, &net, 32);
    wn_backward(loss(&net));
    wn_step(adamw);
    wn_recording *step = wn_record_end(ctx);
    for (int i = 0; i < 300; i++)
        wn_replay(step);

    draw(ctx, &net, 500);
    wn_tensor *right = wn_equal(wn_argmax(logits(&net), 1), symbols_at(&net, 0));
    expect("accuracy", wn_item(wn_mean(right, WN_ALL)), 0.97, 1);
    return wn_close(ctx);
}
