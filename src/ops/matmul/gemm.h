/* Matmuls (GEMMs) as their kernels see them: c[m, n] = a[m, k] b[k, n]. */
#ifndef WNI_GEMM_H
#define WNI_GEMM_H

#include <string.h>

#include "ops/elementwise/activation.h"
#include "runtime/program.h"

typedef struct {
    const float *data;  /* a row-major matrix; NULL stands for all ones */
    int64_t pitch;      /* its width */
    bool k_major;       /* whether k runs along its rows, or else down its columns */
    const void *packed; /* optional: the same matrix after wni_pack */
} wni_gemm_operand;

/* Where the sums go: c = activation(sum + bias), or c += sum, or back through an activation. */
typedef struct {
    float *c;
    const float *bias; /* optional */
    float *before;     /* optional: c before the activation */
    const float *gate; /* optional: the activation's output y; then c = sum times dy/dx */
    wn_activation activation;
    bool accumulate;
} wni_epilogue;

typedef struct {
    int64_t m, n, k;
    wni_gemm_operand a, b;
    wni_epilogue out;
    bool bf16;     /* round the operands first */
    bool can_wait; /* it is a trainable tensor's gradient, which only the optimizer will read */

    /* The plan, on a GPU. With split-K, each of the splits leaves an [m, n] in `partials`. */
    int tile, k_splits;
    int64_t k_per_split;
    float *partials;
} wni_gemm;

/* Matmuls that do not depend on each other share a launch: a layer has three gradients. */
enum { WNI_MAX_GEMMS = 3 };

typedef struct {
    int count;
    wni_gemm items[WNI_MAX_GEMMS];
    float *panels; /* CPU, optional: wni_panel_bytes of scratch */
} wni_gemms;

/* In a recording, elementwise ops on the result of one of the matmuls may join their launch. */
typedef struct {
    wni_gemms gemms;
    wni_program program;
} wni_fused_gemms;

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
size_t wni_panel_bytes(const wni_gemms *gemms, int threads);
void wni_gemms_cpu(const wni_gemms *gemms, const wni_machine *machine, wni_cpu_level level);

/* ---- Any matmul on any GPU: tiled.cu ---- */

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

WNI_LAUNCHER(wni_tiled_gemm_cuda);  /* over wni_gemms */
WNI_LAUNCHER(wni_split_k_sum_cuda); /* over wni_gemms */

/* ---- Small matmuls on the tensor cores: direct.cu ---- */

enum { WNI_DIRECT = WNI_TILE_COUNT }; /* as a matmul's `tile` */
/* The side of its tiles; and the longest program whose values fit in WNI_MMA_SHARED_BYTES. */
enum { WNI_DIRECT_SIDE = 16, WNI_DIRECT_PROGRAM = 22 };

/* How many tiles a block takes, so that its eight warps have 16 terms each. */
static inline int wni_direct_tiles(int64_t k)
{
    return k <= 32 ? 4 : k <= 64 ? 2 : 1;
}

WNI_LAUNCHER(wni_direct_gemm_cuda); /* over wni_gemms */
WNI_LAUNCHER(wni_fused_gemm_cuda);  /* over wni_fused_gemms */

/* ---- Large matmuls on the tensor cores: pack.cu, then mma_sync.cu or hopper/ ---- */

/* A packed matrix is padded to whole tiles of this side, and has one or three bf16 for a value. */
enum { WNI_PACK_TILE = 64 };

typedef struct {
    int64_t rows, columns;
    const float *values;
    void *packed;
    bool bf16;
    /* Optional: multiply by the derivative of an activation that turned x into y. */
    wn_activation activation;
    const float *x, *y;
    float *band_sums; /* optional, [tiles down, columns]: the sums of each 64 rows */
} wni_pack_args;

/* The tile of c that a block of mma_sync.cu computes. */
enum { WNI_MMA_ROWS = 128, WNI_MMA_COLUMNS = 128, WNI_MMA_COLUMNS_BF16 = 256 };

/* What that kernel needs, and the tiled one on the tensor cores. All cards since Ampere have it. */
enum { WNI_MMA_SHARED_BYTES = 96 * 1024 };

WNI_LAUNCHER(wni_pack_cuda);     /* over wni_pack_args */
WNI_LAUNCHER(wni_mma_gemm_cuda); /* over wni_gemm */

/* Whether matmuls in this precision run on the tensor cores. Float32 accuracy takes six bf16 MMAs
 * or three in TF32, so where the tensor cores are slow, FFMA is the faster way to it. */
static inline bool wni_uses_tensor_cores(const wni_machine *machine, bool bf16)
{
    return machine->has.tf32_mma && (bf16 || machine->has.fast_mma) &&
           machine->shared_bytes >= WNI_MMA_SHARED_BYTES;
}

/* ---- The choice of kernel, tile and split-K: plan.c ---- */

/* Whether packing the operands pays. The answer is the same for a matmul's gradients. */
bool wni_worth_packing(const wni_machine *machine, int64_t m, int64_t n, int64_t k, bool bf16);
/* Sets `tile`, `k_splits` and `k_per_split`. */
void wni_plan_gemm(wni_gemm *gemm, const wni_machine *machine, bool may_split_k);

#endif
