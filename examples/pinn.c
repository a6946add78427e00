/* A physics-informed network (Raissi, Perdikaris and Karniadakis, 2019). It learns the solution of
 * Burgers' equation from the equation alone, with no data:
 *
 *     u_t + u u_x = (0.01 / pi) u_xx,   u(x, 0) = -sin(pi x),   u(-1, t) = u(1, t) = 0
 *
 * The loss is the equation's residual at random points, so it holds the network's own derivatives.
 * A point is the row (x, 2 t - 1), which puts both inputs between -1 and 1. */
#include <math.h>

#include "support/cli.h"

#define PI 3.141592653589793
#define VISCOSITY (0.01 / PI)

enum { WARMUP_STEPS = 200, EDGE_POINTS = 256 };
enum { WIDTH = 256, HEIGHT = 100 }; /* the paper's grid of x and t, for measuring the error */

static wn_tensor *column(const wn_tensor *t, int i)
{
    return wn_slice(t, 1, i, i + 1);
}

static wn_recording *record_step(wn_context *ctx, const wn_model *net, wn_optimizer *adam,
                                 int count)
{
    /* The solution is known at t = 0, and at x = -1 and 1: all three are -sin(pi x). */
    float rim[EDGE_POINTS][2];
    for (int i = 0, half = EDGE_POINTS / 2; i < half; i++) {
        float along = 2 * (float)i / (float)(half - 1) - 1;
        rim[i][0] = rim[half + i][1] = along;
        rim[i][1] = -1;
        rim[half + i][0] = i % 2 ? 1 : -1;
    }
    wn_tensor *edge = wn_tensor_from(ctx, WN_SHAPE(EDGE_POINTS, 2), *rim);
    wn_tensor *known = wn_sin(wn_mul_scalar(column(edge, 0), (float)-PI));
    wn_tensor *points = wn_trainable(wn_uniform(ctx, WN_SHAPE(count, 2), -1, 1));

    wn_record_begin(ctx);
    wn_tensor *u = wn_forward(net, points), *first = wn_derivative(u, points);
    wn_tensor *u_x = column(first, 0), *u_t = wn_mul_scalar(column(first, 1), 2);
    wn_tensor *u_xx = column(wn_derivative(u_x, points), 0);
    wn_tensor *residual =
        wn_sub(wn_add(u_t, wn_mul(u, u_x)), wn_mul_scalar(u_xx, (float)VISCOSITY));

    /* The wave steepens into a thin front, where the equation's terms are a hundred times as large
     * as elsewhere. So a residual counts relative to the steepness... */
    wn_tensor *steepness = wn_abs(wn_detach(u_x));
    residual = wn_div(residual, wn_add_scalar(wn_mul_scalar(steepness, 0.1f), 1));
    wn_tensor *inside = wn_mean(wn_mul(residual, residual), WN_ALL);
    wn_backward(wn_add(inside, wn_mul_scalar(wn_mse(wn_forward(net, edge), known), 10)));
    wn_step(adam);

    /* ...and the steeper a point, the likelier it is to stay for the next step. */
    wn_tensor *chance = wn_div(steepness, wn_add_scalar(steepness, 3));
    wn_tensor *stays = wn_less(wn_uniform(ctx, WN_SHAPE(count, 1), 0, 1), chance);
    wn_assign(points, wn_where(stays, points, wn_uniform(ctx, WN_SHAPE(count, 2), -1, 1)));
    return wn_record_end(ctx);
}

/* The Cole-Hopf transform gives u as a ratio of two integrals. The trapezoid rule gets them right
 * to rounding, since they are smooth and vanish at both ends. */
static double exact(double x, double t)
{
    double above = 0, below = 0;
    for (int i = -60; i <= 60; i++) {
        double z = 0.2 * i, y = PI * (x - z * sqrt(4 * VISCOSITY * t));
        double weight = exp(-cos(y) / (2 * PI * VISCOSITY) - z * z);
        above -= sin(y) * weight;
        below += weight;
    }
    return above / below;
}

static void report(cli *app, wn_context *ctx, const wn_model *net, const char *picture)
{
    static float grid[HEIGHT][WIDTH][2], solution[HEIGHT][WIDTH];
    for (int i = 0; i < HEIGHT; i++)
        for (int j = 0; j < WIDTH; j++) {
            double x = 2.0 * j / (WIDTH - 1) - 1, t = (double)i / HEIGHT;
            grid[i][j][0] = (float)x;
            grid[i][j][1] = (float)(2 * t - 1);
            solution[i][j] = (float)exact(x, t);
        }
    wn_tensor *truth = wn_tensor_from(ctx, WN_SHAPE(HEIGHT, WIDTH), *solution);
    wn_tensor *u = wn_predict(net, wn_tensor_from(ctx, WN_SHAPE(HEIGHT, WIDTH, 2), **grid));
    u = wn_reshape(u, WN_SHAPE(HEIGHT, WIDTH));
    double error = sqrt(wn_item(wn_mse(u, truth)) / wn_item(wn_mean(wn_mul(truth, truth), WN_ALL)));
    if (picture) /* the network's solution above the exact one, with time running down */
        wn_write_image(wn_add_scalar(wn_mul_scalar(wn_concat(WN_TENSORS(u, truth), 0), 0.5f), 0.5f),
                       picture);
    if (!wn_error(ctx))
        printf("relative L2 error against the exact solution: %.2e\n", error);
    cli_json_number(app, "relative_error", error);
}

static wn_model *new_network(wn_context *ctx, wn_shape hidden)
{
    wn_model *net = wn_sequential(ctx, 2);
    for (int i = 0; i < hidden.rank; i++) {
        wn_append_dense(net, hidden.dims[i]);
        /* The default weights would leave a deep tanh network nearly linear at the start. */
        wn_tensors layer = wn_layer_parameters(net, -1);
        if (layer.count)
            wn_assign(layer.items[0], wn_mul_scalar(layer.items[0], sqrtf(3)));
        wn_append_activation(net, WN_TANH);
    }
    wn_append_dense(net, 1);
    return net;
}

int main(int argc, char **argv)
{
    wn_shape hidden = WN_SHAPE(48, 48, 48, 48, 48);
    int steps = 5000, points = 4096;
    float lr = 0.01f;
    const char *picture = NULL;
    const flag flags[] = {
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--steps", &steps, 1, "steps of Adam"),
        flag_int("--points", &points, 1, "points at which a step tests the equation"),
        flag_float("--lr", &lr, 1e-9f, INFINITY, "the highest learning rate"),
        flag_output("--picture", &picture, "where the solution goes, above the exact one, as PNG")};
    cli app;
    if (!cli_parse(&app, argc, argv, "Solves Burgers' equation with a physics-informed network.",
                   flags, COUNT(flags)))
        return app.status;
    wn_context *ctx = cli_open(&app);

    wn_model *net = new_network(ctx, hidden);
    wn_optimizer *adam =
        wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = lr, .beta2 = 0.99f});
    wn_recording *step = record_step(ctx, net, adam, points);
    double began = cli_seconds();
    for (int i = 0; i < steps && !wn_error(ctx); i++) {
        double warmup = fmin(1, (i + 1.0) / WARMUP_STEPS), cosine = 0.5 + 0.5 * cos(PI * i / steps);
        wn_set_lr(adam, (float)(lr * warmup * cosine * cosine));
        wn_replay(step);
    }
    if (!wn_wait(ctx)) {
        double seconds = cli_seconds() - began;
        printf("%d steps took %.1f s on %s\n", steps, seconds, wn_device_name(ctx));
        cli_json_number(&app, "train_seconds", seconds);
        report(&app, ctx, net, picture);
    }
    return cli_close(&app, ctx);
}
