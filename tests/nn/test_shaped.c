/* Models of images and of sequences: against PyTorch, and through wn_fit and its files. */
#include <stdio.h>
#include <string.h>

#include "nn/model.h"
#include "support/disk.h"

/* The two models of make_layers.py. */
static wn_model *of_images(void)
{
    wn_model *net = wn_sequential_shaped(ctx, WN_SHAPE(12, 15, 2));
    wn_append_conv2d(net, 4, 3, &(wn_conv_options){.stride = 2, .padding = 2});
    wn_append_activation(net, WN_RELU);
    wn_append_max_pool(net, 3, &(wn_pool_options){.stride = 2});
    wn_model *body = wn_sequential_shaped(ctx, wn_output_shape(net));
    wn_append_conv2d(body, 4, 3, &(wn_conv_options){.padding = 1});
    wn_append_activation(body, WN_RELU);
    wn_append_residual(net, body);
    wn_append_average_pool(net, 2, &(wn_pool_options){.stride = 1});
    wn_append_conv2d(net, 3, 1, NULL);
    wn_append_activation(net, WN_TANH);
    wn_append_flatten(net);
    wn_append_dense(net, 3);
    return net;
}

static wn_model *of_tokens(void)
{
    wn_model *net = wn_sequential(ctx, 3);
    wn_append_embedding(net, 7, 4);
    wn_model *body = wn_sequential_shaped(ctx, wn_output_shape(net));
    wn_append_layer_norm(body);
    wn_append_dense(body, 4);
    wn_append_activation(body, WN_GELU);
    wn_append_residual(net, body);
    wn_append_flatten(net);
    wn_append_dense(net, 3);
    return net;
}

static wn_tensor *theirs(const char *prefix, const char *name)
{
    char full[2 * sizeof(wni_name)];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    return wn_read_tensor(ctx, fixture_path("layers.safetensors"), full);
}

static void assert_matches(wn_model *net, const char *prefix, const char *grad_prefix)
{
    wn_tensors parameters = wn_parameters(net);
    for (int i = 0; i < parameters.count; i++)
        wn_assign(parameters.items[i], theirs(prefix, wni_parameter_name(net, i).text));
    wn_tensor *y = wn_forward(net, theirs(prefix, "x"));
    assert_near(relative_error(y, theirs(prefix, "y")), 0, 2e-6);
    wn_backward(wn_sum(wn_mul(y, y), WN_ALL));
    for (int i = 0; i < parameters.count; i++)
        assert_near(relative_error(wn_grad(parameters.items[i]),
                                   theirs(grad_prefix, wni_parameter_name(net, i).text)),
                    0, 5e-6);
}

TEST(outputs_and_gradients_are_those_of_pytorch)
{
    assert_matches(of_images(), "images.", "images.grad.");
    assert_matches(of_tokens(), "tokens.", "tokens.grad.");
    wn_tensor *a = wn_trainable(theirs("batch.", "a")), *b = wn_trainable(theirs("batch.", "b"));
    wn_tensor *y = wn_batch_matmul(a, b, &(wn_batch_matmul_options){.transpose_b = true});
    assert_near(relative_error(y, theirs("batch.", "y")), 0, 1e-6);
    wn_backward(wn_sum(wn_mul(y, y), WN_ALL));
    assert_near(relative_error(wn_grad(a), theirs("batch.grad.", "a")), 0, 1e-6);
    assert_near(relative_error(wn_grad(b), theirs("batch.grad.", "b")), 0, 1e-6);
}

/* Trains in a fresh context, and returns the first layer's weight. */
static const double *train(bool images, wn_fit_options options, int64_t *count)
{
    reopen_with((wn_open_options){.seed = 5});
    wn_model *net = images ? of_images() : of_tokens();
    wn_tensor *x = images ? wn_normal(ctx, WN_SHAPE(70, 12, 15, 2), 0, 1)
                          : wn_integers(ctx, WN_SHAPE(70, 3), 0, 7);
    wn_dataset *data = wn_dataset_from(x, wn_integers(ctx, WN_SHAPE(70), 0, 3));
    double before = wn_evaluate(net, data, NULL).loss;
    options.epochs = 4, options.batch = 16, options.quiet = true;
    wn_fit(net, wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.01f}), data, &options);
    assert_true(options.max_steps || wn_evaluate(net, data, NULL).loss < before);
    wn_save(net, scratch_path("net"));
    wn_tensor *again = wn_predict(wn_load(ctx, scratch_path("net")), x);
    assert_near(relative_error(again, wn_predict(net, x)), 0, 0);
    *count = wn_count(wn_parameters(net).items[0]);
    return values_of(wn_parameters(net).items[0]);
}

TEST(they_train_alike_op_by_op_recorded_and_resumed_and_load_again)
{
    for (int images = 0; images < 2; images++) {
        int64_t count;
        const char *checkpoint = scratch_path(images ? "images" : "tokens");
        const double *whole = train(images, (wn_fit_options){0}, &count);
        const double *eager = train(images, (wn_fit_options){.engine = WN_EAGER}, &count);
        train(images, (wn_fit_options){.checkpoint = checkpoint, .max_steps = 7}, &count);
        const double *resumed = train(images, (wn_fit_options){.checkpoint = checkpoint}, &count);
        assert_memory_equal(resumed, whole, sizeof *whole * (size_t)count);
        for (int64_t i = 0; i < count; i++)
            assert_near(eager[i], whole[i], 1e-4);
    }
}

TEST(a_model_of_images_cut_at_any_layer_gives_two_that_compute_it)
{
    wn_model *net = of_images();
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(2, 12, 15, 2), 0, 1), *y = wn_predict(net, x);
    for (int cut = 1; cut < 9; cut++) {
        wn_tensor *middle = wn_predict(wn_copy_layers(net, 0, cut), x);
        assert_near(relative_error(wn_predict(wn_copy_layers(net, cut, 9), middle), y), 0, 1e-6);
    }
    capture_stdout();
    wn_print_model(net);
    assert_non_null(strstr(captured_stdout(), "       inputs          12x15x2\n"
                                              "    0  conv2d 3          7x9x4          76\n"
                                              "    1  relu              7x9x4\n"
                                              "    2  max_pool 3        3x4x4\n"
                                              "    3  residual          3x4x4         148\n"));
}

TEST(a_window_needs_an_image_that_it_fits)
{
    wn_append_conv2d(wn_sequential(ctx, 784), 8, 5, NULL);
    assert_error(WN_ERROR_SHAPE, "not rows of [784]; wn_sequential_shaped starts a model for them");
    wn_model *net = wn_sequential_shaped(ctx, WN_SHAPE(8, 4, 1));
    wn_append_max_pool(net, 5, NULL);
    assert_error(WN_ERROR_SHAPE, "a window of 5 pixels does not fit in an image's side of 4");
    wn_append_conv2d(net, 0, 3, NULL);
    assert_error(WN_ERROR_SHAPE, "a width is 0");
    assert_int_equal(wn_output_shape(net).dims[1], 4);
}

TEST(an_embeddings_gradient_sums_long_runs_of_one_index_in_order)
{
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1});
    wn_tensor *sums[2];
    for (int i = 0; i < 2; i++) { /* most indices are 0, as with padding */
        wn_context *own = i ? cpu : ctx;
        wn_tensor *numbers = wn_clamp(wn_uniform(own, WN_SHAPE(1500), 0, 16384), 11385, 16384);
        wn_tensor *values = wn_uniform(own, WN_SHAPE(1500, 37), 0, 1);
        sums[i] = wn_scatter_rows(values, wn_cast(wn_add_scalar(numbers, -11385), WN_INT32), 5000);
    }
    assert_near(relative_error(sums[0], sums[1]), 0, 0);
    assert_near(wn_item(wn_mean(sums[0], WN_ALL)), 0.5 * 1500 / 5000, 0.005);
    assert_int_equal(wn_close(cpu), 0);
}

TEST(one_image_needs_no_axis_for_its_rows)
{
    wn_model *net = of_images();
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(1, 12, 15, 2), 0, 1);
    wn_tensor *y = wn_predict(net, wn_reshape(x, wn_input_shape(net)));
    assert_int_equal(wn_shape_of(y).rank, 1);
    assert_near(relative_error(y, wn_reshape(wn_predict(net, x), WN_SHAPE(3))), 0, 0);
    assert_null(wn_predict(net, wn_reshape(x, WN_SHAPE(2, 12, 15))));
    assert_error(WN_ERROR_SHAPE, "rows of 360 as [12, 15, 2], not shape [2, 12, 15]");
    assert_null(wn_predict(net, wn_ones(ctx, WN_SCALAR)));
    assert_error(WN_ERROR_SHAPE, "not shape []");
}
