/* Atomic writes: a temporary file, fsync, and a rename. */
#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for realpath */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/io.h"

/* Not mkstemp: its files ignore the umask, and only their owner could read the result. */
static FILE *open_temporary(wni_writer *writer)
{
    size_t size = strlen(writer->target) + 48;
    char *name = malloc(size);
    for (int attempt = 0; name && attempt < 1000; attempt++) {
        snprintf(name, size, "%s.%ld-%d.part", writer->target, (long)getpid(), attempt);
        FILE *stream = fopen(name, "wbxe");
        if (stream) {
            writer->temporary = name;
            return stream;
        }
        if (errno != EEXIST)
            break;
    }
    free(name);
    return NULL;
}

bool wni_writer_open(wni_writer *writer, const char *path, wni_io_error *error)
{
    *writer = (wni_writer){.path = path};
    if (!path || !*path)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "the path is %s", path ? "empty" : "NULL");
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        writer->stream = fopen(path, "wbe"); /* a pipe or a device is not to be replaced */
    } else if (!exists || access(path, W_OK) == 0) {
        writer->target = exists ? realpath(path, NULL) : strdup(path); /* links stay links */
        writer->stream = writer->target ? open_temporary(writer) : NULL;
        if (writer->stream && exists)
            fchmod(fileno(writer->stream), old.st_mode & 0777);
    }
    if (writer->stream)
        return true;
    wni_io_fail_errno(error, "write", path);
    wni_writer_discard(writer);
    return false;
}

/* Makes the rename itself last. Some file systems refuse, and the file is whole either way. */
static void sync_folder_of(char *path)
{
    int folder = open(dirname(path), O_RDONLY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool wni_writer_commit(wni_writer *writer, wni_io_error *error)
{
    FILE *stream = writer->stream;
    bool done = fflush(stream) == 0 && !ferror(stream);
    if (done && writer->temporary)
        done = fsync(fileno(stream)) == 0 && rename(writer->temporary, writer->target) == 0;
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
