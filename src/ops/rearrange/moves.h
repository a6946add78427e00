/* The kernels that move elements, whatever their type. */
#ifndef WNI_MOVES_H
#define WNI_MOVES_H

#include "runtime/kernel.h"

/* Copies `rows` runs of `width` bytes, which lie a pitch apart. With `indices`, run i comes from
 * place indices[i] of `limit`. */
typedef struct {
    char *to;
    const char *from;
    int64_t rows, width, to_pitch, from_pitch;
    const int32_t *indices;
    int64_t limit;
} wni_rows_arguments;

/* Pairs element (o, i, n) of a listed array [outer, listed, inner] with element (o, index, n) of a
 * whole one [outer, length, inner]. Taking reads the whole array, and putting writes it. */
typedef struct {
    void *to;
    const void *from;
    const int32_t *indices;
    int64_t outer, listed, length, inner;
    int size;         /* of an element: 1 or 4 bytes */
    bool per_element; /* each listed element has its own index; else each i has */
    bool sums;        /* putting starts from zeros and adds floats; else it overwrites */
} wni_indexed_arguments;

/* [outer, rows, middle, columns] becomes [outer, columns, middle, rows]. */
typedef struct {
    void *to;
    const void *from;
    int64_t outer, rows, middle, columns;
    int size;
} wni_transpose_arguments;

/* The index at a position, or -1 and a fault if it is out of range. */
WNI_FORMULA int32_t wni_checked_index(const int32_t *indices, int64_t position, int64_t limit,
                                      wni_state *state)
{
    int32_t index = indices[position];
    if (index >= 0 && index < limit)
        return index;
    wni_raise(state, WNI_FAULT_INDEX, position, index, limit);
    return -1;
}

extern const wni_kernel wni_rows_kernel, wni_take_kernel, wni_put_kernel, wni_transpose_kernel;

WNI_LAUNCHER(wni_rows_cuda);
WNI_LAUNCHER(wni_take_cuda);
WNI_LAUNCHER(wni_put_cuda);
WNI_LAUNCHER(wni_transpose_cuda);

#endif
