/* Dropout, layer normalisation, and a model's view of its layers. */
#include <string.h>

#include "nn/layer_norm.h"
#include "support/disk.h"

TEST(dropout_zeroes_its_share_scales_the_rest_and_repeats_on_the_cpu)
{
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1});
    wn_tensor *x = wn_trainable(wn_ones(ctx, WN_SHAPE(3001, 403)));
    for (int draw = 0; draw < 2; draw++) {
        wn_tensor *y = wn_dropout(x, 0.2f);
        assert_values(wn_mean(wn_equal(y, wn_zeros(ctx, WN_SCALAR)), WN_ALL), 0.002, 0.2);
        assert_values(wn_max(y, WN_ALL), 0, 1.25);
        assert_near(relative_error(y, wn_dropout(wn_ones(cpu, WN_SHAPE(3001, 403)), 0.2f)), 0, 0);
        wn_backward(wn_sum(y, WN_ALL));
        assert_true((relative_error(wn_grad(x), y) == 0) == (draw == 0));
    }
    assert_int_equal(wn_close(cpu), 0);
    assert_null(wn_dropout(x, 1));
    assert_error(WN_ERROR_ARGUMENT, "the dropout rate is 1");
}

TEST(a_model_drops_out_only_while_training)
{
    wn_model *net = wn_sequential(ctx, 100);
    wn_append_dropout(net, 0.5f);
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(1, 100));
    assert_near(relative_error(wn_forward(net, x), x), 1, 0);
    assert_near(relative_error(wn_predict(net, x), x), 0, 0);
    wn_set_training(net, false);
    assert_near(relative_error(wn_forward(net, x), x), 0, 0);
}

TEST(layer_norm_keeps_its_digits_far_from_zero_and_names_a_misfit)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(2, 2), (float[]){16777214, 16777215, 7, 7});
    assert_values(wn_layer_norm(x, NULL, NULL), 1e-6, -0.99998, 0.99998, 0, 0);
    assert_null(wn_layer_norm(x, NULL, x));
    assert_error(WN_ERROR_SHAPE, "a bias of shape [2, 2] does not fit the last axis of [2, 2]");
}

/* `out` gets the result, and the gradients of x, the weight and the bias after two passes. */
static void run_norm(wn_context *own, wn_shape shape, wn_activation activation, bool fused,
                     wn_tensor **out)
{
    wn_tensor *in[3], *pull = wn_normal(own, shape, 0, 1);
    for (int i = 0; i < 3; i++)
        in[i] = wn_trainable(wn_normal(own, i ? WN_SHAPE(shape.dims[1]) : shape, 0.5f, 1));
    for (int pass = 0; pass < 2; pass++) {
        out[3] = fused ? wni_layer_norm(in[0], in[1], in[2], activation)
                       : wn_activate(wn_layer_norm(in[0], in[1], in[2]), activation);
        wn_tensor *loss = wn_sum(wn_mul(out[3], pull), WN_ALL);
        wn_backward(pass ? wn_sum(wn_mul(wn_derivative(loss, in[0]), pull), WN_ALL) : loss);
    }
    for (int i = 0; i < 3; i++)
        out[i] = wn_grad(in[i]);
}

TEST(an_activation_in_layer_norms_launch_changes_no_gradient)
{
    const wn_shape shapes[] = {WN_SHAPE(3, 5),    WN_SHAPE(130, 260), WN_SHAPE(1030, 36),
                               WN_SHAPE(600, 67), WN_SHAPE(2, 4500),  WN_SHAPE(5, 4501)};
    for (int i = 0; i < 18; i++) {
        wn_activation activation = (wn_activation[]){WN_RELU, WN_TANH, WN_GELU}[i % 3];
        wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1, .threads = 3});
        reopen_with((wn_open_options){.seed = 1});
        wn_tensor *fused[4], *plain[4];
        run_norm(ctx, shapes[i / 3], activation, true, fused);
        run_norm(cpu, shapes[i / 3], activation, false, plain);
        for (int j = 0; j < 4; j++)
            assert_near(relative_error(fused[j], plain[j]), 0, 1e-5);
        assert_int_equal(wn_close(cpu), 0);
    }
}

TEST(a_tensor_that_is_both_weight_and_bias_gets_both_gradients)
{
    wn_tensor *both = wn_trainable(wn_ones(ctx, WN_SHAPE(2)));
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 2), (float[]){-100, 100});
    wn_backward(wn_sum(wn_layer_norm(x, both, both), WN_ALL));
    assert_values(wn_grad(both), 1e-6, 0, 2);
}

static wn_model *assorted(void)
{
    wn_model *net = wn_sequential(ctx, 784);
    wn_append_dense(net, 32);
    wn_append_layer_norm(net);
    wn_append_activation(net, WN_GELU);
    wn_append_dropout(net, 0.25f);
    wn_append_dense(net, 10);
    wn_assign(wn_layer_parameters(net, 1).items[1], wn_normal(ctx, WN_SHAPE(32), 0, 1));
    return net;
}

TEST(bytes_are_read_as_fractions_of_255)
{
    wn_tensor *bytes = wn_reshape(wn_cast(wn_arange(ctx, 256), WN_UINT8), WN_SHAPE(2, 16, 8));
    wn_tensor *fractions = wn_div_scalar(wn_cast(bytes, WN_FLOAT32), 255);
    assert_near(relative_error(wn_predict(wn_sequential(ctx, 128), bytes), fractions), 0, 0);
}

TEST(a_copy_and_a_saved_file_predict_as_the_model_does)
{
    wn_model *net = assorted();
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(3, 784), 0, 1), *y = wn_predict(net, x);
    wn_save(net, scratch_path("net"));
    wn_model *copy = wn_copy_model(net);
    wn_assign_model(net, assorted());
    assert_true(relative_error(wn_predict(net, x), y) > 0.1);
    assert_near(relative_error(wn_predict(copy, x), y), 0, 0);
    assert_near(relative_error(wn_predict(wn_load(ctx, scratch_path("net")), x), y), 0, 0);
}

TEST(a_model_cut_at_any_layer_gives_two_that_compute_it)
{
    wn_model *net = assorted();
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(3, 784), 0, 1), *y = wn_predict(net, x);
    for (int cut = 1; cut < 5; cut++) {
        wn_tensor *middle = wn_predict(wn_copy_layers(net, 0, cut), x);
        assert_near(relative_error(wn_predict(wn_copy_layers(net, cut, 5), middle), y), 0, 1e-6);
    }
    wn_set_frozen(wn_layer_parameters(net, 1), true);
    capture_stdout();
    wn_print_model(wn_copy_layers(net, 1, 5));
    assert_non_null(strstr(captured_stdout(), "394 parameters, 64 of them frozen"));

    const int wrong[][2] = {{-1, 2}, {2, 2}, {3, 2}, {0, 6}};
    for (int i = 0; i < 4; i++) {
        assert_null(wn_copy_layers(net, wrong[i][0], wrong[i][1]));
        assert_error(WN_ERROR_ARGUMENT, "start < stop <= 5");
    }
}

TEST(a_summary_shows_each_layer)
{
    wn_model *net = assorted();
    wn_set_frozen(wn_layer_parameters(net, 0), true);
    wn_set_frozen(WN_TENSORS(wn_layer_parameters(net, -1).items[1]), true);
    capture_stdout();
    wn_print_model(wn_copy_model(net));
    assert_string_equal(captured_stdout(),
                        "layer  kind            outputs  parameters\n"
                        "       inputs              784\n"
                        "    0  dense                32       25120  frozen\n"
                        "    1  layer_norm           32          64\n"
                        "    2  gelu                 32\n"
                        "    3  dropout 25%          32\n"
                        "    4  dense                10         330  partly frozen\n"
                        "25514 parameters, 25130 of them frozen\n");
    wn_layer_parameters(net, 2);
    assert_error(WN_ERROR_ARGUMENT, "layer 2 has no parameters");
    wn_layer_parameters(net, 5);
    assert_error(WN_ERROR_ARGUMENT, "there is no layer 5");
}

TEST(parameters_are_answered_while_an_error_stands)
{
    wn_model *net = assorted(), *unfinished = wn_sequential(ctx, 3);
    wn_tensor *bias = wn_parameters(net).items[1];
    wn_append_dense(unfinished, 4);
    wn_append_dense(unfinished, 0);
    assert_int_equal(wn_parameters(net).count, 6);
    assert_ptr_equal(wn_parameters(net).items[1], bias);
    assert_ptr_equal(wn_layer_parameters(net, 0).items[1], bias);
    assert_null(wn_layer_parameters(net, 2).items[1]);
    assert_null(wn_parameters(unfinished).items[3]);
    assert_null(wn_parameters(assorted()).items[5]);
    assert_error(WN_ERROR_SHAPE, "a width is 0");
    assert_int_equal(wn_parameters(unfinished).count, 2);
}

TEST(a_model_that_lacks_its_skip_connection_has_null_parameters)
{
    wn_model *nets[] = {wn_mlp(ctx, WN_SHAPE(4, 4), WN_RELU), wn_mlp(ctx, WN_SHAPE(4, 4), WN_RELU)};
    wn_append_residual(nets[0], NULL);
    wn_append_residual(nets[1], nets[1]); /* while that error stands */
    for (int i = 0; i < 2; i++) {
        assert_int_equal(wn_parameters(nets[i]).count, 0);
        assert_null(wn_parameters(nets[i]).items[3]);
    }
    assert_error(WN_ERROR_ARGUMENT, "wn_append_residual: a model is NULL");
}

TEST(a_skip_connection_adds_its_own_copy_of_the_body)
{
    wn_model *body = wn_mlp(ctx, WN_SHAPE(4, 9, 4), WN_TANH), *net = wn_sequential(ctx, 4);
    wn_append_residual(net, body);
    wn_append_residual(net, net);
    wn_tensor *x = wn_normal(ctx, WN_SHAPE(6, 4), 0, 1), *once = wn_add(x, wn_predict(body, x));
    wn_tensor *y = wn_add(once, wn_add(once, wn_predict(body, once)));
    wn_assign_model(body, wn_mlp(ctx, WN_SHAPE(4, 9, 4), WN_TANH));
    assert_near(relative_error(wn_predict(net, x), y), 0, 0);
    assert_int_equal(wn_gradcheck_model(net, x, x, NULL, NULL).status, WN_OK);
    wn_save(net, scratch_path("net"));
    assert_near(relative_error(wn_predict(wn_load(ctx, scratch_path("net")), x), y), 0, 0);

    wn_append_residual(net, wn_mlp(ctx, WN_SHAPE(4, 5), WN_TANH));
    assert_error(WN_ERROR_SHAPE, "the body turns [4] into [5], and must take and give [4]");
    for (int depth = 0; depth < 5; depth++)
        wn_append_residual(net, net);
    assert_error(WN_ERROR_ARGUMENT, "layers go at most 6 deep");
}

TEST(an_embedding_is_a_first_layer_for_int32)
{
    wn_model *net = wn_sequential(ctx, 2);
    wn_append_embedding(net, 3, 2);
    wn_assign(wn_parameters(net).items[0],
              wn_reshape(wn_cast(wn_arange(ctx, 6), WN_FLOAT32), WN_SHAPE(3, 2)));
    wn_tensor *numbers = wn_tensor_from(ctx, WN_SHAPE(1, 2), (float[]){2, 0});
    wn_tensor *y = wn_predict(net, wn_cast(numbers, WN_INT32));
    assert_int_equal(wn_shape_of(y).rank, 3);
    assert_values(y, 0, 4, 5, 0, 1);
    assert_null(wn_predict(net, numbers));
    assert_error(WN_ERROR_ARGUMENT, "an embedding's inputs must be int32");
    wn_predict(net, wn_cast(wn_add_scalar(numbers, 1), WN_INT32));
    wn_wait(ctx);
    assert_error(WN_ERROR_VALUE, "3");
    wn_append_embedding(net, 3, 2);
    assert_error(WN_ERROR_ARGUMENT, "an embedding must be a model's first layer");
}

TEST(an_image_is_flattened_channel_by_channel_and_is_channels_last)
{
    wn_model *net = wn_sequential_shaped(ctx, WN_SHAPE(1, 3, 2));
    wn_append_dense(net, 4);
    assert_error(WN_ERROR_SHAPE, "a dense layer cannot take an image, [1, 3, 2]; flatten it");
    wn_append_flatten(net);
    assert_values(wn_predict(net, wn_cast(wn_arange(ctx, 6), WN_FLOAT32)), 0, 0, 2, 4, 1, 3, 5);
    assert_null(wn_predict(net, wn_zeros(ctx, WN_SHAPE(5, 2, 1, 3))));
    assert_error(WN_ERROR_SHAPE,
                 "rows of [1, 3, 2] (height, width, channels), not shape [5, 2, 1, 3]");
    assert_null(wn_sequential_shaped(ctx, WN_SHAPE(1, 2, 3, 4)));
    assert_error(WN_ERROR_SHAPE, "a row has 4 axes");
}
