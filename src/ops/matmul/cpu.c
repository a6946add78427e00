/* The matmul on the CPU.
 *
 * Each thread owns a region of c, so threads never wait for each other, and their number does not
 * change the result. For each DEPTH of k it packs its part of b into panels, which stay in the L2
 * cache, and multiplies a by them, ROWS rows at a time. */
#include "ops/matmul/gemm.h"
#include "runtime/parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; (i) < (count); (i)++)

enum {
    ROWS = 6,        /* of a tile */
    STRIP = 48,      /* rows of a that are packed together */
    DEPTH = 256,     /* of a panel */
    NARROW = 64,     /* columns whose panels fit on the stack */
    WIDE = 512,      /* columns whose panels fit in a thread's scratch */
    GRAIN = 1 << 17, /* multiplications that are worth a thread */
};

typedef struct {
    int64_t first, count;
} range;

/* c = a b + added, for at most ROWS rows and one panel. */
typedef struct {
    int64_t rows, columns, depth;
    const float *a, *b, *added;
    float *c;
    int64_t a_across, a_along, added_pitch, pitch;
} tile;

#define NAME(name) name##_plain
#define TARGET
#define LANES 4
#define VECTORS 2
#ifdef __aarch64__
#define FMA(a, b, c) vfmaq_f32(c, a, b)
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif
#define LOW(a, b) ((vector){(a)[0], (b)[0], (a)[1], (b)[1]})
#define HIGH(a, b) ((vector){(a)[2], (b)[2], (a)[3], (b)[3]})
#include "ops/matmul/cpu_microkernel.h"

#ifdef __x86_64__
#define NAME(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define VECTORS 2
#define FMA _mm256_fmadd_ps
#define LOW(a, b) _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20)
#define HIGH(a, b) _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31)
#include "ops/matmul/cpu_microkernel.h"

#define NAME(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define LANES 16
#define VECTORS 4
#define FMA _mm512_fmadd_ps
#define PAIRS _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
#define LOW(a, b) _mm512_permutex2var_ps(a, PAIRS, b)
#define HIGH(a, b) _mm512_permutex2var_ps(a, _mm512_add_epi32(PAIRS, _mm512_set1_epi32(8)), b)
#include "ops/matmul/cpu_microkernel.h"
#endif

typedef struct {
    int64_t lanes;       /* of a vector, a power of two */
    int64_t width, wide; /* the columns of one panel, and of all that suit the L2 cache */
    void (*pack)(const wni_gemm_operand *, range, range, bool, float *, int64_t);
    void (*multiply_tile)(const tile *);
} instruction_set;

static const instruction_set sets[] = {
    [WNI_CPU_PLAIN] = {4, 8, 128, pack_plain, multiply_tile_plain},
#ifdef __x86_64__
    [WNI_CPU_AVX2] = {8, 16, 192, pack_avx2, multiply_tile_avx2},
    [WNI_CPU_AVX512] = {16, 64, WIDE, pack_avx512, multiply_tile_avx512},
#endif
};

wni_cpu_level wni_cpu_best_level(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return WNI_CPU_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return WNI_CPU_AVX2;
#endif
    return WNI_CPU_PLAIN;
}

WNI_VECTORIZED static void activate(const wni_gemm *p, range rows, range columns)
{
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        float *c = p->out.c + i * p->n + columns.first;
        if (p->out.before)
            memcpy(p->out.before + (c - p->out.c), c, sizeof *c * columns.count);
        const float *y = p->out.gate ? p->out.gate + (c - p->out.c) : NULL;
        switch (p->out.activation) {
#define EACH_COLUMN _Pragma("omp simd") for (int64_t j = 0; j < columns.count; j++)
#define X(constant, name, needs_x, value, derivative)                                              \
    case constant:                                                                                 \
        if (y)                                                                                     \
            EACH_COLUMN                                                                            \
                c[j] = wni_through(constant, c[j], 0, y[j]);                                       \
        else                                                                                       \
            EACH_COLUMN                                                                            \
                c[j] = wni_activation_value(constant, c[j]);                                       \
        break;
            WNI_ACTIVATIONS(X) /* NOLINT(bugprone-branch-clone) */
#undef X
        }
    }
}

static range part_of(range whole, int64_t offset, int64_t most)
{
    return (range){whole.first + offset, wni_min(most, whole.count - offset)};
}

/* A tile that is not whole rows of whole vectors goes by way of a copy that is. */
static void multiply_edge(const instruction_set *set, tile t)
{
    _Alignas(64) float whole[ROWS][NARROW] = {0};
    tile copy = t;
    copy.added = copy.c = *whole;
    copy.pitch = copy.added_pitch = NARROW;
    set->multiply_tile(&copy);
    for (int64_t i = 0; i < t.rows; i++)
        for (int64_t j = 0; j < t.columns; j++)
            t.c[i * t.pitch + j] = whole[i][j] + t.added[i * t.added_pitch + j];
}

/* A strip of a times the panels. Rows that lie along k are read where they are. */
static void multiply_strip(const wni_gemm *p, const instruction_set *set, range rows, range columns,
                           range depth, const float *panels)
{
    static const float zeros[NARROW];
    _Alignas(64) float strip[DEPTH * STRIP];
    const float *a = strip;
    tile t = {.depth = depth.count, .a_across = 1, .a_along = STRIP, .pitch = p->n};
    if (p->a.k_major && !p->bf16) {
        a = p->a.data + rows.first * p->a.pitch + depth.first;
        t.a_across = p->a.pitch;
        t.a_along = 1;
    } else {
        set->pack(&p->a, rows, depth, p->bf16, strip, STRIP);
    }
    bool adds_to_c = depth.first > 0 || p->out.accumulate;
    t.added_pitch = adds_to_c ? p->n : 0;
    for (int64_t i = 0; i < rows.count; i += ROWS)
        for (int64_t j = 0; j < columns.count; j += set->width) {
            t.rows = wni_min(ROWS, rows.count - i);
            t.columns = wni_min(set->width, columns.count - j);
            t.a = a + i * t.a_across;
            /* Each of the first tiles asks for one of the rows that come next. */
            for (int64_t k = 0; k < depth.count && a != strip && j < ROWS * set->width; k += 16)
                __builtin_prefetch(t.a + (ROWS + j / set->width) * t.a_across + k, 0, 2);
            t.b = panels + j * depth.count;
            t.c = p->out.c + (rows.first + i) * p->n + columns.first + j;
            t.added = adds_to_c ? t.c : p->out.bias ? p->out.bias + columns.first + j : zeros;
            if (t.rows == ROWS && (t.columns & (set->lanes - 1)) == 0)
                set->multiply_tile(&t);
            else
                multiply_edge(set, t);
        }
    if (depth.first + depth.count == p->k && p->out.activation != WN_IDENTITY)
        activate(p, rows, columns);
}

static void multiply_region(const wni_gemm *p, const instruction_set *set, range rows,
                            range all_columns, float *scratch)
{
    _Alignas(64) float own[DEPTH * NARROW];
    bool narrow = !scratch || rows.count <= STRIP || all_columns.count <= NARROW;
    float *panels = narrow ? own : scratch;
    int64_t most = narrow ? NARROW : set->wide;
    for (int64_t left = 0; left < all_columns.count; left += most) {
        range columns = part_of(all_columns, left, most);
        for (int64_t k = 0; k == 0 || k < p->k; k += DEPTH) {
            range depth = {k, wni_min(DEPTH, p->k - k)};
            for (int64_t j = 0; j < columns.count; j += set->width)
                set->pack(&p->b, part_of(columns, j, set->width), depth, p->bf16,
                          panels + j * depth.count, set->width);
            for (int64_t i = 0; i < rows.count; i += STRIP)
                multiply_strip(p, set, part_of(rows, i, STRIP), columns, depth, panels);
        }
    }
}

/* Regions of c, in a grid that is `across` wide. Their sides are whole tiles and whole vectors. */
typedef struct {
    int64_t rows, columns, across, count;
} grid;

/* In grains: a matmul of a few rows or columns costs as much as one of a whole tile. */
static double work_of(const wni_gemm *p)
{
    return (double)wni_max(p->m, ROWS) * (double)wni_max(p->n, 16) * (double)p->k / GRAIN;
}

/* The grid with the cheapest region, counting its multiplications and what it reads and packs. */
static grid grid_of(const wni_gemm *p, int threads)
{
    int64_t workers = (int64_t)fmin(threads, 1 + work_of(p)), cheapest = INT64_MAX;
    grid best = {0};
    for (int64_t across = 1; across <= workers; across++) {
        int64_t rows = wni_ceil_div(p->m, workers / across * ROWS) * ROWS;
        int64_t columns = wni_ceil_div(p->n, across * 16) * 16;
        int64_t cost = rows * columns + 24 * rows + 24 * columns;
        if (cost < cheapest) {
            cheapest = cost;
            best = (grid){rows, columns, wni_ceil_div(p->n, columns), 0};
            best.count = best.across * wni_ceil_div(p->m, rows);
        }
    }
    return best;
}

size_t wni_panel_bytes(const wni_gemms *gemms, int threads)
{
    for (int i = 0; i < gemms->count; i++) {
        grid regions = grid_of(&gemms->items[i], threads);
        if (regions.rows > STRIP && regions.columns > NARROW)
            return sizeof(float) * DEPTH * WIDE * threads;
    }
    return 0;
}

typedef struct {
    const wni_gemms *gemms;
    const instruction_set *set;
    grid grids[WNI_MAX_GEMMS];
} job;

/* Task t takes region t of each matmul, and has a scratch of its own. */
static void multiply_regions(const void *arguments, const wni_machine *machine, int64_t first,
                             int64_t end)
{
    const job *j = arguments;
    (void)machine;
    for (int64_t task = first; task < end; task++)
        for (int i = 0; i < j->gemms->count; i++) {
            const wni_gemm *p = &j->gemms->items[i];
            grid g = j->grids[i];
            if (task < g.count)
                multiply_region(p, j->set,
                                part_of((range){0, p->m}, task / g.across * g.rows, g.rows),
                                part_of((range){0, p->n}, task % g.across * g.columns, g.columns),
                                j->gemms->panels ? j->gemms->panels + task * DEPTH * WIDE : NULL);
        }
}

void wni_gemms_cpu(const wni_gemms *gemms, const wni_machine *machine, wni_cpu_level level)
{
    job j = {.gemms = gemms, .set = &sets[level]};
    double grains = 1;
    for (int i = 0; i < gemms->count; i++)
        grains += work_of(&gemms->items[i]);
    int threads = wni_threads_for(machine, grains);
    int64_t tasks = 0;
    for (int i = 0; i < gemms->count; i++) {
        j.grids[i] = grid_of(&gemms->items[i], threads);
        tasks = wni_max(tasks, j.grids[i].count);
    }
    wni_parallel_for(machine, tasks, (double)tasks / grains, multiply_regions, &j);
}
