/* The tables, on the screen and in the JSON line. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "../tour.h"

#define ROW "  %-33s %9s %9s %14s %8s %14s %9s  %s\n"

__attribute__((format(printf, 1, 2))) static label show(const char *format, ...)
{
    label shown;
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(shown.text, sizeof shown.text, format, values);
    va_end(values);
    return shown;
}

label show_count(int64_t count)
{
    label shown = show("%" PRId64, count % 1000);
    for (int digits = 3; (count /= 1000) > 0; digits += 4)
        shown = show("%" PRId64 ",%.*s%s", count % 1000, digits - (int)strlen(shown.text), "00",
                     shown.text);
    return shown;
}

/* Three digits, or all those before the point. */
static label show_number(double value, const char *unit)
{
    if (value >= 100)
        return show("%s%s", show_count(llround(value)).text, unit);
    return show("%.*f%s", value >= 10 ? 1 : value >= 0.1 ? 2 : 4, value, unit);
}

label show_time(double seconds)
{
    return seconds >= 1      ? show_number(seconds, " s ")
           : seconds >= 1e-3 ? show_number(1e3 * seconds, " ms")
           : seconds >= 1e-6 ? show_number(1e6 * seconds, " us")
                             : show_number(1e9 * seconds, " ns");
}

void table(tour *t, const char *title, ...)
{
    va_list values;
    va_start(values, title);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): as above */
    vsnprintf(t->title, sizeof t->title, title, values);
    va_end(values);
    t->baseline = 0;
    if (!stopped(t))
        printf("\n%s\n" ROW, t->title, "step", "time", "speed-up", "rate", "of limit",
               "blocks x size", "occupancy", "error");
}

static void begin_json_row(tour *t, const char *name)
{
    cli_json_begin_object(&t->app, NULL);
    cli_json_string(&t->app, "lesson", t->lesson);
    cli_json_string(&t->app, "table", t->title);
    cli_json_string(&t->app, "step", name);
}

void print_not_run(tour *t, const char *name, const char *why)
{
    if (stopped(t))
        return;
    printf("  %-33s not run: %s\n", name, why);
    begin_json_row(t, name);
    cli_json_string(&t->app, "not_run", why);
    cli_json_end(&t->app);
}

bool have_gpu_for(tour *t, const char *name)
{
    if (!t->gpu)
        print_not_run(t, name, t->no_gpu);
    return t->gpu != NULL;
}

void note_row(tour *t, const char *name, result r)
{
    if (stopped(t))
        return;
    begin_json_row(t, name);
    cli_json_number(&t->app, "seconds", r.seconds);
    cli_json_number(&t->app, "error", r.error);
    cli_json_end(&t->app);
    if (!r.right)
        cli_fail(&t->app, CLI_FAILURE,
                 "%s: the result of \"%s\" is wrong, with a relative error of %g", t->lesson, name,
                 r.error);
}

void print_row(tour *t, const char *name, result r)
{
    if (stopped(t))
        return;
    const problem *p = &t->problem;
    t->baseline = t->baseline ? t->baseline : r.seconds;
    double per_second = (p->flops ? p->flops : p->bytes) / r.seconds;
    label rate = {""}, share = {""}, grid = {""}, occupancy = {""};
    if (per_second)
        rate = show_number(per_second / 1e9, p->flops ? " GFLOP/s" : " GB/s");
    if (per_second && r.on_device) {
        double limit = p->flops ? t->gpu->flops_per_second : t->gpu->bytes_per_second;
        share = show("%.1f%%", 100 * per_second / limit);
    }
    if (r.grid.blocks) {
        grid = show("%s x %4d", show_count(r.grid.blocks).text, r.grid.threads);
        occupancy = show("%.1f%%", 100 * r.grid.occupancy);
    }
    label error = r.error ? show("%.1e%s", r.error, r.right ? "" : " WRONG") : show("none");
    printf(ROW, name, show_time(r.seconds).text, show_number(t->baseline / r.seconds, "x").text,
           rate.text, share.text, grid.text, occupancy.text, error.text);
    fflush(stdout);
    note_row(t, name, r);
}
