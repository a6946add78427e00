/* Lesson 5: out = a b for n x n matrices. The kernels are in matmul.cu. */
#include <string.h>

#include "tour.h"

GPU_STEP multiply_with_one_block(job j), multiply_with_a_grid(job j);
GPU_STEP multiply_with_tiles_of_8(job j), multiply_with_tiles_of_16(job j);
GPU_STEP multiply_with_tiles_of_32(job j), multiply_with_register_tiles(job j);

/* The definition. It walks down a column of b, and uses one float of each cache line fetched. */
static void multiply_naively(job j)
{
    int n = j.n;
    for (int row = 0; row < n; row++)
        for (int column = 0; column < n; column++) {
            float sum = 0;
            for (int k = 0; k < n; k++)
                sum += j.a[row * n + k] * j.b[k * n + column];
            j.out[row * n + column] = sum;
        }
}

/* Takes b in blocks of rows that fit the cache, and is done with each before it fetches the next.
 * The innermost loop runs along a row, so the compiler can use vector instructions. */
static void multiply_in_blocks(job j)
{
    enum { BLOCK = 32 };
    int n = j.n;
    memset(j.out, 0, sizeof(float) * n * n);
    for (int start = 0; start < n; start += BLOCK)
        for (int row = 0; row < n; row++)
            for (int k = start; k < start + BLOCK && k < n; k++) {
                float factor = j.a[row * n + k];
                for (int column = 0; column < n; column++)
                    j.out[row * n + column] += factor * j.b[k * n + column];
            }
}

static void solve(job j, double *answer)
{
    int n = j.n;
    memset(answer, 0, sizeof(double) * n * n);
#pragma omp parallel for
    for (int row = 0; row < n; row++)
        for (int k = 0; k < n; k++)
            for (int column = 0; column < n; column++)
                answer[row * n + column] += (double)j.a[row * n + k] * j.b[k * n + column];
}

void matmul_lesson(tour *t)
{
    int n = t->quick ? 75 : 1000;
    pose(t, (problem){.n = n,
                      .shape = WN_SHAPE(n, n),
                      .has_b = true,
                      .outputs = (int64_t)n * n,
                      .solve = solve,
                      .flops = 2.0 * n * n * n});
    table(t, "Multiply two %d x %d matrices", n, n);
    on_cpu(t, "CPU, one core, naive", multiply_naively);
    on_cpu(t, "CPU, one core, blocked", multiply_in_blocks);
    on_gpu(t, "GPU, one block", CUDA(multiply_with_one_block));
    on_gpu(t, "GPU, naive grid", CUDA(multiply_with_a_grid));
    on_gpu(t, "GPU, shared-memory tiles of 8", CUDA(multiply_with_tiles_of_8));
    on_gpu(t, "GPU, shared-memory tiles of 16", CUDA(multiply_with_tiles_of_16));
    on_gpu(t, "GPU, shared-memory tiles of 32", CUDA(multiply_with_tiles_of_32));
    on_gpu(t, "GPU, register tiles", CUDA(multiply_with_register_tiles));
    on_warpnet(t, "warpnet, wn_matmul", wn_matmul);
}
