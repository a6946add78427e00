/* Lesson 7: running sums, out[i] = a[0] + ... + a[i]. The kernels are in scan.cu. */
#include "tour.h"

GPU_STEP scan_with_one_block(job j), scan_in_passes(job j);

/* Each output seems to need the one before it. */
static void scan_sequentially(job j)
{
    float sum = 0;
    for (int i = 0; i < j.n; i++)
        j.out[i] = sum += j.a[i];
}

static wn_tensor *warpnet_scan(const wn_tensor *a, const wn_tensor *b)
{
    (void)b;
    return wn_cumsum(a, 0, NULL);
}

static void solve(job j, double *answer)
{
    double sum = 0;
    for (int i = 0; i < j.n; i++)
        answer[i] = sum += j.a[i];
}

void scan_lesson(tour *t)
{
    int n = t->quick ? 300003 : 20000003;
    pose(t, (problem){
                .n = n, .shape = WN_SHAPE(n), .outputs = n, .solve = solve, .bytes = 2 * 4.0 * n});
    table(t, "Running sums of %s floats", show_count(n).text);
    on_cpu(t, "CPU, sequential", scan_sequentially);
    on_gpu(t, "GPU, within one block", CUDA(scan_with_one_block));
    on_gpu(t, "GPU, several passes", CUDA(scan_in_passes));
    on_warpnet(t, "warpnet, wn_cumsum", warpnet_scan);
}
