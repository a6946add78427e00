/* Feeding a training step from a data set. */
#include <string.h>

#include "engines/tape/batch.h"
#include "engines/tape/step.h"
#include "runtime/parallel.h"

/* A block's rows, and the bytes that are prefetched of each; the CPU follows on by itself. */
enum { BLOCK = 32, LEAD_BYTES = 256, CACHE_LINE = 64 };

WNI_VECTORIZED static void copy_row(const wni_batch_args *a, int64_t from, int64_t to)
{
    int64_t features = a->features;
    float *row = a->inputs + to * features;
    const uint8_t *pixels = (const uint8_t *)a->all_inputs + from * features;
    if (a->pixels)
#pragma omp simd
        for (int64_t i = 0; i < features; i++)
            row[i] = wni_brightness(pixels[i]);
    else
        memcpy(row, (const float *)a->all_inputs + from * features, sizeof *row * features);
    memcpy(a->targets + to * a->outputs, a->all_targets + from * a->outputs,
           (size_t)a->outputs * sizeof *a->targets);
}

/* Shuffled rows are seldom in the cache. All of a block are asked for before any is copied, so that
 * their misses overlap. */
static void gather_rows(const void *arguments, const wni_machine *machine, int64_t first,
                        int64_t end)
{
    const wni_batch_args *a = arguments;
    wni_order order = a->order;
    int64_t step = a->clock->run_steps, row_bytes = a->features * (a->pixels ? 1 : 4), from[BLOCK];
    (void)machine;
    for (; first < end; first += BLOCK) {
        int64_t rows = wni_min(BLOCK, end - first);
        for (int64_t i = 0; i < rows; i++) {
            from[i] = wni_step_row(&order, step, first + i);
            for (int64_t at = 0; at < wni_min(row_bytes, LEAD_BYTES); at += CACHE_LINE)
                __builtin_prefetch((const char *)a->all_inputs + from[i] * row_bytes + at);
            __builtin_prefetch(a->all_targets + from[i] * a->outputs);
        }
        for (int64_t i = 0; i < rows; i++)
            copy_row(a, from[i], first + i);
    }
}

static void batch_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_batch_args *a = arguments;
    wni_parallel_for(machine, a->rows, wni_grain(16384, a->features), gather_rows, a);
}

static const wni_kernel batch_kernel = {"gather_batch", sizeof(wni_batch_args), batch_cpu,
                                        WNI_CUDA(wni_batch_cuda)};

void wni_gather_batch(const wni_training *t, int64_t rows, wn_tensor **inputs, wn_tensor **targets)
{
    const wn_dataset *data = t->data;
    wn_shape shape = data->targets->shape;
    shape.dims[0] = rows;
    /* Pixels become floats. Floats and an embedding's indices are copied as 32-bit words. */
    wn_dtype dtype = data->inputs->dtype == WN_INT32 ? WN_INT32 : WN_FLOAT32;
    *inputs = wni_empty(t->ctx, WN_SHAPE(rows, data->features), dtype);
    *targets = wni_empty(t->ctx, shape, data->targets->dtype);
    wni_batch_args a = {t->order,
                        wni_buffer_read(t->optimizer->clock),
                        rows,
                        data->features,
                        wni_span_of(&shape, 0).inner,
                        data->inputs->dtype == WN_UINT8,
                        wni_read(data->inputs),
                        wni_read(data->targets),
                        wni_write(*inputs),
                        wni_write(*targets)};
    wni_launch_declared(t->ctx, &batch_kernel, &a,
                        WNI_AT(a.clock, a.all_inputs, a.all_targets, a.order.subset),
                        WNI_AT(a.inputs, a.targets), 0);
}

static void labels_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_labels_args *a = arguments;
    for (int64_t row = 0; row < a->rows; row++)
        wni_check_label(a, row, machine->state);
}

static const wni_kernel labels_kernel = {"check_labels", sizeof(wni_labels_args), labels_cpu,
                                         WNI_CUDA(wni_labels_cuda)};

void wni_check_labels(const wn_dataset *data, int64_t classes)
{
    if (data && data->targets->dtype == WN_INT32)
        wni_launch(data->object.ctx, &labels_kernel,
                   &(wni_labels_args){wni_read(data->targets), wni_read(data->subset), data->rows,
                                      classes});
}
