/* Lesson 6: the sum of n floats. The kernels are in reduce.cu. */
#include "tour.h"

GPU_STEP sum_with_a_tree(job j), sum_with_shuffles(job j), sum_with_16_a_thread(job j);

/* Each addition waits for the one before, and adds a small value to an ever larger sum. */
static void sum_sequentially(job j)
{
    float sum = 0;
    for (int i = 0; i < j.n; i++)
        sum += j.a[i];
    *j.out = sum;
}

/* The order of a tree: every addition joins two sums of about the same size. */
static float sum_of_halves(const float *values, int n) /* NOLINT(misc-no-recursion) */
{
    if (n == 1)
        return values[0];
    return sum_of_halves(values, n / 2) + sum_of_halves(values + n / 2, n - n / 2);
}

static void sum_pairwise(job j)
{
    *j.out = sum_of_halves(j.a, j.n);
}

static wn_tensor *warpnet_sum(const wn_tensor *a, const wn_tensor *b)
{
    (void)b;
    return wn_sum(a, WN_ALL);
}

static void solve(job j, double *answer)
{
    double sum = 0;
    for (int i = 0; i < j.n; i++)
        sum += j.a[i];
    *answer = sum;
}

void reduce_lesson(tour *t)
{
    int n = t->quick ? 70003 : 50000003;
    problem sum = {.n = n, .shape = WN_SHAPE(n), .outputs = 1, .solve = solve, .bytes = 4.0 * n};
    pose(t, sum);
    table(t, "Sum %s small whole numbers, which is exact in any order", show_count(n).text);
    on_cpu(t, "CPU, sequential", sum_sequentially);
    on_gpu(t, "GPU, a tree in shared memory", CUDA(sum_with_a_tree));
    on_gpu(t, "GPU, warp shuffles", CUDA(sum_with_shuffles));
    on_gpu(t, "GPU, shuffles, 16 values a thread", CUDA(sum_with_16_a_thread));
    on_warpnet(t, "warpnet, wn_sum", warpnet_sum);

    /* The true sum is near 25 million. A running float stops at 2^24, where adding less than 1
     * changes nothing, and that step passes only because its error is what this table is for. */
    sum.tolerance = 0.5;
    pose(t, sum);
    table(t, "Sum %s fractions between 0 and 1, and watch the error", show_count(n).text);
    on_cpu(t, "CPU, sequential", sum_sequentially);
    t->problem.tolerance = 1e-6;
    on_cpu(t, "CPU, pairwise", sum_pairwise);
    on_gpu(t, "GPU, a tree in shared memory", CUDA(sum_with_a_tree));
    on_warpnet(t, "warpnet, wn_sum", warpnet_sum);
}
