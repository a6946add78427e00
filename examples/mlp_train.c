/* Trains a network on a table or a folder of images, or searches for a good one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/scores.h"
#include "support/table_flags.h"

/* What the flags say, and what has been read. */
typedef struct {
    cli app;
    const char *path, *test, *save, *checkpoint, *header, *onnx, *prefix;
    wn_table_options table;
    wn_image_options image;
    wn_shape hidden, conv;
    wn_adamw_options adamw;
    int epochs, batch, folds, settings;
    bool images, balance, search;
    const wn_dataset *all_images;
} job;

static const job defaults = {
    .prefix = "model", .hidden = {2, {128, 128}}, .adamw = {.lr = 0.003f, .weight_decay = 0.1f}};

static wn_model *new_model(const job *j, const wn_dataset *data)
{
    wn_shape row = WN_SHAPE(wn_input_width(data));
    if (j->conv.rank) {
        wn_shape all = wn_shape_of(wn_inputs(j->all_images));
        row = WN_SHAPE(all.dims[1], all.dims[2], all.dims[3]);
    }
    wn_model *net = wn_sequential_shaped(j->app.ctx, row);
    for (int i = 0; i < j->conv.rank; i++) {
        wn_append_conv2d(net, j->conv.dims[i], 5, NULL);
        wn_append_activation(net, WN_RELU);
        wn_append_max_pool(net, 2, NULL);
    }
    if (j->conv.rank)
        wn_append_flatten(net);
    for (int i = 0; i < j->hidden.rank; i++) {
        wn_append_dense(net, j->hidden.dims[i]);
        wn_append_activation(net, WN_RELU);
    }
    wn_append_dense(net, wn_output_width(data));
    return net;
}

static bool uninterrupted(void *user)
{
    (void)user;
    return !cli_interrupted();
}

static bool after_epoch(const wn_epoch *epoch, void *user)
{
    (void)epoch;
    return uninterrupted(user);
}

/* Small data sets get more passes, and large ones larger batches. */
static wn_fit_options options_for(const job *j, const wn_dataset *data)
{
    double rows = (double)wn_rows(data);
    return (wn_fit_options){.epochs =
                                j->epochs ? j->epochs : (int64_t)fmax(10, fmin(60, 2e6 / rows)),
                            .batch = j->batch        ? j->batch
                                     : rows < 5000   ? 32
                                     : rows < 500000 ? 128
                                                     : 512,
                            .validation = wn_validation(data),
                            .schedule = WN_COSINE,
                            .on_epoch = after_epoch,
                            .keep_best = wn_validation(data) != NULL};
}

static void describe(job *j, const wn_dataset *data)
{
    long long classes = wn_classes(data), rows = wn_rows(data) + wn_rows(wn_validation(data));
    const char *target = wn_output_feature(data, 0).column;
    cli_print_text(target, strlen(target), "");
    printf("%s from %lld rows, %lld features, ",
           !classes && wn_output_width(data) > 1 ? " and others" : "", rows,
           (long long)wn_input_width(data));
    printf(classes ? "%lld classes" : "regression", classes);
    if (classes == 2) {
        const char *positive = wn_output_feature(data, 1).category;
        printf("; the positive one is ");
        cli_print_text(positive, strlen(positive), "");
    }
    putchar('\n');
    cli_json_number(&j->app, "rows", (double)rows);
    cli_json_number(&j->app, "rows_dropped", (double)wn_rows_dropped(data));
    cli_json_number(&j->app, "features", (double)wn_input_width(data));
    cli_json_number(&j->app, "classes", (double)classes);
}

static void save(const job *j, const wn_model *net)
{
    if (j->save)
        wn_save(net, j->save);
    if (j->header)
        wn_export_c(net, j->header, &(wn_export_options){.prefix = j->prefix});
    if (j->onnx)
        wn_export_onnx(net, j->onnx, NULL);
}

static wn_model *train(job *j, const wn_dataset *data)
{
    wn_model *net = new_model(j, data);
    wn_fit_options options = options_for(j, data);
    options.loss.class_weights = j->balance ? wn_balanced_weights(data) : NULL;
    options.checkpoint = j->checkpoint;
    options.checkpoint_seconds = 5;
    options.show_scores = options.validation != NULL;
    wn_fit_result run = wn_fit(net, wn_adamw(wn_parameters(net), &j->adamw), data, &options);
    save(j, net);
    if (wn_error(j->app.ctx))
        return NULL;
    describe(j, data);
    if (run.best_epoch)
        printf("kept epoch %lld of %lld, which had the lowest validation loss\n",
               (long long)run.best_epoch, (long long)run.last.number);
    cli_json_number(&j->app, "best_epoch", run.best_epoch ? (double)run.best_epoch : NAN);
    return net;
}

static wn_model *search(job *j, const wn_dataset *data)
{
    wn_search_result found =
        wn_search(data, &(wn_search_options){j->folds, j->settings, j->epochs,
                                             j->balance ? wn_balanced_weights(data) : NULL,
                                             .go_on = uninterrupted});
    save(j, found.model);
    if (wn_error(j->app.ctx))
        return NULL;
    describe(j, data);
    printf("an ensemble of %d networks, from the best of %d settings\n", found.networks,
           found.settings);
    report_scores(&j->app, "cross-validated", "cv", wn_classes(data), &found.cross_validated, 1);
    printf("  these rows were also used for choosing, so new ones may score a little worse\n");
    cli_json_bool(&j->app, "cv_used_for_choosing", true);
    cli_json_number(&j->app, "settings", found.settings);
    cli_json_number(&j->app, "networks", found.networks);
    return found.model;
}

/* A table is read again for each fold, so that the fold's training rows alone set its scaling. The
 * best epoch is chosen on a share of those too, so the rows that are scored had no say. */
static wn_scores score_fold(const job *j, int fold)
{
    wn_table_options table = j->table;
    table.split = (wn_split_options){0}, table.folds = j->folds, table.fold = fold;
    wn_fold_options folds = {.folds = j->folds, .seed = j->app.options.seed, .stratified = true};
    const wn_dataset *data = j->images ? wn_fold(j->all_images, fold, &folds)
                                       : wn_read_table(j->app.ctx, j->path, &table);
    wn_dataset *inner =
        wn_split(wn_dataset_from(wn_inputs(data), wn_targets(data)), &j->table.split);
    wn_model *net = new_model(j, data);
    wn_fit_options options = options_for(j, inner);
    options.loss.class_weights = j->balance ? wn_balanced_weights(data) : NULL;
    options.quiet = true;
    wn_fit(net, wn_adamw(wn_parameters(net), &j->adamw), inner, &options);
    return wn_score(net, wn_validation(data));
}

static void cross_validate(job *j, bool classes)
{
    wn_context *ctx = j->app.ctx;
    wn_scores *scores = calloc((size_t)j->folds, sizeof *scores);
    if (!scores)
        cli_fail(&j->app, CLI_FAILURE, "out of memory");
    j->app.hushed = true; /* the table's notes have been given */
    for (int k = 0; scores && k < j->folds && !wn_error(ctx) && !cli_interrupted(); k++) {
        fprintf(stderr, "fold %d/%d\n", k + 1, j->folds);
        wn_scope_begin(ctx);
        scores[k] = score_fold(j, k);
        wn_scope_end(ctx);
    }
    if (scores && !wn_error(ctx) && !cli_interrupted()) {
        report_scores(&j->app, "cross-validated", "cv", classes, scores, j->folds);
        printf("  mean and deviation of %d folds, whose rows were not used for choosing\n",
               j->folds);
        cli_json_bool(&j->app, "cv_used_for_choosing", false);
        cli_json_number(&j->app, "folds", j->folds);
    }
    free(scores);
}

static void run(job *j)
{
    wn_context *ctx = cli_open_for_files(&j->app);
    j->all_images = j->images ? wn_read_images(ctx, j->path, &j->image) : NULL;
    const wn_dataset *data = j->images ? wn_split(j->all_images, &j->table.split)
                                       : wn_read_table(ctx, j->path, &j->table);
    const wn_dataset *test =
        !j->test    ? NULL
        : j->images ? wn_read_images(ctx, j->test, &(wn_image_options){.like = data})
                    : wn_read_table(ctx, j->test,
                                    &(wn_table_options){.like = data, .format = j->table.format});
    bool classes = wn_classes(data);
    /* What can fail should do so now, and not after the training. */
    if (j->header)
        wn_export_c(wn_sequential(ctx, 1), "/dev/null", &(wn_export_options){.prefix = j->prefix});
    if (data && j->balance && !classes)
        cli_fail(&j->app, CLI_USAGE, "the target holds numbers, and --balance is for classes");
    else if (data && j->folds > wn_rows(data))
        cli_fail(&j->app, CLI_USAGE, "--folds %d needs as many rows to train on", j->folds);
    if (j->app.status || wn_error(ctx))
        return;

    cli_catch_interrupt();
    wn_model *net = j->search ? search(j, data) : train(j, data);
    const wn_dataset *held = wn_validation(data);
    wn_scores scores[] = {wn_score(held ? net : NULL, held), wn_score(test ? net : NULL, test)};
    if (wn_error(ctx))
        return;
    report_scores(&j->app, "validation", "validation", classes, &scores[0], held != NULL);
    if (test)
        report_scores(&j->app, "test", "test", classes, &scores[1], 1);
    if (j->folds && !j->search)
        cross_validate(j, classes);
}

static void check_usage(job *j, bool regular_file)
{
    const wn_table_options *t = &j->table;
    bool chosen = j->batch || j->conv.rank || j->checkpoint || j->adamw.lr != defaults.adamw.lr ||
                  j->adamw.weight_decay != defaults.adamw.weight_decay || j->hidden.rank != 2 ||
                  memcmp(j->hidden.dims, defaults.hidden.dims, sizeof j->hidden.dims) != 0;
    if (j->images &&
        (t->target || t->ignore || t->text || t->split.tail || t->task == WN_REGRESSION))
        cli_fail(&j->app, CLI_USAGE,
                 "%s is a folder; --target, --ignore, --text, --tail and --task are for tables",
                 j->path);
    else if (!j->images && (j->image.width || j->conv.rank))
        cli_fail(&j->app, CLI_USAGE, "%s is no folder, and %s is for images", j->path,
                 j->conv.rank ? "--conv" : "--image-size");
    else if (j->search && chosen)
        cli_fail(&j->app, CLI_USAGE,
                 "--search chooses the networks, and takes no --hidden, --conv, --batch, --lr, "
                 "--weight-decay or --checkpoint");
    else if (j->settings && !j->search)
        cli_fail(&j->app, CLI_USAGE, "--settings is for --search");
    else if (j->folds && !j->search && t->split.tail)
        cli_fail(&j->app, CLI_USAGE,
                 "--folds mixes the rows, and --tail keeps their order; give one");
    else if (j->folds && !j->search && !j->images && !regular_file)
        cli_fail(&j->app, CLI_USAGE, "--folds reads the table once a fold, and %s is a pipe",
                 j->path);
}

int main(int argc, char **argv)
{
    job j = defaults;
    cli_list source = {0};
    format_flags format = {0};
    int task = WN_FIND_TASK;
    float validation = -1;
    const flag flags[] = {
        flag_arguments("DATA", &source, 1, 1,
                       "a table, or a folder with a folder of images a class"),
        flag_string("--target", "A,B", &j.table.target,
                    "columns to predict, by name or from 0; else the last"),
        flag_string("--ignore", "A,B", &j.table.ignore, "columns to leave out"),
        flag_string("--text", "A,B", &j.table.text, "columns to read as categories"),
        flag_choice("--task", "auto|classification|regression", &task, "what the target is"),
        flag_int("--image-size", &j.image.width, 1, "resize images to this many pixels a side"),
        flag_switch("--search", &j.search, "fill gaps, try many settings, and join the best"),
        flag_int("--settings", &j.settings, 1,
                 "how many it tries (default 6 to 48, by their cost)"),
        flag_float("--validation", &validation, 0, 0.99f,
                   "the share of the rows to hold out (default 0.2; with --search 0)"),
        flag_switch("--tail", &j.table.split.tail, "hold out the last rows, as for a time series"),
        flag_input("--test", &j.test, "another table or folder to score the model on"),
        flag_int("--folds", &j.folds, 2, "also cross-validate, with this many stratified folds"),
        flag_switch("--balance", &j.balance, "give rare classes as much weight as common ones"),
        flag_widths("--conv", &j.conv, "filters of 5x5 convolutions, each with 2x2 pooling"),
        flag_widths("--hidden", &j.hidden, "widths of the hidden layers"),
        flag_int("--epochs", &j.epochs, 1, "passes over the data (default 10 to 60, by its size)"),
        flag_int("--batch", &j.batch, 1, "rows a step (default 32 to 512, by its size)"),
        flag_float("--lr", &j.adamw.lr, 0, INFINITY, "AdamW's learning rate"),
        flag_float("--weight-decay", &j.adamw.weight_decay, 0, INFINITY, "AdamW's weight decay"),
        flag_output("--save", &j.save, "where the trained model goes"),
        flag_output("--checkpoint", &j.checkpoint, "keeps the run, and resumes it if it exists"),
        flag_output("--export-c", &j.header, "where the model goes as a C header"),
        flag_string("--prefix", "NAME", &j.prefix, "of the names in that header"),
        flag_output("--export-onnx", &j.onnx, "where the model goes as ONNX"),
        FORMAT_FLAGS(&format),
    };
    if (!cli_parse(&j.app, argc, argv, "Trains a network on a table or on images.", flags,
                   COUNT(flags)))
        return j.app.status;
    j.path = source.items[0];
    struct stat info;
    bool found = stat(j.path, &info) == 0;
    j.images = found && S_ISDIR(info.st_mode);
    j.image.height = j.image.width;
    j.table.task = (wn_task)task;
    j.table.split.validation = validation >= 0                   ? validation
                               : j.search && !j.table.split.tail ? 0
                                                                 : 0.2f;
    format.missing = j.search && !format.missing ? WN_FILL_MISSING : format.missing;
    j.table.format = format_of(format);
    check_usage(&j, !found || S_ISREG(info.st_mode));
    if (!j.app.status)
        run(&j);
    return cli_close(&j.app, j.app.ctx);
}
