/* A table on its way from the parser in csv/ to the device, in four steps:
 *   1. choose_columns.c binds the file's columns to inputs and targets, and the rows are parsed;
 *   2. filter.c leaves out useless columns and incomplete rows;
 *   3. fit_preprocessing.c makes the preprocessing from the training rows, unless one was given;
 *   4. encode.c applies it.
 * pipeline.c takes these steps for a data set, and predict.c for a prediction. */
#ifndef WNI_TABLE_PIPELINE_H
#define WNI_TABLE_PIPELINE_H

#include "data/readers.h"
#include "data/tables/csv/csv.h"

/* A column of the file that is in use. */
typedef struct {
    wni_table_column *from;
    bool target;
    bool insisted;        /* it is listed in the text option */
    bool muted;           /* an identifier, which reads as 0 */
    const wni_column *to; /* in the preprocessing */
    int32_t *categories;  /* by the code of a text: its category, or -1 */
    int32_t gap_category; /* that of a missing text, or -1 */
    bool reported;        /* a text outside the categories has had its note */
    /* Of classes that are whole numbers: the numbers, in order. */
    int64_t label_count;
    double *labels;
} wni_binding;

typedef struct {
    wn_context *ctx;
    wni_table table;
    wni_io_error error;
    struct json_t *names, *keys; /* the columns' places by name and by wni_name_key, once needed */
    int64_t count;
    wni_binding *bindings; /* the inputs, then the targets */
    uint8_t *parts;        /* of each row */
    int64_t rows[3];       /* in each part */
    wni_preprocessing *p;
    wni_markers markers; /* from the options; without any, those of `p` hold */
    wn_missing missing;  /* once the parts are set, it is to drop or to fill */
} wni_reading;

/* `name` is one that the header should hold, or NULL. Close the reading even if these fail. */
bool wni_reading_open(wni_reading *r, const char *path, const wn_table_format *format,
                      const char *name, bool predicting);
bool wni_reading_load(wni_reading *r);
void wni_reading_close(wni_reading *r);

void wni_choose_columns(wni_reading *r, const wn_table_options *options);
/* Takes the next column of a list of names or indices, and gives its place; or -1 and an error. */
int64_t wni_take_column(wni_reading *r, const char **list, const char *purpose);
/* Finds the columns of the preprocessing in the file. */
void wni_match_columns(wni_reading *r, bool targets);

void wni_leave_out_columns(wni_reading *r);
/* Sets the parts. If `options` is NULL, incomplete rows are only reported, and all rows are kept.
 */
void wni_assign_parts(wni_reading *r, const wn_table_options *options);

void wni_fit_preprocessing(wni_reading *r, wn_task task);

/* Makes the inputs and targets of both parts. The table gives up its memory as they grow. */
void wni_encode(wni_reading *r, wn_tensor *inputs[2], wn_tensor *targets[2]);
/* Writes a cell's features, and returns the place after them. `value` is a number, a category or
 * -1 for an unknown one, or NaN. NaN gives NaN, unless it is a number to `fill`. */
float *wni_put_features(const wni_column *column, double value, bool fill, float *to);
/* The set of the one style in which a column's training cells were written, or 0. */
unsigned wni_known_style(const wni_column *column);

#endif
