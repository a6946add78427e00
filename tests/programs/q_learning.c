/* Q-learning with a replay buffer and a target network. The world is a corridor that pays 1 for
 * leaving it on the right, so a step to the right from cell c is worth DISCOUNT^(CELLS - 1 - c). */
#include <math.h>

#include "check.h"

enum { CELLS = 6, CAPACITY = 256, BATCH = 32, STEPS = 2000 };
enum { STATE, ACTION, REWARD, NEXT, GOES_ON, FIELDS }; /* a row of the buffer */
static const float DISCOUNT = 0.9f;

static wn_tensor *field(const wn_tensor *rows, int index)
{
    return wn_slice(rows, 1, index, index + 1);
}

/* The network sees a cell one-hot coded. */
static wn_tensor *coded(const wn_tensor *cells)
{
    return wn_equal(wn_cast(cells, WN_INT32), wn_arange(wn_context_of(cells), CELLS));
}

static void learn(wn_model *online, const wn_model *target, wn_optimizer *adam, const wn_tensor *rows)
{
    wn_tensor *best = wn_max(wn_predict(target, coded(field(rows, NEXT))), 1);
    wn_tensor *later = wn_mul(wn_reshape(best, WN_SHAPE(-1, 1)), field(rows, GOES_ON));
    wn_tensor *wanted = wn_add(field(rows, REWARD), wn_mul_scalar(later, DISCOUNT));
    wn_tensor *values = wn_forward(online, coded(field(rows, STATE)));
    wn_backward(wn_huber(wn_take_along(values, wn_cast(field(rows, ACTION), WN_INT32), 1), wanted, 1));
    wn_step(adam);
}

int main(int argc, char **argv)
{
    wn_context *ctx = open_or_skip(argc > 1 ? argv[1] : NULL, 1);
    wn_model *online = wn_mlp(ctx, WN_SHAPE(CELLS, 32, 2), WN_TANH), *target = wn_copy_model(online);
    wn_optimizer *adam = wn_adamw(wn_parameters(online), &(wn_adamw_options){.lr = 0.003f});
    wn_tensor *buffer = wn_zeros(ctx, WN_SHAPE(CAPACITY, FIELDS));
    int32_t dice[STEPS] = {0};
    wn_get_int32(wn_integers(ctx, WN_SHAPE(STEPS), 0, 4), dice, STEPS);

    int64_t early_bytes = 0;
    for (int step = 0, cell = 0; step < STEPS; step++) {
        wn_scope_begin(ctx);
        wn_tensor *values = wn_predict(online, coded(wn_full(ctx, WN_SHAPE(1, 1), (float)cell)));
        bool right = dice[step] < 2 ? dice[step] == 1 : wn_item(wn_argmax(values, 1)) == 1;
        int next = right ? cell + 1 : cell - (cell > 0), slot = step % CAPACITY;
        bool out = next == CELLS;
        float row[FIELDS] = {(float)cell, right, out, (float)next, out ? 0.f : 1.f};
        wn_set(wn_slice(buffer, 0, slot, slot + 1), row, FIELDS);
        cell = next % CELLS;

        wn_tensor *picks = wn_integers(ctx, WN_SHAPE(BATCH), 0, step < CAPACITY ? step + 1 : CAPACITY);
        learn(online, target, adam, wn_gather_rows(buffer, picks));
        if (step % 50 == 0)
            wn_assign_model(target, online);
        wn_scope_end(ctx);
        if (step == 100)
            early_bytes = wn_stats_of(ctx).bytes;
    }
    expect("growth of memory", (double)(wn_stats_of(ctx).bytes - early_bytes), 0, 0);

    float values[CELLS][2] = {{0}};
    wn_tensor *cells = wn_reshape(wn_arange(ctx, CELLS), WN_SHAPE(CELLS, 1));
    wn_get(wn_predict(online, coded(cells)), (float *)values, sizeof values / sizeof(float));
    for (int cell = 0; cell < CELLS; cell++) {
        double worth = pow(DISCOUNT, CELLS - 1 - cell);
        expect("worth of a step to the right", values[cell][1], worth - 0.03, worth + 0.03);
        expect("its lead over one to the left", values[cell][1] - values[cell][0], 0.02, 0.25);
    }
    return wn_close(ctx);
}
