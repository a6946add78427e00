/* Reading a file of arrays, whichever its format. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/array.h"

enum { FIRST_PIECE = 1 << 16 };

static bool parse(wni_archive *archive, const char *wanted, wni_io_error *error)
{
    wni_archive_free(&(wni_archive){.header = archive->header, .arrays = archive->arrays});
    *archive = (wni_archive){.path = archive->path, .file = archive->file};
    const char *kind = wni_file_kind(archive->file.data, archive->file.size);
    if (kind == wni_kind_safetensors)
        return wni_safetensors_parse(archive, error);
    if (kind == wni_kind_npy)
        return wni_npy_parse(archive, error);
    if (kind == wni_kind_idx)
        return wni_idx_parse(archive, error);
    return wni_file_is_not(archive->path, &archive->file, wanted, error);
}

/* Reads only as far as the header so far asks, and a byte more to see the end. So a huge file of
 * another kind is refused from its start. */
bool wni_archive_read(wni_archive *archive, const char *path, const char *wanted,
                      wni_io_error *error)
{
    *archive = (wni_archive){.path = path};
    wni_reader *reader = wni_reader_open(path, error);
    for (size_t most = FIRST_PIECE; reader && wni_reader_append(reader, &archive->file, most);
         most = archive->claimed + 1) {
        wni_io_error fault = {0};
        parse(archive, wanted, &fault);
        if (archive->file.size < most || archive->claimed < most) {
            *error = fault;
            break;
        }
    }
    wni_reader_close(reader);
    return !error->status;
}

void wni_archive_free(wni_archive *archive)
{
    json_decref(archive->header);
    free(archive->arrays);
    free(archive->file.data);
}

const wni_array *wni_archive_find(const wni_archive *archive, const char *name)
{
    json_t *entry = json_object_get(archive->header, name);
    json_t *place = entry == archive->metadata ? NULL : json_object_get(entry, "place");
    return place ? &archive->arrays[json_integer_value(place)] : NULL;
}

bool wni_archive_reaches(wni_archive *archive, uint64_t end, wni_io_error *error)
{
    archive->claimed = end;
    return end <= archive->file.size ||
           wni_io_fail(error, WN_ERROR_FORMAT,
                       "%s is cut short: it holds %zu bytes, and its header claims %" PRIu64,
                       archive->path, archive->file.size, end);
}

bool wni_archive_ends_at(wni_archive *archive, uint64_t end, wni_io_error *error)
{
    return wni_archive_reaches(archive, end, error) &&
           (end == archive->file.size ||
            wni_io_fail(error, WN_ERROR_FORMAT,
                        "%s goes on after the %" PRIu64 " bytes that its header claims",
                        archive->path, end));
}

bool wni_archive_hold_one(wni_archive *archive, wni_array array, size_t start, wni_io_error *error)
{
    int64_t bytes = wni_array_bytes(&array);
    if (bytes < 0)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s claims a shape that no file can hold",
                           archive->path);
    if (!wni_archive_ends_at(archive, start + (size_t)bytes, error))
        return false;
    if (!(archive->arrays = malloc(sizeof array)))
        return wni_io_fail_errno(error, "read", archive->path);
    array.data = archive->file.data + start;
    archive->arrays[archive->count++] = array;
    return true;
}
