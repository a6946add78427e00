/* Reading a file, through zlib if its content is gzipped. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <zlib.h>

#include "io/io.h"
#include "runtime/quota.h"

enum { BUFFER_BYTES = 1 << 17, SMALL_FILE = 1 << 22, LARGEST_STEP = 1 << 30 };

struct wni_reader {
    const char *path;
    wni_io_error *error;
    FILE *stream;
    bool zipped, between_members;
    z_stream zip; /* next_in and avail_in are the unread part of `buffer`, zipped or not */
    uint8_t buffer[BUFFER_BYTES + 1];
};

static size_t read_raw(wni_reader *reader, void *to, size_t bytes)
{
    size_t count = fread(to, 1, bytes, reader->stream);
    if (ferror(reader->stream))
        wni_io_fail_errno(reader->error, "read", reader->path);
    return count;
}

static bool refill(wni_reader *reader)
{
    if (!reader->zip.avail_in) {
        reader->zip.next_in = reader->buffer;
        reader->zip.avail_in = (uInt)read_raw(reader, reader->buffer, BUFFER_BYTES);
    }
    return reader->zip.avail_in > 0;
}

static bool begins(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* What a failed download or clone leaves under the name of the real file. */
static const char *impostor(const char *text)
{
    if (begins(text, "version https://git-lfs"))
        return "a Git LFS pointer, not the data; run `git lfs pull`";
    text += begins(text, "\xef\xbb\xbf") ? 3 : 0;
    text += strspn(text, " \t\r\n");
    if (begins(text, "<!doctype html") || begins(text, "<html") || begins(text, "<head>"))
        return "an HTML page, not the data; a download probably failed";
    if (begins(text, "<?xml") && strstr(text, "<Error>"))
        return "a server's XML error page, not the data; a download probably failed";
    return NULL;
}

wni_reader *wni_reader_open(const char *path, wni_io_error *error)
{
    if (!path) {
        wni_io_fail(error, WN_ERROR_ARGUMENT, "the path is NULL");
        return NULL;
    }
    wni_reader *reader = calloc(1, sizeof *reader);
    if (!reader || !(reader->stream = fopen(path, "rbe"))) {
        wni_io_fail_errno(error, "open", path);
        free(reader);
        return NULL;
    }
    reader->path = path;
    reader->error = error;
    const char *wrong = refill(reader) ? impostor((const char *)reader->buffer) : "empty";
    if (wrong)
        wni_io_fail(error, WN_ERROR_FORMAT, "%s is %s", path, wrong);
    reader->zipped = memcmp(reader->buffer, "\x1f\x8b\x08", 3) == 0;
    if (reader->zipped && inflateInit2(&reader->zip, 16 + MAX_WBITS) != Z_OK)
        wni_io_fail(error, WN_ERROR_MEMORY, "out of host memory to unzip %s", path);
    if (!error->status)
        return reader;
    wni_reader_close(reader);
    return NULL;
}

static size_t unzip(wni_reader *reader, uint8_t *to, size_t bytes)
{
    z_stream *zip = &reader->zip;
    size_t done = 0;
    while (done < bytes && !reader->error->status) {
        bool more = refill(reader);
        if (reader->between_members && (!more || *zip->next_in != 0x1f))
            break; /* like gzip, ignore padding after the last member */
        zip->next_out = to + done;
        zip->avail_out = (uInt)(bytes - done < LARGEST_STEP ? bytes - done : LARGEST_STEP);
        int answer = inflate(zip, Z_NO_FLUSH);
        done = (size_t)(zip->next_out - to);
        reader->between_members = answer == Z_STREAM_END;
        if (answer == Z_STREAM_END)
            inflateReset(zip);
        else if (answer == Z_BUF_ERROR)
            wni_io_fail(reader->error, WN_ERROR_FORMAT,
                        "%s is cut short: its gzip stream has no end; get the file again",
                        reader->path);
        else if (answer != Z_OK)
            wni_io_fail(reader->error, WN_ERROR_FORMAT, "%s is a damaged gzip archive: %s",
                        reader->path, zip->msg ? zip->msg : zError(answer));
    }
    return done;
}

size_t wni_reader_read(wni_reader *reader, void *to, size_t bytes)
{
    if (reader->zipped)
        return unzip(reader, to, bytes);
    size_t held = bytes < reader->zip.avail_in ? bytes : reader->zip.avail_in;
    memcpy(to, reader->zip.next_in, held);
    reader->zip.next_in += held;
    reader->zip.avail_in -= (uInt)held;
    return held + read_raw(reader, (uint8_t *)to + held, bytes - held);
}

void wni_reader_close(wni_reader *reader)
{
    if (!reader)
        return;
    if (reader->zipped)
        inflateEnd(&reader->zip);
    fclose(reader->stream);
    free(reader);
}

/* Room follows what the file has delivered, never what a header in it claims. */
bool wni_reader_append(wni_reader *reader, wni_file *file, size_t most)
{
    size_t limit = SMALL_FILE; /* the quota takes some reading itself */
    struct stat info;
    size_t room = fstat(fileno(reader->stream), &info) == 0 ? (size_t)info.st_size + 1 : 1;
    for (room = room > file->size ? room : 4 * file->size;;
         room = room < limit && 4 * room > limit ? limit : 4 * room) {
        room = room < most ? room : most;
        if (room >= limit && limit == SMALL_FILE)
            limit = wni_host_memory() / 2;
        uint8_t *data = room <= limit ? realloc(file->data, room + 1) : NULL;
        if (!data)
            return wni_io_fail(reader->error, WN_ERROR_MEMORY,
                               "%s holds more than fits in host memory (%zu MiB)", reader->path,
                               (room < limit ? room : limit) >> 20);
        file->data = data;
        file->size += wni_reader_read(reader, data + file->size, room - file->size);
        data[file->size] = 0;
        if (file->size < room || room == most)
            return !reader->error->status;
    }
}
