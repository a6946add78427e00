/* Trains a network for each pair of a learning rate and a width, all in one call, and draws how
 * well each did. The problem is to learn sin(3 a) * b + c * c from noisy samples. */
#include <math.h>
#include <stdlib.h>

#include "support/pictures.h"

enum { ROWS = 1280, NARROWEST = 4, WIDEST = 64 };
static const double LEAST_RATE = 1e-4, MOST_RATE = 1;

/* Run number `width * rates + rate` has those two places on the axes. */
typedef struct {
    int rates, widths;
    wn_run *runs;
    const wn_run *best; /* NULL if all diverged */
    double worst_loss;
} grid;

static double rate_of(const grid *g, int run)
{
    return LEAST_RATE * pow(MOST_RATE / LEAST_RATE, run % g->rates / (g->rates - 1.0));
}

static int width_of(const grid *g, int run)
{
    return NARROWEST + run / g->rates * (WIDEST - NARROWEST) / (g->widths - 1);
}

static wn_dataset *make_problem(wn_context *ctx)
{
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(ROWS, 3), -1, 1);
    wn_tensor *a = wn_slice(x, 1, 0, 1), *b = wn_slice(x, 1, 1, 2), *c = wn_slice(x, 1, 2, 3);
    wn_tensor *y = wn_add(wn_mul(wn_sin(wn_mul_scalar(a, 3)), b), wn_mul(c, c));
    return wn_dataset_from(x, wn_add(y, wn_normal(ctx, WN_SHAPE(ROWS, 1), 0, 0.02f)));
}

static void train(wn_context *ctx, grid *g, const wn_dataset *data, int epochs)
{
    int count = g->rates * g->widths;
    for (int i = 0; i < count; i++) {
        wn_model *net = wn_mlp(ctx, WN_SHAPE(3, width_of(g, i), width_of(g, i), 1), WN_RELU);
        wn_sgd_options sgd = {.lr = (float)rate_of(g, i), .momentum = 0.9f};
        g->runs[i] = (wn_run){.model = net,
                              .optimizer = wn_sgd(wn_parameters(net), &sgd),
                              .data = data,
                              .options = {.epochs = epochs,
                                          .validation = wn_validation(data),
                                          .schedule = WN_COSINE,
                                          .keep_best = true,
                                          .quiet = true}};
    }
    wn_fit_many(g->runs, count, NULL);
}

/* Returns how many runs diverged. */
static int find_best(grid *g)
{
    int diverged = 0;
    for (const wn_run *run = g->runs; run < g->runs + (ptrdiff_t)g->rates * g->widths; run++) {
        diverged += run->result.status != WN_OK;
        if (!run->result.status && (!g->best || run->score.loss < g->best->score.loss))
            g->best = run;
        g->worst_loss = fmax(g->worst_loss, run->score.loss);
    }
    return diverged;
}

/* ---- The picture: a heat map, with its scale to the right ---- */

enum { MAP_WIDTH = 560, MAP_HEIGHT = 350, SCALE_LEFT = MAP_WIDTH + 24, SHADES = 50 };

/* From dark blue at 0 to pale yellow at 1. */
static void draw_cell(FILE *svg, double x, double y, double width, double height, double shade)
{
    fprintf(svg, "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' ", x, y, width + 0.3,
            height + 0.3);
    if (isnan(shade))
        fputs("fill='#b2182b'/>\n", svg);
    else
        fprintf(svg, "fill='hsl(%.0f,65%%,%.0f%%)'/>\n", 230 - 175 * shade, 20 + 68 * shade);
}

static void draw_label(FILE *svg, double x, double y, const char *anchor, double value)
{
    fprintf(svg, "<text x='%.1f' y='%.1f' text-anchor='%s'>%.2g</text>\n", x, y + 4, anchor, value);
}

static void draw_map(FILE *svg, const grid *g)
{
    double width = (double)MAP_WIDTH / g->rates, height = (double)MAP_HEIGHT / g->widths;
    /* A run that blew up and stayed finite must not take the whole scale. */
    double least = g->best->score.loss, most = fmax(fmin(g->worst_loss, 1), 2 * least);
    for (int i = 0; i < g->rates * g->widths; i++) {
        int column = i % g->rates, row = i / g->rates;
        double y = MAP_HEIGHT - (row + 1) * height, loss = g->runs[i].score.loss;
        draw_cell(svg, column * width, y, width, height,
                  loss > most ? 1 : log(loss / least) / log(most / least));
        if (column == 0 && row % (g->widths / 8 + 1) == 0)
            draw_label(svg, -8, y + height / 2, "end", width_of(g, i));
    }
    int column = (int)(g->best - g->runs) % g->rates, row = (int)(g->best - g->runs) / g->rates;
    fprintf(svg,
            "<circle cx='%.1f' cy='%.1f' r='5' fill='none' stroke='white' stroke-width='2'/>\n",
            (column + 0.5) * width, MAP_HEIGHT - (row + 0.5) * height);

    int decades = (int)lround(log10(MOST_RATE / LEAST_RATE));
    for (int i = 0; i <= decades; i++)
        draw_label(svg, width / 2 + (MAP_WIDTH - width) * i / decades, MAP_HEIGHT + 14, "middle",
                   LEAST_RATE * pow(10, i));
    double step = (MAP_HEIGHT - 50.0) / SHADES;
    for (int i = 0; i < SHADES; i++) {
        double shade = i / (SHADES - 1.0), y = MAP_HEIGHT - (i + 1) * step;
        draw_cell(svg, SCALE_LEFT, y, 16, step, shade);
        if (i % 7 == 0)
            draw_label(svg, SCALE_LEFT + 22, y + step / 2, "start",
                       least * pow(most / least, shade));
    }
    draw_cell(svg, SCALE_LEFT, 0, 16, 16, NAN);
    fprintf(svg, "<text x='%d' y='12'>diverged</text>\n", SCALE_LEFT + 22);
}

static void draw(FILE *svg, const void *results)
{
    const grid *g = results;
    fprintf(svg,
            "<g transform='translate(56 36)'>\n"
            "<text y='-14' font-size='14' font-weight='bold'>Validation loss of %d networks; the "
            "ring marks the best</text>\n"
            "<text x='%d' y='%d' text-anchor='middle'>learning rate</text>\n"
            "<text transform='rotate(-90)' x='%d' y='-36' text-anchor='middle'>width</text>\n",
            g->rates * g->widths, MAP_WIDTH / 2, MAP_HEIGHT + 38, -MAP_HEIGHT / 2);
    draw_map(svg, g);
    fputs("</g>\n", svg);
}

static void report(cli *app, const grid *g, int diverged, double seconds)
{
    int best = (int)(g->best - g->runs);
    printf("trained %d networks in %.2f s; %d diverged\n", g->rates * g->widths, seconds, diverged);
    printf("the best has width %d and learning rate %.3g: validation loss %.3g\n",
           width_of(g, best), rate_of(g, best), g->best->score.loss);
    cli_json_number(app, "models", g->rates * g->widths);
    cli_json_number(app, "diverged", diverged);
    cli_json_number(app, "seconds", seconds);
    cli_json_number(app, "width", width_of(g, best));
    cli_json_number(app, "lr", rate_of(g, best));
    cli_json_number(app, "loss", g->best->score.loss);
}

int main(int argc, char **argv)
{
    grid g = {.rates = 40, .widths = 25};
    int epochs = 20;
    const char *plot = "sweep.svg";
    const flag flags[] = {
        flag_int("--rates", &g.rates, 2, "how many learning rates to try, from 0.0001 to 1"),
        flag_int("--widths", &g.widths, 2, "how many widths to try, from 4 to 64"),
        flag_int("--epochs", &epochs, 1, "passes over the data"),
        flag_output("--plot", &plot, "where the picture goes, as SVG")};
    cli app;
    if (!cli_parse(&app, argc, argv, "Tries many settings at once.", flags, COUNT(flags)))
        return app.status;
    if (g.rates > 1000000 / g.widths)
        cli_fail(&app, CLI_USAGE, "--rates times --widths is over a million");
    else if (!(g.runs = calloc((size_t)g.rates * (size_t)g.widths, sizeof *g.runs)))
        cli_fail(&app, CLI_FAILURE, "out of memory");
    if (!g.runs)
        return cli_close(&app, NULL);

    wn_context *ctx = cli_open(&app);
    wn_dataset *data = wn_fold(make_problem(ctx), 0, NULL); /* a fifth is held out */
    wn_wait(ctx);
    double began = cli_seconds();
    train(ctx, &g, data, epochs);
    int diverged = find_best(&g);
    if (g.best) {
        report(&app, &g, diverged, cli_seconds() - began);
        save_svg(&app, plot, MAP_WIDTH + 170, MAP_HEIGHT + 84, draw, &g);
    } else if (!wn_error(ctx)) {
        cli_fail(&app, CLI_FAILURE, "all runs diverged");
    }
    free(g.runs);
    return cli_close(&app, ctx);
}
