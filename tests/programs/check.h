/* What the programs that check their own results share. Each is run as: PROGRAM [cpu|cuda] */
#ifndef TESTS_PROGRAMS_CHECK_H
#define TESTS_PROGRAMS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <warpnet.h>

#include "../support/required.h"

/* Exits with 77, which CTest shows as skipped, if the device is not there, nor required. */
static inline wn_context *open_or_skip(const char *device, uint64_t seed)
{
    static wn_open_options defaults;
    wn_open_options options = defaults;
    options.device = device;
    options.seed = seed;
    wn_context *ctx = wn_open(&options);
    if (wn_error(ctx)) {
        bool missing = wn_error(ctx) == WN_ERROR_DEVICE && !gpu_is_required();
        wn_close(ctx);
        exit(missing ? 77 : 1);
    }
    return ctx;
}

/* Prints a result, and exits with 1 unless it lies within the limits. */
static inline void expect(const char *what, double value, double least, double most)
{
    printf("%s: %.6g\n", what, value);
    if (!(value >= least && value <= most)) {
        fprintf(stderr, "%s should be from %g to %g\n", what, least, most);
        exit(1);
    }
}

#endif
