/* The columns and rows of a table that are of no use for training, and the notes that say so. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/tables/pipeline.h"

enum { MOST_CATEGORIES = 1000, FEW_TEXTS = 20 };

typedef struct {
    int64_t filled, steps; /* values, and those that are one more than the one before */
    double last;
} trace;

static bool is_named_as_row_number(const wni_table *table, const wni_table_column *column)
{
    static const char *const names[] = {"id", "index", "row", "no", "#", "column_0", "Unnamed: 0"};
    for (size_t i = 0; i < sizeof names / sizeof *names && table->header_line; i++)
        if (strcasecmp(column->name, names[i]) == 0)
            return true;
    return false;
}

/* As in "id", "user_id", "Order ID" and "PassengerId". */
static bool ends_in_id(const char *name)
{
    size_t length = strlen(name);
    const char *end = name + (length < 2 ? 0 : length - 2);
    return strcasecmp(end, "id") == 0 &&
           (end == name || strchr("_- .", end[-1]) || (*end == 'I' && end[-1] >= 'a'));
}

/* Says what is odd about a column, and returns whether it stays. */
static bool judge(wni_reading *r, const wni_binding *b, trace t)
{
    const wni_table *table = &r->table;
    const wni_table_column *column = b->from;
    char about[WNI_MESSAGE_BYTES / 2];
    snprintf(about, sizeof about, "%s: column %td (%.100s)", table->path, column - table->columns,
             column->name);
    int64_t texts = (int64_t)json_object_size(column->codes);
    bool unique = 2 * texts > t.filled && (texts > FEW_TEXTS || (texts == t.filled && texts > 4));
    bool counts_up = !texts && t.filled > 4 && t.steps == t.filled - 1;
    if (b->target && !t.filled)
        wni_fail(r->ctx, WN_ERROR_FORMAT, "%s is the target, and has no values", about);
    else if (b->target && unique && texts > FEW_TEXTS && !b->insisted)
        wni_fail(r->ctx, WN_ERROR_FORMAT,
                 "%s is the target, but its %" PRId64 " different values in %" PRId64
                 " rows do not look like classes; pick another with the target option, or list it "
                 "in the text option",
                 about, texts, t.filled);
    else if (b->target)
        return true;
    else if (!t.filled)
        wni_tell(r->ctx, "%s is empty, and is left out", about);
    else if ((unique || texts > MOST_CATEGORIES) && !b->insisted)
        wni_tell(r->ctx,
                 "%s is left out: with %" PRId64 " different texts in %" PRId64
                 " rows, it looks like an identifier; the text option keeps it",
                 about, texts, t.filled);
    else if (counts_up && is_named_as_row_number(table, column))
        wni_tell(r->ctx, "%s only numbers the rows, and is left out", about);
    else {
        if (counts_up || (!texts && ends_in_id(column->name)))
            wni_tell(r->ctx,
                     "%s looks like an identifier; if it is one, list it in the ignore option",
                     about);
        if (column->mixed && !b->insisted)
            wni_tell(r->ctx, "%s has words among its numbers, and is read as text", about);
        return true;
    }
    return false;
}

void wni_leave_out_columns(wni_reading *r)
{
    wni_table *table = &r->table;
    trace *traces = wni_calloc(r->ctx, (size_t)table->slots, sizeof *traces);
    if (!traces)
        return;
    for (wni_walk w = {0}; wni_table_next(table, &w);)
        for (int64_t k = 0; k < table->slots && !w.is_short; k++) {
            trace *t = &traces[k];
            t->steps += t->filled && w.values[k] == t->last + 1;
            t->filled += !isnan(w.values[k]);
            t->last = w.values[k];
        }
    int64_t kept = 0;
    for (int64_t i = 0; i < r->count; i++)
        if (judge(r, &r->bindings[i], traces[r->bindings[i].from->slot]))
            r->bindings[kept++] = r->bindings[i];
    r->count = kept;
    if (!kept || r->bindings->target)
        wni_fail(r->ctx, WN_ERROR_FORMAT, "%s has no column left for the inputs", table->path);
    free(traces);
}

/* Marks the rows that lack a value, and says where the gaps are. */
static void find_incomplete(wni_reading *r, bool dropping)
{
    wni_table *table = &r->table;
    int64_t *gaps = wni_calloc(r->ctx, (size_t)r->count, sizeof *gaps);
    int64_t worst = 0, first_line = 0, short_rows = 0;
    for (wni_walk w = {0}; gaps && wni_table_next(table, &w);) {
        bool missing = w.is_short;
        for (int64_t i = 0; i < r->count && !w.is_short; i++)
            if (isnan(w.values[r->bindings[i].from->slot])) {
                missing = true;
                worst = ++gaps[i] > gaps[worst] ? i : worst;
            }
        first_line = missing && !first_line ? w.line : first_line;
        short_rows += w.is_short;
        r->parts[w.row] = missing ? WNI_DROPPED : WNI_TRAINED_ON;
        r->rows[WNI_DROPPED] += missing;
    }
    if (first_line) {
        const wni_table_column *column = r->bindings[worst].from;
        char most[200];
        if (gaps[worst] > short_rows)
            snprintf(most, sizeof most, "%" PRId64 " in column %td (%.100s)", gaps[worst],
                     column - table->columns, column->name);
        else
            snprintf(most, sizeof most, "%" PRId64 " with too few cells", short_rows);
        if (r->rows[WNI_DROPPED] == table->rows && dropping)
            wni_fail(r->ctx, WN_ERROR_FORMAT, "%s: every row lacks a value (%s)", table->path,
                     most);
        wni_tell(r->ctx,
                 "%s: %" PRId64 " of %" PRId64
                 " rows lack a value and %s: %s; the first is on line "
                 "%" PRId64,
                 table->path, r->rows[WNI_DROPPED], table->rows,
                 dropping ? "are dropped" : "get no prediction", most, first_line);
    }
    free(gaps);
}

void wni_assign_parts(wni_reading *r, const wn_split_options *split)
{
    int64_t rows = r->table.rows;
    if (!(r->parts = wni_calloc(r->ctx, (size_t)rows, 1)))
        return;
    find_incomplete(r, split);
    if (!split) {
        memset(r->parts, WNI_TRAINED_ON, (size_t)rows);
        r->rows[WNI_TRAINED_ON] = rows;
        return;
    }
    uint8_t *parts = wni_choose_parts(r->ctx, rows - r->rows[WNI_DROPPED], split, r->rows);
    for (int64_t i = 0, next = 0; parts && i < rows; i++)
        if (r->parts[i] != WNI_DROPPED)
            r->parts[i] = parts[next++];
    free(parts);
}
