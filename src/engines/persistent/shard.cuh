/* For shards.cu: what a block keeps of its shards, and how its threads add up their parts. */
#ifndef WNI_PERSISTENT_SHARD_CUH
#define WNI_PERSISTENT_SHARD_CUH

#include "engines/persistent/exchange.cuh"

constexpr int OUTPUTS = WNI_SHARD_OUTPUTS, MAX_SUMS = WNI_MAX_SHARDED_BATCH * OUTPUTS;

/* Eight outputs of a layer. Of three arrays, the first has the parameters, and the others their
 * moments. */
struct alignas(16) Shard {
    float4 *weights[3]; /* [output][float4 of inputs], in shared memory or in scratch */
    float biases[3][OUTPUTS];
    float derivatives[MAX_SUMS]; /* [row][output] */
    int layer, number;           /* the latter, among the layer's shards */
    int row_size;                /* of its inputs, in float4s */
    wni_scratch_matrix activations, deltas, activations_below, deltas_below;
};

/* The start of a block's shared memory. Its Shards follow, and then the weights and moments that
 * fit. */
struct alignas(16) SharedLayout {
    /* FusedLoss::reduce finds this at WarpContext::partials, which is 0, so it must be first. */
    float for_loss[WNI_GROUP_WARPS][2];
    /* Double buffered, since a warp may start the next sum while another still reads this one. */
    float warp_sums[2][WNI_GROUP_WARPS][MAX_SUMS];
    float deltas[MAX_SUMS]; /* [row][output] */
};

static_assert(sizeof(SharedLayout) + WNI_TASK_LAYERS * sizeof(Shard) <= WNI_MIN_SHARDED_BYTES);

/* Sums each of eight values over a warp; lane i gets sum i / 4. It is a reduce-scatter: in each of
 * the first three rounds a lane passes on half of its values and keeps the others, which takes 9
 * shuffles in place of 40. */
__device__ inline float sum_eight(float (&values)[OUTPUTS], unsigned lane)
{
#pragma unroll
    for (int half = OUTPUTS / 2; half > 0; half /= 2)
#pragma unroll
        for (int i = 0; i < half; i++) {
            bool upper = lane & 4 * half;
            float passed = upper ? values[i] : values[i + half];
            values[i] = (upper ? values[i + half] : values[i]) +
                        __shfl_xor_sync(ALL_LANES, passed, 4 * half);
        }
    return sum_of_lanes(values[0], 4);
}

/* Adds up what sum_eight gave the warps for each row. Thread i gets the sum for row i / 8 and
 * output i % 8. Returns false if the block must stop. */
template <int ROWS>
__device__ inline bool sum_warps(const ThreadContext &me, float (&sums)[WNI_GROUP_WARPS][MAX_SUMS],
                                 const float (&mine)[ROWS], float &sum)
{
    for (int row = 0; row < ROWS && me.lane % 4 == 0; row++)
        sums[threadIdx.x / WARP][row * OUTPUTS + me.lane / 4] = mine[row];
    bool stop = me.sync_group_or(me.fault);
    unsigned own = threadIdx.x % (ROWS * OUTPUTS);
    auto two_warps = [&](int i) { return sums[i][own] + sums[i + 1][own]; };
    sum = (two_warps(0) + two_warps(2)) + (two_warps(4) + two_warps(6));
    return !stop;
}

/* Loads a shard from the model's and the optimizer's tensors or, with `to_tensors`, stores it
 * there. */
__device__ inline void move_shard(const wni_task &task, Shard &shard, bool to_tensors)
{
    const wni_task_layer &layer = task.layers[shard.layer];
    auto move = [to_tensors](float &in_tensor, float &own) {
        to_tensors ? in_tensor = own : own = in_tensor;
    };
    int first = shard.number * OUTPUTS, rows = layer.outputs - first, column = 4 * threadIdx.x;
    for (int a = 0; a <= wni_moment_count(&task.rule); a++) {
        float *tensor = layer.weight.arrays[a] + first * layer.inputs + column;
        float4 *own = shard.weights[a] + threadIdx.x;
        float4 held[OUTPUTS] = {}; /* so that all loads are in flight at once */
        for (int i = 0; i < OUTPUTS && to_tensors && threadIdx.x < shard.row_size; i++)
            held[i] = own[i * shard.row_size];
#pragma unroll
        for (int i = 0; i < 4 * OUTPUTS; i++)
            if (i / 4 < rows && column + i % 4 < layer.inputs)
                move(tensor[i / 4 * layer.inputs + i % 4], (&held[i / 4].x)[i % 4]);
        for (int i = 0; i < OUTPUTS && !to_tensors && threadIdx.x < shard.row_size; i++)
            own[i * shard.row_size] = held[i];
        if (threadIdx.x < min(OUTPUTS, rows))
            move(layer.bias.arrays[a][first + threadIdx.x], shard.biases[a][threadIdx.x]);
    }
}

/* One thread lists the block's shards, and returns how many there are. Shared memory from `free` on
 * goes to the weights before the moments, since a step reads the weights twice. */
__device__ inline int list_shards(const wni_persistent_plan &plan, Shard *shards, float4 *free,
                                  float4 *end)
{
    const wni_layer_matrices *matrices = plan.tables->layers;
    int count = 0;
    for (int l = 0; l < plan.task.layer_count; l++) {
        const wni_task_layer &layer = plan.task.layers[l];
        int number = (blockIdx.x + gridDim.x - matrices[l].first_block) % gridDim.x;
        int row_size = static_cast<int>(wni_ceil_div(layer.inputs, OUTPUTS)) * OUTPUTS / 4;
        const wni_layer_matrices &own = matrices[l], &below = matrices[max(l - 1, 0)];
        if (number * OUTPUTS < layer.outputs)
            shards[count++] = {{},
                               {},
                               {},
                               l,
                               number,
                               row_size,
                               own.activations,
                               own.deltas,
                               below.activations,
                               below.deltas};
    }
    for (int a = 0; a <= wni_moment_count(&plan.task.rule); a++)
        for (Shard *s = shards; s < shards + count; s++) {
            bool fits = OUTPUTS * s->row_size <= end - free;
            s->weights[a] =
                fits ? free
                     : in_scratch(plan, tile_offset(matrices[s->layer].weights, a, s->number));
            free += fits ? OUTPUTS * s->row_size : 0;
        }
    return count;
}

#endif
