/* One call of wn_fit_many: what its parts share. */
#ifndef WNI_MANY_H
#define WNI_MANY_H

#include "train/run.h"

/* By default CUDA has this many hardware queues, and further streams would take turns in them. */
enum { WNI_MOST_STREAMS = 8 };

typedef struct {
    wn_context *ctx;
    wn_run *runs;
    int64_t count;
    wn_fit_many_options options;
    wn_fit_options *settled; /* each run's options, with the defaults and a seed filled in */
    bool *waiting;           /* which runs this process has yet to train */
} wni_many;

/* A run as the engines see it. It has no accumulator. */
wni_training wni_training_of(const wni_many *many, int64_t run);
/* The multiply-adds of a step's forward pass, if each parameter takes part in one a row. */
double wni_step_work(const wni_many *many, int64_t run);

static inline bool wni_many_goes_on(const wni_many *many)
{
    return !many->options.go_on || many->options.go_on(many->options.user);
}

/* many_onchip.c: trains the waiting runs that are best given a thread block each. */
void wni_train_on_chip(const wni_many *many);

/* workers.c: trains all waiting runs. */
void wni_train_on_workers(const wni_many *many);

/* many_ranks.c. Run i is trained by rank i modulo their number. These also take a lone context. */

/* Sets `waiting`. It is an error if the ranks were given other runs. */
void wni_deal_runs(const wni_many *many);
/* Gives every rank the weights, optimizer states, histories and results of all. */
void wni_gather_runs(const wni_many *many);

#endif
