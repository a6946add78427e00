/* Reading all rows. Each thread takes the next chunk of text in turn, parses it into doubles of its
 * own, and packs them into a page, so the file is never in memory as a whole. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "data/tables/csv/internal.h"
#include "runtime/parallel.h"
#include "runtime/quota.h"

enum { MOST_THREADS = 16 };         /* one reads at a time, which keeps no more busy */
enum { MOST_CATEGORIES = 1 << 24 }; /* a float holds their codes exactly */
enum { MOST_BLANK_BYTES = 1 << 26 };

typedef struct {
    wni_table *table;
    pthread_mutex_t lock; /* over the text, the list of pages, the codes and the fields below */
    int64_t total_line;   /* within the last page */
    int64_t failed_page;  /* the first that failed, or -1 */
    int64_t failed_line;
    wni_io_error failure;
    size_t page_bytes, most_page_bytes, blank_bytes; /* the last: of chunks without a row */
} shared;

typedef struct {
    const wni_table *table;
    wni_chunk chunk;
    wni_cursor cursor;
    int64_t row_line; /* lines count from the chunk's start, from 0 */
    int64_t rows, capacity;
    double *values; /* [capacity, slots] */
    int32_t *lines;
    json_t **codes; /* by slot: the categories of this chunk */
    wni_chunk kept; /* for the page */
    wni_io_error error;
} parser;

static bool out_of_memory(parser *p)
{
    return wni_io_fail(&p->error, WN_ERROR_MEMORY, ": out of host memory");
}

static bool bad_cell(parser *p, const wni_table_column *column, const char *text, const char *why)
{
    return wni_io_fail(&p->error, WN_ERROR_FORMAT, ", column %td (%.100s): \"%.100s\" %s",
                       column - p->table->columns, column->name, text, why);
}

/* The code of a category, which is added if it is new. -1 if memory runs out. */
static json_int_t code_of(json_t *codes, const char *text)
{
    json_t *known = json_object_get(codes, text);
    json_int_t code = known ? json_integer_value(known) : (json_int_t)json_object_size(codes);
    return known || json_object_set_new_nocheck(codes, text, json_integer(code)) == 0 ? code : -1;
}

static bool read_cell(parser *p, const wni_table_column *column, wni_cell cell, double *value)
{
    wni_clean_text clean;
    const char *text = wni_cell_text(cell, &clean);
    *value = NAN;
    if (wni_is_missing(p->table->markers, text, column->kind == WNI_NUMBERS))
        return true;
    wni_reason why;
    if (column->kind == WNI_NUMBERS)
        return wni_read_as_column(p->table, column, text, value, &why) ||
               bad_cell(p, column, text, why.text);
    *value = (double)code_of(p->codes[column->slot], text);
    return *value >= 0 || out_of_memory(p);
}

/* Nearly every cell of a large file is a plain number, which is read where it stands. */
static bool read_plain(parser *p, const wni_table_column *column, double *value, bool *more)
{
    char separator = p->cursor.separator;
    if (column->kind != WNI_NUMBERS || *column->unit || wni_holds_dates(column))
        return false;
    const char *at = p->cursor.at;
    while (*at == ' ')
        at++;
    bool quoted = *at == '"',
         comma = column->styles == 1 << WNI_COMMA && (quoted || separator != ',');
    /* Where the decimal mark is open, a quote stands in for it, so only whole numbers pass. */
    char mark = (char)(comma ? ',' : wni_prefers_point(p->table, column) ? '.' : '"');
    const char *end = wni_plain_number(at + quoted, mark, value);
    if (!end || (quoted && *end++ != '"') || fabs(*value) > WNI_LARGEST)
        return false;
    if (*end != separator && !wni_ends_line(*end))
        return false;
    p->cursor.at = end + (*end == separator && separator != ' ');
    *more = p->cursor.at > end || wni_end_cell(&p->cursor);
    return true;
}

static bool add_row(parser *p)
{
    if (p->rows < p->capacity)
        return true;
    size_t capacity = (size_t)(p->capacity = 2 * p->capacity + 1);
    double *values = realloc(p->values, capacity * (size_t)p->table->slots * sizeof *values);
    int32_t *lines = realloc(p->lines, capacity * sizeof *lines);
    p->values = values ? values : p->values;
    p->lines = lines ? lines : p->lines;
    return (values && lines) || out_of_memory(p);
}

/* Splits the row at the cursor once more, to copy the cells of the kept columns. */
static void keep_cells(parser *p, wni_cursor cursor)
{
    wni_chunk *kept = &p->kept;
    bool more = true;
    for (int64_t k = 0; k < p->table->column_count; k++) {
        wni_cell cell = {"", 0, false};
        more = more && wni_next_cell(&cursor, &cell);
        if (!p->table->columns[k].kept)
            continue;
        size_t size = strnlen(cell.at, cell.size);
        while (!cell.quoted && size && (uint8_t)cell.at[size - 1] <= ' ')
            size--;
        if (!wni_chunk_reserve(kept, kept->size + size)) {
            out_of_memory(p);
            return;
        }
        char *to = kept->data + kept->size;
        memcpy(to, cell.at, size);
        size = cell.quoted ? wni_unquote(to, size, to) : size;
        to[size] = '\0';
        kept->size += size + 1;
    }
}

static bool parse_row(parser *p)
{
    const wni_table *table = p->table;
    if (!add_row(p))
        return false;
    double *row = p->values + p->rows * table->slots, unused;
    int64_t count = 0, reach = 0;
    bool quoted = *p->cursor.at == '"';
    wni_cursor start = p->cursor;
    p->row_line = p->cursor.line;
    for (bool more = true; more; count++) {
        bool wanted = count < table->column_count && table->columns[count].kind != WNI_SKIPPED;
        const wni_table_column *column = table->columns + (wanted ? count : 0);
        double *value = wanted ? &row[column->slot] : &unused;
        wni_cell cell = {.size = 1};
        if (!wanted || !read_plain(p, column, value, &more)) {
            more = wni_next_cell(&p->cursor, &cell);
            if (p->cursor.open_quote) {
                p->error.status = WN_OK;
                return wni_io_fail(&p->error, WN_ERROR_FORMAT,
                                   ", column %" PRId64 ": a quote is never closed", count);
            }
            if (wanted)
                read_cell(p, column, cell, value);
        }
        if (column->kind == WNI_NUMBERS && wanted && wni_is_missing_number(table->markers, *value))
            *value = NAN;
        reach = cell.size ? count + 1 : reach;
    }
    bool is_short = count < table->least_cells;
    if ((is_short || reach > table->column_count) && p->error.status == WN_ERROR_FORMAT)
        p->error.status = WN_OK; /* its cells are not in their columns */
    if (reach > table->column_count)
        wni_io_fail(&p->error, WN_ERROR_FORMAT,
                    " has %" PRId64 " cells, and the table has %" PRId64
                    " columns; a cell that holds the separator needs quotes",
                    reach, table->column_count);
    for (int64_t k = is_short ? 0 : count; k < table->column_count; k++)
        if (table->columns[k].kind != WNI_SKIPPED)
            row[table->columns[k].slot] = NAN;
    p->lines[p->rows] = (int32_t)(is_short ? ~p->row_line : p->row_line);
    bool counts = reach > 0 || (table->predicting && (count > 1 || quoted));
    if (counts && table->kept_count)
        keep_cells(p, start);
    p->rows += counts;
    return !p->error.status;
}

/* Whether the cursor stands at a row of totals after which there is nothing. */
static bool at_totals(wni_cursor cursor)
{
    const char *word = cursor.at + (*cursor.at == '"');
    if ((*word | 0x20) != 't' && (*word | 0x20) != 's' && (*word | 0x20) != 'g')
        return false;
    wni_cell cell;
    wni_clean_text clean, key;
    bool more = wni_next_cell(&cursor, &cell), found = false;
    wni_name_key(wni_cell_text(cell, &clean), &key);
    static const char *const words[] = {"total", "totals", "grandtotal", "sum"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        found |= strcmp(key.text, words[i]) == 0;
    while (found && more)
        more = wni_next_cell(&cursor, &cell);
    return found && cursor.at + strspn(cursor.at, " \t\r\n,;|\"") >= cursor.end;
}

/* Turns this chunk's codes into the table's. */
static bool merge_codes(parser *p, const wni_table_column *column)
{
    json_t *own = p->codes[column->slot], *code;
    double *merged = calloc(json_object_size(own) + 1, sizeof *merged);
    if (!merged)
        return out_of_memory(p);
    const char *text;
    json_object_foreach(own, text, code)
    {
        json_int_t common = code_of(column->codes, text);
        merged[json_integer_value(code)] = (double)common;
        if (common < 0)
            out_of_memory(p);
        else if (common >= MOST_CATEGORIES)
            bad_cell(p, column, text, "is one of over 16 million texts; ignore the column");
    }
    for (int64_t i = 0; i < p->rows; i++) {
        double *value = &p->values[i * p->table->slots + column->slot];
        *value = isnan(*value) ? NAN : merged[(size_t)*value];
    }
    free(merged);
    json_object_clear(own);
    return !p->error.status;
}

/* A slot's origin is its value nearest to zero, so no value ends up less exact than as a plain
 * float. The memory is mapped, because free() would keep it from the system. */
static bool pack(parser *p, wni_table_page *page)
{
    size_t slots = (size_t)p->table->slots, rows = (size_t)p->rows;
    size_t bytes = slots * sizeof(double) + rows * (slots * sizeof(float) + sizeof(int32_t));
    double *origins = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (origins == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return out_of_memory(p);
    float *offsets = (float *)(origins + slots);
    int32_t *lines = (int32_t *)(offsets + rows * slots);
    for (size_t k = 0; k < slots; k++)
        origins[k] = 2 * WNI_LARGEST;
    for (size_t i = 0; i < rows; i++) {
        const double *row = &p->values[i * slots];
        for (size_t k = 0; k < slots; k++)
            origins[k] = fabs(row[k]) < fabs(origins[k]) ? row[k] : origins[k];
    }
    for (size_t i = 0; i < rows; i++) {
        for (size_t k = 0; k < slots; k++)
            offsets[i * slots + k] = (float)(p->values[i * slots + k] - origins[k]);
        lines[i] = p->lines[i];
    }
    *page = (wni_table_page){p->rows, 0,     p->cursor.line, origins,     offsets,
                             lines,   bytes, p->kept.data,   p->kept.size};
    p->kept = (wni_chunk){0};
    return true;
}

/* Takes the next chunk and gives it a place in the list of pages. -1 if there is none. */
static int64_t take_chunk(shared *s, parser *p, bool *last)
{
    wni_table *table = s->table;
    wni_stream *stream = table->stream;
    int64_t index = table->page_count;
    if (s->failed_page >= 0 || !wni_stream_take(stream, table->separator, &p->chunk))
        return -1;
    wni_table_page *pages = table->pages;
    if (!(index & (index - 1)) && !(pages = realloc(pages, (2 * index + 1) * sizeof *pages))) {
        wni_io_fail_errno(stream->error, "read", table->path);
        return -1;
    }
    table->pages = pages;
    pages[table->page_count++] = (wni_table_page){0};
    *last = stream->ended && !stream->held.size;
    return index;
}

static void parse_chunk(shared *s, parser *p, bool last, wni_table_page *page)
{
    const wni_table *table = s->table;
    p->rows = p->row_line = 0;
    p->cursor =
        (wni_cursor){p->chunk.data, p->chunk.data + p->chunk.size, table->separator, 0, false};
    bool good = (p->codes = p->codes ? p->codes : calloc(table->slots, sizeof(json_t *)));
    for (int64_t k = 0; good && k < table->column_count; k++)
        if (table->columns[k].kind == WNI_TEXT && !p->codes[table->columns[k].slot])
            good = (p->codes[table->columns[k].slot] = json_object());
    good = good || out_of_memory(p);
    while (good && p->cursor.at < p->cursor.end) {
        if (*p->cursor.at == '\n') {
            p->cursor.at++, p->cursor.line++;
            continue;
        }
        if (last && p->rows > 1 && at_totals(p->cursor)) {
            s->total_line = p->cursor.line;
            break;
        }
        good = parse_row(p);
    }
    for (int64_t k = 0; good && k < table->column_count; k++)
        if (table->columns[k].kind == WNI_TEXT) {
            pthread_mutex_lock(&s->lock);
            good = merge_codes(p, &table->columns[k]);
            pthread_mutex_unlock(&s->lock);
        }
    if (good)
        pack(p, page);
}

/* A small gzip file can expand without end, so what it delivers is counted as it comes. */
static void count_page(shared *s, parser *p, const wni_table_page *page)
{
    s->blank_bytes += page->rows ? 0 : p->chunk.size;
    s->page_bytes += page->bytes;
    if (s->blank_bytes > MOST_BLANK_BYTES)
        wni_io_fail(&p->error, WN_ERROR_FORMAT, ": the file has over %d MiB of blank lines",
                    MOST_BLANK_BYTES >> 20);
    else if (s->page_bytes > s->most_page_bytes)
        wni_io_fail(&p->error, WN_ERROR_MEMORY,
                    ": the rows so far fill the host's memory (%zu MiB)", s->page_bytes >> 20);
}

/* What each thread does. */
static void work(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    (void)machine, (void)first, (void)end;
    shared *s = (shared *)arguments;
    parser p = {.table = s->table};
    int64_t index;
    bool last;
    pthread_mutex_lock(&s->lock);
    while ((index = take_chunk(s, &p, &last)) >= 0) {
        pthread_mutex_unlock(&s->lock);
        wni_table_page page = {0};
        parse_chunk(s, &p, last, &page);
        pthread_mutex_lock(&s->lock);
        s->table->pages[index] = page;
        count_page(s, &p, &page);
        if (p.error.status && (s->failed_page < 0 || index < s->failed_page)) {
            s->failed_page = index;
            s->failed_line = p.row_line;
            s->failure = p.error;
        }
    }
    pthread_mutex_unlock(&s->lock);
    for (int64_t k = 0; p.codes && k < s->table->slots; k++)
        json_decref(p.codes[k]);
    free(p.codes);
    free(p.kept.data);
    free(p.chunk.data);
    free(p.values);
    free(p.lines);
}

bool wni_table_load(wni_table *table, int threads, wni_io_error *error)
{
    for (int64_t k = 0; k < table->column_count; k++) {
        wni_table_column *column = &table->columns[k];
        column->slot = column->kind == WNI_SKIPPED ? -1 : table->slots++;
        table->kept_count += column->kept;
        if (column->kind == WNI_TEXT && !(column->codes = json_object()))
            return wni_io_fail_errno(error, "read", table->path);
    }
    if (!table->slots)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "every column of %s is ignored", table->path);
    if (!(table->values = calloc((size_t)table->slots, sizeof(double))))
        return wni_io_fail_errno(error, "read", table->path);
    shared s = {table, PTHREAD_MUTEX_INITIALIZER, .total_line = -1, .failed_page = -1,
                .most_page_bytes = wni_host_memory() / 8 * 7};
    threads = table->stream->ended ? 1 : (int)wni_min(threads, MOST_THREADS);
    wni_parallel_for_once(threads, threads, work, &s);
    pthread_mutex_destroy(&s.lock);
    table->guessed_encoding = table->stream->decoder.guessed;

    int64_t line = table->data_line;
    for (int64_t i = 0; i < table->page_count; i++) {
        if (i == s.failed_page)
            return wni_io_fail(error, s.failure.status, "%s, line %" PRId64 "%s", table->path,
                               line + s.failed_line, s.failure.message);
        table->pages[i].first_line = line;
        table->total_line = s.total_line < 0 ? 0 : line + s.total_line;
        table->rows += table->pages[i].rows;
        line += table->pages[i].line_count;
    }
    return !error->status;
}
