/* safetensors: the length of a JSON header, the header, and the values. The header gives each
 * array's name, type, shape and place, and may hold "__metadata__", an object of strings. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "io/array.h"

enum { LONGEST_HEADER = 100000000 }; /* the format's own limit */

/* Of the arrays so far. Their sizes are added up, so that ones which overlap claim no less. */
typedef struct {
    uint64_t total, end;
} extent;

static bool parse_entry(wni_archive *archive, const char *name, json_t *entry, size_t start,
                        extent *values, wni_io_error *error)
{
    const char *type, *path = archive->path;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &begin, &end) ||
        !json_is_array(shape) || begin < 0 || end < begin)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s: the entry of %s is damaged", path, name);
    wni_array array = {.name = name, .element = wni_element_named(type)};
    if (!array.element || json_array_size(shape) > WN_MAX_RANK)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s: %s is of type %s with %zu axes, which no tensor can hold", path,
                           name, type, json_array_size(shape));
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        json_t *size = json_array_get(shape, axis);
        array.shape.dims[array.shape.rank++] =
            json_is_integer(size) ? json_integer_value(size) : -1;
    }
    if (wni_array_bytes(&array) != end - begin)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s: the shape of %s does not fit its %lld bytes", path, name,
                           (long long)(end - begin));
    values->total += values->total < INT64_MAX / 2 ? (uint64_t)(end - begin) : 0;
    values->end = values->end > (uint64_t)end ? values->end : (uint64_t)end;
    if (start + (uint64_t)end <= archive->file.size)
        array.data = archive->file.data + start + begin;
    /* This makes the header an index, for wni_archive_find. */
    if (json_object_set_new(entry, "place", json_integer((json_int_t)archive->count)))
        return wni_io_fail(error, WN_ERROR_MEMORY, "out of host memory for the header of %s", path);
    archive->arrays[archive->count++] = array;
    return true;
}

bool wni_safetensors_parse(wni_archive *archive, wni_io_error *error)
{
    uint64_t length;
    memcpy(&length, archive->file.data, sizeof length);
    json_error_t fault = {.text = "it is longer than 100 MB"};
    if (length <= LONGEST_HEADER && !wni_archive_reaches(archive, 8 + length, error))
        return false;
    errno = 0; /* Jansson reports a lack of memory as a fault of the text */
    if (length <= LONGEST_HEADER)
        archive->header = json_loadb((const char *)archive->file.data + 8, length,
                                     JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!archive->header && errno == ENOMEM)
        return wni_io_fail_errno(error, "read", archive->path);
    if (!archive->header)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s has a damaged safetensors header: %s",
                           archive->path, fault.text);
    if (!(archive->arrays = calloc(json_object_size(archive->header) + 1, sizeof(wni_array))))
        return wni_io_fail_errno(error, "read", archive->path);
    extent values = {0};
    for (void *i = json_object_iter(archive->header); i;
         i = json_object_iter_next(archive->header, i)) {
        const char *name = json_object_iter_key(i);
        if (strcmp(name, "__metadata__") == 0)
            archive->metadata = json_object_iter_value(i);
        else if (!parse_entry(archive, name, json_object_iter_value(i), 8 + length, &values, error))
            return false;
    }
    uint64_t bytes = values.total > values.end ? values.total : values.end;
    return wni_archive_ends_at(archive, 8 + length + bytes, error);
}

static bool add_entry(json_t *header, const wni_array *array, json_int_t begin, wni_io_error *error)
{
    if (json_object_get(header, array->name) || strcmp(array->name, "__metadata__") == 0)
        return wni_io_fail(error, WN_ERROR_ARGUMENT, "the name %s is taken", array->name);
    errno = 0;
    json_t *entry = json_pack("{ss so s[II]}", "dtype", array->element->name, "shape",
                              wni_json_shape(&array->shape), "data_offsets", begin,
                              begin + wni_array_bytes(array));
    if (json_object_set_new(header, array->name, entry) == 0)
        return true;
    if (!header || errno == ENOMEM)
        return wni_io_fail(error, WN_ERROR_MEMORY, "out of host memory for the header");
    return wni_io_fail(error, WN_ERROR_ARGUMENT, "the name %s is not UTF-8", array->name);
}

/* The header is padded and wide types come first, so that every array is aligned. */
bool wni_safetensors_write(FILE *stream, const wni_array *arrays, size_t count, json_t *metadata,
                           wni_io_error *error)
{
    json_t *header = metadata ? json_pack("{sO}", "__metadata__", metadata) : json_object();
    json_int_t begin = 0;
    for (int width = 8; width; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (arrays[i].element->bytes == width && add_entry(header, &arrays[i], begin, error))
                begin += wni_array_bytes(&arrays[i]);
    char *text = wni_json_text(header);
    json_decref(header);
    uint64_t length = text ? (strlen(text) + 7) / 8 * 8 : 0;
    if (!text || length > LONGEST_HEADER)
        wni_io_fail(error, WN_ERROR_MEMORY, "the header does not fit in memory, or in 100 MB");
    if (!error->status) {
        fwrite(&length, sizeof length, 1, stream);
        fprintf(stream, "%-*s", (int)length, text);
        for (int width = 8; width; width /= 2)
            for (size_t i = 0; i < count; i++)
                if (arrays[i].element->bytes == width)
                    fwrite(arrays[i].data, 1, (size_t)wni_array_bytes(&arrays[i]), stream);
    }
    free(text);
    return !error->status;
}
