/* Whether a column holds numbers, dates or text, by its cells in the sample; and reading a later
 * cell as one of those. */
#include <math.h>
#include <string.h>

#include "data/tables/csv/internal.h"

enum { MOST_CODES = 20 };

typedef struct {
    int64_t cells;            /* that are not missing */
    int64_t fits[WNI_STYLES]; /* how many of them each style reads, with the column's unit */
    int64_t lead;             /* of the column's unit over all others, in a majority vote */
    bool fractions, other_unit, glued, doubtful;
} census;

static void count_cell(census *c, const char *text, wni_table_column *column, bool voting)
{
    wni_value v;
    bool number = false;
    c->cells++;
    for (int style = 0; style < WNI_STYLES && (style < WNI_DAY_FIRST || !number); style++) {
        if (!wni_read_value(text, style, &v))
            continue;
        bool votes = !number && (*v.unit || v.number != 0);
        if (voting && votes && !c->lead)
            memcpy(column->unit, v.unit, sizeof v.unit);
        bool same = wni_is_in_unit(&v, column->unit);
        c->lead += !votes ? 0 : same ? 1 : -1;
        c->other_unit |= !same;
        c->fits[style] += same;
        number = style < WNI_DAY_FIRST;
        c->fractions |= !number || v.number != floor(v.number);
        c->glued |= same && v.glued;
        c->doubtful |= v.doubtful;
        column->short_years |= v.short_year;
    }
}

/* A cell's text, or NULL if it is missing or its row is short. */
static const char *text_at(const wni_sample *sample, int64_t row, int64_t index,
                           wni_clean_text *clean)
{
    const char *text = wni_sample_text(sample, row, index, clean);
    bool whole = sample->rows[row].count >= sample->width;
    return whole && !wni_is_missing(sample->markers, text, true) ? text : NULL;
}

static census count_column(const wni_sample *sample, int64_t from, int64_t index,
                           wni_table_column *column, bool voting)
{
    census c = {0};
    wni_clean_text clean;
    for (int64_t i = from; i < sample->row_count; i++) {
        const char *text = text_at(sample, i, index, &clean);
        if (text)
            count_cell(&c, text, column, voting);
    }
    return c;
}

/* Whether a column's `cells` are a few texts, which come twice or more on average. */
static bool repeats(const wni_sample *sample, int64_t from, int64_t index, int64_t cells)
{
    char seen[MOST_CODES][32];
    int64_t count = 0;
    wni_clean_text clean;
    for (int64_t i = from; i < sample->row_count; i++) {
        const char *text = text_at(sample, i, index, &clean);
        int64_t k = 0;
        while (text && k < count && strncmp(seen[k], text, sizeof *seen - 1) != 0)
            k++;
        if (k == MOST_CODES)
            return false;
        if (text && k == count)
            snprintf(seen[count++], sizeof *seen, "%.31s", text);
    }
    return 2 * count <= cells;
}

void wni_sample_classify(const wni_sample *sample, int64_t from, int64_t index,
                         wni_table_column *column)
{
    *column = (wni_table_column){0};
    census c = count_column(sample, from, index, column, true);
    if (c.other_unit)
        c = count_column(sample, from, index, column, false);
    int64_t best = 0;
    for (int style = 0; style < WNI_STYLES; style++)
        best = c.fits[style] > best ? c.fits[style] : best;
    for (int style = 0; style < WNI_STYLES; style++)
        column->styles |= (unsigned)(c.fits[style] == best) << style;
    if (column->styles & WNI_NUMBER_STYLES)
        column->styles &= WNI_NUMBER_STYLES;
    /* A few words among numbers are mistakes, which loading reports. Many among whole numbers are
     * codes, such as 2, 3, 4, 5more. */
    int64_t words = c.cells - best;
    column->mixed = words <= best && words > 2 && 8 * words > c.cells && !c.fractions;
    bool no_dates = words && c.doubtful && wni_holds_dates(column);
    column->kind = words > best || column->mixed || no_dates ? WNI_TEXT : WNI_NUMBERS;
    column->blank = !c.cells;
    /* 10T, 13T and 21T are names, and so are 1st, 1st and 2nd; but 5kg and 10kg are amounts. */
    bool capital = *column->unit >= 'A' && *column->unit <= 'Z';
    column->coded =
        c.glued && (words || (capital && !c.fractions)) && repeats(sample, from, index, c.cells);
}

static bool refuse(wni_reason *why, const char *text, const char *cure)
{
    snprintf(why->text, sizeof why->text, "%s%s", text, cure);
    return false;
}

bool wni_read_as_column(const wni_table *table, const wni_table_column *column, const char *text,
                        double *number, wni_reason *why)
{
    bool dates = wni_holds_dates(column), found = false;
    wni_value v, other = {0};
    for (int style = 0; style < WNI_STYLES; style++) {
        if (!(column->styles >> style & 1) || !wni_read_value(text, style, &v))
            continue;
        if (!wni_is_in_unit(&v, column->unit)) {
            other = v;
            continue;
        }
        if (found && v.number != *number && column->preferred != 1u << style)
            return refuse(why,
                          dates ? "may have the day or the month first"
                                : "may have a decimal or a thousands mark",
                          dates ? "; set the dates option" : "; set the decimal option");
        found = true;
        *number = v.number;
        if (column->preferred == 1u << style ||
            (strchr(text, '.') && wni_prefers_point(table, column)))
            break;
    }
    if (found)
        return fabs(*number) <= WNI_LARGEST || refuse(why, "is too large for float32", "");
    const char *cure = table->predicting ? ""
                       : dates           ? "; correct it or ignore the column"
                               : "; correct it, ignore the column or list it in the text option";
    if (!*other.unit || !*column->unit)
        return refuse(why,
                      dates ? "is not a date like the column's others"
                            : "is not a number like the column's others",
                      cure);
    snprintf(why->text, sizeof why->text,
             "is not a number like the column's others: it is in %s and they are in %s, and units "
             "are never converted%s",
             other.unit, column->unit, cure);
    return false;
}
