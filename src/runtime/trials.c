/* With small loops, moving their data between the cores' caches can cost more than the threads
 * save, and no formula of the sizes says when. The bits are the same either way, so now and then a
 * few steps try all threads and then one, and those that follow take the faster. */
#include <math.h>
#include <stdlib.h>

#include "runtime/parallel.h"
#include "runtime/runtime.h"

enum { STEPS = WNI_TRIAL_STEPS, TRIED = 2 * STEPS, TYPICAL = STEPS * 3 / 4, LEAST_TURNS = 4096 };

/* In seconds. Waking the workers costs as much as many short steps, so a round has a least length.
 * On a busy machine they take time slices to wake up, which the first trial waits for. */
static const double LEAST_ROUND = 0.2, PATIENCE = 0.02;
/* Threads stall now and then, so they win only in less than this share of one thread's time. */
static const double MARGIN = 0.95;

static int by_value(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* The mean, without the slowest steps, which found cold caches or were interrupted. */
static double typical(float *seconds)
{
    qsort(seconds, STEPS, sizeof *seconds, by_value);
    double sum = 0;
    for (int i = 0; i < TYPICAL; i++)
        sum += seconds[i];
    return sum / TYPICAL;
}

void wni_trial_begin(wni_trials *t, const wni_machine *machine)
{
    if (!machine->pool || machine->threads == 1)
        return;
    wni_small_loops *loops = wni_pool_small_loops(machine->pool);
    t->first_loop = loops->count;
    /* This runs out by itself, since nothing says when a program has made its last step. */
    loops->shared_from = t->alone ? loops->count + 2 * t->most_loops : 0;
    if (t->turn < TRIED)
        t->step_began = wni_seconds();
    if (!t->round_began)
        t->round_began = t->step_began;
}

void wni_trial_end(wni_trials *t, const wni_machine *machine)
{
    if (!t->round_began)
        return;
    if (t->turn < TRIED) {
        int64_t loops = wni_pool_small_loops(machine->pool)->count - t->first_loop;
        t->most_loops = wni_max(t->most_loops, loops);
        double now = wni_seconds();
        bool helped = wni_pool_has_helped(machine->pool);
        if (!t->alone && loops && !helped && now < t->round_began + PATIENCE)
            return;
        t->seconds[t->alone][t->turn % STEPS] = (float)(now - t->step_began);
    }
    if (++t->turn == STEPS) {
        t->alone = true;
    } else if (t->turn == TRIED) {
        double shared = typical(t->seconds[0]), alone = typical(t->seconds[1]);
        t->alone = shared > MARGIN * alone;
        t->turns = wni_max(LEAST_TURNS, (int64_t)(LEAST_ROUND / fmax(alone, 1e-6)));
    } else if (t->turn == t->turns) {
        *t = (wni_trials){0};
    }
}
