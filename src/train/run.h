/* One call of wn_fit: what its parts share. */
#ifndef WNI_RUN_H
#define WNI_RUN_H

#include "engines/ranks.h"
#include "engines/tape/step.h"
#include "train/evaluate.h"

typedef struct {
    struct json_t *settings; /* NULL if the run has no checkpoint */
    int64_t step;            /* that the file holds */
    double time;             /* of the latest write */
} wni_checkpoint;

/* For early stopping: the whole epoch with the lowest validation loss so far. */
typedef struct {
    /* The model's parameters, then the optimizer's other tensors; NULL if not asked for. */
    struct {
        wn_tensor *live, *copy;
    } * kept;
    int count;
    int64_t epoch; /* 0 before the first */
    double loss;
} wni_best;

typedef struct {
    wn_context *ctx;
    wn_model *model;
    wn_optimizer *optimizer;
    const wn_dataset *data;
    const wn_tensor *originals; /* if `data` is a distorted copy, the inputs that it comes from */
    wn_fit_options options;     /* with the defaults filled in */
    int *places;                /* see wni_places_in_model */

    /* With the optimizer and the context's random counter, these four are the run's position. */
    wni_order order;
    int64_t step;            /* how many are queued or done */
    wni_buffer *accumulator; /* a wni_accumulator of the epoch so far */
    wni_best best;
    wni_checkpoint checkpoint;

    /* A run with a seed has its own stream of random numbers. This is the Philox seed and counter
     * of the stream that is not on the device: the context's, or during a callback the run's. */
    uint64_t other_stream[2];

    wni_training training; /* what the engine sees of all that */
    wni_running running;
} wni_run;

static inline wn_fit_result wni_no_result(void)
{
    return (wn_fit_result){.why_not_fused = "",
                           .last = {.training = {NAN, NAN}, .validation = {NAN, NAN}},
                           .us_per_step = NAN};
}

/* The shuffle's key of a run with a seed. A checkpoint holds it as a count. */
static inline uint64_t wni_key_of_seed(uint64_t seed)
{
    return seed & INT64_MAX;
}

/* ---- options.c ---- */

/* Checks the model, the optimizer, the data and the options, and fills in the defaults. The caller
 * frees `places`, even if this fails. */
bool wni_settle_run(wni_run *run);
wni_schedule wni_schedule_of(const wn_fit_options *settled, const wni_order *order);
/* For free(): the number among the model's parameters of each of the optimizer's, or -1. */
int *wni_places_in_model(wn_context *ctx, const wn_optimizer *optimizer, const wn_model *model);

/* ---- best.c. These do nothing for a run with neither patience nor keep_best. ---- */

void wni_best_start(wni_run *run);
void wni_keep_if_best(wni_best *best, const wn_epoch *epoch);
/* Puts the best values back, and returns their epoch, or 0. */
int64_t wni_best_end(wn_context *ctx, wni_best *best);

/* ---- checkpoint.c. The last four do nothing for a run without one. ---- */

/* A running CRC-32 of tensors, which may be NULL. It waits. */
uint64_t wni_checksum(uint64_t sum, const wn_tensor *t);

/* If the file exists, puts the model, the optimizer, the position and `last` back as they were. */
void wni_checkpoint_open(wni_run *run, wn_epoch *last);
/* Before the first step: drops an identifier that a run of release 0.1.0 was trained on. */
void wni_checkpoint_go_on(wni_run *run);
/* Writes the file if it is behind the run, and if that is due or the run is at its end. */
void wni_checkpoint_write(wni_run *run, const wn_epoch *last, bool at_end);
void wni_checkpoint_close(wni_run *run);

/* ---- ranks.c, for a context that is one of several ranks ---- */

/* These also take a lone context. It is an error if the ranks do not start alike. */
void wni_check_ranks_alike(const wni_run *run);
/* Replaces each rank's accumulator with the sum of all. */
void wni_pool_metrics(const wni_run *run);
bool wni_all_go_on(wn_context *ctx, bool go_on);

/* ---- progress.c ---- */

typedef struct {
    const wni_run *run;
    bool shown, on_terminal;
    double drawn_at;
} wni_progress;

wni_progress wni_progress_start(const wni_run *run);
void wni_progress_step(wni_progress *progress);
void wni_progress_epoch(wni_progress *progress, const wn_epoch *epoch);
void wni_progress_clear(const wni_progress *progress);

#endif
