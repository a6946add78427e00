/* What wn_fit writes to stderr: a line an epoch, and on a terminal a bar for the whole run. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "train/metrics.h"
#include "train/run.h"

enum { BAR = 40 };

wni_progress wni_progress_start(const wni_run *run)
{
    bool shown = !run->options.quiet && !run->ctx->status && !run->ctx->muted;
    if (shown)
        fprintf(stderr, "training on %s (%s), %s\n", wn_device(run->ctx), wn_device_name(run->ctx),
                wn_engine_name(run->running.engine->kind));
    return (wni_progress){run,
                          shown,
                          shown && isatty(STDERR_FILENO),
                          run->options.epochs,
                          wni_epoch_steps(&run->order),
                          0};
}

void wni_progress_step(wni_progress *progress, int64_t step)
{
    if (!progress->on_terminal || wni_seconds() - progress->drawn_at < 0.1)
        return;
    progress->drawn_at = wni_seconds();
    double done = (double)step / (double)(progress->epochs * progress->epoch_steps);
    char bar[BAR + 1] = {0};
    for (int i = 0; i < BAR; i++)
        bar[i] = i < done * BAR ? '#' : '.';
    fprintf(stderr, "\r[%s] %3.0f%%", bar, 100 * done);
}

void wni_progress_clear(const wni_progress *progress)
{
    if (progress->on_terminal)
        fputs("\r\033[K", stderr);
}

static void print_metrics(const char *name, wn_metrics metrics)
{
    if (!isnan(metrics.loss))
        fprintf(stderr, "  %sloss %#.4g", name, metrics.loss);
    if (!isnan(metrics.accuracy))
        fprintf(stderr, "  accuracy %.2f%%", 100 * metrics.accuracy);
}

void wni_progress_epoch(wni_progress *progress, const wn_epoch *epoch)
{
    if (!progress->shown)
        return;
    wni_progress_clear(progress);
    progress->drawn_at = 0;
    int digits = snprintf(NULL, 0, "%" PRId64, progress->epochs);
    fprintf(stderr, "epoch %*" PRId64 "/%" PRId64, digits, epoch->number, progress->epochs);
    print_metrics("", epoch->training);
    print_metrics("validation ", epoch->validation);
    const wni_run *run = progress->run;
    if (run->options.show_scores && run->options.validation)
        wni_print_scores(run->model, run->options.validation);
    fprintf(stderr, "  %.1f us/step\n", 1e6 * epoch->seconds / (double)epoch->steps);
}
