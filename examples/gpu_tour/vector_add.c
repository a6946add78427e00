/* Lesson 3: out = a + b. The kernels are in vector_add.cu. */
#include "tour.h"

GPU_STEP add_with_one_thread(job j), add_with_one_block(job j);
GPU_STEP add_with_a_grid(job j), add_with_wide_loads(job j);

static void add_in_a_loop(job j)
{
    for (int i = 0; i < j.n; i++)
        j.out[i] = j.a[i] + j.b[i];
}

static void solve(job j, double *answer)
{
    for (int i = 0; i < j.n; i++)
        answer[i] = (double)j.a[i] + j.b[i];
}

static void pose_sum(tour *t, int n)
{
    pose(t, (problem){.n = n,
                      .shape = WN_SHAPE(n),
                      .has_b = true,
                      .outputs = n,
                      .solve = solve,
                      .bytes = 3 * 4.0 * n}); /* two floats are read and one is written */
}

/* A launch and a wait cost microseconds, however little the kernel does. */
static void find_the_crossing(tour *t)
{
    snprintf(t->title, sizeof t->title, "One add and a wait for it, by size");
    printf("\n%s\n", t->title);
    if (!have_gpu_for(t, "CPU against GPU"))
        return;
    const step cpu_step = {.run = add_in_a_loop};
    const step gpu_step = {.run = CUDA(add_with_wide_loads),
                           .needs_gpu = true,
                           .from = DEVICE,
                           .to = DEVICE,
                           .wait = true};
    int crossing = 0, largest = t->quick ? 1 << 10 : 1 << 22;
    printf("  %10s %10s %10s\n", "elements", "CPU", "GPU");
    for (int n = 256; n <= largest && !stopped(t); n *= n >= 1 << 12 && n < 1 << 18 ? 2 : 4) {
        pose_sum(t, n);
        result of_cpu = measure(t, cpu_step), of_gpu = measure(t, gpu_step);
        printf("  %10s %10s %10s\n", show_count(n).text, show_time(of_cpu.seconds).text,
               show_time(of_gpu.seconds).text);
        char name[32];
        snprintf(name, sizeof name, "CPU, %d", n);
        note_row(t, name, of_cpu);
        snprintf(name, sizeof name, "GPU, %d", n);
        note_row(t, name, of_gpu);
        if (of_gpu.seconds >= of_cpu.seconds)
            crossing = 0;
        else if (!crossing)
            crossing = n;
    }
    if (crossing)
        printf("  The GPU is ahead of one CPU core from %s elements.\n", show_count(crossing).text);
    else
        printf("  The GPU is not ahead at these sizes.\n");
}

void vector_add_lesson(tour *t)
{
    int n = t->quick ? 10003 : 20000003; /* no multiple of a block, nor of four */
    pose_sum(t, n);
    table(t, "Add two vectors of %s floats", show_count(n).text);
    on_cpu(t, "CPU, one core", add_in_a_loop);
    on_gpu(t, "GPU, one thread", CUDA(add_with_one_thread));
    on_gpu(t, "GPU, one block", CUDA(add_with_one_block));
    on_gpu(t, "GPU, a grid with a bounds check", CUDA(add_with_a_grid));
    on_gpu(t, "GPU, wide loads", CUDA(add_with_wide_loads));
    on_warpnet(t, "warpnet, wn_add", wn_add);
    if (!stopped(t))
        find_the_crossing(t);
}
