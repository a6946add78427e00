/* One launch updates many tensors. They are cut into pieces, laid end to end, and a block takes one
 * piece. Each thread loads all its elements before it stores any, to have many loads in flight. */
#include "optim/update.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 256, EACH = 4, PIECE = THREADS * EACH;

static __global__ void act_on_clock(wni_clock_args a, const wni_state *state)
{
    wni_clock_act(&a, state);
}

WNI_LAUNCHER(wni_clock_cuda)
{
    auto &a = *static_cast<const wni_clock_args *>(arguments);
    act_on_clock<<<1, 1, 0, stream_of(machine)>>>(a, machine->state);
}

static __global__ void update(const __grid_constant__ wni_update_args a, const wni_state *state)
{
    int64_t piece = blockIdx.x;
    const wni_update_item *item = a.items;
    for (; piece >= wni_ceil_div(item->count, PIECE); item++)
        piece -= wni_ceil_div(item->count, PIECE);

    bool halted = state->halted;
    wni_pace pace = a.clock->pace;
    int64_t start = piece * PIECE + threadIdx.x;
    float weight[EACH] = {}, grad[EACH] = {}, moment[EACH][2] = {};
#pragma unroll
    for (int e = 0; e < EACH; e++) {
        int64_t i = start + e * THREADS;
        if (i >= item->count)
            continue;
        weight[e] = item->weights[i];
        grad[e] = item->grads[i];
        for (int m = 0; m < 2; m++)
            if (item->moments[m])
                moment[e][m] = item->moments[m][i];
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) {
        int64_t i = start + e * THREADS;
        if (i < item->count)
            item->grads[i] = 0;
        if (i >= item->count || halted)
            continue;
        item->weights[i] =
            wni_update(&a.rule, pace, weight[e], grad[e], &moment[e][0], &moment[e][1]);
        for (int m = 0; m < 2; m++)
            if (item->moments[m])
                item->moments[m][i] = moment[e][m];
    }
}

WNI_LAUNCHER(wni_update_cuda)
{
    auto &a = *static_cast<const wni_update_args *>(arguments);
    int64_t pieces = 0;
    for (int i = 0; i < a.item_count; i++)
        pieces += wni_ceil_div(a.items[i].count, PIECE);
    update<<<blocks_for(pieces, 1), THREADS, 0, stream_of(machine)>>>(a, machine->state);
}
