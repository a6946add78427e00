/* Writing an image file by stb_image_write. Its functions are static, so that they cannot clash
 * with a copy in the user's program. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "data/images/image.h"

enum { JPEG_QUALITY = 95, ZLIB_LEVEL = 5 };

/* When memory runs out, stb's own deflate crashes, and its PNG writer leaks the deflated rows. So
 * zlib deflates them, and wni_image_write frees them. */
static _Thread_local uint8_t *deflated;

#ifndef __clang_analyzer__
static uint8_t *deflate_rows(const uint8_t *rows, int size, int *deflated_size)
{
    uLong room = compressBound((uLong)size);
    if (!(deflated = malloc(room)) || compress2(deflated, &room, rows, size, ZLIB_LEVEL) != Z_OK)
        return NULL;
    *deflated_size = (int)room;
    return deflated;
}

#define STBIW_ZLIB_COMPRESS(rows, size, deflated_size, level)                                      \
    deflate_rows(rows, size, deflated_size)
#define STBIW_MALLOC malloc
#define STBIW_REALLOC realloc
#define STBIW_FREE(memory) free((void *)(memory) == deflated ? NULL : (memory))
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#endif
/* Its JPEG writer shifts used bits out of a signed int, which compilers define and UBSan reports.
 */
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("shift"))), apply_to = function)
#endif
#include <stb_image_write.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

static void put_bytes(void *stream, void *bytes, int count)
{
    fwrite(bytes, 1, (size_t)count, stream);
}

bool wni_image_write(const char *path, wni_image_shape s, const uint8_t *pixels,
                     wni_io_error *error)
{
    wni_writer writer;
    if (!wni_writer_open(&writer, path, error))
        return false;
    const char *ending = strrchr(path, '.') ? strrchr(path, '.') : "";
    FILE *to = writer.stream;
    bool encoded;
    if (strcasecmp(ending, ".jpg") == 0 || strcasecmp(ending, ".jpeg") == 0)
        encoded = stbi_write_jpg_to_func(put_bytes, to, s.width, s.height, s.channels, pixels,
                                         JPEG_QUALITY);
    else if (strcasecmp(ending, ".bmp") == 0)
        encoded = stbi_write_bmp_to_func(put_bytes, to, s.width, s.height, s.channels, pixels);
    else
        encoded = stbi_write_png_to_func(put_bytes, to, s.width, s.height, s.channels, pixels, 0);
    free(deflated);
    deflated = NULL;
    if (encoded)
        return wni_writer_commit(&writer, error);
    wni_writer_discard(&writer);
    return wni_io_fail(error, WN_ERROR_MEMORY, "out of host memory to encode %s", path);
}
