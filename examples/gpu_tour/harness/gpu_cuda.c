/* The CUDA runtime's part in the harness. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "gpu.h"

static gpu this_gpu;

static void *allocate(place where, size_t bytes)
{
    void *memory = NULL;
    cudaError_t error =
        where == PINNED ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    return error ? NULL : memory;
}

static void release(place where, void *memory)
{
    if (where == PINNED)
        cudaFreeHost(memory);
    else
        cudaFree(memory);
}

static void copy(void *to, const void *from, size_t bytes)
{
    cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
    cudaDeviceSynchronize();
}

static const char *wait_for_gpu(void)
{
    cudaDeviceSynchronize();
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : NULL;
}

static launch_shape shape_of_kernel(const struct cudaKernelNodeParams *k)
{
    int blocks = (int)(k->gridDim.x * k->gridDim.y), threads = (int)(k->blockDim.x * k->blockDim.y);
    /* Registers and shared memory limit how many blocks a multiprocessor holds at once. */
    int each = 0;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, k->func, threads, k->sharedMemBytes);
    int room = each * this_gpu.multiprocessors;
    double warps = (double)(blocks < room ? blocks : room) * blocks_for(threads, this_gpu.warp);
    double places = (double)this_gpu.multiprocessors * this_gpu.threads_per_multiprocessor;
    return (launch_shape){blocks, threads, warps * this_gpu.warp / places};
}

/* Captures the step's launches in a graph, without running them, and reads their grids there. */
static launch_shape shape_of(void (*run)(job j), job j)
{
    enum { MAX_NODES = 16 };
    cudaGraph_t graph;
    cudaGraphNode_t nodes[MAX_NODES];
    size_t count = MAX_NODES;
    launch_shape largest = {0};
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed);
    run(j);
    if (cudaStreamEndCapture(cudaStreamPerThread, &graph))
        return largest;
    cudaGraphGetNodes(graph, nodes, &count);
    for (size_t i = 0; i < count && i < MAX_NODES; i++) {
        enum cudaGraphNodeType type;
        struct cudaKernelNodeParams kernel;
        if (cudaGraphNodeGetType(nodes[i], &type) || type != cudaGraphNodeTypeKernel ||
            cudaGraphKernelNodeGetParams(nodes[i], &kernel))
            continue;
        launch_shape shape = shape_of_kernel(&kernel);
        largest = shape.blocks > largest.blocks ? shape : largest;
    }
    cudaGraphDestroy(graph);
    return largest;
}

const gpu *gpu_open(int index)
{
    struct cudaDeviceProp p;
    int core_khz, memory_khz;
    if (cudaSetDevice(index) || cudaGetDeviceProperties(&p, index) ||
        cudaDeviceGetAttribute(&core_khz, cudaDevAttrClockRate, index) ||
        cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index))
        return NULL;
    /* The one figure that the runtime does not tell: float32 lanes in a multiprocessor. */
    int lanes = p.major == 7 || (p.major == 8 && p.minor == 0) ? 64 : 128;
    this_gpu = (gpu){
        .major = p.major,
        .minor = p.minor,
        .multiprocessors = p.multiProcessorCount,
        .lanes = lanes,
        .warp = p.warpSize,
        .threads_per_block = p.maxThreadsPerBlock,
        .threads_per_multiprocessor = p.maxThreadsPerMultiProcessor,
        .blocks_per_multiprocessor = p.maxBlocksPerMultiProcessor,
        .hertz = 1e3 * core_khz,
        .registers = 4.0 * p.regsPerMultiprocessor,
        .shared_per_block = (double)p.sharedMemPerBlock,
        .shared = (double)p.sharedMemPerMultiprocessor,
        .l2 = p.l2CacheSize,
        .memory = (double)p.totalGlobalMem,
        /* The bus moves data twice a cycle, and a lane multiplies and adds once a cycle. */
        .bytes_per_second = 2 * 1e3 * memory_khz * p.memoryBusWidth / 8,
        .flops_per_second = 2 * 1e3 * core_khz * lanes * p.multiProcessorCount,
        .allocate = allocate,
        .release = release,
        .copy = copy,
        .wait = wait_for_gpu,
        .shape_of = shape_of,
    };
    snprintf(this_gpu.name, sizeof this_gpu.name, "%s", p.name);
    return &this_gpu;
}
