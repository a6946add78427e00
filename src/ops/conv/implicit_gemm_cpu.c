/* The implicit GEMM on the CPU. A stretch of b is packed into a panel that stays in the L1 cache,
 * and a is read where it lies: each of its elements is broadcast across a vector of b. */
#include <string.h>

#include "ops/conv/implicit_gemm.h"
#include "ops/matmul/gemm.h"
#include "runtime/parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    ROWS = 6,    /* of a tile, whose sums stay in registers */
    WIDEST = 32, /* columns of a tile */
    DEPTH = 128, /* of a panel */
    BAND = 576   /* rows that share a panel, and are a thread's unit of work */
};

typedef struct {
    const float *rows[ROWS];
    const int32_t *offsets; /* along k */
    const float *panel;
    int depth;
    _Alignas(64) float sums[ROWS][WIDEST];
} tile;

#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int64_t i = 0; (i) < (count); (i)++)
#define PLAIN_FMA(a, b, c) ((a) * (b) + (c))

/* The inner loop, for one instruction set. */
#define MULTIPLY_TILE(name, LANES, VECTORS, FMA)                                                   \
    static void name(tile *t)                                                                      \
    {                                                                                              \
        typedef float vector __attribute__((vector_size(4 * (LANES))));                            \
        typedef vector stored __attribute__((may_alias));                                          \
        vector sums[ROWS][VECTORS] = {0};                                                          \
        const stored *b = (const stored *)t->panel;                                                \
        for (int k = 0; k < t->depth; k++, b += (VECTORS))                                         \
            UNROLLED (i, ROWS) {                                                                   \
                vector x = t->rows[i][t->offsets[k]] - (vector){0};                                \
                UNROLLED (j, VECTORS)                                                              \
                    sums[i][j] = FMA(x, b[j], sums[i][j]);                                         \
            }                                                                                      \
        UNROLLED (i, ROWS)                                                                         \
            UNROLLED (j, VECTORS)                                                                  \
                ((stored *)t->sums[i])[j] = sums[i][j];                                            \
    }

/* clang-format off */
MULTIPLY_TILE(multiply_plain, 4, 2, PLAIN_FMA)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) MULTIPLY_TILE(multiply_avx2, 8, 2, _mm256_fmadd_ps)
__attribute__((target("avx512f"))) MULTIPLY_TILE(multiply_avx512_narrow, 16, 1, _mm512_fmadd_ps)
__attribute__((target("avx512f"))) MULTIPLY_TILE(multiply_avx512, 16, 2, _mm512_fmadd_ps)
#endif

typedef struct {
    const wni_implicit_gemm *p;
    void (*multiply)(tile *t);
    int64_t width, bands, panels;
} job;
/* clang-format on */

#define INLINED static inline __attribute__((always_inline))

/* wni_offset_along for a run of indices, by counting in place of dividing. */
INLINED void list_offsets(const wni_nested_axis *nested, int32_t first, int count, int32_t *offsets)
{
    const wni_nested_axis axis = *nested;
    bool plain = axis.inner == 1 && axis.middle == 1;
    int32_t inner = first % axis.inner, middle = first / axis.inner % axis.middle;
    int32_t outer = first / axis.inner / axis.middle, stride = axis.strides[plain ? 0 : 2];
    for (int i = 0; i < count; inner = 0) {
        int32_t start = outer * axis.strides[0] + middle * axis.strides[1];
        for (; i < count && (plain || inner < axis.inner); i++, inner++)
            offsets[i] = start + inner * stride;
        if (++middle == axis.middle)
            middle = 0, outer++;
    }
}

INLINED void pack_row(float *to, const float *from, int64_t stride, int64_t columns, int64_t width)
{
    int64_t j = 0;
    for (; stride == 1 && j + 16 <= columns; j += 16)
        memcpy(to + j, from + j, 16 * sizeof *to);
    for (; j < columns; j++)
        to[j] = from[j * stride];
    for (; j < width; j++)
        to[j] = 0;
}

INLINED void write_some(float *c, const float *sums, const float *added, bool relu, int64_t count)
{
    float low = relu ? 0 : -INFINITY;
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        c[j] = sums[j] + added[j] < low ? low : sums[j] + added[j];
}

INLINED void write_row(float *c, const float *sums, const float *added, bool relu, int64_t columns)
{
    if (columns == 16)
        write_some(c, sums, added, relu, 16);
    else if (columns == 32)
        write_some(c, sums, added, relu, 32);
    else
        write_some(c, sums, added, relu, columns);
}

/* A band of rows times a panel's columns, all along k. */
WNI_VECTORIZED static void multiply_band(const job *work, const wni_gemm_group *g, int32_t top,
                                         int64_t left)
{
    static const float zeros[WIDEST], one = 1;
    static const int32_t same_place[DEPTH];
    const wni_implicit_gemm *p = work->p;
    _Alignas(64) float panel[DEPTH * WIDEST];
    int32_t rows[BAND] = {0}, a_offsets[DEPTH], b_offsets[DEPTH];
    int count = (int)wni_min(BAND, p->m - top), real = (int)wni_min(count, p->m - p->ones - top);
    int64_t columns = wni_min(work->width, p->n - left);
    list_offsets(&p->a_rows, top, real, rows);
    tile t = {.panel = panel};
    for (int32_t k = g->k_first; k == g->k_first || k < g->k_end; k += DEPTH) {
        t.depth = (int)wni_min(DEPTH, g->k_end - k);
        list_offsets(&g->a_depth, k, t.depth, a_offsets);
        list_offsets(&g->b_depth, k, t.depth, b_offsets);
        for (int d = 0; d < t.depth; d++)
            pack_row(panel + d * work->width, g->b + b_offsets[d] + left * p->b_stride, p->b_stride,
                     columns, work->width);
        const float *bias = p->bias ? p->bias + left : zeros;
        bool relu = p->relu && k + DEPTH >= g->k_end;
        for (int row = 0, height; row < count; row += height) {
            bool ones = row == real;
            height = ones ? 1 : (int)wni_min(ROWS, real - row);
            t.offsets = ones ? same_place : a_offsets;
            for (int i = 0; i < ROWS; i++)
                t.rows[i] = ones ? &one : g->a + rows[row + (i < height ? i : 0)];
            work->multiply(&t);
            float *c = g->c + (int64_t)(top + row) * p->c_pitch + left;
            for (int i = 0; i < height; i++, c += p->c_pitch)
                write_row(c, t.sums[i], k == g->k_first ? bias : c, relu, columns);
        }
    }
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
        work.multiply = level == WNI_CPU_AVX2 ? multiply_avx2
                        : work.width == 16    ? multiply_avx512_narrow
                                              : multiply_avx512;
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
    for (int64_t count = wni_filter_sum_count(s), i = first; i < end; i++) {
        float sum = 0;
        for (int part = 0; part < s->parts; part++)
            sum += s->partials[part * count + i];
        wni_store_filter_sum(s, (int32_t)i, sum);
    }
}

static void filter_sums_cpu(const void *arguments, const wni_machine *machine)
{
    wni_parallel_for(machine, wni_filter_sum_count(arguments), 1024, sum_filters, arguments);
}

const wni_kernel wni_filter_sums_kernel = {"filter_sums", sizeof(wni_filter_sums), filter_sums_cpu,
                                           WNI_CUDA(wni_filter_sums_cuda)};
