/* The files that a program will write, checked before its work starts. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "outputs.h"

/* A file that exists; or the folder of one that does not, and its name there. */
typedef struct {
    struct stat info;
    const char *name;
    int error; /* why it cannot be written, or 0 */
} place;

static place place_of(const char *path)
{
    place p = {.name = ""};
    char folder[PATH_MAX];
    if (stat(path, &p.info) != 0) {
        const char *slash = strrchr(path, '/');
        p.name = slash ? slash + 1 : path;
        snprintf(folder, sizeof folder, "%.*s.", (int)(p.name - path), path);
        path = folder;
    }
    if (stat(path, &p.info) != 0 || access(path, W_OK) != 0)
        p.error = errno;
    else if (!*p.name && S_ISDIR(p.info.st_mode))
        p.error = EISDIR;
    return p;
}

/* Devices and pipes may be shared. */
static bool is_at(place a, const char *path)
{
    place b = place_of(path);
    return a.info.st_dev == b.info.st_dev && a.info.st_ino == b.info.st_ino &&
           strcmp(a.name, b.name) == 0 && (*a.name || S_ISREG(a.info.st_mode));
}

static const char *output_of(const flag *f)
{
    return f->kind == FLAG_OUTPUT ? *(const char **)f->value : NULL;
}

void check_outputs(cli *app, const flag *flags, int count, cli_list arguments)
{
    for (int i = 0; i < count; i++) {
        const char *path = output_of(&flags[i]);
        if (!path)
            continue;
        place p = place_of(path);
        if (p.error)
            cli_fail(app, CLI_FAILURE, "cannot write %s: %s", path, strerror(p.error));
        for (int k = 0; k < i; k++)
            if (output_of(&flags[k]) && is_at(p, output_of(&flags[k])))
                cli_fail(app, CLI_USAGE, "%s and %s both name %s", flags[k].name, flags[i].name,
                         path);
        for (int k = 0; k < arguments.count; k++)
            if (is_at(p, arguments.items[k]))
                cli_fail(app, CLI_USAGE, "%s would overwrite %s", flags[i].name, path);
    }
}
