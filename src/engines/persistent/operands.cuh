/* How a tile's two operands reach its team. The early one is parked in shared memory, for all
 * warps. Of the late one, each warp takes one row of units and a share of their depth, straight
 * into registers; so from the moment that it arrives there are the products and one barrier to go.
 */
#ifndef WNI_OPERANDS_CUH
#define WNI_OPERANDS_CUH

#include "engines/persistent/job.cuh"

/* In shared memory, a unit that is read transposed has every other pair of rows rearranged, so that
 * a warp's loads meet in no bank. */
__device__ inline unsigned parked(bool transposed, unsigned place)
{
    return place ^ (place >> 2 & (transposed ? 2 : 0));
}

/* Calls visit(i) for i below `count`, four to a turn of the loop. */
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

/* A warp's part of the early operand. Units are copied in the order in which they are stored; any
 * other is several times slower. Pixels were staged before the launch, and have no tags. */
struct Early {
    const Quad *first;
    unsigned stride, own; /* the latter is this lane's first place in shared memory */
    int float_units;

    __device__ Early(const Worker &me, const Job &job)
    {
        Fetch fetch = job.early;
        first = in_scratch(me.plan,
                           fetch.word + (fetch.from_inputs ? me.t * me.plan.input_words : me.copy));
        stride = fetch.stride;
        own = fetch.to + parked(fetch.transposed, me.lane);
        float_units = fetch.pixels ? 0 : fetch.count;
        if (fetch.pixels)
            by_fours(fetch.count, [&](int i) {
                start_copy<8>(reinterpret_cast<uint2 *>(me.shared + fetch.to) + me.lane + i * TEAM,
                              reinterpret_cast<const uint2 *>(first + i * stride) + me.lane);
            });
        else
            ask(me);
    }

    __device__ void ask(const Worker &me) const
    {
        const Quad *from = first + me.lane;
        by_fours(float_units, [&](int i) {
            for (int half = 0; half < WNI_QUADS; half += WARP)
                start_copy<16>(me.shared + own + i * 2 * TEAM + half, from + i * stride + half);
        });
    }

    /* The team must meet after this, before it reads them. */
    __device__ void await(Worker &me) const
    {
        auto missing = [&] {
            finish_copies();
            unsigned mismatches = 0;
            by_fours(float_units, [&](int i) {
                const Quad *unit = me.shared + own + i * 2 * TEAM;
                mismatches |= me.mismatch(unit[0].w) | me.mismatch(unit[WARP].w);
            });
            return me.any_stale(mismatches);
        };
        if (missing()) {
            /* Asking for all of it through a long wait would fill the cache's bandwidth. */
            me.get(first);
            me.keep_asking([&] { ask(me); }, missing);
            finish_copies(); /* a wait that gives up has just asked */
        }
    }
};

/* A warp's next few units, as two quads a lane each, and one more quad that comes with them. What
 * is not asked for looks as if it had come. */
template <bool TRANSPOSED, int AHEAD>
struct Late {
    Quad quads[2 * AHEAD + 1];
    const Quad *first, *other;
    unsigned stride;
    int left;

    __device__ Late(const Worker &me, const Job &job, unsigned other_word)
        : first(me.at(job.late.word + source_of(TRANSPOSED, me.lane))), other(me.at(other_word)),
          stride(job.late.stride), left(uniform(job.late.count))
    {
        for (Quad &q : quads)
            q = tagged(Quad{}, me.tag);
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            ask(i);
        if (!TRANSPOSED && job.out.count)
            quads[2 * AHEAD] = load_whole(other);
    }

    __device__ const Quad *half(int i) const
    {
        return first + i / 2 * stride + i % 2 * source_of(TRANSPOSED, WARP);
    }

    __device__ void ask(int unit)
    {
        if (unit < left)
            for (int i = 2 * unit; i < 2 * unit + 2; i++)
                quads[i % (2 * AHEAD)] = load_whole(half(i));
    }

    __device__ void await(Worker &me, bool patient)
    {
        constexpr int COUNT = 2 * AHEAD + !TRANSPOSED;
        auto missing = [&] {
            unsigned mismatches = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                mismatches |= me.mismatch(quads[i].w);
            return me.any_stale(mismatches);
        };
        auto ask_again = [&] {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                if (me.mismatch(quads[i].w) & 1)
                    quads[i] = load_whole(i < 2 * AHEAD ? half(i) : other);
        };
        if (missing()) {
            if (patient && left > 0)
                me.get(first - source_of(TRANSPOSED, me.lane));
            me.keep_asking(ask_again, missing);
        }
    }
};

#endif
