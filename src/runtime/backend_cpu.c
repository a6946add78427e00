/* The CPU backend: device memory is host memory, and a launch is a call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"
#include "runtime/parallel.h"
#include "runtime/quota.h"

typedef struct {
    wni_device device;
    wni_state state;
    wni_fault report;
} cpu_device;

static const char *cpu_allocate(wni_device *device, size_t bytes, void **data)
{
    /* Linux would promise more than it has, and kill the process when that is touched. */
    if (bytes > device->capacity || posix_memalign(data, 64, bytes) != 0)
        *data = NULL;
    return NULL;
}

static void cpu_release(wni_device *device, void *data)
{
    (void)device;
    free(data);
}

static const char *cpu_copy(wni_device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    memcpy(to, from, bytes);
    return NULL;
}

static const char *cpu_wait(wni_device *device)
{
    (void)device;
    return NULL;
}

static const char *cpu_launch(wni_device *device, const wni_kernel *kernel, const void *arguments)
{
    if (!kernel->cpu)
        return "it has no CPU code";
    kernel->cpu(arguments, &device->machine);
    return NULL;
}

static void cpu_close(wni_device *device)
{
    wni_pool_free(device->machine.pool);
    free(device);
}

static const wni_backend cpu_backend = {.allocate = cpu_allocate,
                                        .release = cpu_release,
                                        .upload = cpu_copy,
                                        .download = cpu_copy,
                                        .wait = cpu_wait,
                                        .launch = cpu_launch,
                                        .close = cpu_close};

wni_device *wni_cpu_open(const wn_open_options *options)
{
    cpu_device *cpu = calloc(1, sizeof *cpu);
    int threads = wni_thread_count(options);
    wni_pool *pool = cpu ? wni_pool_new(threads) : NULL;
    if (!pool) {
        free(cpu);
        return NULL;
    }
    cpu->state = (wni_state){.report = &cpu->report, .seed = options->seed};
    cpu->device = (wni_device){
        .backend = &cpu_backend,
        .machine = {.state = &cpu->state, .threads = threads, .pool = pool},
        .report = &cpu->report,
        .capacity = wni_host_memory(),
        .id = "cpu",
    };
    snprintf(cpu->device.name, sizeof cpu->device.name, "CPU, %d thread%s", threads,
             threads == 1 ? "" : "s");
    return &cpu->device;
}
