/* Reading a file of arrays, whichever its format. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/array.h"

bool wni_archive_read(wni_archive *archive, const char *path, const char *wanted,
                      wni_io_error *error)
{
    *archive = (wni_archive){.path = path};
    if (!wni_file_read(path, &archive->file, error))
        return false;
    const char *kind = wni_file_kind(archive->file.data, archive->file.size);
    if (kind == wni_kind_safetensors)
        return wni_safetensors_parse(archive, error);
    if (kind == wni_kind_npy)
        return wni_npy_parse(archive, error);
    if (kind == wni_kind_idx)
        return wni_idx_parse(archive, error);
    return wni_file_is_not(path, &archive->file, wanted, error);
}

void wni_archive_free(wni_archive *archive)
{
    json_decref(archive->header);
    free(archive->arrays);
    free(archive->file.data);
}

const wni_array *wni_archive_find(const wni_archive *archive, const char *name)
{
    for (size_t i = 0; i < archive->count; i++)
        if (archive->arrays[i].name && strcmp(archive->arrays[i].name, name) == 0)
            return &archive->arrays[i];
    return NULL;
}

bool wni_archive_cut_short(const wni_archive *archive, uint64_t needed, wni_io_error *error)
{
    return wni_io_fail(error, WN_ERROR_FORMAT,
                       "%s is cut short: it holds %zu bytes, and its header claims %" PRIu64,
                       archive->path, archive->file.size, needed);
}

bool wni_archive_hold_one(wni_archive *archive, wni_array array, size_t start, wni_io_error *error)
{
    int64_t bytes = wni_array_bytes(&array);
    if (bytes < 0)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s claims a shape that no file can hold",
                           archive->path);
    if (start + (size_t)bytes > archive->file.size)
        return wni_archive_cut_short(archive, start + (size_t)bytes, error);
    if (start + (size_t)bytes < archive->file.size)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s holds %zu bytes more than its one array",
                           archive->path, archive->file.size - start - (size_t)bytes);
    if (!(archive->arrays = malloc(sizeof array)))
        return wni_io_fail_errno(error, "read", archive->path);
    array.data = archive->file.data + start;
    archive->arrays[archive->count++] = array;
    return true;
}
