/* The GPU as the tour's C code sees it, so that this code also builds with no CUDA toolkit. */
#ifndef TOUR_GPU_H
#define TOUR_GPU_H

#include <stddef.h>

#include "../job.h"

/* Pinned memory is RAM that the system may not move, so that the GPU can read it by itself. */
typedef enum { RAM, PINNED, DEVICE, PLACES } place;

typedef struct {
    int blocks, threads; /* of a step's largest kernel; 0 if it has none */
    double occupancy;    /* the share of the GPU's places for warps that it can fill at once */
} launch_shape;

typedef struct {
    char name[256];
    int major, minor, multiprocessors, lanes, warp;
    int threads_per_block, threads_per_multiprocessor, blocks_per_multiprocessor;
    double hertz, registers, shared_per_block, shared, l2, memory; /* sizes in bytes */
    double bytes_per_second, flops_per_second;                     /* the hardware's limits */

    void *(*allocate)(place where, size_t bytes); /* NULL on failure */
    void (*release)(place where, void *memory);
    void (*copy)(void *to, const void *from, size_t bytes);
    /* Returns the first failure since the last wait, or NULL. */
    const char *(*wait)(void);
    launch_shape (*shape_of)(void (*run)(job j), job j);
} gpu;

/* Defined only in builds with CUDA. NULL on failure. */
const gpu *gpu_open(int index);

#endif
