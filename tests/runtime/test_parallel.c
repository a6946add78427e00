/* The CPU's thread pool, and the limits that it follows. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runtime/parallel.h"
#include "runtime/quota.h"
#include "runtime/runtime.h"
#include "support/disk.h"
#include "support/support.h"

typedef struct {
    atomic_int *visits;
    int64_t offset;
} counters;

static void visit(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    const counters *c = arguments;
    for (int64_t i = first; i < end; i++)
        c->visits[c->offset + i] += machine->threads;
}

static void visit_nested(const void *arguments, const wni_machine *machine, int64_t first,
                         int64_t end)
{
    counters inner = {((const counters *)arguments)->visits, first};
    wni_parallel_for(machine, end - first, 1, visit, &inner);
}

TEST(each_iteration_runs_once)
{
    enum { MOST = 101 };
    atomic_int visits[MOST + 1] = {0};
    for (int threads = 1; threads < 9; threads += 2) {
        wni_machine machine = {.threads = threads, .pool = wni_pool_new(threads)};
        for (int round = 0; round < 1000; round++) {
            int count = round * 7 % MOST;
            if (round % 100 == 99) /* long enough for the workers to fall asleep */
                nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
            wni_parallel_for(&machine, count, 1 + round % 5, round % 2 ? visit : visit_nested,
                             &(counters){visits, 0});
            for (int i = 0; i <= MOST; i++)
                assert_int_equal(atomic_exchange(&visits[i], 0), i < count);
        }
        wni_pool_free(machine.pool);
    }
}

/* Each of two chunks holds on until the other has started, or ten seconds have passed. */
static void meet(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    atomic_int *visits = ((const counters *)arguments)->visits;
    (void)machine, (void)end;
    visits[first] = 1;
    for (int i = 0; i < 10000 && !visits[!first]; i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    visits[2] += visits[!first];
}

TEST(a_sleeping_worker_wakes_up_and_takes_part)
{
    wni_machine machine = {.threads = 2, .pool = wni_pool_new(2)};
    for (int round = 0; round < 3; round++) {
        atomic_int visits[3] = {0};
        wni_parallel_for(&machine, 2, 1, meet, &(counters){visits, 0});
        assert_int_equal(visits[2], 2);
        assert_true(wni_pool_has_helped(machine.pool));
        wni_parallel_for(&machine, 1, 1, meet, &(counters){visits, 0});
        assert_false(wni_pool_has_helped(machine.pool));
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    }
    wni_pool_free(machine.pool);
}

/* Large enough for every kernel on the way to use threads. */
static wn_tensor *after_a_step(wn_context *on)
{
    wn_tensor *w = wn_trainable(wn_normal(on, WN_SHAPE(300, 260), 0, 0.1f));
    wn_tensor *images = wn_uniform(on, WN_SHAPE(280, 15, 20), 0, 1);
    wn_tensor *x = wn_augment(images, &(wn_augment_options){.rotation = 10});
    x = wn_gather_rows(wn_reshape(x, WN_SHAPE(280, 300)), wn_permutation(on, 280));
    wn_tensor *h = wn_dropout(wn_layer_norm(wn_matmul(x, w), NULL, NULL), 0.25f);
    h = wn_cumsum(wn_softmax(wn_transpose(h, 0, 1), 1), 1, NULL);
    wn_backward(wn_cross_entropy(wn_sub(h, wn_mean(h, 0)), wn_integers(on, WN_SHAPE(260), 0, 9)));
    wn_step(wn_adamw(WN_TENSORS(w), &(wn_adamw_options){.lr = 0.1f, .clip_norm = 1e-4f}));
    return w;
}

static wn_context *open_cpu(int threads)
{
    return open_with((wn_open_options){.device = "cpu", .seed = 1, .threads = threads});
}

TEST(the_bits_do_not_depend_on_the_threads)
{
    wn_context *one = open_cpu(1), *five = open_cpu(5);
    assert_near(relative_error(after_a_step(one), after_a_step(five)), 0, 0);
    assert_int_equal(wn_close(one) + wn_close(five), 0);
}

/* The replays run on all threads or on one, as their trials decide. */
static wn_tensor *after_replays(wn_context *on)
{
    wn_tensor *x = wn_normal(on, WN_SHAPE(64, 96), 0, 1);
    wn_tensor *w = wn_normal(on, WN_SHAPE(96, 96), 0, 0.1f);
    wn_record_begin(on);
    wn_assign(x, wn_activate(wn_matmul(x, w), WN_SINE));
    wn_recording *step = wn_record_end(on);
    for (int i = 0; i < 6 * WNI_TRIAL_STEPS; i++)
        wn_replay(step);
    return x;
}

TEST(replays_give_the_same_bits_and_leave_the_threads_as_they_were)
{
    wn_context *one = open_cpu(1), *three = open_cpu(3);
    assert_near(relative_error(after_replays(one), after_replays(three)), 0, 0);
    assert_int_equal(three->device->machine.threads, 3);
    assert_int_equal(wn_close(one) + wn_close(three), 0);
}

static void idle(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    (void)arguments, (void)machine, (void)first, (void)end;
}

/* A step of one loop of this many grains, on 3 threads. A trial finds these times for it with all
 * and with one. Returns the threads that it got. */
static int step(wni_trials *t, const wni_machine *machine, int grains, float shared, float alone)
{
    wni_trial_begin(t, machine);
    int threads = wni_threads_for(machine, grains);
    assert_int_equal(wni_threads_for(machine, 10000), 3);
    wni_parallel_for(machine, grains, 1, idle, NULL);
    for (int i = 0; i < WNI_TRIAL_STEPS; i++) {
        t->seconds[0][i] = i ? shared : 100 * shared; /* as if interrupted */
        t->seconds[1][i] = alone;
    }
    wni_trial_end(t, machine);
    assert_int_equal(wni_threads_for(machine, grains), 3); /* for other work */
    return threads;
}

static int64_t turns; /* of the latest round */

/* Steps to the end of the round, and returns the threads that the last got. */
static int round_of(wni_trials *t, const wni_machine *machine, float shared, float alone)
{
    int threads;
    do {
        turns = t->turns;
        threads = step(t, machine, 8, shared, alone);
    } while (t->round_began);
    return threads;
}

TEST(small_loops_take_the_way_that_most_trials_found_faster)
{
    wni_machine machine = {.threads = 3, .pool = wni_pool_new(3)};
    wni_trials t = {0};
    assert_int_equal(round_of(&t, &machine, 1, 2), 3);
    int64_t first_round = turns;
    assert_int_equal(round_of(&t, &machine, 1, 2), 3);
    assert_true(turns > 2 * first_round);
    assert_int_equal(round_of(&t, &machine, 9, 1), 3); /* one trial may be wrong */
    round_of(&t, &machine, 2, 1);
    assert_int_equal(round_of(&t, &machine, 2, 1), 1);
    wni_pool_free(machine.pool);
}

TEST(a_larger_step_keeps_its_threads_and_gets_trials_of_its_own)
{
    wni_machine machine = {.threads = 3, .pool = wni_pool_new(3)};
    wni_trials t = {0};
    while (t.turn < 3 * (int64_t)WNI_TRIAL_STEPS)
        step(&t, &machine, 8, 2, 1);
    assert_int_equal(step(&t, &machine, 8, 2, 1), 1);
    for (int i = 0; i < WNI_TRIAL_STEPS; i++)
        assert_int_equal(step(&t, &machine, 100, 1, 2), 3);
    assert_int_equal(t.turn, 0);
    assert_near(t.evidence, 0, 0);
    wni_pool_free(machine.pool);
}

static wn_tensor *after_eager_steps(wn_context *on)
{
    wn_tensor *x = wn_normal(on, WN_SHAPE(64, 96), 0, 1);
    wn_tensor *w = wn_trainable(wn_normal(on, WN_SHAPE(96, 96), 0, 0.1f));
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(w), &(wn_sgd_options){.lr = 0.1f});
    for (int i = 0; i < 6 * WNI_TRIAL_STEPS; i++) {
        wn_backward(wn_mse(wn_matmul(x, w), x));
        wn_step(sgd);
    }
    return w;
}

TEST(steps_that_are_not_recorded_have_trials_too_and_the_same_bits)
{
    wn_context *one = open_cpu(1), *three = open_cpu(3);
    assert_near(relative_error(after_eager_steps(one), after_eager_steps(three)), 0, 0);
    assert_true(three->trials.grains_before > 0);
    assert_int_equal(wn_close(one) + wn_close(three), 0);
}

static double sum_of_matmul(wn_context *on)
{
    wn_tensor *ones = wn_ones(on, WN_SHAPE(128, 128));
    return wn_item(wn_sum(wn_matmul(ones, ones), WN_ALL));
}

TEST(a_forked_child_may_open_a_context_or_go_on_with_one)
{
    if (on_gpu())
        skip();
    wn_context *closed = open_cpu(2), *inherited = open_cpu(3);
    assert_near(sum_of_matmul(closed) + sum_of_matmul(inherited), 2 * 0x1p21, 0);
    wn_close(closed);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        wn_context *own = open_cpu(2);
        bool right = sum_of_matmul(own) == 0x1p21 && sum_of_matmul(inherited) == 0x1p21;
        _exit(wn_close(own) || wn_close(inherited) || !right);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    wn_close(inherited);
}

static wni_quota quota_with(const char *groups)
{
    return wni_quota_of(put_text("groups", groups), scratch_path("."));
}

TEST(the_tightest_quota_of_a_group_and_its_ancestors_counts)
{
    const char *folders[] = {"pod", "pod/box", "cpu", "memory", "memory/pod"};
    for (int i = 0; i < 5; i++)
        assert_int_equal(mkdir(scratch_path(folders[i]), 0700), 0);
    wni_quota none = quota_with("0::/pod/box\nnonsense\n");
    assert_true(isinf(none.cores) && isinf(none.bytes));

    put_text("pod/cpu.max", "250000 100000\n");
    put_text("pod/memory.max", "max\n");
    put_text("pod/box/cpu.max", "max 100000\n");
    put_text("pod/box/memory.max", "1048576\n");
    assert_near(quota_with("0::/pod/box\n").cores, 2.5, 0);
    assert_near(quota_with("0::/pod/box\n").bytes, 1048576, 0);

    /* Under version 1, a container's own group may be mounted as the root. */
    const char *version_1 = "4:memory:/pod\n3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n";
    put_text("cpu/cpu.cfs_period_us", "50000\n");
    put_text("cpu/cpu.cfs_quota_us", "-1\n");
    assert_true(isinf(quota_with(version_1).cores));
    put_text("cpu/cpu.cfs_quota_us", "150000\n");
    put_text("memory/memory.limit_in_bytes", "9223372036854771712\n");
    put_text("memory/pod/memory.limit_in_bytes", "4096\n");
    assert_near(quota_with(version_1).cores, 3, 0);
    assert_near(quota_with(version_1).bytes, 4096, 0);
}

TEST(the_option_comes_before_the_variable_and_that_before_the_cores)
{
    const char *before = getenv("OMP_NUM_THREADS");
    before = before ? strcpy(test_memory(strlen(before) + 1), before) : ""; /* NOLINT: it fits */
    setenv("OMP_NUM_THREADS", "77,2", 1);
    int asked = wni_thread_count(&(wn_open_options){.threads = 3});
    int from_variable = wni_thread_count(&(wn_open_options){0});
    setenv("OMP_NUM_THREADS", "many", 1);
    int from_cores = wni_thread_count(&(wn_open_options){0});
    setenv("OMP_NUM_THREADS", before, 1);
    assert_int_equal(asked, 3);
    assert_int_equal(from_variable, 77);
    assert_in_range(from_cores, 1, sysconf(_SC_NPROCESSORS_ONLN));
}
