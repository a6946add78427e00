/* How a product runs on a GPU. Each choice is the cheapest by a rough count of cycles, and never by
 * timing: the order of the additions, and so the bits, depend on nothing but shape and device. */
#include "ops/matmul/product.h"

bool wni_worth_splitting(int64_t m, int64_t n, int64_t k, bool bf16)
{
    /* Picoseconds: the tensor cores' gain on each multiplication, against the passes that split. */
    double gain = (bf16 ? 0.047 : 0.035) * (double)m * (double)n * (double)k;
    double elements = (double)m * (double)n + (double)m * (double)k + (double)n * (double)k;
    return gain > (bf16 ? 1.3 : 2.2) * elements + 8e6;
}

typedef struct {
    int m, n, k;
    double step; /* cycles of a multiprocessor for one step along k */
} tile_kind;

static double cycles(const wni_product *p, tile_kind tile, int64_t steps, int64_t slices,
                     int places)
{
    int64_t blocks = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n) * slices;
    double ending = 300 + 0.15 * tile.m * tile.n;
    double busy = (double)wni_ceil_div(blocks, places) * ((double)steps * tile.step + ending);
    double waiting = (double)wni_ceil_div(blocks, 2 * (int64_t)places) * (double)(steps + 1) * 400;
    double joining =
        slices > 1 ? 3000 + (double)(slices * p->m * p->n) / 400 + 80.0 * (double)slices : 0;
    return busy + waiting + joining;
}

static void consider(wni_product *p, int index, tile_kind tile, int places, bool may_slice,
                     double *best)
{
    int64_t all_steps = wni_max(1, wni_ceil_div(p->k, tile.k));
    int64_t tiles = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n);
    int64_t most = may_slice ? wni_min(all_steps, 2 * (int64_t)places / tiles) : 1;
    for (int64_t slices = wni_max(1, most); slices > 0; slices /= 2) {
        int64_t steps = wni_ceil_div(all_steps, slices);
        double cost = cycles(p, tile, steps, wni_ceil_div(all_steps, steps), places);
        if (cost < *best) {
            *best = cost;
            p->tile = index;
            p->slices = (int)wni_ceil_div(all_steps, steps);
            p->slice_length = steps * tile.k;
        }
    }
}

void wni_plan(wni_product *p, int multiprocessors, bool may_slice)
{
#define X(m, n, k, rows) {m, n, k, (m) * (n) * (k) / 100.0 + ((m) + (n)) * (k)*0.05},
    static const tile_kind tiles[] = {WNI_TILES(X)};
#undef X
    static const tile_kind pair = {WNI_PAIR_ROWS, WNI_PAIR_COLUMNS, WNI_PATCH, 3100},
                           bf16_pair = {WNI_PAIR_ROWS, WNI_PAIR_COLUMNS_BF16, WNI_PATCH, 1050};
    double best = INFINITY;
    if (p->a.pieces)
        consider(p, 0, p->bf16 ? bf16_pair : pair, multiprocessors / 2, may_slice, &best);
    else
        for (int i = 0; i < WNI_TILE_COUNT; i++)
            consider(p, i, tiles[i], multiprocessors, may_slice, &best);
}
