/* How rows reach block.cu: a chunk at a time, by double buffering. While the block works on one
 * chunk, asynchronous copies gather the next, and the list of where the one after that is stored.
 */
#ifndef WNI_ONCHIP_BLOCK_ROWS_CUH
#define WNI_ONCHIP_BLOCK_ROWS_CUH

#include "engines/onchip/block_jobs.cuh"
#include "engines/onchip/formulas.cuh"

/* A chunk in shared memory: the step's sizes, the rows' inputs, and their targets. Each row of
 * targets ends with two more words: whether the row is real, and where the next chunk's row is
 * stored. Rows that a short batch lacks keep old values, and count for nothing. */
struct chunk {
    float4 *inputs;
    int step, first_row; /* its place in the launch, and in the step's batch */

    __device__ wni_step_scalars &sizes() const
    {
        return reinterpret_cast<wni_step_scalars *>(inputs)[-1];
    }

    /* Where a job's inputs are counted from. */
    __device__ float4 *start_for(const job &j, float4 *shared) const
    {
        return j.flags & job::IN_CHUNK ? inputs : shared;
    }

    /* Of one of a job's rows. */
    __device__ uint32_t *targets(const job &j, int row, int target_width) const
    {
        return reinterpret_cast<uint32_t *>(inputs) + (j.extra + row * (target_width + 2));
    }
};

/* What there is to fetch. It is kept in shared memory, to leave the registers to the matmuls. */
struct alignas(16) row_source {
    const void *inputs;
    const uint32_t *targets;
    const int32_t *list;
    const wni_step_scalars *sizes;
    int count, steps, pixels, target_width;
};

struct row_fetcher {
    const row_source from;
    const job &j;
    const thread_place me;

    static constexpr int LANES = WARP / WNI_FETCH_ROWS; /* of a row */
    const unsigned row = unsigned(me.lane) / LANES, lane = unsigned(me.lane) % LANES;
    const bool leads = !(lane | j.b); /* the first lane of a row's first job */

    /* Leaves with chunk `c` where the row of the chunk at `place` in the list is stored. */
    __device__ __forceinline__ void look_up(const chunk &c, unsigned place) const
    {
        uint32_t *stored = c.targets(j, row, from.target_width) + from.target_width + 1;
        place += j.a + row;
        const bool real = place < unsigned(from.count), listed = real && from.list;
        if (leads && listed)
            __pipeline_memcpy_async(stored, from.list + place, 4);
        if (leads && !listed)
            *stored = real ? place : ~0U;
    }

    /* Copies a row of `count` words or pixels, which land APART floats from each other. The jobs
     * that share it take turns. */
    template <int APART, int AT_A_TIME, class T>
    __device__ __forceinline__ void copy_row(float *to, const void *array, int stored,
                                             unsigned count) const
    {
        unsigned first = AT_A_TIME * j.b;
        const T *source =
            static_cast<const T *>(array) + (size_t(unsigned(stored)) * count + (first + lane));
        to += APART * (first + lane);
        int left = stored < 0 ? 0 : count - first - lane;
        auto copy = [&] {
            to = worked_out(to);
            asm volatile("" : "+l"(source));
#pragma unroll
            for (int i = 0; i < AT_A_TIME; i += LANES)
                if (sizeof(T) == 1 && i < left)
                    to[APART * i] = wni_brightness(__ldg(source + i));
                else if (i < left)
                    __pipeline_memcpy_async(to + APART * i, source + i, 4);
        };
        copy();
#pragma unroll 1
        for (const int step = AT_A_TIME * j.depth; (first += step) < count; copy())
            source += step, to += APART * step, left -= step;
    }

    /* `place` is that of the chunk after `into`. */
    template <bool PLAIN>
    __device__ __forceinline__ void fetch(const chunk &into, const chunk &before,
                                          unsigned place) const
    {
        const int width = from.target_width;
        const int stored = before.targets(j, row, width)[width + 1];
        uint32_t *targets = into.targets(j, row, width);
        look_up(into, place);
        if (!(me.lane | j.a | j.b) && into.step < from.steps)
            __pipeline_memcpy_async(&into.sizes(), from.sizes + into.step, 16);
        if (leads)
            targets[width] = stored >= 0;
        float *inputs = matrix_row(into.inputs + j.result, j.result_stride, row).first;
        if (PLAIN || !from.pixels)
            copy_row<2, 16, float>(inputs, from.inputs, stored, j.a_stride);
        else
            copy_row<2, 16, uint8_t>(inputs, from.inputs, stored, j.a_stride);
        copy_row<1, LANES, float>(reinterpret_cast<float *>(targets), from.targets, stored, width);
        __pipeline_commit();
    }
};

#endif
