/* Data sets from tables, and predictions for their rows. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/tables/pipeline.h"
#include "runtime/quota.h"

/* Writes a cell's features, and returns the place after them. `value` is a number, a category or
 * -1 for an unknown one, or NaN. */
static inline float *put_features(const wni_column *column, double value, float *to)
{
    if (!column->category_count) {
        *to = (float)((value - column->offset) / column->scale);
        return to + 1;
    }
    memset(to, 0, (size_t)column->category_count * sizeof *to);
    if (isnan(value))
        *to = NAN;
    else if (value >= 0)
        to[(size_t)value] = 1;
    return to + column->category_count;
}

/* A text that the training rows did not have is an error in the target, and else gets a note. */
static void report_unknown(wni_reading *r, const wni_binding *b, const wni_walk *w)
{
    const char *text;
    json_t *code;
    json_object_foreach(b->from->codes, text, code)
    {
        if ((double)json_integer_value(code) == w->values[b->from->slot])
            break;
    }
    char about[WNI_MESSAGE_BYTES / 2];
    snprintf(about, sizeof about, "%s, line %" PRId64 ", column %td (%.100s): \"%.100s\"",
             r->table.path, w->line, b->from - r->table.columns, b->from->name, text);
    if (b->target)
        wni_fail(r->ctx, WN_ERROR_VALUE, "%s is none of the classes", about);
    wni_tell(r->ctx, "%s is in no training row; such a text counts as none of the categories",
             about);
}

static inline double value_of(wni_reading *r, wni_binding *b, const wni_walk *w)
{
    double value = w->values[b->from->slot];
    for (int64_t k = 0; k < b->label_count; k++)
        if (b->labels[k] == value)
            return (double)k;
    if (!b->categories || isnan(value))
        return value;
    int32_t category = b->categories[(size_t)value];
    if (category < 0 && !b->reported) {
        b->reported = true;
        report_unknown(r, b, w);
    }
    return category;
}

/* Makes the inputs and targets of both parts. The table gives up its memory as they grow. */
static void encode(wni_reading *r, wn_tensor *inputs[2], wn_tensor *targets[2])
{
    wn_context *ctx = r->ctx;
    int64_t features = wni_preprocessing_inputs(r->p), outputs = r->count - r->p->inputs.count;
    bool classes = outputs && wni_preprocessing_classes(r->p);
    wni_map_categories(r);
    wni_expect_room(ctx, r->table.path, r->rows[0] + r->rows[1],
                    4.0 * (double)(features + outputs));
    wni_filler x[2], y[2];
    for (int part = 0; part < 2; part++) {
        x[part] = wni_filler_open(ctx, WN_SHAPE(r->rows[part], features), WN_FLOAT32);
        y[part] =
            wni_filler_open(ctx, WN_SHAPE(r->rows[part], outputs), classes ? WN_INT32 : WN_FLOAT32);
    }
    for (wni_walk w = {.last_pass = true}; !ctx->status && wni_table_next(&r->table, &w);) {
        int part = r->parts[w.row];
        if (part == WNI_DROPPED)
            continue;
        wni_binding *b = r->bindings, *end = b + r->count;
        for (float *to = wni_filler_next(&x[part], 1); b < end - outputs; b++)
            to = put_features(b->to, value_of(r, b, &w), to);
        if (classes)
            *(int32_t *)wni_filler_next(&y[part], 1) = (int32_t)value_of(r, b, &w);
        else
            for (float *to = wni_filler_next(&y[part], 1); b < end; b++)
                to = put_features(b->to, value_of(r, b, &w), to);
    }
    for (int part = 0; part < 2; part++) {
        inputs[part] = wni_filler_close(&x[part]);
        targets[part] = wni_filler_close(&y[part]);
    }
}

/* A name that is expected in the header helps to find it, unless it could be a number. */
static bool open_table(wni_reading *r, const char *path, const wn_table_format *format,
                       const char *name, bool predicting)
{
    name = r->p ? (r->p->named ? r->p->inputs.items->name : NULL) : name;
    double number;
    bool date;
    if (!r->ctx->status)
        wni_table_open(&r->table, path, format,
                       name && !wni_lone_number(name, &number, &date) ? name : NULL, predicting,
                       &r->error);
    return wni_relay(r->ctx, &r->error);
}

static bool load_table(wni_reading *r)
{
    wni_table *table = &r->table;
    if (!r->ctx->status)
        wni_table_load(table, wni_thread_count(&r->ctx->options), &r->error);
    wni_relay(r->ctx, &r->error);
    if (table->skipped_line)
        wni_tell(r->ctx,
                 "%s: line %" PRId64
                 " is not data, and is skipped; the data begins on line %" PRId64,
                 table->path, table->skipped_line, table->data_line);
    if (table->total_line)
        wni_tell(r->ctx, "%s: line %" PRId64 " holds totals, and is skipped", table->path,
                 table->total_line);
    return !r->ctx->status;
}

static void close_table(wni_reading *r)
{
    for (int64_t i = 0; i < r->count; i++) {
        free(r->bindings[i].categories);
        free(r->bindings[i].labels);
    }
    free(r->bindings);
    free(r->parts);
    json_decref(r->names);
    json_decref(r->keys);
    wni_table_close(&r->table);
    wni_preprocessing_release(r->p);
}

static wn_dataset *read_table(wni_reading *r, const char *path, const wn_table_options *o)
{
    wn_context *ctx = r->ctx;
    if (!open_table(r, path, &o->format, o->target, false))
        return NULL;
    if (r->p)
        wni_match_columns(r, true);
    else
        wni_choose_columns(r, o);
    if (load_table(r) && !r->p)
        wni_leave_out_columns(r);
    if (!ctx->status)
        wni_assign_parts(r, &o->split);
    if (!ctx->status && !r->p)
        wni_fit_preprocessing(r, o->task);
    if (ctx->status)
        return NULL;
    wn_tensor *inputs[2], *targets[2];
    encode(r, inputs, targets);
    wn_dataset *data = wni_dataset_with(inputs[0], targets[0], r->p);
    if (data && r->rows[WNI_HELD_OUT])
        data->validation = wni_adopt(wni_dataset_with(inputs[1], targets[1], r->p));
    if (data)
        data->rows_dropped = r->rows[WNI_DROPPED];
    return data;
}

wn_dataset *wn_read_table(wn_context *ctx, const char *path, const wn_table_options *options)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    wn_table_options o = options ? *options : (wn_table_options){0};
    if ((unsigned)o.task > WN_REGRESSION)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_task", (int)o.task);
    wni_reading r = {.ctx = ctx};
    r.p = o.like ? wni_preprocessing_hold(wni_preprocessing_of(ctx, o.like, false)) : NULL;
    wni_begin(ctx);
    wn_dataset *data = read_table(&r, path, &o);
    close_table(&r);
    return wni_end(ctx, data);
}

int64_t wn_rows_dropped(const wn_dataset *data)
{
    return wni_enter(__func__, data, &wni_dataset_kind) ? data->rows_dropped : 0;
}

wn_tensor *wn_predict_table(const wn_model *model, const char *path, const wn_table_format *format)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return NULL;
    wni_reading r = {.ctx = ctx,
                     .p = wni_preprocessing_hold(wni_preprocessing_of(ctx, model, false))};
    wn_tensor *inputs[2] = {0}, *none[2];
    wni_begin(ctx);
    if (open_table(&r, path, format ? format : &(wn_table_format){0}, NULL, true))
        wni_match_columns(&r, false);
    if (load_table(&r))
        wni_assign_parts(&r, NULL);
    if (!ctx->status)
        encode(&r, inputs, none);
    close_table(&r);
    return wni_end(ctx, ctx->status ? NULL : wni_answer(model, inputs[0]));
}

static double read_lone_cell(wn_context *ctx, const wni_column *column, const char *cell)
{
    wni_clean_text clean;
    const char *text = cell ? wni_clean_bytes(cell, strlen(cell), &clean) : "";
    double value = NAN;
    bool date;
    if (!column->category_count && (!wni_lone_number(text, &value, &date) ||
                                    (!isnan(value) && !wni_column_takes(column, date))))
        wni_fail(ctx, WN_ERROR_VALUE, "%.100s is \"%.100s\"; give %s", column->name, text,
                 wni_column_takes(column, false) ? "a number like -1.5" : "a date like 2024-01-31");
    else if (column->category_count && !wni_is_missing(text, WNI_TEXT) &&
             (value = (double)wni_find_category(column, text)) < 0)
        wni_tell(ctx,
                 "%.100s is \"%.100s\", which is in no training row, and counts as none of the "
                 "categories",
                 column->name, text);
    return value;
}

wn_tensor *wn_predict_row(const wn_model *model, const char *const *cells, int64_t count)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    const wni_preprocessing *p = ctx ? wni_preprocessing_of(ctx, model, false) : NULL;
    if (!p)
        return NULL;
    if (!cells || count != p->inputs.count) {
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "got %" PRId64 " cells, and the model has %" PRId64 " input columns",
                 cells ? count : 0, p->inputs.count);
        return NULL;
    }
    wni_begin(ctx);
    wni_filler row = wni_filler_open(ctx, WN_SHAPE(1, model->inputs), WN_FLOAT32);
    float *to = ctx->status ? NULL : wni_filler_next(&row, 1);
    for (int64_t i = 0; to && i < count; i++)
        to = put_features(&p->inputs.items[i], read_lone_cell(ctx, &p->inputs.items[i], cells[i]),
                          to);
    return wni_end(ctx, wni_answer(model, wni_filler_close(&row)));
}
