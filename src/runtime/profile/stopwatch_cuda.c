/* The GPU's stopwatch: an event on the stream before and after the work. The pairs form a ring, and
 * each is read only when its turn comes again, so timing does not make the host wait. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "runtime/profile/profile.h"

enum { SPANS = 1024, MAX_NODES = 32 };

typedef struct {
    cudaEvent_t start, stop;
    double *seconds; /* where the time belongs; NULL once it is there */
} span;

typedef struct {
    wni_stopwatch watch;
    const wni_device *device;
    int index;
    cudaStream_t capture;
    span spans[SPANS];
    int next;
} cuda_stopwatch;

static void settle(span *s)
{
    float milliseconds;
    if (s->seconds && !cudaEventSynchronize(s->stop) &&
        !cudaEventElapsedTime(&milliseconds, s->start, s->stop))
        *s->seconds += 1e-3 * milliseconds;
    s->seconds = NULL;
}

static void cuda_start(wni_stopwatch *watch)
{
    cuda_stopwatch *w = (cuda_stopwatch *)watch;
    cudaSetDevice(w->index);
    settle(&w->spans[w->next]);
    cudaEventRecord(w->spans[w->next].start, w->device->machine.stream);
}

static void cuda_stop(wni_stopwatch *watch, double *seconds)
{
    cuda_stopwatch *w = (cuda_stopwatch *)watch;
    cudaEventRecord(w->spans[w->next].stop, w->device->machine.stream);
    w->spans[w->next].seconds = seconds;
    w->next = (w->next + 1) % SPANS;
}

/* Only a launcher knows its grid. Captured into a graph that never runs, it shows it. This also
 * loads the kernel's code, which would else count towards its first launch. */
static int64_t cuda_blocks(wni_stopwatch *watch, const wni_kernel *kernel, const void *arguments)
{
    cuda_stopwatch *w = (cuda_stopwatch *)watch;
    wni_machine capturing = w->device->machine;
    capturing.stream = w->capture;
    if (!kernel->cuda || cudaSetDevice(w->index) ||
        cudaStreamBeginCapture(w->capture, cudaStreamCaptureModeRelaxed))
        return 0;
    kernel->cuda(arguments, &capturing);
    cudaGraph_t graph = NULL;
    cudaGraphNode_t nodes[MAX_NODES];
    size_t count = MAX_NODES;
    if (cudaStreamEndCapture(w->capture, &graph) || cudaGraphGetNodes(graph, nodes, &count))
        count = 0;
    int64_t blocks = 0;
    for (size_t i = 0; i < count && i < MAX_NODES; i++) {
        enum cudaGraphNodeType type;
        struct cudaKernelNodeParams k;
        if (!cudaGraphNodeGetType(nodes[i], &type) && type == cudaGraphNodeTypeKernel &&
            !cudaGraphKernelNodeGetParams(nodes[i], &k))
            blocks = wni_max(blocks, (int64_t)k.gridDim.x * k.gridDim.y * k.gridDim.z);
    }
    if (graph)
        cudaGraphDestroy(graph);
    cudaGetLastError(); /* a launcher's failure is for the real launch to report */
    return blocks;
}

static void cuda_close(wni_stopwatch *watch)
{
    cuda_stopwatch *w = (cuda_stopwatch *)watch;
    cudaSetDevice(w->index);
    for (span *s = w->spans; s < w->spans + SPANS; s++) {
        settle(s);
        if (s->start)
            cudaEventDestroy(s->start);
        if (s->stop)
            cudaEventDestroy(s->stop);
    }
    if (w->capture)
        cudaStreamDestroy(w->capture);
    cudaGetLastError();
    free(w);
}

wni_stopwatch *wni_cuda_stopwatch(const wni_device *device)
{
    cuda_stopwatch *w = calloc(1, sizeof *w);
    if (!w)
        return NULL;
    w->watch = (wni_stopwatch){cuda_start, cuda_stop, cuda_blocks, cuda_close};
    w->device = device;
    bool failed =
        cudaGetDevice(&w->index) || cudaStreamCreateWithFlags(&w->capture, cudaStreamNonBlocking);
    for (span *s = w->spans; s < w->spans + SPANS && !failed; s++)
        failed = cudaEventCreate(&s->start) || cudaEventCreate(&s->stop);
    if (!failed)
        return &w->watch;
    cuda_close(&w->watch);
    return NULL;
}
