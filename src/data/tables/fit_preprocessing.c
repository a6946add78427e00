/* Fitting a table's preprocessing to its training rows. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/tables/pipeline.h"

enum { MOST_LABELS = 20, ROWS_A_LABEL = 4, LARGEST_LABEL = 1 << 23, MOST_COMPARED = 1000 };

/* Sums of the distances from the first value, so that a large mean costs no digits. */
typedef struct {
    double count, first, sum, squares;
} moments;

static moments *measure(wni_reading *r)
{
    moments *all = wni_calloc(r->ctx, (size_t)r->table.slots, sizeof *all);
    for (wni_walk w = {0}; all && wni_table_next(&r->table, &w);)
        for (int64_t k = 0; r->parts[w.row] == WNI_TRAINED_ON && k < r->table.slots; k++) {
            if (isnan(w.values[k]))
                continue;
            all[k].first = all[k].count++ > 0 ? all[k].first : w.values[k];
            double distance = w.values[k] - all[k].first;
            all[k].sum += distance;
            all[k].squares += distance * distance;
        }
    return all;
}

/* Returns whether it is an input that never varies. A model cannot learn what such a one means, so
 * it is muted: else its untrained weights would meet any other value that it takes later. */
static bool standardise(wni_reading *r, const wni_binding *b, wni_column *column, moments m)
{
    const wni_table_column *from = b->from;
    wni_unit_set(r->ctx, column, wni_holds_dates(from) ? WNI_DATE_UNIT : from->unit);
    column->decimal = (char)(from->styles == 1 << WNI_POINT   ? '.'
                             : from->styles == 1 << WNI_COMMA ? ','
                                                              : 0);
    column->dates = from->styles == 1 << WNI_DAY_FIRST     ? WN_DAY_FIRST
                    : from->styles == 1 << WNI_MONTH_FIRST ? WN_MONTH_FIRST
                                                           : WN_FIND_DATE_ORDER;
    column->indicator = m.count < (double)r->rows[WNI_TRAINED_ON];
    double rows = fmax(1, m.count), mean = m.sum / rows;
    double deviation = sqrt(m.squares / rows - mean * mean);
    column->offset = b->muted ? 0 : m.first + mean;
    bool varies = deviation > 1e-14 * fabs(column->offset);
    column->scale = varies && !b->muted ? deviation : b->target ? 1 : WNI_MUTED_SCALE;
    return !varies && !b->target;
}

static void tell_constants(wni_reading *r, const wni_binding *first, int64_t count)
{
    char others[64] = "";
    if (count > 1)
        snprintf(others, sizeof others, "; so do %" PRId64 " more columns", count - 1);
    if (count)
        wni_tell(r->ctx,
                 "%s: column %td (%.100s) never varies in the training rows, and reads as 0%s",
                 r->table.path, first->from - r->table.columns, first->from->name, others);
}

static size_t length_before_period(const char *text)
{
    size_t length = strlen(text);
    return length - (length > 1 && text[length - 1] == '.');
}

/* "Male" and "male." are probably one category, but mS and MS are two, so this only tells. */
static void look_for_twins(wni_reading *r, const wni_column *column)
{
    for (int64_t i = 0; i < wni_min(column->category_count, MOST_COMPARED); i++)
        for (int64_t k = 0; k < i; k++) {
            const char *a = column->categories[k], *b = column->categories[i];
            size_t length = length_before_period(a);
            if (strncasecmp(a, b, length) != 0 || length != length_before_period(b))
                continue;
            wni_tell(r->ctx,
                     "%s: column %" PRId64
                     " (%.100s) has both \"%.100s\" and \"%.100s\", which count "
                     "as different categories",
                     r->table.path, column->position, column->name, a, b);
            return;
        }
}

/* An input's categories are the texts of its training rows; the classes are those of all rows. */
static void list_categories(wni_reading *r, const wni_binding *b, wni_column *column)
{
    bool *seen = wni_calloc(r->ctx, json_object_size(b->from->codes), sizeof *seen);
    if (!seen)
        return;
    bool gaps = false;
    for (wni_walk w = {0}; wni_table_next(&r->table, &w);) {
        double code = w.values[b->from->slot];
        if (r->parts[w.row] <= (b->target ? WNI_HELD_OUT : WNI_TRAINED_ON))
            *(isnan(code) ? &gaps : &seen[(size_t)code]) = true;
    }
    if (gaps)
        wni_category_add(r->ctx, column, "");
    const char *text;
    json_t *code;
    json_object_foreach(b->from->codes, text, code)
    {
        if (seen[json_integer_value(code)] && !r->ctx->status)
            wni_category_add(r->ctx, column, text);
    }
    free(seen);
    if (r->ctx->status)
        return;
    qsort(column->categories, (size_t)column->category_count, sizeof(char *), wni_compare_names);
    look_for_twins(r, column);
}

/* Makes classes of a target that holds a few whole numbers, which repeat. */
static bool find_labels(wni_reading *r, wni_binding *b, wni_column *column)
{
    int64_t count = 0, most = (r->table.rows - r->rows[WNI_DROPPED]) / ROWS_A_LABEL;
    double *labels = b->labels = wni_calloc(r->ctx, MOST_LABELS, sizeof *labels);
    for (wni_walk w = {0}; labels && wni_table_next(&r->table, &w);) {
        double value = w.values[b->from->slot];
        int64_t place = 0;
        while (place < count && labels[place] < value)
            place++;
        if (r->parts[w.row] == WNI_DROPPED || (place < count && labels[place] == value))
            continue;
        if (count == wni_min(most, MOST_LABELS) || value != floor(value) ||
            fabs(value) > LARGEST_LABEL)
            return false;
        memmove(labels + place + 1, labels + place, (size_t)(count++ - place) * sizeof *labels);
        labels[place] = value + 0.0; /* not -0 */
    }
    for (int64_t k = 0; k < count; k++)
        wni_category_add(r->ctx, column, wni_show_double(labels[k]).text);
    b->label_count = count;
    wni_tell(r->ctx,
             "%s: the target (%.100s) holds %" PRId64
             " different whole numbers, which are taken for "
             "classes; the task option can ask for regression",
             r->table.path, column->name, count);
    return true;
}

void wni_fit_preprocessing(wni_reading *r, wn_task task)
{
    wn_context *ctx = r->ctx;
    moments *all = measure(r);
    wni_preprocessing *p = r->p = wni_preprocessing_new(ctx);
    bool one_target = !r->bindings[r->count - 2].target;
    const wni_binding *first_constant = NULL;
    int64_t constants = 0;
    for (int64_t i = 0; i < r->count && all && p && !ctx->status; i++) {
        wni_binding *b = &r->bindings[i];
        wni_column *column =
            wni_column_add(ctx, b->target ? &p->targets : &p->inputs, b->from->name);
        if (!column)
            break;
        column->position = b->from - r->table.columns;
        if (b->from->kind == WNI_TEXT)
            list_categories(r, b, column);
        else if (!(b->target && one_target && task == WN_FIND_TASK && find_labels(r, b, column)) &&
                 standardise(r, b, column, all[b->from->slot]) && !constants++)
            first_constant = b;
        if (b->target && column->category_count && !one_target)
            wni_fail(ctx, WN_ERROR_ARGUMENT,
                     "%s: the target %.100s holds classes, so it must be the only one",
                     r->table.path, column->name);
        else if (b->target && column->category_count == 1)
            wni_fail(ctx, WN_ERROR_FORMAT,
                     "%s: the target (%.100s) is \"%.100s\" in every row; pick another with the "
                     "target option",
                     r->table.path, column->name, *column->categories);
    }
    free(all);
    if (!p || ctx->status)
        return;
    tell_constants(r, first_constant, constants);
    p->fills = r->missing == WN_FILL_MISSING;
    p->missing = r->markers;
    r->markers = (wni_markers){0};
    p->named = r->table.header_line > 0;
    p->file_columns = r->table.column_count;
    for (int64_t i = 0; i < r->count; i++)
        r->bindings[i].to =
            r->bindings[i].target ? &p->targets.items[i - p->inputs.count] : &p->inputs.items[i];
}
