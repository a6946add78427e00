/* Reading all rows. Each thread takes the next chunk of text in turn, parses it into doubles of its
 * own, and packs them into a block, so the file is never in memory as a whole. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "data/tables/parse.h"

enum { MOST_THREADS = 16 };         /* one reads at a time, which keeps no more busy */
enum { MOST_CATEGORIES = 1 << 24 }; /* a float holds their codes exactly */
static const double LARGEST = 1e38; /* and the difference of two of these */

typedef struct {
    wni_table *table;
    pthread_mutex_t lock; /* over the text, the list of blocks, the codes and the fields below */
    int64_t total_line;   /* within the last block */
    int64_t failed_block; /* the first that failed, or -1 */
    int64_t failed_line;
    wni_io_error failure;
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

/* Where both decimal marks are open, 1.234 has a point, unless semicolons separate the cells. */
static bool prefers_point(const wni_table *table, const wni_table_column *column)
{
    return column->styles == 1 << WNI_POINT ||
           (column->styles == WNI_NUMBER_STYLES && table->separator != ';');
}

static bool read_typed(parser *p, const wni_table_column *column, const char *text, double *value)
{
    bool dates = wni_holds_dates(column), found = false;
    for (int style = 0; style < WNI_STYLES; style++) {
        double reading;
        char unit[WNI_UNIT_BYTES];
        if (!(column->styles >> style & 1) || !wni_read_value(text, style, &reading, unit) ||
            strcmp(unit, column->unit) != 0)
            continue;
        if (found && reading != *value)
            return bad_cell(p, column, text,
                            dates
                                ? "may have the day or the month first; set the dates option"
                                : "may have a decimal or a thousands mark; set the decimal option");
        found = true;
        *value = reading;
        if (strchr(text, '.') && prefers_point(p->table, column))
            break;
    }
    if (found)
        return fabs(*value) <= LARGEST || bad_cell(p, column, text, "is too large for float32");
    if (p->table->predicting)
        return bad_cell(p, column, text,
                        dates ? "is not a date like the column's others"
                              : "is not a number like the column's others");
    return bad_cell(p, column, text,
                    dates
                        ? "is not a date like the column's others; correct it or ignore the column"
                        : "is not a number like the column's others; correct it, ignore the "
                          "column or list it in the text option");
}

static bool read_cell(parser *p, const wni_table_column *column, wni_cell cell, double *value)
{
    wni_clean_text clean;
    const char *text = wni_cell_text(cell, &clean);
    *value = NAN;
    if (wni_is_missing(text, column->kind))
        return true;
    if (column->kind == WNI_NUMBERS)
        return read_typed(p, column, text, value);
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
    char mark = (char)(comma ? ',' : prefers_point(p->table, column) ? '.' : '"');
    const char *end = wni_plain_number(at + quoted, mark, value);
    if (!end || (quoted && *end++ != '"') || fabs(*value) > LARGEST)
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

static bool parse_row(parser *p)
{
    const wni_table *table = p->table;
    if (!add_row(p))
        return false;
    double *row = p->values + p->rows * table->slots, unused;
    int64_t count = 0, reach = 0;
    bool quoted = *p->cursor.at == '"';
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
    p->rows += reach > 0 || (table->predicting && (count > 1 || quoted));
    return !p->error.status;
}

/* Whether the cursor stands at a row of totals after which there is nothing. */
static bool at_totals(wni_cursor cursor)
{
    const char *word = cursor.at + (*cursor.at == '"');
    if ((*word | 0x20) != 't' && (*word | 0x20) != 's' && (*word | 0x20) != 'g')
        return false;
    wni_cell cell;
    wni_clean_text clean;
    bool more = wni_next_cell(&cursor, &cell), found = false;
    wni_cell_text(cell, &clean);
    static const char *const words[] = {"total", "totals", "grand total", "sum"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        found |= wni_alike(clean.text, words[i]);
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
static bool pack(parser *p, wni_table_block *block)
{
    size_t slots = (size_t)p->table->slots, rows = (size_t)p->rows;
    size_t bytes = slots * sizeof(double) + rows * (slots * sizeof(float) + sizeof(int32_t));
    double *origins = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (origins == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return out_of_memory(p);
    float *offsets = (float *)(origins + slots);
    int32_t *lines = (int32_t *)(offsets + rows * slots);
    for (size_t k = 0; k < slots; k++)
        origins[k] = 2 * LARGEST;
    for (const double *row = p->values; row < p->values + rows * slots; row += slots)
        for (size_t k = 0; k < slots; k++)
            origins[k] = fabs(row[k]) < fabs(origins[k]) ? row[k] : origins[k];
    for (size_t i = 0; i < rows; i++) {
        for (size_t k = 0; k < slots; k++)
            offsets[i * slots + k] = (float)(p->values[i * slots + k] - origins[k]);
        lines[i] = p->lines[i];
    }
    *block = (wni_table_block){p->rows, 0, p->cursor.line, origins, offsets, lines, bytes};
    return true;
}

/* Takes the next chunk and gives it a place in the list of blocks. -1 if there is none. */
static int64_t take_chunk(shared *s, parser *p, bool *last)
{
    wni_table *table = s->table;
    wni_text *text = table->text;
    int64_t index = table->block_count;
    if (s->failed_block >= 0 || !wni_text_take(text, table->separator, &p->chunk))
        return -1;
    wni_table_block *blocks = table->blocks;
    if (!(index & (index - 1)) && !(blocks = realloc(blocks, (2 * index + 1) * sizeof *blocks))) {
        wni_io_fail_errno(text->error, "read", table->path);
        return -1;
    }
    table->blocks = blocks;
    blocks[table->block_count++] = (wni_table_block){0};
    *last = text->ended && !text->held.size;
    return index;
}

static void parse_chunk(shared *s, parser *p, bool last, wni_table_block *block)
{
    const wni_table *table = s->table;
    p->rows = 0;
    p->cursor =
        (wni_cursor){p->chunk.data, p->chunk.data + p->chunk.size, table->separator, 0, false};
    bool good = (p->codes = p->codes ? p->codes : calloc(table->slots, sizeof(json_t *)));
    for (int64_t k = 0; good && k < table->column_count; k++)
        if (table->columns[k].kind == WNI_TEXT && !p->codes[table->columns[k].slot])
            good = (p->codes[table->columns[k].slot] = json_object());
    good = good || out_of_memory(p);
    while (good && p->cursor.at < p->cursor.end) {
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
        pack(p, block);
}

static void work(shared *s)
{
    parser p = {.table = s->table};
    int64_t index;
    bool last;
    pthread_mutex_lock(&s->lock);
    while ((index = take_chunk(s, &p, &last)) >= 0) {
        pthread_mutex_unlock(&s->lock);
        wni_table_block block = {0};
        parse_chunk(s, &p, last, &block);
        pthread_mutex_lock(&s->lock);
        s->table->blocks[index] = block;
        if (p.error.status && (s->failed_block < 0 || index < s->failed_block)) {
            s->failed_block = index;
            s->failed_line = p.row_line;
            s->failure = p.error;
        }
    }
    pthread_mutex_unlock(&s->lock);
    for (int64_t k = 0; p.codes && k < s->table->slots; k++)
        json_decref(p.codes[k]);
    free(p.codes);
    free(p.chunk.data);
    free(p.values);
    free(p.lines);
}

bool wni_table_load(wni_table *table, int threads, wni_io_error *error)
{
    for (int64_t k = 0; k < table->column_count; k++) {
        wni_table_column *column = &table->columns[k];
        column->slot = column->kind == WNI_SKIPPED ? -1 : table->slots++;
        if (column->kind == WNI_TEXT && !(column->codes = json_object()))
            return wni_io_fail_errno(error, "read", table->path);
    }
    if (!table->slots)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "every column of %s is ignored", table->path);
    if (!(table->values = calloc((size_t)table->slots, sizeof(double))))
        return wni_io_fail_errno(error, "read", table->path);
    shared s = {table, PTHREAD_MUTEX_INITIALIZER, .total_line = -1, .failed_block = -1};
    (void)threads; /* without OpenMP */
#pragma omp parallel num_threads(threads < MOST_THREADS ? threads                                  \
                                                        : MOST_THREADS) if (!table->text->ended)
    work(&s);
    pthread_mutex_destroy(&s.lock);

    int64_t line = table->data_line;
    for (int64_t i = 0; i < table->block_count; i++) {
        if (i == s.failed_block)
            return wni_io_fail(error, s.failure.status, "%s, line %" PRId64 "%s", table->path,
                               line + s.failed_line, s.failure.message);
        table->blocks[i].first_line = line;
        table->total_line = s.total_line < 0 ? 0 : line + s.total_line;
        table->rows += table->blocks[i].rows;
        line += table->blocks[i].line_count;
    }
    return !error->status;
}

bool wni_table_next(wni_table *table, wni_walk *walk)
{
    wni_table_block *block = table->blocks + walk->block;
    for (; walk->block < table->block_count && walk->taken == block->rows; walk->block++, block++) {
        walk->taken = 0;
        if (walk->last_pass)
            wni_table_block_free(block);
    }
    if (walk->block == table->block_count)
        return false;
    const float *offsets = block->offsets + walk->taken * table->slots;
    for (int64_t k = 0; k < table->slots; k++)
        table->values[k] = block->origins[k] + offsets[k];
    int32_t line = block->lines[walk->taken++];
    walk->is_short = line < 0;
    walk->line = block->first_line + (line < 0 ? ~line : line);
    walk->row = walk->passed++;
    walk->values = table->values;
    return true;
}

void wni_table_block_free(wni_table_block *block)
{
    if (block->origins)
        munmap(block->origins, block->bytes);
    block->origins = NULL;
}
