/* Cuts a training step into phases and tiles, and lays out their memory. */
#include "engines/persistent/layout.h"

enum {
    TALLEST = WNI_TEAM_WARPS * WNI_UNIT, /* of tiles */
    WIDEST = 4 * WNI_UNIT,
    EARLY_WORDS = 64 * WNI_QUADS /* the most shared memory for an early operand */
};

/* ---- Scratch memory ---- */

static wni_exchange exchange(wni_fused_plan *plan, int64_t rows, int64_t columns)
{
    uint32_t row_words = WNI_QUADS * (uint32_t)wni_units(columns);
    return (wni_exchange){wni_fused_take(plan, (int64_t)row_words * wni_units(rows)), row_words,
                          WNI_QUADS, false};
}

static wni_exchange transposed(wni_exchange m)
{
    return (wni_exchange){m.start, m.column_words, m.row_words, m.pixels};
}

static void lay_out_matrices(wni_fused_plan *plan)
{
    int64_t batch = plan->order.batch;
    for (int l = 0; l < plan->layer_count; l++) {
        wni_fused_layer *layer = &plan->layers[l];
        /* Room for whole tiles, so that an update need not mind the edges. */
        int64_t rows = wni_ceil_div(layer->outputs, TALLEST) * TALLEST;
        layer->weights = exchange(plan, rows, wni_ceil_div(layer->inputs, WIDEST) * WIDEST);
        layer->biases = exchange(plan, rows, 1);
        layer->values = exchange(plan, batch, layer->outputs);
        layer->derivatives = exchange(plan, batch, layer->outputs);
        layer->deltas = exchange(plan, batch, layer->outputs);
    }
}

/* ---- Tiles ---- */

static void cut(wni_phase *p, int log_tall, int log_wide)
{
    p->log_tall = log_tall;
    p->log_wide = log_wide;
    p->tiles_across = (int32_t)wni_ceil_div(p->columns, 1 << log_wide);
    p->tiles = p->tiles_across * (int32_t)wni_ceil_div(p->rows, 1 << log_tall);
    p->slots = WNI_QUADS << (log_tall + (p->kind == WNI_HEAD ? 0 : log_wide));
    p->share_words = p->slots + (WNI_UNIT / 2 << log_tall);
}

static int64_t early_words(const wni_phase *p)
{
    int wide = p->kind == WNI_HEAD ? 1 : 1 << p->log_wide;
    return (int64_t)wide * p->depth * wni_unit_words(p->early.pixels);
}

/* Roughly the cycles that a phase takes. */
static double cycles_of(const wni_phase *p, int blocks)
{
    int tall = 1 << p->log_tall, wide = 1 << p->log_wide;
    double words_a_cycle = fmin(3, 250.0 / (double)wni_min(p->tiles, blocks));
    double late = (double)wni_min(tall, p->rows) * p->depth * WNI_QUADS / words_a_cycle;
    double early = (double)early_words(p) / words_a_cycle;
    double multiply = (double)wni_ceil_div(p->depth, WNI_TEAM_WARPS / tall) * wide *
                      (p->early.pixels ? 100 : 150);
    double finish = 128 * wide + 200 * (double)wni_ceil_div((int64_t)tall * wide, 4);
    return (double)wni_ceil_div(p->tiles, blocks) * (600 + late + early / 2 + multiply + finish);
}

static void choose_tiles(wni_phase *p, int blocks, int most_log_wide)
{
    cut(p, 0, 0);
    for (int log_tall = 0; 1 << log_tall <= WNI_TEAM_WARPS; log_tall++)
        for (int log_wide = 0; log_wide <= most_log_wide; log_wide++) {
            wni_phase other = *p;
            cut(&other, log_tall, log_wide);
            if (early_words(&other) <= EARLY_WORDS &&
                cycles_of(&other, blocks) < cycles_of(p, blocks))
                *p = other;
        }
}

/* ---- Phases ---- */

/* It has no product. Each unit of rows is dealt to as many teams as warps share a row of quads. */
static wni_phase loss_phase(const wni_fused_plan *plan)
{
    wni_phase p = {.kind = WNI_LOSS, .layer = plan->layer_count - 1, .columns = 1};
    p.rows = wni_units(plan->order.batch);
    int quads = wni_units(plan->outputs) * WNI_UNIT / 2;
    for (;; p.columns *= 2) {
        cut(&p, 0, 0);
        int each = p.tiles < plan->blocks ? 1 : WNI_LOSS_QUADS; /* one, while there are blocks */
        if (p.columns == WNI_TEAM_WARPS || quads <= WNI_WARP_LANES * p.columns * each)
            return p;
    }
}

static wni_phase phase_of(const wni_fused_plan *plan, wni_phase_kind kind, int l)
{
    const wni_fused_layer *layer = &plan->layers[l];
    wni_exchange before = l ? layer[-1].values : plan->inputs;
    int32_t batch = wni_units(plan->order.batch), inputs = wni_units(layer->inputs),
            outputs = wni_units(layer->outputs);
    wni_phase p = {.kind = kind, .layer = l, .scale = 1};
    if (before.pixels)
        p.scale = plan->pixel_scale;
    if (kind == WNI_UPDATE) {
        p.late = transposed(layer->deltas), p.rows = outputs;
        p.early = transposed(before), p.columns = inputs, p.depth = batch;
    } else if (kind == WNI_BACKWARD) {
        p.late = layer->deltas, p.rows = batch;
        p.early = transposed(layer->weights), p.columns = inputs, p.depth = outputs;
    } else if (l == 0) { /* the batch is there long before the first weights are */
        p.late = layer->weights, p.rows = outputs;
        p.early = before, p.columns = batch, p.depth = inputs;
    } else {
        p.late = before, p.rows = batch;
        p.early = layer->weights, p.columns = kind == WNI_HEAD ? inputs : outputs, p.depth = inputs;
    }
    if (kind == WNI_HEAD) /* its tiles have all outputs of 16 rows */
        cut(&p, 0, 2);
    else
        choose_tiles(&p, plan->blocks, plan->most_log_wide);
    return p;
}

static void add_phase(wni_fused_plan *plan, wni_phase_kind kind, int layer, int team)
{
    wni_phase *p = &plan->phases[plan->phase_count++];
    *p = kind == WNI_LOSS ? loss_phase(plan) : phase_of(plan, kind, layer);
    p->team = team % WNI_TEAMS;
    if (p > plan->phases)
        p->first_block = (p[-1].first_block + p[-1].tiles) % plan->blocks;
}

/* Every team takes its tiles in this order, in which a phase follows those that it reads, so none
 * waits for itself. Going forward the teams alternate. Going back, team 0 has the chain that the
 * next step waits for, and team 1 the updates beside it. */
static void list_phases(wni_fused_plan *plan)
{
    int last = plan->layer_count - 1;
    const wni_fused_layer *top = &plan->layers[last];
    bool head = last > 0 && top->outputs <= WNI_UNIT && top->activation == WN_IDENTITY &&
                top->dropout == 0 && phase_of(plan, WNI_HEAD, last).tiles <= plan->blocks;
    for (int l = 0; l <= last; l++)
        add_phase(plan, head && l == last ? WNI_HEAD : WNI_FORWARD, l, l + 1);
    if (!head)
        add_phase(plan, WNI_LOSS, last, last);
    /* A head on team 0 leaves the first step back to team 1, whose updates then run a step late.
     * One of them moves to where team 0 waits for the next forward pass, as the head's own does. */
    bool detour = head && last % 2 && last > 2;
    for (int l = last - head; l >= 0; l--) {
        if (l > 0)
            add_phase(plan, WNI_BACKWARD, l, detour && l == last - 1);
        if (l != 2 || !detour)
            add_phase(plan, WNI_UPDATE, l, l > 0);
    }
    if (detour)
        add_phase(plan, WNI_UPDATE, 2, 0);
    if (head)
        add_phase(plan, WNI_UPDATE, last, 0);
}

/* The most tiles that one team has in a step. */
static uint32_t most_jobs(const wni_fused_plan *plan)
{
    int64_t most = 0, teams = (int64_t)WNI_TEAMS * plan->blocks;
    for (int i = 0; i < teams; i++) {
        int64_t count = 0;
        for (const wni_phase *p = plan->phases; p < plan->phases + plan->phase_count; p++) {
            int first = wni_first_tile(p, plan->blocks, i % plan->blocks, i / plan->blocks);
            count += wni_ceil_div(wni_max(0, p->tiles - first), teams);
        }
        most = wni_max(most, count);
    }
    return (uint32_t)most;
}

/* A team's shared memory holds its warps' partial products, one spare unit and the early operand.
 * What is left holds parameters, the lower layers' first, since the next step waits for those. */
static void lay_out_shared_memory(wni_fused_plan *plan)
{
    int64_t early = 0;
    for (int i = 0; i < plan->phase_count; i++) {
        const wni_phase *p = &plan->phases[i];
        early = wni_max(early, early_words(p));
        plan->partial_words = (uint32_t)wni_max(
            plan->partial_words, p->share_words * (WNI_TEAM_WARPS >> p->log_tall) + WNI_QUADS);
    }
    plan->team_words = plan->partial_words + (uint32_t)early;
    plan->jobs = WNI_TEAMS * plan->team_words;
    plan->most_jobs = most_jobs(plan);
    plan->shared_words = plan->jobs + WNI_TEAMS * WNI_TEAM_WARPS * plan->most_jobs * WNI_JOB_WORDS;
    wni_phase *updates[WNI_FUSED_LAYERS] = {0};
    for (wni_phase *p = plan->phases; p < plan->phases + plan->phase_count; p++)
        if (p->kind == WNI_UPDATE)
            updates[p->layer] = p;
    for (int l = 0; l < plan->layer_count && updates[l]; l++) {
        wni_phase *p = updates[l];
        p->state_words = p->share_words * (uint32_t)(1 + wni_moment_count(&plan->rule));
        int64_t rounds = wni_ceil_div(p->tiles, plan->blocks);
        uint32_t in_a_block = p->state_words * (uint32_t)rounds;
        p->resident = plan->shared_words + in_a_block <= WNI_SHARED_WORDS;
        p->state = p->resident ? plan->shared_words
                               : wni_fused_take(plan, (int64_t)p->state_words * p->tiles);
        plan->shared_words += p->resident ? in_a_block : 0;
    }
}

bool wni_fused_lay_out_tiles(wni_fused_plan *plan)
{
    for (plan->most_log_wide = 2; plan->most_log_wide >= 0; plan->most_log_wide--) {
        plan->scratch_words = plan->partial_words = plan->phase_count = 0;
        lay_out_matrices(plan);
        wni_fused_lay_out_the_rest(plan);
        list_phases(plan);
        lay_out_shared_memory(plan);
        if (plan->shared_words <= WNI_SHARED_WORDS)
            return true;
    }
    return false;
}
