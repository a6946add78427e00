/* Names of categories, and the way of rows from the host to the device. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/readers.h"

enum { BUFFER_BYTES = 4 << 20, LEAST_ROWS = 64 };

static double number_in(const char *text)
{
    double value;
    return wni_is_number(text, &value) ? value : INFINITY;
}

int wni_compare_names(const void *a, const void *b)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    double x = number_in(first), y = number_in(second);
    return x != y ? (x > y) - (x < y) : strcmp(first, second);
}

const char *wni_category_key(const char *text, wni_clean_text *key)
{
    double value = number_in(text);
    snprintf(key->text, sizeof key->text, "%s",
             fabs(value) < 1e15 ? wni_show_double(value + 0.0).text : text);
    for (char *c = key->text; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c | 0x20 : *c);
    return key->text;
}

int64_t wni_exact_category(const wni_column *column, const char *text)
{
    char **found = bsearch(&text, column->categories, (size_t)column->category_count, sizeof text,
                           wni_compare_names);
    return found ? found - column->categories : -1;
}

int64_t wni_find_category(const wni_column *column, const char *text)
{
    int64_t exact = wni_exact_category(column, text);
    if (exact >= 0)
        return exact;
    double value = number_in(text);
    for (int64_t k = 0; k < column->category_count; k++)
        if (fabs(value) < 1e15 ? number_in(column->categories[k]) == value
                               : strcasecmp(column->categories[k], text) == 0)
            return k;
    return -1;
}

bool wni_expect_room(wn_context *ctx, const char *path, int64_t rows, double row_bytes)
{
    double needed = (double)rows * row_bytes, capacity = (double)ctx->device->capacity;
    if (rows > INT32_MAX)
        wni_fail(ctx, WN_ERROR_SHAPE, "%s has more than 2^31 - 1 rows", path);
    else if (capacity > 0 && needed > capacity)
        wni_fail(ctx, WN_ERROR_MEMORY,
                 "%s is too large for %s: its %" PRId64 " rows need %.1f MiB, and the device has "
                 "%.1f MiB",
                 path, ctx->device->id, rows, needed / 0x1p20, capacity / 0x1p20);
    return !ctx->status;
}

wni_filler wni_filler_open(wn_context *ctx, wn_shape shape, wn_dtype dtype)
{
    wni_filler filler = {.tensor = ctx->status ? NULL : wni_empty(ctx, shape, dtype)};
    if (!filler.tensor)
        return filler;
    filler.row_bytes = (size_t)wni_span_of(&shape, 0).inner * wni_dtype_size(dtype);
    int64_t rows = wni_max(LEAST_ROWS, BUFFER_BYTES / wni_max(1, (int64_t)filler.row_bytes));
    filler.capacity = (size_t)wni_min(rows, shape.dims[0]) * filler.row_bytes;
    filler.buffer = wni_calloc(ctx, filler.capacity, 1);
    return filler;
}

static void send(wni_filler *filler)
{
    if (filler->held)
        wni_upload(filler->tensor->object.ctx, (char *)wni_write(filler->tensor) + filler->sent,
                   filler->buffer, filler->held);
    filler->sent += filler->held;
    filler->held = 0;
}

void *wni_filler_next(wni_filler *filler, int64_t rows)
{
    size_t bytes = (size_t)rows * filler->row_bytes;
    if (filler->held + bytes > filler->capacity)
        send(filler);
    filler->held += bytes;
    return filler->buffer + filler->held - bytes;
}

wn_tensor *wni_filler_close(wni_filler *filler)
{
    send(filler);
    free(filler->buffer);
    return filler->tensor;
}
