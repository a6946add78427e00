/* Whether a training step's small loops are worth sharing among the CPU's threads. */
#ifndef WNI_TRIALS_H
#define WNI_TRIALS_H

#include "runtime/kernel.h"

/* Steps in a trial. A program that takes turns between 2, 3 or 4 kinds gives each the same mix. */
enum { WNI_TRIAL_STEPS = 12 };

/* A round of a step that recurs: a trial with all threads, one with one, and then many steps in
 * the faster way. It starts as all zeros. */
typedef struct {
    int64_t turn, turns; /* its steps so far, and in all */
    double round_began, step_began;
    float seconds[2][WNI_TRIAL_STEPS];
    bool alone;
    int64_t first_loop, most_loops; /* of the small loops: this step's first; the most in a step */
} wni_trials;

/* Bracket each run of the step. On a GPU, or with one thread, they do nothing. */
void wni_trial_begin(wni_trials *trials, const wni_machine *machine);
void wni_trial_end(wni_trials *trials, const wni_machine *machine);

#endif
