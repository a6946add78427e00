/* Writing a model as one C99 header. The text is made twice: a first pass with no stream finds the
 * buffers and the helper functions that the layers need, which the second puts in front of them.
 *
 * Constants are static variables inside functions. That is the one place where C and CUDA C++ both
 * accept them, for the host and for the device alike. */
#ifndef WNI_HEADER_H
#define WNI_HEADER_H

#include <inttypes.h>

#include "model_files/export.h"

#define I64 "%" PRId64

/* A layer reads one buffer and writes another, and a layer around layers keeps two more. */
enum { WNI_MOST_BUFFERS = 2 + 2 * WNI_MOST_NESTING };

typedef struct {
    wni_export export;
    FILE *stream;                     /* NULL in the first pass */
    int64_t flash, pointers;          /* the constants so far: bytes, and pointers to strings */
    int64_t widths[WNI_MOST_BUFFERS]; /* of the arrays b0, b1, ... on the stack */
    bool busy[WNI_MOST_BUFFERS];
    bool has_kind[WNI_LAYER_KINDS], has_tanh;
} wni_header;

/* As fprintf, but $ stands for the prefix and @ for it in capitals. Never pass it a user's text. */
WNI_PRINTF(2, 3) void wni_put(const wni_header *h, const char *format, ...);
void wni_put_number(const wni_header *h, wni_number_text number, const char *after);

/* ---- layers.c ---- */

/* Takes a free buffer, with room for this many floats, and returns its number. */
int wni_take_buffer(wni_header *h, int64_t width);
/* Writes the code of the layers, whose input is in the buffer `in`. Returns that of the output. */
int wni_put_layers(wni_header *h, const wn_model *model, int in);
/* The functions which that code calls. */
void wni_put_helpers(const wni_header *h);

/* ---- columns.c ---- */

/* The names, categories and scaling of the inputs and targets, and PREFIX_category. */
void wni_put_columns(wni_header *h);
/* The code that turns a table's row into features in b0. */
void wni_put_encoding(const wni_header *h);

#endif
