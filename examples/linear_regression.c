/* Fits a linear model by gradient descent: to a table, or to generated data whose coefficients are
 * known. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/table_flags.h"
#include "support/whitening.h"

enum { ROUNDS = 2, STEPS = 12 };

/* The weights that bring x^T w nearest to y. The rows of x are whitened columns, so the loss curves
 * alike in every direction, and each step goes four fifths of the remaining way. */
static wn_tensor *descend(const wn_tensor *x, const wn_tensor *y)
{
    wn_tensor *w = wn_trainable(wn_zeros(wn_context_of(x), WN_SHAPE(wn_dim(x, 0), 1)));
    float rate = 0.4f * (float)wn_dim(x, 1); /* the loss is a mean over the table's rows */
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(w), &(wn_sgd_options){.lr = rate});
    for (int step = 0; step < STEPS; step++) {
        wn_backward(wn_mse(wn_matmul_with(x, w, &(wn_matmul_options){.transpose_a = true}), y));
        wn_step(sgd);
    }
    return w;
}

static wn_tensor *upload(wn_context *ctx, wn_shape shape, const double *values, float *room)
{
    for (int64_t i = 0; i < shape.dims[0] * shape.dims[1]; i++)
        room[i] = (float)values[i];
    return wn_tensor_from(ctx, shape, room);
}

/* Adds to the weights, and leaves in y what they do not explain. The device has float32's seven
 * digits, so a second round fits what the first has left, which is worked out in double. */
static void solve(wn_context *ctx, const whitening *w, double *y, double *weights, float *room)
{
    wn_tensor *x = upload(ctx, WN_SHAPE(w->rank, w->rows), w->q, room);
    for (int round = 0; round < ROUNDS && w->rank; round++) {
        wn_get(descend(x, upload(ctx, WN_SHAPE(w->rows, 1), y, room)), room, w->rank);
        for (int64_t i = 0; i < w->rank; i++) {
            weights[i] += room[i];
            add_multiple(y, -room[i], w->q + i * w->rows, w->rows);
        }
    }
}

/* How a column that is fitted comes from the file's values: (value - centre) * gain. */
typedef struct {
    double centre, gain;
} scaling;

/* Takes every `stride`th feature. With an intercept, the columns are centred and it follows from
 * their means; without one, they must keep those. */
static scaling take_column(const float *features, int64_t stride, int64_t rows, wn_feature f,
                           bool intercept, double *column)
{
    double mean = 0, squares = 0;
    for (int64_t i = 0; i < rows; i++) {
        mean += column[i] = features[i * stride];
        squares += column[i] * column[i];
    }
    mean /= (double)rows;
    if (squares == 0 && !intercept && f.offset != 0) { /* a constant can be the user's intercept */
        f.scale = f.offset;
        squares = (double)rows;
    }
    double shift = intercept ? -mean : f.offset / f.scale,
           gain = squares > 0 ? 1 / sqrt(squares) : 0;
    for (int64_t i = 0; i < rows; i++)
        column[i] = (column[i] + shift) * gain;
    return (scaling){intercept ? f.offset + mean * f.scale : 0, gain / f.scale};
}

typedef struct {
    double *coefficients, intercept, r2; /* in the file's units */
    bool *unsettled;
} line;

/* False if the host's memory runs out. */
static bool fit(wn_context *ctx, const wn_dataset *data, bool intercept, line *found)
{
    int64_t rows = wn_rows(data), count = wn_input_width(data);
    float *room = calloc((size_t)(rows * count), sizeof *room);
    double *x = calloc((size_t)(rows * count), sizeof *x);
    double *y = calloc((size_t)(rows + count), sizeof *y);
    scaling *scalings = calloc((size_t)count, sizeof *scalings);
    whitening w = {.q = x};
    bool good = room && x && y && scalings;
    if (good) {
        wn_get(wn_targets(data), room, rows);
        scaling target = take_column(room, 1, rows, wn_output_feature(data, 0), intercept, y);
        wn_get(wn_inputs(data), room, rows * count);
        for (int64_t j = 0; j < count; j++) {
            wn_feature f = wn_input_feature(data, j);
            /* A column's first category is the baseline of the others. */
            if (!intercept || !f.category || f.column == wn_input_feature(data, j - 1).column)
                scalings[j] = take_column(room + j, count, rows, f, intercept, x + j * rows);
        }
        good = whiten(&w, x, count, rows) && find_unsettled(&w, found->unsettled);
        double spread = dot(y, y, rows), *weights = y + rows;
        solve(ctx, &w, y, weights, room);
        unwhiten(&w, weights, found->coefficients);
        found->r2 = spread > 0 ? 1 - dot(y, y, rows) / spread : NAN;
        found->intercept = target.centre;
        for (int64_t j = 0; j < count; j++) {
            found->coefficients[j] *= spread > 0 ? scalings[j].gain / target.gain : 0;
            found->intercept -= found->coefficients[j] * scalings[j].centre;
        }
    }
    whitening_free(&w);
    free(scalings);
    free(y);
    free(room);
    return good;
}

static void report(cli *app, const wn_dataset *data, const line *found)
{
    const char *target = wn_output_feature(data, 0).column;
    target = target ? target : "y";
    cli_print_text(target, strlen(target), "");
    printf(" from %lld rows, R^2 %.6f\n", (long long)wn_rows(data), found->r2);
    printf("%15.8g  intercept\n", found->intercept);
    cli_json_number(app, "rows", (double)wn_rows(data));
    cli_json_number(app, "rows_dropped", (double)wn_rows_dropped(data));
    cli_json_number(app, "intercept", found->intercept);
    int unsettled = 0;
    cli_json_begin_object(app, "coefficients");
    for (int64_t i = 0; i < wn_input_width(data); i++) {
        wn_feature f = wn_input_feature(data, i);
        char name[8192];
        if (f.column)
            snprintf(name, sizeof name, f.category ? "%s=%s" : "%s", f.column,
                     f.category && !*f.category ? "(missing)" : f.category);
        else
            snprintf(name, sizeof name, "x%d", (int)i);
        unsettled += found->unsettled[i];
        printf("%15.8g  ", found->coefficients[i]);
        cli_print_text(name, strlen(name), "");
        puts(found->unsettled[i] ? "  (unsettled)" : "");
        cli_json_number(app, name, found->coefficients[i]);
    }
    cli_json_end(app);
    cli_json_number(app, "r2", found->r2);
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
    line found = {calloc(terms, sizeof(double)), .unsettled = calloc(terms, sizeof(bool))};
    if (wn_output_width(data) > 1)
        cli_fail(&app, CLI_USAGE, "--target takes one column");
    else if (!found.coefficients || !found.unsettled ||
             (data && !fit(ctx, data, !no_intercept, &found)))
        cli_fail(&app, CLI_FAILURE, "out of memory");
    else if (!wn_error(ctx))
        report(&app, data, &found);
    free(found.coefficients);
    free(found.unsettled);
    return cli_close(&app, ctx);
}
