/* Scratch memory and launches for products. Whatever scratch is refused, a product still runs. */
#include "ops/matmul/dispatch.h"

static void products_cpu(const void *arguments, const wni_machine *machine)
{
    wni_gemms_cpu(arguments, machine, wni_cpu_best_level());
}

static const wni_kernel tiled_kernel = {"matmul", sizeof(wni_gemms), products_cpu,
                                        WNI_CUDA(wni_tiled_cuda)},
                        join_kernel = {"matmul_join", sizeof(wni_gemms), NULL,
                                       WNI_CUDA(wni_join_slices_cuda)},
                        split_kernel = {"matmul_split", sizeof(wni_split_pass), NULL,
                                        WNI_CUDA(wni_split_cuda)},
                        hopper_kernel = {"matmul_wgmma", sizeof(wni_gemm), NULL,
                                         WNI_CUDA(wni_hopper_cuda)};

wni_lines wni_lines_of(const wn_tensor *matrix, bool in_rows, const wn_tensor *pieces)
{
    return (wni_lines){wni_read(matrix), matrix->shape.dims[1], in_rows, wni_read(pieces)};
}

bool wni_splits(const wn_context *ctx, int64_t m, int64_t n, int64_t k)
{
    return ctx->device->machine.has.wgmma &&
           wni_worth_splitting(m, n, k, ctx->options.precision == WN_BF16);
}

wn_tensor *wni_split(const wn_tensor *matrix, wni_split_extras *extras)
{
    wn_context *ctx = matrix->object.ctx;
    wni_split_pass pass = {.rows = matrix->shape.dims[0],
                           .columns = matrix->shape.dims[1],
                           .values = wni_read(matrix),
                           .bf16 = ctx->options.precision == WN_BF16};
    int64_t bands = wni_ceil_div(pass.rows, WNI_PATCH);
    size_t patches = (size_t)(bands * wni_ceil_div(pass.columns, WNI_PATCH));
    if (extras) {
        if (extras->wants_sums)
            extras->sums = wni_empty(ctx, WN_SHAPE(bands, pass.columns), WN_FLOAT32);
        pass.activation = extras->activation;
        pass.x = wni_read(extras->x);
        pass.y = wni_read(extras->y);
        pass.band_sums = wni_write(extras->sums);
    }
    wn_tensor *pieces = wni_scratch(ctx, patches * (pass.bf16 ? 1 : 3) * WNI_PIECE_BYTES);
    if ((pass.pieces = wni_write(pieces)))
        wni_launch(ctx, &split_kernel, &pass);
    return pieces;
}

static void prepare_for_gpu(wn_context *ctx, wni_gemm *p)
{
    int multiprocessors = ctx->device->machine.multiprocessors;
    if (p->slices == 0)
        wni_plan(p, multiprocessors, true);
    if (p->slices > 1) {
        p->partials = wni_write(wni_scratch(ctx, sizeof(float) * p->slices * p->m * p->n));
        if (!p->partials)
            wni_plan(p, multiprocessors, false);
    }
}

void wni_multiply(wn_context *ctx, const wni_gemms *products)
{
    wni_gemms tiled = {0}, sliced = {0};
    for (int i = 0; i < products->count && !ctx->status; i++) {
        wni_gemm p = products->items[i];
        if (p.m == 0 || p.n == 0)
            continue;
        if (wni_on_gpu(ctx))
            prepare_for_gpu(ctx, &p);
        if (p.a.pieces)
            wni_launch(ctx, &hopper_kernel, &p);
        else
            tiled.items[tiled.count++] = p;
        if (p.partials)
            sliced.items[sliced.count++] = p;
    }
    size_t panel_bytes =
        wni_on_gpu(ctx) ? 0 : wni_panel_bytes(&tiled, ctx->device->machine.threads);
    if (panel_bytes)
        tiled.panels = wni_write(wni_scratch(ctx, panel_bytes));
    if (tiled.count)
        wni_launch(ctx, &tiled_kernel, &tiled);
    if (sliced.count)
        wni_launch(ctx, &join_kernel, &sliced);
}
