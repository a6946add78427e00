/* Lesson 5: out = a b for n x n matrices. Each input is needed n times, and each kernel fetches it
 * less often than the one before. */
#include "job.h"

__device__ float dot(const float *a, const float *b, int row, int column, int n)
{
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    return sum;
}

/* A thread for each output, which reads a whole row and a whole column: two loads for every
 * multiply-add. A grid smaller than the matrix moves on until it has covered it. */
__global__ void naive(const float *a, const float *b, float *out, int n)
{
    int first_row = blockIdx.y * blockDim.y + threadIdx.y;
    int first_column = blockIdx.x * blockDim.x + threadIdx.x;
    for (int row = first_row; row < n; row += gridDim.y * blockDim.y)
        for (int column = first_column; column < n; column += gridDim.x * blockDim.x)
            out[row * n + column] = dot(a, b, row, column, n);
}

GPU_STEP multiply_with_one_block(job j)
{
    naive<<<1, dim3(32, 32)>>>(j.a, j.b, j.out, j.n);
}

GPU_STEP multiply_with_a_grid(job j)
{
    int blocks = blocks_for(j.n, 16);
    naive<<<dim3(blocks, blocks), dim3(16, 16)>>>(j.a, j.b, j.out, j.n);
}

/* Zeros beyond the edges add nothing to a sum, so tiles need not divide the matrix. */
__device__ float at(const float *matrix, int row, int column, int n)
{
    return row < n && column < n ? matrix[row * n + column] : 0;
}

/* A block owns a TILE x TILE square of outputs. It walks along k, and at each stop its threads
 * fetch one tile of a and one of b into shared memory, a float each. Every float is then used TILE
 * times. */
template <int TILE>
__global__ void shared_tiles(const float *a, const float *b, float *out, int n)
{
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int y = threadIdx.y, row = blockIdx.y * TILE + y;
    int x = threadIdx.x, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = at(a, row, start + x, n);
        b_tile[y][x] = at(b, start + y, column, n);
        __syncthreads(); /* the tiles are whole before anyone reads them */
        for (int k = 0; k < TILE; k++)
            sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads(); /* and all have read them before anyone writes the next */
    }
    if (row < n && column < n)
        out[row * n + column] = sum;
}

template <int TILE>
static void multiply_with_tiles(job j)
{
    int blocks = blocks_for(j.n, TILE);
    shared_tiles<TILE><<<dim3(blocks, blocks), dim3(TILE, TILE)>>>(j.a, j.b, j.out, j.n);
}

GPU_STEP multiply_with_tiles_of_8(job j)
{
    multiply_with_tiles<8>(j);
}

GPU_STEP multiply_with_tiles_of_16(job j)
{
    multiply_with_tiles<16>(j);
}

GPU_STEP multiply_with_tiles_of_32(job j)
{
    multiply_with_tiles<32>(j);
}

constexpr int SIDE = 16;          /* a block is SIDE x SIDE threads */
constexpr int EACH = 4;           /* a thread owns EACH x EACH outputs */
constexpr int SPAN = SIDE * EACH; /* so a block owns SPAN x SPAN */

/* The same idea, one level down. A thread keeps 4 x 4 sums in registers, so 4 floats of a and 4 of
 * b from shared memory feed 16 multiply-adds, where above 2 floats fed 1. */
__global__ void register_tiles(const float *a, const float *b, float *out, int n)
{
    __shared__ float a_tile[SPAN][SIDE], b_tile[SIDE][SPAN];
    int y = threadIdx.y, top = blockIdx.y * SPAN;
    int x = threadIdx.x, left = blockIdx.x * SPAN;
    float sums[EACH][EACH] = {};
    for (int start = 0; start < n; start += SIDE) {
        for (int i = 0; i < SPAN; i += SIDE) {
            a_tile[i + y][x] = at(a, top + i + y, start + x, n);
            b_tile[y][i + x] = at(b, start + y, left + i + x, n);
        }
        __syncthreads();
#pragma unroll /* with every index a constant, `sums` can live in registers */
        for (int k = 0; k < SIDE; k++)
            for (int r = 0; r < EACH; r++)
                for (int c = 0; c < EACH; c++)
                    sums[r][c] += a_tile[y * EACH + r][k] * b_tile[k][x * EACH + c];
        __syncthreads();
    }
    for (int r = 0; r < EACH; r++)
        for (int c = 0; c < EACH; c++) {
            int row = top + y * EACH + r, column = left + x * EACH + c;
            if (row < n && column < n)
                out[row * n + column] = sums[r][c];
        }
}

GPU_STEP multiply_with_register_tiles(job j)
{
    int blocks = blocks_for(j.n, SPAN);
    register_tiles<<<dim3(blocks, blocks), dim3(SIDE, SIDE)>>>(j.a, j.b, j.out, j.n);
}
