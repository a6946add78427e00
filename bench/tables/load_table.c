/* load_table FILE DEVICE THREADS: reads a table once, for loading.py. Prints the seconds until it
 * is standardised and on the device, how much the peak of host memory rose, its rows, and the mean
 * of its last column. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <warpnet.h>

#include "timing.h"

static double peak_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024.0 * (double)usage.ru_maxrss;
}

static double present_bytes(void)
{
    char line[128] = "", *resident;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && !fgets(line, sizeof line, file))
        *line = '\0';
    if (file)
        fclose(file);
    strtod(line, &resident);
    return strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: load_table FILE DEVICE THREADS\n");
        return 2;
    }
    wn_context *ctx =
        wn_open(&(wn_open_options){.device = argv[2], .threads = (int)strtol(argv[3], NULL, 10)});
    wn_item(wn_zeros(ctx, WN_SCALAR)); /* the device has started */
    double bytes = present_bytes(), start = now();
    wn_dataset *data = wn_read_table(ctx, argv[1], NULL);
    if (wn_wait(ctx) == WN_OK)
        printf("%f %.0f %lld %.12g\n", now() - start, peak_bytes() - bytes,
               (long long)wn_rows(data), wn_output_feature(data, 0).offset);
    return wn_close(ctx);
}
