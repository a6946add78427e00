/* Trains a multilayer perceptron on a table or a folder of images. */
#include <math.h>
#include <sys/stat.h>

#include "support/table_flags.h"

static wn_model *new_model(wn_context *ctx, wn_shape hidden, const wn_dataset *data)
{
    wn_shape widths = WN_SHAPE(wn_input_width(data));
    for (int i = 0; i < hidden.rank; i++)
        widths.dims[widths.rank++] = hidden.dims[i];
    widths.dims[widths.rank++] = wn_output_width(data);
    return wn_mlp(ctx, widths, WN_RELU);
}

/* Small data sets get more passes, and large ones larger batches. */
static void choose_length(wn_fit_options *fit, double rows)
{
    fit->batch = fit->batch ? fit->batch : rows < 5000 ? 32 : rows < 500000 ? 128 : 512;
    fit->epochs = fit->epochs ? fit->epochs : (int64_t)fmax(10, fmin(60, 2e6 / rows));
}

static bool until_interrupted(const wn_epoch *epoch, void *user)
{
    (void)epoch, (void)user;
    return !cli_interrupted();
}

/* The root of the mean squared error over all targets, in the file's units. */
static double rmse_of(const wn_model *net, const wn_dataset *data)
{
    wn_tensor *errors = wn_sub(wn_predict(net, wn_inputs(data)), wn_targets(data));
    wn_tensor *squares = wn_mean(wn_mul(errors, errors), 0);
    double sum = 0;
    for (int64_t k = 0; k < wn_output_width(data); k++)
        sum += wn_item(wn_slice(squares, 0, k, k + 1)) * pow(wn_output_feature(data, k).scale, 2);
    return sqrt(sum / (double)wn_output_width(data));
}

static void report(cli *app, const wn_model *net, const wn_dataset *data)
{
    const wn_dataset *held = wn_validation(data);
    int64_t classes = wn_classes(data), rows = wn_rows(data) + wn_rows(held);
    double score = !held     ? NAN
                   : classes ? wn_evaluate(net, held, NULL).accuracy
                             : rmse_of(net, held);
    printf("%s%s from %lld rows, %lld features, ", wn_output_feature(data, 0).column,
           !classes && wn_output_width(data) > 1 ? " and others" : "", (long long)rows,
           (long long)wn_input_width(data));
    printf(classes ? "%lld classes\n" : "regression\n", (long long)classes);
    if (held)
        printf(classes ? "validation accuracy %.2f%% on %lld rows\n"
                       : "validation RMSE %.6g on %lld rows\n",
               classes ? 100 * score : score, (long long)wn_rows(held));
    cli_json_number(app, "rows", (double)rows);
    cli_json_number(app, "rows_dropped", (double)wn_rows_dropped(data));
    cli_json_number(app, "features", (double)wn_input_width(data));
    cli_json_number(app, "classes", (double)classes);
    cli_json_number(app, classes ? "validation_accuracy" : "validation_rmse", score);
}

int main(int argc, char **argv)
{
    cli_list source = {0};
    wn_table_options table = {0};
    format_flags format = {0};
    wn_shape hidden = WN_SHAPE(128, 128);
    wn_adamw_options adamw = {.lr = 0.003f, .weight_decay = 0.1f};
    int task = WN_FIND_TASK, side = 0, epochs = 0, batch = 0;
    float validation = 0.2f;
    const char *save = NULL, *checkpoint = NULL, *header = NULL, *prefix = "model";
    const flag flags[] = {
        flag_arguments("DATA", &source, 1, 1,
                       "a table, or a folder with a folder of images a class"),
        flag_string("--target", "A,B", &table.target,
                    "columns to predict, by name or from 0; else the last"),
        flag_string("--ignore", "A,B", &table.ignore, "columns to leave out"),
        flag_string("--text", "A,B", &table.text, "columns to read as categories"),
        flag_choice("--task", "auto|classification|regression", &task, "what the target is"),
        flag_int("--image-size", &side, 1, "resize images to this many pixels a side"),
        flag_float("--validation", &validation, 0, 0.99f, "the share of the rows to hold out"),
        flag_switch("--tail", &table.split.tail, "hold out the last rows, as for a time series"),
        flag_widths("--hidden", &hidden, "widths of the hidden layers"),
        flag_int("--epochs", &epochs, 1, "passes over the data (default 10 to 60, by its size)"),
        flag_int("--batch", &batch, 1, "rows a step (default 32 to 512, by its size)"),
        flag_float("--lr", &adamw.lr, 0, INFINITY, "AdamW's learning rate"),
        flag_float("--weight-decay", &adamw.weight_decay, 0, INFINITY, "AdamW's weight decay"),
        flag_output("--save", &save, "where the trained model goes"),
        flag_output("--checkpoint", &checkpoint, "keeps the run, and resumes it if it exists"),
        flag_output("--export-c", &header, "where the model goes as a C header"),
        flag_string("--prefix", "NAME", &prefix, "of the names in that header"),
        FORMAT_FLAGS(&format),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Trains a network on a table or on images.", flags,
                   COUNT(flags)))
        return app.status;
    const char *path = source.items[0];
    struct stat info;
    bool images = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    if (images &&
        (table.target || table.ignore || table.text || table.split.tail || task == WN_REGRESSION))
        cli_fail(&app, CLI_USAGE,
                 "%s is a folder; --target, --ignore, --text, --tail and --task are for tables",
                 path);
    else if (!images && side)
        cli_fail(&app, CLI_USAGE, "%s is no folder, and --image-size is for images", path);
    if (app.status)
        return cli_close(&app, NULL);

    wn_context *ctx = cli_open_for_files(&app);
    table.task = (wn_task)task;
    table.split.validation = validation;
    table.format = format_of(format);
    wn_image_options size = {.height = side, .width = side};
    wn_dataset *data = images ? wn_split(wn_read_images(ctx, path, &size), &table.split)
                              : wn_read_table(ctx, path, &table);
    wn_model *net = new_model(ctx, hidden, data);
    wn_fit_options fit = {.epochs = epochs,
                          .batch = batch,
                          .validation = wn_validation(data),
                          .schedule = WN_COSINE,
                          .checkpoint = checkpoint,
                          .checkpoint_seconds = 5,
                          .on_epoch = until_interrupted};
    choose_length(&fit, (double)wn_rows(data));
    if (header) /* a bad prefix fails now, and not after the training */
        wn_export_c(net, "/dev/null", &(wn_export_options){.prefix = prefix});
    cli_catch_interrupt();
    wn_fit(net, wn_adamw(wn_parameters(net), &adamw), data, &fit);
    if (save)
        wn_save(net, save);
    if (header)
        wn_export_c(net, header, &(wn_export_options){.prefix = prefix});
    if (!wn_error(ctx))
        report(&app, net, data);
    return cli_close(&app, ctx);
}
