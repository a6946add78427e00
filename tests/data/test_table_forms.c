/* One table, saved in the many ways that people and programs save it. */
#include <stdio.h>
#include <string.h>

#include "support/notes.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char plain[] =
    "size,town,price\n1.5,Zürich,1200.5\n-2,New York,30\n0.25,Zürich,4000\n";
static const char expected[] = "size=1.5 town=Zürich price=1200.5;size=-2 town=New York "
                               "price=30;size=0.25 town=Zürich price=4000;";

static const char *read_as(const char *text, wn_table_format format)
{
    return rows_of(
        wn_read_table(ctx, put_text("t.csv", text), &(wn_table_options){.format = format}));
}

static const char *read_text(const char *text)
{
    return read_as(text, (wn_table_format){0});
}

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): long ones are split */
static const char *const forms[] = {
    plain,
    "size,town,price\r\n1.5,Zürich,1200.5\r\n-2,New York,30\r\n0.25,Zürich,4000",
    "size,town,price\r1.5,Zürich,1200.5\r-2,New York,30\r0.25,Zürich,4000\r",
    "\xef\xbb\xbfsize,town,price\n1.5,Zürich,1200.5\n-2,New York,30\n0.25,Zürich,4000\n",
    "\xef\xbb\xbf\xef\xbb\xbfsize,town,price\n1.5,Zürich,1200.5\n-2,New "
    "York,30\n0.25,Zürich,4000\n",
    "size;town;price\n1.5;Zürich;1’200.5\n-2;New York;30\n0.25;Zürich;4'000\n",
    "{\"by\": \"a tool\"}\n\"size\",town,price\n1.5,Zürich,1200.5\n-2,New "
    "York,30\n0.25,Zürich,4000\n",
    "size\ttown\tprice\n1.5\tZürich\t1200.5\n-2\tNew York\t30\n0.25\tZürich\t4000\n",
    "size|town|price\n1.5|Zürich|1200.5\n-2|New York|30\n0.25|Zürich|4000\n",
    "size  town price\n 1.5 Zürich 1200.5\n-2 \t\"New York\" 30\n0.25 Zürich   4000 \n",
    "size;town;price\n1,5;Z\xfcrich;1.200,5\n-2;New York;30\n0,25;Z\xfcrich;4.000\n",
    "size,town,price\n\"1,5\",Zürich,\"1200,5\"\n-2,New York,30\n\"0,25\",Zürich,4000\n",
    "sep=;\nsize;town;price\n1.5;Zürich;1200.5\n-2;New York;30\n0.25;Zu\xcc\x88rich;4000\n",
    "Prices, 2024\n\nsize,town,price\n1.5,Zürich,1200.5\n\n-2,New "
    "York,30\n,,\n0.25,Zürich,4000\n\n",
    "# made by a tool\n# size,town,price\n1.5,Zürich,1200.5\n-2,New York,30\n0.25,Zürich,4000\n",
    "size,town,price\nm,,EUR\n1.5,Zürich,1200.5\n-2,New York,30\n0.25,Zürich,4000\nTotal,,5230.5\n",
    "size, town, price,\n1.5, Zürich, 1200.5,\n-2, New York, 30,\n0.25 , Zürich , 4000,\n",
    "\"size\",\"town\",\"price\"\n\"15e-1\",\"Zürich\",\"1,200.5\"\n\"-2.\",\"New "
    "York\",\"+30\"\n\".25\",\"Zürich\",\"4,000\"\n",
    "size,town,price\n1.5 m,Zürich,$1200.50\n−2 m,New York,$30\n0.25 m,Zürich,$4000\n",
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

static void read_every_form(void)
{
    listen_with((wn_open_options){0});
    for (size_t i = 0; i < COUNT(forms); i++)
        if (strcmp(read_text(forms[i]), expected) != 0)
            fail_msg("form %zu gave %s", i, read_text(forms[i]));
}

TEST(every_usual_form_gives_the_same_rows)
{
    read_every_form();
    assert_note("holds totals");
}

TEST(a_german_locale_changes_nothing)
{
    use_german_locale();
    read_every_form();
}

TEST(utf16_and_gzip_give_the_same_rows)
{
    const char *latin =
        "size,town,price\n1.5,Z\xfcrich,1200.5\n-2,New York,30\n0.25,Z\xfcrich,4000\n";
    size_t size = 2 * strlen(latin) + 2;
    for (int big = 0; big < 2; big++) {
        uint8_t *wide = test_memory(size);
        wide[big] = 0xff, wide[!big] = 0xfe;
        for (size_t i = 0; latin[i]; i++)
            wide[2 + 2 * i + big] = (uint8_t)latin[i];
        for (size_t skip = 0; skip <= 2; skip += 2)
            assert_string_equal(
                rows_of(wn_read_table(ctx, put_file("w", wide + skip, size - skip), NULL)),
                expected);
    }
    assert_string_equal(
        rows_of(wn_read_table(ctx, put_zipped("z.csv", plain, strlen(plain)), NULL)), expected);
}

TEST(any_other_encoding_is_named)
{
    const char *russian = "\xe3\xee\xf0\xee\xe4,y\n\xd3\xf4\xe0,1.5\n";
    listen_with((wn_open_options){0});
    assert_string_equal(read_as(russian, (wn_table_format){.encoding = "CP1251"}),
                        "город=Уфа y=1.5;");
    assert_string_equal(read_text("город,y\nУфа,1.5\n"), "город=Уфа y=1.5;");
    assert_string_equal(notes, "");
    assert_string_equal(read_text(russian), "ãîðîä=Óôà y=1.5;");
    assert_note("is not UTF-8, and is read as Windows-1252");
    /* The second byte of the name is a bar. */
    assert_string_equal(read_as("\x83\x7c|y\na|1.5\n", (wn_table_format){.encoding = "SHIFT_JIS"}),
                        "ポ=a y=1.5;");
    assert_string_equal(read_text("é\xe9\x80\x20\x81\xf6\x90\x80\x80,y\na,1.5\n"),
                        "éé€ \xc2\x81ö\xc2\x90€€=a y=1.5;");
    read_as(russian, (wn_table_format){.encoding = "UTF-8"});
    assert_error(WN_ERROR_FORMAT, "is not valid UTF-8 at byte 0");
    read_as(russian, (wn_table_format){.encoding = "russian"});
    assert_error(WN_ERROR_ARGUMENT, "knows no encoding \"russian\"");
}

TEST(a_character_may_straddle_two_chunks)
{
    enum { ROWS = 110000 };
    for (int shift = 0; shift < 11; shift += 2) {
        char *text = test_memory((size_t)12 * ROWS);
        char *to = text + sprintf(text, "x%*s,y\n", shift, "");
        for (int i = 0; i < ROWS; i++)
            to = stpcpy(to, "😀😀,1\n");
        wn_table_options options = {.task = WN_REGRESSION};
        options.format.encoding = shift % 4 ? "UTF-8" : NULL;
        wn_dataset *data = wn_read_table(ctx, put_text("t.csv", text), &options);
        assert_true(wn_rows(data) == ROWS && wn_input_width(data) == 1);
    }
}

TEST(names_match_in_any_case_and_alphabet)
{
    const char *path = put_text("t.csv", "température,Город,ｘ１\n1,2,3\n4,5,7\n");
    wn_table_options options = {.target = "TEMPÉRATURE", .ignore = "гОРОД"};
    assert_string_equal(rows_of(wn_read_table(ctx, path, &options)),
                        "x1=3 température=1;x1=7 température=4;");
    options.target = "\xef\xbb\xbftempérature";
    assert_string_equal(wn_output_feature(wn_read_table(ctx, path, &options), 0).column,
                        "température");
}

TEST(quotes_hold_separators_quotes_and_line_ends)
{
    assert_string_equal(read_text("\"a,\"\"b\"\"\",y\n\"x\r\ny\",1.5\n5\" nail,2\n\"x\ny\",3\n"),
                        "a,\"b\"=x\ny y=1.5;a,\"b\"=5\" nail y=2;a,\"b\"=x\ny y=3;");
}

TEST(a_header_is_found_or_declared)
{
    listen_with((wn_open_options){0});
    assert_string_equal(read_text("1,7\n5,3\n"), "column_0=1 column_1=7;column_0=5 column_1=3;");
    assert_note("seems to have no header, so line 1 is data");
    assert_string_equal(read_as("1,7\n5,3\n4,8\n", (wn_table_format){.header = WN_HEADER}),
                        "1=5 7=3;1=4 7=8;");
    assert_string_equal(read_text("a,a,\n1,2,5\n5,3,1\n"),
                        "a=1 a_1=2 column_2=5;a=5 a_1=3 column_2=1;");
    assert_string_equal(
        read_as("9:9\nx:y\n1:2\n3:5\n", (wn_table_format){.separator = ':', .skip_lines = 1}),
        "x=1 y=2;x=3 y=5;");
}

TEST(dates_are_seconds_since_1970)
{
    static const char *const pairs[] = {"2024-02-13,1\n2024-02-15", "13/02/2024,1\n15/02/2024",
                                        "2/13/24,1\n2/15/24", "13 Feb 2024,1\n15 Feb 2024",
                                        "2024-02-13T01:00:00+01:00,1\n2024-02-15 00:00"};
    for (size_t i = 0; i < COUNT(pairs); i++) {
        char text[100];
        snprintf(text, sizeof text, "day,y\n%s,2\n", pairs[i]);
        wn_feature day = wn_input_feature(wn_read_table(ctx, put_text("d", text), NULL), 0);
        assert_near(day.offset, 1707868800, 0);
        assert_near(day.scale, 86400, 0);
    }
}

TEST(digits_may_be_grouped_as_in_india)
{
    assert_string_equal(read_text("x,y\n\"1,23,456\",1\n\"12,34,567.5\",2\n"),
                        read_text("x,y\n123456,1\n1234567.5,2\n"));
}

TEST(what_is_ambiguous_names_its_place_and_its_option)
{
    const char *dates = "day,y\n01/02/2024,1\n03/02/2024,2\n", *marks = "x;y\n1,234;1\n2,500;2\n";
    read_text(dates);
    assert_error(WN_ERROR_FORMAT, "line 2, column 0 (day): \"01/02/2024\" may have the day or");
    wn_table_options day_first = {.format.dates = WN_DAY_FIRST};
    assert_near(wn_input_feature(wn_read_table(ctx, put_text("d", dates), &day_first), 0).scale,
                86400, 0);
    read_text(marks);
    assert_error(WN_ERROR_FORMAT,
                 "line 2, column 0 (x): \"1,234\" may have a decimal or a thousands");
    assert_string_equal(read_as(marks, (wn_table_format){.decimal = ','}),
                        "x=1.234 y=1;x=2.5 y=2;");
    assert_string_equal(read_as(marks, (wn_table_format){.decimal = '.'}),
                        "x=1234 y=1;x=2500 y=2;");
}

TEST(a_damaged_table_is_an_error_that_names_the_cause)
{
    static const char *const cases[][2] = {
        {"x,y\n1.5,2\n2,3\nabout 7,4\n4,5\n", "line 4, column 0 (x): \"about 7\" is not a number"},
        {"x,y\n1,2\n2,3\n3,4\n4,5\n5,6,7\n", "line 6 has 3 cells, and the table has 2"},
        {"x,y\n1,2\n2,3\n\"3,4\n4,5\n", "line 4, column 0: a quote is never closed"},
        {"x,y\n1,2\n1e300,3\n", "is too large for float32"},
        {"x,y\n1 kg,2\n2 kg,3\n3 g,4\n", "\"3 g\" is not a number like"},
        {"d,y\n2024-02-29,2\n2024-08-31,3\n2024-09-31,4\n", "\"2024-09-31\" is not a date"},
        {"x;y\n1.5;2\n2.5;3\n1,23,45;4\n", "\"1,23,45\" is not a number"},
        {"d,y\n2000-02-29,2\n2024-08-31,3\n1900-02-29,4\n", "\"1900-02-29\" is not a date"},
        {"d,y\n2024-01-01,2\n2024-01-02,3\n2024-01-03 10:75,4\n", "10:75\" is not a date"},
        {"d,y\n2024-01-01,2\n2024-01-02,3\n2024-01-03 10:15+,4\n", "15+\" is not a date"},

        {"x,y\n", "has no rows of data"},
        {"\n\n\n", "has no rows of data"},
        {"", "is empty"},
        {"y\n1\n2\n", "no column left for the inputs"},
        {"x,y\n1,a\n2,a\n", "is \"a\" in every row"},
        {"PK\3\4 a spreadsheet", ".xlsx"},
        {"<!DOCTYPE html><html>", "an HTML page"},
        {"{\"x\": 1, \"y\": 2}\n{\"x\": 3, \"y\": 4}\n", "is in JSON format"},
        {"[{\"x\":1,\"y\":2},{\"x\":3,\"y\":4}]", "is in JSON format"},
        {"[\r\n  {\r\n    \"x\": 1,\r\n    \"y\": 2\r\n  }\r\n]", "is in JSON format"},
        {"{\n  \"x\": [1, 3],\n  \"y\": [2, 4]\n}", "is in JSON format"},
        {"<?xml version=\"1.0\"?>\n<row x=\"1\"/>\n<row x=\"2\"/>\n", "is in XML format"},
        {"{\\rtf1\\ansi\n\\f0 x,y\\\n1,2\\\n3,4}", "is in rich text (RTF) format"},
        {"SQLite format 3", "it is an SQLite database"},
        {"PAR1\x15\x04", "it is a Parquet file"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        read_text(cases[i][0]);
        assert_error(WN_ERROR_FORMAT, cases[i][1]);
    }
    read_as("x,y\n1,\n,3\n", (wn_table_format){.missing = WN_DROP_MISSING});
    assert_error(WN_ERROR_FORMAT, "every row lacks a value");
    assert_null(wn_read_table(ctx, scratch_path("none.csv"), NULL));
    assert_error(WN_ERROR_FILE, "none.csv");
    assert_null(wn_read_table(ctx, NULL, NULL));
    assert_error(WN_ERROR_ARGUMENT, "NULL");
}

/* Several chunks, whose ends fall inside quoted line ends. */
static const char *put_long_table(int rows, const char *ending)
{
    char *text = test_memory(64 * (size_t)rows), *to = stpcpy(text, "x,kind,y\r\n");
    for (int i = 0; i < rows; i++)
        to += sprintf(to, "%d,\"kind\r\n%d\",%d.5\r\n", 3 * i, i / 40000, i % 1000);
    stpcpy(to, ending);
    return put_text("long.csv", text);
}

TEST(a_long_table_has_the_same_bits_on_any_number_of_threads)
{
    enum { ROWS = 200000 };
    const double *first = NULL;
    for (int threads = 1; threads <= 4; threads += 3) {
        listen_with((wn_open_options){.threads = threads});
        wn_dataset *data = wn_read_table(ctx, put_long_table(ROWS, ""), NULL);
        assert_int_equal(wn_rows(data), ROWS);
        assert_int_equal(wn_input_width(data), 6);
        const double *x = values_of(wn_inputs(data));
        wn_feature f = wn_input_feature(data, 0);
        for (int64_t i = 0; i < ROWS; i++) {
            assert_near(x[6 * i] * f.scale + f.offset, 3.0 * (double)i, 0.1);
            assert_near(x[6 * i + 1 + i / 40000], 1, 0);
        }
        first = first ? first : x;
        assert_memory_equal(first, x, sizeof *x * 6 * ROWS);
        wn_read_table(ctx, put_long_table(ROWS, "oops,a,1\r\n"), NULL);
        assert_error(WN_ERROR_FORMAT, "line 400002, column 0 (x)");
    }
}

TEST(any_bytes_give_rows_or_an_error)
{
    listen_with((wn_open_options){0});
    uint32_t state = 1;
    int read = 0, trials = on_gpu() ? 300 : 3000;
    for (int trial = 0; trial < trials; trial++) {
        char text[256];
        size_t size =
            (size_t)snprintf(text, sizeof text, "%s", forms[(size_t)trial % COUNT(forms)]);
        static const char noise[] = ",;\t \"\r\n.-e#\\\xff\xc3"
                                    "0a";
        for (int k = 0; k <= trial % 7; k++) {
            state = state * 1664525 + 1013904223;
            text[(state >> 8) % size] = noise[(state >> 24) % sizeof noise];
        }
        wn_dataset *data =
            wn_read_table(ctx, put_file("t", text, trial % 3 ? size : 1 + state % size), NULL);
        assert_int_equal(wn_error(ctx), data ? WN_OK : WN_ERROR_FORMAT);
        read += wn_rows(data) > 0;
        wn_clear_error(ctx);
        wn_free(data);
    }
    assert_in_range(read, trials / 10, trials - trials / 10);
}
