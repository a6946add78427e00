/* The types of numbers in files, and their conversion to the types of tensors. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "io/array.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are written as memory lies");

static const wni_element elements[] = {
    {"F32", 'f', 4, 8},  {"I32", 'i', 4, 0},     {"U8", 'u', 1, 0}, /* in wn_dtype's order */
    {"F64", 'f', 8, 11}, {"F16", 'f', 2, 5},     {"BF16", 'f', 2, 8},    {"I64", 'i', 8, 0},
    {"I16", 'i', 2, 0},  {"I8", 'i', 1, 0},      {"U64", 'u', 8, 0},     {"U32", 'u', 4, 0},
    {"U16", 'u', 2, 0},  {"F8_E5M2", 'f', 1, 5}, {"F8_E4M3", 'f', 1, 4}, {"BOOL", 'b', 1, 0},
};

enum { ELEMENT_COUNT = sizeof elements / sizeof *elements };

const wni_element *wni_element_named(const char *name)
{
    for (int i = 0; i < ELEMENT_COUNT; i++)
        if (strcmp(elements[i].name, name) == 0)
            return &elements[i];
    return NULL;
}

const wni_element *wni_element_like(char kind, int bytes)
{
    for (int i = 0; i < ELEMENT_COUNT; i++)
        if (elements[i].kind == kind && elements[i].bytes == bytes)
            return &elements[i];
    return NULL;
}

const wni_element *wni_element_of(wn_dtype dtype)
{
    return &elements[dtype];
}

int64_t wni_array_bytes(const wni_array *array)
{
    int64_t bytes = array->element->bytes;
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->shape.dims[axis] < 0 ||
            __builtin_mul_overflow(bytes, array->shape.dims[axis], &bytes))
            return -1;
    return bytes;
}

wn_dtype wni_array_dtype(const wni_array *array)
{
    const wni_element *e = array->element;
    return e->kind == 'f' ? WN_FLOAT32 : e->bytes == 1 && e->kind != 'i' ? WN_UINT8 : WN_INT32;
}

bool wni_array_is(const wni_array *array, wn_dtype dtype)
{
    return array->element == wni_element_of(dtype) && !array->column_major &&
           (!array->big_endian || array->element->bytes == 1);
}

/* A float of 8 or 16 bits. E4M3 has no infinity, and uses its top exponent for numbers too. */
static double small_float(uint64_t bits, const wni_element *e)
{
    int places = 8 * e->bytes - 1 - e->exponent_bits, top = (1 << e->exponent_bits) - 1;
    int one = 1 << places, fraction = (int)bits & (one - 1), exponent = (int)(bits >> places) & top;
    double size = ldexp(exponent ? one + fraction : 2 * fraction, exponent - top / 2 - places);
    if (exponent == top && (e->exponent_bits != 4 || fraction == one - 1))
        size = fraction ? NAN : INFINITY;
    return bits >> (8 * e->bytes - 1) ? -size : size;
}

static double value_at(const wni_array *array, int64_t place)
{
    const wni_element *e = array->element;
    const uint8_t *from = array->data + place * e->bytes;
    union {
        uint64_t bits;
        double f64;
        float f32;
    } v = {0};
    switch (e->bytes) { /* copies of a known size are plain loads */
    case 8: memcpy(&v, from, 8); break;
    case 4: memcpy(&v, from, 4); break;
    case 2: memcpy(&v, from, 2); break;
    default: v.bits = *from;
    }
    int unused = 64 - 8 * e->bytes;
    if (array->big_endian)
        v.bits = __builtin_bswap64(v.bits) >> unused;
    if (e->kind == 'f')
        return e->bytes == 8 ? v.f64 : e->bytes == 4 ? v.f32 : small_float(v.bits, e);
    return e->kind == 'i' ? (double)((int64_t)(v.bits << unused) >> unused) : (double)v.bits;
}

/* Where a column-major array keeps element `index` of the row-major order. */
static int64_t transposed_place(const wn_shape *shape, int64_t index)
{
    int64_t place = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[axis--])
        place = place * shape->dims[axis] + index % shape->dims[axis];
    return place;
}

bool wni_array_convert(const wni_array *array, wn_dtype dtype, void *to, const char *path,
                       wni_io_error *error)
{
    double most = dtype == WN_FLOAT32 ? FLT_MAX : dtype == WN_INT32 ? (double)INT32_MAX : UINT8_MAX;
    double least = dtype == WN_FLOAT32 ? -FLT_MAX : dtype == WN_INT32 ? (double)INT32_MIN : 0;
    int64_t count = wni_array_bytes(array) / array->element->bytes;
    for (int64_t i = 0; i < count; i++) {
        double x = value_at(array, array->column_major ? transposed_place(&array->shape, i) : i);
        if (!(x >= least && x <= most) && (isfinite(x) || dtype != WN_FLOAT32))
            return wni_io_fail(error, WN_ERROR_VALUE,
                               "%s: element %" PRId64 " of %s is %s, which does not fit in 32 bits",
                               path, i, array->name ? array->name : "the array",
                               wni_show_double(x).text);
        if (dtype == WN_FLOAT32)
            ((float *)to)[i] = (float)x;
        else if (dtype == WN_INT32)
            ((int32_t *)to)[i] = (int32_t)x;
        else
            ((uint8_t *)to)[i] = (uint8_t)x;
    }
    return true;
}
