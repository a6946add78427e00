/* Fits a linear model by gradient descent: to a table, or to generated data whose coefficients are
 * known. */
#include <math.h>
#include <stdlib.h>

#include "support/table_flags.h"

enum { FIRST_ROUND = 32, LAST_ROUND = 1 << 19 };

static double length_of(const wn_tensor *t)
{
    return sqrt(wn_item(wn_sum(wn_mul(t, t), WN_ALL)));
}

/* Finds the w that brings x w nearest to y, with nothing to tune. The rate follows from a bound on
 * the loss's curvature. Nearly dependent columns need high momentum and many steps, and others
 * neither, so each round doubles both. Returns whether a round came that began with next to no
 * gradient and gained nothing. */
static bool descend(const wn_tensor *x, const wn_tensor *y, wn_tensor *w)
{
    wn_context *ctx = wn_context_of(x);
    wn_tensor *products = wn_matmul_with(x, x, &(wn_matmul_options){.transpose_a = true});
    double curvature = fmax(1, 2 * length_of(products) / (double)wn_dim(x, 0));
    bool done = false;
    for (int steps = FIRST_ROUND; steps <= LAST_ROUND && !done && !wn_error(ctx); steps *= 2) {
        wn_scope_begin(ctx);
        wn_tensor *loss = wn_mse(wn_matmul(x, w), y);
        double before = wn_item(loss);
        wn_backward(loss);
        bool flat = length_of(wn_grad(w)) <= 1e-6 * curvature * (1 + length_of(w));
        wn_zero_grad(WN_TENSORS(w));

        wn_sgd_options options = {
            .lr = (float)(1 / curvature), .momentum = 1 - 12 / (float)steps, .nesterov = true};
        wn_optimizer *sgd = wn_sgd(WN_TENSORS(w), &options);
        wn_record_begin(ctx);
        wn_backward(wn_mse(wn_matmul(x, w), y));
        wn_step(sgd);
        wn_recording *step = wn_record_end(ctx);
        for (int i = 0; i < steps; i++)
            wn_replay(step);

        done = flat && wn_item(wn_mse(wn_matmul(x, w), y)) >= before * (1 - 3e-7) - 1e-13;
        wn_scope_end(ctx);
    }
    return done;
}

/* Columns that are nearly dependent fit equally well with very different weights, and the descent
 * then stops wherever it is. So a second one starts far off. Returns which weights it did not find
 * again. */
static wn_tensor *find_loose(const wn_tensor *x, const wn_tensor *y, const wn_tensor *w,
                             const wn_tensor *basis)
{
    wn_context *ctx = wn_context_of(x);
    float far = (float)(1 + length_of(w));
    wn_tensor *other = wn_trainable(wn_add(w, wn_normal(ctx, wn_shape_of(w), 0, far)));
    descend(x, y, other);
    wn_tensor *gap = wn_sub(other, w);
    return wn_greater(wn_abs(basis ? wn_matmul(basis, gap) : gap),
                      wn_full(ctx, WN_SCALAR, 1e-3f * far));
}

/* Without an intercept, columns keep their means, and large means make them all nearly parallel.
 * This matrix shrinks that one direction, so the descent is no slower. */
static wn_tensor *shrink_means(const wn_tensor *x)
{
    wn_context *ctx = wn_context_of(x);
    wn_tensor *means = wn_reshape(wn_mean(x, 0), WN_SHAPE(-1, 1));
    wn_tensor *places = wn_arange(ctx, wn_dim(x, 1));
    wn_tensor *identity = wn_equal(places, wn_reshape(places, WN_SHAPE(-1, 1)));
    double root = hypot(1, length_of(means));
    return wn_sub(identity, wn_div_scalar(wn_mul(means, wn_transpose(means, 0, 1)),
                                          (float)(root * (root + 1))));
}

/* Sets a coefficient for each feature in the file's units, then the intercept, and marks those
 * that the data do not settle. Returns R^2. */
static double fit(cli *app, const wn_dataset *data, bool intercept, double *found, float *loose,
                  float *shifts, float *gains)
{
    wn_tensor *x = wn_inputs(data), *y = wn_targets(data);
    wn_context *ctx = wn_context_of(x);
    int64_t count = wn_input_width(data);
    wn_feature target = wn_output_feature(data, 0);
    wn_get(wn_mean(wn_mul(x, x), 0), gains, count);
    for (int64_t i = 0; i < count; i++) {
        wn_feature f = wn_input_feature(data, i);
        shifts[i] = intercept ? 0 : (float)(f.offset / f.scale);
        /* This evens out rare categories. A constant column adds nothing to an intercept. */
        gains[i] = gains[i] > 0 ? 1 / sqrtf(gains[i]) : (float)(shifts[i] != 0);
        if (intercept && f.category && f.column != wn_input_feature(data, i - 1).column)
            gains[i] = 0; /* a column's first category is the baseline of the others */
    }
    x = wn_mul(wn_add(x, wn_tensor_from(ctx, WN_SHAPE(count), shifts)),
               wn_tensor_from(ctx, WN_SHAPE(count), gains));
    wn_tensor *basis = intercept ? NULL : shrink_means(x);
    x = intercept ? wn_concat(WN_TENSORS(x, wn_ones(ctx, wn_shape_of(y))), 1) : wn_matmul(x, basis);
    y = intercept ? y : wn_add_scalar(y, (float)(target.offset / target.scale));

    wn_tensor *w = wn_trainable(wn_zeros(ctx, WN_SHAPE(count + intercept, 1)));
    if (!descend(x, y, w) && !wn_error(ctx))
        cli_fail(app, CLI_FAILURE, "the descent has not converged; %s",
                 app->options.precision == WN_BF16
                     ? "bf16 is too coarse for it, so use --precision fp32"
                     : "are some columns nearly the same?");
    double spread = wn_item(intercept ? wn_variance(y, WN_ALL, 0) : wn_mean(wn_mul(y, y), WN_ALL));
    double r2 = spread > 0 ? 1 - wn_item(wn_mse(wn_matmul(x, w), y)) / spread : NAN;

    if (!app->status)
        wn_get(find_loose(x, y, w, basis), loose, count + intercept);
    float *weights = shifts;
    wn_get(intercept ? w : wn_matmul(basis, w), weights, count + intercept);
    found[count] = intercept ? target.offset + target.scale * weights[count] : 0;
    for (int64_t i = 0; i < count; i++) {
        wn_feature f = wn_input_feature(data, i);
        found[i] = target.scale * weights[i] * gains[i] / f.scale;
        loose[i] *= gains[i];
        found[count] -= intercept ? found[i] * f.offset : 0;
    }
    return r2;
}

static void report(cli *app, const wn_dataset *data, const double *found, const float *loose,
                   double r2)
{
    int64_t count = wn_input_width(data);
    const char *target = wn_output_feature(data, 0).column;
    printf("%s from %lld rows, R^2 %.6f\n", target ? target : "y", (long long)wn_rows(data), r2);
    printf("%15.8g  intercept\n", found[count]);
    cli_json_number(app, "rows", (double)wn_rows(data));
    cli_json_number(app, "rows_dropped", (double)wn_rows_dropped(data));
    cli_json_number(app, "intercept", found[count]);
    int unsettled = 0;
    cli_json_begin_object(app, "coefficients");
    for (int64_t i = 0; i < count; i++) {
        wn_feature f = wn_input_feature(data, i);
        char name[8192];
        if (f.column)
            snprintf(name, sizeof name, f.category ? "%s=%s" : "%s", f.column, f.category);
        else
            snprintf(name, sizeof name, "x%d", (int)i);
        unsettled += loose[i] != 0;
        printf("%15.8g  %s%s\n", found[i], name, loose[i] != 0 ? "  (unsettled)" : "");
        cli_json_number(app, name, found[i]);
    }
    cli_json_end(app);
    cli_json_number(app, "r2", r2);
    cli_json_number(app, "unsettled", unsettled);
    if (unsettled)
        fprintf(
            stderr,
            "%s: warning: %d coefficients are unsettled: their columns are dependent, or nearly "
            "so, and very different values fit as well; leave one out with --ignore\n",
            app->program, unsettled);
}

static wn_dataset *generate(wn_context *ctx)
{
    printf("generated y = 4 + 2 x0 - 3.5 x1 + 0.25 x2, plus noise of size 0.1\n");
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(10000, 3), 0, 1);
    wn_tensor *slopes = wn_tensor_from(ctx, WN_SHAPE(3, 1), (float[]){2, -3.5f, 0.25f});
    return wn_dataset_from(
        x, wn_add(wn_matmul(x, slopes), wn_normal(ctx, WN_SHAPE(10000, 1), 4, 0.1f)));
}

int main(int argc, char **argv)
{
    cli_list file = {0};
    wn_table_options table = {.task = WN_REGRESSION};
    format_flags format = {0};
    bool no_intercept = false;
    const flag flags[] = {
        flag_arguments("[FILE]", &file, 0, 1, "a table; without one, data is generated"),
        flag_string("--target", "NAME|INDEX", &table.target,
                    "the column to fit, from 0; else the last"),
        flag_string("--ignore", "A,B", &table.ignore, "columns to leave out"),
        flag_string("--text", "A,B", &table.text, "columns to read as categories"),
        flag_switch("--no-intercept", &no_intercept, "make the fit pass through zero"),
        FORMAT_FLAGS(&format),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Fits a linear model by gradient descent.", flags,
                   COUNT(flags)))
        return app.status;

    wn_context *ctx = cli_open_for_files(&app);
    table.format = format_of(format);
    wn_dataset *data = file.count ? wn_read_table(ctx, file.items[0], &table) : generate(ctx);
    size_t terms = (size_t)wn_input_width(data) + 1;
    double *found = calloc(terms, sizeof *found);
    float *scratch = calloc(3 * terms, sizeof *scratch);
    if (wn_output_width(data) > 1)
        cli_fail(&app, CLI_USAGE, "--target takes one column");
    else if (!found || !scratch)
        cli_fail(&app, CLI_FAILURE, "out of memory");
    else if (data) {
        double r2 =
            fit(&app, data, !no_intercept, found, scratch, scratch + terms, scratch + 2 * terms);
        if (!wn_error(ctx) && !app.status)
            report(&app, data, found, scratch, r2);
    }
    free(found);
    free(scratch);
    return cli_close(&app, ctx);
}
