/* Scratch memory and launches for matmuls. Whatever scratch is refused, a matmul still runs. */
#include "ops/matmul/dispatch.h"
#include "ops/matmul/hopper/wgmma.h"

static void gemms_cpu(const void *arguments, const wni_machine *machine)
{
    wni_gemms_cpu(arguments, machine, wni_cpu_best_level());
}

static const wni_kernel tiled_kernel = {"matmul", sizeof(wni_gemms), gemms_cpu,
                                        WNI_CUDA(wni_tiled_gemm_cuda)},
                        split_k_kernel = {"matmul_split_k_sum", sizeof(wni_gemms), NULL,
                                          WNI_CUDA(wni_split_k_sum_cuda)},
                        pack_kernel = {"matmul_pack", sizeof(wni_pack_args), NULL,
                                       WNI_CUDA(wni_pack_cuda)},
                        mma_kernel = {"matmul_mma", sizeof(wni_gemm), NULL,
                                      WNI_CUDA(wni_mma_gemm_cuda)},
                        wgmma_kernel = {"matmul_wgmma", sizeof(wni_gemm), NULL,
                                        WNI_CUDA(wni_wgmma_gemm_cuda)};

wni_gemm_operand wni_gemm_operand_of(const wn_tensor *matrix, bool k_major, const wn_tensor *packed)
{
    return (wni_gemm_operand){wni_read(matrix), matrix->shape.dims[1], k_major, wni_read(packed)};
}

bool wni_packs(const wn_context *ctx, int64_t m, int64_t n, int64_t k)
{
    return wni_worth_packing(&ctx->device->machine, m, n, k, ctx->options.precision == WN_BF16);
}

wn_tensor *wni_pack(const wn_tensor *matrix, wni_pack_extras *extras)
{
    wn_context *ctx = matrix->object.ctx;
    wni_pack_args args = {.rows = matrix->shape.dims[0],
                          .columns = matrix->shape.dims[1],
                          .values = wni_read(matrix),
                          .bf16 = ctx->options.precision == WN_BF16};
    int64_t bands = wni_ceil_div(args.rows, WNI_PACK_TILE);
    size_t tiles = (size_t)(bands * wni_ceil_div(args.columns, WNI_PACK_TILE));
    if (extras) {
        if (extras->wants_sums)
            extras->sums = wni_empty(ctx, WN_SHAPE(bands, args.columns), WN_FLOAT32);
        args.activation = extras->activation;
        args.x = wni_read(extras->x);
        args.y = wni_read(extras->y);
        args.band_sums = wni_write(extras->sums);
    }
    size_t value_bytes = (args.bf16 ? 1 : 3) * sizeof(uint16_t);
    wn_tensor *packed = wni_scratch(ctx, tiles * WNI_PACK_TILE * WNI_PACK_TILE * value_bytes);
    if ((args.packed = wni_write(packed)))
        wni_launch(ctx, &pack_kernel, &args);
    return packed;
}

static void prepare_for_gpu(wn_context *ctx, wni_gemm *p)
{
    if (p->k_splits == 0)
        wni_plan_gemm(p, &ctx->device->machine, true);
    if (p->k_splits > 1) {
        p->partials = wni_write(wni_scratch(ctx, sizeof(float) * p->k_splits * p->m * p->n));
        if (!p->partials)
            wni_plan_gemm(p, &ctx->device->machine, false);
    }
}

void wni_multiply(wn_context *ctx, const wni_gemms *gemms)
{
    const wni_machine *machine = &ctx->device->machine;
    wni_gemms tiled = {0}, split = {0};
    for (int i = 0; i < gemms->count && !ctx->status; i++) {
        wni_gemm p = gemms->items[i];
        if (p.m == 0 || p.n == 0)
            continue;
        if (wni_on_gpu(ctx))
            prepare_for_gpu(ctx, &p);
        if (p.a.packed)
            wni_launch(ctx, wni_runs_wgmma(machine) ? &wgmma_kernel : &mma_kernel, &p);
        else
            tiled.items[tiled.count++] = p;
        if (p.partials)
            split.items[split.count++] = p;
    }
    size_t panel_bytes = wni_on_gpu(ctx) ? 0 : wni_panel_bytes(&tiled, machine->threads);
    if (panel_bytes)
        tiled.panels = wni_write(wni_scratch(ctx, panel_bytes));
    if (tiled.count)
        wni_launch(ctx, &tiled_kernel, &tiled);
    if (split.count)
        wni_launch(ctx, &split_k_kernel, &split);
}
