/* Training on several GPUs or machines under mpirun. This header is not part of warpnet.h: include
 * it as <warpnet/mpi.h>, and link warpnet_mpi in place of warpnet. docs/mpi.md is the guide.
 *
 * Every rank runs the same program on the same seed and data. wn_fit splits each batch over the
 * ranks, and wn_fit_many, also within wn_search, deals its models to them. Only rank 0 prints
 * progress and writes files. All ranks must call those, wn_sum_gradients and wn_close in the same
 * order; there an error on one rank becomes the error of all. */
#ifndef WARPNET_MPI_H
#define WARPNET_MPI_H

#include <mpi.h>

#include "../warpnet.h"

WN_BEGIN_API

/* As wn_open, called by all ranks of the communicator. With the device "auto" or "cuda", the ranks
 * of a machine take its GPUs in turn. If MPI is not started yet, this starts it, and wn_close ends
 * it. */
wn_context *wn_open_mpi(MPI_Comm communicator, const wn_open_options *options);

/* These give 0 and 1 for a context of wn_open. */
int wn_rank(const wn_context *ctx);
int wn_rank_count(const wn_context *ctx);
/* What carries the gradients: "nccl" if each rank has a GPU to itself, else "mpi"; or "none". */
const char *wn_transport(const wn_context *ctx);

/* For your own loop, between wn_backward and wn_step: replaces each parameter's gradient with its
 * sum over the ranks. It can be recorded. */
wn_status wn_sum_gradients(wn_tensors parameters);

WN_END_API

#endif
