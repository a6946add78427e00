/* Lesson 4: out = a + b for n x n matrices, stored row after row. */
#include "job.h"

constexpr int SIDE = 16; /* a block is SIDE x SIDE threads */

/* A thread for each element, found by two coordinates. A warp is made of threads that follow each
 * other in x. So x must run along a row: then the warp's floats lie side by side in memory. */
__global__ void add_x_along_rows(const float *a, const float *b, float *out, int n)
{
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n && column < n)
        out[row * n + column] = a[row * n + column] + b[row * n + column];
}

GPU_STEP add_with_a_2d_grid(job j)
{
    dim3 grid(blocks_for(j.n, SIDE), blocks_for(j.n, SIDE)), block(SIDE, SIDE);
    add_x_along_rows<<<grid, block>>>(j.a, j.b, j.out, j.n);
}

/* The same with x and y swapped. The result is as right, but a warp now touches 16 rows, and uses a
 * quarter of each 32-byte sector that it fetches. */
__global__ void add_x_down_columns(const float *a, const float *b, float *out, int n)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    int column = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < n && column < n)
        out[row * n + column] = a[row * n + column] + b[row * n + column];
}

GPU_STEP add_with_axes_swapped(job j)
{
    dim3 grid(blocks_for(j.n, SIDE), blocks_for(j.n, SIDE)), block(SIDE, SIDE);
    add_x_down_columns<<<grid, block>>>(j.a, j.b, j.out, j.n);
}
