/* Fits a linear model by gradient descent, to generated data whose coefficients are known. */
#include <math.h>

#include "support/cli.h"

enum { FIRST_ROUND = 32, LAST_ROUND = 1 << 17 };

static double length_of(const wn_tensor *t)
{
    return sqrt(wn_item(wn_sum(wn_mul(t, t), WN_ALL)));
}

/* Finds the w that brings x w nearest to y, with nothing to tune. The rate follows from a bound on
 * the loss's curvature. Nearly dependent columns need high momentum and many steps, and others
 * neither, so each round doubles both, until one starts with no gradient left to speak of. Returns
 * the number of steps, or 0 if they were not enough. */
static int descend(const wn_tensor *x, const wn_tensor *y, wn_tensor *w)
{
    wn_context *ctx = wn_context_of(x);
    wn_tensor *products = wn_matmul_with(x, x, &(wn_matmul_options){.transpose_a = true});
    double curvature = 2 * length_of(products) / (double)wn_dim(x, 0);
    for (int steps = FIRST_ROUND; steps <= LAST_ROUND && !wn_error(ctx); steps *= 2) {
        wn_scope_begin(ctx);
        wn_backward(wn_mse(wn_matmul(x, w), y));
        bool last = length_of(wn_grad(w)) <= 1e-6 * curvature * (1 + length_of(w));
        wn_zero_grad(WN_TENSORS(w));
        wn_optimizer *sgd =
            wn_sgd(WN_TENSORS(w), &(wn_sgd_options){.lr = (float)(1 / curvature),
                                                    .momentum = 1 - 12.0f / (float)steps,
                                                    .nesterov = true});
        wn_record_begin(ctx);
        wn_backward(wn_mse(wn_matmul(x, w), y));
        wn_step(sgd);
        wn_recording *step = wn_record_end(ctx);
        for (int i = 0; i < steps; i++)
            wn_replay(step);
        wn_scope_end(ctx);
        if (last)
            return 2 * steps - FIRST_ROUND;
    }
    return 0;
}

int main(int argc, char **argv)
{
    cli app;
    if (!cli_parse(&app, argc, argv, "Fits a linear model by gradient descent.", NULL, 0))
        return app.status;
    wn_context *ctx = cli_open(&app);
    enum { ROWS = 10000 };
    const char *names[] = {"x0", "x1", "x2", "intercept"};
    float truth[] = {2, -3.5f, 0.25f, 4}, found[4] = {0};
    wn_tensor *x = wn_concat(
        WN_TENSORS(wn_normal(ctx, WN_SHAPE(ROWS, 3), 0, 1), wn_ones(ctx, WN_SHAPE(ROWS, 1))), 1);
    wn_tensor *y = wn_add(wn_matmul(x, wn_tensor_from(ctx, WN_SHAPE(4, 1), truth)),
                          wn_normal(ctx, WN_SHAPE(ROWS, 1), 0, 0.1f));
    wn_tensor *w = wn_trainable(wn_zeros(ctx, WN_SHAPE(4, 1)));
    int steps = descend(x, y, w);
    double r2 = 1 - wn_item(wn_mse(wn_matmul(x, w), y)) / wn_item(wn_variance(y, WN_ALL, 0));
    if (wn_get(w, found, 4) == WN_OK && !steps)
        cli_fail(&app, CLI_FAILURE, "the descent has not converged");
    if (steps) {
        printf("%d rows, %d steps, R^2 %.6f\n", ROWS, steps, r2);
        for (int i = 0; i < 4; i++)
            printf("%14.7g  %s (really %g)\n", found[i], names[i], truth[i]);
    }
    json_number(&app, "rows", ROWS);
    json_number(&app, "rows_dropped", 0);
    json_number(&app, "intercept", found[3]);
    json_begin_object(&app, "coefficients");
    for (int i = 0; i < 3; i++)
        json_number(&app, names[i], found[i]);
    json_end(&app);
    json_number(&app, "r2", r2);
    return cli_close(&app, ctx);
}
