/* What the readers of tables and of images share. */
#ifndef WNI_READERS_H
#define WNI_READERS_H

#include "data/dataset.h"
#include "data/names.h"
#include "data/preprocessing.h"
#include "io/tensors.h"
#include "nn/model.h"

/* The preprocessing of a data set or model, which must be for images or for a table, as asked. Else
 * NULL and an error. */
wni_preprocessing *wni_preprocessing_of(wn_context *ctx, const void *holder, bool images);
/* The model's answers for these inputs: probabilities, or targets in their own units. */
wn_tensor *wni_answer(const wn_model *model, const wn_tensor *inputs);

/* For qsort on strings: numbers by their value, then other text by its bytes. */
int wni_compare_names(const void *a, const void *b);
/* The category with this text; failing that, one that differs only in letter case or is the same
 * number; else -1. */
int64_t wni_find_category(const wni_column *column, const char *text);
/* Its two steps, for a caller with many texts: the exact match, and the key of the loose one. */
int64_t wni_exact_category(const wni_column *column, const char *text);
const char *wni_category_key(const char *text, wni_clean_text *key);

/* Records an error that gives both sizes, unless the device has room for a file's data. */
bool wni_expect_room(wn_context *ctx, const char *path, int64_t rows, double row_bytes);

/* Fills a tensor from the host, row by row, through a buffer of a few megabytes. */
typedef struct {
    wn_tensor *tensor;
    char *buffer;
    size_t row_bytes, capacity, held, sent; /* all in bytes */
} wni_filler;

wni_filler wni_filler_open(wn_context *ctx, wn_shape shape, wn_dtype dtype);
/* Where the next `rows` rows go; at most `capacity` bytes. */
void *wni_filler_next(wni_filler *filler, int64_t rows);
wn_tensor *wni_filler_close(wni_filler *filler);

#endif
