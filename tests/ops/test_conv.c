/* The table's rows for convolution, pooling and the batched matmul, and their edge cases. */
#include <math.h>

#include "ops/conv/conv.h"
#include "ops/table.h"

static double pixel(const array *x, int64_t image, int64_t y, int64_t across, int64_t channel)
{
    bool inside = y >= 0 && y < x->shape.dims[1] && across >= 0 && across < x->shape.dims[2];
    return inside ? *element(x, (int64_t[]){image, y, across, channel}, 4) : 0;
}

/* ---- Convolution: the arguments are the stride and the padding ---- */

static array conv_reference(const array *in, const int64_t *args)
{
    const int64_t *x = in[0].shape.dims, *w = in[1].shape.dims, stride = args[0], padding = args[1];
    array y = new_array(WN_SHAPE(x[0], (x[1] + 2 * padding - w[2]) / stride + 1,
                                 (x[2] + 2 * padding - w[3]) / stride + 1, w[0]));
    for (int64_t n = 0, at[4]; n < y.count; n++) {
        coordinates_of(&y, n, at);
        y.at[n] = in[2].at[at[3]];
        const double *weight = element(&in[1], (int64_t[]){at[3], 0, 0, 0}, 4);
        for (int64_t c = 0; c < w[1]; c++)
            for (int64_t i = -padding; i < w[2] - padding; i++)
                for (int64_t j = -padding; j < w[3] - padding; j++)
                    y.at[n] +=
                        *weight++ * pixel(in, at[0], at[1] * stride + i, at[2] * stride + j, c);
    }
    return y;
}

static const op_size convolutions[] = {
    {{S(1, 1, 1, 1), S(1, 1, 1, 1), S(1)}, {1, 0}},
    {{S(0, 4, 4, 2), S(3, 2, 3, 3), S(3)}, {1, 1}},
    {{S(3, 28, 28, 1), S(16, 1, 5, 5), S(16)}, {1, 0}},
    {{S(2, 8, 8, 16), S(32, 16, 5, 5), S(32)}, {1, 0}},
    {{S(2, 7, 9, 3), S(5, 3, 3, 2), S(5)}, {2, 1}},
    {{S(70, 3, 4, 2), S(17, 2, 3, 3), S(17)}, {1, 1}},
    {{S(2, 5, 4, 37), S(35, 37, 1, 1), S(35)}, {1, 0}},
    {{S(2, 9, 8, 1), S(3, 1, 2, 2), S(3)}, {3, 0}}, /* some pixels are in no window */
    {{S(1, 2, 2, 4), S(4, 4, 3, 3), S(4)}, {5, 4}}, /* and some windows have no pixel */
    {{S(2, 5, 4, 36), S(44, 36, 1, 1), S(44)}, {1, 0}},
    {{S(3, 7, 6, 8), S(12, 8, 2, 3), S(12)}, {2, 1}},
    {{S(33, 3, 3, 20), S(8, 20, 3, 3), S(8)}, {1, 0}},
};

RUN(conv2d, wn_conv2d(a, b, c, &(wn_conv_options){args[0], args[1]}))
OP(conv2d, run_conv2d, conv_reference, 3, SIZES(convolutions), .tolerance = 5e-5)

/* ---- Pooling: the arguments are the size and the stride ---- */

static array pool_reference(const array *in, const int64_t *args, bool max)
{
    const int64_t *x = in->shape.dims, size = args[0], stride = args[1] ? args[1] : size;
    array y =
        new_array(WN_SHAPE(x[0], (x[1] - size) / stride + 1, (x[2] - size) / stride + 1, x[3]));
    for (int64_t n = 0, at[4]; n < y.count; n++) {
        coordinates_of(&y, n, at);
        y.at[n] = max ? -INFINITY : 0;
        for (int64_t i = 0; i < size * size; i++) {
            double value =
                pixel(in, at[0], at[1] * stride + i / size, at[2] * stride + i % size, at[3]);
            y.at[n] = max ? fmax(y.at[n], value) : y.at[n] + value / (double)(size * size);
        }
    }
    return y;
}

static array max_reference(const array *in, const int64_t *args)
{
    return pool_reference(in, args, true);
}

static array average_reference(const array *in, const int64_t *args)
{
    return pool_reference(in, args, false);
}

static const op_size pools[] = {
    {{S(1, 1, 1, 1)}, {1}},    {{S(0, 4, 4, 3)}, {2}},     {{S(2, 6, 6, 16)}, {2}},
    {{S(3, 7, 5, 3)}, {2}},    {{S(1, 7, 8, 19)}, {3, 2}}, {{S(2, 5, 5, 2)}, {3, 1}},
    {{S(2, 9, 7, 1)}, {2, 3}}, {{S(2, 5, 5, 33)}, {5}},
};

RUN(max_pool, wn_max_pool(a, args[0], &(wn_pool_options){args[1]}))
RUN(average_pool, wn_average_pool(a, args[0], &(wn_pool_options){args[1]}))
OP(max_pool, run_max_pool, max_reference, 1, SIZES(pools), EXACT)
OP(average_pool, run_average_pool, average_reference, 1, SIZES(pools))

/* ---- The batched matmul: the arguments are the two transposes ---- */

static array batch_matmul_reference(const array *in, const int64_t *args)
{
    wn_shape shape = in[0].shape;
    int batch = shape.rank - 2;
    int64_t m = shape.dims[batch + args[0]], depth = shape.dims[batch + !args[0]];
    int64_t n = in[1].shape.dims[batch + !args[1]];
    shape.dims[batch] = m, shape.dims[batch + 1] = n;
    array c = new_array(shape);
    for (int64_t e = 0; e < c.count; e++)
        for (int64_t k = 0, g = e / n / m, i = e / n % m, j = e % n; k < depth; k++)
            c.at[e] += in[0].at[g * m * depth + (args[0] ? k * m + i : i * depth + k)] *
                       in[1].at[g * n * depth + (args[1] ? j * depth + k : k * n + j)];
    return c;
}

static const op_size batches[] = {
    {{S(1, 1), S(1, 1)}, {0, 0}},
    {{S(0, 2, 3), S(0, 3, 4)}, {0, 0}},
    {{S(2, 3, 0), S(2, 0, 4)}, {0, 0}},
    {{S(3, 5, 7), S(3, 7, 2)}, {0, 0}},
    {{S(2, 3, 33, 8), S(2, 3, 33, 8)}, {0, 1}},
    {{S(2, 140, 70), S(2, 140, 12)}, {1, 0}},
    {{S(3, 17, 40), S(3, 20, 17)}, {1, 1}},
    {{S(2, 600, 3), S(2, 3, 1)}, {0, 0}},
    {{S(2, 36, 20), S(2, 20, 44)}, {0, 0}},
    {{S(2, 20, 36), S(2, 12, 20)}, {1, 1}},
    {{S(2, 7, 4), S(2, 7, 4)}, {1, 0}},
};

RUN(batch_matmul, wn_batch_matmul(a, b, &(wn_batch_matmul_options){args[0], args[1]}))
OP(batch_matmul, run_batch_matmul, batch_matmul_reference, 2, SIZES(batches), .tolerance = 5e-5)

/* ---- Beyond the table ---- */

TEST(max_pooling_picks_nan_or_the_first_of_equals)
{
    float values[] = {1, 3, 1, NAN, -INFINITY, -INFINITY, 3, 2, 5, 0, -INFINITY, -INFINITY};
    wn_tensor *x = wn_trainable(wn_tensor_from(ctx, WN_SHAPE(1, 2, 6, 1), values));
    wn_tensor *y = wn_max_pool(x, 2, NULL);
    const double *got = values_of(y);
    assert_true(got[0] == 3 && isnan(got[1]) && got[2] == -INFINITY);
    wn_backward(wn_sum(y, WN_ALL));
    assert_values(wn_grad(x), 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0);
}

TEST(a_convolution_keeps_infinities_and_huge_values_where_they_belong)
{
    float values[] = {INFINITY, 1, 1, 1, 1, 2, 3, 4, 0x1p120f, 0, 0, 0};
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 1, 3, 4), values);
    const double *y = values_of(wn_conv2d(x, wn_full(ctx, WN_SHAPE(4, 4, 1, 1), -2), NULL, NULL));
    for (int filter = 0; filter < 4; filter++)
        assert_true(y[filter] == -INFINITY && y[4 + filter] == -20 && y[8 + filter] == -0x1p121);
}

/* Twice a convolution, ReLU and pooling. `out` gets the five gradients and the result. */
static void run_stages(wn_context *own, bool fused, int64_t rows, wn_tensor **out)
{
    const wn_shape shapes[] = {WN_SHAPE(rows, 28, 28, 1), WN_SHAPE(16, 1, 5, 5), WN_SHAPE(16),
                               WN_SHAPE(32, 16, 5, 5), WN_SHAPE(32)};
    wn_tensor *in[5];
    for (int i = 0; i < 5; i++) { /* small integers, whose sums are exact in any order */
        array drawn = draw(shapes[i], (op_input){WN_INT32, -1, 2, false}, NULL, (uint64_t)i);
        float *values = test_memory(sizeof *values * (size_t)drawn.count);
        for (int64_t k = 0; k < drawn.count; k++)
            values[k] = (float)drawn.at[k];
        in[i] = wn_trainable(wn_tensor_from(own, shapes[i], values));
    }
    wn_conv_options plain = {.stride = 1};
    wn_tensor *y = wni_conv2d(in[0], in[1], in[2], plain, (wni_conv_tail){0});
    y = wni_max_pool(fused ? y : wn_activate(y, WN_RELU), 2, 2, fused);
    y = wni_conv2d(y, in[3], in[4], plain, (wni_conv_tail){.relu = fused});
    out[5] = y = wn_average_pool(fused ? y : wn_activate(y, WN_RELU), 2, NULL);
    wn_backward(wn_sum(y, WN_ALL));
    for (int i = 0; i < 5; i++)
        out[i] = wn_grad(in[i]);
}

TEST(fused_relu_threads_and_the_backend_change_nothing)
{
    skip_if_quick();
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .threads = 3});
    wn_tensor *fused[6], *plain[6];
    run_stages(ctx, true, 130, fused);
    run_stages(cpu, false, 130, plain);
    for (int i = 0; i < 6; i++)
        assert_near(relative_error(fused[i], plain[i]), 0, 1e-7);
    assert_int_equal(wn_close(cpu), 0);
}

/* Halves and quarters, whose sums are exact in any order, and often equal. */
static wn_tensor *coarse(wn_context *own, wn_shape shape)
{
    return wn_div_scalar(wn_cast(wn_cast(wn_uniform(own, shape, -3, 3), WN_INT32), WN_FLOAT32), 4);
}

/* Bits of `variant`: ReLU, planar, and a gradient for x, with a second derivative through it. */
static void run_pooled(wn_context *own, const op_size *size, int variant, bool fused,
                       wn_tensor **out)
{
    wn_tensor *in[3];
    for (int i = 0; i < 3; i++)
        in[i] = wn_trainable(coarse(own, size->shapes[i]));
    wn_set_frozen(WN_TENSORS(in[0]), !(variant & 4));
    wni_conv_tail tail = {variant & 1, true, variant & 2};
    wn_conv_options options = {size->args[0], size->args[1]};
    wn_tensor *y = wni_conv2d(in[0], in[1], in[2], options, fused ? tail : (wni_conv_tail){0});
    if (!fused)
        y = wn_max_pool(wn_activate(y, tail.relu ? WN_RELU : WN_IDENTITY), 2, NULL);
    if (!fused && tail.planar)
        y = wn_transpose(wn_reshape(y, WN_SHAPE(wn_dim(y, 0), -1, wn_dim(y, 3))), 1, 2);
    wn_tensor *loss = wn_sum(wn_mul(y, coarse(own, wn_shape_of(y))), WN_ALL);
    if (variant & 4)
        loss = wn_add(loss, wn_sum(wn_derivative(wn_sum(wn_mul(y, y), WN_ALL), in[0]), WN_ALL));
    wn_backward(loss);
    for (int i = 0; i < 3; i++)
        out[i] = wn_grad(in[i]);
    out[3] = y;
}

TEST(pooling_in_a_convolutions_launch_changes_nothing)
{
    const op_size sizes[] = {{{S(3, 13, 12, 1), S(16, 1, 5, 5), S(16)}, {1, 0}},
                             {{S(5, 7, 9, 3), S(5, 3, 3, 2), S(5)}, {2, 1}},
                             {{S(35, 5, 6, 8), S(36, 8, 3, 3), S(36)}, {1, 1}},
                             {{S(1, 2, 3, 4), S(12, 4, 1, 1), S(12)}, {1, 0}}};
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1, .threads = 3});
    for (int i = 0; i < 4 * 8; i++) {
        wn_tensor *fused[4], *plain[4];
        run_pooled(ctx, &sizes[i / 8], i % 8, true, fused);
        run_pooled(cpu, &sizes[i / 8], i % 8, false, plain);
        for (int j = !(i & 4); j < 4; j++)
            assert_near(relative_error(fused[j], plain[j]), 0, 1e-6);
    }
    assert_int_equal(wn_close(cpu), 0);
}

TEST(large_images_are_pooled_and_padded_as_on_the_cpu)
{
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1});
    wn_tensor *out[2][2];
    for (int i = 0; i < 2; i++) {
        wn_context *own = i ? cpu : ctx;
        wn_tensor *x = wn_trainable(coarse(own, WN_SHAPE(8, 65, 67, 20)));
        wn_tensor *y = wni_conv2d(x, coarse(own, WN_SHAPE(20, 20, 1, 1)), NULL,
                                  (wn_conv_options){1, 1}, (wni_conv_tail){true, true, true});
        wn_tensor *loss = wn_sum(wn_mul(y, y), WN_ALL);
        out[i][0] = wn_add(wn_max_pool(x, 2, NULL), wn_average_pool(x, 2, NULL));
        out[i][0] = wn_add(out[i][0], wn_max_pool(x, 3, &(wn_pool_options){2}));
        wn_backward(wn_add(loss, wn_sum(wn_mul(out[i][0], out[i][0]), WN_ALL)));
        out[i][1] = wn_grad(x);
    }
    for (int j = 0; j < 2; j++)
        assert_near(relative_error(out[0][j], out[1][j]), 0, 1e-7);
    assert_int_equal(wn_close(cpu), 0);
}

TEST(a_weight_that_is_computed_gets_the_same_gradients)
{
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(3, 6, 6, 2), 0, 1), *grads[2][2];
    wn_tensor *w = wn_normal(ctx, WN_SHAPE(4, 2, 3, 3), 0, 1),
              *b = wn_normal(ctx, WN_SHAPE(4), 0, 1);
    for (int computed = 0; computed < 2; computed++) {
        wn_tensor *weight = wn_trainable(wn_copy(w)), *bias = wn_trainable(wn_copy(b));
        for (int pass = 0; pass < 2; pass++) {
            wn_tensor *y = wn_conv2d(x, computed ? wn_copy(weight) : weight, bias,
                                     &(wn_conv_options){.padding = 1});
            wn_backward(wn_sum(wn_mul(y, y), WN_ALL));
        }
        grads[computed][0] = wn_grad(weight), grads[computed][1] = wn_grad(bias);
    }
    for (int i = 0; i < 2; i++)
        assert_near(relative_error(grads[0][i], grads[1][i]), 0, 1e-6);
}

TEST(windows_that_do_not_fit_are_named)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(2, 4, 6, 3)), *w = wn_zeros(ctx, WN_SHAPE(8, 3, 5, 5));
    assert_null(wn_conv2d(x, w, NULL, NULL));
    assert_error(WN_ERROR_SHAPE, "a window of 5 pixels does not fit in an image's side of 4");
    assert_null(wn_conv2d(x, w, NULL, &(wn_conv_options){.padding = -1}));
    assert_error(WN_ERROR_ARGUMENT, "the padding is -1");
    assert_null(wn_conv2d(x, w, NULL, &(wn_conv_options){.padding = 30000}));
    assert_error(WN_ERROR_SHAPE, "over 2^30 elements");
    assert_null(wn_conv2d(wn_transpose(x, 1, 3), w, NULL, NULL));
    assert_error(WN_ERROR_SHAPE,
                 "does not fit images of [2, 3, 6, 4], as [rows, height, width, channels]");
    assert_null(wn_conv2d(x, w, x, NULL));
    assert_error(WN_ERROR_SHAPE, "a bias of shape [2, 4, 6, 3]");
    assert_null(wn_max_pool(x, 0, NULL));
    assert_error(WN_ERROR_ARGUMENT, "the window's size is 0");
    assert_null(wn_average_pool(x, 2, &(wn_pool_options){.stride = -2}));
    assert_error(WN_ERROR_ARGUMENT, "the stride is -2");
    assert_null(wn_max_pool(wn_zeros(ctx, WN_SHAPE(2, 4, 4)), 2, NULL));
    assert_error(WN_ERROR_SHAPE,
                 "images have shape [rows, height, width, channels], not [2, 4, 4]");
    assert_null(wn_batch_matmul(x, w, NULL));
    assert_error(WN_ERROR_SHAPE, "the same leading axes");
    assert_null(wn_batch_matmul(x, x, NULL));
    assert_error(WN_ERROR_SHAPE, "the inner sizes differ");
}
