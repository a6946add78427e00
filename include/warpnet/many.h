/* Training many models in one call: sweeps, cross-validation and ensembles. docs/many.md is the
 * guide. */
#ifndef WARPNET_MANY_H
#define WARPNET_MANY_H

#include "fit.h"

WN_BEGIN_API

/* The arguments of one wn_fit, and what came of it. */
typedef struct {
    wn_model *model;         /* of this run alone */
    wn_optimizer *optimizer; /* of parameters of that model, and of nothing else */
    const wn_dataset *data;  /* runs may share it, or the rows behind it: see wn_fold */
    /* With no `checkpoint`, `on_epoch` or loss function of your own. No progress is printed. A run
     * with no `seed` draws one from the context. */
    wn_fit_options options;

    wn_fit_result result; /* its status is WN_ERROR_VALUE if the run diverged */
    wn_metrics score;     /* on the validation set, of the weights that it ends with; else NaN */
} wn_run;

typedef struct {
    /* Asked now and then, from several threads at once, so it must not use the context. After a
     * false, runs end with the epochs that are under way, and the rest make no step. */
    bool (*go_on)(void *user);
    void *user;
} wn_fit_many_options;

/* Trains all runs side by side. Each ends as it would have in wn_fit with its seed, within
 * rounding, and has its wn_history_of. A run whose loss stops being finite ends there, which is no
 * error of the call. The models' gradients are left as they are. */
wn_status wn_fit_many(wn_run *runs, int64_t count, const wn_fit_many_options *options);

WN_END_API

#endif
