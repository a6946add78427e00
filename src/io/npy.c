/* NumPy's .npy: a magic string, a version, the length of a header, and the values. The header is a
 * Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/array.h"

enum { LONGEST_HEADER = 1 << 20 };

/* The text of a key's value, or "". */
static const char *value_of(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static bool parse_shape(const char *text, wn_shape *shape)
{
    if (*text++ != '(')
        return false;
    for (char *end; isdigit((unsigned char)*text) && shape->rank < WN_MAX_RANK;) {
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, "); /* Python 2 wrote 3L */
    }
    return *text == ')';
}

static bool parse_header(const char *header, wni_array *array, const char *path,
                         wni_io_error *error)
{
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    array->big_endian = *type == '>';
    array->column_major = *order == 'T';
    if (*type && strchr("<>|=", *type) && type[1] && type[2] && !isdigit((unsigned char)type[3]))
        array->element = wni_element_like(type[1], type[2] - '0');
    if (*type && !array->element)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s holds %s, not plain numbers; save array.astype('float32')", path,
                           *type == '[' ? "records" : "objects, text, dates or complex numbers");
    if (!*type || (*order != 'T' && *order != 'F') ||
        !parse_shape(value_of(header, "shape"), &array->shape))
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s has a damaged .npy header, or more than %d axes", path, WN_MAX_RANK);
    return true;
}

bool wni_npy_parse(wni_archive *archive, wni_io_error *error)
{
    uint8_t *bytes = archive->file.data;
    if (!wni_archive_reaches(archive, 12, error))
        return false;
    if (bytes[6] < 1 || bytes[6] > 3)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s is of .npy version %d; 1 to 3 are known",
                           archive->path, bytes[6]);
    size_t length = 0, length_bytes = bytes[6] == 1 ? 2 : 4;
    memcpy(&length, bytes + 8, length_bytes);
    size_t start = 8 + length_bytes + length;
    if (length > LONGEST_HEADER)
        return wni_io_fail(error, WN_ERROR_FORMAT, "%s has a damaged .npy header of %zu bytes",
                           archive->path, length);
    if (!wni_archive_reaches(archive, start, error))
        return false;
    bytes[start - 1] = 0; /* in place of the header's last line break */
    wni_array array = {0};
    return parse_header(length ? (char *)bytes + start - length : "", &array, archive->path,
                        error) &&
           wni_archive_hold_one(archive, array, start, error);
}

void wni_npy_write(FILE *stream, const wni_array *array)
{
    const wni_element *e = array->element;
    char header[256];
    int used = sprintf(header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                       e->bytes > 1 ? '<' : '|', e->kind, e->bytes);
    for (int axis = 0; axis < array->shape.rank; axis++)
        used += sprintf(header + used, "%s%" PRId64, axis ? ", " : "", array->shape.dims[axis]);
    used += sprintf(header + used, "%s), }", array->shape.rank == 1 ? "," : "");
    int length = (10 + used + 64) / 64 * 64 - 10; /* the values start at a multiple of 64 */
    fprintf(stream, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1,
            header);
    fwrite(array->data, 1, (size_t)wni_array_bytes(array), stream);
}
