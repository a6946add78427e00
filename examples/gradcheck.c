/* Checks the gradients of a small model, and then shows a wrong gradient being caught. */
#include "support/cli.h"

/* An op of our own: softplus(x) = log(1 + exp(x)), whose derivative is sigmoid(x). */
static wn_tensor *softplus(wn_tensors in, void *user)
{
    (void)user;
    return wn_log(wn_add_scalar(wn_exp(in.items[0]), 1));
}

static void softplus_backward(wn_tensors in, const wn_tensor *output, const wn_tensor *grad,
                              const wn_tensor **grads, void *user)
{
    (void)output;
    float slip = *(const float *)user; /* 1 is right */
    grads[0] = wn_mul_scalar(wn_mul(grad, wn_activate(in.items[0], WN_SIGMOID)), slip);
}

typedef struct {
    wn_tensor *x;
    float slip;
} trial;

static wn_tensor *function(void *user)
{
    trial *t = user;
    return wn_apply(&(wn_op){"softplus", softplus, softplus_backward, &t->slip}, WN_TENSORS(t->x));
}

static void print_pass(const char *what, wn_gradcheck_result result)
{
    if (!result.status)
        printf("%s: right, with a relative error of %.1e\n", what, result.error);
}

int main(int argc, char **argv)
{
    cli app;
    if (!cli_parse(&app, argc, argv, "Checks right gradients and a wrong one.", NULL, 0))
        return app.status;
    wn_context *ctx = cli_open(&app);

    wn_model *net = wn_mlp(ctx, WN_SHAPE(8, 16, 3), WN_RELU);
    wn_tensor *inputs = wn_normal(ctx, WN_SHAPE(32, 8), 0, 1);
    wn_gradcheck_result model =
        wn_gradcheck_model(net, inputs, wn_integers(ctx, WN_SHAPE(32), 0, 3), NULL, NULL);
    print_pass("an 8-16-3 network", model);

    trial t = {wn_trainable(inputs), 1};
    wn_gradcheck_options options = {.names = (const char *[]){"x"}};
    print_pass("softplus", wn_gradcheck(function, &t, WN_TENSORS(t.x), &options));
    if (wn_error(ctx))
        return cli_close(&app, ctx);

    printf("softplus, with a gradient that is 5%% too large:\n");
    fflush(stdout);
    t.slip = 1.05f;
    wn_gradcheck_result wrong = wn_gradcheck(function, &t, WN_TENSORS(t.x), &options);
    if (wrong.status == WN_ERROR_GRADIENT) {
        wn_clear_error(ctx); /* a wrong gradient is an error like any other; we wanted this one */
        printf("caught, with a relative error of %.3f\n", wrong.error);
    } else if (!wrong.status) {
        cli_fail(&app, CLI_FAILURE, "the wrong gradient was not caught");
    }
    cli_json_number(&app, "model_error", model.error);
    cli_json_number(&app, "caught_error", wrong.error);
    return cli_close(&app, ctx);
}
