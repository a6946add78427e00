/* Reading a file through zlib, which unzips gzipped content and hands on any other as it is. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <zlib.h>

#include "io/io.h"
#include "runtime/quota.h"

enum { BUFFER_BYTES = 1 << 15, START_BYTES = 1 << 12, SMALL_FILE = 1 << 22 };

struct wni_reader {
    const char *path;
    wni_io_error *error;
    gzFile file;
    char start[START_BYTES + 1]; /* read on opening, to see what the content is */
    size_t start_size, start_taken;
};

static size_t read_on(wni_reader *reader, void *to, size_t bytes)
{
    size_t count = gzfread(to, 1, bytes, reader->file);
    int code;
    const char *path = reader->path, *why = gzerror(reader->file, &code); /* "PATH: cause" */
    if (code == Z_BUF_ERROR)
        wni_io_fail(reader->error, WN_ERROR_FORMAT,
                    "%s is cut short: its gzip stream has no end; get the file again", path);
    else if (code == Z_DATA_ERROR)
        wni_io_fail(reader->error, WN_ERROR_FORMAT, "%s is a damaged gzip archive%s", path,
                    why + strlen(path));
    else if (code == Z_MEM_ERROR)
        wni_io_fail(reader->error, WN_ERROR_MEMORY, "out of host memory to read %s", path);
    else if (code != Z_OK)
        wni_io_fail(reader->error, WN_ERROR_FILE, "cannot read %s", why);
    return count;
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
    text += begins(text, WNI_BOM) ? 3 : 0;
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
    if (!reader || !(reader->file = gzopen(path, "rbe"))) {
        wni_io_fail_errno(error, "open", path);
        free(reader);
        return NULL;
    }
    reader->path = path;
    reader->error = error;
    gzbuffer(reader->file, BUFFER_BYTES);
    reader->start_size = read_on(reader, reader->start, START_BYTES);
    const char *wrong = reader->start_size ? impostor(reader->start) : "empty";
    if (wrong)
        wni_io_fail(error, WN_ERROR_FORMAT, "%s is %s", path, wrong);
    if (!error->status)
        return reader;
    wni_reader_close(reader);
    return NULL;
}

size_t wni_reader_read(wni_reader *reader, void *to, size_t bytes)
{
    size_t held = reader->start_size - reader->start_taken;
    held = held < bytes ? held : bytes;
    memcpy(to, reader->start + reader->start_taken, held);
    reader->start_taken += held;
    return held + read_on(reader, (char *)to + held, bytes - held);
}

void wni_reader_close(wni_reader *reader)
{
    if (reader)
        gzclose(reader->file);
    free(reader);
}

/* Room follows what the file has delivered, never what a header in it claims. */
bool wni_reader_append(wni_reader *reader, wni_file *file, size_t most)
{
    size_t limit = SMALL_FILE; /* asking for the quota costs more than a small file does */
    struct stat info;
    size_t room = stat(reader->path, &info) == 0 ? (size_t)info.st_size + 1 : 1;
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
