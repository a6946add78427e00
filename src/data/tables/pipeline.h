/* A table on its way from the parser in csv/ to the device, in four steps:
 *   1. choose_columns.c binds the file's columns to inputs and targets, and the rows are parsed;
 *   2. filter.c leaves out useless columns and incomplete rows;
 *   3. fit_preprocessing.c makes the preprocessing from the training rows, unless one was given;
 *   4. encode.c applies it. */
#ifndef WNI_TABLE_PIPELINE_H
#define WNI_TABLE_PIPELINE_H

#include "data/readers.h"
#include "data/tables/csv/csv.h"

/* A column of the file that is in use. */
typedef struct {
    wni_table_column *from;
    bool target;
    bool insisted;        /* it is listed in the text option */
    const wni_column *to; /* in the preprocessing */
    int32_t *categories;  /* by the code of a text: its category, or -1 */
    bool reported;        /* that a text is none of them */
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
} wni_reading;

void wni_choose_columns(wni_reading *r, const wn_table_options *options);
/* Finds the columns of the preprocessing in the file. */
void wni_match_columns(wni_reading *r, bool targets);

void wni_leave_out_columns(wni_reading *r);
/* Sets the parts. If `split` is NULL, incomplete rows are only reported, and all rows are kept. */
void wni_assign_parts(wni_reading *r, const wn_split_options *split);

void wni_fit_preprocessing(wni_reading *r, wn_task task);
/* Sets the categories of the bindings that hold text. */
void wni_map_categories(wni_reading *r);

#endif
