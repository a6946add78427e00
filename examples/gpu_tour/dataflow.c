/* Lesson 2: the road from the disk to the GPU's cache. The kernels are in dataflow.cu. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tour.h"

GPU_STEP copy_to_device(job j), copy_to_host(job j);
GPU_STEP fold_from_device_memory(job j), fold_from_device_cache(job j);
GPU_STEP loop_with_copies(job j), loop_on_device(job j);

/* ---- Moving an array ---- */

static FILE *file; /* holds the input */

/* Writes the input to a nameless file, and has the system drop its own copy of it from RAM. */
static bool write_file(job j)
{
    char path[4096];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/gpu_tour-XXXXXX", folder ? folder : "/var/tmp");
    int descriptor = mkstemp(path);
    if (descriptor < 0 || unlink(path) != 0 || !(file = fdopen(descriptor, "w+b")))
        return false;
    if (fwrite(j.a, sizeof(float), j.n, file) < (size_t)j.n || fflush(file) || fsync(descriptor))
        return false;
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

static void read_file(job j)
{
    rewind(file);
    if (fread(j.out, sizeof(float), j.n, file) < (size_t)j.n)
        perror("gpu_tour: reading the file back"); /* and the step's check will fail */
}

static void copy_in_ram(job j)
{
    memcpy(j.out, j.a, j.n * sizeof(float));
}

static void solve_copy(job j, double *answer)
{
    for (int i = 0; i < j.n; i++)
        answer[i] = j.a[i];
}

static void move_an_array(tour *t)
{
    int n = t->quick ? 1 << 14 : 1 << 24;
    pose(t, (problem){
                .n = n, .shape = WN_SHAPE(n), .outputs = n, .solve = solve_copy, .bytes = 4.0 * n});
    table(t, "Move %s KiB", show_count(n / 256).text);
    if (stopped(t))
        return;
    if (write_file(job_in(t, RAM, RAM))) {
        on_step(t, "disk to RAM", (step){.run = read_file, .once = true});
        on_cpu(t, "the same file again, now cached", read_file);
    } else {
        print_not_run(t, "disk to RAM", "no temporary file can be written; set TMPDIR");
    }
    if (file)
        fclose(file);
    file = NULL;
    on_cpu(t, "RAM to RAM", copy_in_ram);
    on_step(t, "pageable RAM to the device",
            (step){.run = CUDA(copy_to_device), .needs_gpu = true, .to = DEVICE});
    on_step(t, "pinned RAM to the device",
            (step){.run = CUDA(copy_to_device), .needs_gpu = true, .from = PINNED, .to = DEVICE});
    on_step(t, "the device to pinned RAM",
            (step){.run = CUDA(copy_to_host), .needs_gpu = true, .from = DEVICE, .to = PINNED});
}

/* ---- Reading from memory and from a cache ---- */

static void fold(job j, int stride)
{
    memset(j.out, 0, j.n * sizeof(float));
    for (int row = 0; row < FOLD_ROWS; row++)
        for (int i = 0; i < j.n; i++)
            j.out[i] += j.a[row * stride + i];
}

static void fold_from_ram(job j)
{
    fold(j, j.n);
}

static void fold_from_cache(job j)
{
    fold(j, 0);
}

/* Makes all rows equal, so that reading the first one many times gives the same answer. */
static void solve_fold(job j, double *answer)
{
    for (size_t row = 1; row < FOLD_ROWS; row++)
        memcpy((float *)j.a + row * j.n, j.a, j.n * sizeof(float));
    for (int i = 0; i < j.n; i++)
        answer[i] = (double)FOLD_ROWS * j.a[i];
}

static void read_rows(tour *t)
{
    int n = t->quick ? 1 << 8 : 1 << 18;
    pose(t, (problem){.n = n,
                      .shape = WN_SHAPE(FOLD_ROWS, n),
                      .outputs = n,
                      .solve = solve_fold,
                      .bytes = 4.0 * FOLD_ROWS * n});
    table(t, "Add %d equal rows of %s KiB: read them all, or the first again and again", FOLD_ROWS,
          show_count(n / 256).text);
    on_cpu(t, "CPU, one core, from RAM", fold_from_ram);
    on_cpu(t, "CPU, one core, from its caches", fold_from_cache);
    on_gpu(t, "GPU, from device memory", CUDA(fold_from_device_memory));
    on_gpu(t, "GPU, from its L2 cache", CUDA(fold_from_device_cache));
}

/* ---- A computation of many steps ---- */

static void loop_on_cpu(job j)
{
    memcpy(j.out, j.a, j.n * sizeof(float));
    for (int round = 0; round < LOOP_STEPS; round++)
        for (int i = 0; i < j.n; i++)
            j.out[i] += 1;
}

static void solve_loop(job j, double *answer)
{
    for (int i = 0; i < j.n; i++)
        answer[i] = (double)j.a[i] + LOOP_STEPS;
}

static void compute_in_steps(tour *t)
{
    int n = t->quick ? 1001 : 1000000;
    pose(t, (problem){.n = n, .shape = WN_SHAPE(n), .outputs = n, .solve = solve_loop});
    table(t, "%d steps on %s values, which start and end in RAM", LOOP_STEPS, show_count(n).text);
    on_cpu(t, "CPU, one core", loop_on_cpu);
    on_step(t, "GPU, copies on every step",
            (step){.run = CUDA(loop_with_copies), .needs_gpu = true});
    on_step(t, "GPU, stays on the device", (step){.run = CUDA(loop_on_device), .needs_gpu = true});
}

void dataflow_lesson(tour *t)
{
    move_an_array(t);
    read_rows(t);
    compute_in_steps(t);
}
