/* The gradients of a layer's parameters in block.cu, and where they go. A warp computes a tile of
 * them in registers. If the block has then seen the whole batch, it updates those parameters on
 * the spot, and the gradient is never stored. */
#ifndef WNI_ONCHIP_GRADIENTS_CUH
#define WNI_ONCHIP_GRADIENTS_CUH

#include "engines/onchip/formulas.cuh"
#include "engines/onchip/tile.cuh"

/* A dense layer in shared memory, with the present chunk of rows. Widths include their padding. */
struct layer_view {
    int number;
    int weights, biases; /* their places in the packed parameters */
    int depth, stride;   /* of a row of inputs, and of a row of weights */
    int width, output_stride;
    float *inputs, *values;
    float *deltas; /* the loss's derivatives by the layer's sums; before that, the activation's */
};

struct gradient_sink {
    wni_update_rule rule;
    wni_step_sizes sizes;
    float *parameters, *moments;
    int moment_stride;
    float *earlier; /* the sums over the batch's earlier chunks, or NULL for the first */
    float *onward;  /* where the new sums go, or NULL to update */

    /* Called ahead of the matmul, which hides the load. */
    template <class Place>
    __device__ auto fetch(Place place) const
    {
        return earlier ? place.load(earlier) : decltype(place.load(earlier)){};
    }

    template <class Place, int COUNT>
    __device__ void put(Place place, share<COUNT> fetched, share<COUNT> gradients) const
    {
        if (earlier)
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                gradients.at[i] += fetched.at[i];
        if (onward)
            place.store(onward, gradients);
        else
            update(rule, sizes, place, gradients, parameters, moments, moment_stride);
    }
};

/* A lane's two rows of four weights in a tile, and one bias unless that is -1. */
struct tile_place {
    int weights, stride, bias;

    __device__ share<9> load(float *array) const
    {
        float4 x = float4_at(array + weights), y = float4_at(array + weights + stride);
        return {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, bias >= 0 ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<9> &x) const
    {
        float4_at(array + weights) = {x.at[0], x.at[1], x.at[2], x.at[3]};
        float4_at(array + weights + stride) = {x.at[4], x.at[5], x.at[6], x.at[7]};
        if (bias >= 0)
            array[bias] = x.at[8];
    }
};

/* A tile of deltas' x inputs. The tiles of the first inputs also take the biases, whose gradients
 * are the sums of the deltas. */
__device__ __forceinline__ void gradient_tile(const layer_view &layer, int rows, int output,
                                              int input, const gradient_sink &sink)
{
    int row = output + tile_row(), quarter = threadIdx.x % 4;
    tile_place place = {layer.weights + row * layer.stride + input + tile_column(), layer.stride,
                        input == 0 && quarter < 2 ? layer.biases + row + quarter : -1};
    share<9> fetched = sink.fetch(place);
    tile t = multiply<2>(transposed{layer.deltas + output, layer.output_stride},
                         transposed{layer.inputs + input, layer.stride}, rows);
    float4 x = t.rows[0], y = t.rows[1];
    sink.put(place, fetched, share<9>{x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w, line_sums(t)});
}

/* A lane's one weight and one bias; either may be -1. */
struct thin_place {
    int weight, bias;

    __device__ share<2> load(float *array) const
    {
        return {weight >= 0 ? array[weight] : 0, bias >= 0 ? array[bias] : 0};
    }

    __device__ void store(float *array, const share<2> &x) const
    {
        if (weight >= 0)
            array[weight] = x.at[0];
        if (bias >= 0)
            array[bias] = x.at[1];
    }
};

/* For a thin layer a tile would be nearly all padding, so a warp takes 32 weights of one output. */
__device__ __forceinline__ void gradient_strip(const layer_view &layer, int rows, int output,
                                               int first_input, const gradient_sink &sink)
{
    int input = first_input + threadIdx.x % WARP;
    thin_place place = {input < layer.depth ? layer.weights + output * layer.stride + input : -1,
                        input == 0 ? layer.biases + output : -1};
    share<2> fetched = sink.fetch(place), sums = {};
    const float *inputs = layer.inputs + min(input, layer.depth - 1);
    const float *deltas = layer.deltas + output;
#pragma unroll 1
    for (int first = 0; first < rows; first += TILE)
#pragma unroll
        for (int row = first; row < first + TILE; row++, inputs += layer.stride) {
            sums.at[0] += deltas[row * WNI_THIN_OUTPUTS] * *inputs;
            sums.at[1] += deltas[row * WNI_THIN_OUTPUTS];
        }
    sink.put(place, fetched, sums);
}

#endif
