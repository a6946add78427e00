/* A job is one warp's part in one macrotile, or in one chunk of its K, with every address worked
 * out. Each warp writes its list of jobs to shared memory when the kernel starts, and each step
 * only follows that list. With so few warps nothing hides the five cycles that a dependent
 * instruction takes, so index arithmetic inside the steps would cost as much as the matmuls.
 *
 * The eight warps divide a macrotile of tall x wide tiles in three ways:
 *
 *     prefetching B   warp w copies tiles w, w + 8, ... of B's [k][tile across]
 *     the matmul      warp w takes row w % tall, at its whole width. The 8 / tall warps of a row
 *                     split K: split s = w / tall takes tiles s, s + 8 / tall, ... along K
 *     the epilogue    the result's fragments, tile after tile in row-major order, are numbered as
 *                     "slots". Thread i of the warp group takes slots i, i + 256, ... */
#ifndef WNI_PERSISTENT_JOB_CUH
#define WNI_PERSISTENT_JOB_CUH

#include "engines/persistent/exchange.cuh"

/* Evenly spaced offsets in the first buffer. A lane adds its own index to them. */
struct Strided {
    unsigned offset, stride;
    int count;
};

/* The tiles of B that a warp copies to shared memory for its group. */
struct alignas(16) Prefetch {
    unsigned from, stride; /* in scratch */
    uint16_t count, to;
    bool from_inputs, pixels, transposed;
    bool sync_first; /* B may overwrite partial sums that the job before is still reading */
};

struct alignas(16) Job {
    WarpContext context;
    wni_op_kind kind;
    int to_next; /* 1; or from the last job, the way back to the first */

    /* ---- The matmul ---- */
    Prefetch prefetch;
    int variant;                        /* of multiply(); see is_variant */
    Strided a;                          /* the tiles of A that this warp multiplies */
    unsigned shared_b, shared_b_stride; /* the tiles of B that go with those */
    unsigned partial, row_sums;      /* where its partial sums go, and the sums of its rows of A */
    unsigned k_splits, k_split_size; /* the latter, of each split's partial sums */
    float scale;
    uint8_t layer;
    bool overlaps;                    /* its partial sums overwrite its B */
    bool earlier_chunks, more_chunks; /* of K, before and after its own */
    bool polls_one; /* it waits for A by polling one fragment, not all that are stale */

    /* ---- The epilogue ---- */
    bool has_biases, plain_relu, master_in_shared;
    Strided out; /* where it publishes its slots */
    /* The offset of the epilogue's other matrix: the biases that a forward op adds or an update
     * publishes, or the derivatives that a backward op or a head multiplies by. */
    unsigned extra;
    Coord coord, apart; /* of the warp's first slot, and from a thread's slot to its next */
    union {
        struct {
            unsigned to_derivatives; /* from an activation's offset to its derivative's */
            unsigned bias_stride;    /* from one slot's biases to the next's */
            int columns_left;        /* from the first slot to the end of the layer's outputs */
        } forward;
        struct {
            unsigned biases, deltas; /* of the last layer */
        } head;
        struct {
            unsigned threads;                  /* that share a row of fragments */
            unsigned activations, derivatives; /* where that row starts */
        } loss;
        struct {
            unsigned slots, master;
        } update;
    };
};

static_assert(sizeof(Job) == WNI_JOB_SIZE * sizeof(float4));

/* multiply() is compiled in variants, each numbered as log_wide plus these flags: B is pixels, and
 * no warp has more than two tiles of A. */
constexpr int PIXEL_VARIANT = 4, SHORT_VARIANT = 8;

/* Whether a variant is compiled. Only the first layer's ops read pixels. A short variant holds all
 * of its B in registers, which are too few for four tiles of floats across. */
__device__ constexpr bool is_variant(wni_op_kind kind, int variant)
{
    bool pixels = variant & PIXEL_VARIANT, is_short = variant & SHORT_VARIANT;
    int max_log_wide = kind == WNI_HEAD_OP ? 0 : 2 - (is_short && !pixels);
    return variant % 4 <= max_log_wide &&
           (!pixels || kind == WNI_UPDATE_OP || (kind == WNI_FORWARD_OP && !is_short));
}

/* If an op's warps together poll more tiles than this, the L2 cache is so busy that the producers
 * slow down. */
constexpr int MAX_POLLED_TILES = 2200;

/* A macrotile's number in its op, the position of its first tile, and a chunk of its K. */
struct Macrotile {
    unsigned number, row, column;
    int chunk;
};

__device__ inline Coord coord_of_slot(const wni_persistent_op &op, Macrotile macrotile,
                                      unsigned slot)
{
    unsigned tile = slot / TILE_SIZE;
    return coord_in_tile(slot % TILE_SIZE) +
           Coord{(macrotile.row + (tile >> op.log_wide)) * TILE_SIDE,
                 (macrotile.column + tile % (1 << op.log_wide)) * TILE_SIDE};
}

/* How many of first, first + stride, ... are below `end`. */
__device__ inline int count_below(int end, int first, int stride)
{
    return max(0, (end - first + stride - 1) / stride);
}

/* The job's place in its group's work area, and its order among the macrotile's chunks. */
__device__ inline void describe_area(Job &job, const wni_group_memory &memory,
                                     const wni_persistent_op &op, int chunk)
{
    unsigned b_start = memory.area_size - wni_b_size(&op);
    job.context.partials = memory.area;
    job.context.b_start = memory.area + b_start;
    job.prefetch.sync_first = chunk == 0 && b_start < memory.max_partials_size;
    job.overlaps = b_start < wni_partials_size(&op);
    job.earlier_chunks = chunk > 0;
    job.more_chunks = chunk < op.chunks - 1;
}

__device__ inline void describe_matmul(Job &job, const wni_persistent_plan &plan,
                                       const wni_persistent_op &op, Macrotile macrotile)
{
    WarpContext context = job.context;
    bool head = op.kind == WNI_HEAD_OP; /* its B has one row of tiles, whatever the macrotile */
    unsigned wide = wni_matmul_width(&op), tall = 1 << op.log_tall;
    int first_k = macrotile.chunk * op.chunk_k, k = min(op.chunk_k, op.k - first_k);
    unsigned b_row = head ? 0 : min(macrotile.column + context.warp % wide, op.n - 1);
    unsigned b_tile_size = wni_tile_size(op.b.pixels);
    job.prefetch.from = tile_offset(op.b, b_row, first_k + context.warp / wide);
    job.prefetch.stride = WNI_GROUP_WARPS / wide * op.b.column_stride;
    job.prefetch.count = count_below(k, context.warp / wide, WNI_GROUP_WARPS / wide);
    job.prefetch.to = context.b_start + context.warp * b_tile_size;
    job.prefetch.from_inputs = op.b.start == plan.inputs.start;
    job.prefetch.pixels = op.b.pixels;
    job.prefetch.transposed = op.kind == WNI_UPDATE_OP || op.kind == WNI_BACKWARD_OP;
    job.variant = (head ? 0 : op.log_wide) | (op.b.pixels ? PIXEL_VARIANT : 0);
    if (k * tall <= 2 * WNI_GROUP_WARPS && is_variant(op.kind, job.variant | SHORT_VARIANT))
        job.variant |= SHORT_VARIANT;

    unsigned split = context.warp / tall, row = context.warp % tall;
    job.k_splits = WNI_GROUP_WARPS / tall;
    job.k_split_size = op.k_split_size;
    job.a = {tile_offset(op.a, macrotile.row + row, first_k + split),
             job.k_splits * op.a.column_stride,
             macrotile.row + row < op.m ? count_below(k, split, job.k_splits) : 0};
    job.shared_b = context.b_start + min(split, k - 1) * wide * b_tile_size;
    job.shared_b_stride = job.k_splits * wide * b_tile_size;
    job.partial = context.partials + split * op.k_split_size + row * wide * TILE_SIZE;
    job.row_sums = context.partials + split * op.k_split_size + op.slots + row * TILE_SIDE;
    job.scale = op.scale;
    /* The updates above the first layer are off the critical path, and can afford the delay. A
     * group polls up to 32 tiles at a time: four for each of its warps. */
    job.polls_one = (op.kind == WNI_UPDATE_OP && op.layer > 0) ||
                    min(op.macrotiles, gridDim.x) * min(tall * k, 32) > MAX_POLLED_TILES;
}

/* An update's slots are its weights. In a macrotile at the left edge, more slots follow them, for
 * the biases of its rows. Slots past the matrix's edge are updated like the rest, and published
 * where nobody reads. */
__device__ inline void describe_epilogue(Job &job, const wni_persistent_plan &plan,
                                         const wni_persistent_op &op, Macrotile macrotile)
{
    const wni_layer_matrices &layer = plan.tables->layers[op.layer];
    unsigned first_slot = job.context.warp * WARP;
    Coord first = coord_of_slot(op, macrotile, first_slot);
    unsigned rows_apart =
        GROUP_THREADS / TILE_SIZE >> op.log_wide; /* in tiles, of a thread's slots */
    int end_row =
        first.column / TILE_SIDE < op.n ? min(op.m, macrotile.row + (1 << op.log_tall)) : 0;
    bool transposed = op.kind == WNI_FORWARD_OP && op.layer == 0; /* it has weights x inputs' */
    job.coord = transposed_if(transposed, first);
    job.apart = transposed_if(transposed, Coord{rows_apart * TILE_SIDE, 0});
    auto slots_in = [&](const wni_scratch_matrix &m) {
        return Strided{fragment_offset(m, job.coord), fragment_offset(m, job.apart) - m.start,
                       job.more_chunks ? 0
                                       : count_below(end_row, first.row / TILE_SIDE, rows_apart)};
    };
    if (op.kind == WNI_FORWARD_OP) {
        const wni_task_layer &settings = plan.task.layers[op.layer];
        job.out = slots_in(layer.activations);
        job.forward.to_derivatives = layer.derivatives.start - layer.activations.start;
        job.extra = fragment_offset(layer.biases, {job.coord.column, 0});
        job.forward.bias_stride = job.apart.column / TILE_SIDE * layer.biases.row_stride;
        job.forward.columns_left = settings.outputs - 2 * job.coord.column;
        job.plain_relu = settings.activation == WN_RELU && settings.dropout == 0;
    } else if (op.kind == WNI_UPDATE_OP) {
        job.out = slots_in(layer.weights);
        job.update.slots = op.slots;
        job.has_biases = macrotile.column == 0;
        unsigned bias_row = macrotile.row * TILE_SIDE + (first_slot - op.slots) % GROUP_THREADS;
        job.extra = fragment_offset(layer.biases, {bias_row, 0});
        job.master_in_shared = op.master_in_shared;
        unsigned before = op.master_in_shared ? macrotile.number / gridDim.x : macrotile.number;
        job.update.master = op.master + before * op.master_size;
    } else {
        const wni_layer_matrices &below = (&layer)[-1];
        job.out = slots_in(below.deltas);
        job.extra = slots_in(below.derivatives).offset;
        job.head = {layer.biases.start, tile_offset(layer.deltas, macrotile.row, 0)};
    }
}

__device__ inline void describe_loss(Job &job, const wni_persistent_plan &plan,
                                     const wni_persistent_op &op, Macrotile macrotile)
{
    const wni_layer_matrices &layer = plan.tables->layers[op.layer];
    job.coord = {(macrotile.number * WNI_GROUP_WARPS + job.context.warp) / op.n, 0};
    job.loss = {static_cast<unsigned>(op.n * WARP), fragment_offset(layer.activations, job.coord),
                fragment_offset(layer.derivatives, job.coord)};
    job.out.offset = fragment_offset(layer.deltas, job.coord);
}

/* Calls visit(op, macrotile) for each chunk of each macrotile that this warp group has in a step.
 */
template <class Visit>
__device__ inline void for_own_macrotiles(const wni_persistent_plan &plan, int group, Visit visit)
{
    for (int i = 0; i < plan.op_count; i++) {
        const wni_persistent_op op = plan.tables->ops[i];
        unsigned number = wni_first_macrotile(&op, gridDim.x, blockIdx.x, group);
        for (; number < op.macrotiles; number += WNI_GROUPS * gridDim.x)
            for (int chunk = 0; chunk < op.chunks; chunk++)
                visit(op, Macrotile{number, number / op.macrotiles_across << op.log_tall,
                                    number % op.macrotiles_across << op.log_wide, chunk});
    }
}

/* Writes a warp's circular list of jobs. Returns false if it has none. */
__device__ inline bool list_jobs(const wni_persistent_plan &plan, unsigned warp_in_block, Job *jobs)
{
    int count = 0, group = warp_in_block / WNI_GROUP_WARPS;
    for_own_macrotiles(plan, group, [&](const wni_persistent_op &op, Macrotile macrotile) {
        Job job = {};
        job.context.group = group;
        job.context.warp = warp_in_block % WNI_GROUP_WARPS;
        job.kind = op.kind;
        job.layer = op.layer;
        job.to_next = 1;
        describe_area(job, plan.groups[group], op, macrotile.chunk);
        if (op.kind == WNI_LOSS_OP) {
            describe_loss(job, plan, op, macrotile);
        } else {
            describe_matmul(job, plan, op, macrotile);
            describe_epilogue(job, plan, op, macrotile);
        }
        if (read_lane() == 0)
            jobs[count] = job;
        count++;
    });
    if (read_lane() == 0 && count)
        jobs[count - 1].to_next = 1 - count;
    __syncwarp();
    return warp_uniform(count);
}

#endif
