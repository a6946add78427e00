/* What a file of rows needs: a way to register, a timer and a line of the table. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "tensor/tensor.h"

/* ROWS(name) { ... } defines a group of rows. It runs in a scope of its own on `gpu`, and only if
 * there is a GPU. CPU_ROWS(name) { ... } always runs, and opens the contexts that it needs. */
#define ROWS(name) ROWS_IF(name, true)
#define CPU_ROWS(name) ROWS_IF(name, false)
#define ROWS_IF(name, needs_gpu)                                                                   \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_rows(name, needs_gpu);                                                                 \
    }                                                                                              \
    static void name(void)
void add_rows(void (*rows)(void), bool needs_gpu);

extern wn_context *gpu;

/* Names the next row, and says whether the command line asks for it. */
WNI_PRINTF(1, 2) bool next_row(const char *format, ...);

/* The calls to time. A rival makes its result with wni_empty and queues its work with wni_launch,
 * so that both sides meet the same stream, graph and clock. */
typedef wn_tensor *(*work)(const void *job);

typedef struct {
    double seconds;    /* the median, for one call */
    wn_tensor *result; /* as the last timed call left it; in the open scope */
    bool repeats;      /* whether that has the bits of the first call's result */
} timing;

/* Records the work, and times replays that repeat it for about two milliseconds. */
timing time_work(wn_context *ctx, work calls, const void *job);
/* The same on the GPU with `portable` set, or all zeros if that runs the same kernels. */
timing time_portable(work calls, const void *job);
/* The seconds of a copy on the GPU that reads and writes this many bytes in all. */
double time_copy(double bytes);

/* A float32 tensor's values, for free(). Zeros if an error stands. */
float *host_copy(const wn_tensor *t);

typedef struct {
    double seconds;
    double portable_seconds; /* with `portable` set; 0 if that runs the same kernels */
    const char *rival;
    double rival_seconds;
    double floor;             /* for rival_seconds / seconds */
    double bytes;             /* that must cross the GPU's memory bus; 0 on the CPU */
    double flops, peak_flops; /* that must be done, and the most a second; 0 if they do not count */
    double error, tolerance;  /* the row is wrong unless error <= tolerance */
} row;

/* Prints the row that next_row named. */
void print_row(row r);

/* Bytes a second, from the memory's clock and width. */
double peak_bandwidth(void);

#endif
