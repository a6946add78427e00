/* Lesson 6: the sum of n floats. Each block sums a range, and the next launch sums those sums. */
#include "job.h"

constexpr int THREADS = 256, WARP = 32;

/* Blocks cannot wait for each other, but a launch waits for the one before. */
static void sum_in_passes(void (*kernel)(const float *, float *, int), int per_block, job j)
{
    const float *values = j.a;
    float *sums = j.scratch;
    int n = j.n;
    while (n > per_block) {
        int blocks = blocks_for(n, per_block);
        kernel<<<blocks, THREADS>>>(values, sums, n);
        values = sums, sums += blocks, n = blocks;
    }
    kernel<<<1, THREADS>>>(values, j.out, n);
}

/* A thread for each value. In every round the lower half of what is left adds the upper half to
 * itself: 256 values take 8 rounds, with a barrier after each. */
__global__ void tree(const float *values, float *sums, int n)
{
    __shared__ float partial[THREADS];
    int t = threadIdx.x, i = blockIdx.x * THREADS + t;
    partial[t] = i < n ? values[i] : 0;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (t < half)
            partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = partial[0];
}

GPU_STEP sum_with_a_tree(job j)
{
    sum_in_passes(tree, THREADS, j);
}

/* The same tree within a warp, whose threads can read each other's registers: no memory and no
 * barrier. The sum ends up in the warp's first thread. */
__device__ float warp_sum(float x)
{
    for (int half = WARP / 2; half > 0; half /= 2)
        x += __shfl_down_sync(0xffffffff, x, half);
    return x;
}

/* A thread first adds up EACH values on its own. Every warp then sums its threads, and the first
 * warp sums the warps, which takes the block's only barrier. */
template <int EACH>
__global__ void shuffles(const float *values, float *sums, int n)
{
    __shared__ float of_warp[THREADS / WARP];
    int t = threadIdx.x, first = blockIdx.x * THREADS * EACH + t;
    float x = 0;
    for (int k = 0; k < EACH; k++) {
        int i = first + k * THREADS; /* neighbouring threads read neighbouring floats */
        x += i < n ? values[i] : 0;
    }
    x = warp_sum(x);
    if (t % WARP == 0)
        of_warp[t / WARP] = x;
    __syncthreads();
    if (t < WARP)
        x = warp_sum(t < THREADS / WARP ? of_warp[t] : 0);
    if (t == 0)
        sums[blockIdx.x] = x;
}

GPU_STEP sum_with_shuffles(job j)
{
    sum_in_passes(shuffles<1>, THREADS, j);
}

GPU_STEP sum_with_16_a_thread(job j)
{
    sum_in_passes(shuffles<16>, 16 * THREADS, j);
}
