/* An example's run: its context, its failures, Ctrl-C, and its line of JSON. */
#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for SA_RESTART */
#include <errno.h>
#include <iconv.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"
#ifdef WITH_MPI
#include <warpnet/mpi.h>
#endif

wn_context *cli_open(cli *app)
{
#ifdef WITH_MPI
    wn_context *ctx = app->ctx = wn_open_mpi(MPI_COMM_WORLD, &app->options);
    cli_json_number(app, "ranks", wn_rank_count(ctx));
    cli_json_string(app, "transport", wn_transport(ctx));
    app->follows = wn_rank(ctx) > 0;
    if (app->follows && freopen("/dev/null", "w", stdout))
        return ctx;
#else
    wn_context *ctx = app->ctx = wn_open(&app->options);
#endif
    if (!wn_error(ctx) && *wn_device_note(ctx))
        fprintf(stderr, "%s: using the CPU: %s\n", app->program, wn_device_note(ctx));
    return ctx;
}

void cli_fail(cli *app, int status, const char *format, ...)
{
    if (app->status)
        return;
    app->status = status;
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(app->error, sizeof app->error, format, values);
    va_end(values);
    fprintf(stderr, "%s: %s\n", app->program, app->error);
    if (status == CLI_USAGE)
        fprintf(stderr, "Try %s --help.\n", app->program);
}

void cli_print_text(const char *text, size_t size, const char *but)
{
    for (const uint8_t *c = (const uint8_t *)text, *end = c + size; c < end; c++) {
        bool high = *c == 0xc2 && c + 1 < end && c[1] >> 5 == 4; /* U+0080 to U+009F */
        c += high;
        if (high || *c == 0x7f || (*c < ' ' && !strchr(but, *c)))
            printf("\\x%02x", *c);
        else
            putchar(*c);
    }
}

double cli_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* ---- Ctrl-C ---- */

static volatile sig_atomic_t interrupted;

/* Tools such as timeout send one request twice, so a second counts only after a pause. */
static void note_interrupt(int number)
{
    static double first;
    static const char message[] = "\nstopping soon; Ctrl-C again ends at once, without saving\n";
    int before = errno;
    if (!interrupted) {
        first = cli_seconds();
        interrupted = 1;
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
    } else if (cli_seconds() - first > 0.2) {
        signal(number, SIG_DFL);
        raise(number);
    }
    errno = before;
}

void cli_catch_interrupt(void)
{
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool cli_interrupted(void)
{
    return interrupted;
}

/* ---- JSON ---- */

/* JSON is UTF-8, and a file's name need not be: bytes that are not become U+FFFD. */
static json_t *string_of(const char *text)
{
    json_t *string = json_string(text);
    size_t left = strlen(text), room = 3 * left;
    char *mended = string ? NULL : calloc(room + 1, 1), *from = (char *)text, *to = mended;
    if (!mended)
        return string;
    iconv_t copy = iconv_open("UTF-8", "UTF-8");
    if ((intptr_t)copy != -1) {
        for (; iconv(copy, &from, &left, &to, &room) == (size_t)-1; from++, left--, room -= 3)
            to = stpcpy(to, "\xef\xbf\xbd");
        iconv_close(copy);
    }
    string = json_string(mended);
    free(mended);
    return string;
}

/* Takes the value over. Returns it, or NULL if it is not kept. */
static json_t *add_member(cli *app, const char *key, json_t *value)
{
    if (!app->json) {
        json_decref(value);
        return NULL;
    }
    if (!app->open[0])
        app->open[0] = json_object();
    json_t *parent = app->open[app->depth], *name = key ? string_of(key) : NULL;
    if (key ? json_object_set_new(parent, json_string_value(name), value)
            : json_array_append_new(parent, value)) {
        cli_fail(app, CLI_FAILURE, "out of memory");
        value = NULL;
    }
    json_decref(name);
    return value;
}

void cli_json_number(cli *app, const char *key, double value)
{
    bool whole = value == floor(value) && fabs(value) < 1e15;
    add_member(app, key,
               whole             ? json_integer((json_int_t)value)
               : isfinite(value) ? json_real(value)
                                 : json_null());
}

void cli_json_string(cli *app, const char *key, const char *value)
{
    add_member(app, key, value ? string_of(value) : json_null());
}

void cli_json_bool(cli *app, const char *key, bool value)
{
    add_member(app, key, json_boolean(value));
}

static void begin_nested(cli *app, const char *key, json_t *nested)
{
    nested = add_member(app, key, nested);
    if (app->depth + 1 == COUNT(app->open))
        cli_fail(app, CLI_FAILURE, "the JSON is nested too deeply");
    else
        app->open[++app->depth] = nested;
}

void cli_json_begin_object(cli *app, const char *key)
{
    begin_nested(app, key, json_object());
}

void cli_json_begin_array(cli *app, const char *key)
{
    begin_nested(app, key, json_array());
}

void cli_json_end(cli *app)
{
    app->depth -= app->depth > 0;
}

static void print_json(const cli *app)
{
    json_t *line = app->status    ? json_pack("{so}", "error", string_of(app->error))
                   : app->open[0] ? json_incref(app->open[0])
                                  : json_object();
    json_dumpf(line, stdout, JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(line);
}

int cli_close(cli *app, wn_context *ctx)
{
    if (ctx) {
        cli_json_string(app, "device", wn_device(ctx));
        if (interrupted)
            cli_json_bool(app, "interrupted", true);
        if (wn_wait(ctx) && !app->status) /* the context's handler has printed it */
            snprintf(app->error, sizeof app->error, "%s", wn_error_message(ctx));
        if (wn_close(ctx) && !app->status)
            app->status = CLI_FAILURE;
    }
    if (app->json)
        print_json(app);
    json_decref(app->open[0]);
    if (fflush(stdout) != 0 || ferror(stdout))
        cli_fail(app, CLI_FAILURE, "cannot write the output");
    return app->status;
}
