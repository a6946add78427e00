/* What the table cannot show: special values, refusals, overlap, printing and huge tensors. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "support/disk.h"

#define FLOATS(...)                                                                                \
    wn_tensor_from(ctx, WN_SHAPE(sizeof((float[]){__VA_ARGS__}) / sizeof(float)),                  \
                   (float[]){__VA_ARGS__})
#define INTS(...)                                                                                  \
    wn_tensor_from_int32(ctx, WN_SHAPE(sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)),        \
                         (int32_t[]){__VA_ARGS__})

static wn_tensor *counting(wn_shape shape, int64_t count)
{
    return wn_reshape(wn_cast(wn_arange(ctx, count), WN_FLOAT32), shape);
}

TEST(tensors_are_filled_on_the_device)
{
    assert_values(wn_zeros(ctx, WN_SHAPE(5)), 0, 0, 0, 0, 0, 0);
    assert_values(wn_ones(ctx, WN_SCALAR), 0, 1);
    assert_values(wn_full(ctx, WN_SHAPE(2, 1), -INFINITY), 0, -INFINITY, -INFINITY);
    assert_values(wn_slice(wn_arange(ctx, 70001), 0, 69998, 70001), 0, 69998, 69999, 70000);
    assert_int_equal(wn_stats_of(ctx).uploads, 0);
    assert_null(wn_arange(ctx, INT64_C(1) << 31));
    assert_error(WN_ERROR_ARGUMENT, "int32 cannot count to 2147483648");
    assert_null(wn_zeros(ctx, WN_SHAPE(INT64_C(1) << 32, INT64_C(1) << 32)));
    assert_error(WN_ERROR_SHAPE, "its size overflows");
    assert_null(wn_ones(ctx, WN_SHAPE(2, -3)));
    assert_error(WN_ERROR_SHAPE, "[2, -3] has a negative size");
}

TEST(nan_and_infinity_propagate_as_in_pytorch)
{
    wn_tensor *x = FLOATS(NAN, INFINITY, -INFINITY), *one = FLOATS(1);
    wn_tensor *results[] = {wn_activate(x, WN_RELU),    wn_maximum(x, one),      wn_maximum(one, x),
                            wn_minimum(x, one),         wn_minimum(one, x),      wn_clamp(x, -1, 2),
                            wn_activate(x, WN_SIGMOID), wn_activate(x, WN_TANH), wn_exp(x)};
    const double ends[][2] = {{INFINITY, 0},  {INFINITY, 1},  {INFINITY, 1},
                              {1, -INFINITY}, {1, -INFINITY}, {2, -1},
                              {1, 0},         {1, -1},        {INFINITY, 0}};
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
        assert_true(isnan(values_of(results[i])[0]));
        assert_values(wn_slice(results[i], 0, 1, 3), 0, ends[i][0], ends[i][1]);
    }
    assert_true(isnan(values_of(wn_mul_scalar(x, 0))[1]));
    assert_values(wn_equal(x, x), 0, 0, 1, 1);
    assert_values(wn_not_equal(x, x), 0, 1, 0, 0);
    assert_values(wn_less_equal(x, one), 0, 0, 0, 1);
    assert_values(wn_where(FLOATS(0, 0, NAN), x, one), 0, 1, 1, -INFINITY);
    assert_values(wn_cast(x, WN_INT32), 0, 0, INT32_MAX, INT32_MIN);
    assert_values(wn_cast(x, WN_UINT8), 0, 0, 255, 0);
}

TEST(gradients_at_corners_are_pytorchs)
{
    wn_tensor *x = wn_trainable(FLOATS(-1, 0, 1)), *zero = wn_trainable(FLOATS(0));
    wn_tensor *results[] = {wn_abs(x),
                            wn_maximum(x, zero),
                            wn_clamp(x, 0, 1),
                            wn_sqrt(wn_activate(x, WN_RELU)),
                            wn_pow_scalar(x, 0),
                            wn_pow(zero, wn_add_scalar(x, 2)),
                            wn_where(x, FLOATS(5), x)};
    const double gradients[][3] = {{-1, 0, 1}, {0, 0.5, 1}, {0, 1, 1}, {0, 0, 0.5},
                                   {0, 0, 0},  {0, 0, 0},   {0, 1, 0}};
    for (size_t i = 0; i < sizeof gradients / sizeof *gradients; i++) {
        wn_zero_grad(WN_TENSORS(x));
        wn_backward(wn_sum(results[i], WN_ALL));
        assert_values(wn_grad(x), 0, gradients[i][0], gradients[i][1], gradients[i][2]);
    }
}

TEST(wrong_operands_are_refused_by_name)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(2, 3)), *rows = INTS(0, 1);
    assert_null(wn_add(x, FLOATS(1, 2)));
    assert_error(WN_ERROR_SHAPE, "wn_add: shapes [2, 3] and [2] do not broadcast");
    assert_null(wn_exp(rows));
    assert_error(WN_ERROR_ARGUMENT, "must be float32, not int32; wn_cast converts");
    assert_null(wn_equal(rows, FLOATS(1)));
    assert_error(WN_ERROR_ARGUMENT, "must be int32, not float32");
    assert_null(wn_clamp(x, 1, 0));
    assert_error(WN_ERROR_ARGUMENT, "low (1) must not be above high (0)");
    assert_null(wn_activate(x, (wn_activation)99));
    assert_error(WN_ERROR_ARGUMENT, "99 is not a wn_activation");
    assert_null(wn_cast(x, (wn_dtype)3));
    assert_error(WN_ERROR_ARGUMENT, "3 is not a wn_dtype");
    assert_int_equal(wn_assign(FLOATS(1, 2, 3), x), WN_ERROR_SHAPE);
    assert_error(WN_ERROR_SHAPE, "shape [2, 3] does not broadcast to [3]");
    assert_null(wn_reshape(x, WN_SHAPE(4, -1)));
    assert_error(WN_ERROR_SHAPE, "of 6 elements, cannot become [4, -1]");
    assert_null(wn_reshape(x, WN_SHAPE(-1, -1)));
    assert_error(WN_ERROR_SHAPE, "negative size");
    assert_null(wn_slice(x, -1, 2, 4));
    assert_error(WN_ERROR_SHAPE, "start 2 and stop 4 are not a range of axis 1 of shape [2, 3]");
    assert_null(wn_transpose(x, 0, 2));
    assert_error(WN_ERROR_SHAPE, "has no axis 2");
    assert_null(wn_concat(WN_TENSORS(x, wn_zeros(ctx, WN_SHAPE(2, 4))), 0));
    assert_error(WN_ERROR_SHAPE, "[2, 3] and [2, 4] may differ only along axis 0");
    assert_null(wn_gather_rows(x, FLOATS(0)));
    assert_error(WN_ERROR_ARGUMENT, "the row numbers must be int32");
    assert_null(wn_scatter_rows(x, INTS(0), 2));
    assert_error(WN_ERROR_SHAPE, "1 row numbers for shape [2, 3]");
    assert_int_equal(wn_assign_rows(x, INTS(0), x), WN_ERROR_SHAPE);
    assert_error(WN_ERROR_SHAPE, "must have shape [1, 3], not [2, 3]");
    assert_null(wn_take_along(x, rows, 1));
    assert_error(WN_ERROR_SHAPE, "indices of shape [2] must match shape [2, 3]");
}

TEST(an_index_out_of_range_is_an_error_at_the_next_wait)
{
    wn_tensor *x = counting(WN_SHAPE(2), 2);
    for (int op = 0; op < 8; op++) {
        wn_tensor *rows = INTS(1, op % 2 ? -1 : 2);
        switch (op / 2) {
        case 0: wn_gather_rows(x, rows); break;
        case 1: wn_scatter_rows(x, rows, 2); break;
        case 2: wn_assign_rows(wn_copy(x), rows, x); break;
        default: wn_take_along(x, rows, 0);
        }
        assert_int_equal(wn_wait(ctx), WN_ERROR_VALUE);
        assert_error(WN_ERROR_VALUE, op % 2 ? "index -1 at position 1"
                                            : "index 2 at position 1 is outside an axis of 2");
    }
    assert_values(wn_gather_rows(x, INTS(1, 0)), 0, 1, 0);
}

TEST(assignment_writes_only_its_view_and_allows_overlap)
{
    wn_tensor *x = counting(WN_SHAPE(8), 8);
    wn_assign(wn_slice(x, 0, 1, 6), FLOATS(-1));
    assert_values(x, 0, 0, -1, -1, -1, -1, -1, 6, 7);
    x = counting(WN_SHAPE(5000), 5000);
    wn_assign(wn_slice(x, 0, 1, 5000), wn_slice(x, 0, 0, 4999));
    assert_near(relative_error(wn_slice(x, 0, 1, 5000), counting(WN_SHAPE(4999), 4999)), 0, 0);
    x = counting(WN_SHAPE(3), 3);
    wn_assign_rows(x, INTS(2, 1, 0), x);
    assert_values(x, 0, 2, 1, 0);
}

TEST(assignment_allows_overlap_of_wrapped_memory)
{
    wn_tensor *x = counting(WN_SHAPE(5000), 5000);
    float *data = wn_mutable_data(x);
    wn_assign(wn_wrap(ctx, WN_SHAPE(4960), WN_FLOAT32, data + 40), wn_slice(x, 0, 0, 4960));
    assert_near(relative_error(wn_slice(x, 0, 40, 5000), counting(WN_SHAPE(4960), 4960)), 0, 0);
    x = counting(WN_SHAPE(3), 3);
    wn_assign_rows(x, INTS(2, 1, 0), wn_wrap(ctx, WN_SHAPE(3), WN_FLOAT32, wn_mutable_data(x)));
    assert_values(x, 0, 2, 1, 0);
}

TEST(any_number_of_parts_is_concatenated_with_gradients)
{
    enum { PARTS = 20 };
    wn_tensor *parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = i % 3 ? wn_trainable(FLOATS((float)i)) : FLOATS((float)i);
    wn_backward(wn_sum(wn_pow_scalar(wn_concat((wn_tensors){PARTS, parts}, 0), 2), WN_ALL));
    for (int i = 0; i < PARTS; i++)
        if (i % 3)
            assert_values(wn_grad(parts[i]), 0, 2 * i);
}

TEST(printing_leaves_out_the_middle_of_long_axes)
{
    capture_stdout();
    wn_print(wn_full(ctx, WN_SCALAR, 0.5f));
    wn_print(wn_zeros(ctx, WN_SHAPE(0, 2)));
    wn_print(wn_reshape(wn_arange(ctx, 4), WN_SHAPE(2, 1, 2)));
    wn_print(counting(WN_SHAPE(100, 11), 1100));
    assert_string_equal(
        captured_stdout(),
        "float32 []\n0.5\nfloat32 [0, 2]\n[]\nint32 [2, 1, 2]\n[[[0, 1]],\n [[2, 3]]]\n"
        "float32 [100, 11]\n"
        "[[0, 1, 2, ..., 8, 9, 10],\n"
        " [11, 12, 13, ..., 19, 20, 21],\n"
        " [22, 23, 24, ..., 30, 31, 32],\n"
        " ...,\n"
        " [1067, 1068, 1069, ..., 1075, 1076, 1077],\n"
        " [1078, 1079, 1080, ..., 1086, 1087, 1088],\n"
        " [1089, 1090, 1091, ..., 1097, 1098, 1099]]\n");
}

static void assert_ends(const wn_tensor *t, double first, double last)
{
    wn_scope_begin(ctx);
    wn_tensor *flat = wn_reshape(t, WN_SHAPE(-1));
    assert_values(wn_slice(flat, 0, 0, 1), 0, first);
    assert_values(wn_slice(flat, 0, wn_count(t) - 1, wn_count(t)), 0, last);
    wn_scope_end(ctx);
}

TEST(more_than_2_to_the_31_elements_are_right_at_both_ends)
{
    skip_if_quick();
    const int64_t rows = 65537, columns = 32771;
    if (!on_gpu() && sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < INT64_C(48) << 30) {
        print_message("skipped: this needs a host with 48 GiB\n");
        skip();
    }
    reopen_with((wn_open_options){.uncached = true});
    wn_tensor *column =
        wn_cast(wn_add_scalar(wn_div_scalar(counting(WN_SHAPE(rows, 1), rows), 1024), 1), WN_UINT8);
    wn_tensor *bytes = wn_expand(column, WN_SHAPE(rows, columns));
    wn_tensor *floats = wn_cast(bytes, WN_FLOAT32);
    wn_tensor *sums = wn_add(floats, counting(WN_SHAPE(columns), columns));
    if (wn_error(ctx) == WN_ERROR_MEMORY) {
        print_message("skipped: %s\n", wn_error_message(ctx));
        wn_clear_error(ctx);
        skip();
    }
    assert_true(wn_count(sums) > INT64_C(1) << 31);
    assert_ends(floats, 1, 65);
    assert_ends(sums, 1, 65 + 32770);
    assert_ends(wn_gather_rows(sums, INTS(65536, 0)), 65, 1 + 32770);
    assert_ends(wn_slice(sums, 1, 5, 7), 6, 71);
    wn_free(floats);
    assert_ends(wn_transpose(sums, 0, 1), 1, 65 + 32770);
}

TEST(a_fused_relu_stops_an_infinite_gradient_too)
{
    const int64_t sides[] = {3, 1024}; /* the second is for the tensor cores */
    wn_matmul_options relu = {.activation = WN_RELU};
    for (int i = 0; i < 1 + on_gpu(); i++)
        for (int layers = 1; layers <= (i ? 1 : 2); layers++) {
            wn_tensor *x = wn_ones(ctx, WN_SHAPE(sides[i], sides[i]));
            wn_tensor *w = wn_trainable(wn_neg(x)), *y = wn_matmul_with(x, w, &relu);
            wn_backward(wn_sum(wn_sqrt(layers == 2 ? wn_matmul(y, x) : y), WN_ALL));
            assert_near(wn_item(wn_sum(wn_abs(wn_grad(w)), WN_ALL)), 0, 0);
        }
}

TEST(integers_expand_without_rounding)
{
    wn_tensor *column = wn_reshape(INTS(INT32_MAX, -7), WN_SHAPE(2, 1));
    assert_values(wn_expand(column, WN_SHAPE(2, 3)), 0, INT32_MAX, INT32_MAX, INT32_MAX, -7, -7,
                  -7);
}

TEST(activations_keep_their_gradient_far_from_zero)
{
    const wn_activation like_relu[] = {WN_RELU, WN_GELU, WN_SILU};
    for (int i = 0; i < 3; i++) {
        wn_tensor *x = wn_zeros(ctx, WN_SHAPE(4));
        wn_set(x, (float[]){2e7f, 3e38f, -2e7f, -3e38f}, 4);
        wn_backward(wn_sum(wn_activate(wn_trainable(x), like_relu[i]), WN_ALL));
        assert_values(wn_grad(x), 0, 1, 1, 0, 0);
    }
}

TEST(the_sine_activation_is_close_far_from_zero_and_bounded_everywhere)
{
    wn_tensor *x = wn_trainable(wn_uniform(ctx, WN_SHAPE(20000), -10000, 10000));
    wn_tensor *y = wn_activate(x, WN_SINE);
    wn_backward(wn_sum(y, WN_ALL));
    const double *at = values_of(x), *sines = values_of(y), *cosines = values_of(wn_grad(x));
    for (int i = 0; i < 20000; i++) {
        assert_near(sines[i], sin(at[i]), 2e-7);
        assert_near(cosines[i], cos(at[i]), 2e-7);
    }
    wn_tensor *huge = wn_exp(wn_uniform(ctx, WN_SHAPE(1000), 9, 88));
    assert_true(wn_item(wn_max(wn_abs(wn_activate(huge, WN_SINE)), WN_ALL)) < 1 + 2e-7);
    assert_true(isnan(wn_item(wn_activate(wn_full(ctx, WN_SCALAR, INFINITY), WN_SINE))));
}
