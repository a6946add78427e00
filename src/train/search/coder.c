/* Trees beat plain networks on tables for two reasons that codes can remove. A tree ignores how far
 * out an outlier lies: so each number is centred on its median, scaled by its quartiles, and
 * squashed. And a tree can cut a number anywhere: so the number is also given as a row of smooth
 * steps, which rise one after another across its range, like the piecewise-linear codes of
 * Gorishniy et al. (2022).
 *
 * Every code is tanh(slope * (input - centre)). A coder is thus a dense layer and an activation,
 * and files and exports need to know nothing about it. */
#include <math.h>
#include <stdlib.h>

#include "nn/model.h"
#include "runtime/compare.h"
#include "train/evaluate.h"
#include "train/search/coder.h"

enum { SAMPLE_ROWS = 1 << 15, MOST_INPUTS = 1024, MOST_STEPS = 48, ROWS_A_STEP = 64 };
enum { ON_CHIP_INPUTS = 248 }; /* up to here, a GPU trains hundreds of the networks at once */
static const float CLIP = 3;   /* standard deviations at which a number starts to be squashed */

typedef struct {
    int64_t input;
    float centre, slope, gain;
} code;

typedef struct {
    wn_context *ctx;
    int64_t count;
    code *items;
} codes;

static void add_code(codes *list, code c)
{
    if (wni_reserve(list->ctx, &list->items, list->count, sizeof c))
        list->items[list->count++] = c;
}

static bool is_flag(const float *values, int64_t count)
{
    while (count && (values[count - 1] == 0 || values[count - 1] == 1))
        count--;
    return !count;
}

/* The place after the run of equal values that starts at i. */
static int64_t run_end(const float *sorted, int64_t count, int64_t i)
{
    float value = sorted[i];
    while (++i < count && sorted[i] == value)
        continue;
    return i;
}

static bool has_three_values(const float *sorted, int64_t count)
{
    int64_t second = run_end(sorted, count, 0);
    return second < count && run_end(sorted, count, second) < count;
}

/* The steps lie between quantiles. A value that comes n times counts as the root of n, so that a
 * column of mostly zeros still has steps among its other values. */
static void add_steps(codes *list, int64_t input, const float *sorted, int64_t count, int steps)
{
    double total = 0, passed = 0;
    for (int64_t i = 0, end; i < count; i = end)
        total += sqrt((double)((end = run_end(sorted, count, i)) - i));
    float low = *sorted;
    for (int64_t i = 0, end, made = 0; i < count && made < steps; i = end) {
        passed += sqrt((double)((end = run_end(sorted, count, i)) - i));
        int64_t due = end == count ? steps : (int64_t)(passed / total * steps);
        if (due == made || sorted[i] - low < 1e-4f * fmaxf(0.01f, fabsf(low)))
            continue;
        add_code(list, (code){input, (low + sorted[i]) / 2, 2 / (sorted[i] - low), 1});
        low = sorted[i];
        made = due;
    }
}

/* `columns` is [inputs, rows], with all but the flags sorted. */
static codes codes_for(wn_context *ctx, const float *columns, int64_t inputs, int64_t rows,
                       int steps)
{
    codes list = {.ctx = ctx};
    for (int64_t k = 0; k < inputs; k++) {
        const float *sorted = columns + k * rows;
        if (is_flag(sorted, rows)) {
            add_code(&list, (code){k, 0, 20, 1}); /* 0 and 1 stay as they are */
            continue;
        }
        /* For a normal distribution, both of these are the standard deviation. The second takes
         * over where the quartiles are nearly or wholly the same. */
        float inner = (sorted[rows * 3 / 4] - sorted[rows / 4]) / 1.35f;
        float outer = (sorted[rows - 1 - rows / 200] - sorted[rows / 200]) / 5.15f;
        float spread = fmaxf(inner, outer / 2);
        spread = spread > 0 ? spread : sorted[rows - 1] - *sorted;
        add_code(&list, (code){k, sorted[rows / 2], spread > 0 ? 1 / (CLIP * spread) : 0, CLIP});
        if (steps && has_three_values(sorted, rows))
            add_steps(&list, k, sorted, rows, steps);
    }
    return list;
}

static void make_coder(wni_coder *coder, const wn_dataset *data, codes list)
{
    wn_context *ctx = list.ctx;
    int64_t count = list.count, inputs = data->features;
    float *weight = wni_calloc(ctx, (size_t)(count * (inputs + 2)), sizeof *weight);
    if (!weight || ctx->status) {
        free(weight);
        return;
    }
    float *bias = weight + count * inputs, *gains = bias + count;
    for (int64_t i = 0; i < count; i++) {
        code c = list.items[i];
        weight[i * inputs + c.input] = c.slope;
        bias[i] = -c.slope * c.centre;
        gains[i] = c.gain;
    }
    wn_model *layers = coder->layers = wn_sequential(ctx, inputs);
    wn_append_dense(layers, count);
    wn_append_activation(layers, WN_TANH);
    if (!ctx->status) {
        wn_set(layers->parameters[0], weight, count * inputs);
        wn_set(layers->parameters[1], bias, count);
        coder->gains = wn_tensor_from(ctx, WN_SHAPE(count), gains);
        wn_tensor *plain = wni_outputs_for(layers, data);
        coder->data = wn_dataset_from(wn_mul(plain, coder->gains), wn_targets(data));
        wni_drop(plain);
    }
    free(weight);
}

/* [inputs, rows] of a random sample, for free(). */
static float *sample_columns(const wn_dataset *data, int64_t rows)
{
    wn_context *ctx = data->object.ctx;
    float *columns = wni_calloc(ctx, (size_t)(rows * data->features), sizeof *columns);
    wni_begin(ctx);
    wn_tensor *sample =
        wn_gather_rows(wn_inputs(data), wn_slice(wn_permutation(ctx, data->rows), 0, 0, rows));
    wn_get(wn_transpose(sample, 0, 1), columns, rows * data->features);
    wni_end(ctx, NULL);
    return columns;
}

void wni_fit_coders(const wn_dataset *data, wni_coder coders[WNI_CODERS])
{
    wn_context *ctx = data->object.ctx;
    int64_t inputs = data->features, rows = wni_min(data->rows, SAMPLE_ROWS), numbers = 0;
    for (int i = 0; i < WNI_CODERS; i++)
        coders[i] = (wni_coder){.data = data};
    bool table = data->inputs->dtype == WN_FLOAT32 && data->inputs->shape.rank == 2;
    float *columns = table && inputs <= MOST_INPUTS ? sample_columns(data, rows) : NULL;
    if (!columns)
        return;
    for (float *column = columns; column < columns + inputs * rows; column += rows)
        if (!is_flag(column, rows)) {
            qsort(column, (size_t)rows, sizeof *column, wni_compare_floats);
            numbers += has_three_values(column, rows);
        }
    /* A table that leaves little room on the chip gives that up, and may double its width. */
    int64_t room = 4 * inputs <= 3 * (int64_t)ON_CHIP_INPUTS ? ON_CHIP_INPUTS - inputs : inputs;
    int most =
        (int)wni_min(wni_min(MOST_STEPS, data->rows / ROWS_A_STEP), room / wni_max(1, numbers));
    const int steps[WNI_CODERS] = {0, most / 3, most};
    for (int i = 0; i < WNI_CODERS && !ctx->status; i++) {
        if (i && (steps[i] < 2 || !numbers)) {
            coders[i] = coders[i - 1];
            continue;
        }
        codes list = codes_for(ctx, columns, inputs, rows, coders[i].steps = steps[i]);
        make_coder(&coders[i], data, list);
        free(list.items);
    }
    free(columns);
}

wn_model *wni_join_behind(const wni_coder *coder, wn_model *const *networks, int count,
                          wn_loss_kind loss)
{
    if (!coder->layers)
        return wn_ensemble(networks, count, loss);
    wn_context *ctx = coder->layers->object.ctx;
    wn_model **members = wni_calloc(ctx, (size_t)count, sizeof(wn_model *));
    for (int m = 0; members && m < count && (members[m] = wn_copy_model(networks[m])); m++) {
        wn_tensor *first = members[m]->parameters[0]; /* it takes the gains over */
        wn_assign(first, wn_mul(wn_detach(first), coder->gains));
    }
    wn_model *joined = wn_copy_model(coder->layers);
    if (joined)
        wni_append(joined, (wni_layer){.kind = WNI_ENSEMBLE,
                                       .mean = loss == WN_CROSS_ENTROPY ? WNI_MEAN_OF_SOFTMAX
                                                                        : WNI_MEAN_OF_OUTPUTS,
                                       .members = members,
                                       .member_count = count});
    free(members);
    return joined;
}
