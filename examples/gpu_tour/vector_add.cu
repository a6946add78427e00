/* Lesson 3: out = a + b. Each kernel divides the same loop among more threads. */
#include "job.h"

constexpr int THREADS = 256;

/* The CPU's loop, unchanged. One GPU thread is slow, and waits out every load alone. */
__global__ void add_alone(const float *a, const float *b, float *out, int n)
{
    for (int i = 0; i < n; i++)
        out[i] = a[i] + b[i];
}

GPU_STEP add_with_one_thread(job j)
{
    add_alone<<<1, 1>>>(j.a, j.b, j.out, j.n); /* <<<blocks, threads in each>>> */
}

/* The threads of a block take turns: thread t adds elements t, t + 256, t + 512, ... Neighbours
 * read neighbouring floats, so a warp's 32 loads become one. But a block lives on one
 * multiprocessor. */
__global__ void add_in_turns(const float *a, const float *b, float *out, int n)
{
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        out[i] = a[i] + b[i];
}

GPU_STEP add_with_one_block(job j)
{
    add_in_turns<<<1, THREADS>>>(j.a, j.b, j.out, j.n);
}

/* A thread for each element: the loop has become the grid, whose blocks spread over the whole GPU.
 * The last block reaches past the end, so each thread checks that its element exists. */
__global__ void add_one(const float *a, const float *b, float *out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = a[i] + b[i];
}

GPU_STEP add_with_a_grid(job j)
{
    add_one<<<blocks_for(j.n, THREADS), THREADS>>>(j.a, j.b, j.out, j.n);
}

/* A thread for every four elements, read with one 16-byte load, so that four times the bytes are on
 * their way at once. The address must be a multiple of 16, as those from cudaMalloc are. */
__global__ void add_four(const float *a, const float *b, float *out, int n)
{
    int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 4 <= n) {
        float4 x = *(const float4 *)&a[i], y = *(const float4 *)&b[i];
        *(float4 *)&out[i] = {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
    } else {
        for (; i < n; i++) /* up to three are left over */
            out[i] = a[i] + b[i];
    }
}

GPU_STEP add_with_wide_loads(job j)
{
    add_four<<<blocks_for(j.n, 4 * THREADS), THREADS>>>(j.a, j.b, j.out, j.n);
}
