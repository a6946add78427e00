/* The measures that people judge a model by. They need sorting and doubles, and are taken seldom,
 * so the outputs come to the host. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "data/preprocessing.h"
#include "runtime/compare.h"
#include "train/evaluate.h"

const wn_scores wni_no_scores = {0, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};

typedef struct {
    int64_t rows, width;
    float *outputs, *targets; /* for classes: log probabilities, and labels */
} answers;

/* How many of the sorted values lie below x, or with `or_equal` not above it. */
static int64_t count_below(const float *sorted, int64_t count, float x, bool or_equal)
{
    int64_t low = 0;
    while (low < count) {
        int64_t middle = (low + count) / 2;
        if (sorted[middle] < x || (or_equal && sorted[middle] == x))
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* What ranks the rows for class k. Of two classes it is the log odds, which never round to a tie as
 * probabilities near 1 do. */
static float evidence(const answers *a, int64_t row, int64_t k)
{
    const float *logs = a->outputs + row * a->width;
    return a->width == 2 ? logs[k] - logs[1 - k] : logs[k];
}

/* The chance that a row of class k ranks above a row of another, where a tie counts half. */
static double auc_of(const answers *a, int64_t k, float *sorted)
{
    int64_t members = 0;
    for (int64_t i = 0; i < a->rows; i++)
        if (a->targets[i] == (float)k)
            sorted[members++] = evidence(a, i, k);
    qsort(sorted, (size_t)members, sizeof *sorted, wni_compare_floats);
    double lost = 0;
    for (int64_t i = 0; i < a->rows; i++)
        for (int ties = 0; ties < 2 && a->targets[i] != (float)k; ties++)
            lost += 0.5 * (double)count_below(sorted, members, evidence(a, i, k), ties);
    return 1 - lost / ((double)members * (double)(a->rows - members));
}

static void score_classes(wn_context *ctx, const answers *a, wn_scores *s)
{
    struct {
        double members, guesses, hits;
    } *classes = wni_calloc(ctx, (size_t)a->width, sizeof *classes);
    float *scratch = wni_calloc(ctx, (size_t)a->rows, sizeof *scratch);
    s->accuracy = s->log_loss = s->auc = s->f1 = s->precision = s->recall = 0;
    for (int64_t i = 0; classes && scratch && i < a->rows && !ctx->status; i++) {
        const float *logs = a->outputs + i * a->width;
        int64_t label = (int64_t)a->targets[i], guess = 0;
        if (label < 0 || label >= a->width) {
            wni_fail(ctx, WN_ERROR_VALUE,
                     "row %" PRId64 " has label %" PRId64 ", and there are %" PRId64 " outputs", i,
                     label, a->width);
            break;
        }
        for (int64_t k = 1; k < a->width; k++)
            guess = logs[k] > logs[guess] ? k : guess;
        classes[label].members++;
        classes[guess].guesses++;
        classes[label].hits += guess == label;
        s->accuracy += guess == label;
        s->log_loss -= logs[label];
    }
    double occurring = 0, ranked = 0;
    for (int64_t k = a->width == 2; classes && scratch && k < a->width && !ctx->status; k++) {
        double members = classes[k].members, guesses = classes[k].guesses, hits = classes[k].hits;
        occurring += members + guesses > 0;
        ranked += members > 0;
        s->f1 += 2 * hits / fmax(1, members + guesses);
        s->precision += hits / fmax(1, guesses);
        s->recall += hits / fmax(1, members);
        s->auc += members > 0 ? auc_of(a, k, scratch) : 0;
    }
    s->accuracy /= (double)a->rows, s->log_loss /= (double)a->rows, s->auc /= ranked;
    s->f1 /= occurring, s->precision /= occurring, s->recall /= occurring;
    if (isnan(s->log_loss)) /* an output is NaN, so its row has neither a guess nor a rank */
        *s = wni_no_scores;
    free(classes);
    free(scratch);
}

static void score_numbers(const answers *a, const wni_preprocessing *p, wn_scores *s)
{
    double rows = (double)a->rows, width = (double)a->width;
    s->rmse = s->mae = s->r2 = 0;
    for (int64_t k = 0; k < a->width; k++) {
        double scale = p && k < p->targets.count ? p->targets.items[k].scale : 1;
        double mean = 0, spread = 0, squares = 0, distances = 0;
        for (int64_t i = k; i < a->rows * a->width; i += a->width)
            mean += a->targets[i];
        for (int64_t i = k; i < a->rows * a->width; i += a->width) {
            double error = (double)a->outputs[i] - a->targets[i];
            spread += pow(a->targets[i] - mean / rows, 2);
            squares += error * error;
            distances += fabs(error);
        }
        s->rmse += scale * scale * squares / rows / width;
        s->mae += scale * distances / rows / width;
        s->r2 += spread > 0 ? (1 - squares / spread) / width : NAN;
    }
    s->rmse = sqrt(s->rmse);
}

static float *download(wn_context *ctx, const wn_tensor *t)
{
    float *values = wni_calloc(ctx, (size_t)wn_count(t), sizeof *values);
    wn_get(t, values, wn_count(t));
    return values;
}

wn_scores wn_score_outputs(const wn_tensor *outputs, const wn_dataset *data)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    if (!ctx || !wni_accept(ctx, outputs, &wni_tensor_kind) ||
        !wni_expect_dtype(outputs, WN_FLOAT32, "the outputs"))
        return wni_no_scores;
    bool classes = data->targets->dtype == WN_INT32;
    answers a = {.rows = data->rows, .width = outputs->count / data->rows};
    if (outputs->shape.rank != 2 || outputs->shape.dims[0] != a.rows ||
        (classes ? a.width < 2 : a.width != data->targets->shape.dims[1])) {
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the outputs have shape %s; give %" PRId64 " rows, with a column for each %s",
                 wni_show(&outputs->shape).text, a.rows, classes ? "class" : "target");
        return wni_no_scores;
    }
    wni_begin(ctx);
    a.outputs = download(ctx, classes ? wn_log_softmax(wn_detach(outputs), 1) : outputs);
    a.targets = download(ctx, wn_cast(wn_targets(data), WN_FLOAT32));
    wni_end(ctx, NULL);
    wn_scores s = wni_no_scores;
    bool have_both = a.outputs && a.targets && !ctx->status;
    if (have_both && classes)
        score_classes(ctx, &a, &s);
    else if (have_both)
        score_numbers(&a, data->preprocessing, &s);
    s.rows = a.rows;
    free(a.outputs);
    free(a.targets);
    return ctx->status ? wni_no_scores : s;
}

wn_tensor *wn_balanced_weights(const wn_dataset *data)
{
    wn_context *ctx = wni_enter(__func__, data, &wni_dataset_kind);
    if (!ctx || !wni_expect_dtype(data->targets, WN_INT32, "the data set's class labels"))
        return NULL;
    wni_begin(ctx);
    int64_t classes = wn_classes(data);
    wn_tensor *ones = wn_ones(ctx, WN_SHAPE(data->rows));
    wn_tensor *counts = wn_clamp(wn_scatter_rows(ones, wn_targets(data), classes), 1, INFINITY);
    return wni_end(ctx,
                   wn_div(wn_full(ctx, WN_SCALAR, (float)data->rows / (float)classes), counts));
}
