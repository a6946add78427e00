/* A warp runs one dependent instruction in about five cycles, so a step costs what its warps have
 * to work out along the way. Each warp therefore writes down its part in each of its team's tiles
 * once, when the kernel starts, and the steps only follow that list. */
#ifndef WNI_JOB_CUH
#define WNI_JOB_CUH

#include "engines/persistent/exchange.cuh"

/* Evenly spaced words of step 0. A lane adds its own place to them. */
struct Run {
    unsigned word, stride;
    int count;
};

/* A Run of units that a warp copies into shared memory for its team. */
struct alignas(16) Fetch {
    unsigned word, stride;
    uint16_t count, to;
    bool from_inputs, pixels, transposed;
};

/* A tile's quads are numbered unit by unit. These numbers are its slots, and thread i finishes
 * slots i, i + TEAM and so on. */
struct alignas(16) Job {
    Seat seat;
    wni_phase_kind kind;
    int to_next; /* 1; or from the last job, back to the first */

    /* ---- The product ---- */
    Fetch early;
    int variant;                     /* of multiply(): log_wide and the two flags below */
    Run late;                        /* the units that this warp multiplies */
    unsigned read_from, read_stride; /* the early units that go with those, in shared memory */
    unsigned write_to, sums_to;      /* where it leaves its product, and its rows' sums */
    unsigned shares, share_words;    /* how many warps share the depth, and their spacing */
    float scale;
    int layer;
    bool patient; /* it waits by watching one quad, not by asking for all again and again */

    /* ---- The result ---- */
    bool has_biases, plain_relu, resident;
    Run out;          /* where its slots are published */
    unsigned other;   /* their biases; going back, their derivatives */
    Spot spot, apart; /* of its first slot, and from one to the next */
    union {
        struct {
            unsigned to_derivatives,
                bias_stride;  /* the first, from a value's word to its derivative's */
            int columns_left; /* from its first slot to the layer's last output */
        } forward;
        struct {
            unsigned biases, deltas; /* of the last layer */
        } head;
        struct {
            unsigned lanes; /* that share a row of quads */
        } loss;
        struct {
            unsigned slots, state;
        } update;
    };
};

static_assert(sizeof(Job) == WNI_JOB_WORDS * sizeof(Quad));

constexpr int PIXEL_VARIANT = 4, SHORT_VARIANT = 8;

/* Only the first layer reads pixels, and a short product four floats wide has too few registers. */
__device__ constexpr bool is_variant(wni_phase_kind kind, int variant)
{
    bool pixels = variant & PIXEL_VARIANT, is_short = variant & SHORT_VARIANT;
    int most_log_wide = kind == WNI_HEAD ? 0 : 2 - (is_short && !pixels);
    return variant % 4 <= most_log_wide &&
           (!pixels || kind == WNI_UPDATE || (kind == WNI_FORWARD && !is_short));
}

/* If a phase's warps ask for more units than this at once, repeating it slows everyone down. */
constexpr int EAGER_UNITS = 2200;

/* A tile's number in its phase, and its first unit. */
struct Tile {
    unsigned number, row, column;
};

__device__ inline Spot spot_of(const wni_phase &p, Tile tile, unsigned slot)
{
    unsigned unit = slot / WNI_QUADS;
    return spot_at(slot % WNI_QUADS) + Spot{(tile.row + (unit >> p.log_wide)) * SIDE,
                                            (tile.column + unit % (1 << p.log_wide)) * SIDE};
}

/* How many of first, first + stride, ... are below `end`. */
__device__ inline int count_below(int end, int first, int stride)
{
    return max(0, (end - first + stride - 1) / stride);
}

__device__ inline void plan_product(Job &job, const wni_fused_plan &plan, const wni_phase &p,
                                    Tile tile)
{
    Seat seat = job.seat;
    bool one_row = p.kind == WNI_HEAD;
    unsigned wide = one_row ? 1 : 1 << p.log_wide, tall = 1 << p.log_tall;
    unsigned first_row = one_row ? 0 : tile.column;
    unsigned row = first_row + seat.warp % wide, rows = one_row ? 1 : p.columns;
    job.early = {
        unit_word(p.early, min(row, rows - 1), seat.warp / wide),
        WNI_TEAM_WARPS / wide * p.early.column_words,
        static_cast<uint16_t>(count_below(p.depth, seat.warp / wide, WNI_TEAM_WARPS / wide)),
        static_cast<uint16_t>(seat.early + seat.warp * wni_unit_words(p.early.pixels)),
        p.early.start == plan.inputs.start,
        p.early.pixels,
        p.kind == WNI_UPDATE || p.kind == WNI_BACKWARD};
    job.variant = (one_row ? 0 : p.log_wide) | (p.early.pixels ? PIXEL_VARIANT : 0);
    if (p.depth * tall <= 2 * WNI_TEAM_WARPS && is_variant(p.kind, job.variant | SHORT_VARIANT))
        job.variant |= SHORT_VARIANT;

    unsigned share = seat.warp / tall, unit_words = wni_unit_words(p.early.pixels);
    row = seat.warp % tall;
    job.shares = WNI_TEAM_WARPS / tall;
    job.share_words = p.share_words;
    job.late = {unit_word(p.late, tile.row + row, share), job.shares * p.late.column_words,
                tile.row + row < p.rows ? count_below(p.depth, share, job.shares) : 0};
    job.read_from = seat.early + min(share, p.depth - 1) * wide * unit_words;
    job.read_stride = job.shares * wide * unit_words;
    job.write_to = seat.partials + share * p.share_words + row * wide * WNI_QUADS;
    job.sums_to = seat.partials + share * p.share_words + p.slots + row * SIDE;
    job.scale = p.scale;
    job.patient = (p.kind == WNI_UPDATE && p.layer > 0) ||
                  min(p.tiles, gridDim.x) * min(tall * p.depth, 32) > EAGER_UNITS;
}

/* An update's slots are its weights and then, at the left edge, its rows' biases. What it has past
 * the matrix's edge is updated like the rest, and published where nobody reads. */
__device__ inline void plan_result(Job &job, const wni_fused_plan &plan, const wni_phase &p,
                                   Tile tile)
{
    const wni_fused_layer &layer = plan.layers[p.layer];
    Seat seat = job.seat;
    Spot s = spot_of(p, tile, seat.warp * WARP);
    unsigned rows_apart = TEAM / WNI_QUADS >> p.log_wide;
    int rows = s.column / SIDE < p.columns ? min(p.rows, tile.row + (1 << p.log_tall)) : 0;
    bool flipped = p.kind == WNI_FORWARD && p.layer == 0; /* its product is weights x inputs' */
    job.spot = transposed_if(flipped, s);
    job.apart = transposed_if(flipped, Spot{rows_apart * SIDE, 0});
    auto run_in = [&](const wni_exchange &m) {
        return Run{quad_word(m, job.spot), quad_word(m, job.apart) - m.start,
                   count_below(rows, s.row / SIDE, rows_apart)};
    };
    if (p.kind == WNI_FORWARD) {
        job.out = run_in(layer.values);
        job.forward.to_derivatives = layer.derivatives.start - layer.values.start;
        job.other = quad_word(layer.biases, {job.spot.column, 0});
        job.forward.bias_stride = job.apart.column / SIDE * layer.biases.row_words;
        job.forward.columns_left = layer.outputs - 2 * job.spot.column;
        job.plain_relu = layer.activation == WN_RELU && layer.dropout == 0;
    } else if (p.kind == WNI_UPDATE) {
        job.out = run_in(layer.weights);
        job.update.slots = p.slots;
        job.has_biases = tile.column == 0;
        job.other =
            quad_word(layer.biases, {tile.row * SIDE + (seat.warp * WARP - p.slots) % TEAM, 0});
        job.resident = p.resident;
        job.update.state =
            p.state + (p.resident ? tile.number / gridDim.x : tile.number) * p.state_words;
    } else {
        job.out = run_in((&layer)[-1].deltas);
        job.other = run_in((&layer)[-1].derivatives).word;
        job.head = {layer.biases.start, unit_word(layer.deltas, tile.row, 0)};
    }
}

/* Calls visit(phase, tile) on this team's tiles of one step. */
template <class Visit>
__device__ inline void for_own_tiles(const wni_fused_plan &plan, Seat seat, Visit visit)
{
    for (int i = 0; i < plan.phase_count; i++) {
        const wni_phase &p = plan.phases[i];
        unsigned number = wni_first_tile(&p, gridDim.x, blockIdx.x, seat.team);
        for (; number < p.tiles; number += WNI_TEAMS * gridDim.x)
            visit(p, Tile{number, number / p.tiles_across << p.log_tall,
                          number % p.tiles_across << p.log_wide});
    }
}

/* Writes the warp's ring of jobs. Returns false if it has none. */
__device__ inline bool list_jobs(const wni_fused_plan &plan, Seat seat, Job *jobs)
{
    int count = 0;
    for_own_tiles(plan, seat, [&](const wni_phase &p, Tile tile) {
        Job job = {};
        job.seat = seat;
        job.kind = p.kind;
        job.layer = p.layer;
        job.to_next = 1;
        if (p.kind == WNI_LOSS) {
            job.loss.lanes = p.tiles_across * WARP;
            job.spot.row = (tile.number * WNI_TEAM_WARPS + seat.warp) / p.tiles_across;
        } else {
            plan_product(job, plan, p, tile);
            plan_result(job, plan, p, tile);
        }
        if (read_lane() == 0)
            jobs[count] = job;
        count++;
    });
    if (read_lane() == 0 && count)
        jobs[count - 1].to_next = 1 - count;
    __syncwarp();
    return uniform(count);
}

#endif
