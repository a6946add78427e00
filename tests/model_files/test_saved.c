/* Saving and loading models. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "support/disk.h"
#include "support/notes.h"

static wn_model *every_layer(void)
{
    wn_model *model = wn_sequential(ctx, 5);
    wn_append_dropout(model, 0.1f);
    for (wn_activation a = WN_IDENTITY; a <= WN_SILU; a++) {
        wn_append_dense(model, 3 + a);
        wn_append_activation(model, a);
    }
    return model;
}

static void assert_same_outputs(const wn_model *a, const wn_model *b)
{
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(4, a->inputs), -2, 2);
    assert_non_null(b);
    assert_near(relative_error(wn_predict(b, x), wn_predict(a, x)), 0, 0);
}

static void assert_round_trip(void)
{
    wn_model *model = every_layer();
    wni_preprocessing *p = model->preprocessing = wni_preprocessing_new(ctx);
    p->file_columns = 5;
    for (int i = 0; i < 5; i++)
        wni_column_add(ctx, &p->inputs, "größe \"a\"")->offset = 1700000000.125 + i / 3.0;
    const char *path = scratch_path("model.safetensors");
    assert_int_equal(wn_save(model, path), WN_OK);
    wn_model *loaded = wn_load(ctx, path);
    assert_same_outputs(model, loaded);
    assert_true(loaded->layers[0].rate == 0.1f);
    assert_true(wni_preprocessing_same(p, loaded->preprocessing));
    assert_int_equal(wn_dim(wn_read_tensor(ctx, path, "3.weight"), 1), 3);

    wn_model *built = every_layer();
    assert_int_equal(wn_load_weights(built, path), WN_OK);
    assert_same_outputs(model, built);
}

TEST(a_model_comes_back_whole)
{
    assert_round_trip();
}

TEST(a_model_comes_back_whole_in_a_german_locale)
{
    use_german_locale();
    assert_round_trip();
}

TEST(a_model_with_no_parameters_comes_back)
{
    wn_model *net = wn_sequential(ctx, 2);
    wn_append_activation(net, WN_RELU);
    wn_save(net, scratch_path("net"));
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 2), (float[]){-1, 2});
    assert_values(wn_predict(wn_load(ctx, scratch_path("net")), x), 0, 0, 2);
}

TEST(a_file_of_version_1_still_loads)
{
    const char *header =
        "{\"__metadata__\":{\"warpnet\":\"{\\\"version\\\":1,\\\"inputs\\\":2,\\\"layers\\\":["
        "{\\\"kind\\\":\\\"dense\\\",\\\"outputs\\\":1,\\\"bias\\\":false},"
        "{\\\"kind\\\":\\\"tanh\\\"}]}\"},"
        "\"0.weight\":{\"dtype\":\"F32\",\"shape\":[1,2],\"data_offsets\":[0,8]}}";
    const float weights[] = {0.5f, -0.25f};
    wn_model *model = wn_load(ctx, put_safetensors("old", header, weights, 8));
    assert_values(wn_predict(model, wn_ones(ctx, WN_SHAPE(1, 2))), 1e-6, tanh(0.25));

    static const char *const changes[][3] = {
        {":1,\\\"inputs", ":3", "of format version 3"},
        {"tanh", "conv", "layer 1 is damaged, or of a kind"},
        {"false", "true ", "no array called 0.bias"},
        {"version", "vers1on", "description is damaged"},
    };
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
        char changed[512];
        snprintf(changed, sizeof changed, "%s", header);
        char *place = strstr(changed, changes[i][0]);
        for (const char *c = changes[i][1]; *c; c++)
            *place++ = *c;
        assert_null(wn_load(ctx, put_safetensors("new", changed, weights, 8)));
        assert_error(WN_ERROR_FORMAT, changes[i][2]);
    }
}

static long long version_written(const wn_model *model)
{
    wni_saved saved;
    wn_save(model, scratch_path("model"));
    assert_true(wni_saved_open(ctx, &saved, scratch_path("model")));
    long long version = json_integer_value(json_object_get(saved.description, "version"));
    wni_saved_close(&saved);
    return version;
}

TEST(version_2_is_only_for_what_version_1_lacks)
{
    wn_model *model = every_layer();
    wn_append_layer_norm(model);
    assert_int_equal(version_written(model), 1);
    assert_int_equal(version_written(wn_ensemble(&model, 1, WN_MSE)), 2);
    assert_int_equal(version_written(wn_mlp(ctx, WN_SHAPE(1, 2, 1), WN_SINE)), 2);
    assert_int_equal(version_written(wn_sequential_shaped(ctx, WN_SHAPE(2, 3))), 2);
    model = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    wni_preprocessing *p = model->preprocessing = wni_preprocessing_new(ctx);
    wni_column_add(ctx, &p->inputs, "x");
    assert_int_equal(version_written(model), 1);
    p->fills = true;
    assert_int_equal(version_written(model), 2);
}

TEST(the_kept_ensemble_of_version_2_still_fills_gaps)
{
    wn_model *model = wn_load(ctx, fixture_path("model_v2_table.safetensors"));
    assert_int_equal(wn_members(model), 2);
    assert_values(wn_predict_row(model, (const char *[]){"7.5", "blue"}, 2), 1e-4, 0.9051, 0.0949);
    assert_values(wn_predict_row(model, (const char *[]){"-200", "green"}, 2), 1e-4, 0.4184,
                  0.5816);
    assert_values(wn_predict_row(model, (const char *[]){"2", "unknown"}, 2), 1e-4, 0.9540, 0.0460);
}

TEST(a_spoiled_model_never_replaces_a_good_file)
{
    const char *path = put_text("model.safetensors", "good");
    wn_model *model = wn_mlp(ctx, WN_SHAPE(2, 3), WN_RELU);
    wn_tensor *label = wn_tensor_from_int32(ctx, WN_SHAPE(1), (int32_t[]){1000});
    wn_cross_entropy(wn_forward(model, wn_ones(ctx, WN_SHAPE(1, 2))), label);
    assert_int_equal(wn_save(model, path), WN_ERROR_VALUE); /* only the device knew */
    assert_error(WN_ERROR_VALUE, "label 1000");
    wn_set(wn_parameters(model).items[1], (float[]){0, NAN, 0}, 3);
    wn_save(model, path);
    assert_error(WN_ERROR_VALUE, "0.bias holds NaN");
    assert_string_equal(content_of(path, NULL), "good");
}

TEST(weights_that_do_not_fit_leave_the_model_as_it_was)
{
    const char *path = scratch_path("model.safetensors");
    wn_model *model = wn_mlp(ctx, WN_SHAPE(2, 3, 4), WN_RELU), *before = wn_copy_model(model);
    wn_save(wn_mlp(ctx, WN_SHAPE(2, 3, 5), WN_RELU), path);
    wn_load_weights(model, path);
    assert_error(WN_ERROR_SHAPE, "2.weight has shape [5, 3], and the model needs [4, 3]");
    wn_save(wn_mlp(ctx, WN_SHAPE(2, 3, 4, 1), WN_RELU), path);
    wn_load_weights(model, path);
    assert_error(WN_ERROR_FORMAT, "holds 4.weight, for which the model has no place");
    assert_same_outputs(model, before);
}

TEST(weights_of_a_model_with_other_activations_get_a_note)
{
    listen_with((wn_open_options){0});
    const char *path = scratch_path("model.safetensors");
    wn_save(wn_mlp(ctx, WN_SHAPE(2, 3, 4), WN_RELU), path);
    assert_int_equal(wn_load_weights(wn_mlp(ctx, WN_SHAPE(2, 3, 4), WN_TANH), path), WN_OK);
    assert_note("other activations");
}

TEST(the_deepest_model_can_be_loaded_again)
{
    wn_model *model = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    for (int layers = 1; layers < 10000; layers++)
        wn_append_activation(model, WN_RELU);
    assert_int_equal(wn_save(model, scratch_path("deep")), WN_OK);
    wn_append_activation(wn_load(ctx, scratch_path("deep")), WN_RELU);
    assert_error(WN_ERROR_ARGUMENT, "at most 10000 layers");
}
