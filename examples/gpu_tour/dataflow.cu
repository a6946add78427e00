/* Lesson 2: where the data is matters more than what is done to it. */
#include "job.h"

constexpr int THREADS = 256;

/* The same call serves both kinds of host memory. From pinned memory the GPU fetches the bytes by
 * itself. From ordinary, pageable memory the driver first copies them to a pinned buffer. */
GPU_STEP copy_to_device(job j)
{
    cudaMemcpy(j.out, j.a, j.n * sizeof(float), cudaMemcpyHostToDevice);
}

GPU_STEP copy_to_host(job j)
{
    cudaMemcpy(j.out, j.a, j.n * sizeof(float), cudaMemcpyDeviceToHost);
}

/* Adds rows that lie `stride` apart. A thread owns four columns, and walks down them. With a stride
 * of 0 it reads the first row again and again, and so finds it in the L2 cache. */
__global__ void fold(const float4 *rows, float4 *out, int width, int stride)
{
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width)
        return;
    float4 sum = {0, 0, 0, 0};
#pragma unroll 16
    for (int row = 0; row < FOLD_ROWS; row++) {
        float4 x = __ldcg(&rows[row * stride + column]); /* a load that skips the L1 cache */
        sum = {sum.x + x.x, sum.y + x.y, sum.z + x.z, sum.w + x.w};
    }
    out[column] = sum;
}

GPU_STEP fold_from_device_memory(job j)
{
    int width = j.n / 4;
    fold<<<blocks_for(width, THREADS), THREADS>>>((float4 *)j.a, (float4 *)j.out, width, width);
}

GPU_STEP fold_from_device_cache(job j)
{
    int width = j.n / 4;
    fold<<<blocks_for(width, THREADS), THREADS>>>((float4 *)j.a, (float4 *)j.out, width, 0);
}

/* One step of a long computation, with a thread for each value. */
__global__ void advance(float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] += 1;
}

GPU_STEP loop_with_copies(job j)
{
    size_t bytes = j.n * sizeof(float);
    for (int step = 0; step < LOOP_STEPS; step++) {
        cudaMemcpy(j.scratch, step == 0 ? j.a : j.out, bytes, cudaMemcpyHostToDevice);
        advance<<<blocks_for(j.n, THREADS), THREADS>>>(j.scratch, j.n);
        cudaMemcpy(j.out, j.scratch, bytes, cudaMemcpyDeviceToHost);
    }
}

/* The same three lines, with two of them moved out of the loop. */
GPU_STEP loop_on_device(job j)
{
    size_t bytes = j.n * sizeof(float);
    cudaMemcpy(j.scratch, j.a, bytes, cudaMemcpyHostToDevice);
    for (int step = 0; step < LOOP_STEPS; step++)
        advance<<<blocks_for(j.n, THREADS), THREADS>>>(j.scratch, j.n);
    cudaMemcpy(j.out, j.scratch, bytes, cudaMemcpyDeviceToHost);
}
