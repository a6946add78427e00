/* The implicit GEMM on the CPU. A stretch of b is packed into a panel that stays in the L1 cache,
 * and a is read where it lies: each of its elements is broadcast across a vector of b. */
#include <string.h>

#include "ops/conv/implicit_gemm.h"
#include "ops/conv/pool.h"
#include "ops/matmul/gemm.h"
#include "runtime/parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    WIDEST = 32, /* columns of a tile, whose sums stay in registers */
    DEPTH = 128, /* of a panel */
    BAND = 216 /* rows that share a panel, and are a thread's unit of work; whole tiles and cells */
};

typedef struct {
    const float *a;
    int count, depth;
    bool adds; /* to the sums of earlier panels */
    int32_t rows[BAND], offsets[DEPTH];
    _Alignas(64) float panel[DEPTH * WIDEST], sums[BAND * WIDEST]; /* both as wide as a tile */
} band;

#define UNROLLED(i, count) _Pragma("GCC unroll 9") for (int64_t i = 0; (i) < (count); (i)++)
#define PLAIN_FMA(a, b, c) ((a) * (b) + (c))

/* The inner loops, for one instruction set. Rows past the band's end repeat its first. If a's terms
 * lie in runs of RUN, an FMA's address needs no index register, which halves its micro-ops; the
 * empty asm keeps the compiler from putting one back. */
#define MULTIPLY_PANEL(name, ROWS, LANES, VECTORS, RUN, FMA)                                       \
    static void name(band *t)                                                                      \
    {                                                                                              \
        typedef float vector __attribute__((vector_size(4 * (LANES))));                            \
        typedef vector stored __attribute__((may_alias));                                          \
        for (int64_t top = 0; top < t->count; top += (ROWS)) {                                     \
            stored *kept = (stored *)t->sums + top * (VECTORS);                                    \
            const float *rows[ROWS];                                                               \
            vector sums[ROWS][VECTORS];                                                            \
            UNROLLED (i, ROWS) {                                                                   \
                rows[i] = t->a + t->rows[top + i < t->count ? top + i : 0];                        \
                UNROLLED (j, VECTORS)                                                              \
                    sums[i][j] = t->adds ? kept[i * (VECTORS) + j] : (stored){0};                  \
            }                                                                                      \
            const stored *b = (const stored *)t->panel;                                            \
            for (const int32_t *k = t->offsets; k < t->offsets + t->depth; k += (RUN)) {           \
                UNROLLED (i, ROWS) {                                                               \
                    const float *a = rows[i] + *k;                                                 \
                    if ((RUN) > 1)                                                                 \
                        __asm__("" : "+r"(a));                                                     \
                    UNROLLED (term, RUN)                                                           \
                        UNROLLED (j, VECTORS)                                                      \
                            sums[i][j] =                                                           \
                                FMA(a[term] - (vector){0}, b[term * (VECTORS) + j], sums[i][j]);   \
                }                                                                                  \
                b += (int64_t)(RUN) * (VECTORS);                                                   \
            }                                                                                      \
            UNROLLED (i, ROWS)                                                                     \
                UNROLLED (j, VECTORS)                                                              \
                    kept[i * (VECTORS) + j] = sums[i][j];                                          \
        }                                                                                          \
    }

/* clang-format off */
MULTIPLY_PANEL(multiply_plain, 6, 4, 2, 1, PLAIN_FMA)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) MULTIPLY_PANEL(multiply_avx2, 6, 8, 2, 1, _mm256_fmadd_ps)
__attribute__((target("avx512f"))) MULTIPLY_PANEL(multiply_avx512_narrow, 8, 16, 1, 1, _mm512_fmadd_ps)
__attribute__((target("avx512f"))) MULTIPLY_PANEL(multiply_avx512_runs, 8, 16, 1, 4, _mm512_fmadd_ps)
__attribute__((target("avx512f"))) MULTIPLY_PANEL(multiply_avx512, 8, 16, 2, 1, _mm512_fmadd_ps)
#endif

typedef struct {
    const wni_implicit_gemm *p;
    void (*multiply)(band *t);
    int64_t width, bands, panels;
} job;
/* clang-format on */

#define INLINED static inline __attribute__((always_inline))
#define EACH_COLUMN(j) _Pragma("omp simd") for (int64_t j = 0; (j) < columns; (j)++)

/* wni_offset_along for a run of indices, by counting in place of dividing. Cells are whole. */
INLINED void list_offsets(const wni_nested_axis *nested, int32_t first, int count, int32_t *offsets)
{
    const wni_nested_axis axis = *nested;
    bool plain = axis.inner.value == 1 && axis.middle.value == 1;
    uint32_t outer = (uint32_t)first >> axis.place_bits;
    int32_t inner = wni_divmod32(&outer, axis.inner), middle = wni_divmod32(&outer, axis.middle);
    int32_t stride = axis.strides[plain ? 0 : 2], run = plain ? count : (int32_t)axis.inner.value;
    for (int i = 0; i < count; inner = 0) {
        int32_t at = (int32_t)outer * axis.strides[0] + middle * axis.strides[1];
        for (; i < count && inner < run && axis.place_bits; i += 4, inner++)
            UNROLLED (place, 4)
                offsets[i + place] = at + inner * stride + wni_place_offset(&axis, (uint32_t)place);
        for (; i < count && inner < run; i++, inner++)
            offsets[i] = at + inner * stride;
        if (++middle == (int32_t)axis.middle.value)
            middle = 0, outer++;
    }
}

INLINED void pack_panel(const wni_implicit_gemm *p, const float *b, const int32_t *picks,
                        const int32_t *offsets, band *t, int64_t columns, int64_t width)
{
    int64_t stride = p->b_stride;
    for (int k = 0; k < t->depth; k++) {
        float *to = t->panel + k * width;
        const float *from = b + offsets[k];
        if (picks) {
            const int32_t *places = picks + offsets[k];
            EACH_COLUMN (j) {
                float value = from[j];
                to[j] = places[j] == k % 4 ? value : 0;
            }
        } else if (stride == 1) {
            EACH_COLUMN (j)
                to[j] = from[j];
        } else {
            for (int64_t j = 0; j < columns; j++)
                to[j] = from[j * stride];
        }
        for (int64_t j = columns; j < width; j++)
            to[j] = 0;
    }
}

/* Adds the bias to a row of sums, or to the four of a cell, and writes row `row` of c. */
INLINED void write_row(const wni_implicit_gemm *p, float *c, int32_t row, int64_t left, float *sums,
                       const float *bias, int64_t columns, int64_t width)
{
    int32_t stride, picks[WIDEST];
    bool relu = p->relu;
    c += wni_row_of_c(p, row, &stride);
    c += left * stride;
    float *to = stride == 1 ? c : sums;
    if (p->a_rows.place_bits)
        EACH_COLUMN (j) {
            float largest = sums[j] + bias[j];
            int32_t pick = 0;
            UNROLLED (place, 3)
                wni_keep_larger(sums[(place + 1) * width + j] + bias[j], (int32_t)place + 1,
                                &largest, &pick);
            wni_rectify_pick(relu, &largest, &pick);
            to[j] = largest, picks[j] = pick;
        }
    else
        EACH_COLUMN (j)
            to[j] = sums[j] + bias[j] < (relu ? 0 : -INFINITY) ? 0 : sums[j] + bias[j];
    for (int64_t j = 0; stride > 1 && j < columns; j++)
        c[j * stride] = sums[j];
    if (p->found)
        memcpy(p->found + (int64_t)row * p->n + left, picks, (size_t)columns * sizeof *picks);
}

/* A band of rows times a panel's columns, all along k. */
INLINED void multiply_columns(const job *work, const wni_gemm_group *g, int32_t top, int64_t left,
                              band *t, int64_t columns, int64_t width)
{
    static const float zeros[WIDEST];
    const wni_implicit_gemm *p = work->p;
    int32_t in_b[DEPTH], bits = p->a_rows.place_bits, rows = (int32_t)wni_min(BAND, p->m - top);
    float of_ones[4][WIDEST] = {0}; /* four sums, since one would wait for itself */
    t->a = g->a;
    t->count = (int)wni_min(rows, p->m - p->ones - top);
    list_offsets(&p->a_rows, top, t->count, t->rows);
    for (int32_t k = g->k_first; k == g->k_first || k < g->k_end; k += DEPTH) {
        t->depth = (int)wni_min(DEPTH, g->k_end - k);
        t->adds = k > g->k_first;
        list_offsets(&g->a_depth, k, t->depth, t->offsets);
        list_offsets(&g->b_depth, k, t->depth, in_b);
        pack_panel(p, g->b + left * p->b_stride, p->picks ? p->picks + left : NULL, in_b, t,
                   columns, width);
        work->multiply(t);
        for (int d = 0; d < t->depth && t->count < rows; d++)
            EACH_COLUMN (j)
                of_ones[d % 4][j] += t->panel[d * width + j];
    }
    if (t->count < rows)
        EACH_COLUMN (j)
            t->sums[t->count * width + j] =
                of_ones[0][j] + of_ones[1][j] + of_ones[2][j] + of_ones[3][j];
    for (int32_t row = 0; row < rows; row += 1 << bits)
        write_row(p, g->c, (top + row) >> bits, left, t->sums + row * width,
                  p->bias ? p->bias + left : zeros, columns, width);
}

/* The usual numbers of columns get copies of the loops that are one or two whole vectors. */
WNI_VECTORIZED static void multiply_band(const job *work, const wni_gemm_group *g, int32_t top,
                                         int64_t left)
{
    band t;
    int64_t columns = wni_min(work->width, work->p->n - left);
    if (columns == 16)
        multiply_columns(work, g, top, left, &t, 16, work->width);
    else if (columns == 32)
        multiply_columns(work, g, top, left, &t, 32, 32);
    else
        multiply_columns(work, g, top, left, &t, columns, work->width);
}

static void multiply_bands(const void *arguments, const wni_machine *machine, int64_t first,
                           int64_t end)
{
    const job *work = arguments;
    (void)machine;
    for (int64_t i = first; i < end; i++) {
        wni_gemm_group g = wni_group_of(work->p, (int32_t)(i / work->panels / work->bands));
        multiply_band(work, &g, (int32_t)(i / work->panels % work->bands * BAND),
                      i % work->panels * work->width);
    }
}

static void implicit_gemm_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_implicit_gemm *p = arguments;
    job work = {p, multiply_plain, 8, wni_ceil_div(p->m, BAND), 0};
#ifdef __x86_64__
    wni_cpu_level level = wni_cpu_best_level();
    if (level != WNI_CPU_PLAIN) {
        work.width = level == WNI_CPU_AVX512 && p->n > 16 ? 32 : 16;
        work.multiply = level == WNI_CPU_AVX2             ? multiply_avx2
                        : work.width == 32                ? multiply_avx512
                        : p->in_fours && wni_a_along_k(p) ? multiply_avx512_runs
                                                          : multiply_avx512_narrow;
    }
#endif
    work.panels = wni_ceil_div(p->n, work.width);
    int64_t each = wni_min(p->m, BAND) * work.width * (p->k_part ? p->k_part : p->first.k_end);
    wni_parallel_for(machine, p->groups * work.bands * work.panels, wni_grain(1 << 17, each),
                     multiply_bands, &work);
}

const wni_kernel wni_implicit_gemm_kernel = {"implicit_gemm", sizeof(wni_implicit_gemm),
                                             implicit_gemm_cpu, WNI_CUDA(wni_implicit_gemm_cuda)};

static void sum_filters(const void *arguments, const wni_machine *machine, int64_t first,
                        int64_t end)
{
    const wni_filter_sums *s = arguments;
    (void)machine;
    for (int64_t count = wni_filter_sum_count(s); first < end; first += DEPTH) {
        float sums[DEPTH] = {0};
        int64_t columns = wni_min(DEPTH, end - first);
        for (int part = 0; part < s->parts; part++)
            EACH_COLUMN (j)
                sums[j] += s->partials[part * count + first + j];
        for (int64_t j = 0; j < columns; j++) {
            float *to = wni_filter_sum_at(s, (int32_t)(first + j));
            if (to)
                *to = s->adds ? *to + sums[j] : sums[j];
        }
    }
}

static void filter_sums_cpu(const void *arguments, const wni_machine *machine)
{
    wni_parallel_for(machine, wni_filter_sum_count(arguments), 1024, sum_filters, arguments);
}

const wni_kernel wni_filter_sums_kernel = {"filter_sums", sizeof(wni_filter_sums), filter_sums_cpu,
                                           WNI_CUDA(wni_filter_sums_cuda)};
