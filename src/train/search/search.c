/* wn_search. Each setting is trained once a fold, and each of those networks predicts the rows that
 * it did not see. That gives the setting a prediction for every row, so any mixture of settings can
 * be scored without more training. The best mixture is built greedily (Caruana et al. 2004), and
 * its networks, of all folds, become the model. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/folds.h"
#include "data/preprocessing.h"
#include "ops/elementwise/activation.h"
#include "train/evaluate.h"
#include "train/search/coder.h"
#include "warpnet/many.h"

enum { WIDTH = 64, PICKS = 8, LEAST_SETTINGS = 6, MOST_SETTINGS = 48 };
/* Multiply-adds of the forward passes: a second or two on a large GPU, and a minute or two on two
 * cores. */
static const double GPU_BUDGET = 8e12, CPU_BUDGET = 7e11;

typedef struct {
    int coder, depth;
    wn_activation activation;
    float lr, weight_decay, dropout;
    wn_model **networks;    /* one a fold */
    wn_tensor *predictions; /* [rows, outputs]: probabilities or targets; NULL if a run failed */
    double loss;
    int picks;
} trial;

typedef struct {
    wn_context *ctx;
    const wn_dataset *data;
    wn_search_options options; /* with the defaults filled in */
    wn_loss_options loss;
    int64_t outputs, batch;
    bool only_relu; /* on a CPU, SiLU can cost more than the matmuls */
    wni_coder coders[WNI_CODERS];
    struct fold {
        wn_tensor *held_rows;
        const wn_dataset *training[WNI_CODERS], *held[WNI_CODERS];
    } * folds;
    trial *trials;
    int tried;
    bool cut_short; /* go_on ended some run before its first step */
} search;

/* ---- The settings ---- */

/* Small tables get small batches and more epochs. */
static void settle_sizes(search *s)
{
    wn_search_options *o = &s->options;
    double rows = (double)s->data->rows;
    s->batch = rows < 2000 ? 32 : rows < 10000 ? 64 : rows < 100000 ? 128 : 512;
    o->epochs = o->epochs ? o->epochs : (int64_t)fmax(8, fmin(80, 1e6 / rows));
    double weights = WIDTH * (double)(s->coders[WNI_CODERS - 1].data->features +
                                      2 * (int64_t)WIDTH + s->outputs);
    double each = weights * rows * (o->folds - 1) * (double)o->epochs;
    double affordable = (wni_on_gpu(s->ctx) ? GPU_BUDGET : CPU_BUDGET) / each;
    s->only_relu = !wni_on_gpu(s->ctx) && affordable < MOST_SETTINGS;
    o->settings =
        o->settings ? o->settings : (int)fmax(LEAST_SETTINGS, fmin(MOST_SETTINGS, affordable));
}

/* Coordinate `axis`, from 0 to 1, of point i of a sequence whose first points, however few, spread
 * evenly: each axis advances by an irrational stride of its own. */
static double coordinate(int i, int axis)
{
    static const double strides[] = {0.618034, 0.414214, 0.732051, 0.549510, 0.236068};
    return fmod(0.5 + i * strides[axis], 1);
}

static float between(double low, double high, double share)
{
    return (float)(low * pow(high / low, share));
}

static trial settings_of(const search *s, int i)
{
    static const int coders[] = {2, 2, 1, 2, 0};
    trial t = {.coder = coders[i % 5],
               .depth = coordinate(i, 4) < 0.3 ? 2 : 3,
               .activation = s->only_relu || coordinate(i, 3) < 0.5 ? WN_RELU : WN_SILU,
               .lr = between(2.5e-3, 2e-2, coordinate(i, 1)),
               .dropout = 0.05f * floorf(7 * (float)pow(coordinate(i, 2), 1.5))};
    /* What matters is how often the decay would shrink a weight by e over the run. */
    double steps =
        (double)s->options.epochs * (double)wni_ceil_div(s->folds->training[0]->rows, s->batch);
    t.weight_decay = (float)fmin(between(0.6, 12, coordinate(i, 0)) / (steps / 2), 0.1) / t.lr;
    return t;
}

/* ---- Training ---- */

static void make_folds(search *s)
{
    wn_context *ctx = s->ctx;
    int64_t rows = s->data->rows;
    int32_t *dealt = wni_folds_of(s->data, s->options.folds, ctx->options.seed);
    int32_t *order = dealt ? wni_calloc(ctx, (size_t)rows, sizeof *order) : NULL;
    s->folds = order ? wni_calloc(ctx, (size_t)s->options.folds, sizeof *s->folds) : NULL;
    for (int k = 0; dealt && order && s->folds && k < s->options.folds; k++) {
        int64_t trained_on = 0, held = 0;
        for (int32_t row = 0; row < rows; row++)
            order[dealt[row] == k ? rows - ++held : trained_on++] = row;
        wn_tensor *training_rows = wn_tensor_from_int32(ctx, WN_SHAPE(trained_on), order);
        struct fold *fold = &s->folds[k];
        fold->held_rows = wn_tensor_from_int32(ctx, WN_SHAPE(held), order + trained_on);
        for (int c = 0; c < WNI_CODERS; c++) {
            fold->training[c] = wn_subset(s->coders[c].data, training_rows);
            fold->held[c] = wn_subset(s->coders[c].data, fold->held_rows);
        }
    }
    free(order);
    free(dealt);
}

/* wn_fit_many would draw seeds between one group's weights and the next's. On the CPU a group's
 * size depends on the threads, and the result must not, so there a run's number gives its seed. */
static uint64_t seed_of(const search *s, const trial *t, const struct fold *fold)
{
    int64_t number = (t - s->trials) * s->options.folds + (fold - s->folds);
    return wni_on_gpu(s->ctx) ? 0 : (s->ctx->options.seed << 32) + (uint64_t)number + 1;
}

static wn_run run_of(const search *s, const trial *t, const struct fold *fold)
{
    wn_model *net = wn_sequential(s->ctx, fold->training[t->coder]->features);
    for (int layer = 0; layer < t->depth; layer++) {
        wn_append_dense(net, WIDTH);
        wn_append_activation(net, t->activation);
        if (t->dropout > 0)
            wn_append_dropout(net, t->dropout);
    }
    wn_append_dense(net, s->outputs);
    wn_adamw_options adamw = {.lr = t->lr, .beta2 = 0.99f, .weight_decay = t->weight_decay};
    return (wn_run){net, wn_adamw(wn_parameters(net), &adamw), fold->training[t->coder],
                    .options = {.epochs = s->options.epochs,
                                .batch = s->batch,
                                .loss = s->loss,
                                .validation = fold->held[t->coder],
                                .schedule = WN_COSINE,
                                .seed = seed_of(s, t, fold),
                                .keep_best = true,
                                .quiet = true}};
}

static wn_tensor *outputs_of(const search *s, wn_tensor *predictions)
{
    return s->loss.kind == WN_CROSS_ENTROPY ? wn_log(wn_clamp(predictions, 1e-30f, 1))
                                            : predictions;
}

/* The log loss, or the RMSE in the units of the first target. */
static double loss_of(const search *s, wn_tensor *predictions)
{
    const wni_preprocessing *p = s->data->preprocessing;
    wni_begin(s->ctx);
    double loss = wn_item(wn_loss(outputs_of(s, predictions), wn_targets(s->data), &s->loss));
    wni_end(s->ctx, NULL);
    bool in_units = p && p->targets.count == 1;
    return s->loss.kind == WN_CROSS_ENTROPY ? loss
                                            : sqrt(loss) * (in_units ? p->targets.items->scale : 1);
}

static void take_results(search *s, trial *t, const wn_run *runs)
{
    t->loss = INFINITY;
    for (int k = 0; k < s->options.folds; k++) {
        s->cut_short |= !runs[k].result.status && !runs[k].result.steps;
        if (runs[k].result.status || !runs[k].result.steps)
            return;
    }
    t->predictions = wn_zeros(s->ctx, WN_SHAPE(s->data->rows, s->outputs));
    for (int k = 0; k < s->options.folds && !s->ctx->status; k++) {
        wni_begin(s->ctx);
        wn_tensor *outputs =
            wni_outputs_for(t->networks[k] = runs[k].model, s->folds[k].held[t->coder]);
        wn_assign_rows(t->predictions, s->folds[k].held_rows,
                       s->loss.kind == WN_CROSS_ENTROPY ? wn_softmax(outputs, 1) : outputs);
        wni_end(s->ctx, NULL);
    }
    t->loss = loss_of(s, t->predictions);
}

static void try_settings(search *s, int count)
{
    int folds = s->options.folds;
    trial *trials = s->trials + s->tried;
    wn_run *runs = wni_calloc(s->ctx, (size_t)count * folds, sizeof *runs);
    for (int i = 0; runs && i < count && !s->ctx->status; i++) {
        trials[i] = settings_of(s, s->tried++);
        trials[i].networks = wni_calloc(s->ctx, (size_t)folds, sizeof(wn_model *));
        for (int k = 0; k < folds; k++)
            runs[i * folds + k] = run_of(s, &trials[i], &s->folds[k]);
    }
    wn_fit_many(runs, (int64_t)count * folds,
                &(wn_fit_many_options){s->options.go_on, s->options.user});
    for (int i = 0; runs && i < count && !s->ctx->status; i++)
        take_results(s, &trials[i], runs + (int64_t)i * folds);
    for (int i = 0; runs && i < count * folds; i++)
        wn_free(runs[i].optimizer);
    free(runs);
}

static const char *loss_name(const search *s)
{
    return s->loss.kind != WN_CROSS_ENTROPY ? "RMSE"
           : s->loss.class_weights          ? "weighted loss"
                                            : "log loss";
}

/* In groups that keep the device full, with a line of progress after each. */
static void try_all(search *s)
{
    const wn_search_options *o = &s->options;
    const wni_machine *machine = &s->ctx->device->machine;
    int group = wni_on_gpu(s->ctx) ? 2 * machine->multiprocessors / o->folds : machine->threads;
    double began = wni_seconds(), best = INFINITY;
    if (!o->quiet)
        fprintf(stderr, "searching on %s (%s): %d settings, %d folds, %lld epochs\n",
                wn_device(s->ctx), wn_device_name(s->ctx), o->settings, o->folds,
                (long long)o->epochs);
    do {
        try_settings(s, (int)wni_min(wni_max(2, group), o->settings - s->tried));
        for (int i = 0; i < s->tried; i++)
            best = fmin(best, s->trials[i].loss);
        if (!o->quiet && !s->ctx->status)
            fprintf(stderr, "settings %2d/%d  best %s %#.5g  %.1f s\n", s->tried, o->settings,
                    loss_name(s), best, wni_seconds() - began);
    } while (s->tried < o->settings && !s->ctx->status && (!o->go_on || o->go_on(o->user)));
}

/* ---- Choosing ---- */

/* Adds, PICKS times, the setting that most improves the mean of those so far; one may come several
 * times. Returns that mean. */
static wn_tensor *pick(search *s, int picked[PICKS])
{
    wn_tensor *sum = wn_zeros(s->ctx, WN_SHAPE(s->data->rows, s->outputs));
    for (int n = 0; n < PICKS && !s->ctx->status; n++) {
        double best = INFINITY;
        for (int i = 0; i < s->tried; i++) {
            if (!s->trials[i].predictions)
                continue;
            wni_begin(s->ctx);
            double loss =
                loss_of(s, wn_div_scalar(wn_add(sum, s->trials[i].predictions), (float)n + 1));
            wni_end(s->ctx, NULL);
            picked[n] = loss < best ? i : picked[n];
            best = fmin(best, loss);
        }
        if (isinf(best) && s->cut_short)
            wni_fail(s->ctx, WN_ERROR_STATE, "stopped before any setting was trained on all folds");
        else if (isinf(best))
            wni_fail(s->ctx, WN_ERROR_VALUE,
                     "the loss was not finite with any setting; does the data hold NaN?");
        s->trials[picked[n]].picks++;
        sum = wn_add(sum, s->trials[picked[n]].predictions);
    }
    return wn_div_scalar(sum, PICKS);
}

static void print_winners(const search *s, const int picked[PICKS], double loss)
{
    fprintf(stderr, "share  hidden    activation  steps      lr   decay  dropout  %s\n",
            loss_name(s));
    for (int n = 0; n < PICKS; n++) {
        trial *t = &s->trials[picked[n]];
        if (t->picks)
            fprintf(stderr, "%3d/%d  %d x %-4d  %-10s  %5d  %6.4f  %6.3f  %7.2f  %#.5g\n", t->picks,
                    PICKS, t->depth, WIDTH, wni_activation_name(t->activation),
                    s->coders[t->coder].steps, t->lr, t->weight_decay, t->dropout, t->loss);
        t->picks = 0; /* it has its line */
    }
    fprintf(stderr, "%-61s%#.5g\n", "together", loss);
}

static wn_model *join(const search *s, const int picked[PICKS])
{
    wn_model *parts[PICKS];
    for (int n = 0; n < PICKS; n++) {
        const trial *t = &s->trials[picked[n]];
        parts[n] =
            wni_join_behind(&s->coders[t->coder], t->networks, s->options.folds, s->loss.kind);
    }
    wn_model *model = wn_ensemble(parts, PICKS, s->loss.kind);
    if (model)
        wni_preprocessing_share(model, s->data->preprocessing);
    return model;
}

static void run_search(search *s, wn_search_result *result)
{
    wn_context *ctx = s->ctx;
    wni_fit_coders(s->data, s->coders);
    make_folds(s);
    if (ctx->status || !s->folds)
        return;
    settle_sizes(s);
    if (!(s->trials = wni_calloc(ctx, (size_t)s->options.settings, sizeof *s->trials)))
        return;
    try_all(s);
    int picked[PICKS] = {0};
    wn_tensor *mean = pick(s, picked);
    if (ctx->status)
        return;
    if (!s->options.quiet)
        print_winners(s, picked, loss_of(s, mean));
    *result = (wn_search_result){join(s, picked), wn_score_outputs(outputs_of(s, mean), s->data),
                                 s->tried, PICKS * s->options.folds};
}

wn_search_result wn_search(const wn_dataset *data, const wn_search_options *options)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    wn_search_result result = {.cross_validated = wni_no_scores};
    if (!ctx)
        return result;
    search s = {ctx, data, .options = options ? *options : (wn_search_options){0}};
    s.options.folds = s.options.folds ? s.options.folds : 5;
    s.options.quiet |= ctx->muted;
    if (s.options.settings < 0 || s.options.epochs < 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "settings and epochs cannot be negative");
    wni_begin(ctx);
    s.outputs = wn_output_width(data);
    s.loss = (wn_loss_options){.kind = data->targets->dtype == WN_INT32 ? WN_CROSS_ENTROPY : WN_MSE,
                               .class_weights = s.options.class_weights};
    if (s.loss.kind == WN_CROSS_ENTROPY && s.outputs < 2)
        wni_fail(ctx, WN_ERROR_VALUE, "no label is above 0; give two or more classes, from 0");
    run_search(&s, &result);
    for (int i = 0; s.trials && i < s.tried; i++)
        free(s.trials[i].networks);
    free(s.trials);
    free(s.folds);
    result.model = wni_end(ctx, result.model);
    return result;
}
