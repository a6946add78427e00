/* Data sets from tables. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "data/tables/pipeline.h"
#include "runtime/quota.h"

/* A name that is expected in the header helps to find it, unless it could be a number. */
bool wni_reading_open(wni_reading *r, const char *path, const wn_table_format *format,
                      const char *name, bool predicting)
{
    name = r->p ? (r->p->named ? r->p->inputs.items->name : NULL) : name;
    r->missing = format->missing;
    if (format->missing_values)
        wni_markers_parse(r->ctx, &r->markers, format->missing_values);
    double number;
    bool date;
    if (!r->ctx->status)
        wni_table_open(
            &r->table, path, format, r->p && !r->markers.custom ? &r->p->missing : &r->markers,
            name && !wni_lone_number(name, 0, &number, &date) ? name : NULL, predicting, &r->error);
    return wni_relay(r->ctx, &r->error);
}

bool wni_reading_load(wni_reading *r)
{
    wni_table *table = &r->table;
    if (!r->ctx->status)
        wni_table_load(table, wni_thread_count(&r->ctx->options), &r->error);
    wni_relay(r->ctx, &r->error);
    if (table->guessed_encoding)
        wni_tell(r->ctx,
                 "%s is not UTF-8, and is read as Windows-1252; if its names look wrong, set the "
                 "encoding option",
                 table->path);
    if (table->skipped_line)
        wni_tell(r->ctx,
                 "%s: line %" PRId64
                 " is not data, and is skipped; the data begins on line %" PRId64,
                 table->path, table->skipped_line, table->data_line);
    if (table->total_line)
        wni_tell(r->ctx, "%s: line %" PRId64 " holds totals, and is skipped", table->path,
                 table->total_line);
    for (const wni_binding *b = r->bindings; b && b < r->bindings + r->count; b++)
        if (b->from->short_years && b->from->kind == WNI_NUMBERS)
            wni_tell(r->ctx,
                     "%s: column %td (%.100s) has years of two digits: 69 to 99 are taken for 1969 "
                     "to 1999, and 00 to 68 for 2000 to 2068",
                     table->path, b->from - table->columns, b->from->name);
    return !r->ctx->status;
}

void wni_reading_close(wni_reading *r)
{
    for (int64_t i = 0; i < r->count; i++) {
        free(r->bindings[i].categories);
        free(r->bindings[i].labels);
    }
    free(r->bindings);
    free(r->parts);
    wni_markers_free(&r->markers);
    json_decref(r->names);
    json_decref(r->keys);
    wni_table_close(&r->table);
    wni_preprocessing_release(r->p);
}

static wn_dataset *read_table(wni_reading *r, const char *path, const wn_table_options *o)
{
    wn_context *ctx = r->ctx;
    if (!wni_reading_open(r, path, &o->format, o->target, false))
        return NULL;
    if (r->p)
        wni_match_columns(r, true);
    else
        wni_choose_columns(r, o);
    if (wni_reading_load(r) && !r->p)
        wni_leave_out_columns(r);
    if (!ctx->status)
        wni_assign_parts(r, o);
    if (!ctx->status && !r->p)
        wni_fit_preprocessing(r, o->task);
    if (ctx->status)
        return NULL;
    wn_tensor *inputs[2], *targets[2];
    wni_encode(r, inputs, targets);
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
    else if (o.folds && (o.split.validation != 0 || o.split.tail))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "give folds or a split, not both");
    else if (o.fold < 0 || (o.fold && o.fold >= o.folds))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "there is no fold %d of %d; they count from 0", o.fold,
                 o.folds);
    wni_reading r = {.ctx = ctx};
    r.p = o.like ? wni_preprocessing_hold(wni_preprocessing_of(ctx, o.like, false)) : NULL;
    wni_begin(ctx);
    wn_dataset *data = read_table(&r, path, &o);
    wni_reading_close(&r);
    return wni_end(ctx, data);
}

int64_t wn_rows_dropped(const wn_dataset *data)
{
    return wni_enter(__func__, data, &wni_dataset_kind) ? data->rows_dropped : 0;
}
