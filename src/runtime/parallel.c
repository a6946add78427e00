/* A work-stealing thread pool for short loops.
 *
 * A loop's chunks are dealt out to one queue a thread, so that the same thread gets the same data
 * each step and finds it in its cache. A thread empties its own queue, then steals from the others.
 * There is no barrier: the caller waits only for chunks that have been started, never for a thread
 * to show up.
 *
 * That leaves one way to stall: a worker loses its core in the middle of a chunk, for a time slice
 * that is longer than many whole loops. So a worker that finds its core shared backs off: for a
 * while it works only in bursts, and learns how long those may be. Shorter ones would be safe too,
 * but cores switch tasks at the same ticks, so all workers would leave the caller alone at once. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "runtime/parallel.h"
#include "runtime/runtime.h"

enum { CHUNKS_A_THREAD = 4, CACHE_LINE = 128, SPINS_A_LOOK = 64, SMALL_GRAINS = 256 };

/* In seconds. A step's loops follow each other within a worker's spin. The caller spins for longer,
 * because on a busy machine it would take a time slice to get its core back. */
static const double WORKER_SPIN = 200e-6, CALLER_SPIN = 2e-3;
/* About every TIME_SLICE, a worker asks whether it has lost its core for half of one. If so, it
 * alternates a NAP with a burst of work, until BACK_OFF has passed. */
static const double TIME_SLICE = 2e-3, BACK_OFF = 0.1, NAP = 100e-6;
/* A burst that runs to its end makes the next longer by a step, and one that is preempted shorter
 * by a factor. */
static const double BURST_STEP = 200e-6, BURST_FACTOR = 0.9, LEAST_BURST = 1e-3, MOST_BURST = 8e-3;

/* A thread, and the counter that it waits on. */
typedef struct {
    _Atomic int64_t count;
    atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
    char padding[CACHE_LINE]; /* against false sharing */
} waiter;

typedef struct {
    wni_pool *pool;
    pthread_t thread;
    double burst;
    waiter queue; /* counts the chunks that nobody has claimed */
} worker;

struct wni_pool {
    wni_small_loops small; /* the caller's alone */
    char first_padding[CACHE_LINE];

    int size, started; /* of the workers; the first is the caller */
    pid_t process;     /* that started them */
    atomic_bool closing;
    atomic_bool helped; /* whether a worker has run a chunk since wni_pool_has_helped was asked */
    char padding[CACHE_LINE];

    /* The running loop. A thread reads it only while it holds a chunk, and so keeps it running. */
    wni_loop_body *body;
    const void *arguments;
    wni_machine machine;
    int64_t count;
    int chunks_each;
    atomic_int queues;
    char more_padding[CACHE_LINE];

    waiter unfinished; /* counts the chunks that are not done */
    worker workers[];
};

/* The child of a fork has the pool, and none of its threads. */
static bool has_threads(const wni_pool *pool)
{
    return pool->process == getpid();
}

static void init_waiter(waiter *w)
{
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->alarm, NULL);
}

static void pause_briefly(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A worker waits for chunks, and the caller for their end. */
static bool may_go_on(const wni_pool *pool, const waiter *w)
{
    return w == &pool->unfinished ? w->count == 0 : w->count > 0 || pool->closing;
}

static void sleep_on(const wni_pool *pool, waiter *w)
{
    pthread_mutex_lock(&w->lock);
    w->asleep = true;
    while (w->asleep && !may_go_on(pool, w))
        pthread_cond_wait(&w->alarm, &w->lock);
    w->asleep = false;
    pthread_mutex_unlock(&w->lock);
}

/* Returns whether it may go on. A worker offers its core to other processes as it spins: it is
 * better to lose it now than in the middle of a chunk. */
static bool spin_on(const wni_pool *pool, const waiter *w, bool yields)
{
    bool is_caller = w == &pool->unfinished;
    double deadline = 0;
    for (int spins = 1; !may_go_on(pool, w); spins++) {
        pause_briefly();
        if (spins % SPINS_A_LOOK)
            continue;
        double now = wni_seconds();
        if (deadline == 0)
            deadline = now + (is_caller ? CALLER_SPIN : WORKER_SPIN);
        else if (now > deadline)
            return may_go_on(pool, w);
        else if (yields)
            sched_yield();
    }
    return true;
}

static void wake(const wni_pool *pool, waiter *w)
{
    if (!w->asleep || !atomic_exchange(&w->asleep, false) || !has_threads(pool))
        return;
    pthread_mutex_lock(&w->lock); /* so that it is not between its last look and its sleep */
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->alarm);
}

/* Claims and runs chunks of one queue until it is empty. */
static void drain(wni_pool *pool, int queue, bool is_worker)
{
    _Atomic int64_t *unclaimed = &pool->workers[queue].queue.count;
    int64_t done = 0;
    for (int64_t left; *unclaimed > 0 && (left = atomic_fetch_sub(unclaimed, 1)) > 0; done++) {
        int64_t chunks = (int64_t)pool->queues * pool->chunks_each;
        int64_t chunk = (int64_t)(queue + 1) * pool->chunks_each - left;
        int64_t each = pool->count / chunks, longer = pool->count % chunks;
        int64_t first = chunk * each + wni_min(chunk, longer);
        pool->body(pool->arguments, &pool->machine, first, first + each + (chunk < longer));
    }
    if (done && is_worker && !pool->helped)
        pool->helped = true;
    if (done && atomic_fetch_sub(&pool->unfinished.count, done) == done)
        wake(pool, &pool->unfinished);
}

/* Each look at another queue is a cache miss, so stealing stops when the loop ends or the next has
 * filled the thread's own queue. */
static void drain_all(wni_pool *pool, int own)
{
    int queues = pool->queues;
    const waiter *own_queue = &pool->workers[own].queue;
    drain(pool, own % queues, own > 0);
    for (int i = 1; i < queues && pool->unfinished.count > 0 && own_queue->count <= 0; i++)
        drain(pool, (own + i) % queues, own > 0);
}

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

double wni_seconds(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

/* A clock that runs only while this thread is not on a core. */
static double seconds_off_core(void)
{
    double used = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    return wni_seconds() - used;
}

/* Works only in bursts, each after a nap, from which it comes back with a whole time slice. If the
 * loops stop coming, the caller has lost its core too, perhaps to this thread, which then sleeps
 * until they go on. */
static void back_off(worker *w)
{
    wni_pool *pool = w->pool;
    bool busy = true;
    for (double end = wni_seconds() + BACK_OFF; wni_seconds() < end && !pool->closing;) {
        if (busy)
            nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * NAP)}, NULL);
        else
            sleep_on(pool, &w->queue);
        double off_core = seconds_off_core(), stop = wni_seconds() + w->burst;
        while ((busy = spin_on(pool, &w->queue, false)) && !pool->closing && wni_seconds() < stop)
            drain_all(pool, (int)(w - pool->workers));
        if (seconds_off_core() - off_core > TIME_SLICE / 2)
            w->burst = fmax(LEAST_BURST, w->burst * BURST_FACTOR);
        else if (wni_seconds() >= stop)
            w->burst = fmin(MOST_BURST, w->burst + BURST_STEP);
    }
}

static void *work(void *self)
{
    worker *w = self;
    wni_pool *pool = w->pool;
    int own = (int)(w - pool->workers);
    while (!pool->closing) {
        double off_core = seconds_off_core(), end = wni_seconds() + TIME_SLICE;
        bool busy;
        while ((busy = spin_on(pool, &w->queue, true)) && !pool->closing && wni_seconds() < end)
            drain_all(pool, own);
        if (seconds_off_core() - off_core > TIME_SLICE / 2)
            back_off(w);
        else if (!busy)
            sleep_on(pool, &w->queue);
    }
    return NULL;
}

/* If the system refuses a thread, the pool does without. Signals are left to the program's own. */
static void start_workers(wni_pool *pool, int count)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (pool->started < wni_min(count, pool->size)) {
        worker *w = &pool->workers[pool->started];
        w->pool = pool;
        w->burst = TIME_SLICE;
        init_waiter(&w->queue);
        if (has_threads(pool) && pthread_create(&w->thread, NULL, work, w) == 0)
            pool->started++;
        else
            pool->size = pool->started;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool is_small(const wni_machine *machine, double grains)
{
    return machine->pool && grains >= 2 && grains < SMALL_GRAINS;
}

int wni_threads_for(const wni_machine *machine, double grains)
{
    const wni_pool *pool = machine->pool;
    if (is_small(machine, grains) && pool->small.grains + grains <= pool->small.shared_from)
        return 1;
    return grains < 2 ? 1 : grains < machine->threads ? (int)grains : machine->threads;
}

void wni_parallel_for(const wni_machine *machine, int64_t count, double grain, wni_loop_body *body,
                      const void *arguments)
{
    if (count <= 0)
        return;
    wni_machine serial = *machine;
    serial.threads = 1;
    serial.pool = NULL;
    wni_pool *pool = machine->pool;
    double grains = (double)count / grain;
    int64_t most_chunks = wni_min(count, (int64_t)grains);
    int threads = pool && count > 1 ? wni_threads_for(machine, grains) : 1;
    if (is_small(machine, grains))
        pool->small.grains += grains;
    int queues = threads > 1 ? (int)wni_min(wni_min(threads, pool->size), most_chunks) : 1;
    if (queues <= 1) {
        body(arguments, &serial, 0, count);
        return;
    }
    if (queues > pool->started) {
        start_workers(pool, queues);
        queues = pool->started;
    }
    pool->body = body;
    pool->arguments = arguments;
    pool->machine = serial;
    pool->count = count;
    pool->chunks_each = (int)wni_min(CHUNKS_A_THREAD, most_chunks / queues);
    pool->queues = queues;
    pool->unfinished.count = (int64_t)queues * pool->chunks_each;
    /* One fence for all queues, so that the stores' cache misses overlap. */
    for (int i = 0; i < queues; i++)
        atomic_store_explicit(&pool->workers[i].queue.count, pool->chunks_each,
                              memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 1; i < queues; i++)
        wake(pool, &pool->workers[i].queue);
    drain_all(pool, 0);
    while (!spin_on(pool, &pool->unfinished, false))
        sleep_on(pool, &pool->unfinished);
}

void wni_parallel_for_once(int threads, int64_t count, wni_loop_body *body, const void *arguments)
{
    wni_machine machine = {.threads = threads, .pool = wni_pool_new(threads)};
    wni_parallel_for(&machine, count, 1, body, arguments);
    wni_pool_free(machine.pool);
}

wni_pool *wni_pool_new(int threads)
{
    wni_pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (pool) {
        pool->size = threads;
        pool->started = 1;
        pool->process = getpid();
        init_waiter(&pool->unfinished);
    }
    return pool;
}

bool wni_pool_has_helped(wni_pool *pool)
{
    return pool->helped && atomic_exchange(&pool->helped, false);
}

wni_small_loops *wni_pool_small_loops(wni_pool *pool)
{
    return &pool->small;
}

void wni_pool_free(wni_pool *pool)
{
    if (!pool)
        return;
    pool->closing = true;
    int started = has_threads(pool) ? pool->started : 1;
    for (int i = 1; i < started; i++)
        wake(pool, &pool->workers[i].queue);
    for (int i = 1; i < started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool);
}
