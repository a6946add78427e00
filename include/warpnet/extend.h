/* Your own memory, kernels and ops. To share a CUDA stream, see wn_open_options. */
#ifndef WARPNET_EXTEND_H
#define WARPNET_EXTEND_H

#include "tensor.h"

WN_BEGIN_API

/* ---- Memory: the GPU's, or on the CPU backend the host's ---- */

/* A tensor with no values yet. */
wn_tensor *wn_empty(wn_context *ctx, wn_shape shape, wn_dtype dtype);
/* A tensor over your memory, without a copy. The memory stays yours to free, once the work that
 * uses it is done. The tape notices only writes that follow a wn_mutable_data. */
wn_tensor *wn_wrap(wn_context *ctx, wn_shape shape, wn_dtype dtype, void *data);
/* A tensor's address, to read or to write. It lasts as long as the tensor, and may be aligned to no
 * more than its type. Neither call waits: work on the context's stream, or call wn_wait first. */
const void *wn_data(const wn_tensor *t);
void *wn_mutable_data(wn_tensor *t);

/* ---- Kernels ---- */

typedef struct wn_machine wn_machine;

/* Either function may be NULL, which is an error on that backend. */
typedef struct {
    const char *name; /* for messages and the profiler */
    size_t size;      /* of the struct of arguments */
    void (*cpu)(const void *arguments, const wn_machine *machine);
    /* Launches on wn_stream_of(machine). It must not wait, allocate or call warpnet otherwise. */
    void (*cuda)(const void *arguments, const wn_machine *machine);
} wn_kernel;

void *wn_stream_of(const wn_machine *machine); /* a cudaStream_t */

/* Queues a kernel like any of the library's, in a recording too. The arguments are copied, and the
 * wn_kernel must outlast the recording. Take each tensor's address anew for each launch, with
 * wn_data or wn_mutable_data: that is how a recording knows what to keep alive. */
wn_status wn_launch(wn_context *ctx, const wn_kernel *kernel, const void *arguments);

/* ---- Ops with a gradient of their own ---- */

/* Both functions may use any ops and kernels, off the tape; what else they make ends with them. */
typedef struct {
    const char *name; /* for messages; a string constant */
    wn_tensor *(*forward)(wn_tensors inputs, void *user);
    /* Given the gradient of the output, sets grads[i] to that of input i, in that input's shape. No
     * gradient flows to an input whose entry stays NULL. */
    void (*backward)(wn_tensors inputs, const wn_tensor *output, const wn_tensor *grad,
                     const wn_tensor **grads, void *user);
    void *user; /* must last until the backward pass */
} wn_op;

/* Runs the op on 1 to 8 tensors, and records it on the tape. wn_gradcheck tells if it is right. */
wn_tensor *wn_apply(const wn_op *op, wn_tensors inputs);

WN_END_API

#endif
