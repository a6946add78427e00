/* The command line that all examples share: --device, --seed, --precision, --threads, --json,
 * --help and a table of their own flags, and an exit status of 0, 1 for a failure or 2 for wrong
 * usage.
 *
 *     int epochs = 10;
 *     const flag flags[] = {flag_int("--epochs", &epochs, 0, "passes over the data")};
 *     cli app;
 *     if (!cli_parse(&app, argc, argv, "Trains a network.", flags, COUNT(flags)))
 *         return app.status;
 *     wn_context *ctx = cli_open(&app);
 *     ...
 *     cli_json_number(&app, "loss", loss);
 *     return cli_close(&app, ctx);
 */
#ifndef EXAMPLES_CLI_H
#define EXAMPLES_CLI_H

#include <stdio.h>
#include <warpnet.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { CLI_FAILURE = 1, CLI_USAGE = 2 };

/* ---- Flags. What a variable holds before cli_parse is its default, which --help shows. ---- */

typedef struct {
    enum flag_kind {
        FLAG_SWITCH,
        FLAG_INT,
        FLAG_SEED,
        FLAG_FLOAT,
        FLAG_STRING,
        FLAG_INPUT,
        FLAG_OUTPUT,
        FLAG_CHOICE,
        FLAG_WIDTHS,
        FLAG_ARGUMENTS
    } kind;
    const char *name, *form, *help; /* "--save", "FILE", "where the model goes" */
    void *value;
    double least, most;
} flag;

typedef struct {
    int count;
    char **items;
} cli_list;

flag flag_switch(const char *name, bool *value, const char *help);
flag flag_int(const char *name, int *value, int least, const char *help);
/* Takes a finite number from `least` to `most`, which may be INFINITY. */
flag flag_float(const char *name, float *value, float least, float most, const char *help);
flag flag_string(const char *name, const char *form, const char **value, const char *help);
/* A file that the program reads, and so must not write. */
flag flag_input(const char *name, const char **value, const char *help);
/* A file that the program writes. cli_parse fails if it cannot be written, or if it is also another
 * such file or one of the arguments, so that no run is lost at its end and no data overwritten. */
flag flag_output(const char *name, const char **value, const char *help);
/* `choices` is like "cosine|constant", and the value is the place in it, from 0. */
flag flag_choice(const char *name, const char *choices, int *value, const char *help);
/* Takes "512,256", or "none". Two of the shape's places stay free, for the inputs and outputs. */
flag flag_widths(const char *name, wn_shape *value, const char *help);
/* From `least` to `most` words that are no flags; `form` is like "MODEL FILE...". At most one. */
flag flag_arguments(const char *form, cli_list *value, int least, int most, const char *help);

/* ---- The run ---- */

typedef struct {
    const char *program;
    wn_open_options options; /* the device, the seed, the precision and the threads */
    wn_context *ctx;         /* from cli_open */
    bool json;
    bool hushed;  /* the notes of cli_open_for_files are not printed */
    bool follows; /* under MPI, on every rank but the one that prints and writes files */
    int status;
    char error[1024];
    struct json_t *open[16]; /* Jansson's: the line's object, then those begun inside it */
    int depth;
} cli;

/* False if the program should now return app->status: after --help, or after wrong usage. */
bool cli_parse(cli *app, int argc, char **argv, const char *about, const flag *flags, int count);
/* Opens the chosen device, and says why if "auto" fell back to the CPU. */
wn_context *cli_open(cli *app);
/* Reports the example's own failure, with CLI_FAILURE or CLI_USAGE. cli_close must follow. */
__attribute__((format(printf, 3, 4))) void cli_fail(cli *app, int status, const char *format, ...);
/* Closes the context, which may be NULL, prints the JSON line if --json was given, and returns the
 * exit status. The line holds "device" and the members below; after a failure, only "error". */
int cli_close(cli *app, wn_context *ctx);

/* Prints a user's text to stdout, with control characters as \x1b and so on, except those in `but`.
 * A terminal would obey them. */
void cli_print_text(const char *text, size_t size, const char *but);

/* A monotonic clock. */
double cli_seconds(void);

/* After the first call, Ctrl-C or SIGTERM only makes cli_interrupted true, so that the program can
 * save its work. A second Ctrl-C ends it. The JSON line then has "interrupted". */
void cli_catch_interrupt(void);
bool cli_interrupted(void);

/* ---- Members of the JSON line. Inside an array, `key` is NULL. ---- */

void cli_json_number(cli *app, const char *key, double value);      /* null unless it is finite */
void cli_json_string(cli *app, const char *key, const char *value); /* null for NULL */
void cli_json_bool(cli *app, const char *key, bool value);
void cli_json_begin_object(cli *app, const char *key);
void cli_json_begin_array(cli *app, const char *key);
void cli_json_end(cli *app);

#ifdef __cplusplus
}
#endif

#endif
