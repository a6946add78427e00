/* The fused engine's plan is made on the host, so its limits can be tested without a GPU. */
#include <string.h>

#include "engines/persistent/plan.h"
#include "support/support.h"

static int32_t draw(uint64_t *counter, int32_t most)
{
    uint32_t word = wni_philox(1, 0, (*counter)++).word[0];
    return word % 4 == 0 ? most : 1 + (int32_t)(word / 4 % (uint32_t)most); /* often the most */
}

TEST(every_small_network_has_a_plan)
{
    wni_fused_plan *plan = test_memory(sizeof *plan);
    uint64_t counter = 0;
    for (int planned = 0; planned < 2000;) {
        memset(plan, 0, sizeof *plan);
        plan->order = (wni_order){.rows = 60000, .batch = draw(&counter, 1 << draw(&counter, 9))};
        plan->pixels = planned % 2;
        plan->rule = (wni_update_rule){.adamw = planned % 3 == 0, .beta1 = 0.9f};
        plan->loss.kind = planned % 5 ? WN_CROSS_ENTROPY : WN_MSE;
        plan->layer_count = draw(&counter, 8);
        double flops = 0;
        for (int l = 0; l < plan->layer_count; l++) {
            wni_fused_layer *layer = &plan->layers[l];
            layer->inputs = l ? layer[-1].outputs : draw(&counter, 1024);
            layer->outputs = draw(&counter, 1024);
            flops += 6.0 * (double)plan->order.batch * layer->inputs * layer->outputs;
        }
        if (flops > 1e9)
            continue;
        const char *why_not = wni_fused_lay_out(plan, planned++ % 7 ? 132 : 114);
        assert_string_equal(why_not ? why_not : "", "");
        assert_in_range(plan->shared_words, 1, WNI_SHARED_WORDS);
    }
}

static int sliced_rows(wn_shape widths, int64_t batch, int blocks)
{
    wni_fused_plan *plan = test_memory(sizeof *plan);
    memset(plan, 0, sizeof *plan);
    plan->order = (wni_order){.rows = 100, .batch = batch};
    for (; plan->layer_count + 1 < widths.rank; plan->layer_count++) {
        plan->layers[plan->layer_count].inputs = (int32_t)widths.dims[plan->layer_count];
        plan->layers[plan->layer_count].outputs = (int32_t)widths.dims[plan->layer_count + 1];
    }
    assert_null(wni_fused_lay_out(plan, blocks));
    return plan->sliced_rows;
}

TEST(slices_are_for_few_rows_and_many_weights)
{
    for (int batch = 1; batch <= 9; batch++)
        assert_int_equal(sliced_rows(WN_SHAPE(1001, 803, 7, 5), batch, 132),
                         ((int[]){1, 2, 4, 4, 8, 8, 8, 8, 0})[batch - 1]);
    assert_int_equal(sliced_rows(WN_SHAPE(1001, 803, 1), 8, 132), 8);
    assert_int_equal(sliced_rows(WN_SHAPE(700, 700, 2), 4, 132), 4);
    assert_int_equal(sliced_rows(WN_SHAPE(20, 30, 30, 5), 2, 132), 0);
    assert_int_equal(sliced_rows(WN_SHAPE(1025, 803, 5), 1, 132), 0);
    assert_int_equal(sliced_rows(WN_SHAPE(784, 1024, 5), 1, 114), 0);
}
