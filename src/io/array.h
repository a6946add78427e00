/* Files of arrays: IDX, NumPy's .npy and safetensors. */
#ifndef WNI_ARRAY_H
#define WNI_ARRAY_H

#include "io/io.h"
#include "io/json.h"

/* A type of number in a file. */
typedef struct {
    const char *name; /* in safetensors */
    char kind;        /* as in NumPy: 'b' for truth values, 'u', 'i' or 'f' */
    int bytes;
    int exponent_bits; /* of a float */
} wni_element;

/* NULL if there is no such type. */
const wni_element *wni_element_named(const char *name);
const wni_element *wni_element_like(char kind, int bytes);
const wni_element *wni_element_of(wn_dtype dtype);

typedef struct {
    const char *name; /* NULL in a format of one array */
    const wni_element *element;
    bool big_endian, column_major;
    wn_shape shape;
    const uint8_t *data; /* at any alignment */
} wni_array;

/* -1 for a shape whose size overflows. */
int64_t wni_array_bytes(const wni_array *array);
/* The tensor type that holds an array's values: floats, bytes, or other whole numbers. */
wn_dtype wni_array_dtype(const wni_array *array);
/* Whether `data` already is what wni_array_convert would make. */
bool wni_array_is(const wni_array *array, wn_dtype dtype);
/* Writes the values in row-major order. One that is out of the type's range is an error. */
bool wni_array_convert(const wni_array *array, wn_dtype dtype, void *to, const char *path,
                       wni_io_error *error);

/* A file in memory. Its arrays point into it, and have been checked against its size. */
typedef struct {
    const char *path;
    wni_file file;
    uint64_t claimed; /* the size that its header asks for */
    size_t count;
    wni_array *arrays;
    json_t *header, *metadata; /* of a safetensors file */
} wni_archive;

/* Reads any of the three formats, told by content. `wanted` ends the message "PATH is not ...".
 * Free the archive even if this fails. */
bool wni_archive_read(wni_archive *archive, const char *path, const char *wanted,
                      wni_io_error *error);
void wni_archive_free(wni_archive *archive);
const wni_array *wni_archive_find(const wni_archive *archive, const char *name);

/* These take little-endian, row-major arrays. `metadata`, which may be NULL, holds strings. */
void wni_npy_write(FILE *stream, const wni_array *array);
bool wni_safetensors_write(FILE *stream, const wni_array *arrays, size_t count, json_t *metadata,
                           wni_io_error *error);

/* ---- Between wni_archive_read and the formats ---- */

bool wni_idx_parse(wni_archive *archive, wni_io_error *error);
bool wni_npy_parse(wni_archive *archive, wni_io_error *error);
bool wni_safetensors_parse(wni_archive *archive, wni_io_error *error);
/* Makes `array`, whose values start at this byte and end the file, the archive's only one. */
bool wni_archive_hold_one(wni_archive *archive, wni_array array, size_t start, wni_io_error *error);
/* These fail unless the file has at least, or exactly, this many bytes. */
bool wni_archive_reaches(wni_archive *archive, uint64_t end, wni_io_error *error);
bool wni_archive_ends_at(wni_archive *archive, uint64_t end, wni_io_error *error);

#endif
