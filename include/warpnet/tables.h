/* Tables in text files: data sets from them, and predictions for their rows. */
#ifndef WARPNET_TABLES_H
#define WARPNET_TABLES_H

#include "dataset.h"

WN_BEGIN_API

typedef enum { WN_FIND_HEADER, WN_HEADER, WN_NO_HEADER } wn_header;
typedef enum { WN_FIND_DATE_ORDER, WN_DAY_FIRST, WN_MONTH_FIRST } wn_date_order;

typedef enum {
    WN_DROP_OR_FILL, /* drop, unless that loses over half the rows; a model does as in training */
    WN_DROP_MISSING, /* a row that lacks a value is dropped, or gets no prediction */
    WN_FILL_MISSING  /* a number gets the training mean and an indicator; text gets a category */
} wn_missing;

/* All of this is worked out from the file. Where that cannot be done, a message names the field. */
typedef struct {
    char separator; /* ' ' stands for any run of spaces and tabs */
    char decimal;   /* '.' or ',' */
    wn_date_order dates;
    wn_header header;
    int skip_lines; /* at the top */
    /* One of `iconv -l`, such as "SHIFT_JIS". UTF-8, UTF-16 and Windows-1252 need no name. */
    const char *encoding;
    /* What marks a missing value besides an empty cell, like "NA,-200", in place of the usual list.
     * "" leaves only the empty cell. A model remembers it. */
    const char *missing_values;
    wn_missing missing;
} wn_table_format;

typedef enum {
    WN_FIND_TASK, /* classes if the one target holds text, or a few whole numbers that repeat */
    WN_CLASSIFICATION,
    WN_REGRESSION
} wn_task;

/* Lists of columns hold names or indices from 0, with commas between them: "price,3". */
typedef struct {
    const char *target; /* default: the last column that holds values and is not ignored */
    const char *ignore;
    const char *text; /* columns to one-hot code whatever they hold, such as postal codes */
    wn_task task;
    /* A data set or model whose columns and preprocessing are used instead of the four fields
     * above. This is how a file of test rows is read. */
    const void *like;
    wn_split_options split; /* see wn_validation */
    wn_table_format format;
    /* For cross-validation, in place of `split`: hold out fold number `fold`, from 0, of this many.
     * The folds are stratified by the target, and depend on the context's seed alone. */
    int folds, fold;
} wn_table_options;

/* Reads a table, gzipped or not. Numbers and dates are standardised by the training rows, numeric
 * targets too, and text is one-hot coded. Rows with a missing value are dropped or filled, and a
 * column of identifiers is left out, each with a note. docs/data.md has the rules. */
wn_dataset *wn_read_table(wn_context *ctx, const char *path, const wn_table_options *options);
/* How many of the file's rows are in neither the data set nor its validation rows. */
int64_t wn_rows_dropped(const wn_dataset *data);

/* These take a model that was trained on a table, and give [rows, outputs]: each class's
 * probability, or the targets in their own units. A row with a missing value gives NaN, unless
 * gaps are filled. */

/* Columns are matched by name, or by place if either table has no header. `format` may be NULL. */
wn_tensor *wn_predict_table(const wn_model *model, const char *path, const wn_table_format *format);

typedef struct {
    wn_tensor *answers;
    int64_t columns;          /* that were kept */
    const char *const *names; /* [columns] */
    const char *const *cells; /* [rows, columns], in UTF-8, and else as the file has them */
    wn_tensor *inputs;        /* the rows as the network takes them, as for wn_spread */
} wn_kept_columns;

/* wn_predict_table, with a copy of the columns in the list `keep`, such as an identifier to print
 * beside each answer; or NULL. The strings last until the scope ends. All zeros after an error. */
wn_kept_columns wn_predict_keeping(const wn_model *model, const char *path,
                                   const wn_table_format *format, const char *keep);

/* One row: a cell for each input column, in the order of the table that it was trained on. */
wn_tensor *wn_predict_row(const wn_model *model, const char *const *cells, int64_t count);

WN_END_API

#endif
