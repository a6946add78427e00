/* A container sees all of the machine's cores and memory. Its control groups say how much of them
 * it may use: past that, its threads are stopped for a while, or it is killed. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity */
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/quota.h"

/* The first number of a group's file, over its second if it has one. Infinite if there is no such
 * file, or it says "max" or -1. */
static double limit_in(const char *root, const char *controller, const char *group,
                       const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s/%s", root, controller, group, name);
    FILE *file = fopen(path, "re");
    long long limit = 0, period = 1;
    bool found = file && fscanf(file, "%lld %lld", &limit, &period) > 0;
    if (file)
        fclose(file);
    return found && limit > 0 && period > 0 ? (double)limit / (double)period : INFINITY;
}

static bool lists(const char *controllers, const char *name)
{
    char list[NAME_MAX], word[NAME_MAX];
    snprintf(list, sizeof list, ",%s,", controllers);
    snprintf(word, sizeof word, ",%s,", name);
    return strstr(list, word);
}

static void tighten(wni_quota *quota, const char *root, const char *controllers, const char *group)
{
    wni_quota own = {INFINITY, INFINITY};
    if (!*controllers) /* version 2 */
        own = (wni_quota){limit_in(root, "", group, "cpu.max"),
                          limit_in(root, "", group, "memory.max")};
    if (lists(controllers, "cpu"))
        own.cores = limit_in(root, "cpu", group, "cpu.cfs_quota_us") /
                    limit_in(root, "cpu", group, "cpu.cfs_period_us");
    if (lists(controllers, "memory"))
        own.bytes = limit_in(root, "memory", group, "memory.limit_in_bytes");
    *quota = (wni_quota){fmin(quota->cores, own.cores), fmin(quota->bytes, own.bytes)};
}

wni_quota wni_quota_of(const char *groups, const char *root)
{
    wni_quota quota = {INFINITY, INFINITY};
    FILE *file = fopen(groups, "re");
    /* A line is "number:controllers:/path/of/the/group". */
    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = '\0';
            tighten(&quota, root, controllers, group);
        }
    }
    if (file)
        fclose(file);
    return quota;
}

static wni_quota own_quota(void)
{
    return wni_quota_of("/proc/self/cgroup", "/sys/fs/cgroup");
}

static double allowed_cores(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return (double)sysconf(_SC_NPROCESSORS_ONLN);
}

int wni_thread_count(const wn_open_options *options)
{
    if (options->threads)
        return options->threads;
    const char *asked = getenv("OMP_NUM_THREADS");
    double threads = asked ? (double)strtol(asked, NULL, 10) : 0;
    if (threads < 1)
        threads = fmin(allowed_cores(), own_quota().cores);
    return (int)fmax(1, fmin(threads, WNI_MOST_THREADS));
}

size_t wni_host_memory(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmin(bytes, own_quota().bytes);
}
