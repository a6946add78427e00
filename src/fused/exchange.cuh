/* How teams pass matrices to each other, through the L2 cache, with no fence, flag or barrier.
 *
 * A quad {x y; z w} travels whole, and the last bit of w is a tag that tells this step's quad from
 * the one that lay there two steps ago. A reader just loads until the tag is right. Since quads are
 * square, a matrix and its transpose are read from the same copy at the same cost.
 *
 * Two copies are enough. Nothing of step t + 2 is written before a loss of step t + 1 is known,
 * which needs every weight of step t + 1; and those come from the last readers of step t. */
#ifndef WNI_EXCHANGE_CUH
#define WNI_EXCHANGE_CUH

#include "fused/hardware.cuh"

using Quad = float4;

constexpr int SIDE = WNI_UNIT / 2; /* of a unit, in quads */

__device__ inline Quad operator+(Quad a, Quad b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline Quad operator*(Quad a, Quad b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline Quad operator*(Quad a, float b)
{
    return a * Quad{b, b, b, b};
}

__device__ inline Quad transposed_if(bool wanted, Quad q)
{
    return {q.x, wanted ? q.z : q.y, wanted ? q.y : q.z, q.w};
}

/* ---- Places ---- */

/* A quad's row and column, counted in quads. */
struct Spot {
    unsigned row, column;
};

__device__ inline Spot transposed_if(bool wanted, Spot s)
{
    return wanted ? Spot{s.column, s.row} : s;
}

/* A unit is stored as its left half and then its right, each in the order of a warp's lanes. */
__device__ inline unsigned place_of(Spot s)
{
    return s.column % SIDE / 4 * WARP + s.row % SIDE * 4 + s.column % 4;
}

__device__ inline Spot spot_at(unsigned place)
{
    return {place % WARP / 4, place / WARP * 4 + place % 4};
}

/* Where the quad is stored that belongs at this place of a unit, as the matrix is read. */
__device__ inline unsigned source_of(bool transposed, unsigned place)
{
    return place_of(transposed_if(transposed, spot_at(place)));
}

/* These two count words from the start of the scratch memory, to step 0's copy. */
__device__ inline unsigned unit_word(const wni_exchange &m, unsigned row, unsigned column)
{
    return m.start + row * m.row_words + column * m.column_words;
}

__device__ inline unsigned quad_word(const wni_exchange &m, Spot s)
{
    return unit_word(m, s.row / SIDE, s.column / SIDE) + place_of(s);
}

template <class T = Quad>
__device__ inline T *in_scratch(const wni_fused_plan &plan, unsigned word)
{
    return reinterpret_cast<T *>(static_cast<Quad *>(plan.scratch) + word);
}

/* Of the launch's steps: all or, if the device had halted, none; and fewer if a loss halts it. */
struct Progress {
    int to_do, done;
};

__device__ inline int rows_of_step(const wni_fused_plan &plan, int t)
{
    return t == plan.steps - 1 ? plan.last_rows : static_cast<int>(plan.order.batch);
}

/* ---- Tags. A launch starts with all of them 1. ---- */

__device__ inline unsigned tag_of(int t)
{
    return t >> 1 & 1;
}

__device__ inline Quad tagged(Quad q, unsigned tag)
{
    return {q.x, q.y, q.z, __uint_as_float((__float_as_uint(q.w) & ~1u) | tag)};
}

__device__ inline float untagged(float w)
{
    return __uint_as_float(__float_as_uint(w) & ~1u);
}

/* A thread of a team, during step t. A warp's lanes make each call that waits together. */
struct Worker {
    const wni_fused_plan &plan;
    wni_state *state;
    unsigned team, warp, lane;
    Quad *shared;      /* the block's shared memory, which starts with each team's: */
    unsigned partials; /* [share of the depth][slot] */
    unsigned early;    /* [depth][unit across][place] */
    int t = 0;
    unsigned tag = 0, copy = 0; /* the latter is added to a word of step 0 */
    bool diverged = false;      /* a loss of this team was not finite */
    unsigned gave_up = 0;       /* what was awaited will never come */

    __device__ void next_step()
    {
        tag = tag_of(++t);
        copy = plan.copy_words - copy;
    }

    __device__ unsigned thread() const
    {
        return warp * WARP + lane;
    }

    __device__ void meet() const
    {
        barrier(team + 1);
    }

    __device__ bool meet_any(bool flag) const
    {
        return barrier_any(team + 1, flag);
    }

    __device__ Quad *at(unsigned word) const
    {
        return in_scratch(plan, word + copy);
    }

    __device__ void publish(Quad *to, Quad q) const
    {
        store_whole(to, tagged(q, tag));
    }

    __device__ unsigned mismatch(float w) const
    {
        return __float_as_uint(w) ^ tag;
    }

    __device__ bool any_stale(unsigned mismatches) const
    {
        return __any_sync(ALL_LANES, ready(mismatches) & 1);
    }

    /* Asks until nothing is missing. Every wait ends when the device halts, or after some seconds.
     */
    template <class Ask, class Missing>
    __device__ void keep_asking(Ask ask, Missing missing)
    {
        unsigned tries = 0;
        do {
            ask();
            if (++tries % 256 == 0 &&
                __any_sync(ALL_LANES,
                           tries >> 24 || *static_cast<volatile int32_t *>(&state->halted))) {
                gave_up = 1;
                return;
            }
        } while (missing());
    }

    __device__ Quad get(const Quad *from)
    {
        Quad q;
        keep_asking([&] { q = load_whole(from); }, [&] { return any_stale(mismatch(q.w)); });
        return tagged(q, 0);
    }
};

#endif
