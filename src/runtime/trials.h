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
    double grains_before; /* the pool's sum of small loops when this step began */
    double most_grains;   /* the most that a step of this round's trials added to that sum */
    int strangers;        /* steps in a row that added far more or far less */
} wni_trials;

/* Bracket each run of the step. On a GPU, or with one thread, they do nothing. */
void wni_trial_begin(wni_trials *trials, const wni_machine *machine);
void wni_trial_end(wni_trials *trials, const wni_machine *machine);

#endif
