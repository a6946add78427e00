/* A file's text, handed out in chunks of whole rows. It becomes UTF-8 on the way. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/tables/csv/internal.h"

enum { CHUNK_BYTES = 1 << 20, LONGEST_ROW = 1 << 26, SAMPLE_LINES = 16 };

bool wni_chunk_reserve(wni_chunk *chunk, size_t size)
{
    if (size + 2 <= chunk->capacity)
        return true;
    size += size / 4 + 2;
    char *data = realloc(chunk->data, size);
    if (data)
        *chunk = (wni_chunk){data, chunk->size, size};
    return data;
}

static bool make_room(wni_stream *stream, wni_chunk *chunk, size_t size)
{
    return wni_chunk_reserve(chunk, size) || wni_io_fail_errno(stream->error, "read", stream->path);
}

/* The line feed lets every scan stop at a line end without watching the size. */
static void seal(wni_chunk *chunk)
{
    chunk->data[chunk->size] = '\n';
    chunk->data[chunk->size + 1] = '\0';
}

/* Converts the held bytes from `start` on. */
static bool decode(wni_stream *stream, size_t start)
{
    wni_chunk *held = &stream->held, *raw = &stream->raw;
    wni_decoder *decoder = &stream->decoder;
    size_t size = held->size - start;
    if (!stream->encoding && !raw->size && wni_is_ascii(held->data + start, size))
        return true;
    if (!make_room(stream, raw, raw->size + size) ||
        !make_room(stream, held, start + WNI_TEXT_GROWTH * (raw->size + size + 1)) ||
        (!decoder->named && !decoder->check &&
         !wni_decoder_open(decoder, stream->encoding, stream->error)))
        return false;
    memcpy(raw->data + raw->size, held->data + start, size);
    const char *from = raw->data, *end = from + raw->size + size;
    char *to = held->data + start;
    while (!wni_decode(decoder, &from, end, stream->ended, &to)) {
        if (stream->named)
            return wni_io_fail(
                stream->error, WN_ERROR_FORMAT,
                "%s is not valid %.100s at byte %" PRId64 "; see the encoding option", stream->path,
                stream->encoding, stream->position + (from - raw->data));
        from += end - from > 1 ? 2 : 1; /* half of a character of UTF-16 */
    }
    held->size = (size_t)(to - held->data);
    stream->position += from - raw->data;
    raw->size = (size_t)(end - from);
    memmove(raw->data, from, raw->size);
    return true;
}

static bool read_bytes(wni_stream *stream, size_t bytes)
{
    wni_chunk *held = &stream->held;
    if (!make_room(stream, held, held->size + bytes))
        return false;
    size_t count =
        stream->ended ? 0 : wni_reader_read(stream->reader, held->data + held->size, bytes);
    held->size += count;
    stream->ended = count < bytes;
    seal(held);
    return !stream->error->status;
}

static bool read_more(wni_stream *stream, size_t bytes)
{
    size_t start = stream->held.size;
    if (!read_bytes(stream, bytes) || !decode(stream, start))
        return false;
    seal(&stream->held);
    return true;
}

/* Without a byte-order mark, UTF-16 shows by the zero halves of its digits and separators. */
static const char *utf16_in(const wni_chunk *chunk)
{
    size_t size = chunk->size < 512 ? chunk->size : 512, zeros[2] = {0, 0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += !chunk->data[i];
    if (!memcmp(chunk->data, "\xfe\xff", 2) || (zeros[0] > size / 4 && !zeros[1]))
        return "UTF-16BE";
    return !memcmp(chunk->data, "\xff\xfe", 2) || (zeros[1] > size / 4 && !zeros[0]) ? "UTF-16LE"
                                                                                     : NULL;
}

/* Refuses a known kind of binary file, and once the bytes are `decoded`, an unknown kind too. */
static bool expect_text(wni_stream *stream, bool decoded)
{
    wni_file start = {(uint8_t *)stream->held.data, stream->held.size};
    size_t size = start.size < 4096 ? start.size : 4096, controls = 0;
    for (size_t i = 0; i < size; i++)
        controls += start.data[i] && start.data[i] < '\t';
    const char *kind = wni_file_kind(start.data, start.size);
    bool binary = kind ? strcmp(kind, "text") != 0
                       : decoded && (controls > size / 100 || !start.data[0] || !start.data[1]);
    return !binary ||
           wni_file_is_not(stream->path, &start,
                           kind ? "a table of text, such as a CSV file"
                                : "a table of text, unless the encoding option is needed",
                           stream->error);
}

static bool fail_on_long_row(wni_stream *stream)
{
    return wni_io_fail(stream->error, WN_ERROR_FORMAT, "%s has a row of over %d MiB", stream->path,
                       LONGEST_ROW >> 20);
}

/* Reads on until enough lines are held to show the layout, or as much as the longest row. */
static bool read_sample(wni_stream *stream)
{
    const wni_chunk *held = &stream->held;
    size_t at = 0, line_start = 0;
    for (int lines = 0; !stream->ended;) {
        for (; at < held->size && lines < SAMPLE_LINES; at++)
            if (wni_ends_line(held->data[at]))
                lines++, line_start = at + 1;
        if (lines == SAMPLE_LINES || held->size > LONGEST_ROW)
            return at - line_start <= LONGEST_ROW || fail_on_long_row(stream);
        if (!read_more(stream, (size_t)4 * CHUNK_BYTES))
            return false;
    }
    return true;
}

bool wni_stream_open(wni_stream *stream, const char *path, const char *encoding,
                     wni_io_error *error)
{
    *stream = (wni_stream){.path = path, .error = error, .named = encoding && *encoding};
    stream->reader = wni_reader_open(path, error);
    if (!stream->reader || !read_bytes(stream, CHUNK_BYTES) || !expect_text(stream, false))
        return false;
    stream->encoding = stream->named ? encoding : utf16_in(&stream->held);
    if (!decode(stream, 0))
        return false;
    size_t marks = 0; /* a program that does not know the byte-order mark may have added a second */
    while (marks + 3 <= stream->held.size && !memcmp(stream->held.data + marks, WNI_BOM, 3))
        marks += 3;
    wni_stream_skip(stream, marks);
    return expect_text(stream, true) && read_sample(stream);
}

void wni_stream_skip(wni_stream *stream, size_t bytes)
{
    stream->held.size -= bytes;
    memmove(stream->held.data, stream->held.data + bytes, stream->held.size);
    seal(&stream->held);
}

bool wni_stream_take(wni_stream *stream, char separator, wni_chunk *chunk)
{
    wni_chunk *held = &stream->held;
    size_t cut = 0;
    for (size_t bytes = CHUNK_BYTES; !cut; bytes *= 2) {
        if (!read_more(stream, bytes) || !held->size)
            return false;
        cut = stream->ended ? held->size : wni_whole_rows(held->data, held->size, separator);
        if (!cut && held->size >= LONGEST_ROW) {
            cut = held->size; /* the caller finds the open quote, and knows its line */
            if (!memchr(held->data, '"', cut))
                return fail_on_long_row(stream);
        }
    }
    wni_chunk rest = *chunk;
    rest.size = held->size - cut;
    if (!make_room(stream, &rest, rest.size))
        return false;
    memcpy(rest.data, held->data + cut, rest.size);
    *chunk = *held;
    *held = rest;
    chunk->size = cut;
    seal(chunk);
    return true;
}

void wni_stream_close(wni_stream *stream)
{
    wni_reader_close(stream->reader);
    wni_decoder_close(&stream->decoder);
    free(stream->raw.data);
    free(stream->held.data);
}
