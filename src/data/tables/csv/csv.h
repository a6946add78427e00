/* The parser of CSV and its kin. wni_table_open looks at the start of the file and lists the
 * columns; the caller may change their kinds; wni_table_load then reads every row, on several
 * threads. */
#ifndef WNI_CSV_H
#define WNI_CSV_H

#include "data/missing.h"
#include "data/names.h"
#include "warpnet/tables.h"

enum { WNI_UNIT_BYTES = 12 };

typedef enum { WNI_SKIPPED, WNI_NUMBERS, WNI_TEXT } wni_table_kind;

/* Ways to read a cell. A column keeps the set of those that fit its sample. */
enum { WNI_POINT, WNI_COMMA, WNI_DAY_FIRST, WNI_MONTH_FIRST, WNI_STYLES };
enum { WNI_NUMBER_STYLES = 3 << WNI_POINT, WNI_DATE_STYLES = 3 << WNI_DAY_FIRST };

typedef struct {
    char *name; /* valid UTF-8, and unique */
    wni_table_kind kind;
    bool blank;                /* no row at the start of the file has a value in it */
    bool mixed;                /* text, though most of its cells are whole numbers */
    bool coded;                /* numbers with letters, such as 3G and 4G, that seem to be names */
    bool short_years;          /* dates with years of two digits */
    bool kept;                 /* its cells are copied as they are, whatever its kind */
    unsigned preferred;        /* the style that wins where two read a cell, or 0 */
    unsigned styles;           /* the ways to read its numbers or dates that are still open */
    char unit[WNI_UNIT_BYTES]; /* what stands beside each of its numbers, such as "kg" or "$" */
    int64_t slot;              /* its place among the values of a row */
    struct json_t *codes;      /* text: an object that numbers the categories, in no fixed order */
} wni_table_column;

/* The rows of one chunk of the file. A value is its slot's origin plus a float: half the memory of
 * doubles, and a column of timestamps still keeps its detail. */
typedef struct {
    int64_t rows;
    int64_t first_line, line_count;
    double *origins;
    float *offsets; /* [rows, slots] */
    int32_t *lines; /* of each row, after first_line; complemented if the row is short of cells */
    size_t bytes;
    char *kept; /* the cells of the kept columns, row by row, each ended by a zero */
    size_t kept_bytes;
} wni_table_page;

typedef struct {
    const char *path;
    bool predicting; /* then a row of empty cells counts, so that answers line up with rows */
    const wni_markers *markers;
    char separator;
    int64_t column_count;
    wni_table_column *columns;
    int64_t least_cells; /* a row with fewer is short, and all its values count as missing */

    /* Lines count from 1, and 0 means none. */
    int64_t header_line, data_line;
    int64_t skipped_line;  /* the first one above the data that is neither blank nor the header */
    int64_t total_line;    /* a last row of totals, which is left out */
    bool guessed_encoding; /* the text was not UTF-8, and was taken for Windows-1252 */

    int64_t slots, kept_count, rows, page_count;
    wni_table_page *pages;
    double *values; /* of the row that a walk has reached */
    struct wni_stream *stream;
} wni_table;

/* A row that holds `known_name`, if that is not NULL, is taken for the header. `path`, `markers`
 * and `error` must outlast the table. Close it even after a failure. */
bool wni_table_open(wni_table *table, const char *path, const wn_table_format *format,
                    const wni_markers *markers, const char *known_name, bool predicting,
                    wni_io_error *error);
bool wni_table_load(wni_table *table, int threads, wni_io_error *error);
void wni_table_close(wni_table *table);
bool wni_holds_dates(const wni_table_column *column);

/* A pass over the rows: for (wni_walk w = {0}; wni_table_next(table, &w);) */
typedef struct {
    bool last_pass; /* return the memory of the rows behind to the system */
    int64_t row, line;
    bool is_short;
    const double *values; /* by slot: numbers, the codes of categories, or NaN if missing */
    int64_t page, taken, passed;
} wni_walk;

bool wni_table_next(wni_table *table, wni_walk *walk);

/* A cell on its own: a number with a decimal point, or a date with the year first; or either in
 * the `known` style, which may be 0. False if it is none of these. */
bool wni_lone_number(const char *text, unsigned known, double *value, bool *is_date);

#endif
