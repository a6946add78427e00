/* How the operands of a macrotile reach its warp group. B exists early, so the warps prefetch it
 * into shared memory, for all of them to read. A is on the critical path, so each warp polls for
 * its own tiles, straight into registers: once they arrive, only the MMAs and one barrier are left
 * before the epilogue. */
#ifndef WNI_PERSISTENT_OPERANDS_CUH
#define WNI_PERSISTENT_OPERANDS_CUH

#include <cuda_pipeline_primitives.h>

#include "engines/persistent/job.cuh"

/* A fragment's index in a tile of B in shared memory. Reading a tile transposed would put lanes 16
 * fragments apart, into the same banks, so such a tile is stored with an XOR swizzle. */
__device__ inline unsigned swizzle_b(bool transposed, unsigned index)
{
    return index ^ (index >> 2 & (transposed ? 2 : 0));
}

/* Calls visit(i) for i below `count`, in a loop that is unrolled by four and no more. */
template <class Visit>
__device__ inline void by_fours(int count, Visit visit)
{
    int first = 0;
#pragma unroll 1
    do {
#pragma unroll
        for (int i = first; i < first + 4; i++)
            if (i < count)
                visit(i);
    } while ((first += 4) < count);
}

/* A warp's part of B, on its way to shared memory by cp.async. Tiles are copied as they are stored,
 * so that the accesses coalesce, and are transposed when they are read. Pixels were staged before
 * the launch, and have no phase bits. */
struct PrefetchedOperand {
    const Fragment *first;
    unsigned stride, own; /* the latter is this lane's first offset in shared memory */
    int float_tiles;

    __device__ PrefetchedOperand(const ThreadContext &me, const Job &job)
    {
        Prefetch b = job.b;
        first = in_scratch(me.plan,
                           b.offset + (b.from_inputs ? me.t * me.plan.inputs_size : me.buffer));
        stride = b.stride;
        own = b.to + swizzle_b(b.transposed, me.lane);
        float_tiles = b.pixels ? 0 : b.count;
        if (b.pixels)
            by_fours(b.count, [&](int i) {
                __pipeline_memcpy_async(
                    reinterpret_cast<uint2 *>(me.shared + b.to) + me.lane + i * GROUP_THREADS,
                    reinterpret_cast<const uint2 *>(first + i * stride) + me.lane, 8);
            });
        else
            load(me);
    }

    __device__ void load(const ThreadContext &me) const
    {
        const Fragment *from = first + me.lane;
        by_fours(float_tiles, [&](int i) {
            for (int half = 0; half < TILE_SIZE; half += WARP)
                __pipeline_memcpy_async(me.shared + own + i * 2 * GROUP_THREADS + half,
                                        from + i * stride + half, 16);
        });
    }

    /* The warp group needs a barrier after this, before it reads B. */
    __device__ void wait(ThreadContext &me) const
    {
        auto finish_copies = [] {
            __pipeline_commit();
            __pipeline_wait_prior(0);
        };
        auto stale = [&] {
            finish_copies();
            unsigned staleness = 0;
            by_fours(float_tiles, [&](int i) {
                const Fragment *tile = me.shared + own + i * 2 * GROUP_THREADS;
                staleness |= me.staleness(tile[0]) | me.staleness(tile[WARP]);
            });
            return me.any_lane_stale(staleness);
        };
        if (stale()) {
            me.receive(first); /* polling all of it through a long wait would jam the L2 cache */
            me.poll([&] { load(me); }, stale);
            finish_copies(); /* if the poll gave up, its last copies are still in flight */
        }
    }
};

/* A warp's next AHEAD tiles of A, in registers, as two fragments a lane each. Unless TRANSPOSED, it
 * also receives one extra fragment for the epilogue. Registers that have nothing to receive start
 * with the right phase bit, so that a wait need not tell them apart. */
template <bool TRANSPOSED, int AHEAD>
struct CriticalOperand {
    Fragment fragments[2 * AHEAD + 1];
    const Fragment *first, *extra;
    unsigned stride;
    int left; /* tiles, from `first` on */

    __device__ CriticalOperand(const ThreadContext &me, const Job &job, unsigned extra_offset)
        : first(me.in_buffer(job.a.offset + stored_index(TRANSPOSED, me.lane))),
          extra(me.in_buffer(extra_offset)), stride(job.a.stride), left(warp_uniform(job.a.count))
    {
        for (Fragment &f : fragments)
            f = with_phase(Fragment{}, me.phase);
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            load(i);
        if (!TRANSPOSED && job.out.count)
            fragments[2 * AHEAD] = load_relaxed(extra);
    }

    __device__ const Fragment *address(int i) const
    {
        return first + i / 2 * stride + i % 2 * stored_index(TRANSPOSED, WARP);
    }

    /* Tile AHEAD + i takes the registers of tile i. */
    __device__ void load(int tile)
    {
        if (tile < left)
            for (int i = 2 * tile; i < 2 * tile + 2; i++)
                fragments[i % (2 * AHEAD)] = load_relaxed(address(i));
    }

    __device__ void wait(ThreadContext &me, bool polls_one)
    {
        constexpr int COUNT = 2 * AHEAD + !TRANSPOSED;
        auto stale = [&] {
            unsigned staleness = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                staleness |= me.staleness(fragments[i]);
            return me.any_lane_stale(staleness);
        };
        auto reload = [&] {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                if (me.staleness(fragments[i]) & 1)
                    fragments[i] = load_relaxed(i < 2 * AHEAD ? address(i) : extra);
        };
        if (stale()) {
            if (polls_one && left > 0)
                me.receive(first - stored_index(TRANSPOSED, me.lane));
            me.poll(reload, stale);
        }
    }
};

#endif
