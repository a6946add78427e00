/* How raw rows or images become a network's inputs, and what its outputs mean. A data set makes one
 * and the models trained on it share it. It never changes once it has a second holder. */
#ifndef WNI_PREPROCESSING_H
#define WNI_PREPROCESSING_H

#include "data/missing.h"
#include "nn/model.h"
#include "warpnet/tables.h"

struct json_t; /* Jansson's */

#define WNI_DATE_UNIT "seconds since 1970"
/* With this scale, every value reads as 0, in any reader of the file. */
#define WNI_MUTED_SCALE 1e300

/* A column of numbers is one feature: (float)((value - offset) / scale), computed in double. A
 * column of text is one feature a category: 1 for the row's category and 0 for the others.
 *
 * Where gaps are filled, a missing number is the feature 0, and missing text is the category "",
 * or none if the column lacks that one. */
typedef struct {
    char *name;       /* users' text, in UTF-8, as are the categories */
    int64_t position; /* in the file that it was read from */
    double offset, scale;
    /* What stood beside its numbers, such as "kg" or ""; WNI_DATE_UNIT; or NULL if not known. */
    char *unit;
    int64_t category_count; /* 0 for numbers */
    char **categories;
    bool indicator; /* of numbers: a second feature follows, which is 1 if the value is missing */
    /* How its numbers or dates were written, or 0: this settles a later cell that is ambiguous. */
    char decimal;
    wn_date_order dates;
    int64_t first_feature; /* the number of features of the columns before it */
} wni_column;

typedef struct {
    int64_t count;
    wni_column *items;
} wni_columns;

typedef struct wni_preprocessing {
    wni_counted counted;
    /* The features of these, in order, are the network's inputs. None for images. */
    wni_columns inputs;
    /* One column whose categories are the class names, or a column of numbers an output, where
     * value = output * scale + offset. None if nothing is known about the outputs. */
    wni_columns targets;
    int64_t file_columns; /* of the table that was read, the ignored ones included */
    bool named;           /* whether that table had a header */
    bool fills;           /* whether missing values are filled */
    wni_markers missing;
    /* The inputs are [height, width, channels] values from 0 to 1. All zeros for a table. */
    struct {
        int height, width, channels;
        double brightness; /* the mean of the training images' values */
    } image;
} wni_preprocessing;

/* An empty one with one holder. Its arrays and strings come from malloc, and end with it. */
wni_preprocessing *wni_preprocessing_new(wn_context *ctx);
/* Both accept NULL. */
wni_preprocessing *wni_preprocessing_hold(wni_preprocessing *p);
void wni_preprocessing_release(wni_preprocessing *p);

/* Adds a column of numbers with offset 0 and scale 1. The pointer lasts until the next is added,
 * and the column must be whole by then. */
wni_column *wni_column_add(wn_context *ctx, wni_columns *columns, const char *name);
bool wni_unit_set(wn_context *ctx, wni_column *column, const char *unit);
bool wni_category_add(wn_context *ctx, wni_column *column, const char *name);

/* Whether a column may be given dates, or else numbers. */
bool wni_column_takes(const wni_column *column, bool dates);

static inline int64_t wni_column_features(const wni_column *column)
{
    return column->category_count ? column->category_count : 1 + column->indicator;
}

int64_t wni_columns_features(const wni_columns *columns);
/* The widths that a network must have to fit. The second is 0 if any will do. */
int64_t wni_preprocessing_inputs(const wni_preprocessing *p);
int64_t wni_preprocessing_outputs(const wni_preprocessing *p);
/* The column of class names, or NULL if there is none or `p` is NULL. */
const wni_column *wni_preprocessing_classes(const wni_preprocessing *p);
/* Whether both make the same features and give the outputs the same meaning. */
bool wni_preprocessing_same(const wni_preprocessing *a, const wni_preprocessing *b);
/* Records an error if rows that were made by `other` would mean something else under `p`. Either
 * may be NULL, which agrees with anything. */
bool wni_preprocessing_expect(wn_context *ctx, const wni_preprocessing *p,
                              const wni_preprocessing *other);
/* An identifier that `p` reads, as only one of release 0.1.0 does, and that `other` mutes; or NULL.
 * Either may be NULL. */
const wni_column *wni_preprocessing_lost(const wni_preprocessing *p,
                                         const wni_preprocessing *other);
/* Makes the model a holder of `p` instead of what it held, unless `p` is NULL. */
void wni_preprocessing_share(wn_model *model, wni_preprocessing *p);

/* The oldest version of the model file whose readers do all that it asks. `p` may be NULL. */
int wni_preprocessing_version(const wni_preprocessing *p);
/* A new JSON object, for json_decref. Dump it with the default precision, which keeps every bit. */
struct json_t *wni_preprocessing_to_json(wn_context *ctx, const wni_preprocessing *p);
/* Checks everything; a fault is a WN_ERROR_FORMAT that names `path`. */
wni_preprocessing *wni_preprocessing_from_json(wn_context *ctx, struct json_t *json,
                                               const char *path);

#endif
