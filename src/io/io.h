/* Files as bytes: reading them, gzipped or not, writing them atomically, and numbers as text.
 * Nothing in src/io knows a context or a device. A call that fails fills in a wni_io_error and
 * returns false or NULL; the caller hands it on: wni_fail(ctx, e.status, "%s", e.message). */
#ifndef WNI_IO_H
#define WNI_IO_H

#include <stddef.h>
#include <stdio.h>

#include "warpnet/base.h"

#define WNI_BOM "\xef\xbb\xbf" /* the byte-order mark, in UTF-8 */

/* Starts as {0}, and keeps the first failure. */
typedef struct {
    wn_status status;
    char message[900];
} wni_io_error;

/* Both return false. The second says "cannot VERB PATH: " and what errno means. */
__attribute__((format(printf, 3, 4))) bool wni_io_fail(wni_io_error *error, wn_status status,
                                                       const char *format, ...);
bool wni_io_fail_errno(wni_io_error *error, const char *verb, const char *path);

/* ---- Reading ----
 * Content that is gzipped is unzipped, whatever the name. No reader wants a folder, an empty file,
 * a web page, a Git LFS pointer or a gzip stream that is cut short, so these are errors here. */

typedef struct wni_reader wni_reader;

/* Piece by piece; pipes work too. `path` and `error` must outlast the reader. wni_reader_read fills
 * `to` unless the file ends or fails: after a short count, look at the error. */
wni_reader *wni_reader_open(const char *path, wni_io_error *error);
size_t wni_reader_read(wni_reader *reader, void *to, size_t bytes);
void wni_reader_close(wni_reader *reader);

typedef struct {
    uint8_t *data; /* for free(); a zero byte follows the content */
    size_t size;
} wni_file;

/* Reads on until `file` holds `most` bytes, or all. Content of more than half the memory that the
 * process may use is refused. Free the data even if this fails. */
bool wni_reader_append(wni_reader *reader, wni_file *file, size_t most);

/* What content that begins with these bytes is, for a message: "a ZIP archive", "a PNG image",
 * "text" and so on. NULL if it is of no known kind. */
const char *wni_file_kind(const uint8_t *data, size_t size);
/* The same if it is an image in a format that is not read, such as WebP; else NULL. */
const char *wni_unread_image_kind(const uint8_t *data, size_t size);
/* Three of its answers, to compare by address. */
extern const char wni_kind_idx[], wni_kind_npy[], wni_kind_safetensors[];
/* Fails with "PATH is not WANTED: it is KIND", or without the last part if the kind is unknown. */
bool wni_file_is_not(const char *path, const wni_file *file, const char *wanted,
                     wni_io_error *error);

/* ---- Writing ----
 * The bytes go to a temporary file beside the target, which takes its place once they are on the
 * disk: a kill or a full disk leaves the previous file whole. Links stay links. A pipe, a device or
 * an open descriptor, such as /dev/stdout, is written to directly. */

typedef struct {
    FILE *stream; /* write with stdio and check nothing: wni_writer_commit does */
    const char *path;
    char *target, *temporary;
} wni_writer;

/* One of the other two must follow an open that succeeded. */
bool wni_writer_open(wni_writer *writer, const char *path, wni_io_error *error);
bool wni_writer_commit(wni_writer *writer, wni_io_error *error);
void wni_writer_discard(wni_writer *writer);

/* ---- Numbers, the same in any locale ---- */

static inline bool wni_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Reads digits with a sign, this decimal mark and an exponent. Returns their end, or NULL. */
const char *wni_plain_number(const char *text, char mark, double *value);
/* Whether all of the text is such a number, with a point. */
bool wni_is_number(const char *text, double *value);

typedef struct {
    char text[32];
} wni_number_text;

/* Short text that reads back as the same value: wni_show_double(x).text. */
wni_number_text wni_show_double(double value);
wni_number_text wni_show_float(float value);

#endif
