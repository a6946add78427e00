/* A file's text, handed out in chunks of whole rows. UTF-16 becomes UTF-8 on the way. */
#include <stdlib.h>
#include <string.h>

#include "data/tables/parse.h"

enum { CHUNK_BYTES = 1 << 20, LONGEST_ROW = 1 << 26, SAMPLE_LINES = 16 };

static bool make_room(wni_text *text, wni_chunk *chunk, size_t size)
{
    size += 2; /* for seal() */
    char *data = size > chunk->capacity ? realloc(chunk->data, size) : chunk->data;
    if (!data)
        return wni_io_fail_errno(text->error, "read", text->path);
    chunk->data = data;
    chunk->capacity = size > chunk->capacity ? size : chunk->capacity;
    return true;
}

/* The line feed lets every scan stop at a line end without watching the size. */
static void seal(wni_chunk *chunk)
{
    chunk->data[chunk->size] = '\n';
    chunk->data[chunk->size + 1] = '\0';
}

/* Converts the held bytes from `start` on. They move up first, so that the result, which is at most
 * half as long again, cannot overtake them. */
static bool from_utf16(wni_text *text, size_t start)
{
    wni_chunk *held = &text->held;
    size_t size = held->size - start, gap = size / 2 + 4;
    if (!make_room(text, held, held->size + gap))
        return false;
    char *to = held->data + start;
    const uint8_t *from = memmove(to + gap, to, size);
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t code = (uint32_t)from[i + !text->big_endian] << 8 | from[i + text->big_endian];
        if (code >> 10 == 0xdc00 >> 10 && text->surrogate)
            code = 0x10000 + ((text->surrogate & 0x3ff) << 10 | (code & 0x3ff));
        text->surrogate = code >> 10 == 0xd800 >> 10 ? code : 0;
        if (!text->surrogate)
            to = wni_put_utf8(to, code);
    }
    held->size = (size_t)(to - held->data);
    return true;
}

static bool read_more(wni_text *text, size_t bytes)
{
    wni_chunk *held = &text->held;
    size_t start = held->size;
    if (!make_room(text, held, start + bytes))
        return false;
    size_t count = text->ended ? 0 : wni_reader_read(text->reader, held->data + start, bytes);
    held->size += count;
    text->ended = count < bytes;
    if (text->utf16 && !from_utf16(text, start))
        return false;
    seal(held);
    return !text->error->status;
}

/* Without a byte-order mark, UTF-16 shows by the zero halves of its digits and separators. */
static void detect_utf16(wni_text *text)
{
    const uint8_t *bytes = (const uint8_t *)text->held.data;
    size_t size = text->held.size < 512 ? text->held.size : 512, zeros[2] = {0, 0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += !bytes[i];
    text->big_endian = !memcmp(bytes, "\xfe\xff", 2) || (zeros[0] > size / 4 && !zeros[1]);
    text->utf16 =
        text->big_endian || !memcmp(bytes, "\xff\xfe", 2) || (zeros[1] > size / 4 && !zeros[0]);
}

static bool is_binary(const wni_chunk *chunk)
{
    const uint8_t *bytes = (const uint8_t *)chunk->data;
    size_t size = chunk->size < 4096 ? chunk->size : 4096, controls = 0;
    for (size_t i = 0; i < size; i++)
        controls += bytes[i] && bytes[i] < '\t';
    const char *kind = wni_file_kind(bytes, chunk->size);
    return kind ? strcmp(kind, "text") != 0 : controls > size / 100 || !bytes[0] || !bytes[1];
}

static bool fail_on_long_row(wni_text *text)
{
    return wni_io_fail(text->error, WN_ERROR_FORMAT, "%s has a row of over %d MiB", text->path,
                       LONGEST_ROW >> 20);
}

/* Reads on until enough lines are held to show the layout, or as much as the longest row. */
static bool read_sample(wni_text *text)
{
    const wni_chunk *held = &text->held;
    size_t at = 0, line_start = 0;
    for (int lines = 0; !text->ended;) {
        for (; at < held->size && lines < SAMPLE_LINES; at++)
            if (wni_ends_line(held->data[at]))
                lines++, line_start = at + 1;
        if (lines == SAMPLE_LINES || held->size > LONGEST_ROW)
            return at - line_start <= LONGEST_ROW || fail_on_long_row(text);
        if (!read_more(text, (size_t)4 * CHUNK_BYTES))
            return false;
    }
    return true;
}

bool wni_text_open(wni_text *text, const char *path, wni_io_error *error)
{
    *text = (wni_text){.path = path, .error = error, .reader = wni_reader_open(path, error)};
    if (!text->reader || !read_more(text, CHUNK_BYTES))
        return false;
    detect_utf16(text);
    if (text->utf16 && !from_utf16(text, 0))
        return false;
    bool marked = text->held.size >= 3 && !memcmp(text->held.data, "\xef\xbb\xbf", 3);
    wni_text_skip(text, marked ? 3 : 0);
    if (is_binary(&text->held))
        return wni_file_is_not(path, &(wni_file){(uint8_t *)text->held.data, text->held.size},
                               "a table of text, such as a CSV file", error);
    return read_sample(text);
}

void wni_text_skip(wni_text *text, size_t bytes)
{
    text->held.size -= bytes;
    memmove(text->held.data, text->held.data + bytes, text->held.size);
    seal(&text->held);
}

bool wni_text_take(wni_text *text, char separator, wni_chunk *chunk)
{
    wni_chunk *held = &text->held;
    size_t cut = 0;
    for (size_t bytes = CHUNK_BYTES; !cut; bytes *= 2) {
        if (!read_more(text, bytes) || !held->size)
            return false;
        cut = text->ended ? held->size : wni_whole_rows(held->data, held->size, separator);
        if (!cut && held->size >= LONGEST_ROW) {
            cut = held->size; /* the caller finds the open quote, and knows its line */
            if (!memchr(held->data, '"', cut))
                return fail_on_long_row(text);
        }
    }
    wni_chunk rest = *chunk;
    rest.size = held->size - cut;
    if (!make_room(text, &rest, rest.size))
        return false;
    memcpy(rest.data, held->data + cut, rest.size);
    *chunk = *held;
    *held = rest;
    chunk->size = cut;
    seal(chunk);
    return true;
}

void wni_text_close(wni_text *text)
{
    wni_reader_close(text->reader);
    free(text->held.data);
}
