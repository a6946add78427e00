/* Random tensors: their generator, their distributions and their place in the stream. */
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "ops/random/philox.h"
#include "support/support.h"

enum { MANY = 100003 };

#ifdef WNI_HAVE_CUDA
#include <curand.h>

/* The library is large and only this test needs it, so it is not linked. */
#define CURAND(name) ((__typeof__(name) *)function_in(library, #name))
static void (*function_in(void *library, const char *name))(void)
{
    void *symbol = dlsym(library, name);
    void (*function)(void);
    assert_non_null(symbol);
    memcpy(&function, &symbol, sizeof function);
    return function;
}

TEST(philox_on_the_cpu_is_curands)
{
    void *library = on_gpu() ? NULL : dlopen(CURAND_LIBRARY, RTLD_NOW);
    if (!library)
        skip();
    /* cuRAND's host generator takes one draw from each of its subsequences in turn. */
    enum { SUBSEQUENCES = 65536, DRAWS = 3 * SUBSEQUENCES };
    const uint64_t seed = 0x123456789abcdef0;
    wni_bits *theirs = test_memory(DRAWS * sizeof *theirs);
    curandGenerator_t generator;
    assert_false(CURAND(curandCreateGeneratorHost)(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10) ||
                 CURAND(curandSetPseudoRandomGeneratorSeed)(generator, seed) ||
                 CURAND(curandGenerate)(generator, theirs->word, (size_t)4 * DRAWS) ||
                 CURAND(curandDestroyGenerator)(generator));
    for (uint64_t i = 0; i < DRAWS; i++) {
        wni_bits ours = wni_philox(seed, i % SUBSEQUENCES, i / SUBSEQUENCES);
        assert_memory_equal(&ours, &theirs[i], sizeof ours);
    }
}
#endif

TEST(draws_follow_each_other_in_the_stream)
{
    const int64_t counts[] = {5, 0, 1025, 3000001, 2};
    uint64_t first = 0;
    for (int k = 0; k < 5; first += (uint64_t)wni_ceil_div(counts[k++], 4)) {
        const double *values = values_of(wn_uniform(ctx, WN_SHAPE(counts[k]), 0, 1));
        for (int64_t i = 0; i < counts[k]; i += 1 + i / 1000)
            assert_near(values[i],
                        wni_unit_interval(wni_philox(1, 0, first + (uint64_t)i / 4).word[i % 4]),
                        0);
    }
}

static wn_tensor *draw_all(wn_context *on)
{
    wn_tensor *uniform = wn_uniform(on, WN_SHAPE(1001), -0.3f, 7);
    wn_tensor *integers = wn_cast(wn_integers(on, WN_SHAPE(1002), -5, 1000), WN_FLOAT32);
    return wn_concat(WN_TENSORS(uniform, integers, wn_cast(wn_permutation(on, 1003), WN_FLOAT32)),
                     0);
}

TEST(one_seed_gives_one_result_on_both_backends)
{
    wn_context *same = open_with((wn_open_options){.seed = 1}),
               *other = open_with((wn_open_options){.seed = 2});
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1, .threads = 3});
    wn_tensor *ours = draw_all(ctx), *normal = wn_normal(ctx, WN_SHAPE(MANY), 0, 1);
    assert_near(relative_error(ours, draw_all(same)), 0, 0);
    assert_near(relative_error(normal, wn_normal(same, WN_SHAPE(MANY), 0, 1)), 0, 0);
    assert_near(relative_error(ours, draw_all(cpu)), 0, 0);
    assert_near(relative_error(normal, wn_normal(cpu, WN_SHAPE(MANY), 0, 1)), 0, 1e-6);
    assert_true(relative_error(ours, draw_all(other)) > 0.1);
    assert_false(wn_close(same) | wn_close(other) | wn_close(cpu));
}

static double moment(const double *values, double centre, int power)
{
    double sum = 0;
    for (int i = 0; i < MANY; i++)
        sum += pow(values[i] - centre, power);
    return sum / MANY;
}

TEST(distributions_have_their_moments_and_ranges)
{
    const double *normal = values_of(wn_normal(ctx, WN_SHAPE(MANY), 3, 2));
    assert_near(moment(normal, 3, 1), 0, 0.03);
    assert_near(moment(normal, 3, 2), 4, 0.08);
    assert_near(moment(normal, 3, 4), 48, 2);
    const double *wide = values_of(wn_integers(ctx, WN_SHAPE(MANY), INT32_MIN, INT32_MAX));
    assert_near(moment(wide, 0, 2) / 0x1p62, 1 / 3.0, 0.005);

    const double *dice = values_of(wn_integers(ctx, WN_SHAPE(MANY), -2, 4));
    const double *narrow = values_of(wn_uniform(ctx, WN_SHAPE(MANY), 1, nextafterf(1, 2)));
    int faces[6] = {0};
    for (int i = 0; i < MANY; i++) {
        assert_in_range(dice[i] + 2, 0, 5);
        faces[(int)dice[i] + 2]++;
        assert_near(narrow[i], 1, 0);
    }
    for (int face = 0; face < 6; face++)
        assert_near(faces[face], MANY / 6.0, 500);
}

TEST(a_permutation_holds_each_number_once)
{
    const int64_t counts[] = {0, 1, 2, 17, 4096, MANY};
    for (int k = 0; k < 6; k++) {
        const double *values = values_of(wn_permutation(ctx, counts[k]));
        bool *seen = test_memory((size_t)counts[k]);
        int64_t rises = 0;
        for (int64_t i = 0; i < counts[k]; i++) {
            assert_in_range(values[i], 0, counts[k] - 1);
            assert_false(seen[(int64_t)values[i]]);
            seen[(int64_t)values[i]] = true;
            rises += i && values[i] > values[i - 1];
        }
        assert_near((double)rises, (double)counts[k] / 2, 2 * sqrt((double)counts[k]));
    }
}

TEST(a_range_that_makes_no_sense_is_refused)
{
    assert_null(wn_uniform(ctx, WN_SHAPE(1), 1, 0));
    assert_error(WN_ERROR_ARGUMENT, "1 to 0 is not a finite range");
    assert_null(wn_normal(ctx, WN_SHAPE(1), 0, -1));
    assert_error(WN_ERROR_ARGUMENT, "deviation (-1)");
    assert_null(wn_integers(ctx, WN_SHAPE(1), 3, 3));
    assert_error(WN_ERROR_ARGUMENT, "low (3) must be below high (3)");
}
