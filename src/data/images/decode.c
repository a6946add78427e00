/* One image file. stb_image decodes it; the checks before, and the turning and resizing, are here.
 */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/images/image.h"
#include "data/images/stb.h"
#include "runtime/runtime.h"

enum { MOST_PIXELS = 1 << 28, FIRST_PIECE = 1 << 20 };

typedef struct {
    wni_file file;
    int width, height, channels; /* as stored */
    int orientation;             /* EXIF's, from 1 to 8 */
    bool ended;                  /* whether a JPEG has its last marker */
    bool adobe, four_inks;       /* whether it has Adobe's marker, and four components */
} image;

static uint32_t number_at(const uint8_t *p, int bytes, bool big_endian)
{
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | p[big_endian ? i : bytes - 1 - i];
    return value;
}

static int orientation_in_tiff(const uint8_t *tiff, size_t size)
{
    bool big = *tiff == 'M';
    size_t at = (size_t)number_at(tiff + 4, 4, big) + 2;
    for (uint32_t left = at <= size ? number_at(tiff + at - 2, 2, big) : 0; left && at + 12 <= size;
         left--, at += 12)
        if (number_at(tiff + at, 2, big) == 0x112) {
            uint32_t value = number_at(tiff + at + 8, 2, big);
            return value >= 1 && value <= 8 ? (int)value : 1;
        }
    return 1;
}

/* Sets a bit in `tables` for each Huffman table that a segment defines: 4 for DC, then 4 for AC. */
static bool defines_tables(const uint8_t *body, size_t size, unsigned *tables)
{
    for (size_t at = 0, codes; at < size; at += 17 + codes) {
        codes = 0;
        for (size_t i = 1; i < 17 && at + i < size; i++)
            codes += body[at + i];
        if (codes > 256 || at + 17 + codes > size)
            return false;
        *tables |= 1u << ((body[at] >> 2 & 4) | (body[at] & 3));
    }
    return true;
}

static bool scan_has_tables(const uint8_t *body, size_t size, unsigned tables, bool progressive)
{
    if (size != 4 + 2 * (size_t)*body)
        return false;
    bool starts_at_dc = body[size - 3] == 0, refines = body[size - 1] >> 4;
    bool dc = !progressive || (starts_at_dc && !refines), ac = !progressive || !starts_at_dc;
    for (size_t at = 2; at < size - 3; at += 2)
        if ((dc && !(tables & 1u << (body[at] >> 4 & 3))) ||
            (ac && !(tables & 16u << (body[at] & 3))))
            return false;
    return true;
}

/* Walks a JPEG's segments. False if a Huffman table is too long or missing, as in the frames of
 * some cameras' videos: stb_image 2.27 does not check, and runs outside its memory. */
static bool read_segments(image *m)
{
    const uint8_t *data = m->file.data;
    unsigned tables = 0;
    bool progressive = false;
    for (size_t at = 2, size = m->file.size; at + 1 < size && !m->ended; at++) {
        int marker = data[at + 1];
        m->ended = data[at] == 0xff && marker == 0xd9;
        if (data[at] != 0xff || !marker || marker == 0xff || (marker >= 0xd0 && marker <= 0xd9))
            continue; /* pixels, padding, or a marker that stands alone */
        size_t length = at + 4 <= size ? number_at(data + at + 2, 2, true) : 0;
        if (length < 2 || at + 2 + length > size)
            return marker != 0xc4;
        const uint8_t *body = data + at + 4;
        progressive |= marker == 0xc2;
        m->adobe |= marker == 0xee && length >= 14 && memcmp(body, "Adobe", 5) == 0;
        m->four_inks |= marker >= 0xc0 && marker <= 0xc2 && length >= 8 && body[5] == 4;
        if (marker == 0xe1 && length >= 16 && memcmp(body, "Exif\0", 6) == 0)
            m->orientation = orientation_in_tiff(body + 6, length - 8);
        if ((marker == 0xc4 && !defines_tables(body, length - 2, &tables)) ||
            (marker == 0xda && !scan_has_tables(body, length - 2, tables, progressive)))
            return false;
        at += 1 + length;
    }
    return true;
}

/* A PNG is chunks, each with a length, a name, a body and a checksum. */
static int orientation_in_png(const wni_file *file)
{
    for (size_t at = 8, length; at + 12 <= file->size; at += 12 + length) {
        length = number_at(file->data + at, 4, true);
        if (memcmp(file->data + at + 4, "eXIf", 4) == 0 && length >= 8 &&
            at + 12 + length <= file->size)
            return orientation_in_tiff(file->data + at + 8, length);
    }
    return 1;
}

/* The most pixels that one byte can stand for in a file's format, or 0 for an unknown format. */
static double densest(const wni_file *file)
{
    static const struct {
        const char *magic;
        double pixels;
    } formats[] = {
        {"\x89PNG", 8 * 1032}, {"\xff\xd8\xff", 1024}, {"GIF8", 4096}, {"BM", 8}, {"P5", 1},
        {"P6", 1 / 3.0}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strncmp((const char *)file->data, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].pixels;
    return 0;
}

/* A PNM header is four words, among which comments may stand, and a space. */
static size_t pnm_header_bytes(const char *text)
{
    const char *p = text, *spaces = " \t\r\n";
    for (int words = 0; words < 4 && *p;
         words += *p != '#', p += strcspn(p, *p == '#' ? "\r\n" : spaces))
        p += strspn(p, spaces);
    return (size_t)(p - text) + 1;
}

/* stb_image makes up the missing part of these formats in silence. */
static bool is_cut_short(const image *m)
{
    const uint8_t *data = m->file.data;
    size_t size = m->file.size;
    if (*data == 'B')
        return number_at(data + 2, 4, false) > size;
    if (*data == 'P')
        return pnm_header_bytes((const char *)data) + (size_t)m->width * m->height * m->channels >
               size;
    return *data == 0xff && !m->ended;
}

/* stb names only the last format that it tried, so errno tells of a lack of memory in another. */
static bool fail_to_decode(const char *path, wni_io_error *error)
{
    const char *why = wni_stb_failure();
    if (errno == ENOMEM || (why && strcmp(why, "outofmem") == 0))
        return wni_io_fail(error, WN_ERROR_MEMORY, "out of host memory to decode %s", path);
    return wni_io_fail(error, WN_ERROR_FORMAT,
                       "%s is damaged, or a kind of image that cannot be read (%s)", path, why);
}

static bool has_sound_size(const image *m, const char *path, wni_io_error *error)
{
    double pixels = m->width * fabs((double)m->height);
    return (pixels >= 1 && pixels <= MOST_PIXELS) ||
           wni_io_fail(error, WN_ERROR_FORMAT, "%s has %d x %d pixels; an image has 1 to 2^28",
                       path, m->width, m->height);
}

/* Stops after the first piece if that shows another kind of file, or too many pixels. */
static bool read_file(wni_file *file, const char *path, wni_io_error *error)
{
    struct stat info;
    if (path && stat(path, &info) == 0 && info.st_size >= INT_MAX)
        wni_io_fail(error, WN_ERROR_FORMAT, "%s is too large; an image is under 2 GiB", path);
    wni_reader *reader = error->status ? NULL : wni_reader_open(path, error);
    if (reader && wni_reader_append(reader, file, FIRST_PIECE) && file->size == FIRST_PIECE &&
        densest(file) > 0) {
        image m = {.file = *file};
        bool measured = (*file->data != 0xff || read_segments(&m)) &&
                        wni_stb_info(file->data, FIRST_PIECE, &m.width, &m.height, &m.channels);
        if (!measured || has_sound_size(&m, path, error))
            wni_reader_append(reader, file, INT_MAX);
    }
    wni_reader_close(reader);
    return file->data && !error->status;
}

/* The caller frees the file's data even if this fails. */
static bool open_image(image *m, const char *path, wni_io_error *error)
{
    const wni_file *file = &m->file;
    if (!read_file(&m->file, path, error))
        return false;
    if (densest(file) == 0)
        return wni_file_is_not(path, file, "a PNG, JPEG, BMP, GIF or binary PNM image", error);
    m->orientation = *file->data == 0x89 ? orientation_in_png(file) : 1;
    if (*file->data == 0xff && !read_segments(m))
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s is a JPEG whose Huffman tables are missing or damaged", path);
    if (m->four_inks && !m->adobe)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s is a CMYK JPEG without Adobe's marker, so its colours are not "
                           "known; convert it to RGB",
                           path);
    int size = file->size < INT_MAX ? (int)file->size : 0;
    errno = 0;
    if (!wni_stb_info(file->data, size, &m->width, &m->height, &m->channels))
        return fail_to_decode(path, error);
    m->height = abs(m->height); /* negative in a BMP that begins at the top */
    double pixels = (double)m->width * m->height;
    if (pixels > densest(file) * size || is_cut_short(m))
        return wni_io_fail(
            error, WN_ERROR_FORMAT,
            "%s is cut short: its %d bytes do not hold the %d x %d pixels that its header claims",
            path, size, m->width, m->height);
    if (!has_sound_size(m, path, error))
        return false;
    if (*file->data == 'P' && wni_stb_is_16_bit(file->data, size))
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s is a 16-bit PNM image; convert it to PNG",
                           path);
    return true;
}

static wni_image_shape upright_shape(const image *m)
{
    bool sideways = m->orientation > 4;
    return (wni_image_shape){sideways ? m->width : m->height, sideways ? m->height : m->width,
                             m->channels > 2 ? 3 : 1};
}

bool wni_image_measure(const char *path, wni_image_shape *shape, wni_io_error *error)
{
    image m = {0};
    bool good = open_image(&m, path, error);
    *shape = upright_shape(&m);
    free(m.file.data);
    return good;
}

/* The upright image: the pixel at (y, x) is the four bytes at first + y * down + x * right. */
typedef struct {
    const uint8_t *first;
    int64_t height, width, down, right;
} view;

static view upright_view(const image *m, const uint8_t *rgba)
{
    /* EXIF names the stored corner that belongs at the top left, and whether the axes swap. */
    int corner = (m->orientation - 1) % 4;
    bool sideways = m->orientation > 4, odd = corner == 1 || corner == 2, late = corner >= 2;
    bool from_right = sideways ? late : odd, from_bottom = sideways ? odd : late;
    wni_image_shape shape = upright_shape(m);
    int64_t along = from_right ? -4 : 4, across = (int64_t)m->width * (from_bottom ? -4 : 4);
    rgba +=
        (from_right ? -along * (m->width - 1) : 0) + (from_bottom ? -across * (m->height - 1) : 0);
    return (view){rgba, shape.height, shape.width, sideways ? along : across,
                  sideways ? across : along};
}

/* How much of old pixel `from` lies under new pixel `to`, on an axis that is cut into
 * old_size * new_size units. */
static int64_t overlap(int64_t from, int64_t to, int64_t old_size, int64_t new_size)
{
    return wni_min((from + 1) * new_size, (to + 1) * old_size) -
           wni_max(from * new_size, to * old_size);
}

/* A new pixel is the mean of the area that it covers, so thin strokes fade and never vanish. */
static void average(const view *v, wni_image_shape shape, int64_t row, int64_t column, uint8_t *to)
{
    int64_t ink[3] = {0}; /* the distance from white, weighted by area and opacity */
    int64_t left = column * v->width / shape.width;
    for (int64_t y = row * v->height / shape.height; y * shape.height < (row + 1) * v->height;
         y++) {
        int64_t tall = overlap(y, row, v->height, shape.height);
        for (int64_t x = left; x * shape.width < (column + 1) * v->width; x++) {
            const uint8_t *pixel = v->first + y * v->down + x * v->right;
            int64_t weight = tall * overlap(x, column, v->width, shape.width) * pixel[3];
            for (int c = 0; c < 3; c++)
                ink[c] += weight * (255 - pixel[c]);
        }
    }
    if (shape.channels == 1) /* luma, by ITU-R BT.601 */
        ink[0] = (299 * ink[0] + 587 * ink[1] + 114 * ink[2]) / 1000;
    int64_t whole = 255 * v->height * v->width;
    for (int c = 0; c < shape.channels; c++)
        to[c] = (uint8_t)(255 - (ink[c] + whole / 2) / whole);
}

/* A PNM header ends with the value of white, which stb_image takes for 255. */
static void brighten_pnm(const image *m, uint8_t *rgba)
{
    const char *text = (const char *)m->file.data, *word = text + pnm_header_bytes(text) - 1;
    while (word[-1] >= '0' && word[-1] <= '9')
        word--;
    long white = strtol(word, NULL, 10);
    for (size_t i = 0; white > 0 && white < 255 && i < (size_t)4 * m->width * m->height; i++)
        rgba[i] = (uint8_t)(rgba[i] < white ? (rgba[i] * 255L + white / 2) / white : 255);
}

/* RGBA as stored, for free(). */
static uint8_t *decode(image *m, const char *path, wni_io_error *error)
{
    uint8_t *rgba = NULL;
    if (open_image(m, path, error) &&
        !(rgba = wni_stb_load_rgba(m->file.data, (int)m->file.size, &m->width, &m->height,
                                   &m->channels)))
        fail_to_decode(path, error);
    if (rgba && *m->file.data == 'P')
        brighten_pnm(m, rgba);
    free(m->file.data);
    return rgba;
}

static void resize(view v, wni_image_shape shape, uint8_t *pixels)
{
    for (int row = 0; row < shape.height; row++)
        for (int column = 0; column < shape.width; column++, pixels += shape.channels)
            average(&v, shape, row, column, pixels);
}

uint8_t *wni_image_read(const char *path, wni_image_shape *shape, wni_io_error *error)
{
    image m = {0};
    uint8_t *rgba = decode(&m, path, error);
    if (!rgba)
        return NULL;
    wni_image_shape own = upright_shape(&m);
    *shape = (wni_image_shape){shape->height ? shape->height : own.height,
                               shape->width ? shape->width : own.width,
                               shape->channels ? shape->channels : own.channels};
    uint8_t *pixels = malloc((size_t)shape->height * shape->width * shape->channels);
    if (pixels)
        resize(upright_view(&m, rgba), *shape, pixels);
    else
        wni_io_fail_errno(error, "read", path);
    free(rgba);
    return pixels;
}
