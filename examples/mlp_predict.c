/* Prints a saved model's predictions for tables or images as CSV, a line for each row or image. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/table_flags.h"

/* A spreadsheet would run text such as =1+2 as a formula; an apostrophe keeps it text. */
static void print_text(const char *text, char after)
{
    char *end;
    strtod(text, &end);
    bool formula = *end && text[1] && strchr("=+-@\t\r", *text);
    bool quoted = formula || text[strcspn(text, ",;\"\t\r\n")];
    fputs(formula ? "\"'" : quoted ? "\"" : "", stdout);
    for (; *text; text++)
        printf(*text == '"' ? "\"\"" : "%c", *text);
    printf("%s%c", quoted ? "\"" : "", after);
}

static void print_header(const wn_model *net)
{
    if (wn_takes_images(net))
        printf("file,");
    for (int64_t k = 0; wn_output_feature(net, k).column; k++) {
        wn_feature output = wn_output_feature(net, k);
        print_text(output.column,
                   wn_output_feature(net, k + 1).column || output.category ? ',' : '\n');
        if (output.category) {
            printf("probability\n");
            break;
        }
    }
}

/* A row that lacked a value has no prediction, and gets empty cells. */
static void print_row(const wn_model *net, const float *values, int64_t count)
{
    int64_t best = 0;
    for (int64_t k = 0; k < count; k++)
        best = values[k] > values[best] ? k : best;
    const char *name = wn_output_feature(net, best).category;
    if (name)
        print_text(isnan(*values) ? "" : name, ',');
    for (int64_t k = name ? best : 0, last = name ? best : count - 1; k <= last; k++) {
        if (!isnan(values[k]))
            printf(name ? "%.4f" : "%.7g", values[k]);
        else if (count == 1)
            printf("\"\""); /* readers of CSV skip a blank line */
        putchar(k < last ? ',' : '\n');
    }
}

static int64_t print_rows(cli *app, const wn_model *net, const wn_tensor *answers, char **files)
{
    int64_t rows = wn_dim(answers, 0), width = wn_dim(answers, 1);
    float *values = calloc((size_t)(rows * width) + 1, sizeof *values);
    if (!values)
        cli_fail(app, CLI_FAILURE, "out of memory");
    else if (wn_get(answers, values, rows * width) == WN_OK)
        for (int64_t i = 0; i < rows; i++) {
            if (files)
                print_text(files[i], ',');
            print_row(net, values + i * width, width);
        }
    free(values);
    return rows;
}

int main(int argc, char **argv)
{
    cli_list paths = {0};
    format_flags format = {0};
    wn_predict_images_options image = {0};
    const flag flags[] = {
        flag_arguments("MODEL FILE...", &paths, 2, INT32_MAX,
                       "a saved model, and tables or images"),
        flag_switch("--invert", &image.invert, "swap dark and light in the images"),
        FORMAT_FLAGS(&format),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Predicts with a saved model, as CSV.", flags, COUNT(flags)))
        return app.status;

    wn_context *ctx = cli_open_for_files(&app);
    wn_model *net = wn_load(ctx, paths.items[0]);
    wn_table_format table = format_of(format);
    bool images = wn_takes_images(net);
    int64_t rows = 0;
    for (int i = 1; i < paths.count; i = images ? paths.count : i + 1) {
        wn_tensor *answers = images ? wn_predict_images(net, (const char *const *)paths.items + 1,
                                                        paths.count - 1, &image)
                                    : wn_predict_table(net, paths.items[i], &table);
        if (i == 1)
            print_header(net);
        rows += print_rows(&app, net, answers, images ? paths.items + 1 : NULL);
        wn_free(answers);
    }
    cli_json_number(&app, "rows", (double)rows);
    return cli_close(&app, ctx);
}
