/* Assertions, and the memory and files that last for one test. */
#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for nftw */
#include <ftw.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

typedef struct chunk {
    struct chunk *next;
    max_align_t bytes[];
} chunk;

static chunk *chunks;
static char *folder;

void *test_memory(size_t bytes)
{
    chunk *made = calloc(1, sizeof *made + bytes);
    if (!made)
        abort();
    made->next = chunks;
    chunks = made;
    return made->bytes;
}

static char *join(const char *parent, const char *name)
{
    size_t size = strlen(parent) + strlen(name) + 2;
    char *path = test_memory(size);
    snprintf(path, size, "%s/%s", parent, name);
    return path;
}

const char *scratch_path(const char *name)
{
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = join(parent ? parent : "/tmp", "warpnet-XXXXXX");
        assert_non_null(mkdtemp(folder));
    }
    return join(folder, name);
}

const char *fixture_path(const char *name)
{
    const char *parent = getenv("WARPNET_FIXTURES");
    return join(parent ? parent : FIXTURES, name);
}

const char *data_path(const char *name)
{
    const char *parent = getenv("WARPNET_TEST_DATA");
    if (parent)
        return join(parent, name);
    print_message("skipped: WARPNET_TEST_DATA is not set\n");
    skip();
    return "";
}

void skip_if_quick(void)
{
    if (getenv("WARPNET_TEST_QUICK"))
        skip();
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

void end_test(void)
{
    if (folder)
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    folder = NULL;
    setlocale(LC_ALL, "C");
    while (chunks) {
        chunk *next = chunks->next;
        free(chunks);
        chunks = next;
    }
}

void check_error(wn_status status, const char *text, const char *file, int line)
{
    if (wn_error(ctx) != status || !strstr(wn_error_message(ctx), text)) {
        print_error("expected error %d with \"%s\", got %d: \"%s\"\n", status, text, wn_error(ctx),
                    wn_error_message(ctx));
        _fail(file, line);
    }
    wn_clear_error(ctx);
}

void check_near(double actual, double expected, double tolerance, const char *file, int line)
{
    if (actual != expected && !(fabs(actual - expected) <= tolerance)) {
        print_error("%.9g is not within %g of %.9g\n", actual, tolerance, expected);
        _fail(file, line);
    }
}

double *values_of(const wn_tensor *t)
{
    int64_t count = wn_count(t);
    wn_dtype dtype = wn_dtype_of(t);
    void *raw = test_memory((size_t)count * sizeof(float));
    double *values = test_memory((size_t)count * sizeof(double));
    assert_int_equal(dtype == WN_FLOAT32 ? wn_get(t, raw, count)
                     : dtype == WN_INT32 ? wn_get_int32(t, raw, count)
                                         : wn_get_uint8(t, raw, count),
                     WN_OK);
    for (int64_t i = 0; i < count; i++)
        values[i] = dtype == WN_FLOAT32 ? (double)((float *)raw)[i]
                    : dtype == WN_INT32 ? ((int32_t *)raw)[i]
                                        : ((uint8_t *)raw)[i];
    return values;
}

void check_values(const wn_tensor *t, double tolerance, const double *expected, int64_t count,
                  const char *file, int line)
{
    const double *values = values_of(t);
    check_near((double)wn_count(t), (double)count, 0, file, line);
    for (int64_t i = 0; i < count; i++)
        check_near(values[i], expected[i], tolerance, file, line);
}

double relative_error(const wn_tensor *a, const wn_tensor *b)
{
    const double *x = values_of(a), *y = values_of(b);
    assert_int_equal(wn_count(a), wn_count(b));
    double difference = 0, size = 0;
    for (int64_t i = 0; i < wn_count(b); i++) {
        difference += (x[i] - y[i]) * (x[i] - y[i]);
        size += y[i] * y[i];
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}
