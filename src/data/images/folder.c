/* Listing the images of a folder that holds a folder a class. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/images/image.h"
#include "data/names.h"

enum { DEEPEST = 8 };

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words;
}

/* What systems and tools leave behind is passed over in silence. */
static int is_wanted(const struct dirent *entry)
{
    static const char *const litter[] = {"Thumbs.db", "desktop.ini", "__MACOSX", "__pycache__",
                                         "@eaDir",    "Icon\r",      NULL};
    return *entry->d_name != '.' && !is_among(entry->d_name, litter);
}

static bool is_image(const char *name)
{
    static const char *const endings[] = {".png", ".jpg", ".jpeg", ".jfif", ".bmp",
                                          ".gif", ".pgm", ".ppm",  ".pnm",  NULL};
    return strrchr(name, '.') && is_among(strrchr(name, '.'), endings);
}

/* What a file with an image's name is, if that is sound but cannot be read. Else NULL. */
static const char *other_kind(const char *path, const struct stat *info)
{
    if (!S_ISREG(info->st_mode))
        return S_ISFIFO(info->st_mode) ? "a named pipe (FIFO)" : "a device or a socket";
    uint8_t start[12];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    ssize_t size = read(file, start, sizeof start);
    close(file);
    return size > 0 ? wni_unread_image_kind(start, (size_t)size) : NULL;
}

/* Not alphasort, whose order depends on the locale. */
static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Takes the path over. */
static bool add_file(wni_image_list *list, char *path, bool wanted, const struct stat *info)
{
    const char *kind = wanted && info ? other_kind(path, info) : NULL;
    if (kind && list->impostor_count < (int)(sizeof list->impostors / sizeof *list->impostors)) {
        list->impostors[list->impostor_count++] = (struct wni_impostor){path, kind};
        return true;
    }
    if (!wanted || kind) {
        if (list->skipped++)
            free(path);
        else
            list->first_skipped = path;
        return true;
    }
    char **paths = list->paths;
    if (!(list->count & (list->count - 1)) &&
        !(paths = realloc(paths, (2 * (size_t)list->count + 1) * sizeof *paths))) {
        free(path);
        return false;
    }
    (list->paths = paths)[list->count++] = path;
    return true;
}

static bool add_class(wni_image_list *list, const char *folder_name, int64_t images)
{
    wni_clean_text clean;
    char *name = strdup(wni_clean_bytes(folder_name, strlen(folder_name), &clean));
    list->classes[list->class_count++] = (struct wni_image_class){name, images};
    return name;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEEPEST levels */
static void list_folder(wni_image_list *list, const char *folder, int depth, wni_io_error *error)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_wanted, by_bytes);
    if (count < 0 ||
        (!depth && !(list->classes = calloc((size_t)count + 1, sizeof *list->classes))))
        wni_io_fail_errno(error, "list", folder);
    else if (depth > DEEPEST)
        wni_io_fail(error, WN_ERROR_FORMAT,
                    "%s lies over %d folders deep; does a link make a loop?", folder, DEEPEST);
    for (int i = 0; i < count && !error->status; i++) {
        const char *name = entries[i]->d_name;
        size_t size = strlen(folder) + strlen(name) + 2;
        char *path = malloc(size);
        bool good = path;
        struct stat info;
        if (good)
            snprintf(path, size, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                     name);
        bool exists = good && stat(path, &info) == 0;
        if (exists && S_ISDIR(info.st_mode)) {
            int64_t before = list->count;
            list_folder(list, path, depth + 1, error);
            free(path);
            list->nested |= depth && list->count > before;
            good = depth || list->count == before || add_class(list, name, list->count - before);
        } else if (good) {
            good = add_file(list, path, depth && is_image(name), exists ? &info : NULL);
        }
        if (!good)
            wni_io_fail_errno(error, "list", folder);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

bool wni_image_list_read(wni_image_list *list, const char *folder, wni_io_error *error)
{
    if (!folder)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "the folder is NULL");
    list_folder(list, folder, 0, error);
    if (!list->count && list->impostor_count)
        wni_io_fail(error, WN_ERROR_FORMAT, "%s has no image that can be read: %s is %s", folder,
                    list->impostors->path, list->impostors->kind);
    if (!list->count)
        wni_io_fail(
            error, WN_ERROR_FORMAT,
            "%s has no folder of PNG, JPEG, BMP, GIF or PNM files in it; each class needs one",
            folder);
    return !error->status;
}

void wni_image_list_free(wni_image_list *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->paths[i]);
    for (int64_t k = 0; k < list->class_count; k++)
        free(list->classes[k].name);
    for (int i = 0; i < list->impostor_count; i++)
        free(list->impostors[i].path);
    free(list->paths);
    free(list->classes);
    free(list->first_skipped);
}
