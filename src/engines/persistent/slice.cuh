/* What a block keeps of its slices, and how its threads add up their parts. A word is four
 * neighbouring numbers of one row, and thread j takes word j of each row. */
#ifndef WNI_SLICE_CUH
#define WNI_SLICE_CUH

#include "engines/persistent/exchange.cuh"
#include "nn/loss_lanes.cuh"

constexpr int SLICE = WNI_SLICE, MOST_SUMS = WNI_SLICED_BATCH * SLICE;

/* Eight outputs of a layer. Of three arrays, the first holds the parameters' values, and the others
 * their moments. */
struct alignas(16) Slice {
    Quad *weights[3]; /* [output][word] */
    float biases[3][SLICE];
    float derivatives[MOST_SUMS]; /* [row][output] */
    int layer, number;            /* the latter, among the layer's slices */
    int words;                    /* in a row of inputs */
};

/* The start of a block's shared memory. Its slices follow, and then the weights and moments that
 * fit. */
struct alignas(16) Desk {
    float partials[WNI_TEAM_WARPS][2];        /* for a Scorer */
    float sums[2][WNI_TEAM_WARPS][MOST_SUMS]; /* in turns, since a warp may be one sum ahead */
    float deltas[MOST_SUMS];
};

__device__ inline int words_of(int columns)
{
    return static_cast<int>(wni_ceil_div(columns, SLICE)) * SLICE / 4;
}

/* Sums each of eight values over a warp; lane i gets sum i / 4. At each of the first three steps a
 * lane passes on half of its values and keeps the others, which takes 9 shuffles in place of 40. */
__device__ inline float sum_eight(float (&values)[SLICE], unsigned lane)
{
#pragma unroll
    for (int half = SLICE / 2; half > 0; half /= 2)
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
 * output i % 8. Returns false when the block must stop. */
template <int ROWS>
__device__ inline bool sum_warps(const Worker &me, float (&sums)[WNI_TEAM_WARPS][MOST_SUMS],
                                 const float (&mine)[ROWS], float &sum)
{
    for (int row = 0; row < ROWS && me.lane % 4 == 0; row++)
        sums[threadIdx.x / WARP][row * SLICE + me.lane / 4] = mine[row];
    bool stop = me.meet_any(me.fault);
    auto two = [&](int i) {
        return sums[i][threadIdx.x % (ROWS * SLICE)] + sums[i + 1][threadIdx.x % (ROWS * SLICE)];
    };
    sum = (two(0) + two(2)) + (two(4) + two(6));
    return !stop;
}

/* Copies a slice from the model's and the optimizer's tensors, or back. */
__device__ inline void move_slice(const wni_fused_plan &plan, Slice &slice, bool back)
{
    const wni_fused_layer &layer = plan.layers[slice.layer];
    auto move = [](float &own, float &kept, bool back) { back ? own = kept : kept = own; };
    int first = slice.number * SLICE, rows = layer.outputs - first, column = 4 * threadIdx.x;
    for (int a = 0; a <= wni_moment_count(&plan.rule); a++) {
        float *tensor = layer.weight.arrays[a] + first * layer.inputs + column;
        Quad *kept = slice.weights[a] + threadIdx.x, words[SLICE] = {}; /* all loads at once */
        for (int i = 0; i < SLICE && back && threadIdx.x < slice.words; i++)
            words[i] = kept[i * slice.words];
#pragma unroll
        for (int i = 0; i < 4 * SLICE; i++)
            if (i / 4 < rows && column + i % 4 < layer.inputs)
                move(tensor[i / 4 * layer.inputs + i % 4], (&words[i / 4].x)[i % 4], back);
        for (int i = 0; i < SLICE && !back && threadIdx.x < slice.words; i++)
            kept[i * slice.words] = words[i];
        if (threadIdx.x < min(SLICE, rows))
            move(layer.bias.arrays[a][first + threadIdx.x], slice.biases[a][threadIdx.x], back);
    }
}

/* One thread lists the block's slices, and returns how many there are. Shared memory from `free` on
 * goes to the weights first, since a step reads those twice. */
__device__ inline int list_slices(const wni_fused_plan &plan, Slice *slices, Quad *free, Quad *end)
{
    int count = 0;
    for (int l = 0; l < plan.layer_count; l++) {
        int number = (blockIdx.x + gridDim.x - plan.layers[l].first_block) % gridDim.x;
        if (number * SLICE < plan.layers[l].outputs)
            slices[count++] = {{}, {}, {}, l, number, words_of(plan.layers[l].inputs)};
    }
    for (int a = 0; a <= wni_moment_count(&plan.rule); a++)
        for (Slice *s = slices; s < slices + count; s++) {
            bool fits = SLICE * s->words <= end - free;
            s->weights[a] =
                fits ? free
                     : in_scratch(plan, unit_word(plan.layers[s->layer].weights, a, s->number));
            free += fits ? SLICE * s->words : 0;
        }
    return count;
}

#endif
