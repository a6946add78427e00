/* Exported headers, compiled by $CC as strict C99 and compared with wn_predict. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/preprocessing.h"
#include "nn/model.h"
#include "ops/elementwise/activation.h"
#include "support/disk.h"

static const char hostile[] = "größe */ \"a\\\" ?\?/\n%s $@ #error";

/* Runs `statements`, which call pump_predict, and returns what they print; then come its outputs
 * and its result. The header is included twice, and beside one of another prefix. */
static char *run_exported(const wn_model *model, const char *statements)
{
    wn_export_c(model, scratch_path("pump.h"), &(wn_export_options){.prefix = "pump"});
    assert_int_equal(wn_export_c(model, scratch_path("model.h"), NULL), WN_OK);
    char text[2000];
    snprintf(text, sizeof text,
             "#include \"pump.h\"\n#include \"pump.h\"\n#include \"model.h\"\n#include <stdio.h>\n"
             "int main(void) { float y[PUMP_OUTPUTS]; long best; %s\n"
             "for (int i = 0; i < PUMP_OUTPUTS; i++) printf(\" %%a\", (double)y[i]);\n"
             "printf(\" %%ld\", best); return 0; }\n",
             statements);
    put_text("main.c", text);
    snprintf(text, sizeof text,
             "cd '%s' && ${CC:-cc} -std=c99 -pedantic -Wall -Wextra -Wshadow -Wconversion -Wvla "
             "-Wdouble-promotion -Werror -fsanitize=address,undefined -fno-sanitize-recover=all "
             "main.c -lm && ./a.out >printed",
             scratch_path(""));
    assert_int_equal(system(text), 0);
    return content_of(scratch_path("printed"), NULL);
}

static void assert_printed(char *printed, const char *first, const wn_tensor *expected)
{
    assert_memory_equal(printed, first, strlen(first));
    printed += strlen(first);
    const double *values = values_of(expected);
    long best = 0;
    for (long i = 0; i < expected->count; i++) {
        assert_near(strtod(printed, &printed), values[i], 1e-5 * (1 + fabs(values[i])));
        best = values[i] > values[best] ? i : best;
    }
    assert_int_equal(strtol(printed, NULL, 10), best);
}

TEST(every_layer_is_exported)
{
    wn_model *model = wn_sequential(ctx, 3);
    wn_append_activation(model, WN_TANH);
    for (wn_activation a = WN_IDENTITY; wni_activation_name(a); a++) {
        wn_append_dense(model, 9 - a % 3);
        wn_append_activation(model, a);
        wn_append_dropout(model, 0.5f);
        if (a == WN_TANH)
            wn_append_layer_norm(model);
    }
    for (int i = 0; i < model->parameter_count; i++) /* the norm's are all 1 and 0 at first */
        wn_assign(model->parameters[i], wn_uniform(ctx, model->parameters[i]->shape, -1, 1));
    wn_tensor *no_bias = wn_uniform(ctx, WN_SHAPE(4, model->outputs), -9, 9);
    wni_append(model, (wni_layer){.kind = WNI_DENSE, .outputs = 4, .weight = no_bias});
    char *printed = run_exported(model, "best = pump_predict((float[]){1, -2, 0.5f}, y);");
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 3), (float[]){1, -2, 0.5f});
    assert_printed(printed, "", wn_predict(model, x));
}

TEST(tanh_keeps_its_digits_near_zero_and_far_from_it)
{
    static const float x[] = {1e-20f, -1e-4f, 0.1f, -2, 4.5f, 6.5f, -9, 100, -100};
    wn_model *model = wn_sequential(ctx, 9);
    wn_append_activation(model, WN_TANH);
    char *printed = run_exported(model, "best = pump_predict((float[]){1e-20f, -1e-4f, 0.1f, -2, "
                                        "4.5f, 6.5f, -9, 100, -100}, y);");
    for (int i = 0; i < 9; i++)
        assert_near(strtod(printed, &printed) / tanh((double)x[i]), 1, 5e-7);
}

TEST(a_table_model_takes_raw_values_and_names_stay_text)
{
    wn_model *model = wn_mlp(ctx, WN_SHAPE(6, 8, 2), WN_TANH);
    wni_preprocessing *p = model->preprocessing = wni_preprocessing_new(ctx);
    wni_column *column = wni_column_add(ctx, &p->inputs, hostile);
    column->offset = 1700000000.125;
    column->scale = 0.5;
    for (int i = 0; i < 2; i++) {
        column = wni_column_add(ctx, &p->inputs, "colour");
        wni_category_add(ctx, column, i ? "red" : "blue");
        wni_category_add(ctx, column, i ? "reddish" : "red");
    }
    wni_column_add(ctx, &p->inputs, "");
    column = wni_column_add(ctx, &p->targets, "kind");
    wni_category_add(ctx, column, "plain");
    wni_category_add(ctx, column, hostile);
    char *printed = run_exported(
        model, "double x[PUMP_INPUTS] = {1700000000.5, (double)pump_category(1, \"re\"),"
               "                         (double)pump_category(2, \"reddish\"), -1};"
               "best = pump_predict(x, y);"
               "printf(\"%s%s\", pump_input_names[0], pump_class_names[1]);");
    char names[200];
    snprintf(names, sizeof names, "%s%s", hostile, hostile);
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(1, 6), (float[]){0.75f, 0, 0, 0, 1, -1});
    assert_printed(printed, names, wn_softmax(wn_predict(model, x), 1));
}

TEST(a_category_is_found_by_its_value_as_a_number)
{
    wn_dataset *data = wn_read_table(ctx, fixture_path("tables/export-category-skew.csv"),
                                     &(wn_table_options){.text = "zone"});
    wn_model *model = wn_mlp(ctx, WN_SHAPE(wn_input_width(data), 1), WN_IDENTITY);
    wn_fit(model, wn_sgd(wn_parameters(model), &(wn_sgd_options){.lr = 0.1f}), data,
           &(wn_fit_options){.epochs = 200, .quiet = true});
    wn_tensor *expected = wn_predict_row(model, (const char *[]){"0", "2"}, 2);
    assert_values(expected, 0.05, 10);
    assert_printed(
        run_exported(model,
                     "best = pump_predict((double[]){0, (double)pump_category(1, \"2.0\")}, y);"),
        "", expected);
}

TEST(an_image_model_takes_pixels_and_targets_have_their_units)
{
    wn_model *model = wn_mlp(ctx, WN_SHAPE(3, 5, 1), WN_SIGMOID);
    wni_preprocessing *p = model->preprocessing = wni_preprocessing_new(ctx);
    p->image.height = p->image.width = 1;
    p->image.channels = 3;
    wni_column *column = wni_column_add(ctx, &p->targets, "price");
    column->offset = 2e5;
    column->scale = 1e5;
    char *printed = run_exported(
        model, "best = pump_predict((unsigned char[PUMP_CHANNELS]){0, 51, 255}, y);"
               "printf(\"%d %d\", (int)(PUMP_FLASH_BYTES - sizeof(char *)), PUMP_RAM_BYTES);");
    wn_tensor *y = wn_predict(model, wn_tensor_from(ctx, WN_SHAPE(1, 3), (float[]){0, 0.2f, 1}));
    /* 26 floats, a column and its name; then buffers of 3 and 5 floats. */
    assert_printed(printed, "134 32", wn_add_scalar(wn_mul_scalar(y, 1e5f), 2e5f));
}

TEST(the_header_is_the_same_in_a_german_locale)
{
    wn_model *model = wn_mlp(ctx, WN_SHAPE(2, 3, 1), WN_GELU);
    wn_export_c(model, scratch_path("a.h"), NULL);
    use_german_locale();
    wn_export_c(model, scratch_path("b.h"), NULL);
    assert_string_equal(content_of(scratch_path("a.h"), NULL),
                        content_of(scratch_path("b.h"), NULL));
}

TEST(a_bad_prefix_or_weight_leaves_the_file_as_it_was)
{
    const char *path = put_text("model.h", "good");
    wn_model *model = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    static const char *const prefixes[] = {"", "2nd", "my-model", "_x", "größe"};
    for (int i = 0; i < 5; i++) {
        wn_export_c(model, path, &(wn_export_options){.prefix = prefixes[i]});
        assert_error(WN_ERROR_ARGUMENT, "starting with a letter");
    }
    wn_set(wn_parameters(model).items[0], (float[]){INFINITY}, 1);
    wn_export_c(model, path, NULL);
    assert_error(WN_ERROR_VALUE, "0.weight holds NaN or an infinity");
    wn_export_onnx(model, path, NULL);
    assert_error(WN_ERROR_VALUE, "0.weight holds NaN or an infinity");
    assert_string_equal(content_of(path, NULL), "good");
}
