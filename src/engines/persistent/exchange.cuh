/* How warp groups pass matrices to each other through the L2 cache, with no fence, flag or grid
 * barrier. The data is its own flag.
 *
 * Every published matrix is double buffered: even steps use one buffer, and odd steps the other. A
 * phase bit, which flips each time that a buffer is used again, replaces the lowest bit of a
 * fragment's w, and also of its y where only each half is atomic (see phase_bits.cuh). A producer
 * "publishes" a fragment by a relaxed store. A consumer "receives" it by loading it until it has
 * this step's phase; until then it is "stale", left from two steps ago. It cannot be older, since
 * this thread has received that step's, and a thread never sees one address go back in time.
 *
 * No producer overwrites what a consumer still needs, because whatever is published for step t + 2
 * depends on a loss of step t + 1. In tiles.cu that loss needs every weight of step t + 1, and
 * those weights need all that was received in step t. In shards.cu it needs every shard's forward
 * pass of step t + 1, which a block starts only when it has finished step t. */
#ifndef WNI_PERSISTENT_EXCHANGE_CUH
#define WNI_PERSISTENT_EXCHANGE_CUH

#include "engines/persistent/fragment.cuh"

/* ---- Scratch memory ---- */

/* These two give offsets in the first buffer. */
__device__ inline unsigned tile_offset(const wni_scratch_matrix &m, unsigned row, unsigned column)
{
    return m.start + row * m.row_stride + column * m.column_stride;
}

__device__ inline unsigned fragment_offset(const wni_scratch_matrix &m, Coord c)
{
    return tile_offset(m, c.row / TILE_SIDE, c.column / TILE_SIDE) + index_in_tile(c);
}

template <class T = float4>
__device__ inline T *in_scratch(const wni_persistent_plan &plan, unsigned offset)
{
    return reinterpret_cast<T *>(static_cast<float4 *>(plan.scratch) + offset);
}

/* Counts of a launch's steps. Both start as plan.steps, or as 0 if an earlier error has halted the
 * device. A loss that is not finite lowers `done`. */
struct Progress {
    int to_do, done;
};

__device__ inline int rows_of_step(const wni_persistent_plan &plan, int t)
{
    return t == plan.steps - 1 ? plan.last_rows : static_cast<int>(plan.task.order.batch);
}

/* ---- A thread's view ---- */

struct WarpContext {
    uint16_t group, warp; /* the latter counts within the warp group */
    uint16_t partials;    /* the group's partial sums in shared memory: [split][slot] */
    uint16_t b_start;     /* this job's operand B there: [k][tile across][fragment] */
};

/* What a thread carries from step to step. All lanes of a warp make each call that waits. */
struct ThreadContext {
    const wni_persistent_plan &plan;
    wni_state *device_state; /* its error word and its random counter */
    float4 *shared;
    const WarpContext *context = nullptr; /* a pointer, since the matmuls need the registers */
    unsigned lane = read_lane();
    int t = 0; /* the step, counted from the start of the launch */
    unsigned phase = wni_phase_bit(&plan, 0), buffer = 0; /* the offset of this step's buffer */
    unsigned fault = WNI_FAULT_NONE; /* why the warp group must stop, as far as this warp knows */

    __device__ void next_step()
    {
        phase = wni_phase_bit(&plan, ++t);
        buffer = plan.buffer_size - buffer;
    }

    __device__ unsigned thread_in_group() const
    {
        return context->warp * WARP + lane;
    }

    __device__ void sync_group() const
    {
        named_barrier(context->group + 1, GROUP_THREADS);
    }

    /* The whole warp group must agree on `wanted`. */
    __device__ void sync_group_if(bool wanted) const
    {
        named_barrier_if(wanted, context->group + 1);
    }

    __device__ bool sync_group_or(bool flag) const
    {
        return named_barrier_or(context->group + 1, flag);
    }

    __device__ float4 *in_buffer(unsigned offset) const
    {
        return in_scratch(plan, offset + buffer);
    }

    __device__ void publish(float4 *to, float4 f) const
    {
        store_relaxed(to, with_phase(f, phase));
    }

    __device__ unsigned staleness(float4 f) const
    {
        return ::staleness(f, phase);
    }

    __device__ bool any_lane_stale(unsigned staleness) const
    {
        return __any_sync(ALL_LANES, precomputed(staleness) & 1);
    }

    /* Every wait is this loop. It gives up when the device halts, or after some seconds. The warp
     * then goes on with stale data to its group's next sync_group_or, where the group stops. */
    template <class Load, class Stale>
    __device__ void poll(Load load, Stale stale)
    {
        unsigned tries = 0;
        do {
            load();
            if (++tries % 256 == 0 &&
                __any_sync(ALL_LANES, tries >> 24 || *static_cast<volatile int32_t *>(
                                                         &device_state->halted))) {
                fault = WNI_FAULT_STALL;
                return;
            }
        } while (stale());
    }

    __device__ float4 receive(const float4 *from)
    {
        float4 f;
        poll([&] { f = load_relaxed(from); }, [&] { return any_lane_stale(staleness(f)); });
        return without_phase(f);
    }

    /* Receives `count` float4s that lie `stride` apart, and zeros the rest of the array. */
    template <int MAX>
    __device__ void receive(float4 (&into)[MAX], int count, unsigned offset, unsigned stride)
    {
        const float4 *first = in_buffer(offset);
        for (int i = 0; i < MAX; i++)
            into[i] = with_phase(float4{}, phase ^ (i < count)); /* those wanted start stale */
        auto load = [&] {
#pragma unroll
            for (int i = 0; i < MAX; i++)
                if (staleness(into[i]) & 1)
                    into[i] = load_relaxed(first + i * stride);
        };
        poll(load, [&] {
            unsigned stale = 0;
            for (float4 f : into)
                stale |= staleness(f);
            return any_lane_stale(stale);
        });
        for (float4 &f : into)
            f = without_phase(f);
    }

    /* This halts the device, which ends the other groups' waits. Only the first report counts, so
     * the stalls that follow from a bad loss do not hide it. */
    __device__ void report_fault() const
    {
        if (fault == WNI_FAULT_LOSS)
            in_scratch<volatile Progress>(plan, plan.progress)->done = t;
        if (fault)
            wni_raise(device_state, static_cast<wni_fault_kind>(fault), 0, 0, 0);
    }
};

static_assert(sizeof(wni_persistent_plan) + sizeof(wni_state *) <= 4096, "for CUDA 12.0");

inline void launch_persistent(void (*kernel)(wni_persistent_plan, wni_state *), int threads,
                              const wni_persistent_plan &plan, const wni_machine *machine)
{
    allow_all_shared_memory(kernel);
    launch_cooperative(kernel, plan.blocks, threads, plan.shared_size * sizeof(float4), machine,
                       plan, machine->state);
}

#endif
