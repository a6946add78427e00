/* One call of wn_fit: what its parts share. */
#ifndef WNI_RUN_H
#define WNI_RUN_H

#include "nn/loss.h"
#include "nn/model.h"
#include "ops/random/order.h"
#include "optim/optimizer.h"
#include "runtime/ranks.h"
#include "train/dataset.h"

typedef struct {
    struct json_t *settings; /* NULL if the run has no checkpoint */
    int64_t step;            /* that the file holds */
    double time;             /* of the latest write */
} wni_checkpoint;

/* For early stopping: the whole epoch with the lowest validation loss so far. */
typedef struct {
    wn_model *model; /* NULL if the run has no patience */
    int64_t epoch;   /* 0 before the first */
    double loss;
} wni_best;

typedef struct wni_fused wni_fused;

typedef struct {
    wn_context *ctx;
    wn_model *model;
    wn_optimizer *optimizer;
    const wn_dataset *data;
    const wn_tensor *originals; /* if `data` is a distorted copy, the inputs that it comes from */
    wn_fit_options options;     /* with the defaults filled in */

    /* With the optimizer and the context's random counter, these four are the run's position. */
    wni_order order;
    int64_t step;     /* how many are queued or done */
    wni_block *tally; /* a wni_tally of the epoch so far */
    wni_best best;
    wni_checkpoint checkpoint;

    wn_engine engine;
    const char *why_not_fused;
    wni_fused *fused;
    wn_recording *one_step, *many_steps, *short_step;
} wni_run;

/* ---- batch.c ---- */

/* Gathers the batch, of this many rows, of the step that the optimizer has reached. */
void wni_gather_batch(const wni_run *run, int64_t rows, wn_tensor **inputs, wn_tensor **targets);
/* Queues a check of all labels, so that an error names its row before any step is made. */
void wni_check_labels(const wn_dataset *data, int64_t classes);

/* A running CRC-32 of tensors, which may be NULL. It waits. */
uint64_t wni_checksum(uint64_t sum, const wn_tensor *t);

/* ---- checkpoint.c. These do nothing for a run without one. ---- */

/* If the file exists, puts the model, the optimizer, the position and `last` back as they were. */
void wni_checkpoint_open(wni_run *run, wn_epoch *last);
/* Writes the file if it is behind the run, and if that is due or the run is at its end. */
void wni_checkpoint_write(wni_run *run, const wn_epoch *last, bool at_end);
void wni_checkpoint_close(wni_run *run);

/* ---- engines.c ---- */

/* Chooses the engine, and makes what it needs in the open scope. It is called again if a
 * callback freezes or thaws a parameter. */
void wni_start_engine(wni_run *run);
/* Queues steps, all of the present epoch. */
void wni_queue_steps(wni_run *run, int64_t steps);

/* ---- evaluate.c ---- */

/* Checks that a model fits a data set, and settles the loss's options. */
bool wni_settle_task(const wn_model *model, const wn_dataset *data, wn_loss_options *loss);
/* Waits for a tally of this many rows. */
wn_metrics wni_read_tally(wni_block *tally, wn_loss_kind kind, int64_t rows);

/* ---- share.c, for a context that is one of several ranks ---- */

/* Queues the gradients of this rank's share of a batch, and their sums over the ranks. */
void wni_learn_share(const wni_run *run, const wn_tensor *inputs, const wn_tensor *targets,
                     int64_t rows);
/* These three also take a lone context. It is an error if the ranks do not start alike. */
void wni_check_ranks_alike(const wni_run *run);
/* Replaces each rank's tally with the sum of all. */
void wni_pool_tally(const wni_run *run);
bool wni_all_go_on(wn_context *ctx, bool go_on);

/* ---- fused.c ---- */

/* Returns why the fused engine does not suit the run, or NULL. */
const char *wni_fused_start(wni_run *run);
/* Queues as many of these steps as one launch takes, and returns how many. */
int64_t wni_fused_queue(const wni_run *run, int64_t steps);
void wni_fused_end(wni_run *run);

/* ---- progress.c ---- */

typedef struct {
    bool shown, on_terminal;
    int64_t epochs, epoch_steps;
    double drawn_at;
} wni_progress;

wni_progress wni_progress_start(const wni_run *run);
void wni_progress_step(wni_progress *progress, int64_t step);
void wni_progress_epoch(wni_progress *progress, const wn_epoch *epoch);
void wni_progress_clear(const wni_progress *progress);

#endif
