/* From a table's columns to inputs and targets, and from raw rows to predictions. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/runtime.h"

#include "support/notes.h"

#define READ(text, ...)                                                                            \
    wn_read_table(ctx, put_text("t.csv", text), &(wn_table_options){__VA_ARGS__})

static const char shop[] = "Unit Price,\"size, cm\",zip,sold\n1,10,501,7\n3,30,902,9\n";

TEST(columns_are_picked_by_name_or_index)
{
    assert_string_equal(rows_of(READ(shop, .target = "unit_price", .ignore = "size, cm,2")),
                        "sold=7 Unit Price=1;sold=9 Unit Price=3;");
    assert_string_equal(rows_of(READ(shop, .target = "sold,0", .ignore = "1", .text = "zip")),
                        "zip=501 sold=7 Unit Price=1;zip=902 sold=9 Unit Price=3;");
    assert_string_equal(wn_output_feature(READ(shop, .ignore = "sold"), 0).column, "zip");
    READ(shop, .target = "cost");
    assert_error(WN_ERROR_ARGUMENT,
                 "no column \"cost\" to be the target; its columns 0 to 3 are Unit");
    READ(shop, .ignore = "4");
    assert_error(WN_ERROR_ARGUMENT, "no column \"4\" to ignore");
    READ(shop, .target = "zip", .ignore = "zip");
    assert_error(WN_ERROR_ARGUMENT, "both ignored and a target");
    READ(shop, .target = "zip,sold", .task = WN_CLASSIFICATION);
    assert_error(WN_ERROR_ARGUMENT, "must be the only one");
}

TEST(incomplete_rows_are_dropped_and_counted)
{
    listen_with((wn_open_options){0});
    wn_dataset *data =
        READ("x,c,note,y\n1,a,,5\n?,b,,6\n2,NA,,7\n3,None,hi,8\n4,a,,9\n5,a\n6,a,,1\n",
             .ignore = "note");
    assert_string_equal(rows_of(data), "x=1 c=a y=5;x=3 c=None y=8;x=4 c=a y=9;x=6 c=a y=1;");
    assert_int_equal(wn_input_width(data), 3);
    assert_int_equal(wn_rows_dropped(data), 3);
    assert_note("3 of 7 rows lack a value");
}

TEST(identifiers_and_twin_categories_are_pointed_out)
{
    listen_with((wn_open_options){0});
    const char *text = ",name,year,none,y\n0,a,1990,,1.5\n1,b,1991,,2\n2,c,1992,,3\n3,,1993,,4\n4,"
                       "d,1994,,5\n5,e,1995,,6\n";
    wn_dataset *data = READ(text, 0);
    assert_true(wn_rows(data) == 6 && wn_input_width(data) == 1);
    assert_true(strstr(notes, "only numbers the rows") && strstr(notes, "(name) is left out") &&
                strstr(notes, "(none) is empty"));
    assert_note("(year) looks like an identifier");
    assert_int_equal(wn_input_width(READ(text, .text = "name")), 6);
    assert_int_equal(wn_input_width(READ("sex,y\nMale,1\nmale.,2\nMale,3\n", 0)), 2);
    assert_note("both \"Male\" and \"male.\"");
}

TEST(the_task_follows_the_target)
{
    listen_with((wn_open_options){0});
    const char *whole = "x,y\n1,10\n1,2\n2,2.0\n2,10\n3,2\n3,10\n4,2\n4,2\n";
    wn_dataset *data = READ(whole, 0);
    assert_note("taken for classes");
    assert_values(wn_targets(data), 0, 1, 0, 0, 1, 0, 1, 0, 0);
    assert_string_equal(wn_output_feature(data, 1).category, "10");
    assert_null(wn_output_feature(data, 2).column);
    assert_values(wn_targets(READ("x,y\n1,10.0\n", .like = data)), 0, 1);
    assert_int_equal(wn_classes(READ(whole, .task = WN_REGRESSION)), 0);
    assert_int_equal(wn_classes(READ(shop, 0)), 0);
    assert_int_equal(wn_classes(READ(shop, .task = WN_CLASSIFICATION)), 2);
    READ("x,y\n1,a\n2,b\n", .task = WN_REGRESSION);
    assert_error(WN_ERROR_FORMAT, "column 1 (y), holds text");
}

TEST(only_training_rows_set_the_preprocessing)
{
    listen_with((wn_open_options){0});
    wn_dataset *data = READ("x,c,y\n1,a,10\n3,a,30\n1e12,new,50\n", .split = {0.3, true});
    assert_values(wn_inputs(data), 0, -1, 1, 1, 1);
    assert_values(wn_inputs(wn_validation(data)), 1e5, 1e12, 0);
    assert_values(wn_targets(wn_validation(data)), 0, 3);
    assert_note("line 4, column 1 (c): \"new\" is in no training row");
    assert_null(wn_split(data, &(wn_split_options){.validation = 0.5}));
    assert_error(WN_ERROR_ARGUMENT, "give wn_read_table a split");
}

TEST(a_timestamp_keeps_its_detail)
{
    wn_dataset *data = READ("t,y\n1700000000001,1\n1700000000003,5\n", 0);
    assert_values(wn_inputs(data), 0, -1, 1);
    assert_near(wn_input_feature(data, 0).offset, 1700000000002, 0);
}

static const double *held_rows(uint64_t seed, bool tail)
{
    reopen_with((wn_open_options){.seed = seed});
    wn_tensor *rows = wn_arange(ctx, 100);
    wn_dataset *data =
        wn_split(wn_dataset_from(wn_cast(rows, WN_FLOAT32), rows), &(wn_split_options){0.2, tail});
    const wn_dataset *parts[] = {data, wn_validation(data)};
    bool seen[100] = {0};
    for (int part = 0; part < 2; part++) {
        assert_int_equal(wn_rows(parts[part]), part ? 20 : 80);
        const double *x = values_of(wn_inputs(parts[part])),
                     *y = values_of(wn_targets(parts[part]));
        for (int64_t i = 0; i < wn_rows(parts[part]); i++) {
            assert_true(x[i] == y[i] && !seen[(int)x[i]]);
            seen[(int)x[i]] = true;
        }
    }
    return values_of(wn_targets(parts[1]));
}

TEST(a_split_is_seeded_or_from_the_tail)
{
    const double *first = held_rows(1, false);
    assert_memory_equal(first, held_rows(1, false), 20 * sizeof *first);
    assert_memory_not_equal(first, held_rows(2, false), 20 * sizeof *first);
    assert_near(held_rows(1, true)[0], 80, 0);
    assert_null(wn_validation(READ(shop, 0)));
    READ(shop, .split.validation = 20);
    assert_error(WN_ERROR_ARGUMENT, "validation is 20");
    READ(shop, .split.validation = 0.9);
    assert_error(WN_ERROR_ARGUMENT, "leaves none to train on");
}

/* Learns y = 1000 + 10 x, plus 5 if c is b, and comes back from a file. */
static wn_model *trained_line(void)
{
    wn_dataset *data = READ("y,x,skip,c\n1010,1,0,a\n1025,2,0,b\n1040,4,0,a\n1005,0,0,b\n",
                            .target = "y", .ignore = "skip");
    wn_model *net = wn_mlp(ctx, WN_SHAPE(3, 1), WN_RELU);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.2f, .momentum = 0.5f}), data,
           &(wn_fit_options){.epochs = 100, .quiet = true});
    wn_save(wn_copy_model(net), scratch_path("line"));
    return wn_load(ctx, scratch_path("line"));
}

static wn_tensor *predict(const wn_model *net, const char *text)
{
    return wn_predict_table(net, put_text("new.csv", text), NULL);
}

TEST(a_loaded_model_predicts_from_raw_rows)
{
    listen_with((wn_open_options){0});
    wn_model *net = trained_line();
    assert_values(predict(net, "C;extra;X\nb;?;3,5\na;7;-1\n"), 0.01, 1040, 990);
    assert_values(predict(net, "x,c\n3,B\n"), 0.01, 1035);
    assert_values(predict(net, "0,3,0,b\n"), 0.01, 1035);
    assert_values(predict(net, "3,0,b\n"), 0.01, 1035);
    assert_values(predict(net, "3,b\n"), 0.01, 1035);
    assert_note("matched by place");
    assert_values(wn_predict_row(net, (const char *[]){"3", " b"}, 2), 0.01, 1035);

    const double *gaps = values_of(predict(net, "x,c\nNA,a\n1,a\n2,\n"));
    assert_true(isnan(gaps[0]) && fabs(gaps[1] - 1010) < 0.01 && isnan(gaps[2]));
    assert_note("2 of 3 rows lack a value and get no prediction");
    predict(net, "x,colour\n1,a\n");
    assert_error(WN_ERROR_ARGUMENT, "no column \"c\"");
    predict(net, "1,2,3,4,5,6\n");
    assert_error(WN_ERROR_FORMAT, "has 6 columns");
    wn_predict_row(net, (const char *[]){"three", "b"}, 2);
    assert_error(WN_ERROR_VALUE, "x is \"three\"");
    wn_predict_row(net, (const char *[]){"3"}, 1);
    assert_error(WN_ERROR_SHAPE, "has 2 input columns");
    predict(wn_mlp(ctx, WN_SHAPE(2, 1), WN_RELU), "1,2\n");
    assert_error(WN_ERROR_ARGUMENT, "knows no columns");
}

TEST(a_row_of_empty_cells_keeps_its_place_among_the_answers)
{
    listen_with((wn_open_options){0});
    wn_tensor *answers = predict(trained_line(), "x,c\n,\n1,a\n\n,\n2,a\n");
    assert_values(wn_not_equal(answers, answers), 0, 1, 0, 1, 0);
    assert_note("2 of 4 rows lack a value and get no prediction: 2 in column 0 (x); the first is "
                "on line 2");
}

/* A model of two inputs, through its file. */
static wn_model *model_of(const char *text)
{
    wn_model *net = wn_mlp(ctx, WN_SHAPE(2, 1), WN_RELU);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.1f}), READ(text, 0),
           &(wn_fit_options){.epochs = 1, .quiet = true});
    wn_save(net, scratch_path("model"));
    return wn_load(ctx, scratch_path("model"));
}

TEST(the_models_column_names_settle_the_separator)
{
    wn_model *net = model_of("a,b,y\n1,2,3.5\n2,1,4.5\n");
    double right = wn_item(predict(net, "a,b\n2.5,3.5\n"));
    assert_values(predict(net, "a;b\n2,5;3,5\n"), 0, right);
    assert_values(predict(net, "a;b;y\n2,5;3,5;\n2,5;3,5;\n2,5;3,5;\n"), 0, right, right, right);
    net = model_of("size,kind,y\n1,king size bed,3.5\n2,king size bed,4.5\n");
    assert_int_equal(wn_count(predict(net, "3.5,king size bed\n2.5,small oak bed\n")), 2);
}

TEST(a_model_remembers_units_and_dates)
{
    listen_with((wn_open_options){0});
    wn_model *net = model_of("mass,day,y\n1 kg,2024-01-01,3.5\n3 kg,2024-03-01,4.5\n");
    double right = wn_item(predict(net, "mass,day\n2 kg,2024-02-01\n"));
    assert_values(predict(net, "mass,day\n2,1 Feb 2024\n"), 0, right);
    assert_values(wn_predict_row(net, (const char *[]){"2", "2024-02-01"}, 2), 0, right);
    predict(net, "mass,day\n2000 g,2024-02-01\n");
    assert_error(WN_ERROR_FORMAT, "mass is in g, and in the training table in kg");
    predict(net, "mass,day\n2,20240201\n");
    assert_error(WN_ERROR_FORMAT, "day holds numbers, and in the training table dates");
    READ("mass,day,y\n2024-02-01,2024-02-01,1\n", .like = net);
    assert_error(WN_ERROR_FORMAT, "mass holds dates, and in the training table numbers");
    wn_predict_row(net, (const char *[]){"2", "45323"}, 2);
    assert_error(WN_ERROR_VALUE, "day is \"45323\"; give a date");
    wn_predict_row(net, (const char *[]){"2024-02-01", "2024-02-01"}, 2);
    assert_error(WN_ERROR_VALUE, "give a number");
    assert_non_null(READ("mass,day,y\n2,2024-02-01,50%\n", .like = net));
    assert_note("y is in %, and had no unit");
}

TEST(binary_cross_entropy_is_refused_on_a_table)
{
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    for (wn_task task = WN_CLASSIFICATION; task <= WN_REGRESSION; task++) {
        wn_evaluate(net, READ("x,y\n1,0\n2,1\n", .task = task),
                    &(wn_evaluate_options){.loss.kind = WN_BINARY_CROSS_ENTROPY});
        assert_error(WN_ERROR_ARGUMENT, "two outputs and the default loss");
    }
}

TEST(a_test_file_is_read_like_the_training_data)
{
    wn_model *net = trained_line();
    const char *text = "c,x,y\nb,10,1105\na,20,1200\n";
    assert_near(wn_evaluate(net, READ(text, .like = net), NULL).loss, 0, 1e-6);
    wn_dataset *rescaled = READ(text, 0);
    wn_evaluate(net, rescaled, NULL);
    assert_error(WN_ERROR_ARGUMENT, "the like option");
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 1}), rescaled,
           &(wn_fit_options){.epochs = 1});
    assert_error(WN_ERROR_ARGUMENT, "the like option");
    wn_dataset *pets = READ("x,y\n1,cat\n2,dog\n", 0);
    READ("x,y\n1,dog\n2,cow\n", .like = pets);
    assert_error(WN_ERROR_VALUE, "line 3, column 1 (y): \"cow\" is none of the classes");
}

TEST(data_too_large_for_the_device_gives_both_sizes)
{
    enum { ROWS = 1024 };
    char *text = test_memory((size_t)16 * ROWS), *to = stpcpy(text, "id,y\n");
    for (int i = 0; i < ROWS; i++)
        to += sprintf(to, "%d,%d\n", i, i);
    ctx->device->capacity = 1 << 20;
    READ(text, .text = "id");
    assert_error(WN_ERROR_MEMORY, "1024 rows need 4.0 MiB, and the device has 1.0 MiB");
}

TEST(public_tables_have_their_known_sizes)
{
    static const struct {
        const char *name, *target;
        int rows, dropped, features, classes;
    } tables[] = {{"tables/iris.data", NULL, 150, 0, 4, 3},
                  {"tables/penguins.csv", "species", 333, 11, 10, 3},
                  {"tables/kaggle_train_small.csv", "label", 229, 0, 784, 10},
                  {"tables/winequality-red.csv", "quality", 1599, 0, 11, 6},
                  {"tables/auto-mpg.data", "0", 392, 6, 7, 0},
                  {"tables/housing.csv", "median_house_value", 20433, 207, 13, 0}};
    listen_with((wn_open_options){0});
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        wn_dataset *data = wn_read_table(ctx, data_path(tables[i].name),
                                         &(wn_table_options){.target = tables[i].target});
        assert_int_equal(wn_rows(data), tables[i].rows);
        assert_int_equal(wn_rows_dropped(data), tables[i].dropped);
        assert_int_equal(wn_input_width(data), tables[i].features);
        assert_int_equal(wn_classes(data), tables[i].classes);
    }
}

TEST(a_confusion_matrix_wants_the_training_scaling_too)
{
    wn_dataset *pets = READ("x,y\n1,cat\n2,dog\n", 0);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 2), WN_RELU);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 1}), pets,
           &(wn_fit_options){.epochs = 1, .quiet = true});
    assert_null(wn_confusion(net, READ("x,y\n5,cat\n9,dog\n", 0)));
    assert_error(WN_ERROR_ARGUMENT, "the like option");
}

TEST(mustard_is_no_tar_archive)
{
    char *text = test_memory(512), *to = stpcpy(text, "x,y\n");
    while (to < text + 252)
        to = stpcpy(to, "1,a\n");
    stpcpy(to, "123,mustard\n");
    assert_memory_equal(text + 257, "ustar", 5);
    assert_int_equal(wn_rows(READ(text, 0)), 63);
    text[256] = '\0';
    wn_read_table(ctx, put_file("t.tar", text, 512), NULL);
    assert_error(WN_ERROR_FORMAT, "a tar archive");
}

TEST(a_row_past_the_limits_is_refused)
{
    char *text = test_memory(70 << 20);
    memset(stpcpy(text, "x,y\n1,2\n"), ',', 2000000);
    READ(text, 0);
    assert_error(WN_ERROR_FORMAT, "line 3 has over 2000000 cells");
    memset(text, 'x', (70 << 20) - 1);
    READ(text, 0);
    assert_error(WN_ERROR_FORMAT, "a row of over 64 MiB");
}
