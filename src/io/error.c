/* The error of a file operation, and what to call a file that is not what it should be. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "io/io.h"

bool wni_io_fail(wni_io_error *error, wn_status status, const char *format, ...)
{
    if (error->status)
        return false;
    error->status = status;
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return false;
}

bool wni_io_fail_errno(wni_io_error *error, const char *verb, const char *path)
{
    int code = errno;
    char cause[128] = "unknown error";
    strerror_r(code, cause, sizeof cause);
    return wni_io_fail(error, code == ENOMEM ? WN_ERROR_MEMORY : WN_ERROR_FILE, "cannot %s %s: %s",
                       verb, path, cause);
}

const char wni_kind_idx[] = "an IDX file", wni_kind_npy[] = "a NumPy array",
           wni_kind_safetensors[] = "a safetensors file";

static bool is_text(const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size && i < 512; i++)
        if (data[i] < '\t' || (data[i] > '\r' && data[i] < ' '))
            return false;
    return size > 0;
}

const char *wni_unread_image_kind(const uint8_t *data, size_t size)
{
    if (size < 12)
        return NULL;
    if (!memcmp(data, "RIFF", 4) && !memcmp(data + 8, "WEBP", 4))
        return "a WebP image";
    if (!memcmp(data + 4, "ftypavi", 7) || !memcmp(data + 4, "ftyphei", 7) ||
        !memcmp(data + 4, "ftypmif1", 8))
        return "an AVIF or HEIC image";
    return !memcmp(data, "II*\0", 4) || !memcmp(data, "MM\0*", 4) ? "a TIFF image" : NULL;
}

const char *wni_file_kind(const uint8_t *data, size_t size)
{
    static const struct {
        size_t at;
        const char *magic, *kind;
    } kinds[] = {
        {0, "PK\3\4", "a ZIP archive, as .zip, .npz, .xlsx and PyTorch's .pt files are"},
        {0, "\x1f\x8b\x08", "a gzip archive"},
        {0, "\3757zXZ", "an xz archive"},
        {0, "\x28\xb5\x2f\xfd", "a Zstandard archive"},
        {4, "1AY&SY", "a bzip2 archive"},
        {0, "\x93NUMPY", wni_kind_npy},
        {0, "\x89PNG", "a PNG image"},
        {0, "\xff\xd8\xff", "a JPEG image"},
        {0, "\x89HDF", "an HDF5 file"},
        {0, "PAR1\x15", "a Parquet file"},
        {0, "SQLite format 3", "an SQLite database"},
        {0, "%PDF-", "a PDF document"},
        {0, "\xd0\xcf\x11\xe0", "an Office document, as .xls files are"},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        size_t at = kinds[i].at, length = strlen(kinds[i].magic);
        if (size >= at + length && memcmp(data + at, kinds[i].magic, length) == 0)
            return kinds[i].kind;
    }
    if (size >= 262 && memcmp(data + 256, "\0ustar", 6) == 0) /* the zero tells it from text */
        return "a tar archive";
    if (size > 8 && memcmp(data + 4, "\0\0\0\0{", 5) == 0)
        return wni_kind_safetensors;
    if (size >= 4 && !data[0] && !data[1] && data[2] >= 8 && data[2] <= 14 && data[3])
        return wni_kind_idx;
    if (size > 2 && data[0] == 0x80 && data[1] >= 2 && data[1] <= 5)
        return "a Python pickle";
    return is_text(data, size) ? "text" : wni_unread_image_kind(data, size);
}

bool wni_file_is_not(const char *path, const wni_file *file, const char *wanted,
                     wni_io_error *error)
{
    const char *kind = wni_file_kind(file->data, file->size);
    return wni_io_fail(error, WN_ERROR_FORMAT, "%s is not %s%s%s", path, wanted,
                       kind ? ": it is " : "", kind ? kind : "");
}
