/* The CUDA backend: one stream, with recordings as graphs. A GPU takes a few tenths of a second to
 * start, so a thread starts it while the program goes on to read its data. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"

typedef struct {
    wni_device device;
    int index;
    wni_state first; /* kept here, since the copy to the device may read it late */
    bool borrows_stream, portable;
    bool shares_pages; /* with the host, as Grace Hopper does */
    pthread_t starter;
    bool starting;
    cudaError_t started;
    cudaStream_t lanes[WNI_LANES]; /* graphs are captured here, and run elsewhere */
} cuda_device;

static const char *cause(cudaError_t error)
{
    if (!error)
        return NULL;
    cudaGetLastError(); /* or the next launch would report it again */
    if (error == cudaErrorNoKernelImageForDevice)
        return getenv("CUDA_FORCE_PTX_JIT")
                   ? "CUDA_FORCE_PTX_JIT is set, and this build (" WNI_ARCHITECTURES
                     ") has no PTX for the GPU; unset it"
                   : "this build (" WNI_ARCHITECTURES ") has no code for the GPU; build again "
                     "with -DWARPNET_CUDA_ARCHITECTURES=native";
    if (error == cudaErrorUnsupportedPtxVersion)
        return "the NVIDIA driver is too old to compile this build's PTX; update the driver, or "
               "build again with -DWARPNET_CUDA_ARCHITECTURES=native";
    return cudaGetErrorString(error);
}

static cudaError_t create(cuda_device *gpu)
{
    wni_machine *machine = &gpu->device.machine;
    cudaStream_t stream = machine->stream;
    void *pinned = NULL, *state = NULL;
    cudaError_t error = cudaSetDevice(gpu->index);
    if (!error) /* which also fails if the driver finds no code that it can load */
        error = (cudaError_t)wni_probe_capabilities(gpu->device.name, &machine->has);
    if (gpu->portable)
        machine->has = (wni_capabilities){0};
    if (!error && !gpu->borrows_stream)
        error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    for (int lane = 0; lane < WNI_LANES && !error; lane++)
        error = cudaStreamCreateWithFlags(&gpu->lanes[lane], cudaStreamNonBlocking);
    if (!error)
        error = cudaHostAlloc(&pinned, WNI_STAGING_BYTES + sizeof(wni_fault), cudaHostAllocMapped);
    error = error ? error : cudaMalloc(&state, sizeof(wni_state));
    error = error ? error : cudaMalloc(&machine->mailbox, WNI_MAILBOX_BYTES);
    error = error ? error : cudaMemsetAsync(machine->mailbox, 0, WNI_MAILBOX_BYTES, stream);
    machine->stream = stream;
    machine->state = state;
    gpu->device.staging = pinned;
    if (error)
        return error;
    gpu->first.report = gpu->device.report = (wni_fault *)((char *)pinned + WNI_STAGING_BYTES);
    memset(gpu->device.report, 0, sizeof(wni_fault));
    return cudaMemcpyAsync(state, &gpu->first, sizeof gpu->first, cudaMemcpyHostToDevice, stream);
}

static void *start(void *device)
{
    cuda_device *gpu = device;
    gpu->started = create(gpu);
    return NULL;
}

/* Every function below begins here. */
static cudaError_t use(wni_device *device)
{
    cuda_device *gpu = (cuda_device *)device;
    if (gpu->starting)
        pthread_join(gpu->starter, NULL);
    gpu->starting = false;
    return gpu->started ? gpu->started : cudaSetDevice(gpu->index);
}

static const char *cuda_allocate(wni_device *device, size_t bytes, void **data)
{
    cudaError_t error = use(device);
    if (error)
        return cause(error);
    error = cudaMalloc(data, bytes);
    if (error)
        *data = NULL;
    const char *failure = cause(error);
    return error == cudaErrorMemoryAllocation ? NULL : failure;
}

static void cuda_release(wni_device *device, void *data)
{
    if (!use(device)) {
        cudaStreamSynchronize(device->machine.stream);
        cudaFree(data);
    }
}

static const char *cuda_inspect(wni_device *device, const void *data)
{
    struct cudaPointerAttributes memory;
    cudaError_t error = use(device);
    error = error ? error : cudaPointerGetAttributes(&memory, data);
    if (error)
        return cause(error);
    if (memory.type == cudaMemoryTypeDevice && memory.device != ((cuda_device *)device)->index)
        return "the memory is another GPU's";
    return memory.type == cudaMemoryTypeUnregistered
               ? "the memory is the host's; wn_tensor_from copies it"
               : NULL;
}

static const char *cuda_upload(wni_device *device, void *to, const void *from, size_t bytes)
{
    struct cudaPointerAttributes source;
    cudaError_t error = use(device);
    cudaStream_t stream = device->machine.stream;
    error = error ? error : cudaPointerGetAttributes(&source, from);
    error = error ? error : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    /* The driver takes its copy at once only of memory that the GPU cannot read for itself. */
    if (!error &&
        (source.type != cudaMemoryTypeUnregistered || ((cuda_device *)device)->shares_pages))
        error = cudaStreamSynchronize(stream);
    return cause(error);
}

static const char *cuda_download(wni_device *device, void *to, const void *from, size_t bytes)
{
    cudaError_t error = use(device);
    return cause(error
                     ? error
                     : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->machine.stream));
}

static const char *cuda_wait(wni_device *device)
{
    cudaError_t error = use(device);
    return cause(error ? error : cudaStreamSynchronize(device->machine.stream));
}

static const char *run(const wni_kernel *kernel, const void *arguments, const wni_machine *machine)
{
    if (!kernel->cuda)
        return "it has no GPU code";
    kernel->cuda(arguments, machine);
    return cause(cudaGetLastError());
}

static const char *cuda_launch(wni_device *device, const wni_kernel *kernel, const void *arguments)
{
    cudaError_t error = use(device);
    return error ? cause(error) : run(kernel, arguments, &device->machine);
}

/* Issues each call on its lane's stream, with an event after it. In a capture, a wait for an event
 * becomes an edge of the graph, and a programmatic one if the kernel that follows allows that. */
static const char *capture(cuda_device *gpu, const wni_call *calls, int64_t count)
{
    cudaEvent_t *ended = calloc((size_t)count, sizeof(cudaEvent_t)), last[WNI_LANES] = {0};
    const char *failure = ended ? NULL : "out of host memory";
    wni_machine machine = gpu->device.machine;
    for (int64_t i = 0; i < count && !failure; i++) {
        cudaStream_t stream = machine.stream = gpu->lanes[calls[i].lane];
        cudaError_t error = cudaEventCreateWithFlags(&ended[i], cudaEventDisableTiming);
        for (int lane = 0; lane < WNI_LANES && !error; lane++)
            if (calls[i].waits_for[lane] >= 0)
                error = cudaStreamWaitEvent(stream, ended[calls[i].waits_for[lane]], 0);
        failure = error ? cause(error) : run(calls[i].kernel, calls[i].arguments, &machine);
        failure = failure ? failure : cause(cudaEventRecord(ended[i], stream));
        last[calls[i].lane] = ended[i];
    }
    for (int lane = 1; lane < WNI_LANES && !failure; lane++)
        if (last[lane]) /* a capture must end in the stream where it began */
            failure = cause(cudaStreamWaitEvent(gpu->lanes[0], last[lane], 0));
    for (int64_t i = 0; ended && i < count && ended[i]; i++)
        cudaEventDestroy(ended[i]);
    free(ended);
    return failure;
}

static const char *cuda_compile(wni_device *device, const wni_call *calls, int64_t count,
                                void **graph)
{
    cuda_device *gpu = (cuda_device *)device;
    cudaError_t error = use(device);
    error = error ? error : cudaStreamBeginCapture(gpu->lanes[0], cudaStreamCaptureModeRelaxed);
    if (error)
        return cause(error);
    const char *failure = capture(gpu, calls, count);
    cudaGraph_t captured = NULL;
    cudaGraphExec_t executable = NULL;
    error = cudaStreamEndCapture(gpu->lanes[0], &captured);
    if (!error && !failure)
        error = cudaGraphInstantiateWithFlags(&executable, captured, 0);
    if (captured)
        cudaGraphDestroy(captured);
    *graph = executable;
    const char *ending = cause(error);
    return failure ? failure : ending;
}

static const char *cuda_replay(wni_device *device, void *graph)
{
    cudaError_t error = use(device);
    return cause(error ? error : cudaGraphLaunch(graph, device->machine.stream));
}

static void cuda_discard(wni_device *device, void *graph)
{
    if (!use(device))
        cudaGraphExecDestroy(graph);
}

static void cuda_close(wni_device *device)
{
    cuda_device *gpu = (cuda_device *)device;
    use(device);
    if (device->machine.stream || gpu->borrows_stream)
        cudaStreamSynchronize(device->machine.stream);
    if (device->machine.stream && !gpu->borrows_stream)
        cudaStreamDestroy(device->machine.stream);
    for (int lane = 0; lane < WNI_LANES && gpu->lanes[lane]; lane++)
        cudaStreamDestroy(gpu->lanes[lane]);
    if (device->staging) { /* on a GPU that did not start, even freeing NULL would try again */
        cudaFree(device->machine.state);
        cudaFree(device->machine.mailbox);
        cudaFreeHost(device->staging);
    }
    cudaGetLastError();
    free(gpu);
}

static const wni_backend cuda_backend = {cuda_allocate, cuda_release, cuda_inspect, cuda_upload,
                                         cuda_download, cuda_wait,    cuda_launch,  cuda_compile,
                                         cuda_replay,   cuda_discard, cuda_close};

static bool find_gpu(int index, struct cudaDeviceProp *properties, char *why, size_t size)
{
    /* With no driver at all the runtime says "insufficient driver"; the version tells which. */
    int driver = 0, count = 0;
    cudaDriverGetVersion(&driver);
    if (!wni_driver_suits(driver, CUDART_VERSION, why, size))
        return false;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (!error && index < count)
        error = cudaGetDeviceProperties(properties, index);
    if (error)
        snprintf(why, size, "%s; check nvidia-smi and CUDA_VISIBLE_DEVICES", cause(error));
    else if (index >= count)
        snprintf(why, size, "there is no GPU %d; this machine has %d, counted from 0", index,
                 count);
    else
        return wni_gpu_suits(properties->major * 10 + properties->minor, WNI_ARCHITECTURES, why,
                             size);
    return false;
}

/* Tests stand in for a smaller card by lowering what this one has. */
static int held_to(const char *variable, int unit, int actual)
{
    const char *text = getenv(variable);
    long limit = text ? strtol(text, NULL, 10) : 0;
    return limit > 0 && limit <= actual / unit ? (int)limit * unit : actual;
}

wni_device *wni_cuda_open(int index, const wn_open_options *options, char *why, size_t size)
{
    struct cudaDeviceProp properties;
    if (!find_gpu(index, &properties, why, size))
        return NULL;
    cuda_device *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        snprintf(why, size, "out of host memory");
        return NULL;
    }
    gpu->index = index;
    gpu->first.seed = options->seed;
    gpu->shares_pages = properties.pageableMemoryAccessUsesHostPageTables;
    wni_device *device = &gpu->device;
    device->backend = &cuda_backend;
    device->capacity = properties.totalGlobalMem;
    device->machine.multiprocessors =
        held_to("WARPNET_MULTIPROCESSORS", 1, properties.multiProcessorCount);
    device->machine.shared_bytes =
        held_to("WARPNET_SHARED_KB", 1024, (int)properties.sharedMemPerBlockOptin);
    gpu->portable = options->portable;
    snprintf(device->id, sizeof device->id, "cuda:%d", index);
    snprintf(device->name, sizeof device->name, "%s", properties.name);
    gpu->borrows_stream = options->use_stream;
    device->machine.stream = options->use_stream ? options->stream : NULL;
    /* A caller with a stream has started the GPU, and the stream may be this thread's alone. */
    gpu->starting = !options->use_stream && pthread_create(&gpu->starter, NULL, start, gpu) == 0;
    if (!gpu->starting)
        start(gpu);
    return device;
}
