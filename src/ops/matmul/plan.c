/* How a matmul runs on a GPU. Each choice is the cheapest by a model whose nanoseconds were fitted
 * on an H100, and never by timing: the order of the additions, and so the bits, depend on nothing
 * but shape and device. */
#include "ops/matmul/gemm.h"
#include "ops/matmul/hopper/wgmma.h"

enum { FITTED_MULTIPROCESSORS = 132 };

bool wni_worth_packing(const wni_machine *machine, int64_t m, int64_t n, int64_t k, bool bf16)
{
    /* What each multiply-add saves over the tiled kernel, against the passes that pack. A smaller
     * card takes longer over both, and as long over the extra launches. */
    double each = wni_runs_wgmma(machine) ? (bf16 ? 45e-6 : 30e-6) : (bf16 ? 30e-6 : 20e-6);
    double elements = (double)m * (double)n + (double)m * (double)k + (double)n * (double)k;
    double saved = each * (double)m * (double)n * (double)k - (bf16 ? 1.3e-3 : 2.2e-3) * elements;
    return wni_uses_tensor_cores(machine, bf16) &&
           saved * FITTED_MULTIPROCESSORS > 9000.0 * machine->multiprocessors;
}

typedef struct {
    int m, n, k;
    double step, ending; /* a block's time for one step along k, and for all else */
} tile_kind;

/* `wave` is how many tiles are worked on at once. A second block beside each hides some waits. */
static double cost_of(const wni_gemm *p, tile_kind tile, int64_t steps, int64_t splits,
                      int64_t wave)
{
    int64_t blocks = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n) * splits;
    double busy = (double)wni_ceil_div(blocks, wave) * ((double)steps * tile.step + tile.ending);
    double waiting = 140 * (double)(wni_ceil_div(blocks, 2 * wave) * steps);
    double summing = 1600 + (double)splits * (30 + 1.5e-3 * (double)(p->m * p->n));
    return busy + waiting + (splits > 1 ? summing : 0);
}

/* Split-K never makes more than two waves, which bounds the memory for the partial sums. */
static void consider(wni_gemm *p, int index, tile_kind tile, int64_t wave, bool may_split_k,
                     double *best)
{
    int64_t all_steps = wni_max(1, wni_ceil_div(p->k, tile.k));
    int64_t tiles = wni_ceil_div(p->m, tile.m) * wni_ceil_div(p->n, tile.n);
    int64_t most = may_split_k ? wni_min(all_steps, 2 * wave / tiles) : 1;
    for (int64_t wanted = wni_max(1, most); wanted > 0; wanted /= 2) {
        int64_t steps = wni_ceil_div(all_steps, wanted), splits = wni_ceil_div(all_steps, steps);
        double cost = cost_of(p, tile, steps, splits, wave);
        if (cost < *best) {
            *best = cost;
            p->tile = index;
            p->k_splits = (int)splits;
            p->k_per_split = steps * tile.k;
        }
    }
}

/* The direct kernel gets some credit for the launches that its epilogue saves in a recording. It
 * counts elements in 32 bits. */
static void consider_direct(wni_gemm *p, const wni_machine *machine, double best)
{
    int64_t tiles = wni_ceil_div(p->m, WNI_DIRECT_SIDE) * wni_ceil_div(p->n, WNI_DIRECT_SIDE);
    int64_t each = wni_ceil_div(tiles, wni_direct_tiles(p->k) * (int64_t)machine->multiprocessors);
    double cost = (double)each * (200 + 380 * (double)wni_ceil_div(p->k, 128)) - 400;
    bool fits = (p->m + p->n) * p->k + p->m * p->n <= INT32_MAX / 2;
    if (cost < best && fits && wni_uses_tensor_cores(machine, p->bf16)) {
        p->tile = WNI_DIRECT;
        p->k_splits = 1;
    }
}

void wni_plan_gemm(wni_gemm *p, const wni_machine *machine, bool may_split_k)
{
#define X(m, n, k) {m, n, k, 220 + 0.0049 * (m) * (n) * (k), 540 + 0.08 * (m) * (n)},
    static const tile_kind tiled[] = {WNI_TILES(X)};
#undef X
    /* In float32, and in bf16. */
    static const tile_kind mma[] = {
        {WNI_MMA_ROWS, WNI_MMA_COLUMNS, WNI_PACK_TILE, 3600, 4000},
        {WNI_MMA_ROWS, WNI_MMA_COLUMNS_BF16, WNI_PACK_TILE, 1450, 6000}};
    static const tile_kind wgmma[] = {
        {WNI_WGMMA_ROWS, WNI_WGMMA_COLUMNS, WNI_PACK_TILE, 1850, 3500},
        {WNI_WGMMA_ROWS, WNI_WGMMA_COLUMNS_BF16, WNI_PACK_TILE, 570, 5500}};
    int multiprocessors = machine->multiprocessors;
    double best = INFINITY;
    if (!p->a.packed) {
        for (int i = 0; i < WNI_TILE_COUNT; i++)
            consider(p, i, tiled[i], multiprocessors, may_split_k, &best);
        consider_direct(p, machine, best);
    } else if (wni_runs_wgmma(machine)) {
        consider(p, 0, wgmma[p->bf16], multiprocessors / WNI_WGMMA_CLUSTER, may_split_k, &best);
    } else {
        consider(p, 0, mma[p->bf16], multiprocessors, may_split_k, &best);
    }
}
