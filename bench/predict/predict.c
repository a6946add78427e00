/* bench_predict [DEVICE]: the median microseconds from a host array to a host array, by
 * wn_predict_host and by wn_set, wn_predict and wn_get. */
#include <stdio.h>
#include <warpnet.h>

#include "timing.h"

enum { CALLS = 2001, MOST_ROWS = 32, WIDEST = 784 };

static double microseconds(wn_context *ctx, const wn_model *net, int64_t rows, bool by_tensors)
{
    static float inputs[MOST_ROWS * WIDEST], outputs[MOST_ROWS * WIDEST];
    static double times[CALLS];
    int64_t input_count = rows * wn_input_count(net), output_count = rows * wn_output_count(net);
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(rows, wn_input_count(net)));
    for (int i = 0; i < CALLS; i++) {
        double start = now();
        if (by_tensors) {
            wn_set(x, inputs, input_count);
            wn_tensor *y = wn_predict(net, x);
            wn_get(y, outputs, output_count);
            wn_free(y);
        } else {
            wn_predict_host(net, inputs, input_count, outputs, output_count);
        }
        times[i] = 1e6 * (now() - start);
    }
    return median(times, CALLS);
}

int main(int argc, char **argv)
{
    wn_context *ctx = wn_open(&(wn_open_options){.device = argc > 1 ? argv[1] : NULL});
    const char *const names[] = {"784-512-256-10", "16-64-64-1"};
    const wn_shape widths[] = {WN_SHAPE(WIDEST, 512, 256, 10), WN_SHAPE(16, 64, 64, 1)};
    printf("%-16s%6s%18s%14s\n", "network", "rows", "wn_predict_host", "by tensors");
    for (int i = 0; i < 2; i++) {
        wn_model *net = wn_mlp(ctx, widths[i], WN_RELU);
        for (int rows = 1; rows <= MOST_ROWS && !wn_error(ctx); rows *= rows == 1 ? 8 : 4) {
            double direct = microseconds(ctx, net, rows, false);
            printf("%-16s%6d%18.1f%14.1f\n", names[i], rows, direct,
                   microseconds(ctx, net, rows, true));
        }
    }
    return wn_close(ctx);
}
