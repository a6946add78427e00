/* The kernels that memory bounds: sums and scans against CUB, the rest against a copy of as many
 * bytes. Each result is checked in float64 on the host, and must repeat its bits. */
#include <math.h>
#include <stdlib.h>

#include "rivals.h"
#include "table.h"

static const wni_kernel cub_sum_kernel = {"cub_sum", sizeof(cub_args), NULL, cub_sum};
static const wni_kernel cub_scan_kernel = {"cub_scan", sizeof(cub_args), NULL, cub_scan};

static wn_tensor *run_cub(const wni_kernel *kernel, const wn_tensor *x, wn_shape shape)
{
    wn_tensor *y = wni_empty(gpu, shape, WN_FLOAT32);
    wn_tensor *scratch = wni_empty(gpu, WN_SHAPE(CUB_SCRATCH_BYTES), WN_UINT8);
    wni_launch(gpu, kernel,
               &(cub_args){wni_read(x), wni_write(y), (int)wn_count(x), wni_write(scratch)});
    return y;
}

static wn_tensor *their_sum(const void *x)
{
    return run_cub(&cub_sum_kernel, x, WN_SCALAR);
}

static wn_tensor *their_scan(const void *x)
{
    return run_cub(&cub_scan_kernel, x, wn_shape_of(x));
}

static wn_tensor *our_sum(const void *x)
{
    return wn_sum(x, WN_ALL);
}

static wn_tensor *our_scan(const void *x)
{
    return wn_cumsum(x, 0, NULL);
}

/* The larger of two errors; NaN is the largest. */
static double worse(double error, double actual, double expected)
{
    double one = actual == expected ? 0 : fabs(actual - expected) / fabs(expected);
    return one > error || isnan(one) ? one : error;
}

/* The error of the last running sums of x, as many as y has. */
static double running_error(const float *x, int64_t count, const wn_tensor *y)
{
    float *sums = host_copy(y);
    double sum = 0, error = 0;
    for (int64_t i = 0, at = wn_count(y) - count; i < count; i++, at++) {
        sum += x[i];
        error = at < 0 ? 0 : worse(error, sums[at], sum);
    }
    free(sums);
    return error;
}

static void against_cub(int64_t count, work ours, work theirs, double floor)
{
    wn_scope_begin(gpu);
    wn_tensor *x = wn_uniform(gpu, WN_SHAPE(count), 0, 1);
    timing rival = time_work(gpu, theirs, x), own = time_work(gpu, ours, x);
    float *values = host_copy(x);
    double error = running_error(values, count, own.result);
    double apart =
        wn_item(wn_max(wn_div(wn_abs(wn_sub(rival.result, own.result)), own.result), WN_ALL));
    free(values);
    print_row((row){.seconds = own.seconds,
                    .portable_seconds = time_portable(ours, x).seconds,
                    .rival = "CUB",
                    .rival_seconds = rival.seconds,
                    .floor = floor,
                    .bytes = 4.0 * (double)(count + wn_count(own.result)),
                    .error = own.repeats && apart < 1e-3 ? error : INFINITY,
                    .tolerance = 1e-6});
    wn_scope_end(gpu);
}

ROWS(sums_and_scans)
{
    for (int bits = 16; bits <= 28; bits += 2)
        if (next_row("sum 2^%d", bits))
            against_cub(INT64_C(1) << bits, our_sum, their_sum, 0.95);
    for (int bits = 16; bits <= 28; bits += 2)
        if (next_row("cumsum 2^%d", bits))
            against_cub(INT64_C(1) << bits, our_scan, their_scan, 1);
}

typedef enum {
    GELU,
    ADD,
    ADD_ROW,
    ADD_COLUMN,
    ROW_SUMS,
    COLUMN_SUMS,
    SOFTMAX,
    COLUMN_SOFTMAX,
    TRANSPOSE
} op;

typedef struct {
    op op;
    const char *name;
    int64_t columns; /* of x, which has as many rows as make up 2^26 elements */
} streaming_case;

static const streaming_case cases[] = {
    {GELU, "gelu", 8192},
    {ADD, "add", 8192},
    {ADD_ROW, "add a row", 8192},
    {ADD_ROW, "add a row", 10},
    {ADD_COLUMN, "add a column", 8192},
    {ADD_COLUMN, "add a column", 1001},
    {ROW_SUMS, "row sums", 10},
    {ROW_SUMS, "row sums", 128},
    {ROW_SUMS, "row sums", 1001},
    {ROW_SUMS, "row sums", 8192},
    {ROW_SUMS, "row sums", 1 << 20},
    {COLUMN_SUMS, "column sums", 10},
    {COLUMN_SUMS, "column sums", 128},
    {COLUMN_SUMS, "column sums", 1001},
    {COLUMN_SUMS, "column sums", 8192},
    {COLUMN_SUMS, "column sums", 1 << 20},
    {SOFTMAX, "softmax", 10},
    {SOFTMAX, "softmax", 128},
    {SOFTMAX, "softmax", 1001},
    {SOFTMAX, "softmax", 8192},
    {SOFTMAX, "softmax", 32768},
    {SOFTMAX, "softmax", 50257},
    {SOFTMAX, "softmax", 1 << 20},
    {COLUMN_SOFTMAX, "softmax of columns", 6710886},
    {COLUMN_SOFTMAX, "softmax of columns", 1 << 20},
    {COLUMN_SOFTMAX, "softmax of columns", 65536},
    {COLUMN_SOFTMAX, "softmax of columns", 67041},
    {COLUMN_SOFTMAX, "softmax of columns", 8192},
    {COLUMN_SOFTMAX, "softmax of columns", 128},
    {TRANSPOSE, "transpose", 3},
    {TRANSPOSE, "transpose", 10},
    {TRANSPOSE, "transpose", 128},
    {TRANSPOSE, "transpose", 1001},
    {TRANSPOSE, "transpose", 8192},
    {TRANSPOSE, "transpose", 6710886},
};

typedef struct {
    op op;
    int64_t rows, columns;
    wn_tensor *x, *other;
} streaming_job;

static wn_tensor *stream(const void *job)
{
    const streaming_job *j = job;
    switch (j->op) {
    case GELU: return wn_activate(j->x, WN_GELU);
    case ROW_SUMS: return wn_sum(j->x, 1);
    case COLUMN_SUMS: return wn_sum(j->x, 0);
    case SOFTMAX: return wn_softmax(j->x, 1);
    case COLUMN_SOFTMAX: return wn_softmax(j->x, 0);
    case TRANSPOSE: return wn_transpose(j->x, 0, 1);
    default: return wn_add(j->x, j->other);
    }
}

/* Checks about a hundred lines of the result, from the first to the last. A line is a row of x, or
 * a column for the ops that go down columns. */
static double streaming_error(const streaming_job *j, const wn_tensor *result)
{
    float *x = host_copy(j->x), *other = host_copy(j->other), *y = host_copy(result);
    bool down = j->op == COLUMN_SUMS || j->op == COLUMN_SOFTMAX;
    bool softmax = j->op == SOFTMAX || j->op == COLUMN_SOFTMAX;
    int64_t apart = down ? j->columns : 1;
    int64_t lines = down ? j->columns : j->rows, length = down ? j->rows : j->columns;
    int64_t checked = wni_min(lines, 101);
    double error = 0;
    for (int64_t k = 0; k < checked; k++) {
        int64_t line = k * (lines - 1) / (checked - 1), first = down ? line : line * length;
        double sum = 0;
        for (int64_t i = 0; i < length; i++) {
            double value = x[first + i * apart];
            sum += softmax ? exp(value) : value;
        }
        if (j->op == COLUMN_SUMS || j->op == ROW_SUMS) {
            error = worse(error, y[line], sum);
            continue;
        }
        for (int64_t i = 0; i < length; i++) {
            double value = x[first + i * apart];
            int64_t at = j->op == ADD_ROW ? i : j->op == ADD_COLUMN ? line : first + i;
            double expected = j->op == GELU        ? value * (1 + erf(value / sqrt(2))) / 2
                              : softmax            ? exp(value) / sum
                              : j->op == TRANSPOSE ? value
                                                   : value + other[at];
            error = worse(error, y[j->op == TRANSPOSE ? i * lines + line : first + i * apart],
                          expected);
        }
    }
    free(x);
    free(other);
    free(y);
    return error;
}

ROWS(against_a_copy)
{
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        streaming_job j = {cases[i].op, (1 << 26) / cases[i].columns, cases[i].columns, NULL, NULL};
        if (!next_row("%s %lld x %lld", cases[i].name, (long long)j.rows, (long long)j.columns))
            continue;
        wn_scope_begin(gpu);
        j.x = wn_uniform(gpu, WN_SHAPE(j.rows, j.columns), 0, 4);
        if (j.op == ADD || j.op == ADD_ROW || j.op == ADD_COLUMN)
            j.other = wn_uniform(
                gpu, WN_SHAPE(j.op == ADD_ROW ? 1 : j.rows, j.op == ADD_COLUMN ? 1 : j.columns), 0,
                4);
        timing own = time_work(gpu, stream, &j);
        double moved = (double)(wn_count(j.x) + wn_count(j.other) + wn_count(own.result));
        print_row((row){.seconds = own.seconds,
                        .portable_seconds = time_portable(stream, &j).seconds,
                        .rival = "copy",
                        .rival_seconds = time_copy(4 * moved),
                        .floor = 0.8,
                        .bytes = 4 * moved,
                        .error = own.repeats ? streaming_error(&j, own.result) : INFINITY,
                        .tolerance = 1e-6});
        wn_scope_end(gpu);
    }
}
