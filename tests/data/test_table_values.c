/* Gaps, codes, dates, columns that say nothing, folds and kept columns. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/notes.h"

#define READ(text, ...)                                                                            \
    wn_read_table(ctx, put_text("t.csv", text), &(wn_table_options){__VA_ARGS__})

/* A model, through its file, whose output in standard units is the sum of feature i times 2^i. */
static wn_model *model_of(const wn_dataset *data)
{
    int64_t width = wn_input_width(data);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(width, 1), WN_RELU);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.01f}), data,
           &(wn_fit_options){.epochs = 1, .quiet = true});
    wn_set(wn_parameters(net).items[0], (float[]){1, 2, 4, 8, 16, 32}, width);
    wn_set(wn_parameters(net).items[1], (float[]){0}, 1);
    wn_save(net, scratch_path("model"));
    return wn_load(ctx, scratch_path("model"));
}

static wn_tensor *predict(const wn_model *net, const char *text)
{
    return wn_predict_table(net, put_text("new.csv", text), NULL);
}

TEST(a_gap_gets_the_mean_and_an_indicator_or_a_category)
{
    listen_with((wn_open_options){0});
    const char *text = "x,c,z,y\n10,a,1,-1\n30,NA,1,1\n,a,3,-1\n?,a,3,1\n99,b,3,\n";
    wn_dataset *data = READ(text, .format.missing = WN_FILL_MISSING);
    assert_note("3 of 5 rows lack a value and are filled: 2 in column 0 (x)");
    assert_int_equal(wn_rows_dropped(data), 1);
    assert_values(wn_inputs(data), 0, -1, 0, 0, 1, -1, 1, 0, 1, 0, -1, 0, 1, 0, 1, 1, 0, 1, 0, 1,
                  1);
    assert_string_equal(wn_input_feature(data, 1).column, "x");
    assert_string_equal(wn_input_feature(data, 1).category, "");
    assert_string_equal(wn_input_feature(data, 4).column, "z");

    wn_model *net = model_of(data);
    assert_values(predict(net, "x,c,z\n40,a,2\n,,\n,a,3\n"), 0, 10, 6, 26);
    assert_values(wn_predict_row(net, (const char *[]){NULL, "NA", ""}, 3), 0, 6);
    assert_true(isnan(values_of(predict(net, "x,c,z\n40,a,2\n40,a,2\n40,a,2\n40,a\n"))[3]));
    assert_int_equal(wn_rows(READ(text, .like = net)), 4);
}

TEST(rows_are_dropped_unless_that_loses_over_half)
{
    listen_with((wn_open_options){0});
    assert_int_equal(wn_rows(READ("x,y\n1,1\n2,2\n,3\n,4\n", 0)), 2);
    assert_note("with the missing option set to fill");
    const char *sparse = "x,y\n1,1\n2,2\n,3\n,4\n,5\n";
    assert_int_equal(wn_rows(READ(sparse, 0)), 5);
    assert_note("are filled, since dropping them would lose over half");
    assert_int_equal(wn_rows(READ(sparse, .format.missing = WN_DROP_MISSING)), 2);
}

TEST(a_model_remembers_its_markers)
{
    listen_with((wn_open_options){0});
    wn_dataset *data = READ("x,c,y\n1,NA,-1\n3,EU,1\n-200.0,EU,5\n2,Unknown,5\n",
                            .format.missing_values = "-200, unknown");
    assert_string_equal(rows_of(data), "x=1 c=NA y=-1;x=3 c=EU y=1;");
    wn_model *net = model_of(data);
    const double *answers = values_of(predict(net, "x,c\n2,NA\n-200,NA\n"));
    assert_true(answers[0] == 4 && isnan(answers[1]));
    assert_true(isnan(wn_item(wn_predict_row(net, (const char *[]){"-2e2", "NA"}, 2))));
}

TEST(constants_and_identifiers_read_as_zero)
{
    listen_with((wn_open_options){0});
    wn_dataset *data =
        READ("UserId,k,shop_id,y\n7,5,1,-1\n3,5,1,1\n9,5,1,-1\n4,5,3,1\n1,5,3,-1\n2,5,3,1\n", 0);
    assert_true(strstr(notes, "(UserId) is named like an identifier and never repeats") &&
                strstr(notes, "(k) never varies") && strstr(notes, "(shop_id) looks like"));
    assert_values(predict(model_of(data), "UserId,k,shop_id\n1e30,-1e30,3\n"), 0, 4);
}

TEST(repeated_codes_are_text_and_amounts_are_numbers)
{
    static const struct {
        const char *cells[6];
        int features;
    } cases[] = {{{"3G", "4G", "4G", "LTE", "3G", "4G"}, 3},
                 {{"10T", "13T", "10T", "21T", "13T", "10T"}, 3},
                 {{"5kg", "9kg", "5kg", "9kg", "5kg", "9kg"}, 1},
                 {{"5W", "9W", "11W", "40W", "60W", "9W"}, 1},
                 {{"0", "0", "0", "0", "74 bhp", "88.5 bhp"}, 1},
                 {{"2010-11", "2011-12", "2012-13", "2010-11", "2011-12", "2012-13"}, 3}};
    listen_with((wn_open_options){0});
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[200], *to = stpcpy(text, "a,y\n");
        for (int row = 0; row < 6; row++)
            to += sprintf(to, "%s,%d.5\n", cases[i].cells[row], row);
        wn_dataset *data = READ(text, 0);
        assert_true(wn_rows(data) == 6 && wn_input_width(data) == cases[i].features);
    }
}

TEST(numbers_that_count_as_text_get_a_note)
{
    listen_with((wn_open_options){0});
    const char *text = "x,y\nUSD 2.50,1\nUSD 1.50,2\nUSD 2.50,3\nfree,4\n";
    assert_int_equal(wn_input_width(READ(text, 0)), 3);
    assert_note("column 0 (x) has cells like \"USD 1.50\", which count as text");
    READ(text, .text = "x");
    READ("x,y\nroom 1,1\nroom 2.1,2\nroom 3,3\n", 0);
    assert_string_equal(notes, "");
}

TEST(months_short_years_and_times_are_dates)
{
    static const struct {
        const char *cell;
        double seconds;
    } cases[] = {{"1964-01", -189388800},
                 {"Jan 2001", 978307200},
                 {"9 Sept 2001", 999993600},
                 {"13.02.24", 1707782400},
                 {"2/13/2024, 3:04:05 PM", 1707836645}};
    listen_with((wn_open_options){0});
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[200];
        snprintf(text, sizeof text, "day,y\n\"%s\",1\n\"%s\",2\n", cases[i].cell, cases[i].cell);
        assert_near(wn_input_feature(READ(text, 0), 0).offset, cases[i].seconds, 0);
    }
    assert_string_equal(rows_of(READ("Jan 2001,Feb 2001\n1,5\n3,4\n", 0)),
                        "Jan 2001=1 Feb 2001=5;Jan 2001=3 Feb 2001=4;");
}

TEST(a_model_remembers_the_date_order_and_the_decimal_mark)
{
    wn_model *net = model_of(READ("x;day;y\n-1,0;31/01/2024;-1\n1,0;02/02/2024;1\n", 0));
    assert_values(predict(net, "x;day\n1,234;01/02/2024\n"), 1e-6, 1.234);
    assert_values(predict(net, "x,day\n1.5,01/31/2024\n"), 1e-6, 1.5 - 2);
    assert_values(wn_predict_row(net, (const char *[]){"1,234", "01/02/2024"}, 2), 1e-6, 1.234);
    net = model_of(READ("x,day,y\n-1.0,01/01/2024,-1\n1.0,01/31/2024,1\n", 0));
    assert_values(predict(net, "x,day\n\"1,234\",01/01/2024\n"), 1e-3, 1234 - 2);
}

TEST(folds_are_stratified_and_scaled_by_their_own_rows)
{
    char text[1000], *to = stpcpy(text, "x,y\n");
    for (int i = 0; i < 40; i++)
        to += sprintf(to, "%d,%s\n", 2 * i, i < 8 ? "rare" : "usual");
    int times_held[40] = {0};
    for (int fold = 0; fold < 4; fold++) {
        wn_dataset *data = READ(text, .folds = 4, .fold = fold);
        const wn_dataset *held = wn_validation(data);
        assert_int_equal(wn_rows(held), 10);
        assert_values(wn_sum(wn_cast(wn_targets(held), WN_FLOAT32), WN_ALL), 0, 8);
        assert_values(wn_mean(wn_inputs(data), WN_ALL), 1e-6, 0);
        wn_feature x = wn_input_feature(data, 0);
        for (int i = 0; i < 10; i++)
            times_held[lround((values_of(wn_inputs(held))[i] * x.scale + x.offset) / 2)]++;
    }
    for (int i = 0; i < 40; i++)
        assert_int_equal(times_held[i], 1);
    READ(text, .folds = 4, .fold = 4);
    assert_error(WN_ERROR_ARGUMENT, "no fold 4 of 4");
    READ(text, .folds = 41);
    assert_error(WN_ERROR_ARGUMENT, "cannot make 41 folds of 40 rows");
}

TEST(kept_cells_line_up_with_the_answers_across_chunks)
{
    enum { ROWS = 150000 };
    listen_with((wn_open_options){.threads = 3});
    wn_model *net = model_of(READ("x,y\n-1,-1\n1,1\n", 0));
    char *text = test_memory((size_t)32 * ROWS), *to = stpcpy(text, "name,x\n");
    for (int i = 0; i < ROWS; i++)
        to += sprintf(to, "\"n\n%d\",%d\n%s", i, i, i % 1000 ? "" : "\n");
    wn_kept_columns kept = wn_predict_keeping(net, put_text("new.csv", text), NULL, "x,name");
    assert_true(kept.columns == 2 && wn_count(kept.answers) == ROWS);
    assert_string_equal(kept.names[1], "name");
    const double *answers = values_of(kept.answers);
    for (int i = 0; i < ROWS; i += 997) {
        char name[16];
        snprintf(name, sizeof name, "n\n%.0f", answers[i]);
        assert_string_equal(kept.cells[2 * i + 1], name);
        assert_string_equal(kept.cells[2 * i + 0], name + 2);
    }
}

TEST(a_files_inputs_give_an_ensembles_spread)
{
    listen_with((wn_open_options){0});
    wn_dataset *data = READ("x,y\n8,-1\n12,1\n", 0);
    wn_model *nets[] = {model_of(data), model_of(data)};
    wn_set(wn_parameters(nets[1]).items[0], (float[]){3}, 1);
    wn_model *joined = wn_ensemble(nets, 2, WN_MSE);
    wn_kept_columns kept =
        wn_predict_keeping(joined, put_text("new.csv", "x\n6\n16\n"), NULL, NULL);
    assert_values(kept.inputs, 1e-6, -2, 3);
    assert_values(kept.answers, 1e-6, -4, 6);
    assert_values(wn_spread(joined, kept.inputs), 1e-6, 2, 3);
}

TEST(rows_of_times_or_three_counts_are_still_tables)
{
    listen_with((wn_open_options){0});
    assert_int_equal(wn_rows(READ("2 3 3\n1 2 4\n5 6 2\n", 0)), 3);
    assert_int_equal(wn_rows(READ("1 08:30\n2 09:15\n5 08:30\n", 0)), 3);
}
