/* The persistent engine's plan is made on the host, so its limits can be tested without a GPU. */
#include <string.h>

#include "engines/persistent/plan.h"
#include "support/support.h"

static const wni_machine h100 = {.multiprocessors = 132, .shared_bytes = 227 * 1024},
                         h100_pcie = {.multiprocessors = 114, .shared_bytes = 227 * 1024},
                         a100 = {.multiprocessors = 108, .shared_bytes = 163 * 1024},
                         rtx_4090 = {.multiprocessors = 128, .shared_bytes = 99 * 1024},
                         rtx_3060 = {.multiprocessors = 28, .shared_bytes = 99 * 1024};

/* Returns NULL if the task has no plan. The plan lasts until the next call. */
static const wni_persistent_plan *plan_for(const wni_task *task, const wni_machine *gpu)
{
    static wni_persistent_plan plan;
    static wni_persistent_tables tables;
    memset(&tables, 0, sizeof tables);
    plan = (wni_persistent_plan){.tables = &tables, .task = *task};
    const char *why_not = wni_persistent_lay_out(&plan, gpu);
    if (why_not) {
        assert_non_null(strstr(why_not, "too many tiles"));
        return NULL;
    }
    assert_in_range((size_t)plan.shared_size * WNI_FLOAT4_BYTES, 1, gpu->shared_bytes);
    return &plan;
}

static wni_task task_of(wn_shape widths, int64_t batch, bool pixels)
{
    wni_task task = {.order = {.rows = 60000, .batch = batch},
                     .pixels = pixels,
                     .target_width = 1,
                     .rule = {.beta1 = 0.9f},
                     .layer_count = widths.rank - 1};
    for (int l = 0; l < task.layer_count; l++) {
        task.layers[l].inputs = (int32_t)widths.dims[l];
        task.layers[l].outputs = task.outputs = (int32_t)widths.dims[l + 1];
    }
    return task;
}

static int32_t draw(uint64_t *counter, int32_t most)
{
    uint32_t word = wni_philox(1, 0, (*counter)++).word[0];
    return word % 4 == 0 ? most : 1 + (int32_t)(word / 4 % (uint32_t)most); /* often the most */
}

/* Up to 8 layers of up to 1,024 outputs, a batch of up to 512, and a gigaflop a step. */
static wni_task random_task(uint64_t *counter, int number)
{
    for (;;) {
        int64_t batch = draw(counter, 1 << draw(counter, 9));
        wn_shape widths = {.rank = 1 + draw(counter, 8)};
        double flops = 0;
        for (int i = 0; i < widths.rank; i++) {
            widths.dims[i] = draw(counter, 1024);
            flops += i ? 6.0 * (double)(batch * widths.dims[i - 1] * widths.dims[i]) : 0;
        }
        wni_task task = task_of(widths, batch, number % 2);
        task.rule.adamw = number % 3 == 0;
        task.target_width = number % 5 ? 1 : task.outputs;
        if (flops <= 1e9)
            return task;
    }
}

/* Deals out the macrotiles as the kernel does, and holds each warp group to its memory. */
static void assert_fits_its_memory(const wni_persistent_plan *plan)
{
    const wni_persistent_op *ops = plan->tables->ops;
    for (int i = 0; i < WNI_GROUPS * plan->blocks; i++) {
        const wni_group_memory *memory = &plan->groups[i / plan->blocks];
        uint32_t jobs = 0;
        for (const wni_persistent_op *op = ops; op < ops + plan->op_count; op++) {
            int first = wni_first_macrotile(op, plan->blocks, i % plan->blocks, i / plan->blocks);
            for (int m = first; m < op->macrotiles; m += WNI_GROUPS * plan->blocks)
                jobs += (uint32_t)op->chunks;
            uint32_t partials = wni_partials_size(op), b = wni_b_size(op);
            assert_true(first >= op->macrotiles ||
                        (partials <= memory->max_partials_size && partials <= memory->area_size &&
                         b + (op->chunks > 1 ? partials : 0) <= memory->area_size));
        }
        assert_true(jobs <= memory->max_jobs);
    }
}

/* How many of 2,000 small networks have a plan. */
static int planned_on(const wni_machine *gpu)
{
    uint64_t counter = 0;
    int planned = 0;
    for (int i = 0; i < 2000; i++) {
        wni_task task = random_task(&counter, i);
        const wni_persistent_plan *plan = plan_for(&task, gpu);
        planned += plan != NULL;
        if (plan && i % 10 == 0)
            assert_fits_its_memory(plan);
    }
    return planned;
}

TEST(every_small_network_has_a_plan_on_a_large_gpu)
{
    assert_int_equal(planned_on(&h100), 2000);
    assert_int_equal(planned_on(&h100_pcie), 2000);
    assert_int_equal(planned_on(&a100), 2000);
}

TEST(nine_in_ten_have_a_plan_with_99_kb)
{
    assert_in_range(planned_on(&rtx_4090), 1800, 2000);
}

TEST(mnist_networks_of_floats_have_a_plan_on_a_small_gpu)
{
    const wni_task tasks[] = {task_of(WN_SHAPE(784, 128, 10), 64, false),
                              task_of(WN_SHAPE(784, 512, 256, 10), 128, false),
                              task_of(WN_SHAPE(784, 256, 256, 256, 256, 256, 10), 256, false)};
    for (int i = 0; i < 3; i++) {
        const wni_persistent_plan *plan = plan_for(&tasks[i], &rtx_3060);
        assert_non_null(plan);
        assert_fits_its_memory(plan);
    }
}

static bool has_chunks(wni_task task, wni_op_kind kind)
{
    const wni_persistent_plan *plan =
        plan_for(&task, &(wni_machine){.multiprocessors = 24, .shared_bytes = 48 * 1024});
    for (int i = 0; plan && i < plan->op_count; i++)
        if (plan->tables->ops[i].kind == kind && plan->tables->ops[i].chunks > 1)
            return true;
    return false;
}

/* test_engines.c runs these networks. */
TEST(a_b_too_large_for_shared_memory_is_cut_into_chunks)
{
    assert_true(has_chunks(task_of(WN_SHAPE(600, 20, 600), 20, false), WNI_FORWARD_OP));
    assert_true(has_chunks(task_of(WN_SHAPE(600, 20, 600), 20, false), WNI_BACKWARD_OP));
    assert_true(has_chunks(task_of(WN_SHAPE(30, 20, 3), 600, false), WNI_UPDATE_OP));
    assert_true(has_chunks(task_of(WN_SHAPE(3000, 40, 3), 20, true), WNI_FORWARD_OP));
}

static int sharded_rows(wn_shape widths, int64_t batch, const wni_machine *gpu)
{
    wni_task task = task_of(widths, batch, false);
    const wni_persistent_plan *plan = plan_for(&task, gpu);
    return plan ? plan->sharded_rows : -1;
}

TEST(shards_are_for_few_rows_and_many_weights)
{
    for (int batch = 1; batch <= 9; batch++)
        assert_int_equal(sharded_rows(WN_SHAPE(1001, 803, 7, 5), batch, &h100),
                         ((int[]){1, 2, 4, 4, 8, 8, 8, 8, 0})[batch - 1]);
    assert_int_equal(sharded_rows(WN_SHAPE(1001, 803, 1), 8, &h100), 8);
    assert_int_equal(sharded_rows(WN_SHAPE(700, 700, 2), 4, &h100), 4);
    assert_int_equal(sharded_rows(WN_SHAPE(20, 30, 30, 5), 2, &h100), 0);
    assert_int_equal(sharded_rows(WN_SHAPE(1025, 803, 5), 1, &h100), 0);
    assert_int_equal(sharded_rows(WN_SHAPE(784, 1024, 5), 1, &h100_pcie), 0);
}
