/* What wn_fit writes to stderr: a line an epoch, and on a terminal a bar for the whole run. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "train/run.h"

enum { BAR = 40 };

wni_progress wni_progress_start(const wni_run *run)
{
    bool shown = !run->options.quiet && !run->ctx->status && !run->ctx->muted;
    if (shown)
        fprintf(stderr, "training on %s (%s), %s\n", wn_device(run->ctx), wn_device_name(run->ctx),
                wn_engine_name(run->running.engine->kind));
    return (wni_progress){run, shown, shown && isatty(STDERR_FILENO), 0};
}

void wni_progress_step(wni_progress *progress)
{
    if (!progress->on_terminal || wni_seconds() - progress->drawn_at < 0.1)
        return;
    progress->drawn_at = wni_seconds();
    const wni_run *run = progress->run;
    double done = (double)run->step / (double)(run->options.epochs * wni_epoch_steps(&run->order));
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

/* The scores are those of classes, or of outputs that estimate the targets themselves. */
static bool has_scores(const wni_run *run)
{
    wn_loss_kind kind = run->options.loss.kind;
    if (kind == WN_CROSS_ENTROPY)
        return run->model->outputs > 1;
    return kind != WN_BINARY_CROSS_ENTROPY &&
           run->model->outputs == wn_output_width(run->options.validation);
}

static void print_scores(wn_scores s)
{
    if (!isnan(s.rmse))
        fprintf(stderr, "  RMSE %#.5g  MAE %#.5g  R^2 %.4f", s.rmse, s.mae, s.r2);
    else if (!isnan(s.auc))
        fprintf(stderr, "  AUC %.4f  F1 %.4f  recall %.4f", s.auc, s.f1, s.recall);
}

void wni_progress_epoch(wni_progress *progress, const wn_epoch *epoch)
{
    if (!progress->shown)
        return;
    wni_progress_clear(progress);
    progress->drawn_at = 0;
    const wni_run *run = progress->run;
    const wn_fit_options *o = &run->options;
    int digits = snprintf(NULL, 0, "%" PRId64, o->epochs);
    fprintf(stderr, "epoch %*" PRId64 "/%" PRId64, digits, epoch->number, o->epochs);
    print_metrics("", epoch->training);
    print_metrics("validation ", epoch->validation);
    if (o->show_scores && o->validation && has_scores(run))
        print_scores(wn_score(run->model, o->validation));
    fprintf(stderr, "  %.1f us/step\n", 1e6 * epoch->seconds / (double)epoch->steps);
}
