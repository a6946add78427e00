/* Prints the profiler's rows, and the advice that follows from them. */
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>

#include "runtime/profile/profile.h"

enum { MANY = 20 }; /* times that something must happen to pass for a loop */

typedef struct {
    char text[24];
} amount;

static amount show_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1024 && unit < 3; unit++)
        value /= 1024;
    amount shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit > 0, value, units[unit]);
    return shown;
}

static bool on_device(const wni_row *row)
{
    return row->activity == WNI_KERNEL || row->activity == WNI_REPLAY;
}

/* Shares out a replay's whole time and count among its parts, as the timed ones divided theirs. */
static void share_out(wni_row *replay)
{
    double timed = 0;
    for (const wni_row *part = replay->parts; part; part = part->next)
        timed += part->seconds;
    replay->seconds += timed;
    for (wni_row *part = replay->parts; part; part = part->next) {
        part->seconds *= timed > 0 ? replay->seconds / timed : 0;
        part->count = part->count / replay->taken_apart * replay->count;
    }
}

static wni_row *longest_first(wni_row *rows)
{
    wni_row *sorted = NULL;
    while (rows) {
        wni_row *row = rows, **place = &sorted;
        rows = row->next;
        while (*place && (*place)->seconds >= row->seconds)
            place = &(*place)->next;
        row->next = *place;
        *place = row;
    }
    return sorted;
}

static void print_row(const wni_row *row, int indent)
{
    fprintf(stderr, "%*s%-*s %-26s %9" PRId64 " %10.3f %9.1f", indent, "", 24 - indent, row->call,
            row->name, row->count, 1e3 * row->seconds,
            1e6 * row->seconds / (double)wni_max(row->count, 1));
}

static void print_work(const wni_row *row, int indent, double busy)
{
    print_row(row, indent);
    fprintf(stderr, " %5.1f%%", busy > 0 ? 100 * row->seconds / busy : 0);
    if (row->blocks)
        fprintf(stderr, " %7" PRId64, row->blocks);
    fputc('\n', stderr);
}

static void print_tables(const wn_context *ctx, const wni_row *rows, double busy)
{
    const char *heading = "\n%-24s %-26s %9s %10s %9s %s\n";
    fprintf(stderr, heading, "On the device", "kernel", "count", "total ms", "each us",
            wni_on_gpu(ctx) ? " share  blocks" : " share");
    for (const wni_row *row = rows; row; row = row->next) {
        if (on_device(row))
            print_work(row, 2, busy);
        for (const wni_row *part = row->parts; part; part = part->next)
            print_work(part, 4, busy);
    }
    fprintf(stderr, heading, "Holding up the host", "", "count", "total ms", "each us",
            "         bytes");
    for (const wni_row *row = rows; row; row = row->next) {
        if (on_device(row))
            continue;
        print_row(row, 2);
        if (row->bytes)
            fprintf(stderr, " %14s", show_bytes(row->bytes).text);
        fputc('\n', stderr);
    }
    const wn_stats *s = &ctx->stats;
    fprintf(stderr,
            "\nCopied %s to the device and %s to the host. Waits: %" PRId64 ". Peak memory: %s.\n",
            show_bytes(s->uploaded_bytes).text, show_bytes(s->downloaded_bytes).text, s->waits,
            show_bytes(s->peak_bytes).text);
}

static double time_in_small_grid(const wni_row *row, int multiprocessors)
{
    bool small = row->blocks > 0 && row->blocks < multiprocessors && row->count >= MANY;
    return small ? row->seconds : 0;
}

static void print_advice(const wn_context *ctx, const wni_row *rows, double busy)
{
    int multiprocessors = ctx->device->machine.multiprocessors;
    double small = 0;
    for (const wni_row *row = rows; row; row = row->next) {
        if (row->round_trips >= MANY)
            fprintf(stderr,
                    "Advice: %s copies to the host on every step of a loop (%" PRId64 " times).\n"
                    "  Each copy makes a GPU finish its queue and then stand idle. Add the values "
                    "up in\n  a tensor, or read them less often.\n",
                    row->call, row->round_trips);
        small += time_in_small_grid(row, multiprocessors);
        for (const wni_row *part = row->parts; part; part = part->next)
            small += time_in_small_grid(part, multiprocessors);
    }
    if (small > busy / 2)
        fprintf(stderr,
                "Advice: %.0f%% of the device's time goes to grids too small to fill it, with "
                "fewer blocks\n  than its %d multiprocessors. Give each op more work, such as a "
                "larger batch.\n",
                100 * small / busy, multiprocessors);
}

void wni_profile_report(const wn_context *ctx, wni_row **rows, double seconds)
{
    double busy = 0;
    for (wni_row *row = *rows; row; row = row->next) {
        share_out(row);
        row->parts = longest_first(row->parts);
        busy += on_device(row) ? row->seconds : 0;
    }
    *rows = longest_first(*rows);

    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), before = uselocale(plain);
    flockfile(stderr);
    fprintf(stderr, "warpnet profile of %s (%s): open for %.3f ms, busy for %.3f ms\n",
            ctx->device->id, ctx->device->name, 1e3 * seconds, 1e3 * busy);
    print_tables(ctx, *rows, busy);
    print_advice(ctx, *rows, busy);
    funlockfile(stderr);
    uselocale(before);
    if (plain)
        freelocale(plain);
}
