/* A warp runs one dependent instruction in about five cycles, so a step costs what its warps have
 * to work out along the way. Each warp therefore writes down its part in each of its team's tiles
 * once, when the kernel starts, and the steps only follow that list. */
#ifndef WNI_JOB_CUH
#define WNI_JOB_CUH

#include "fused/exchange.cuh"

/* Evenly spaced words of step 0. A lane adds its own place to them. */
struct Run {
    unsigned word, stride;
    int count;
};

/* A tile's quads are numbered unit by unit. These numbers are its slots, and thread i finishes
 * slots i, i + TEAM and so on. */
struct alignas(16) Job {
    wni_phase_kind kind;
    Run early;   /* the units that this warp fetches for its team */
    int variant; /* log_wide, plus PIXEL_VARIANTS if the early operand is pixels */
    Run late;    /* the units that it multiplies */
    unsigned read_from, read_stride; /* the early units that go with those, in shared memory */
    unsigned write_to, sums_to;      /* where it leaves its product, and its rows' sums */
    unsigned shares, share_words; /* how many warps share the depth, and their products' spacing */
    float gain;
    int layer;
    bool from_inputs, plain_relu, resident, patient;
    Run out;                      /* where its slots are published */
    unsigned other, other_stride; /* their biases; going back, their slopes */
    unsigned to_slopes;           /* from a value's word to its slope's */
    int columns_left;             /* from its first slot to the layer's last output */
    Spot spot, apart;             /* of its first slot, and from one to the next */
    unsigned slots, owned, state; /* of an update */
    unsigned unused;
};

static_assert(sizeof(Job) == WNI_JOB_WORDS * sizeof(Quad));

constexpr int PIXEL_VARIANTS = 3;

/* A tile's number in its phase, and its first unit. */
struct Tile {
    unsigned number, row, column;
};

__device__ inline Spot operator+(Spot a, Spot b)
{
    return {a.row + b.row, a.column + b.column};
}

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

__device__ inline void plan_product(Job &job, const Worker &me, const wni_phase &p, Tile tile)
{
    bool one_row = wni_has_loss(p.kind);
    unsigned wide = one_row ? 1 : 1 << p.log_wide, tall = 1 << p.log_tall;
    unsigned first_row = p.kind == WNI_HEAD ? 0 : p.kind == WNI_LOSS ? tile.row : tile.column;
    unsigned row = first_row + me.warp % wide, rows = one_row ? first_row + 1 : p.columns;
    job.early = {unit_word(p.early, min(row, rows - 1), me.warp / wide),
                 WNI_TEAM_WARPS / wide * p.early.column_words,
                 count_below(p.depth, me.warp / wide, WNI_TEAM_WARPS / wide)};
    job.from_inputs = p.early.start == me.plan.inputs.start;
    job.variant = (one_row ? 0 : p.log_wide) + (p.early.pixels ? PIXEL_VARIANTS : 0);

    unsigned share = me.warp / tall, unit_words = wni_unit_words(p.early.pixels);
    row = me.warp % tall;
    job.shares = WNI_TEAM_WARPS / tall;
    job.share_words = p.share_words;
    job.late = {unit_word(p.late, tile.row + row, share), job.shares * p.late.column_words,
                tile.row + row < p.rows ? count_below(p.depth, share, job.shares) : 0};
    job.read_from = me.early + share * wide * unit_words;
    job.read_stride = job.shares * wide * unit_words;
    job.write_to = me.partials + share * p.share_words + row * wide * WNI_QUADS;
    job.sums_to = me.partials + share * p.share_words + p.slots + row * SIDE;
    job.gain = p.gain;
    job.patient = true;
}

/* An update's slots are its weights and then, at the left edge, its rows' biases. What it has past
 * the matrix's edge is updated like the rest, and published where nobody reads. */
__device__ inline void plan_result(Job &job, const Worker &me, const wni_phase &p, Tile tile)
{
    const wni_fused_layer &layer = me.plan.layers[p.layer];
    Spot s = spot_of(p, tile, me.warp * WARP);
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
        job.to_slopes = layer.slopes.start - layer.values.start;
        job.other = quad_word(layer.biases, {job.spot.column, 0});
        job.other_stride = job.apart.column / SIDE * layer.biases.row_words;
        job.columns_left = layer.outputs - 2 * job.spot.column;
        job.plain_relu = layer.activation == WN_RELU && layer.dropout == 0;
    } else if (p.kind == WNI_UPDATE) {
        job.out = run_in(layer.weights);
        job.slots = p.slots;
        job.owned = tile.column == 0 ? p.share_words : p.slots;
        job.other =
            quad_word(layer.biases, {tile.row * SIDE + (me.warp * WARP - p.slots) % TEAM, 0});
        job.resident = p.resident;
        job.state = p.state + (p.resident ? tile.number / gridDim.x : tile.number) * p.state_words;
    } else if (p.kind != WNI_LOSS) {
        job.out = run_in((&layer)[-1].deltas);
        job.other = run_in((&layer)[-1].slopes).word;
        job.other_stride = layer.biases.start;
        job.to_slopes = unit_word(layer.deltas, tile.row, 0);
    }
}

/* Calls visit(phase, tile) on this team's tiles of one step. */
template <class Visit>
__device__ inline void for_own_tiles(const Worker &me, Visit visit)
{
    for (int i = 0; i < me.plan.phase_count; i++) {
        const wni_phase &p = me.plan.phases[i];
        unsigned number = (blockIdx.x + gridDim.x - p.first_block) % gridDim.x +
                          (me.team == p.team ? 0 : gridDim.x);
        for (; number < p.tiles; number += WNI_TEAMS * gridDim.x)
            visit(p, Tile{number, number / p.tiles_across << p.log_tall,
                          number % p.tiles_across << p.log_wide});
    }
}

/* Returns how many there are. */
__device__ inline int list_jobs(const Worker &me, Job *jobs)
{
    int count = 0;
    for_own_tiles(me, [&](const wni_phase &p, Tile tile) {
        Job job = {p.kind};
        job.layer = p.layer;
        plan_product(job, me, p, tile);
        plan_result(job, me, p, tile);
        if (me.lane == 0)
            jobs[count] = job;
        count++;
    });
    __syncwarp();
    return count;
}

#endif
