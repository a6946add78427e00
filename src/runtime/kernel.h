/* The seam between host and device, and all that a kernel's code sees of the runtime. A kernel is
 * a name, a CPU function and a CUDA launcher over one plain struct of arguments. */
#ifndef WNI_KERNEL_H
#define WNI_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "warpnet/extend.h"

/* A formula is written once, and compiled into CPU code and kernels alike. */
#ifdef __CUDACC__
#define WNI_FORMULA static inline __host__ __device__
#else
#define WNI_FORMULA static inline
#endif

/* Declares a launcher, which a .cu file defines and C code calls. */
#ifdef __cplusplus
#define WNI_LAUNCHER(name) extern "C" void name(const void *arguments, const wni_machine *machine)
#else
#define WNI_LAUNCHER(name) void name(const void *arguments, const wni_machine *machine)
#endif

/* Names a launcher in a wni_kernel, in builds that have it. */
#ifdef WNI_HAVE_CUDA
#define WNI_CUDA(launcher) launcher
#else
#define WNI_CUDA(launcher) NULL
#endif

/* Compiles a CPU function for several vector widths; the loader picks one. */
#if defined(__x86_64__) && !defined(__CUDACC__)
#define WNI_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WNI_VECTORIZED
#endif

typedef enum {
    WNI_FAULT_NONE,
    WNI_FAULT_LABEL, /* `value` in row `position` is not below `limit` classes */
    WNI_FAULT_INDEX, /* `value` at `position` is not below `limit` */
    WNI_FAULT_LOSS,  /* a loss is not finite */
    WNI_FAULT_STALL  /* a bounded wait for another block ran out */
} wni_fault_kind;

typedef struct {
    int32_t kind;
    int64_t position, value, limit;
} wni_fault;

/* What a context keeps on the device, where a replay sees it change. */
typedef struct {
    int32_t halted;    /* the error word: optimizers do nothing while it is set */
    wni_fault *report; /* host memory, read at every wait */
    uint64_t seed;
    uint64_t counter; /* Philox draws made so far */
    uint32_t tickets; /* thread blocks of the running launch that have read the counter */
} wni_state;

enum { WNI_MAILBOX_BYTES = 1 << 20 };

/* What kernels may use: both the GPU and the code that was loaded for it have it, and `portable` is
 * off. A kernel asks for what it needs here, never for a generation of cards. */
typedef struct {
    bool tf32_mma;         /* mma.sync on TF32 and bfloat16 */
    bool fast_mma;         /* tensor cores so much faster than FFMA that float32 gains by them */
    bool async_copy;       /* cp.async */
    bool dependent_launch; /* programmatic dependent launch */
    bool clusters;         /* thread block clusters, with distributed shared memory */
    bool wgmma;            /* warp-group MMA and bulk copies, which only sm_90a code has */
} wni_capabilities;

typedef struct wni_pool wni_pool;

typedef struct wn_machine {
    wni_state *state;
    int threads;          /* CPU: how many to use; see parallel.h */
    wni_pool *pool;       /* CPU: the threads, or NULL for the caller alone */
    void *stream;         /* CUDA: where to launch */
    void *mailbox;        /* CUDA: where blocks pass values; a kernel finds and leaves it zeroed */
    int multiprocessors;  /* CUDA; 0 on the CPU */
    int shared_bytes;     /* CUDA: the most shared memory that a block may ask for */
    wni_capabilities has; /* CUDA: known once the device has started, as after any allocation */
} wni_machine;

typedef wn_kernel wni_kernel; /* the library's kernels and its users' are alike */

/* Reports bad data from inside a kernel. The first report stands. */
WNI_FORMULA void wni_raise(wni_state *state, wni_fault_kind kind, int64_t position, int64_t value,
                           int64_t limit)
{
#ifdef __CUDA_ARCH__
    bool first = atomicExch(&state->halted, 1) == 0;
#else
    bool first = __atomic_exchange_n(&state->halted, 1, __ATOMIC_RELAXED) == 0;
#endif
    if (first) {
        wni_fault fault = {(int32_t)kind, position, value, limit};
        *state->report = fault;
    }
}

WNI_FORMULA int64_t wni_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

WNI_FORMULA int64_t wni_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

WNI_FORMULA int64_t wni_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
