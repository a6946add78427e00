/* What the parts of the parser share: the stream of text, cells, and values. */
#ifndef WNI_CSV_INTERNAL_H
#define WNI_CSV_INTERNAL_H

#include "data/tables/csv/csv.h"

/* ---- Cells ---- */

typedef struct {
    const char *at;
    size_t size;
    bool quoted;
} wni_cell;

/* A place in some text, which has a line feed and a zero byte at `end`. */
typedef struct {
    const char *at, *end;
    char separator;
    int64_t line;
    bool open_quote; /* a quote was not closed before `end` */
} wni_cursor;

static inline bool wni_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool wni_ends_line(char c)
{
    return c == '\n' || c == '\r';
}

/* Takes the next cell, and returns whether its row has more. */
bool wni_next_cell(wni_cursor *cursor, wni_cell *cell);
/* Moves past the separator or line end at which the cursor stands, and returns the same. */
bool wni_end_cell(wni_cursor *cursor);
/* wni_clean, with the quoting undone. */
const char *wni_cell_text(wni_cell cell, wni_clean_text *clean);
/* The length of the whole rows at the start of text that may go on. */
size_t wni_whole_rows(const char *text, size_t size, char separator);

/* ---- The stream ---- */

typedef struct {
    char *data;
    size_t size, capacity;
} wni_chunk;

typedef struct wni_stream {
    const char *path;
    wni_io_error *error;
    wni_reader *reader;
    wni_chunk held;       /* read, and not yet taken */
    bool ended;           /* the file has no more than that */
    const char *encoding; /* as named or found; NULL for UTF-8 or Windows-1252 */
    bool named;           /* by the caller, and then an invalid byte is an error */
    wni_decoder decoder;  /* opened when a byte first needs it */
    wni_chunk raw;        /* bytes that are still to be decoded */
    int64_t position;     /* of those in the file */
} wni_stream;

/* Holds the start of the file, as a sample. */
bool wni_stream_open(wni_stream *stream, const char *path, const char *encoding,
                     wni_io_error *error);
void wni_stream_skip(wni_stream *stream, size_t bytes);
/* Exchanges the chunk's memory for the next whole rows. False at the end or after an error. */
bool wni_stream_take(wni_stream *stream, char separator, wni_chunk *chunk);
void wni_stream_close(wni_stream *stream);

/* ---- Values ---- */

/* Ways to read a cell. A column keeps the set of those that fit its sample. */
enum { WNI_POINT, WNI_COMMA, WNI_DAY_FIRST, WNI_MONTH_FIRST, WNI_STYLES };
enum { WNI_NUMBER_STYLES = 3 << WNI_POINT, WNI_DATE_STYLES = 3 << WNI_DAY_FIRST };

/* Reads a whole cell in one style: a number as people type it, with its unit or "", or a date as
 * seconds since 1970. */
bool wni_read_value(const char *text, int style, double *value, char unit[WNI_UNIT_BYTES]);

void wni_table_page_free(wni_table_page *page);

/* ---- The sample ---- */

typedef struct {
    const char *at;
    int64_t line;
    int64_t first, count; /* its cells */
    int64_t filled;       /* how many of them are not empty */
    int64_t reach;        /* up to the last of those */
    bool after_blank;
} wni_sample_row;

/* The first rows of the file that are not blank, split into cells. */
typedef struct {
    wni_cell *cells;
    wni_sample_row *rows;
    int64_t cell_count, row_count;
    int64_t width; /* the usual number of cells */
} wni_sample;

/* Splits the held text from the cursor on, and finds the separator if the cursor has none: if
 * possible, one that makes a cell of `known_name`. */
bool wni_sample_split(wni_sample *sample, const wni_stream *stream, wni_cursor *cursor,
                      const char *known_name);
/* Whether a row has a cell of this text, which may be NULL. */
bool wni_sample_holds(const wni_sample *sample, int64_t row, const char *text);
const char *wni_sample_text(const wni_sample *sample, int64_t row, int64_t column,
                            wni_clean_text *clean);
/* Sets a column's kind, styles and unit by its cells from row `from` on. */
void wni_sample_classify(const wni_sample *sample, int64_t from, int64_t index,
                         wni_table_column *column);

#endif
