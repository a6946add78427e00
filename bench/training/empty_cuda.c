/* Starts the GPU and exits: the least that any CUDA program costs. */
#include <cuda_runtime_api.h>

int main(void)
{
    return cudaFree(0) != cudaSuccess;
}
