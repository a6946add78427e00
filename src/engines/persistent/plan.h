/* The plan of the persistent engine, which trains a small dense network for many steps in one
 * kernel. The host makes the plan from the shapes, and the kernels follow it. Start reading at
 * tiles.cu; shards.cu is a second kernel, for batches of up to eight rows.
 *
 *     fragment    2 x 2 numbers of a matrix, as one lane holds them for an MMA: a float4
 *     tile        16 x 16 numbers, or 64 fragments
 *     op          one matmul of a training step with its epilogue, or the loss
 *     head        the last layer's forward op, the loss and the first backward op, fused into one
 *     macrotile   the tiles of an op's result that one warp group computes together
 *     slot        one fragment of a macrotile's result
 *     job         one warp's part in one macrotile (job.cuh)
 *     warp group  eight warps with a named barrier of their own (not wgmma's group of four)
 *     split       one of the parts of K that a macrotile's warps multiply side by side (split-K)
 *     scratch     the engine's global memory, which mostly stays in the L2 cache
 *     publish     to store in scratch for other warp groups, which "receive" it (exchange.cuh)
 *     pixel       an input that is stored as one byte
 *
 * Matrices are padded to whole tiles. The padding columns of activations are zero. Their padding
 * rows, past the batch, need not be: those rows' deltas are zero, so they add to no gradient.
 *
 * Every offset, stride and size counts float4s, in scratch and in shared memory alike. */
#ifndef WNI_PERSISTENT_PLAN_H
#define WNI_PERSISTENT_PLAN_H

#include "engines/task.h"

enum {
    WNI_GROUPS = 2, /* warp groups in a block: one waits for its operands while the other works */
    WNI_GROUP_WARPS = 8,
    WNI_TILE = 16,
    WNI_TILE_FRAGMENTS = 64,
    WNI_FLOAT4_BYTES = 16,
    WNI_LOSS_FRAGMENTS = 3, /* the most that a thread takes in the loss op */
    WNI_SHARD_OUTPUTS = 8,
    WNI_MAX_SHARDED_BATCH = 8,
    WNI_MIN_SHARDED_BYTES = 32 * 1024, /* of shared memory, for all but the shards' weights */
    WNI_JOB_SIZE = 8                   /* of job.cuh's Job */
};

/* A matrix in scratch, stored tile by tile. Swapping the strides transposes it. */
typedef struct {
    uint32_t start;
    uint32_t row_stride, column_stride; /* from a tile to the one below, and to the one beside */
    bool pixels;                        /* its numbers are bytes */
} wni_scratch_matrix;

/* What warp groups pass to each other about one layer. Its "sums" are inputs x weights' + biases,
 * where ' transposes. */
typedef struct {
    wni_scratch_matrix weights, biases; /* [outputs][inputs] and [outputs][1] */
    wni_scratch_matrix activations;     /* [batch][outputs], as are the next two */
    wni_scratch_matrix derivatives;     /* of the activations by the sums */
    wni_scratch_matrix deltas;          /* the gradient of the loss by the sums */
    int32_t first_block;                /* with shards: the block that owns shard 0 */
} wni_layer_matrices;

typedef enum {
    WNI_FORWARD_OP,  /* a layer's activations and derivatives, from its inputs x weights' */
    WNI_LOSS_OP,     /* the last layer's deltas, from its activations; it has no matmul */
    WNI_BACKWARD_OP, /* the deltas of the layer below: (deltas x weights) * its derivatives */
    WNI_HEAD_OP,     /* those three fused, for a last layer of up to 16 outputs */
    WNI_UPDATE_OP    /* new weights and biases, from the gradient deltas' x inputs */
} wni_op_kind;

/* The matmul A x B' of an M x K and an N x K matrix. The operands are so assigned that A is on the
 * step's critical path: the op just before produces it. B is older, and is prefetched into shared
 * memory while A is still being computed. So the first layer's forward op has the weights, fresh
 * from their update, as A, and its result is transposed. */
typedef struct {
    wni_op_kind kind;
    int32_t layer;
    wni_scratch_matrix a, b;
    int32_t m, n, k; /* in tiles; but a loss op's n counts the warps that share a row */
    float scale;     /* of the result */

    int32_t log_tall, log_wide; /* a macrotile has 2^log_tall x 2^log_wide tiles */
    int32_t macrotiles, macrotiles_across;
    int32_t group, first_block; /* who has the first macrotile; see wni_first_macrotile */
    uint32_t slots;             /* fragments in the result of a macrotile's matmul */
    uint32_t k_split_size; /* one split's partial sums: slots, then an update's bias gradients */

    /* If a macrotile's B is too large for shared memory, K is cut into chunks. They are multiplied
     * one after the other, into the same partial sums. */
    int32_t chunks, chunk_k;

    /* An update's master copy of its parameters, with the optimizer's moments. */
    bool master_in_shared;        /* else it is in scratch */
    uint32_t master, master_size; /* the first macrotile's offset, and the size of each */
} wni_persistent_op;

/* The part of a plan that the kernels read only before and after their steps. It is in global
 * memory, since CUDA 12.0 allows a kernel only 4 KB of parameters. */
typedef struct {
    wni_layer_matrices layers[WNI_TASK_LAYERS];
    wni_persistent_op ops[3 * WNI_TASK_LAYERS];
} wni_persistent_tables;

/* A warp group's shared memory. Its work area has a macrotile's split-K partial sums at the start
 * and its operand B at the end. Where memory is short the two overlap, at the cost of barriers. */
typedef struct {
    uint32_t area, area_size;
    uint32_t max_partials_size; /* of its ops */
    uint32_t jobs, max_jobs;    /* where its warps' lists start, and the length of each */
} wni_group_memory;

typedef struct {
    /* ---- One launch, whose steps are all in one epoch ---- */
    void *scratch;
    uint32_t first_step;      /* counted from the start of the run */
    int32_t steps, last_rows; /* the last step's batch may be short */

    /* ---- The layout ---- */
    int32_t blocks, op_count;
    int32_t sharded_rows; /* for shards.cu, the batch rounded up to a power of two; else 0 */
    float pixel_scale;    /* turns a staged pixel into an input */
    int32_t max_steps;    /* of a launch */

    /* Scratch starts with two buffers, for even and odd steps, each with all layers' matrices. */
    uint32_t buffer_size;
    /* Then come arrays with an entry for each step of a launch. Three are staged by stage.cu. */
    wni_scratch_matrix inputs; /* of the first step */
    uint32_t inputs_size;      /* from one step's to the next's */
    uint32_t targets, step_scalars, row_metrics;
    uint32_t progress; /* see exchange.cuh */
    uint32_t scratch_size;

    /* Shared memory has the lists of jobs, then the updates' master copies, then the work areas. */
    wni_group_memory groups[WNI_GROUPS];
    uint32_t shared_size;

    wni_persistent_tables *tables; /* on the host while it plans, then on the device */
    wni_task task;
} wni_persistent_plan;

WNI_FORMULA int32_t wni_tiles_for(int64_t numbers)
{
    return (int32_t)wni_ceil_div(numbers, WNI_TILE);
}

WNI_FORMULA uint32_t wni_tile_size(bool pixels)
{
    return pixels ? WNI_TILE_FRAGMENTS / 4 : WNI_TILE_FRAGMENTS;
}

/* The width in tiles of a macrotile's matmul. A head's has the last layer's 16 outputs; its
 * log_wide is that of the backward matmul that follows. */
WNI_FORMULA int32_t wni_matmul_width(const wni_persistent_op *op)
{
    return op->kind == WNI_HEAD_OP ? 1 : 1 << op->log_wide;
}

/* These two are what a macrotile needs of the work area. A head adds a tile for its deltas. */
WNI_FORMULA uint32_t wni_partials_size(const wni_persistent_op *op)
{
    return op->k_split_size * (WNI_GROUP_WARPS >> op->log_tall) +
           (op->kind == WNI_HEAD_OP ? WNI_TILE_FRAGMENTS : 0);
}

WNI_FORMULA uint32_t wni_b_size(const wni_persistent_op *op)
{
    return (uint32_t)(wni_matmul_width(op) * op->chunk_k) * wni_tile_size(op->b.pixels);
}

/* The phase bit of step t of a launch: it flips each time that a buffer is used again. The bit
 * stays in the data as rounding noise, so it follows from the step's number in the whole run. A run
 * then gives the same bits however it is cut into launches. */
WNI_FORMULA uint32_t wni_phase_bit(const wni_persistent_plan *plan, int t)
{
    return (plan->first_step + (uint32_t)t) >> 1 & 1;
}

/* An op's macrotiles are dealt round-robin: one to op->group of each block, beginning at
 * op->first_block, then one to the other warp group of each block, and so on. Returns the first
 * that a warp group gets, which may be past the last. Its others are WNI_GROUPS * blocks apart. */
WNI_FORMULA int32_t wni_first_macrotile(const wni_persistent_op *op, int32_t blocks, int32_t block,
                                        int32_t group)
{
    return (block + blocks - op->first_block) % blocks + (group == op->group ? 0 : blocks);
}

/* Fills in a plan that is all zeros but for its task and its pointer to the tables. Returns why it
 * cannot, or NULL. */
const char *wni_persistent_lay_out(wni_persistent_plan *plan, const wni_machine *machine);

WNI_LAUNCHER(wni_persistent_stage_cuda);
WNI_LAUNCHER(wni_persistent_tiles_cuda);
WNI_LAUNCHER(wni_persistent_shards_cuda);
WNI_LAUNCHER(wni_persistent_finish_cuda);

#endif
