/* warpnet_tests DEVICE [SUITE...]: runs the named suites, or all, on "cpu" or "cuda".
 * Exits with 77, which CTest shows as skipped, if the device is missing or every test skipped.
 * With WARPNET_REQUIRE_GPU=1, a missing GPU is a failure. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/required.h"
#include "support/support.h"

enum { MAX_TESTS = 2048, SKIPPED = 77 };

typedef struct {
    char suite[64];
    const char *name;
    void (*body)(void);
} test;

static test tests[MAX_TESTS];
static int test_count, finished;

wn_context *ctx;
const char *test_device;

void add_test(const char *file, const char *name, void (*body)(void))
{
    const char *suite = strrchr(file, '/') + strlen("/test_");
    test *added = &tests[test_count++];
    snprintf(added->suite, sizeof added->suite, "%.*s", (int)strcspn(suite, "."), suite);
    added->name = name;
    added->body = body;
}

bool on_gpu(void)
{
    return strcmp(test_device, "cpu") != 0;
}

static void stay_silent(wn_status status, const char *message, void *user)
{
    (void)status, (void)message, (void)user;
}

wn_context *open_with(wn_open_options options)
{
    options.device = options.device ? options.device : test_device;
    options.on_error = options.on_error ? options.on_error : stay_silent;
    options.poison = !getenv("WARPNET_UNCACHED"); /* poison would blind a sanitizer */
    return wn_open(&options);
}

void reopen_with(wn_open_options options)
{
    wn_close(ctx);
    ctx = open_with(options);
}

static void run(void **state)
{
    ctx = open_with((wn_open_options){.seed = 1});
    ((const test *)*state)->body();
    assert_int_equal(wn_wait(ctx), WN_OK);
    finished++;
}

static int clean_up(void **state)
{
    (void)state;
    if (wn_error(ctx))
        print_error("error on the context: %s\n", wn_error_message(ctx));
    wn_close(ctx);
    end_test();
    return 0;
}

static bool is_called(const test *t, const char *name)
{
    return strcmp(name, t->suite) == 0 || strcmp(name, t->name) == 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s cpu|cuda [SUITE...]\n", argv[0]);
        return 2;
    }
    test_device = argv[1];
    ctx = open_with((wn_open_options){0});
    bool missing = wn_wait(ctx) == WN_ERROR_DEVICE && !gpu_is_required();
    if (wn_error(ctx))
        printf("%s: %s\n", missing ? "skipped" : "FAILED", wn_error_message(ctx));
    if (wn_close(ctx))
        return missing ? SKIPPED : 1;

    for (int j = 2; j < argc; j++) {
        int i = 0;
        while (i < test_count && !is_called(&tests[i], argv[j]))
            i++;
        if (i == test_count) {
            fprintf(stderr, "no suite or test is called %s\n", argv[j]);
            return 2;
        }
    }

    static struct CMUnitTest chosen[MAX_TESTS];
    size_t count = 0;
    for (int i = 0; i < test_count; i++) {
        bool wanted = argc == 2;
        for (int j = 2; j < argc; j++)
            wanted |= is_called(&tests[i], argv[j]);
        if (wanted)
            chosen[count++] = (struct CMUnitTest){tests[i].name, run, NULL, clean_up, &tests[i]};
    }
    if (_cmocka_run_group_tests(test_device, chosen, count, NULL, NULL))
        return 1;
    return finished ? 0 : SKIPPED;
}
