/* Moving elements on the CPU. */
#include <string.h>

#include "ops/rearrange/moves.h"
#include "runtime/parallel.h"

enum { THREAD_BYTES = 1 << 17, THREAD_ELEMENTS = 1 << 15, TILE = 32 };

static void move(void *to, int64_t i, const void *from, int64_t j, int size)
{
    if (size == 1)
        ((char *)to)[i] = ((const char *)from)[j];
    else
        memcpy((char *)to + 4 * i, (const char *)from + 4 * j, 4);
}

static void copy_rows(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    const wni_rows_arguments *a = arguments;
    for (int64_t i = first; i < end; i++) {
        int64_t source =
            a->indices ? wni_checked_index(a->indices, i, a->limit, machine->state) : i;
        if (source < 0)
            memset(a->to + i * a->to_pitch, 0, (size_t)a->width);
        else
            memcpy(a->to + i * a->to_pitch, a->from + source * a->from_pitch, (size_t)a->width);
    }
}

static void rows_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_rows_arguments *a = arguments;
    wni_parallel_for(machine, a->rows, wni_grain(THREAD_BYTES, a->width), copy_rows, a);
}

static void take_lines(const void *arguments, const wni_machine *machine, int64_t first,
                       int64_t end)
{
    const wni_indexed_arguments *a = arguments;
    for (int64_t line = first; line < end; line++)
        for (int64_t n = 0, at = line * a->inner; n < a->inner; n++, at++) {
            int64_t index = wni_checked_index(a->indices, at, a->length, machine->state);
            if (index < 0)
                move(a->to, at, &(int32_t){0}, 0, a->size);
            else
                move(a->to, at, a->from, (line / a->listed * a->length + index) * a->inner + n,
                     a->size);
        }
}

static void take_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_indexed_arguments *a = arguments;
    wni_parallel_for(machine, a->outer * a->listed, wni_grain(THREAD_ELEMENTS, a->inner),
                     take_lines, a);
}

static void put_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_indexed_arguments *a = arguments;
    if (a->sums)
        memset(a->to, 0, (size_t)(a->outer * a->length * a->inner) * sizeof(float));
    int64_t width = a->per_element ? 1 : a->inner; /* of the run that one index governs */
    for (int64_t line = 0; line < a->outer * a->listed; line++)
        for (int64_t n = 0, at = line * a->inner; n < a->inner; n += width, at += width) {
            int64_t index = wni_checked_index(a->indices, a->per_element ? at : line, a->length,
                                              machine->state);
            int64_t place = (line / a->listed * a->length + index) * a->inner + n;
            if (index >= 0 && !a->sums)
                memcpy((char *)a->to + place * a->size, (const char *)a->from + at * a->size,
                       (size_t)(width * a->size));
            for (int64_t j = 0; index >= 0 && a->sums && j < width; j++)
                ((float *)a->to)[place + j] += ((const float *)a->from)[at + j];
        }
}

static void transpose_bands(const void *arguments, const wni_machine *machine, int64_t first,
                            int64_t end)
{
    const wni_transpose_arguments a = *(const wni_transpose_arguments *)arguments;
    int64_t bands = wni_ceil_div(a.rows, TILE);
    (void)machine;
    for (int64_t job = first; job < end; job++) {
        int64_t top = job % bands * TILE, m = job / bands % a.middle, o = job / bands / a.middle;
        for (int64_t c = 0; c < a.columns; c++)
            for (int64_t r = top; r < wni_min(top + TILE, a.rows); r++)
                move(a.to, ((o * a.columns + c) * a.middle + m) * a.rows + r, a.from,
                     ((o * a.rows + r) * a.middle + m) * a.columns + c, a.size);
    }
}

static void transpose_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_transpose_arguments *a = arguments;
    wni_parallel_for(machine, a->outer * a->middle * wni_ceil_div(a->rows, TILE),
                     wni_grain(THREAD_ELEMENTS, wni_min(TILE, a->rows) * a->columns),
                     transpose_bands, a);
}

const wni_kernel wni_rows_kernel = {"copy rows", sizeof(wni_rows_arguments), rows_cpu,
                                    WNI_CUDA(wni_rows_cuda)};
const wni_kernel wni_take_kernel = {"take", sizeof(wni_indexed_arguments), take_cpu,
                                    WNI_CUDA(wni_take_cuda)};
const wni_kernel wni_put_kernel = {"put", sizeof(wni_indexed_arguments), put_cpu,
                                   WNI_CUDA(wni_put_cuda)};
const wni_kernel wni_transpose_kernel = {"transpose", sizeof(wni_transpose_arguments),
                                         transpose_cpu, WNI_CUDA(wni_transpose_cuda)};
