/* The files that a program will write, checked before its work starts. */
#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for realpath */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "outputs.h"

/* A file that exists; or the folder of one that does not, and its name there. */
typedef struct {
    struct stat info;
    char name[NAME_MAX + 1];
    int error; /* why it cannot be written, or 0 */
} place;

/* Where a link leads whose file is not there yet. */
static const char *past_links(const char *path, char target[PATH_MAX])
{
    char text[PATH_MAX];
    for (ssize_t size; (size = readlink(path, text, sizeof text)) > 0; path = target) {
        const char *slash = *text == '/' ? NULL : strrchr(path, '/');
        size_t folder = slash ? (size_t)(slash + 1 - path) : 0;
        if (folder + (size_t)size >= PATH_MAX)
            break;
        memmove(target, path, folder);
        snprintf(target + folder, PATH_MAX - folder, "%.*s", (int)size, text);
    }
    return path;
}

static bool is_descriptor(const char *path)
{
    return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

static place place_of(const char *path)
{
    place p = {.name = ""};
    char target[PATH_MAX], folder[PATH_MAX];
    bool exists = stat(path, &p.info) == 0;
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        p.error = errno;
    else if (exists && S_ISDIR(p.info.st_mode))
        p.error = EISDIR;
    if (p.error || (exists && (!S_ISREG(p.info.st_mode) || is_descriptor(path))))
        return p;
    /* Even a file that exists is written beside itself first. */
    path = exists ? (realpath(path, target) ? target : path) : past_links(path, target);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    snprintf(p.name, sizeof p.name, "%.*s", NAME_MAX, exists ? "" : name);
    if (access(folder, W_OK) != 0 || (!exists && stat(folder, &p.info) != 0))
        p.error = errno;
    return p;
}

/* Whether `path`, which may be NULL, names the same file. Devices and pipes may be shared. */
static bool is_at(place a, const char *path)
{
    if (!path)
        return false;
    place b = place_of(path);
    return a.info.st_dev == b.info.st_dev && a.info.st_ino == b.info.st_ino &&
           strcmp(a.name, b.name) == 0 && (*a.name || S_ISREG(a.info.st_mode));
}

static const char *path_of(const flag *f, enum flag_kind kind)
{
    return f->kind == kind ? *(const char **)f->value : NULL;
}

void check_outputs(cli *app, const flag *flags, int count, cli_list arguments)
{
    for (int i = 0; i < count; i++) {
        const char *path = path_of(&flags[i], FLAG_OUTPUT);
        if (!path)
            continue;
        place p = place_of(path);
        if (p.error)
            cli_fail(app, CLI_FAILURE, "cannot write %s: %s", path, strerror(p.error));
        for (int k = 0; k < i; k++)
            if (is_at(p, path_of(&flags[k], FLAG_OUTPUT)))
                cli_fail(app, CLI_USAGE, "%s and %s both name %s", flags[k].name, flags[i].name,
                         path);
        for (int k = 0; k < count; k++)
            if (is_at(p, path_of(&flags[k], FLAG_INPUT)))
                cli_fail(app, CLI_USAGE, "%s would overwrite %s", flags[i].name, path);
        for (int k = 0; k < arguments.count; k++)
            if (is_at(p, arguments.items[k]))
                cli_fail(app, CLI_USAGE, "%s would overwrite %s", flags[i].name, path);
    }
}
