/* How a product runs on a GPU. Each choice is the cheapest by a model whose nanoseconds were fitted
 * on an H100, and never by timing: the order of the additions, and so the bits, depend on nothing
 * but shape and device. */
#include "ops/matmul/gemm.h"

bool wni_worth_splitting(int64_t m, int64_t n, int64_t k, bool bf16)
{
    /* The tensor cores' gain on each multiplication, against the passes that split. */
    double gain = (bf16 ? 45e-6 : 30e-6) * (double)m * (double)n * (double)k;
    double elements = (double)m * (double)n + (double)m * (double)k + (double)n * (double)k;
    return gain > (bf16 ? 1.3e-3 : 2.2e-3) * elements + 9000;
}

typedef struct {
    int m, n, k;
    double step, ending; /* a block's time for one step along k, and for all else */
} tile_kind;

/* `places` is how many tiles are worked on at once. A second block beside each hides some waits. */
static double cost_of(const wni_gemm *p, tile_kind tile, int64_t steps, int64_t slices,
                      int64_t places)
{
    int64_t blocks = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n) * slices;
    double busy = (double)wni_ceil_div(blocks, places) * ((double)steps * tile.step + tile.ending);
    double waiting = 140 * (double)(wni_ceil_div(blocks, 2 * places) * steps);
    double joining = 1600 + (double)slices * (30 + 1.5e-3 * (double)(p->m * p->n));
    return busy + waiting + (slices > 1 ? joining : 0);
}

/* Slices never make more than two tiles a place, which bounds the memory for their sums. */
static void consider(wni_gemm *p, int index, tile_kind tile, int64_t places, bool may_slice,
                     double *best)
{
    int64_t all_steps = wni_max(1, wni_ceil_div(p->k, tile.k));
    int64_t tiles = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n);
    int64_t most = may_slice ? wni_min(all_steps, 2 * places / tiles) : 1;
    for (int64_t wanted = wni_max(1, most); wanted > 0; wanted /= 2) {
        int64_t steps = wni_ceil_div(all_steps, wanted), slices = wni_ceil_div(all_steps, steps);
        double cost = cost_of(p, tile, steps, slices, places);
        if (cost < *best) {
            *best = cost;
            p->tile = index;
            p->slices = (int)slices;
            p->slice_length = steps * tile.k;
        }
    }
}

void wni_plan(wni_gemm *p, int multiprocessors, bool may_slice)
{
#define X(m, n, k) {m, n, k, 220 + 0.0049 * (m) * (n) * (k), 540 + 0.08 * (m) * (n)},
    static const tile_kind tiles[] = {WNI_TILES(X)};
#undef X
    static const tile_kind pair = {WNI_PAIR_ROWS, WNI_PAIR_COLUMNS, WNI_PATCH, 1850, 3500},
                           bf16_pair = {WNI_PAIR_ROWS, WNI_PAIR_COLUMNS_BF16, WNI_PATCH, 570, 5500};
    double best = INFINITY;
    if (p->a.pieces)
        consider(p, 0, p->bf16 ? bf16_pair : pair, multiprocessors / 2, may_slice, &best);
    else
        for (int i = 0; i < WNI_TILE_COUNT; i++)
            consider(p, i, tiles[i], multiprocessors, may_slice, &best);
}
