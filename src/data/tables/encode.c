/* Applying the preprocessing: from parsed rows to tensors on the device. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/tables/pipeline.h"

float *wni_put_features(const wni_column *column, double value, bool fill, float *to)
{
    if (!column->category_count) {
        bool filled = fill && isnan(value);
        *to++ = filled ? 0 : (float)((value - column->offset) / column->scale) + 0.0f; /* not -0 */
        if (column->indicator)
            *to++ = filled;
        return to;
    }
    memset(to, 0, (size_t)column->category_count * sizeof *to);
    if (isnan(value))
        *to = NAN;
    else if (value >= 0)
        to[(size_t)value] = 1;
    return to + column->category_count;
}

/* The first category with each wni_category_key. */
static json_t *index_keys(wn_context *ctx, const wni_column *column)
{
    json_t *keys = json_object();
    wni_clean_text key;
    for (int64_t k = column->category_count; k-- && !ctx->status;)
        if (json_object_set_new_nocheck(keys, wni_category_key(column->categories[k], &key),
                                        json_integer(k)))
            wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for the categories");
    return keys;
}

/* wni_find_category for each of a column's texts, without its search through all categories. */
static void map_categories(wn_context *ctx, wni_binding *b)
{
    json_t *codes = b->from->codes, *code, *keys = NULL;
    if (!codes || !(b->categories = wni_calloc(ctx, json_object_size(codes), sizeof(int32_t))))
        return;
    b->gap_category = (int32_t)wni_exact_category(b->to, "");
    const char *text;
    json_object_foreach(codes, text, code)
    {
        int64_t category = wni_exact_category(b->to, text);
        wni_clean_text key;
        keys = keys || category >= 0 ? keys : index_keys(ctx, b->to);
        json_t *alike = category < 0 ? json_object_get(keys, wni_category_key(text, &key)) : NULL;
        b->categories[json_integer_value(code)] =
            (int32_t)(alike ? json_integer_value(alike) : category);
    }
    json_decref(keys);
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

static inline double value_of(wni_reading *r, wni_binding *b, const wni_walk *w, bool fill)
{
    double value = w->values[b->from->slot];
    for (int64_t k = 0; k < b->label_count; k++)
        if (b->labels[k] == value)
            return (double)k;
    if (!b->categories || isnan(value))
        return b->categories && fill ? b->gap_category : value;
    int32_t category = b->categories[(size_t)value];
    if (category < 0 && !b->reported) {
        b->reported = true;
        report_unknown(r, b, w);
    }
    return category;
}

void wni_encode(wni_reading *r, wn_tensor *inputs[2], wn_tensor *targets[2])
{
    wn_context *ctx = r->ctx;
    int64_t features = wni_preprocessing_inputs(r->p), outputs = r->count - r->p->inputs.count;
    bool classes = outputs && wni_preprocessing_classes(r->p);
    wni_expect_room(ctx, r->table.path, r->rows[0] + r->rows[1],
                    4.0 * (double)(features + outputs));
    for (int64_t i = 0; i < r->count && !ctx->status; i++)
        map_categories(ctx, &r->bindings[i]);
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
        bool fill = r->missing == WN_FILL_MISSING && !w.is_short;
        wni_binding *b = r->bindings, *end = b + r->count;
        for (float *to = wni_filler_next(&x[part], 1); b < end - outputs; b++)
            to = wni_put_features(b->to, value_of(r, b, &w, fill), fill, to);
        if (classes)
            *(int32_t *)wni_filler_next(&y[part], 1) = (int32_t)value_of(r, b, &w, fill);
        else
            for (float *to = wni_filler_next(&y[part], 1); b < end; b++)
                to = wni_put_features(b->to, value_of(r, b, &w, fill), fill, to);
    }
    for (int part = 0; part < 2; part++) {
        inputs[part] = wni_filler_close(&x[part]);
        targets[part] = wni_filler_close(&y[part]);
    }
}
