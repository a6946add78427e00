/* Trains 100 models in one context, goes on after those that diverge, and keeps the best. */
#include <math.h>

#include "check.h"

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(640, 2), -2, 2);
    wn_dataset *data =
        wn_split(wn_dataset_from(x, wn_sum(wn_abs(x), 1)), &(wn_split_options){.validation = 0.2});
    wn_fit_options options = {.epochs = 5, .validation = wn_validation(data), .quiet = true};

    const float rates[] = {0.001f, 0.01f, 0.03f, 0.1f, 1e6f};
    wn_model *best = NULL;
    double lowest = INFINITY;
    int diverged = 0;
    int64_t halfway_bytes = 0;
    for (int trial = 0; trial < 100; trial++) {
        wn_scope_begin(ctx);
        wn_model *net = wn_mlp(ctx, WN_SHAPE(2, 8 << trial % 4, 1), WN_LEAKY_RELU);
        wn_sgd_options sgd = {.lr = rates[trial % 5], .momentum = 0.8f};
        wn_fit_result run = wn_fit(net, wn_sgd(wn_parameters(net), &sgd), data, &options);
        if (run.status == WN_ERROR_VALUE) {
            diverged++;
            wn_clear_error(ctx);
        } else if (run.last.validation.loss < lowest) {
            lowest = run.last.validation.loss;
            wn_free(best);
            best = wn_keep(net);
        }
        wn_scope_end(ctx);
        if (trial == 49)
            halfway_bytes = wn_stats_of(ctx).bytes;
    }
    expect("diverged", diverged, 20, 20);
    expect("lowest loss", lowest, 0, 0.01);
    expect("the kept model's, over it", wn_evaluate(best, options.validation, NULL).loss / lowest, 1,
           1);
    expect("memory, over that at halfway", (double)wn_stats_of(ctx).bytes / (double)halfway_bytes, 0,
           1.1);
    return wn_close(ctx);
}
