/* Lesson 4: out = a + b for n x n matrices. The kernels are in matrix_add.cu. */
#include "tour.h"

GPU_STEP add_with_a_2d_grid(job j), add_with_axes_swapped(job j);

static void add_row(job j, int row)
{
    for (int column = 0; column < j.n; column++)
        j.out[row * j.n + column] = j.a[row * j.n + column] + j.b[row * j.n + column];
}

static void add_sequentially(job j)
{
    for (int row = 0; row < j.n; row++)
        add_row(j, row);
}

/* A few threads, each with many rows: on a CPU a thread is too dear to spend on one element. */
static void add_with_threads(job j)
{
#pragma omp parallel for
    for (int row = 0; row < j.n; row++)
        add_row(j, row);
}

static void solve(job j, double *answer)
{
    for (int i = 0; i < j.n * j.n; i++)
        answer[i] = (double)j.a[i] + j.b[i];
}

static void add_matrices(tour *t, int n)
{
    pose(t, (problem){.n = n,
                      .shape = WN_SHAPE(n, n),
                      .has_b = true,
                      .outputs = (int64_t)n * n,
                      .solve = solve,
                      .bytes = 3 * 4.0 * n * n});
    table(t, "Add two %d x %d matrices", n, n);
    on_cpu(t, "CPU, sequential", add_sequentially);
    on_cpu(t, "CPU, threaded", add_with_threads);
    on_gpu(t, "GPU, a 2D grid", CUDA(add_with_a_2d_grid));
}

void matrix_add_lesson(tour *t)
{
    add_matrices(t, t->quick ? 100 : 4000);
    on_gpu(t, "GPU, the grid's axes swapped", CUDA(add_with_axes_swapped));
    on_warpnet(t, "warpnet, wn_add", wn_add);

    add_matrices(t, 3);
    if (t->gpu && !stopped(t))
        printf("  9 of the one block's 256 threads have work, on 1 of %d multiprocessors.\n",
               t->gpu->multiprocessors);
}
