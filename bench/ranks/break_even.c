/* bench_ranks: from one device's step times, how fast a link N devices need to beat it. A rank's
 * step is a recorded step on its share of the batch. An all-reduce sends 2 (N - 1) / N times the
 * gradients from each rank, and has to fit in the time that the smaller batch saves. */
#include <stdio.h>
#include <warpnet.h>

enum { STEPS = 64 }; /* in an epoch */

static double step_us(wn_context *ctx, int64_t width, int64_t batch, wn_engine engine)
{
    wn_scope_begin(ctx);
    wn_tensor *pixels = wn_cast(wn_integers(ctx, WN_SHAPE(STEPS * batch, 784), 0, 256), WN_UINT8);
    wn_dataset *data = wn_dataset_from(pixels, wn_integers(ctx, WN_SHAPE(STEPS * batch), 0, 10));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(784, width, width, 10), WN_RELU);
    wn_optimizer *sgd =
        wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.01f, .momentum = 0.9f});
    wn_fit_result run =
        wn_fit(net, sgd, data,
               &(wn_fit_options){.epochs = 4, .batch = batch, .quiet = true, .engine = engine});
    wn_scope_end(ctx);
    return run.us_per_step;
}

int main(void)
{
    static const int64_t cases[][2] = {{128, 64},    {512, 128},   {512, 4096}, {1024, 1024},
                                       {1024, 4096}, {4096, 1024}, {4096, 4096}};
    wn_context *ctx = wn_open(&(wn_open_options){.device = "cuda"});
    if (wn_error(ctx))
        return wn_close(ctx);
    printf(
        "%s\n\n| Network | Gradients, MB | Batch | Step, us | Half the batch | 2 GPUs need, GB/s | "
        "An eighth | 8 GPUs need, GB/s |\n|---|--:|--:|--:|--:|--:|--:|--:|\n",
        wn_device_name(ctx));
    for (size_t i = 0; i < sizeof cases / sizeof *cases && !wn_error(ctx); i++) {
        long long width = cases[i][0], batch = cases[i][1];
        double bytes = 4 * (double)((785 + width + 1 + 10) * width + 10);
        double alone = step_us(ctx, width, batch, WN_FASTEST);
        printf("| 784-%lld-%lld-10 | %.1f | %lld | %.0f |", width, width, bytes / 1e6, batch,
               alone);
        for (int ranks = 2; ranks <= 8; ranks *= 4) {
            double share = step_us(ctx, width, batch / ranks, WN_RECORDED);
            double sent = 2.0 * (ranks - 1) / ranks * bytes;
            printf(share < alone ? " %.0f | %.0f |" : " %.0f | never |", share,
                   sent / (alone - share) / 1e3);
        }
        printf("\n");
    }
    return wn_close(ctx);
}
