/* Matrix products as their kernels see them. */
#ifndef WNI_PRODUCT_H
#define WNI_PRODUCT_H

#include <string.h>

#include "ops/elementwise/activation.h"

/* An operand is a set of lines of length k: the rows of a, or the columns of b. */
typedef struct {
    const float *data;  /* a row-major matrix; NULL stands for all ones */
    int64_t pitch;      /* its width */
    bool in_rows;       /* whether the lines are its rows, or else its columns */
    const void *pieces; /* optional: the same matrix after wni_split */
} wni_lines;

/* Where the sums go: c = activation(sum + bias), or c += sum, or back through an activation. */
typedef struct {
    float *c;
    const float *bias; /* optional */
    float *before;     /* optional: c before the activation */
    const float *gate; /* optional: c = sum times the derivative where the activation gave this */
    wn_activation activation;
    bool accumulate;
} wni_epilogue;

typedef struct {
    int64_t m, n, k;
    wni_lines a, b;
    wni_epilogue out;
    bool bf16; /* round the operands first */

    /* The plan, on a GPU. If there are several slices of k, each leaves an [m, n] in `partials`. */
    int tile, slices;
    int64_t slice_length;
    float *partials;
} wni_gemm;

/* Products that do not depend on each other share a launch: a layer has three gradients. */
enum { WNI_MAX_PRODUCTS = 3 };

typedef struct {
    int count;
    wni_gemm items[WNI_MAX_PRODUCTS];
    float *panels; /* CPU, optional: wni_panel_bytes of scratch */
} wni_gemms;

/* The nearest bf16, ties to even. A NaN stays one. */
WNI_FORMULA float wni_round_to_bf16(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (x != x ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) & 0xffff0000U;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

/* ---- The CPU: cpu.c ---- */

typedef enum { WNI_CPU_PLAIN, WNI_CPU_AVX2, WNI_CPU_AVX512 } wni_cpu_level;

wni_cpu_level wni_cpu_best_level(void);
size_t wni_panel_bytes(const wni_gemms *products, int threads);
void wni_gemms_cpu(const wni_gemms *products, const wni_machine *machine, wni_cpu_level level);

/* ---- Any GPU: tiled.cu ---- */

/* X(rows of a block's tile, its columns, depth of a step) */
#define WNI_TILES(X)                                                                               \
    X(128, 64, 32)                                                                                 \
    X(64, 32, 64)                                                                                  \
    X(32, 32, 128)                                                                                 \
    X(32, 16, 128)                                                                                 \
    X(16, 16, 128)                                                                                 \
    X(16, 64, 64)

#define WNI_TILE_NAME(m, n) WNI_TILE_##m##_BY_##n
#define X(m, n, k) WNI_TILE_NAME(m, n),
enum { WNI_TILES(X) WNI_TILE_COUNT };
#undef X

WNI_LAUNCHER(wni_tiled_cuda);       /* over wni_gemms */
WNI_LAUNCHER(wni_join_slices_cuda); /* over wni_gemms */

/* ---- Hopper: split.cu and hopper.cu ---- */

/* A matrix in pieces is cut into patches of 64 x 64, padded with zeros and stored row by row. Each
 * patch is one bf16 piece, or three that add up to the float32 values. */
enum { WNI_PATCH = 64, WNI_PIECE_BYTES = WNI_PATCH * WNI_PATCH * 2 };

typedef struct {
    int64_t rows, columns;
    const float *values;
    void *pieces;
    bool bf16;
    /* Optional: multiply by the derivative of an activation that turned x into y. */
    wn_activation activation;
    const float *x, *y;
    float *band_sums; /* optional, [patches down, columns]: the sums of each 64 rows */
} wni_split_pass;

/* What a pair of blocks computes at a time. */
enum { WNI_PAIR_ROWS = 256, WNI_PAIR_COLUMNS = 128, WNI_PAIR_COLUMNS_BF16 = 256 };

WNI_LAUNCHER(wni_split_cuda);  /* over wni_split_pass */
WNI_LAUNCHER(wni_hopper_cuda); /* over wni_gemm */

/* ---- The choice of tile and slices: plan.c ---- */

/* Whether splitting the operands for the tensor cores pays. The same for a product's gradients. */
bool wni_worth_splitting(int64_t m, int64_t n, int64_t k, bool bf16);
/* Sets `tile`, `slices` and `slice_length`. */
void wni_plan(wni_gemm *product, int multiprocessors, bool may_slice);

#endif
