/* Loops on several of the host's cores. */
#ifndef WNI_PARALLEL_H
#define WNI_PARALLEL_H

#include "runtime/kernel.h"

/* Does the iterations from `first` up to `end`. Its `machine` is the loop's with one thread, so it
 * may call any kernel's CPU function. It must not touch the context, which is for one thread. */
typedef void wni_loop_body(const void *arguments, const wni_machine *machine, int64_t first,
                           int64_t end);

/* Cuts `count` iterations into chunks, runs them on the machine's threads, and returns when all are
 * done. `grain` is the iterations, or the part of one, that are worth another thread: some
 * microseconds of work. Where the cuts fall depends on the number of threads, so no result may. Nor
 * may a chunk wait for another to start, since the caller may run them all. */
void wni_parallel_for(const wni_machine *machine, int64_t count, double grain, wni_loop_body *body,
                      const void *arguments);

/* The same for host work outside any kernel, on threads that end with the call. */
void wni_parallel_for_once(int threads, int64_t count, wni_loop_body *body, const void *arguments);

/* The grain of a loop whose iterations take `each` elements, if a thread should get `least`. */
static inline double wni_grain(int64_t least, int64_t each)
{
    return (double)least / (double)wni_max(1, each);
}

/* How many threads a loop of this many grains gets, for a kernel that lays out its work by that. */
int wni_threads_for(const wni_machine *machine, double grains);

/* A pool for loops on up to `threads` threads, the caller's included. The others start when a loop
 * first needs them. NULL if memory has run out. */
wni_pool *wni_pool_new(int threads);
/* Whether a thread other than the caller has run a chunk since this was last asked. */
bool wni_pool_has_helped(wni_pool *pool);
void wni_pool_free(wni_pool *pool);

/* Loops of some grains, but too few for threads to be sure to pay, are added up as they come. */
typedef struct {
    double grains;
    double shared_from; /* those that end within this sum run on the caller alone */
} wni_small_loops;

wni_small_loops *wni_pool_small_loops(wni_pool *pool);

#endif
