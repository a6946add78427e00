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
/* Undoes the escapes of a quoted cell's content, also in place. Returns the new size. */
size_t wni_unquote(const char *from, size_t size, char *to);
/* The length of the whole rows at the start of text that may go on. */
size_t wni_whole_rows(const char *text, size_t size, char separator);

/* ---- The stream ---- */

typedef struct {
    char *data;
    size_t size, capacity;
} wni_chunk;

/* Makes room for this many bytes in all, and two that end them. */
bool wni_chunk_reserve(wni_chunk *chunk, size_t size);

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

typedef struct {
    double number;             /* for a date, the seconds since 1970 */
    char unit[WNI_UNIT_BYTES]; /* or "" */
    bool glued;                /* the unit is letters that follow the digits directly */
    bool short_year;           /* a date whose year has two digits */
    bool doubtful; /* a date like 2011-12 or 10.11.12, which may be a season or a code */
} wni_value;

/* Reads a whole cell in one style: a number as people type it, or a date. */
bool wni_read_value(const char *text, int style, wni_value *value);
/* Whether a value is in this unit, as a bare zero is in any. */
bool wni_is_in_unit(const wni_value *value, const char *unit);

#define WNI_LARGEST 1e38 /* a float holds the difference of two of these */

typedef struct {
    char text[200];
} wni_reason;

/* Reads a cell of a column of numbers or dates, in the styles that the column has left open. If it
 * cannot, `why` continues a sentence about the cell. */
bool wni_read_as_column(const wni_table *table, const wni_table_column *column, const char *text,
                        double *number, wni_reason *why);

/* Where both decimal marks are open and neither is preferred, 1.234 has a point, unless semicolons
 * separate the cells. */
static inline bool wni_prefers_point(const wni_table *table, const wni_table_column *column)
{
    return column->styles == 1 << WNI_POINT ||
           (column->styles == WNI_NUMBER_STYLES &&
            (column->preferred ? column->preferred == 1 << WNI_POINT : table->separator != ';'));
}

/* The name of the format that text is in, if that is a known one and no table. Else NULL. */
const char *wni_other_format(const char *text);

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
    const wni_markers *markers;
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
