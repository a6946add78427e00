/* The fused engine trains a small dense network for many steps in one kernel. A step is a list of
 * phases, each a matrix product cut into tiles, and every tile has a fixed team of warps. Nothing
 * waits for a whole phase: a tile starts when the values that it reads arrive. For a very small
 * batch the layers are cut into slices instead; see slices.cu.
 *
 * This is the one struct that the engine is fed. The trainer fills in the task, and
 * wni_fused_lay_out the rest. */
#ifndef WNI_PLAN_H
#define WNI_PLAN_H

#include "engines/task.h"

enum {
    WNI_FUSED_LAYERS = 32,
    WNI_TEAMS = 2, /* in a block: one fetches its next tile while the other multiplies */
    WNI_TEAM_WARPS = 8,
    /* Matrices are padded with zeros to whole units of 16 x 16, each made of 64 quads of 2 x 2. A
     * quad of floats is 16 bytes, one word of the scratch memory; a quad of pixels is 4. */
    WNI_UNIT = 16,
    WNI_QUADS = 64,
    WNI_WORD_BYTES = 16,
    WNI_LOSS_QUADS = 3,                            /* that a thread takes of the loss, at most */
    WNI_SLICE = 8,                                 /* outputs */
    WNI_SLICED_BATCH = 8,                          /* at most */
    WNI_JOB_WORDS = 8,                             /* see job.cuh */
    WNI_SHARED_WORDS = 227 * 1024 / WNI_WORD_BYTES /* what Hopper gives a block */
};

/* A matrix in the scratch memory, measured in words. */
typedef struct {
    uint32_t start;
    uint32_t row_words, column_words; /* from one unit to the next, down and across */
    bool pixels;
} wni_exchange;

/* A dense layer, then its activation, then dropout. */
typedef struct {
    int32_t inputs, outputs;
    wn_activation activation;
    float dropout;
    wni_task_parameter weight, bias;

    int32_t draws_before; /* Philox blocks that dropout draws for a row ahead of this layer */
    int32_t first_block;  /* its slices are dealt from here */
    wni_exchange weights, biases;
    wni_exchange values,
        derivatives;     /* the outputs, and their derivatives by the dense layer's sums */
    wni_exchange deltas; /* the loss's derivatives by those sums */
} wni_fused_layer;

typedef enum {
    WNI_FORWARD,  /* values and derivatives = f(inputs x weights' + biases) */
    WNI_LOSS,     /* the last layer's deltas, from its values */
    WNI_BACKWARD, /* the deltas of the layer before = deltas x weights * its derivatives */
    WNI_HEAD,     /* those three at once, for a last layer of up to 16 outputs */
    WNI_UPDATE    /* new weights and biases, from deltas' x inputs */
} wni_phase_kind;

/* The product late x early'. A step waits for the late operand; the early one is fetched ahead. */
typedef struct {
    wni_phase_kind kind;
    int32_t layer;
    int32_t team, first_block; /* tiles are dealt from here, block by block, then team by team */
    int32_t tiles, tiles_across;
    uint32_t slots;               /* quads in a tile */
    uint32_t share_words;         /* those, and one for each of its rows of quads */
    int32_t rows, columns, depth; /* of the product, in units */
    int32_t log_tall, log_wide;   /* a tile has 2^log_tall x 2^log_wide units */
    float scale;                  /* scales the product */
    wni_exchange late, early;
    /* An update's exact parameters and moments: in shared memory if they fit, else in scratch. */
    bool resident;
    uint32_t state, state_words; /* where they start, and how many a tile has */
} wni_phase;

/* What one step needs besides its rows: one word. */
typedef struct {
    wni_step_sizes sizes;
    float loss_scale;
} wni_fused_step;

typedef struct {
    /* ---- The task ---- */
    wni_order order;
    bool pixels;
    const void *all_inputs;
    const uint32_t *all_targets; /* labels and numbers alike */
    float input_dropout;
    wni_loss_rule loss;
    wni_update_rule rule;
    wni_clock *clock;
    wni_accumulator *accumulator;
    int32_t layer_count; /* the layers are at the end, so that the rest shares few cache lines */

    /* ---- One launch, of steps that are all in one epoch ---- */
    void *scratch;
    uint32_t first_step;
    int32_t steps, last_rows;

    /* ---- The layout ---- */
    int32_t blocks, phase_count, outputs;
    int32_t sliced_rows;   /* the batch, rounded up to a power of two; 0 if there are tiles */
    float pixel_scale;     /* turns a staged pixel into an input */
    int32_t most_steps;    /* in a launch */
    int32_t most_log_wide; /* of tiles */
    int32_t draws;         /* Philox blocks that dropout draws for a row */
    int32_t target_words;  /* 32-bit ones, in a row */
    /* The scratch memory, in words: two copies of what teams exchange, then what is staged. */
    uint32_t copy_words, input_words; /* the latter, of one step */
    wni_exchange inputs;
    uint32_t targets, step_list, scores, progress, scratch_words;
    /* A block's shared memory, in words: each team's, the warps' lists of jobs, then parameters. */
    uint32_t partial_words, team_words, jobs, most_jobs, shared_words;

    wni_fused_layer layers[WNI_FUSED_LAYERS];
    wni_phase phases[3 * WNI_FUSED_LAYERS];
} wni_fused_plan;

WNI_FORMULA int32_t wni_units(int64_t count)
{
    return (int32_t)wni_ceil_div(count, WNI_UNIT);
}

WNI_FORMULA uint32_t wni_unit_words(bool pixels)
{
    return pixels ? WNI_QUADS / 4 : WNI_QUADS;
}

/* A tag stays in its number as one bit of noise, so it follows from the step's place in the run. A
 * run then has the same bits however it is cut into launches. */
WNI_FORMULA uint32_t wni_tag_of(const wni_fused_plan *plan, int t)
{
    return (plan->first_step + (uint32_t)t) >> 1 & 1;
}

/* The first of a team's tiles in a phase. The others follow, WNI_TEAMS * blocks apart. */
WNI_FORMULA int32_t wni_first_tile(const wni_phase *p, int32_t blocks, int32_t block, int32_t team)
{
    return (block + blocks - p->first_block) % blocks + (team == p->team ? 0 : blocks);
}

/* Lays a task out for this many multiprocessors. Returns why it cannot, or NULL. */
const char *wni_fused_lay_out(wni_fused_plan *plan, int blocks);

WNI_LAUNCHER(wni_fused_stage_cuda);
WNI_LAUNCHER(wni_fused_tiles_cuda);
WNI_LAUNCHER(wni_fused_slices_cuda);
WNI_LAUNCHER(wni_fused_finish_cuda);

#endif
