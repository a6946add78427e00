/* Lesson 1: the two processors, side by side. */
#include <unistd.h>

#include "tour.h"

static void print_cell(double value, const char *unit)
{
    char text[48] = "-";
    if (value > 0)
        snprintf(text, sizeof text, "%s%s", show_count((int64_t)(value + 0.5)).text, unit);
    printf(" %16s", text);
}

/* A value of 0 is one that is unknown, or that this processor does not have. */
static void print_fact(const char *fact, double of_cpu, double of_gpu, double scale,
                       const char *unit)
{
    printf("  %-46s", fact);
    print_cell(of_cpu / scale, unit);
    print_cell(of_gpu / scale, unit);
    printf("\n");
}

static void print_cpu_name(void)
{
    char line[256], name[256] = "unnamed";
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "model name : %255[^\n]", name) == 1)
            break;
    if (file)
        fclose(file);
    printf("\n  CPU: %s\n", name);
}

static int cpu_vector_lanes(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512f") ? 16 : __builtin_cpu_supports("avx") ? 8 : 4;
#else
    return 0;
#endif
}

static double cpu_cache(int level)
{
#ifdef _SC_LEVEL1_DCACHE_SIZE
    const int names[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
    return (double)sysconf(names[level - 1]);
#else
    return 0 * level;
#endif
}

void device_lesson(tour *t)
{
    const gpu g = t->gpu ? *t->gpu : (gpu){0};
    print_cpu_name();
    if (t->gpu)
        printf("  GPU: %s, compute capability %d.%d\n", g.name, g.major, g.minor);
    else
        printf("  GPU: none, because %s\n", t->no_gpu);

    const double KIB = 0x1p10, MIB = 0x1p20, GIB = 0x1p30;
    double cores = (double)sysconf(_SC_NPROCESSORS_ONLN);
    double ram = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double threads = (double)g.multiprocessors * g.threads_per_multiprocessor;
    printf("\n  %-46s %16s %16s\n", "", "CPU", "GPU");
    print_fact("logical cores / multiprocessors", cores, g.multiprocessors, 1, "");
    print_fact("floats in a vector / threads in a warp", cpu_vector_lanes(), g.warp, 1, "");
    print_fact("threads that are under way at once", cores, threads, 1, "");
    print_fact("threads in a block, at most", 0, g.threads_per_block, 1, "");
    print_fact("shared memory of a block, by default", 0, g.shared_per_block, KIB, " KiB");
    printf("  In each core / multiprocessor\n");
    print_fact("  float32 lanes", 0, g.lanes, 1, "");
    print_fact("  warps, at most", 0, g.warp ? g.threads_per_multiprocessor / g.warp : 0, 1, "");
    print_fact("  blocks, at most", 0, g.blocks_per_multiprocessor, 1, "");
    print_fact("  registers", 0, g.registers, KIB, " KiB");
    print_fact("  L1 cache / shared memory", cpu_cache(1), g.shared, KIB, " KiB");
    print_fact("  L2 cache", cpu_cache(2), 0, KIB, " KiB");
    print_fact("the cache that all share: L3 / L2", cpu_cache(3), g.l2, MIB, " MiB");
    print_fact("memory", ram, g.memory, GIB, " GiB");
    print_fact("clock", 0, g.hertz, 1e6, " MHz");
    print_fact("limit of memory", 0, g.bytes_per_second, 1e9, " GB/s");
    print_fact("limit of float32 arithmetic", 0, g.flops_per_second, 1e9, " GFLOP/s");
}
