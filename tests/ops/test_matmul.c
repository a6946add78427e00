/* Matrix products against float64, on every path that a product can take. */
#include "support/support.h"

TEST(a_dense_layer_by_hand)
{
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6});
    wn_tensor *w = wn_tensor_from(ctx, WN_SHAPE(2, 3), (float[]){1, 0, -1, 2, 1, 0});
    wn_tensor *b = wn_tensor_from(ctx, WN_SHAPE(2), (float[]){1, -5});
    wn_matmul_options dense = {.transpose_b = true, .bias = b};
    assert_values(wn_matmul_with(x, w, &dense), 0, -1, -1, -1, 8);
    dense.activation = WN_RELU;
    assert_values(wn_matmul_with(x, w, &dense), 0, 0, 0, 0, 8);
}
