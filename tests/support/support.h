/* What every suite shares: registration, a fresh context for each test, and assertions. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <warpnet.h>

#ifdef __cplusplus
extern "C" {
#endif

#include <cmocka.h>

/* The running test's context: seed 1, silent, poisoned. An error left on it fails the test. */
extern wn_context *ctx;
/* The device under test: "cpu" or "cuda". */
extern const char *test_device;
bool on_gpu(void);
/* Another such context, with these options; the device defaults to the one under test. */
wn_context *open_with(wn_open_options options);
/* Replaces `ctx`. */
void reopen_with(wn_open_options options);

/* TEST(name) { ... } defines a test and adds it to the suite named after its file. */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_test(__FILE__, #name, name);                                                           \
    }                                                                                              \
    static void name(void)
void add_test(const char *file, const char *name, void (*body)(void));

/* Asserts that this error stands on `ctx`, with `text` in its message, and clears it. */
#define assert_error(status, text) check_error(status, text, __FILE__, __LINE__)
void check_error(wn_status status, const char *text, const char *file, int line);
/* Asserts |actual - expected| <= tolerance. NaN never passes. */
#define assert_near(actual, expected, tolerance)                                                   \
    check_near(actual, expected, tolerance, __FILE__, __LINE__)
void check_near(double actual, double expected, double tolerance, const char *file, int line);
/* Asserts a tensor's values, each within the tolerance. */
#define assert_values(t, tolerance, ...)                                                           \
    check_values(t, tolerance, (const double[]){__VA_ARGS__},                                      \
                 sizeof((const double[]){__VA_ARGS__}) / sizeof(double), __FILE__, __LINE__)
void check_values(const wn_tensor *t, double tolerance, const double *expected, int64_t count,
                  const char *file, int line);

/* A tensor's values, of any type, on the host. They last until the test ends. */
double *values_of(const wn_tensor *t);
/* |a - b| / |b| in the Euclidean norm. The two may be of different contexts. */
double relative_error(const wn_tensor *a, const wn_tensor *b);
/* Zeroed memory that lasts until the test ends. */
void *test_memory(size_t bytes);

/* Paths, which last until the test ends: in an empty folder of the test's own, in tests/fixtures
 * (or $WARPNET_FIXTURES), and in $WARPNET_TEST_DATA. The last skips the test if that is unset. */
const char *scratch_path(const char *name);
const char *fixture_path(const char *name);
const char *data_path(const char *name);
/* Skips a test that is slow or large when $WARPNET_TEST_QUICK is set, as it is under sanitizers. */
void skip_if_quick(void);
/* For a test of a fused engine, given `why_not_fused` of a task that the engine must take. Returns
 * if that is NULL or "". Skips on the CPU and on a GPU without TF32, such as a T4. On other GPUs
 * it skips too, but with WARPNET_REQUIRE_GPU=1 it fails. */
void skip_without_engine(const char *why_not);
/* For a test of kernels that need a capability, such as ctx->device->machine.has.wgmma. Skips if
 * `has` is false. The suite `device` checks that the capabilities suit the card and build. */
void skip_without(bool has, const char *capability);

/* For main.c: frees the memory and the folder of the test that has ended. */
void end_test(void);

#ifdef __cplusplus
}
#endif

#endif
