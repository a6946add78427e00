/* The columns and rows of a table that are of no use for training, and the notes that say so. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/folds.h"
#include "data/tables/pipeline.h"
#include "runtime/compare.h"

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

/* Whether a column holds whole numbers that never repeat. Past 2^24 a few may, by rounding. */
static bool never_repeats(wni_reading *r, const wni_table_column *column)
{
    double *values = wni_calloc(r->ctx, (size_t)r->table.rows, sizeof *values);
    if (!values)
        return false;
    int64_t count = 0, repeats = 0, fractions = 0;
    for (wni_walk w = {0}; wni_table_next(&r->table, &w);)
        if (!isnan(w.values[column->slot]))
            values[count++] = w.values[column->slot];
    qsort(values, (size_t)count, sizeof *values, wni_compare_doubles);
    for (int64_t i = 1; i < count; i++) {
        repeats += values[i] == values[i - 1];
        fractions += values[i] != floor(values[i]);
    }
    bool rounded = values[count - 1] - values[0] > 0x1p24;
    free(values);
    return !fractions && repeats <= (rounded ? count / 50 : 0);
}

static bool holds_fraction(const char *text)
{
    for (const char *c = text; (c = strpbrk(c, ".,")); c++)
        if (c > text && wni_is_digit(c[-1]) && wni_is_digit(c[1]))
            return true;
    return false;
}

/* If most of a column's texts hold a number with a fraction, as "USD 1.50" does, the first of those
 * in sorted order. Else NULL. */
static const char *unread_number(const wni_table_column *column)
{
    const char *text, *first = NULL;
    size_t count = 0;
    json_t *code;
    json_object_foreach(column->codes, text, code)
    {
        if (holds_fraction(text) && (!count++ || strcmp(text, first) < 0))
            first = text;
    }
    return 2 * count > json_object_size(column->codes) ? first : NULL;
}

/* Says what is odd about a column, and returns whether it stays. */
static bool judge(wni_reading *r, wni_binding *b, trace t)
{
    const wni_table *table = &r->table;
    const wni_table_column *column = b->from;
    char about[WNI_MESSAGE_BYTES / 2];
    snprintf(about, sizeof about, "%s: column %td (%.100s)", table->path, column - table->columns,
             column->name);
    int64_t texts = (int64_t)json_object_size(column->codes);
    bool unique = 2 * texts > t.filled && (texts > FEW_TEXTS || (texts == t.filled && texts > 4));
    bool counts_up = !texts && t.filled > 4 && t.steps == t.filled - 1;
    const char *number = b->target || b->insisted || column->coded ? NULL : unread_number(column);
    if (number)
        wni_tell(r->ctx,
                 "%s has cells like \"%.100s\", which count as text; if they are numbers, save "
                 "them as plain ones",
                 about, number);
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
        bool named = !texts && ends_in_id(column->name);
        if ((b->muted = named && t.filled > 4 && never_repeats(r, column)))
            wni_tell(r->ctx, "%s is named like an identifier and never repeats, so it reads as 0",
                     about);
        else if (counts_up || named)
            wni_tell(r->ctx,
                     "%s looks like an identifier; if it is one, list it in the ignore option",
                     about);
        if (column->coded && !b->insisted)
            wni_tell(r->ctx,
                     "%s repeats a few codes, like numbers that end in %s, and is read as text",
                     about, column->unit);
        else if (column->mixed && !b->insisted)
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

/* The rows that lack a value in some columns. */
typedef struct {
    int64_t rows, first_line;
    char where[200]; /* most of the gaps are: "7 in column 2 (age)" */
} gaps;

/* Looks at the bindings from `first` to `end`, in the rows not yet marked, and may mark those it
 * finds. */
static gaps find_gaps(wni_reading *r, int64_t first, int64_t end, bool marking)
{
    wni_table *table = &r->table;
    gaps found = {0};
    int64_t *counts = wni_calloc(r->ctx, (size_t)r->count, sizeof *counts);
    int64_t worst = 0, short_rows = 0;
    for (wni_walk w = {0}; counts && wni_table_next(table, &w);) {
        if (r->parts[w.row] == WNI_DROPPED)
            continue;
        bool missing = w.is_short;
        for (int64_t i = first; i < end && !w.is_short; i++)
            if (isnan(w.values[r->bindings[i].from->slot])) {
                missing = true;
                worst = ++counts[i] > counts[worst] ? i : worst;
            }
        found.first_line = missing && !found.rows ? w.line : found.first_line;
        found.rows += missing;
        short_rows += w.is_short;
        r->parts[w.row] = missing && marking ? WNI_DROPPED : WNI_TRAINED_ON;
    }
    const wni_table_column *column = r->bindings[worst].from;
    if (counts && counts[worst] > short_rows)
        snprintf(found.where, sizeof found.where, "%" PRId64 " in column %td (%.100s)",
                 counts[worst], column - table->columns, column->name);
    else
        snprintf(found.where, sizeof found.where, "%" PRId64 " with too few cells", short_rows);
    free(counts);
    return found;
}

static void tell_gaps(wni_reading *r, gaps g, const char *fate, const char *cure)
{
    if (g.rows)
        wni_tell(r->ctx,
                 "%s: %" PRId64 " of %" PRId64
                 " rows lack a value and %s: %s; the first is on line "
                 "%" PRId64 "%s",
                 r->table.path, g.rows, r->table.rows, fate, g.where, g.first_line, cure);
}

/* Settles whether gaps are filled, and marks the rows that cannot be used. No filling helps a row
 * without its target, or one so short that its cells may be in the wrong columns. */
static void mark_incomplete(wni_reading *r, bool predicting)
{
    int64_t rows = r->table.rows, inputs = r->count;
    while (r->bindings[inputs - 1].target)
        inputs--;
    gaps all = find_gaps(r, 0, r->count, false);
    gaps beyond_help = all.rows ? find_gaps(r, inputs, r->count, true) : all;
    int64_t fillable = all.rows - beyond_help.rows;
    bool forced = !r->missing && !r->p && 2 * fillable > rows - beyond_help.rows;
    if (!r->missing)
        r->missing = forced || (r->p && r->p->fills) ? WN_FILL_MISSING : WN_DROP_MISSING;
    bool fills = r->missing == WN_FILL_MISSING;
    gaps in_inputs = fillable ? find_gaps(r, 0, inputs, !fills) : (gaps){0};
    gaps lost = fills ? beyond_help : all;
    r->rows[WNI_DROPPED] = lost.rows;
    const char *cure =
        fillable && !fills ? "; with the missing option set to fill, the gaps are filled" : "";
    if (lost.rows == rows && !predicting)
        wni_fail(r->ctx, WN_ERROR_FORMAT, "%s: every row lacks a value (%s)%s", r->table.path,
                 lost.where, cure);
    tell_gaps(r, lost, predicting ? "get no prediction" : "are dropped", cure);
    if (fills)
        tell_gaps(r, in_inputs,
                  forced ? "are filled, since dropping them would lose over half" : "are filled",
                  "");
}

/* Holds out one stratified fold of the rows that are in use. */
static void hold_out_fold(wni_reading *r, int folds, int fold)
{
    const wni_table_column *target = r->bindings[r->count - 1].from;
    int64_t rows = 0;
    /* Threads hand out codes in any order, so a text is known by the row where it first stands. */
    double *firsts = wni_calloc(r->ctx, json_object_size(target->codes), sizeof *firsts);
    double *strata = wni_calloc(r->ctx, (size_t)r->table.rows, sizeof *strata);
    for (wni_walk w = {0}; firsts && strata && wni_table_next(&r->table, &w);) {
        double value = w.values[target->slot];
        if (r->parts[w.row] == WNI_DROPPED)
            continue;
        if (target->codes && firsts[(size_t)value] == 0)
            firsts[(size_t)value] = (double)w.row + 1;
        strata[rows++] = target->codes ? firsts[(size_t)value] : value;
    }
    int32_t *dealt = wni_deal_folds(r->ctx, strata, rows, folds, r->ctx->options.seed);
    for (int64_t i = 0, next = 0; dealt && i < r->table.rows; i++)
        if (r->parts[i] != WNI_DROPPED)
            r->rows[r->parts[i] = dealt[next++] == fold ? WNI_HELD_OUT : WNI_TRAINED_ON]++;
    free(dealt);
    free(strata);
    free(firsts);
}

void wni_assign_parts(wni_reading *r, const wn_table_options *o)
{
    int64_t rows = r->table.rows;
    if (!(r->parts = wni_calloc(r->ctx, (size_t)rows, 1)))
        return;
    mark_incomplete(r, !o);
    if (!o) {
        memset(r->parts, WNI_TRAINED_ON, (size_t)rows);
        r->rows[WNI_TRAINED_ON] = rows;
    } else if (o->folds) {
        hold_out_fold(r, o->folds, o->fold);
    } else {
        uint8_t *parts = wni_choose_parts(r->ctx, rows - r->rows[WNI_DROPPED], &o->split, r->rows);
        for (int64_t i = 0, next = 0; parts && i < rows; i++)
            if (r->parts[i] != WNI_DROPPED)
                r->parts[i] = parts[next++];
        free(parts);
    }
}
