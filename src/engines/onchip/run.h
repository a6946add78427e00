/* The on-chip engine keeps a whole model in a thread block's shared memory, for many steps. It has
 * two kernels. block.cu runs on every card: one block trains one model, or several blocks share a
 * batch. chain.cu is for large batches, and for prediction.
 *
 * This is what the host tells them. Sizes and offsets are in floats, unless a name says bytes. */
#ifndef WNI_ONCHIP_RUN_H
#define WNI_ONCHIP_RUN_H

#include "engines/onchip/chain.h"
#include "engines/task.h"

enum { WNI_ONCHIP_HISTORY = 8 }; /* epochs that the device remembers for the host */

/* For block.cu. */
enum {
    WNI_BLOCK_WARPS = 16,        /* at most, which also fill a multiprocessor's registers */
    WNI_BLOCK_STATE_FLOATS = 20, /* the size of a block_state, */
    WNI_JOB_FLOATS = 8,          /* of a job, */
    WNI_TILE_SUMS = 9 * 32,      /* and of a tile of gradients */
    WNI_THIN_OUTPUTS = 4         /* a last layer up to this wide does without tensor cores */
};

/* The kernels work on a copy of the parameters, all packed into one array and padded with zeros.
 * Gradients and moments have the same layout. wni_unpacked defines it. */
typedef struct {
    int32_t start;
    int32_t rows;   /* outputs, with padding */
    int32_t stride; /* inputs, with padding; for block.cu the bias is among them */
    int32_t values; /* block.cu: where its outputs are in shared memory */
} wni_packed_layer;

/* How block.cu is launched. Runs in one launch have the same `warps`, and it is `plain` or
 * `at_once` only if all of them are. */
typedef struct {
    int32_t warps;    /* of a block */
    int32_t resident; /* blocks that are to share a multiprocessor */
    bool plain;       /* `relu` and `bare` hold, and the inputs are floats with no dropout */
    bool at_once;     /* the batch is one chunk, and the moments are in shared memory */
} wni_block_form;

typedef struct {
    bool chain;          /* which kernel */
    bool relu;           /* every hidden layer ends in ReLU, and none in dropout */
    bool bare;           /* the last layer has neither an activation nor dropout */
    int32_t blocks;      /* that share a batch */
    int32_t listed_rows; /* of a step: the batch, and padding up to whole chunks or tiles */
    int32_t parameters, shared_bytes;
    wni_chain_plan chains;

    /* From here to `layers` is for block.cu. */
    wni_block_form form;
    bool thin;    /* the last layer is bare, and has few outputs */
    int32_t rows; /* of a chunk */
    int32_t fetch_jobs, fetching_warps;
    int32_t listed_jobs; /* the most that a warp has */
    int32_t gradient_tiles;
    /* Places in shared memory, which begins with the weights. The last two are 0 if they did not
     * fit, and stay in global memory. */
    int32_t chunks[2], jobs, state, exchange, gradients, moments;

    wni_packed_layer layers[WNI_TASK_LAYERS];
} wni_onchip_plan;

/* Rows to go through. */
typedef struct {
    const void *inputs;
    const uint32_t *targets;
    const int32_t *list; /* where each is stored, or -1 for padding; NULL if they are in order */
    int32_t count;
    bool pixels;
} wni_onchip_rows;

typedef struct {
    int64_t number, steps;
    wni_accumulator training, validation;
    float lr;
} wni_onchip_epoch;

/* All of a run that changes on the device. It starts as zeros. */
typedef struct {
    uint64_t seed, counter; /* of dropout, at the launch's first step */
    int32_t steps, rows;    /* that the launch is to make and to read */
    wni_onchip_rows listed; /* those rows, with each step's padding */
    int32_t done;           /* steps that it has made */
    uint32_t phase;         /* of all_reduce.cuh */
    bool diverged;          /* a loss was not finite */
    bool stopped;           /* one of many has run out of patience */
    int64_t best_epoch, epochs;
    double best_loss;
    wni_onchip_epoch epoch;                       /* the one under way */
    wni_onchip_epoch history[WNI_ONCHIP_HISTORY]; /* a ring of those that have ended */
} wni_onchip_progress;

typedef struct {
    wni_task task;
    wni_onchip_plan plan;
    int32_t most_steps; /* in a launch */

    /* Scratch memory. */
    wni_onchip_progress *progress;
    float *packed;            /* the parameters, then each of their two moments */
    float *partials;          /* gradients, summed over the rows of one block each */
    float *running;           /* their sums so far in a step, unless those are on chip */
    float *derivatives;       /* chain.cu: f', where `relu` or `bare` does not spare it */
    wni_accumulator *metrics; /* of each block */
    int32_t *rows;            /* of the launch, shuffled */
    wni_step_scalars *steps;

    /* For one of many. A lone run has no seed, and draws from the context's stream. */
    uint64_t seed;
    wni_schedule schedule;
    int64_t last_step, patience;
    wni_onchip_rows validation;
    float *best; /* the packed parameters of the best epoch */
} wni_onchip_run;

/* The arguments of all kernels but chain.cu's, which take one run itself. */
typedef struct {
    const wni_onchip_run *runs;
    int32_t count;
    int64_t epoch, steps; /* no run goes past that epoch, or makes more steps */
    wni_block_form form;
    int32_t blocks, shared_bytes;
    bool validating;
    bool beside_previous; /* the launch before it is the same but for its runs, so both may run at
                             once */
} wni_onchip_launch;

typedef struct {
    wni_onchip_run run; /* its `validation` rows are the ones to predict */
    float *outputs;
} wni_onchip_prediction;

WNI_FORMULA int32_t wni_padded(int32_t count, int32_t multiple)
{
    return (count + multiple - 1) / multiple * multiple;
}

/* The place in the model's own tensors of entry `index` of a packed layer, or NULL for padding.
 * `array` is 0 for the parameter, and 1 or 2 for a moment.
 *
 * For block.cu they are a matrix of squares (tile.cuh), whose last squares start with the biases.
 * For chain.cu see chain.h; there the biases of all layers follow the last one's weights, 64 to a
 * layer. */
WNI_FORMULA float *wni_unpacked(const wni_onchip_run *run, int l, int32_t index, int array)
{
    const wni_packed_layer *packed = &run->plan.layers[l];
    int32_t output = index / (2 * packed->stride) * 2 + index % 2;
    int32_t input = index / 2 % packed->stride;
    bool bias = input == packed->stride - 2;
    if (run->plan.chain) {
        int32_t among_biases = packed->start + index - run->plan.chains.weights;
        bool last = l + 1 == run->task.layer_count;
        output = last ? wni_chain_column_unit(index) : wni_chain_row_unit(index);
        input = last ? wni_chain_row_unit(index) : wni_chain_column_unit(index);
        bias = among_biases >= 0;
        if (bias) {
            l = among_biases / WNI_CHAIN_WIDTH;
            output = among_biases % WNI_CHAIN_WIDTH;
        }
    }
    /* Only here: CUDA 12.0's compiler crashes on a pointer into the arguments that is set twice. */
    const wni_task_layer *layer = &run->task.layers[l];
    float *values = (bias ? layer->bias : layer->weight).arrays[array];
    if (!values || output >= layer->outputs || (!bias && input >= layer->inputs))
        return NULL;
    return values + (bias ? output : output * layer->inputs + input);
}

WNI_LAUNCHER(wni_onchip_stage_cuda);
WNI_LAUNCHER(wni_onchip_finish_cuda);
WNI_LAUNCHER(wni_onchip_start_runs_cuda);
WNI_LAUNCHER(wni_onchip_end_epoch_cuda);
WNI_LAUNCHER(wni_onchip_end_runs_cuda);
WNI_LAUNCHER(wni_onchip_block_cuda);
WNI_LAUNCHER(wni_onchip_chain_cuda);   /* over a wni_onchip_run */
WNI_LAUNCHER(wni_onchip_pack_cuda);    /* over a wni_onchip_prediction */
WNI_LAUNCHER(wni_onchip_predict_cuda); /* the same */

#endif
