/* An example's run: its context, its failures, Ctrl-C, and its line of JSON. */
#define _XOPEN_SOURCE 700 /* NOLINT(bugprone-reserved-identifier): for SA_RESTART */
#include <errno.h>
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
    wn_context *ctx = wn_open_mpi(MPI_COMM_WORLD, &app->options);
    cli_json_number(app, "ranks", wn_rank_count(ctx));
    cli_json_string(app, "transport", wn_transport(ctx));
    app->follows = wn_rank(ctx) > 0;
    if (app->follows && freopen("/dev/null", "w", stdout))
        return ctx;
#else
    wn_context *ctx = wn_open(&app->options);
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

/* ---- Ctrl-C ---- */

static volatile sig_atomic_t interrupted;

/* Tools such as timeout send one request twice, so a second counts only after a pause. */
static void note_interrupt(int number)
{
    static struct timespec first;
    static const char message[] = "\nstopping soon; Ctrl-C again ends at once, without saving\n";
    int before = errno;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!interrupted) {
        first = now;
        interrupted = 1;
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
    } else if ((now.tv_sec - first.tv_sec) * 1000 + (now.tv_nsec - first.tv_nsec) / 1000000 > 200) {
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

/* The length of the valid UTF-8 character at `c`, or 0. */
static int character_length(const unsigned char *c)
{
    int length = *c < 0x80 ? 1 : *c < 0xc2 ? 0 : *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : *c < 0xf5 ? 4 : 0;
    int low = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80;
    int high = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (c[i] < low || c[i] > high)
            return 0;
    return length;
}

static void write_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        int length = character_length(c);
        if (*c == '"' || *c == '\\')
            fprintf(out, "\\%c", *c);
        else if (*c < ' ' || !length)
            fprintf(out, "\\u%04x", length ? *c : 0xfffdU);
        else
            fwrite(c, 1, (size_t)length, out);
        c += length ? length : 1;
    }
    fputc('"', out);
}

/* Writes what comes before a member's value. False if there is nowhere to write. */
static bool begin_member(cli *app, const char *key)
{
    if (app->json && !app->members && !(app->members = open_memstream(&app->text, &app->size)))
        cli_fail(app, CLI_FAILURE, "out of memory");
    if (!app->members)
        return false;
    fputs(app->comma ? ", " : "", app->members);
    app->comma = true;
    if (key) {
        write_string(app->members, key);
        fputs(": ", app->members);
    }
    return true;
}

void cli_json_number(cli *app, const char *key, double value)
{
    if (begin_member(app, key))
        fprintf(app->members, isfinite(value) ? "%.15g" : "null", value);
}

void cli_json_string(cli *app, const char *key, const char *value)
{
    if (!value)
        cli_json_number(app, key, NAN);
    else if (begin_member(app, key))
        write_string(app->members, value);
}

void cli_json_bool(cli *app, const char *key, bool value)
{
    if (begin_member(app, key))
        fputs(value ? "true" : "false", app->members);
}

static void begin_nested(cli *app, const char *key, const char *brackets)
{
    if (app->depth == COUNT(app->closers)) {
        cli_fail(app, CLI_FAILURE, "the JSON is nested too deeply");
    } else if (begin_member(app, key)) {
        fputc(brackets[0], app->members);
        app->closers[app->depth++] = brackets[1];
        app->comma = false;
    }
}

void cli_json_begin_object(cli *app, const char *key)
{
    begin_nested(app, key, "{}");
}

void cli_json_begin_array(cli *app, const char *key)
{
    begin_nested(app, key, "[]");
}

void cli_json_end(cli *app)
{
    if (app->depth)
        fputc(app->closers[--app->depth], app->members);
    app->comma = true;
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
    if (app->members)
        fclose(app->members);
    if (app->json && app->status) {
        printf("{\"error\": ");
        write_string(stdout, app->error);
        printf("}\n");
    } else if (app->json) {
        printf("{%s}\n", app->text ? app->text : "");
    }
    free(app->text);
    if (fflush(stdout) != 0 || ferror(stdout))
        cli_fail(app, CLI_FAILURE, "cannot write the output");
    return app->status;
}
