/* With small loops, moving their data between the cores' caches can cost more than the threads
 * save, and no formula of the sizes says when. The bits are the same either way, so now and then a
 * few steps try all threads and then one, and those that follow take the faster. On a shared host
 * one trial can be far off, so their evidence adds up, and the next comes soon while it is weak. */
#include <math.h>
#include <stdlib.h>

#include "runtime/compare.h"
#include "runtime/parallel.h"
#include "runtime/runtime.h"

enum { STEPS = WNI_TRIAL_STEPS, TRIED = 2 * STEPS, TYPICAL = STEPS - 2 };

/* Evidence is the logarithm of the ratio of the two times. Threads stall now and then, so they get
 * a HANDICAP. One trial gives at most a VOTE, and SURE votes are the most that count. */
static const double HANDICAP = 0.05, VOTE = 0.4, SURE = 3;
/* The steps of a sure round, and its seconds if those are more: waking the workers costs as much as
 * many short steps. Each vote that is missing makes a round a quarter as long. */
static const double SURE_TURNS = 4096, SURE_SECONDS = 0.4;
/* On a busy machine workers take time slices to wake up. A trial waits this many seconds. */
static const double PATIENCE = 0.02;

/* The mean, without the slowest steps, which found cold caches or were interrupted. */
static double typical(float *seconds)
{
    qsort(seconds, STEPS, sizeof *seconds, wni_compare_floats);
    double sum = 0;
    for (int i = 0; i < TYPICAL; i++)
        sum += seconds[i];
    return fmax(sum / TYPICAL, 1e-6);
}

static double within(double most, double x)
{
    return fmin(most, fmax(-most, x));
}

static void judge(wni_trials *t)
{
    double shared = typical(t->seconds[0]), alone = typical(t->seconds[1]);
    t->evidence = within(SURE * VOTE, t->evidence + within(VOTE, log(shared / alone) + HANDICAP));
    t->alone = t->evidence > 0;
    double sure_turns = fmax(SURE_TURNS, SURE_SECONDS / alone);
    t->turns = (int64_t)(sure_turns / pow(4, SURE - fabs(t->evidence) / VOTE));
}

void wni_trial_begin(wni_trials *t, const wni_machine *machine)
{
    if (!machine->pool || machine->threads == 1)
        return;
    wni_small_loops *loops = wni_pool_small_loops(machine->pool);
    t->grains_before = loops->grains;
    /* This runs out by itself, since nothing says when a program has made its last step. */
    loops->shared_from = t->alone ? loops->grains + 2 * t->most_grains : 0;
    if (t->turn < TRIED)
        t->step_began = wni_seconds();
    if (!t->round_began)
        t->round_began = t->step_began;
}

void wni_trial_end(wni_trials *t, const wni_machine *machine)
{
    if (!t->round_began)
        return;
    wni_small_loops *loops = wni_pool_small_loops(machine->pool);
    double grains = loops->grains - t->grains_before;
    loops->shared_from = 0;
    if (t->turn < TRIED) {
        double now = wni_seconds();
        bool helped = wni_pool_has_helped(machine->pool);
        if (!t->alone && grains && !helped && now < t->round_began + PATIENCE)
            return;
        t->seconds[t->alone][t->turn % STEPS] = (float)(now - t->step_began);
        t->most_grains = fmax(t->most_grains, grains);
    }
    bool alike = grains <= 2 * t->most_grains && 2 * grains >= t->most_grains;
    t->strangers = alike ? 0 : t->strangers + 1;
    if (t->strangers == STEPS) { /* the program has gone on to another model or batch */
        *t = (wni_trials){0};
    } else if (++t->turn == STEPS) {
        t->alone = true;
    } else if (t->turn == TRIED) {
        judge(t);
    } else if (t->turn == t->turns) {
        *t = (wni_trials){.evidence = t->evidence};
    }
}
