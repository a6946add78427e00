/* IDX, the format of MNIST: two zero bytes, a type, a rank, then the sizes and the values, all with
 * the high byte first. */
#include "io/array.h"

bool wni_idx_parse(wni_archive *archive, wni_io_error *error)
{
    static const char *const types[] = {"U8", "I8", "", "I16", "I32", "F32", "F64"}; /* from 8 */
    const uint8_t *bytes = archive->file.data;
    wni_array array = {.element = wni_element_named(types[bytes[2] - 8]),
                       .big_endian = true,
                       .shape.rank = bytes[3]};
    if (!array.element || array.shape.rank > WN_MAX_RANK)
        return wni_io_fail(error, WN_ERROR_FORMAT,
                           "%s has an IDX header of type %d with %d axes, which no tensor can hold",
                           archive->path, bytes[2], bytes[3]);
    size_t start = 4 + 4 * (size_t)array.shape.rank;
    if (!wni_archive_reaches(archive, start, error))
        return false;
    for (size_t i = 4; i < start; i++)
        array.shape.dims[i / 4 - 1] = array.shape.dims[i / 4 - 1] << 8 | bytes[i];
    return wni_archive_hold_one(archive, array, start, error);
}
