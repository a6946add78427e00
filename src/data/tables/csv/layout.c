/* Opening a table: where its header and its data begin, and what its columns are called. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "data/tables/csv/internal.h"

enum { NONE = -1, MOST_TITLE_ROWS = 200 };

typedef struct {
    wni_table *table;
    wni_sample sample;
    bool *numeric; /* the columns that hold numbers, further down */
    int64_t numeric_count;
    const char *known_name;
    wni_cursor start; /* of the sample */
} layout;

/* What a row holds in those columns. */
typedef struct {
    int64_t numbers, words;
    bool counts_up; /* the numbers rise by one, from `first` */
    double first;
} content;

static content content_of(const layout *l, int64_t row)
{
    content c = {.counts_up = true};
    wni_clean_text clean;
    for (int64_t k = 0; k < l->sample.width; k++) {
        const char *text = wni_sample_text(&l->sample, row, k, &clean);
        if (!l->numeric[k] || wni_is_missing(l->table->markers, text, true))
            continue;
        const wni_table_column *column = &l->table->columns[k];
        wni_value value;
        bool number = false; /* a date above numbers is a name */
        for (int style = 0;
             style < (wni_holds_dates(column) ? WNI_STYLES : WNI_DAY_FIRST) && !number; style++)
            number = wni_read_value(text, style, &value) && wni_is_in_unit(&value, column->unit);
        c.first = c.numbers ? c.first : value.number;
        c.counts_up &= !number || value.number == c.first + (double)c.numbers;
        c.numbers += number;
        c.words += !number;
    }
    return c;
}

static bool is_labels(const layout *l, int64_t row)
{
    content c = content_of(l, row);
    return c.words && c.words >= c.numbers;
}

static bool is_full(const layout *l, int64_t row)
{
    const wni_sample_row *r = &l->sample.rows[row];
    return r->count >= l->sample.width && *r->at != '#';
}

static bool is_clearly_data(const layout *l, int64_t row)
{
    content c = content_of(l, row);
    return is_full(l, row) && c.numbers > c.words && 2 * c.numbers >= l->numeric_count &&
           2 * l->sample.rows[row].filled >= l->sample.width;
}

/* Names such as 0, 1, 2, which pandas writes, or 2019, 2020. */
static bool is_numbered(const layout *l, int64_t row)
{
    content c = content_of(l, row);
    if (!c.counts_up || c.numbers < 2 || row + 1 >= l->sample.row_count ||
        content_of(l, row + 1).counts_up)
        return false;
    bool index_column = !l->sample.cells[l->sample.rows[row].first].size;
    return c.words || (c.first >= 1800 && c.first <= 2200) ||
           (c.first == 0 && (c.numbers > 2 || index_column));
}

static bool recurs_below(const layout *l, int64_t row)
{
    wni_clean_text top, below;
    for (int64_t k = 0; k < l->sample.width; k++) {
        const char *text = wni_sample_text(&l->sample, row, k, &top);
        for (int64_t i = row + 1; *text && i < l->sample.row_count; i++)
            if (strcmp(text, wni_sample_text(&l->sample, i, k, &below)) == 0)
                return true;
    }
    return false;
}

/* How many names a row could give: a group's name that is repeated counts once. */
static int64_t name_count(const layout *l, int64_t row)
{
    const wni_sample_row *r = &l->sample.rows[row];
    const wni_cell *cells = &l->sample.cells[r->first];
    int64_t count = r->filled, comment = *r->at == '#' && cells->size == 1;
    for (int64_t k = 1; k < r->count; k++)
        count -= cells[k].size && cells[k].size == cells[k - 1].size &&
                 memcmp(cells[k].at, cells[k - 1].at, cells[k].size) == 0;
    /* Spaces split titles too, so only a row of the right width can be the header. */
    bool misfit = r->count - comment != l->sample.width && !cells->quoted;
    if ((l->table->separator == ' ' && misfit && r->count > 1) ||
        (*r->at == '#' && r->count < l->sample.width))
        return 0;
    bool title = r->reach == 1 && l->sample.width > 1 + (r->count > 1);
    return title ? 0 : count < l->sample.width ? count : l->sample.width;
}

/* Of the rows above the first one that is clearly data, the one with the most names. */
static int64_t find_header(const layout *l, wn_header wanted)
{
    int64_t best = NONE, most = 0, row = 0;
    for (; row < l->sample.row_count && row < MOST_TITLE_ROWS; row++) {
        if (wni_sample_holds(&l->sample, row, l->known_name))
            return row;
        if (l->numeric_count ? is_clearly_data(l, row) : most == l->sample.width)
            break;
        int64_t names = name_count(l, row);
        /* Units follow the names directly; a title stands apart, or is a comment. */
        bool apart = best != NONE && (l->sample.rows[row].after_blank || !is_full(l, best));
        if ((!l->numeric_count || is_labels(l, row)) && names && names + apart > most) {
            best = row;
            most = names;
        }
        if (!l->numeric_count && 2 * most > l->sample.width)
            break;
    }
    if (best == NONE)
        return row < l->sample.row_count && (wanted == WN_HEADER || is_numbered(l, row)) ? row
                                                                                         : NONE;
    return l->numeric_count || wanted == WN_HEADER || !recurs_below(l, best) ? best : NONE;
}

static int64_t find_data(const layout *l, int64_t header)
{
    int64_t row = header + 1;
    if (header == NONE)
        while (row < l->sample.row_count &&
               (!is_full(l, row) || (l->sample.rows[row].reach == 1 && l->sample.width > 2)))
            row++;
    /* Rows of units or descriptions, and the rule under a Markdown table's header. */
    for (; header != NONE && row < l->sample.row_count && row <= header + 3; row++)
        if (!is_labels(l, row) || content_of(l, row).numbers)
            break;
    return row;
}

/* Columns get their names from the header's cells, from cell `shift` on. */
static bool name_columns(const layout *l, int64_t header, int64_t shift)
{
    json_t *taken = json_object();
    bool good = taken;
    for (int64_t k = 0; good && k < l->table->column_count; k++) {
        wni_clean_text clean;
        bool named = header != NONE && k + shift >= 0;
        const char *text = named ? wni_sample_text(&l->sample, header, k + shift, &clean) : "";
        text += k == 0 && strncmp(text, "# ", 2) == 0 ? 2 : 0; /* as NumPy writes it */
        size_t size = strlen(text) + 64;
        char *name = l->table->columns[k].name = malloc(size);
        if (!(good = name))
            break;
        snprintf(name, size, "%s", *text ? text : "column");
        for (bool clash = !*text; clash || json_object_get(taken, name); clash = false) {
            size_t length = strlen(name);
            if (snprintf(name + length, size - length, "_%" PRId64, k) >= (int)(size - length))
                break;
        }
        good = json_object_set_new(taken, name, json_null()) == 0;
    }
    json_decref(taken);
    return good;
}

/* A column that leaves a pair of styles open follows the option, or else the file's other columns.
 */
static void settle_styles(wni_table *table, unsigned pair, unsigned chosen)
{
    unsigned seen = 0;
    for (int64_t k = 0; k < table->column_count; k++)
        if (table->columns[k].kind == WNI_NUMBERS && table->columns[k].styles != pair)
            seen |= table->columns[k].styles & pair;
    for (int64_t k = 0; k < table->column_count; k++) {
        unsigned *styles = &table->columns[k].styles;
        if (chosen && *styles & pair)
            *styles = chosen;
        else if (seen && *styles == pair)
            *styles = seen;
    }
}

static bool set_columns(layout *l, int64_t header, int64_t data)
{
    wni_table *table = l->table;
    wni_sample *sample = &l->sample;
    int64_t shift = 0, count = table->least_cells = sample->width;
    if (header != NONE) {
        const wni_sample_row *names = &sample->rows[header];
        const wni_cell *first = &sample->cells[names->first];
        if (table->separator == ' ' && first->size == 1 && *first->at == '#')
            shift = names->count > count;
        else if (first->quoted && names->count == count - 1 && sample->rows[data].reach == count)
            shift = -1; /* R gives its column of row names no name */
        if (names->count - shift < sample->rows[data].reach)
            return wni_io_fail(table->stream->error, WN_ERROR_FORMAT,
                               "%s: line %" PRId64 " has %" PRId64 " names, and line %" PRId64
                               " has %" PRId64 " cells; see the separator and skip_lines options",
                               table->path, names->line, names->count, sample->rows[data].line,
                               sample->rows[data].reach);
        count = names->reach - shift > count ? names->reach - shift : count;
    }
    free(table->columns);
    if (!(table->columns = calloc((size_t)count, sizeof *table->columns)))
        return wni_io_fail_errno(table->stream->error, "read", table->path);
    table->column_count = count;
    for (int64_t k = 0; k < count; k++)
        wni_sample_classify(sample, data, k, &table->columns[k]);
    return name_columns(l, header, shift) ||
           wni_io_fail_errno(table->stream->error, "read", table->path);
}

/* Where a row of the sample starts, or with `blanks` the blank rows that come just before it. */
static wni_cursor start_of(const layout *l, int64_t row, bool blanks)
{
    wni_cursor cursor = l->start;
    if (row < blanks)
        return cursor;
    cursor.at = l->sample.rows[row - blanks].at;
    cursor.line = l->sample.rows[row - blanks].line;
    for (wni_cell cell; blanks && wni_next_cell(&cursor, &cell);)
        continue;
    return cursor;
}

static bool find_layout(layout *l, wn_header wanted)
{
    wni_table *table = l->table;
    const wni_sample *sample = &l->sample;
    wni_io_error *error = table->stream->error;
    table->columns = calloc((size_t)sample->width + 1, sizeof *table->columns);
    l->numeric = calloc((size_t)sample->width + 1, sizeof *l->numeric);
    if (!table->columns || !l->numeric)
        return wni_io_fail_errno(error, "read", table->path);
    int64_t from =
        sample->row_count / 2 < MOST_TITLE_ROWS ? sample->row_count / 2 : MOST_TITLE_ROWS;
    wni_sample part = *sample;
    part.row_count = sample->row_count < 4 * from ? sample->row_count : 4 * from + !from;
    for (int64_t k = 0; k < sample->width; k++) {
        wni_sample_classify(&part, from, k, &table->columns[k]);
        l->numeric[k] = !table->columns[k].blank && table->columns[k].kind == WNI_NUMBERS;
        l->numeric_count += l->numeric[k];
    }
    int64_t header = wanted == WN_NO_HEADER ? NONE : find_header(l, wanted);
    int64_t data = find_data(l, header);
    if (data >= sample->row_count)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s has no rows of data", table->path);
    table->header_line = header == NONE ? 0 : sample->rows[header].line;
    wni_cursor first = start_of(l, data, table->predicting);
    table->data_line = first.line;
    table->skipped_line = (header == 0) < data ? sample->rows[header == 0].line : 0;
    if (!set_columns(l, header, data))
        return false;
    wni_stream_skip(table->stream, (size_t)(first.at - table->stream->held.data));
    return true;
}

static void skip_line(wni_cursor *cursor)
{
    while (!wni_ends_line(*cursor->at))
        cursor->at++;
    wni_end_cell(cursor);
}

static bool format_is_valid(const wn_table_format *f)
{
    return (!f->decimal || f->decimal == '.' || f->decimal == ',') && f->skip_lines >= 0 &&
           (!f->separator || strchr("\t ,;|:~^!&*/=@#\x1f\x01", f->separator)) &&
           (unsigned)f->dates <= WN_MONTH_FIRST && (unsigned)f->header <= WN_NO_HEADER &&
           (unsigned)f->missing <= WN_FILL_MISSING;
}

bool wni_table_open(wni_table *table, const char *path, const wn_table_format *format,
                    const wni_markers *markers, const char *known_name, bool predicting,
                    wni_io_error *error)
{
    *table = (wni_table){.path = path, .markers = markers, .predicting = predicting};
    if (!format_is_valid(format))
        return wni_io_fail(error, WN_ERROR_ARGUMENT,
                           "the table format is not valid: the decimal mark is a point or a comma, "
                           "and the separator is a tab, a space or one of ,;|:~^!&*/=@#");
    wni_stream *stream = table->stream = malloc(sizeof *stream);
    if (!stream)
        return wni_io_fail_errno(error, "read", path);
    if (!wni_stream_open(stream, path, format->encoding, error))
        return false;
    wni_cursor cursor = {stream->held.data, stream->held.data + stream->held.size,
                         format->separator, 1, false};
    while (cursor.line <= format->skip_lines && cursor.at < cursor.end)
        skip_line(&cursor);
    const char *top = cursor.at, *other = format->separator ? NULL : wni_other_format(top);
    if (other)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s is in %s format, which is not read; convert it to CSV", path, other);
    if (top < cursor.end && strncmp(top, "sep=", 4) == 0 && strchr("\t,;|", top[4]) && top[4]) {
        skip_line(&cursor); /* Excel's hint */
        cursor.separator = (char)(format->separator ? format->separator : top[4]);
    }
    size_t length = known_name ? strlen(known_name) : 0;
    if (length && top < cursor.end && !strncmp(top, known_name, length) &&
        wni_ends_line(top[length]) && !cursor.separator)
        cursor.separator = ';'; /* one column, whose commas and spaces separate nothing */

    layout l = {.table = table, .sample.markers = markers, .known_name = known_name};
    if (wni_sample_split(&l.sample, stream, &cursor, known_name)) {
        l.start = cursor;
        table->separator = cursor.separator;
        find_layout(&l, format->header);
    }
    free(l.sample.cells);
    free(l.sample.rows);
    free(l.numeric);
    unsigned mark = format->decimal == ',' ? WNI_COMMA : WNI_POINT;
    unsigned order = format->dates == WN_DAY_FIRST ? WNI_DAY_FIRST : WNI_MONTH_FIRST;
    settle_styles(table, WNI_NUMBER_STYLES, format->decimal ? 1u << mark : 0);
    settle_styles(table, WNI_DATE_STYLES, format->dates ? 1u << order : 0);
    return !error->status;
}

void wni_table_close(wni_table *table)
{
    for (int64_t k = 0; k < table->column_count; k++) {
        free(table->columns[k].name);
        json_decref(table->columns[k].codes);
    }
    for (int64_t i = 0; i < table->page_count; i++)
        wni_table_page_free(&table->pages[i]);
    if (table->stream)
        wni_stream_close(table->stream);
    free(table->stream);
    free(table->columns);
    free(table->pages);
    free(table->values);
}
