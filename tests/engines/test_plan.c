/* The persistent engine's plan is made on the host, so its limits can be tested without a GPU. */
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
    wni_persistent_plan *plan = test_memory(sizeof *plan);
    wni_task *task = &plan->task;
    uint64_t counter = 0;
    for (int planned = 0; planned < 2000;) {
        memset(plan, 0, sizeof *plan);
        task->order = (wni_order){.rows = 60000, .batch = draw(&counter, 1 << draw(&counter, 9))};
        task->pixels = planned % 2;
        task->rule = (wni_update_rule){.adamw = planned % 3 == 0, .beta1 = 0.9f};
        task->layer_count = draw(&counter, 8);
        double flops = 0;
        for (int l = 0; l < task->layer_count; l++) {
            wni_task_layer *layer = &task->layers[l];
            layer->inputs = l ? layer[-1].outputs : draw(&counter, 1024);
            layer->outputs = task->outputs = draw(&counter, 1024);
            flops += 6.0 * (double)task->order.batch * layer->inputs * layer->outputs;
        }
        task->target_width = planned % 5 ? 1 : task->outputs;
        if (flops > 1e9)
            continue;
        wni_machine machine = {.multiprocessors = planned++ % 7 ? 132 : 114};
        const char *why_not = wni_persistent_lay_out(plan, &machine);
        assert_string_equal(why_not ? why_not : "", "");
        assert_in_range(plan->shared_size, 1, WNI_SHARED_SIZE);
    }
}

static int sharded_rows(wn_shape widths, int64_t batch, int blocks)
{
    wni_persistent_plan *plan = test_memory(sizeof *plan);
    wni_task *task = &plan->task;
    task->order = (wni_order){.rows = 100, .batch = batch};
    for (; task->layer_count + 1 < widths.rank; task->layer_count++) {
        wni_task_layer *layer = &task->layers[task->layer_count];
        layer->inputs = (int32_t)widths.dims[task->layer_count];
        layer->outputs = task->outputs = (int32_t)widths.dims[task->layer_count + 1];
    }
    assert_null(wni_persistent_lay_out(plan, &(wni_machine){.multiprocessors = blocks}));
    return plan->sharded_rows;
}

TEST(shards_are_for_few_rows_and_many_weights)
{
    for (int batch = 1; batch <= 9; batch++)
        assert_int_equal(sharded_rows(WN_SHAPE(1001, 803, 7, 5), batch, 132),
                         ((int[]){1, 2, 4, 4, 8, 8, 8, 8, 0})[batch - 1]);
    assert_int_equal(sharded_rows(WN_SHAPE(1001, 803, 1), 8, 132), 8);
    assert_int_equal(sharded_rows(WN_SHAPE(700, 700, 2), 4, 132), 4);
    assert_int_equal(sharded_rows(WN_SHAPE(20, 30, 30, 5), 2, 132), 0);
    assert_int_equal(sharded_rows(WN_SHAPE(1025, 803, 5), 1, 132), 0);
    assert_int_equal(sharded_rows(WN_SHAPE(784, 1024, 5), 1, 114), 0);
}
