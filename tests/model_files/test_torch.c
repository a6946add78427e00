/* PyTorch's files, held to the outputs that PyTorch gave. fixtures/make_pytorch.py wrote those
 * whose names have no hyphen, and answers.safetensors. */
#include <stdio.h>
#include <string.h>

#include "model_files/saved.h"
#include "support/disk.h"
#include "support/notes.h"

static const char *theirs(const char *name)
{
    char path[80];
    snprintf(path, sizeof path, "pytorch/%s.safetensors", name);
    return fixture_path(path);
}

static wn_tensor *recorded(const char *name, const char *side)
{
    char key[80];
    snprintf(key, sizeof key, "%s.%s", name, side);
    return wn_read_tensor(ctx, theirs("answers"), key);
}

static void assert_as_in_pytorch(const wn_model *model, const char *name)
{
    assert_int_equal(wn_error(ctx), WN_OK);
    assert_near(relative_error(wn_predict(model, recorded(name, "x")), recorded(name, "y")), 0,
                2e-6);
}

static wn_model *load_as(const char *name, const char *order, const char *activation)
{
    return wn_load_with(ctx, theirs(name), &(wn_load_options){order, activation});
}

/* A saved copy has PyTorch's own arrays and no others, as a strict load_state_dict demands. */
static void assert_goes_back(const wn_model *model, const char *name)
{
    const char *copy = scratch_path("copy");
    wn_save(model, copy);
    wni_archive archive;
    assert_true(wni_open_archive(ctx, &archive, theirs(name), "a state dict"));
    assert_int_equal(archive.count, model->parameter_count);
    for (const wni_array *a = archive.arrays; a < archive.arrays + archive.count; a++) {
        wn_tensor *ours = wn_read_tensor(ctx, copy, a->name);
        assert_true(ours && wni_same_shape(&ours->shape, &a->shape));
        assert_near(relative_error(ours, wn_read_tensor(ctx, theirs(name), a->name)), 0, 0);
    }
    wni_archive_free(&archive);
    assert_as_in_pytorch(wn_load(ctx, copy), name);
}

TEST(the_usual_ways_to_write_a_model_give_its_outputs)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 4), (float[]){1, -2, 0.5f, 3});
#define OUTPUTS_OF(name) wn_predict(wn_load(ctx, theirs(name)), x)
    assert_values(OUTPUTS_OF("tied-layers"), 1e-4, 1.1519, -2.3824, 1.6904, 3.9000);
    assert_values(OUTPUTS_OF("named-layers"), 1e-4, -1.9439, 4.2743, -7.0376);
    assert_values(OUTPUTS_OF("nested-sequential"), 1e-4, 12.0524, -7.2278, 20.7886);
    assert_values(OUTPUTS_OF("batch-norm"), 1e-4, -5.4364, -5.0888, -4.0733);
}

TEST(the_only_order_is_taken_and_told)
{
    listen_with((wn_open_options){0});
    static const char *const cases[][2] = {
        {"bare", "taken as its one layer"},
        {"body_head", "taken as trunk.0,relu,trunk.2,relu,head."},
        {"twelve", "fc9,relu,fc10,relu,fc11"},
        {"named_norms", "taken as fc1,bn1,relu,fc2,bn2,relu,out; batch norm is folded"},
        {"norms_after", "taken as 0,1,relu,3,5;"},
        {"blocks", "taken as 0.0,0.1,relu,1.0,1.1,relu,2."},
        {"tied", "tied weights become copies"},
        {"half", "taken as 1,relu,4."},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_as_in_pytorch(wn_load(ctx, theirs(cases[i][0])), cases[i][0]);
        assert_note(cases[i][1]);
    }
}

TEST(an_open_order_is_an_error_that_an_option_settles)
{
    listen_with((wn_open_options){0});
    assert_null(wn_load(ctx, theirs("autoencoder")));
    assert_error(WN_ERROR_FORMAT, "more than one order");
    assert_null(wn_load(ctx, theirs("reused")));
    assert_error(WN_ERROR_FORMAT, "are a (Linear, 4 to 4), b (Linear, 4 to 4)");
    assert_as_in_pytorch(load_as("reused", "b, gelu, a, a, sigmoid", NULL), "reused");
    assert_null(strstr(notes, "taken as"));
    assert_as_in_pytorch(load_as("autoencoder", "encoder,decoder", "tanh"), "autoencoder");
    assert_note("encoder.0,tanh,encoder.2,tanh,decoder.0,tanh,decoder.2");
    wn_tensor *squashed = wn_predict(load_as("bare", "sigmoid", NULL), recorded("bare", "x"));
    assert_near(relative_error(squashed, wn_activate(recorded("bare", "y"), WN_SIGMOID)), 0, 2e-6);

    static const char *const wrong[][3] = {
        {"encoder", NULL, "leaves out decoder.0"},
        {"encoder,decodr", NULL, "names decodr, which is neither"},
        {"encoder,decoder", "ReLU6", "\"ReLU6\" is no activation"},
        {"", NULL, "leaves out"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        assert_null(load_as("autoencoder", wrong[i][0], wrong[i][1]));
        assert_error(WN_ERROR_ARGUMENT, wrong[i][2]);
    }
    assert_null(load_as("autoencoder", "encoder.0,decoder,encoder.2", NULL));
    assert_error(WN_ERROR_FORMAT, "decoder.0 takes 2 inputs, and the layer before it gives 5");
    assert_null(load_as("named_norms", "fc1,relu,bn1,relu,fc2,bn2,out", NULL));
    assert_error(WN_ERROR_FORMAT, "batch norm bn1 cannot be folded");
}

TEST(what_is_no_chain_of_known_layers_is_refused)
{
    assert_null(wn_load(ctx, theirs("two_heads")));
    assert_error(WN_ERROR_FORMAT, "no order in which each layer feeds the next");
    assert_null(wn_load(ctx, theirs("prelu")));
    assert_error(WN_ERROR_FORMAT, "\"1\", whose weight is [1], are not those of a Linear");
    assert_null(wn_load(ctx, theirs("answers")));
    assert_error(WN_ERROR_FORMAT, "for which a model has no place");
    assert_null(wn_load(ctx, theirs("lenet")));
    assert_error(WN_ERROR_FORMAT, "build the model and call wn_load_weights");
}

TEST(named_layers_fill_a_model_by_its_shapes)
{
    listen_with((wn_open_options){0});
    wn_model *model = wn_mlp(ctx, WN_SHAPE(4, 5, 2, 5, 4), WN_TANH);
    wn_load_weights(model, theirs("autoencoder"));
    assert_note("in the order encoder.0,encoder.2,decoder.0,decoder.2");
    assert_as_in_pytorch(model, "autoencoder");
    wn_load_weights(model, theirs("body_head"));
    assert_error(WN_ERROR_FORMAT, "no order of the layers that fits the model");
    assert_as_in_pytorch(model, "autoencoder");

    model = wn_mlp(ctx, WN_SHAPE(4, 6, 6, 3), WN_RELU);
    wn_load_weights(model, theirs("named_norms"));
    assert_as_in_pytorch(model, "named_norms");

    model = wn_mlp(ctx, WN_SHAPE(4, 4, 4), WN_GELU);
    wn_append_dense(model, 4);
    wn_append_activation(model, WN_SIGMOID);
    wn_load_weights_with(model, theirs("reused"), &(wn_load_options){.order = "b,a,a"});
    assert_as_in_pytorch(model, "reused");
    wn_load_weights_with(model, theirs("reused"), &(wn_load_options){.order = "b,a"});
    assert_error(WN_ERROR_FORMAT, "has no weight of shape [4, 4] for the model");
}

TEST(dense_layers_and_all_activations_go_both_ways)
{
    wn_model *model = wn_sequential(ctx, 4);
    for (wn_activation a = WN_IDENTITY; a <= WN_SILU; a++) {
        wn_append_dense(model, 5);
        wn_append_activation(model, a);
    }
    wn_append_layer_norm(model);
    wn_append_dropout(model, 0.5f);
    wn_append_dense(model, 3);
    wn_load_weights(model, theirs("activations"));
    assert_goes_back(model, "activations");
    assert_goes_back(wn_load(ctx, theirs("half")), "half");
}

static wn_model *after(const wn_model *model)
{
    return wn_sequential_shaped(ctx, wn_output_shape(model));
}

TEST(convolutions_pooling_and_skips_go_both_ways)
{
    wn_model *model = wn_sequential_shaped(ctx, WN_SHAPE(8, 10, 3));
    wn_append_conv2d(model, 4, 3, &(wn_conv_options){.stride = 2, .padding = 2});
    wn_append_max_pool(model, 2, &(wn_pool_options){.stride = 1});
    wn_model *body = after(model);
    wn_append_conv2d(body, 4, 3, &(wn_conv_options){.padding = 1});
    wn_append_activation(body, WN_RELU);
    wn_append_residual(model, body);
    wn_append_average_pool(model, 2, NULL);
    wn_append_flatten(model);
    wn_append_dense(model, 3);
    wn_load_weights(model, theirs("convolutions"));
    assert_goes_back(model, "convolutions");
}

TEST(an_embedding_and_a_sine_go_both_ways)
{
    wn_model *model = wn_sequential(ctx, 3);
    wn_append_embedding(model, 7, 4);
    wn_model *body = after(model);
    wn_append_layer_norm(body);
    wn_append_dense(body, 4);
    wn_append_activation(body, WN_SINE);
    wn_append_residual(model, body);
    wn_append_flatten(model);
    wn_append_dense(model, 3);
    wn_load_weights(model, theirs("embedding"));
    assert_goes_back(model, "embedding");
}

TEST(the_kept_files_of_version_2_give_what_pytorch_does)
{
    assert_as_in_pytorch(wn_load(ctx, fixture_path("model_v2_images.safetensors")), "convolutions");
    assert_as_in_pytorch(wn_load(ctx, fixture_path("model_v2_indices.safetensors")), "embedding");
}

TEST(named_convolutions_with_batch_norm_fill_the_matching_model)
{
    wn_model *model = wn_sequential_shaped(ctx, WN_SHAPE(8, 10, 3));
    wn_append_conv2d(model, 4, 3, &(wn_conv_options){.padding = 1});
    wn_append_activation(model, WN_RELU);
    wn_append_max_pool(model, 2, NULL);
    wn_append_conv2d(model, 2, 3, NULL);
    wn_append_activation(model, WN_RELU);
    wn_append_flatten(model);
    wn_append_dense(model, 5);
    wn_append_activation(model, WN_RELU);
    wn_append_dense(model, 3);
    wn_load_weights(model, theirs("lenet"));
    assert_as_in_pytorch(model, "lenet");
}

TEST(a_sequence_of_pytorch_keeps_its_places)
{
    /* Flatten, Linear, ReLU, Dropout, Linear without a bias; all inside a module's `layers`. */
    const char *path = scratch_path("torch.safetensors");
    wn_tensors arrays = WN_TENSORS(wn_tensor_from(ctx, WN_SHAPE(2, 1), (float[]){1, -1}),
                                   wn_tensor_from(ctx, WN_SHAPE(2), (float[]){1, 1}),
                                   wn_tensor_from(ctx, WN_SHAPE(1, 2), (float[]){10, 100}));
    wn_write_safetensors(
        arrays, (const char *[]){"layers.1.weight", "layers.1.bias", "layers.4.weight"}, path);
    wn_model *model = wn_load(ctx, path);
    assert_values(wn_predict(model, wn_full(ctx, WN_SHAPE(1, 1), 3)), 0, 40);
    assert_string_equal(wni_parameter_name(model, 2).text, "4.weight");

    assert_null(wn_load(ctx, put_text("model.pt", "PK\3\4")));
    assert_error(WN_ERROR_FORMAT, "PyTorch's .pt");
}

TEST(a_list_of_pytorch_gets_activations_between_its_layers)
{
    const char *path = scratch_path("torch.safetensors");
    wn_write_safetensors(WN_TENSORS(wn_tensor_from(ctx, WN_SHAPE(2, 1), (float[]){1, -1}),
                                    wn_zeros(ctx, WN_SHAPE(2)),
                                    wn_tensor_from(ctx, WN_SHAPE(1, 2), (float[]){10, 100}),
                                    wn_ones(ctx, WN_SHAPE(1))),
                         (const char *[]){"l.0.weight", "l.0.bias", "l.1.weight", "l.1.bias"},
                         path);
    wn_tensor *x = wn_full(ctx, WN_SHAPE(1, 1), 3);
    assert_values(wn_predict(wn_load(ctx, path), x), 0, 31);
    wn_model *leaky = wn_mlp(ctx, WN_SHAPE(1, 2, 1), WN_LEAKY_RELU), *bare = wn_sequential(ctx, 1);
    wn_append_dense(bare, 2);
    wn_append_dense(bare, 1);
    wn_load_weights(leaky, path);
    wn_load_weights(bare, path);
    assert_values(wn_predict(leaky, x), 1e-5, 28);
    assert_values(wn_predict(bare, x), 0, -269);
}

TEST(the_model_from_pytorch_scores_as_it_does_there)
{
    wn_model *model = wn_load(ctx, fixture_path("torch_mnist_784_64_10.safetensors"));
    assert_non_null(model);
    wn_metrics score = wn_evaluate(model, wn_read_mnist(ctx, data_path("mnist"), WN_TEST), NULL);
    assert_near(score.accuracy, 0.9696, 1e-9);
    assert_near(score.loss, 0.097948, 1e-6);
}
