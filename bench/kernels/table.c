/* bench_kernels [TEXT...]: prints the table of kernels, or the rows whose names contain a TEXT.
 * Exits with 1 if a result is wrong. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"
#include "timing.h"

enum { MOST_GROUPS = 32, SAMPLES = 9, MOST_REPEATS = 500 };

static struct {
    void (*rows)(void);
    bool needs_gpu;
} groups[MOST_GROUPS];
static int group_count, printed, wrong;
static char **filters, name[64];

wn_context *gpu;

void add_rows(void (*rows)(void), bool needs_gpu)
{
    groups[group_count].rows = rows;
    groups[group_count++].needs_gpu = needs_gpu;
}

bool next_row(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(name, sizeof name, format, values);
    va_end(values);
    bool wanted = !*filters;
    for (char **filter = filters; *filter; filter++)
        wanted |= strstr(name, *filter) != NULL;
    return wanted;
}

static double time_replay(wn_context *ctx, wn_recording *recording)
{
    double began = now();
    wn_replay(recording);
    wn_wait(ctx);
    return now() - began;
}

timing time_work(wn_context *ctx, work calls, const void *job)
{
    wn_record_begin(ctx);
    wn_tensor *result = calls(job);
    wn_recording *once = wn_record_end(ctx);
    time_replay(ctx, once);
    wn_scope_begin(ctx);
    wn_tensor *first = wn_copy(result);
    wn_wait(ctx);
    /* One call alone includes some microseconds of starting and waiting. */
    double guess = fmax(time_replay(ctx, once) - 1e-5, 1e-6);
    int repeats = (int)fmin(ceil(2e-3 / guess), MOST_REPEATS);
    wn_record_begin(ctx);
    for (int i = 0; i < repeats; i++)
        wn_replay(once);
    wn_recording *many = wn_record_end(ctx);

    double samples[SAMPLES];
    time_replay(ctx, many);
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = time_replay(ctx, many) / repeats;
    bool same = wn_item(wn_sum(wn_not_equal(first, result), WN_ALL)) == 0;
    wn_scope_end(ctx);
    wn_free(once);
    return (timing){median(samples, SAMPLES), result, same};
}

timing time_portable(work calls, const void *job)
{
    wni_capabilities *has = &gpu->device->machine.has, all = *has;
    if (!all.tf32_mma)
        return (timing){0};
    *has = (wni_capabilities){0};
    timing portable = time_work(gpu, calls, job);
    *has = all;
    return portable;
}

static wn_tensor *copy(const void *x)
{
    wn_tensor *y = wni_empty(gpu, wn_shape_of(x), WN_FLOAT32);
    if (y)
        wni_copy_bytes(gpu, wni_write(y), wni_read(x), wni_bytes(y));
    return y;
}

/* It is timed once, on 2^26 elements: the driver copies odd sizes more slowly. */
double time_copy(double bytes)
{
    static double seconds;
    if (seconds == 0)
        seconds = time_work(gpu, copy, wn_uniform(gpu, WN_SHAPE(1 << 26), 0, 4)).seconds;
    return seconds * bytes / (8 << 26);
}

float *host_copy(const wn_tensor *t)
{
    float *values = calloc((size_t)wn_count(t) + 1, sizeof *values);
    if (!values) {
        fprintf(stderr, "out of host memory\n");
        exit(1);
    }
    wn_get(t, values, wn_count(t));
    return values;
}

void print_row(row r)
{
    if (!printed++)
        printf("| %-34s | %9s | %9s | %-13s | %9s | %6s | %5s | %8s | %7s | %-11s |\n"
               "|---|--:|--:|---|--:|--:|--:|--:|--:|---|\n",
               "Kernel", "us", "Portable", "Rival", "Its us", "Ratio", "Floor", "Roofline", "Error",
               "Verdict");
    double least = r.peak_flops ? r.flops / r.peak_flops : 0;
#ifdef WNI_HAVE_CUDA
    least = r.bytes ? fmax(least, r.bytes / peak_bandwidth()) : least;
#endif
    char share[16] = "", portable[16] = "same";
    if (least)
        snprintf(share, sizeof share, "%.0f%%", 100 * least / r.seconds);
    if (r.portable_seconds)
        snprintf(portable, sizeof portable, "%.2f", 1e6 * r.portable_seconds);
    double ratio = r.rival_seconds / r.seconds;
    bool right = r.error <= r.tolerance;
    wrong += !right;
    const char *verdict = ratio < r.floor ? "under floor" : "ok";
    printf("| %-34s | %9.2f | %9s | %-13s | %9.2f | %5.2fx | %5.2f | %8s | %7.1e | %-11s |\n", name,
           1e6 * r.seconds, portable, r.rival, 1e6 * r.rival_seconds, ratio, r.floor, share,
           r.error, right ? verdict : "WRONG");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    if (argc > 1 && argv[1][0] == '-') {
        printf("usage: %s [TEXT...]\nPrints the rows whose names contain a TEXT, or all.\n",
               argv[0]);
        return strcmp(argv[1], "--help") == 0 ? 0 : 2;
    }
    filters = argv + 1;
    gpu = wn_open(&(wn_open_options){.seed = 1});
    bool has_gpu = strcmp(wn_device(gpu), "cpu") != 0;
    if (has_gpu)
        printf("%s\n\n", wn_device_name(gpu));
    else
        printf("The GPU's rows are skipped: %s\n\n", wn_device_note(gpu));
    for (int i = 0; i < group_count; i++) {
        wn_scope_begin(gpu);
        if (has_gpu || !groups[i].needs_gpu)
            groups[i].rows();
        wn_scope_end(gpu);
    }
    if (!printed)
        printf("No row was run.\n");
    return wn_close(gpu) || wrong;
}
