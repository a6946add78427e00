#include <stdio.h>
#include <warpnet.h>

int main(void)
{
    wn_context *ctx = wn_open(&(wn_open_options){.seed = 1});
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(4, 1), (float[]){0, 1, 2, 3});
    wn_tensor *y = wn_tensor_from(ctx, WN_SHAPE(4, 1), (float[]){1, 3, 5, 7});
    wn_tensor *w = wn_trainable(wn_zeros(ctx, WN_SHAPE(1, 1)));
    wn_tensor *b = wn_trainable(wn_zeros(ctx, WN_SHAPE(1)));
    wn_optimizer *sgd = wn_sgd(WN_TENSORS(w, b), &(wn_sgd_options){.lr = 0.1f});
    for (int step = 0; step < 500; step++) {
        wn_scope_begin(ctx);
        wn_backward(wn_mse(wn_add(wn_matmul(x, w), b), y));
        wn_step(sgd);      /* applies the gradients and clears them */
        wn_scope_end(ctx); /* frees what the step made */
    }
    printf("y = %.3f x + %.3f\n", wn_item(w), wn_item(b));
    return wn_close(ctx);
}
