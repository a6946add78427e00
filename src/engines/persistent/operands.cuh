/* How the operands of a macrotile reach its warp group. B is ready first, so the warps prefetch it
 * into shared memory, for all of them to read. A is on the critical path, so each warp polls for
 * its own tiles, straight into registers: once they arrive, only the MMAs and one barrier are left
 * before the epilogue. */
#ifndef WNI_PERSISTENT_OPERANDS_CUH
#define WNI_PERSISTENT_OPERANDS_CUH

#include <cuda_pipeline_primitives.h>

#include "engines/persistent/job.cuh"

/* A warp's next AHEAD tiles of a matrix that others publish, in registers, as two fragments a lane
 * each. With EXTRA it receives one more fragment in the same wait. Registers that have nothing to
 * receive start with the right phase bit, so that a wait need not tell them apart. */
template <int AHEAD, bool TRANSPOSED, bool EXTRA>
struct TileReceiver {
    Fragment fragments[2 * AHEAD + 1];
    const Fragment *first, *extra = nullptr;
    unsigned stride;
    int left; /* tiles, from `first` on */

    __device__ TileReceiver(const ThreadContext &me, const Fragment *tile, unsigned stride,
                            int count)
        : first(tile + stored_index(TRANSPOSED, me.lane)), stride(stride), left(warp_uniform(count))
    {
        for (Fragment &f : fragments)
            f = with_phase(Fragment{}, me.phase);
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            load(i);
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

    __device__ void load_extra(const Fragment *from, bool wanted)
    {
        extra = from;
        if (wanted)
            fragments[2 * AHEAD] = load_relaxed(extra);
    }

    /* Polling everything through a long wait would jam the L2 cache. With `polls_one` it first
     * waits for one fragment, at the price of one more round trip. */
    __device__ void wait(ThreadContext &me, bool polls_one)
    {
        constexpr int COUNT = 2 * AHEAD + EXTRA;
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

    /* Moves on by AHEAD tiles. Returns whether any are left. */
    __device__ bool advance()
    {
        first += AHEAD * stride;
        return (left -= AHEAD) > 0;
    }
};

/* A fragment's index in a tile of B in shared memory. Tiles are copied as they are stored, so that
 * the loads coalesce. Reading one transposed would then put lanes 16 fragments apart, into the same
 * banks, so such a tile gets an XOR swizzle. */
__device__ inline unsigned swizzle_b(bool transposed, unsigned index)
{
    return index ^ (index >> 2 & (transposed ? 2 : 0));
}

constexpr int B_TILES_APART = WNI_GROUP_WARPS * TILE_SIZE; /* of those that one warp copies */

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

/* A warp's part of B, on its way to shared memory. The staged inputs do not change during the
 * launch, so cp.async can copy them. The producers of any other B may still be writing it. With
 * WHOLE_FLOAT4S (see phase_bits.cuh), cp.async copies that too, and its phase bits are checked in
 * shared memory. Without, relaxed loads bring it through registers. */
struct Prefetcher {
    const Fragment *from;
    unsigned stride, to; /* the latter is this lane's first offset in shared memory */
    int published_tiles;

    __device__ Prefetcher(const ThreadContext &me, const Job &job)
    {
        Prefetch b = job.prefetch;
        me.sync_group_if(b.sync_first);
        from =
            in_scratch(me.plan, b.from + (b.from_inputs ? me.t * me.plan.inputs_size : me.buffer));
        stride = b.stride;
        to = b.to + swizzle_b(b.transposed, me.lane);
        published_tiles = b.from_inputs ? 0 : b.count;
        if (b.pixels)
            by_fours(b.count, [&](int i) {
                __pipeline_memcpy_async(
                    reinterpret_cast<uint2 *>(me.shared + b.to) + me.lane + i * GROUP_THREADS,
                    reinterpret_cast<const uint2 *>(from + i * stride) + me.lane, 8);
            });
        else if (WHOLE_FLOAT4S || b.from_inputs)
            start_copies(me, b.count);
    }

    /* A cp.async of 16 bytes is of the .cg kind, which bypasses the L1 cache. So a copy that is
     * repeated sees other multiprocessors' stores, and can serve as a poll. */
    __device__ void start_copies(const ThreadContext &me, int tiles) const
    {
        const Fragment *own = from + me.lane;
        by_fours(tiles, [&](int i) {
            for (int half = 0; half < TILE_SIZE; half += WARP)
                __pipeline_memcpy_async(me.shared + to + i * B_TILES_APART + half,
                                        own + i * stride + half, 16);
        });
    }

    __device__ static void finish_copies()
    {
        __pipeline_commit();
        __pipeline_wait_prior(0);
    }

    __device__ void receive_by_copies(ThreadContext &me) const
    {
        auto stale = [&] {
            finish_copies();
            unsigned staleness = 0;
            by_fours(published_tiles, [&](int i) {
                const Fragment *tile = me.shared + to + i * B_TILES_APART;
                staleness |= me.staleness(tile[0]) | me.staleness(tile[WARP]);
            });
            return me.any_lane_stale(staleness);
        };
        if (stale()) {
            me.receive(from); /* as with TileReceiver's `polls_one` */
            me.poll([&] { start_copies(me, published_tiles); }, stale);
            finish_copies(); /* if the poll gave up, its last copies are still in flight */
        }
    }

    __device__ void receive_through_registers(ThreadContext &me) const
    {
        constexpr int AHEAD = 4;
        finish_copies();
        TileReceiver<AHEAD, false, false> tiles(me, from, stride, published_tiles);
        for (Fragment *own = me.shared + to; tiles.left > 0; own += AHEAD * B_TILES_APART) {
            tiles.wait(me, true);
#pragma unroll
            for (int i = 0; i < AHEAD && i < tiles.left; i++) {
                own[i * B_TILES_APART] = tiles.fragments[2 * i];
                own[i * B_TILES_APART + WARP] = tiles.fragments[2 * i + 1];
                tiles.load(AHEAD + i);
            }
            tiles.advance();
        }
    }

    /* The warp group needs a barrier after this, before it reads B. */
    __device__ void wait(ThreadContext &me) const
    {
        WHOLE_FLOAT4S ? receive_by_copies(me) : receive_through_registers(me);
    }
};

#endif
