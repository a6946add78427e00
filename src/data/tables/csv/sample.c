/* The start of a file, split into cells, and what it tells of the separator. */
#include <stdlib.h>
#include <string.h>

#include "data/tables/csv/internal.h"

enum { TRIAL_CELLS = 4000, TRIAL_ROWS = 8, TRIAL_COLUMNS = 64, MOST_COLUMNS = 2000000 };

/* The capacity is the count, rounded up to a power of two. NULL if memory runs out. */
static void *grow(void *items, int64_t count, size_t size)
{
    void *grown = count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * size);
    if (!grown)
        free(items);
    return grown;
}

/* The most common count in the second half, which is clear of titles; the larger one in a tie. */
static int64_t usual_width(const wni_sample *sample)
{
    const wni_sample_row *rows = sample->rows;
    int64_t from = sample->row_count / 2, width = 0, best = 0;
    int64_t to = from + 200 < sample->row_count ? from + 200 : sample->row_count;
    from = from > 1 && to < 8 ? 1 : from;
    for (int64_t i = from; i < to; i++) {
        int64_t votes = 0;
        for (int64_t k = from; k < to; k++)
            votes += rows[k].count == rows[i].count;
        if (votes > best || (votes == best && rows[i].count > width)) {
            best = votes;
            width = rows[i].count;
        }
    }
    return width;
}

static bool split(wni_sample *sample, const wni_stream *stream, wni_cursor cursor,
                  int64_t most_cells)
{
    sample->cell_count = sample->row_count = 0;
    bool after_blank = false;
    while (cursor.at < cursor.end &&
           (sample->cell_count < most_cells || sample->row_count < TRIAL_ROWS)) {
        wni_sample_row row = {cursor.at, cursor.line, sample->cell_count, 0, 0, 0, after_blank};
        for (bool more = true; more;) {
            if (row.count == MOST_COLUMNS)
                return wni_io_fail(stream->error, WN_ERROR_FORMAT,
                                   "%s: line %lld has over %d cells; if '%c' does not separate "
                                   "them, set the separator option",
                                   stream->path, (long long)row.line, MOST_COLUMNS,
                                   cursor.separator);
            if (!(sample->cells = grow(sample->cells, sample->cell_count, sizeof(wni_cell))))
                return wni_io_fail_errno(stream->error, "read", stream->path);
            wni_cell *cell = &sample->cells[sample->cell_count++];
            more = wni_next_cell(&cursor, cell);
            row.count++;
            row.filled += cell->size > 0;
            row.reach = cell->size ? row.count : row.reach;
        }
        if (!stream->ended && sample->row_count && cursor.at > cursor.end)
            break; /* the rest of this row is still to be read */
        if ((after_blank = !row.filled))
            continue;
        if (!(sample->rows = grow(sample->rows, sample->row_count, sizeof row)))
            return wni_io_fail_errno(stream->error, "read", stream->path);
        sample->rows[sample->row_count++] = row;
    }
    sample->width = usual_width(sample);
    return true;
}

const char *wni_sample_text(const wni_sample *sample, int64_t row, int64_t column,
                            wni_clean_text *clean)
{
    const wni_sample_row *r = &sample->rows[row];
    return column < r->count ? wni_cell_text(sample->cells[r->first + column], clean) : "";
}

bool wni_sample_holds(const wni_sample *sample, int64_t row, const char *text)
{
    wni_clean_text clean;
    for (int64_t k = 0; text && k < sample->rows[row].count; k++)
        if (strcmp(wni_sample_text(sample, row, k, &clean), text) == 0)
            return true;
    return false;
}

/* A good separator gives rows of one width, of which the first holds the name that is known, and
 * the others numbers. */
static double merit(const wni_sample *sample, const char *known_name)
{
    bool named = false;
    double rows = 0, regular = 0, cells = 1e-9, numbers = 0;
    wni_clean_text clean;
    wni_value value;
    for (int64_t i = 0; i < sample->row_count; i++) {
        bool fits = sample->rows[i].count == sample->width;
        regular += fits;
        named |= fits && regular == 1 && wni_sample_holds(sample, i, known_name);
        rows += regular > 0 && sample->rows[i].count > 1; /* not titles and footnotes */
        for (int64_t k = 0; fits && k < sample->width && k < TRIAL_COLUMNS; k++) {
            const char *text = wni_sample_text(sample, i, k, &clean);
            bool number = wni_is_missing(sample->markers, text, true);
            for (int style = 0; style < WNI_STYLES && !number; style++)
                number = wni_read_value(text, style, &value);
            numbers += number;
            cells++;
        }
    }
    return sample->width > 1 ? named + regular / rows + 0.5 * numbers / cells : 0;
}

bool wni_sample_split(wni_sample *sample, const wni_stream *stream, wni_cursor *cursor,
                      const char *known_name)
{
    /* Commas also mark decimals, and spaces stand in any text, so these two need more evidence. */
    static const struct {
        char separator;
        double doubt;
    } candidates[] = {{'\t', 0}, {';', 0}, {'|', 0}, {',', 0.05}, {' ', 0.25}};
    if (!cursor->separator) {
        double best = 0;
        cursor->separator = ',';
        for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++) {
            wni_cursor trial = *cursor;
            trial.separator = candidates[i].separator;
            if (!split(sample, stream, trial, TRIAL_CELLS))
                return false;
            double score =
                merit(sample, trial.separator == ' ' ? NULL : known_name) - candidates[i].doubt;
            if (score > best) {
                best = score;
                cursor->separator = trial.separator;
            }
        }
    }
    return split(sample, stream, *cursor, INT64_MAX);
}
