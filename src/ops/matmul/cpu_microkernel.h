/* The CPU matmul's packing and microkernel. cpu.c includes this for each instruction set, with
 *   NAME(x), TARGET   a name for this set, and the attribute that enables it;
 *   LANES, VECTORS    the floats in a vector, and the vectors across a panel;
 *   FMA(a, b, c)      a * b + c;
 *   LOW, HIGH(a, b)   the first or second halves of two vectors, interleaved. */
#define WIDTH ((int64_t)LANES * VECTORS)
#define vector NAME(vector)

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* LANES x LANES floats, by log2(LANES) perfect shuffles. */
TARGET static inline void NAME(transpose)(const float *from, int64_t pitch, float *to,
                                          int64_t width)
{
    vector rows[LANES], next[LANES];
    UNROLLED (i, LANES)
        rows[i] = *(const vector *)(from + i * pitch);
    UNROLLED (round, __builtin_ctz(LANES)) {
        UNROLLED (i, LANES / 2) {
            next[2 * i] = LOW(rows[i], rows[i + LANES / 2]);
            next[2 * i + 1] = HIGH(rows[i], rows[i + LANES / 2]);
        }
        UNROLLED (i, LANES)
            rows[i] = next[i];
    }
    UNROLLED (i, LANES)
        *(vector *)(to + i * width) = rows[i];
}

/* Copies part of an operand to a panel [depth][width], and fills up its last vector with zeros. */
TARGET static void NAME(pack)(const wni_gemm_operand *operand, range lines, range depth, bool bf16,
                              float *panel, int64_t width)
{
    int64_t pitch = operand->pitch, whole = lines.count / LANES * LANES;
    for (int64_t k = 0; k < depth.count && whole < lines.count; k++)
        *(vector *)(panel + k * width + whole) = (vector){0};
    if (!operand->data) {
        for (int64_t k = 0; k < depth.count; k++)
            for (int64_t i = 0; i < lines.count; i++)
                panel[k * width + i] = 1;
    } else if (operand->k_major) {
        const float *from = operand->data + lines.first * pitch + depth.first;
        int64_t deep = depth.count / LANES * LANES;
        for (int64_t i = 0; i < whole; i += LANES)
            for (int64_t k = 0; k < deep; k += LANES)
                NAME(transpose)(from + i * pitch + k, pitch, panel + k * width + i, width);
        for (int64_t i = 0; i < lines.count; i++)
            for (int64_t k = i < whole ? deep : 0; k < depth.count; k++)
                panel[k * width + i] = from[i * pitch + k];
    } else {
        for (int64_t k = 0; k < depth.count; k++) {
            const float *from = operand->data + (depth.first + k) * pitch + lines.first;
            for (int64_t i = 0; i < whole; i += LANES)
                *(vector *)(panel + k * width + i) = *(const vector *)(from + i);
            for (int64_t i = whole; i < lines.count; i++)
                panel[k * width + i] = from[i];
        }
    }
    for (int64_t k = 0; k < depth.count && bf16; k++)
#pragma omp simd
        for (int64_t i = 0; i < lines.count; i++)
            panel[k * width + i] = wni_round_to_bf16(panel[k * width + i]);
}

/* The inner loop: ROWS x `vectors` sums stay in registers all along k. It writes all of them. */
TARGET static inline __attribute__((always_inline)) void NAME(sum)(tile t, int64_t vectors)
{
    typedef float in_register __attribute__((vector_size(4 * LANES)));
    in_register sums[ROWS][VECTORS], columns[VECTORS];
    const float *a[ROWS];
    UNROLLED (i, ROWS) {
        a[i] = t.a + wni_min(i, t.rows - 1) * t.a_across;
        UNROLLED (j, vectors) {
            sums[i][j] = (in_register){0};
            __builtin_prefetch(t.c + i * t.pitch + j * LANES, 1, 2);
        }
    }
    for (int64_t k = t.depth, at = 0; k > 0; k--, t.b += WIDTH, at += t.a_along) {
        UNROLLED (j, vectors)
            columns[j] = *(const vector *)(t.b + j * LANES);
        UNROLLED (line, vectors * LANES / 16)
            __builtin_prefetch(t.b + 12 * WIDTH + 16 * line);
        UNROLLED (i, ROWS) {
            in_register x = a[i][at] - (in_register){0}; /* a broadcast */
            UNROLLED (j, vectors)
                sums[i][j] = FMA(x, columns[j], sums[i][j]);
        }
    }
    UNROLLED (i, ROWS)
        UNROLLED (j, vectors)
            *(vector *)(t.c + i * t.pitch + j * LANES) =
                sums[i][j] + *(const vector *)(t.added + i * t.added_pitch + j * LANES);
}

TARGET static void NAME(multiply_tile)(const tile *t)
{
    switch (wni_ceil_div(t->columns, LANES)) {
    case 1: NAME(sum)(*t, 1); break;
    case 2: NAME(sum)(*t, 2); break;
#if VECTORS == 4
    case 3: NAME(sum)(*t, 3); break;
    case 4: NAME(sum)(*t, 4); break;
#endif
    }
}

#undef WIDTH
#undef vector
#undef NAME
#undef TARGET
#undef LANES
#undef VECTORS
#undef FMA
#undef LOW
#undef HIGH
