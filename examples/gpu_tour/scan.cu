/* Lesson 7: running sums, out[i] = a[0] + ... + a[i]. */
#include "job.h"

constexpr int THREADS = 512; /* and as many values in a tile */

/* The running sum over a block's threads, of one value each. A thread adds the sum 1 place to its
 * left, then 2, then 4, ..., and so covers twice as much in each round. Leaves all sums in `sums`.
 */
__device__ float scan_block(float x, float sums[THREADS])
{
    int t = threadIdx.x;
    sums[t] = x;
    __syncthreads();
    for (int reach = 1; reach < THREADS; reach *= 2) {
        if (t >= reach)
            x += sums[t - reach];
        __syncthreads(); /* all have read the old sums */
        sums[t] = x;
        __syncthreads(); /* all have written the new ones */
    }
    return x;
}

/* One block walks the array tile by tile, and carries the total so far. */
__global__ void scan_alone(const float *values, float *out, int n)
{
    __shared__ float sums[THREADS];
    float carry = 0;
    for (int start = 0; start < n; start += THREADS) {
        int i = start + threadIdx.x;
        float sum = scan_block(i < n ? values[i] : 0, sums);
        if (i < n)
            out[i] = carry + sum;
        carry += sums[THREADS - 1];
        __syncthreads(); /* before the next tile overwrites that */
    }
}

GPU_STEP scan_with_one_block(job j)
{
    scan_alone<<<1, THREADS>>>(j.a, j.out, j.n);
}

/* A block for each tile, which it scans as if the array began there. It also notes the total. */
__global__ void scan_tiles(const float *values, float *out, float *totals, int n)
{
    __shared__ float sums[THREADS];
    int i = blockIdx.x * THREADS + threadIdx.x;
    float sum = scan_block(i < n ? values[i] : 0, sums);
    if (i < n)
        out[i] = sum;
    if (threadIdx.x == THREADS - 1)
        totals[blockIdx.x] = sum;
}

/* Every tile but the first adds all that came before it. */
__global__ void add_carries(float *out, const float *running_totals, int n)
{
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (blockIdx.x > 0 && i < n)
        out[i] += running_totals[blockIdx.x - 1];
}

/* The carries are the running sums of the tiles' totals: the same problem, 512 times smaller. The
 * price is that the array is read and written twice. */
static void scan(const float *values, float *out, float *totals, int n)
{
    int tiles = blocks_for(n, THREADS);
    scan_tiles<<<tiles, THREADS>>>(values, out, totals, n);
    if (tiles > 1) {
        scan(totals, totals, totals + tiles, tiles);
        add_carries<<<tiles, THREADS>>>(out, totals, n);
    }
}

GPU_STEP scan_in_passes(job j)
{
    scan(j.a, j.out, j.scratch, j.n);
}
