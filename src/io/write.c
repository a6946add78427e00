/* Atomic writes: a temporary file, fsync, and a rename. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for O_TMPFILE */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/io.h"

enum { MOST_LINKS = 40 };

/* The length of a path up to and with its last slash. */
static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* The path at the end of any links, for free(); that file need not exist. The links in /proc stand
 * for open descriptors and not for names, so it stops at one of those, and sets `descriptor`. */
static char *follow_links(const char *path, bool *descriptor)
{
    char *at = strdup(path), text[PATH_MAX];
    struct stat link, proc;
    for (int links = 0; at && lstat(at, &link) == 0 && S_ISLNK(link.st_mode); links++) {
        if ((*descriptor = stat("/proc/self", &proc) == 0 && proc.st_dev == link.st_dev))
            break;
        errno = ELOOP;
        int length = links < MOST_LINKS ? (int)readlink(at, text, sizeof text) : -1;
        size_t size = strlen(at) + sizeof text + 1;
        char *next = length > 0 ? malloc(size) : NULL;
        if (next)
            snprintf(next, size, "%.*s%.*s", *text == '/' ? 0 : folder_length(at), at, length,
                     text);
        free(at);
        at = next;
    }
    return at;
}

/* A copy of our own descriptor shares its place in the file, so the bytes come after what was
 * printed there, and before what will be. Another process's file is appended to. */
static FILE *open_descriptor(const char *link, const struct stat *file)
{
    int number = (int)strtol(link + folder_length(link), NULL, 10);
    struct stat own;
    if (fstat(number, &own) != 0 || own.st_dev != file->st_dev || own.st_ino != file->st_ino)
        return fopen(link, "abe");
    if (number == STDOUT_FILENO)
        fflush(stdout);
    int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    FILE *stream = copy < 0 ? NULL : fdopen(copy, "wb");
    if (copy >= 0 && !stream)
        close(copy);
    return stream;
}

static int open_folder_of(const char *path, int flags)
{
    char *copy = strdup(path);
    int file = copy ? open(dirname(copy), flags | O_CLOEXEC, 0666) : -1;
    free(copy);
    return file;
}

/* Gives the stream a free name beside the target, or opens it under one. It is not made from the
 * target's name, which may be as long as a name can be. Not mkstemp: its files ignore the umask,
 * and only their owner could read the result. */
static bool name_temporary(wni_writer *writer)
{
    size_t size = strlen(writer->target) + 48;
    char *name = malloc(size), nameless[48];
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d",
             writer->stream ? fileno(writer->stream) : 0);
    for (int attempt = 0; name && attempt < 1000; attempt++) {
        snprintf(name, size, "%.*s.warpnet-%ld-%d.part", folder_length(writer->target),
                 writer->target, (long)getpid(), attempt);
        if (writer->stream ? linkat(AT_FDCWD, nameless, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                           : (writer->stream = fopen(name, "wbxe")) != NULL) {
            writer->temporary = name;
            return true;
        }
        if (errno != EEXIST)
            break;
    }
    free(name);
    return false;
}

/* Where the system allows, the file has no name until it is whole, so a kill leaves no litter. */
static void open_temporary(wni_writer *writer)
{
#ifdef O_TMPFILE
    int file =
        access("/proc/self/fd", X_OK) ? -1 : open_folder_of(writer->target, O_TMPFILE | O_WRONLY);
    if (file >= 0 && !(writer->stream = fdopen(file, "wb")))
        close(file);
#endif
    if (!writer->stream)
        name_temporary(writer);
}

bool wni_writer_open(wni_writer *writer, const char *path, wni_io_error *error)
{
    *writer = (wni_writer){.path = path};
    if (!path || !*path)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "the path is %s", path ? "empty" : "NULL");
    struct stat old;
    bool exists = stat(path, &old) == 0;
    bool descriptor = false;
    char *end = follow_links(path, &descriptor);
    if (end && exists && descriptor) {
        writer->stream = open_descriptor(end, &old);
    } else if (exists && !S_ISREG(old.st_mode)) {
        writer->stream = fopen(path, "wbe"); /* a pipe or a device is not to be replaced */
    } else if (end && (!exists || access(path, W_OK) == 0)) {
        writer->target = end;
        end = NULL;
        open_temporary(writer);
        if (writer->stream && exists)
            fchmod(fileno(writer->stream), old.st_mode & 0777);
    }
    free(end);
    if (writer->stream)
        return true;
    wni_io_fail_errno(error, "write", path);
    wni_writer_discard(writer);
    return false;
}

/* Makes the rename itself last. Some file systems refuse, and the file is whole either way. */
static void sync_folder_of(const char *path)
{
    int folder = open_folder_of(path, O_RDONLY);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool wni_writer_commit(wni_writer *writer, wni_io_error *error)
{
    FILE *stream = writer->stream;
    bool done = fflush(stream) == 0 && !ferror(stream);
    if (done && writer->target)
        done = fsync(fileno(stream)) == 0 && (writer->temporary || name_temporary(writer)) &&
               rename(writer->temporary, writer->target) == 0;
    if (!done) {
        wni_io_fail_errno(error, "write", writer->path);
    } else if (writer->temporary) {
        sync_folder_of(writer->temporary);
        free(writer->temporary);
        writer->temporary = NULL;
    }
    wni_writer_discard(writer);
    return done;
}

void wni_writer_discard(wni_writer *writer)
{
    if (writer->stream)
        fclose(writer->stream);
    if (writer->temporary)
        unlink(writer->temporary);
    free(writer->temporary);
    free(writer->target);
    *writer = (wni_writer){0};
}
