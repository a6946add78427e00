/* Whether a training step's small loops are worth sharing among the CPU's threads. */
#ifndef WNI_TRIALS_H
#define WNI_TRIALS_H

#include "runtime/kernel.h"

/* Steps in a trial. A program that takes turns between 2 or 3 kinds gives each the same mix. */
enum { WNI_TRIAL_STEPS = 6 };

/* A step that recurs runs in rounds: a trial with all threads, one with one, and then many steps in
 * the faster way. This starts as all zeros. */
typedef struct {
    int64_t turn, turns; /* the round's steps so far, and in all */
    double round_began, step_began;
    float seconds[2][WNI_TRIAL_STEPS];
    double evidence; /* of all trials: above 0 for one thread, and below for all */
    bool alone;
    double grains_before, most_grains; /* of small loops: before this step; in one of the trials */
    int strangers;                     /* steps in a row with far more or fewer than that */
} wni_trials;

/* Bracket each run of the step. On a GPU, or with one thread, they do nothing. */
void wni_trial_begin(wni_trials *trials, const wni_machine *machine);
void wni_trial_end(wni_trials *trials, const wni_machine *machine);

#endif
