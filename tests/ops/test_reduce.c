/* Reductions, softmax and scans at every layout that their kernels choose, and on hard values. */
#include <math.h>

#include "support/support.h"

typedef struct {
    int64_t outer, length, inner;
} span;

/* Short and long lines, in packs of four and not, within a block and split over several. */
static const span spans[] = {
    {1, 1, 1},     {1, 7, 1},     {300, 10, 1},   {33, 33, 1},   {70, 64, 1},   {9, 100, 1},
    {5, 1001, 1},  {3, 4096, 1},  {3, 8196, 1},   {2, 9001, 1},  {1, 32768, 1}, {2, 40000, 1},
    {1, 70001, 1}, {5, 3, 3},     {3, 100, 7},    {1, 9000, 2},  {2, 600, 36},  {1, 1500, 41},
    {4, 1, 8},     {1, 128, 512}, {1, 35, 16400}, {66000, 2, 1}, {5000, 1, 1},  {100, 255, 1},
    {30, 257, 1},  {2, 20001, 1}, {1100, 4, 1},   {600, 7, 1},   {40, 32, 1},   {1, 300001, 1},
    {3, 12, 20},   {2, 8192, 24}, {1, 5000, 40},  {9, 60, 9},    {1, 8193, 8}};

enum { SPANS = sizeof spans / sizeof *spans };

/* Random values. With an offset, they are a view that is not aligned. */
static wn_tensor *operand(span s, int offset)
{
    int64_t count = s.outer * s.length * s.inner;
    wn_tensor *all = wn_uniform(ctx, WN_SHAPE(count + offset), -3, 5);
    return wn_reshape(wn_slice(all, 0, offset, count + offset),
                      WN_SHAPE(s.outer, s.length, s.inner));
}

static int64_t place(span s, int64_t line, int64_t i)
{
    return (line / s.inner * s.length + i) * s.inner + line % s.inner;
}

static void at_every_layout(void (*check)(span s, const wn_tensor *x, const double *values))
{
    for (int i = 0; i < 2 * SPANS; i++) {
        wn_scope_begin(ctx);
        wn_tensor *x = operand(spans[i / 2], i % 2);
        check(spans[i / 2], x, values_of(x));
        wn_scope_end(ctx);
    }
}

static void check_reductions(span s, const wn_tensor *x, const double *values)
{
    const double *sums = values_of(wn_sum(x, 1)), *means = values_of(wn_mean(x, -2));
    const double *variances = values_of(wn_variance(x, 1, 0)), *tops = values_of(wn_max(x, 1));
    const double *bottoms = values_of(wn_min(x, 1)), *winners = values_of(wn_argmax(x, 1));
    double length = (double)s.length;
    for (int64_t line = 0; line < s.outer * s.inner; line++) {
        double sum = 0, squares = 0, top = -INFINITY, bottom = INFINITY, winner = 0;
        for (int64_t i = 0; i < s.length; i++) {
            double value = values[place(s, line, i)];
            sum += value;
            squares += value * value;
            winner = value > top ? (double)i : winner;
            top = fmax(top, value);
            bottom = fmin(bottom, value);
        }
        assert_near(sums[line], sum, 1e-6 * length);
        assert_near(means[line], sum / length, 1e-6);
        assert_near(variances[line], (squares - sum * sum / length) / length, 1e-5);
        assert_true(tops[line] == top && bottoms[line] == bottom && winners[line] == winner);
    }
}

TEST(reductions_match_float64)
{
    at_every_layout(check_reductions);
}

static void check_softmax(span s, const wn_tensor *x, const double *values)
{
    const double *shares = values_of(wn_softmax(x, 1)), *logs = values_of(wn_log_softmax(x, 1));
    for (int64_t line = 0; line < s.outer * s.inner; line++) {
        double total = 0;
        for (int64_t i = 0; i < s.length; i++)
            total += exp(values[place(s, line, i)]);
        for (int64_t i = 0; i < s.length; i++) {
            int64_t at = place(s, line, i);
            assert_near(shares[at] * total / exp(values[at]), 1, 2e-6);
            assert_near(logs[at], values[at] - log(total), 4e-6);
        }
    }
}

TEST(softmax_matches_float64)
{
    at_every_layout(check_softmax);
}

static void check_scans(span s, const wn_tensor *x, const double *values)
{
    for (int mode = 0; mode < 4; mode++) {
        wn_cumsum_options options = {.exclusive = mode % 2, .reverse = mode / 2};
        const double *sums = values_of(wn_cumsum(x, 1, &options));
        for (int64_t line = 0; line < s.outer * s.inner; line++) {
            double sum = 0;
            for (int64_t i = 0; i < s.length; i++) {
                int64_t at = place(s, line, options.reverse ? s.length - 1 - i : i);
                assert_near(sums[at], options.exclusive ? sum : sum + values[at],
                            2e-6 * (double)(i + 1));
                sum += values[at];
            }
        }
    }
}

TEST(scans_match_float64)
{
    at_every_layout(check_scans);
}

TEST(a_scan_of_thousands_of_tiles_is_exact_on_integers)
{
    skip_if_quick();
    int64_t count = 9000001;
    wn_tensor *sums =
        wn_cumsum(wn_ones(ctx, WN_SHAPE(2, count)), 1, &(wn_cumsum_options){.exclusive = true});
    wn_tensor *expected = wn_cast(wn_arange(ctx, count), WN_FLOAT32);
    assert_values(wn_sum(wn_not_equal(sums, expected), WN_ALL), 0, 0);
}

TEST(rows_that_outgrow_the_cache_match_float64)
{
    skip_if_quick();
    const span large[] = {
        {140, 50257, 1}, {4, 1 << 21, 1}, {1, (1 << 21) + 1, 1}, {1, (1 << 21) + 4, 1}};
    for (int i = 0; i < 4; i++) {
        wn_tensor *x = operand(large[i], 0);
        const double *values = values_of(x);
        check_softmax(large[i], x, values);
        if (on_gpu()) /* the CPU has one path for all sizes */
            check_scans(large[i], x, values);
    }
}

/* A block holds the first length, a cluster of blocks the second, and the third takes two passes.
 */
TEST(a_column_may_be_masked_for_whole_patches)
{
    for (int64_t length = 200; length < 10000; length *= 7) {
        wn_tensor *x = wn_full(ctx, WN_SHAPE(length, 4), -INFINITY);
        wn_set(wn_slice(x, 0, 5, 6), (float[]){-INFINITY, NAN, INFINITY, -INFINITY}, 4);
        wn_set(wn_slice(x, 0, length - 2, length), (float[]){-500, 1, 1, 900, -500, 1, 1, 0}, 8);
        wn_tensor *twice = wn_softmax(wn_concat(WN_TENSORS(x, x), 1), 0);
        const double *shares = values_of(wn_slice(twice, 0, length - 3, length));
        for (int i = 0; i < 24; i += 4) {
            assert_true(shares[i] == (i / 8 ? 0.5 : 0) && shares[i + 3] == (i / 8 == 1));
            assert_true(isnan(shares[i + 1]) && isnan(shares[i + 2]));
        }
    }
}

TEST(a_long_row_may_be_masked_for_whole_tiles)
{
    wn_tensor *x = wn_full(ctx, WN_SHAPE(100000), -INFINITY);
    wn_set(wn_slice(x, 0, 60000, 60002), (float[]){-500, -500}, 2);
    wn_tensor *shares = wn_softmax(x, 0);
    assert_values(wn_slice(shares, 0, 59999, 60003), 0, 0, 0.5, 0.5, 0);
    assert_values(wn_sum(shares, 0), 0, 1);
    wn_set(wn_slice(x, 0, 5, 6), (float[]){NAN}, 1);
    assert_true(isnan(wn_item(wn_slice(wn_softmax(x, 0), 0, 60000, 60001))));
}

TEST(replays_give_the_same_bits)
{
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(3000, 100), 0, 1);
    wn_record_begin(ctx);
    wn_tensor *results[] = {wn_cumsum(x, WN_ALL, NULL), wn_sum(x, WN_ALL), wn_variance(x, 0, 1),
                            wn_softmax(x, WN_ALL), wn_softmax(x, 0)};
    wn_recording *recording = wn_record_end(ctx);
    wn_tensor *firsts[] = {wn_cumsum(x, WN_ALL, NULL), wn_sum(x, WN_ALL), wn_variance(x, 0, 1),
                           wn_softmax(x, WN_ALL), wn_softmax(x, 0)};
    for (int run = 0; run < 5; run++) {
        wn_replay(recording);
        for (int i = 0; i < 5; i++)
            assert_values(wn_sum(wn_not_equal(results[i], firsts[i]), WN_ALL), 0, 0);
    }
}

TEST(the_mean_of_twenty_million_ones_is_exactly_one)
{
    skip_if_quick();
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(20000000, 2));
    assert_values(wn_mean(x, 0), 0, 1, 1);
    assert_values(wn_sum(x, WN_ALL), 0, 4e7);
    assert_values(wn_slice(wn_cumsum(x, 0, NULL), 0, 19999999, 20000000), 2, 2e7, 2e7);
}

TEST(more_than_2_to_the_31_elements_are_right_at_both_ends)
{
    skip_if_quick();
    if (!on_gpu())
        skip(); /* it takes 18 GB */
    int64_t count = (INT64_C(1) << 31) + 8;
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(count)), *sums = wn_copy(x);
    if (wn_error(ctx) == WN_ERROR_MEMORY) {
        wn_clear_error(ctx);
        skip();
    }
    wn_free(sums);
    wn_set(wn_slice(x, 0, 0, 1), (float[]){2}, 1);
    wn_set(wn_slice(x, 0, count - 1, count), (float[]){5}, 1);
    assert_values(wn_sum(x, 0), 0, 7);
    assert_values(wn_max(x, 0), 0, 5);
    assert_values(wn_sum(wn_reshape(x, WN_SHAPE(-1, 4)), 0), 0, 2, 0, 0, 5);
    sums = wn_cumsum(x, 0, NULL);
    assert_values(wn_slice(sums, 0, 0, 2), 0, 2, 2);
    assert_values(wn_slice(sums, 0, count - 2, count), 0, 2, 7);
    wn_free(sums);
    wn_tensor *shares = wn_softmax(wn_reshape(x, WN_SHAPE(-1, 4)), 1);
    assert_values(wn_slice(wn_reshape(shares, WN_SHAPE(-1)), 0, count - 1, count), 1e-6,
                  exp(5) / (3 + exp(5)));
    assert_null(wn_argmax(x, 0));
    assert_error(WN_ERROR_SHAPE, "2147483656 elements does not fit int32");
    assert_null(wn_nonzero(x));
    assert_error(WN_ERROR_SHAPE, "does not fit int32");
}

TEST(softmax_is_stable_on_large_and_masked_logits)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(3, 2), (float[]){1000, 1000, 0, 0, -INFINITY, 7});
    assert_values(wn_softmax(x, 1), 0, 0.5, 0.5, 0.5, 0.5, 0, 1);
    assert_values(wn_softmax(wn_transpose(x, 0, 1), 0), 0, 0.5, 0.5, 0, 0.5, 0.5, 1);
    wn_tensor *far = wn_tensor_from(ctx, WN_SHAPE(3), (float[]){-400, 250, 420});
    assert_values(wn_log_softmax(far, 0), 0, -820, -170, 0);
}

static int64_t count_nans(const wn_tensor *t)
{
    return (int64_t)wn_item(wn_sum(wn_not_equal(t, t), WN_ALL));
}

TEST(softmax_of_nan_or_infinity_is_nan)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(4, 2),
                                  (float[]){NAN, 1, 1, NAN, 1, INFINITY, -INFINITY, -INFINITY});
    assert_int_equal(count_nans(wn_softmax(x, 1)), 8);
    assert_int_equal(count_nans(wn_log_softmax(wn_transpose(x, 0, 1), 0)), 8);
}

TEST(nan_wins_and_among_equals_the_first)
{
    wn_tensor *x = wn_full(ctx, WN_SHAPE(50000), -INFINITY);
    assert_values(wn_argmax(x, 0), 0, 0);
    for (int at = 40000; at > 0; at -= 19999)
        wn_set(wn_slice(x, 0, at, at + 1), (float[]){INFINITY}, 1);
    assert_values(wn_argmax(x, 0), 0, 2);
    assert_values(wn_max(x, 0), 0, INFINITY);
    for (int at = 45000; at > 20000; at -= 15000)
        wn_set(wn_slice(x, 0, at, at + 1), (float[]){NAN}, 1);
    assert_values(wn_argmax(x, 0), 0, 30000);
    assert_true(isnan(wn_item(wn_max(x, 0))) && isnan(wn_item(wn_min(x, 0))));
}

TEST(a_scan_carries_nan_and_infinity_forward_only)
{
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(50000));
    wn_set(wn_slice(x, 0, 100, 101), (float[]){INFINITY}, 1);
    wn_set(wn_slice(x, 0, 20000, 20001), (float[]){NAN}, 1);
    wn_tensor *sums = wn_cumsum(x, 0, &(wn_cumsum_options){.exclusive = true});
    assert_values(wn_slice(sums, 0, 99, 102), 0, 99, 100, INFINITY);
    assert_int_equal(count_nans(sums), 29999);
}

TEST(variance_keeps_its_digits_far_from_zero)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(4), (float[]){1e6f, 1e6f + 1, 1e6f + 2, 1e6f + 3});
    assert_values(wn_variance(x, 0, 0), 0, 1.25);
    assert_values(wn_variance(x, WN_ALL, 1), 1e-7, 5.0 / 3);
    assert_true(isnan(wn_item(wn_variance(wn_slice(x, 0, 0, 1), 0, 1))));
}

TEST(empty_tensors_reduce_as_in_numpy)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(0, 3));
    assert_values(wn_sum(x, 0), 0, 0, 0, 0);
    assert_values(wn_sum(x, WN_ALL), 0, 0);
    assert_int_equal(count_nans(wn_mean(x, 0)), 3);
    wn_tensor *empties[] = {wn_max(x, 1), wn_softmax(x, 0), wn_cumsum(x, 0, NULL), wn_nonzero(x)};
    for (int i = 0; i < 4; i++)
        assert_true(empties[i] && wn_count(empties[i]) == 0);
    assert_null(wn_max(x, 0));
    assert_error(WN_ERROR_SHAPE, "wn_max: shape [0, 3] has no element to pick");
}

TEST(bad_arguments_are_named)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(2, 3));
    assert_null(wn_sum(x, 2));
    assert_error(WN_ERROR_SHAPE, "wn_sum: shape [2, 3] has no axis 2");
    assert_null(wn_cumsum(wn_arange(ctx, 3), 0, NULL));
    assert_error(WN_ERROR_ARGUMENT, "must be float32");
    assert_null(wn_variance(x, 0, -1));
    assert_error(WN_ERROR_ARGUMENT, "the correction is -1");
    assert_null(wn_softmax(NULL, 0));
    wn_record_begin(ctx);
    assert_null(wn_nonzero(x));
    assert_error(WN_ERROR_STATE, "wn_nonzero: cannot wait");
    wn_record_end(ctx);
    wn_clear_error(ctx);
}

TEST(the_gradient_of_a_maximum_goes_to_the_first_of_equals)
{
    wn_tensor *x = wn_trainable(wn_tensor_from(ctx, WN_SHAPE(2, 3), (float[]){1, 4, 4, 2, 2, 9}));
    wn_backward(wn_add(wn_sum(wn_max(x, 1), 0), wn_mul_scalar(wn_min(x, WN_ALL), 10)));
    assert_values(wn_grad(x), 0, 10, 1, 0, 0, 0, 1);
}

TEST(nonzero_lists_flat_indices_of_any_type)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(2, 3), (float[]){0, NAN, -0.0f, 1e-40f, 0, -2});
    assert_values(wn_nonzero(x), 0, 1, 3, 5);
    assert_values(wn_nonzero(wn_tensor_from_uint8(ctx, WN_SHAPE(3), (uint8_t[]){9, 0, 1})), 0, 0,
                  2);
    assert_int_equal(wn_count(wn_nonzero(wn_zeros(ctx, WN_SHAPE(5)))), 0);

    wn_tensor *many = wn_integers(ctx, WN_SHAPE(300001), -1, 2), *found = wn_nonzero(many);
    const double *values = values_of(many), *indices = values_of(found);
    int64_t next = 0;
    for (int64_t i = 0; i < wn_count(many); i++)
        if (values[i] != 0)
            assert_true(next < wn_count(found) && indices[next++] == (double)i);
    assert_int_equal(next, wn_count(found));
}
