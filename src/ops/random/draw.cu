/* Random tensors on the GPU. A thread turns one Philox draw into four elements and stores them at
 * once. The grid is kept small, because each of its blocks takes a ticket from one counter. */
#include "ops/random/draw.h"
#include "runtime/kernel.cuh"

constexpr int THREADS = 256;

static __global__ void draw(wni_draw_arguments a, wni_state *state)
{
    uint64_t seed = state->seed, first = wni_claim(state, a.draws);
    for (int64_t i = grid_thread(); 4 * i < a.count; i += grid_threads()) {
        wni_drawn drawn = wni_draw(&a, seed, first, i);
        int32_t *to = static_cast<int32_t *>(a.result) + 4 * i;
        if (4 * i + 4 <= a.count)
            *reinterpret_cast<int4 *>(to) = {drawn.ints[0], drawn.ints[1], drawn.ints[2],
                                             drawn.ints[3]};
        else
            for (int j = 0; j < 3; j++)
                if (4 * i + j < a.count)
                    to[j] = drawn.ints[j];
    }
}

WNI_LAUNCHER(wni_draw_cuda)
{
    const auto &a = *static_cast<const wni_draw_arguments *>(arguments);
    unsigned blocks = wni_min(blocks_for(a.count, 4 * THREADS), 16 * machine->multiprocessors);
    draw<<<blocks, THREADS, 0, stream_of(machine)>>>(a, machine->state);
}
