/* How teams pass matrices to each other, through the L2 cache, with no fence, flag or barrier.
 *
 * A quad travels whole, and the last bit of its w is a tag that tells this step's quad from the one
 * that lay there two steps ago. A reader just loads until the tag is right.
 *
 * Two copies are enough. Nothing of step t + 2 is written before a loss of step t + 1 is known,
 * which needs every weight of step t + 1; and those come from the last readers of step t. */
#ifndef WNI_EXCHANGE_CUH
#define WNI_EXCHANGE_CUH

#include "engines/persistent/quad.cuh"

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

__device__ inline float tagged(float w, unsigned tag)
{
    return __uint_as_float((__float_as_uint(w) & ~1u) | tag);
}

__device__ inline Quad tagged(Quad q, unsigned tag)
{
    return {q.x, q.y, q.z, tagged(q.w, tag)};
}

/* A warp's place in its block, and its team's two parts of the shared memory. */
struct Seat {
    uint16_t team, warp;
    uint16_t partials; /* [share of the depth][slot] */
    uint16_t early;    /* [depth][unit across][place] */
};

/* A thread of a team, during step t. A warp's lanes make each call that waits together. */
struct Worker {
    const wni_fused_plan &plan;
    wni_state *state;
    Quad *shared;
    const Seat *seat = nullptr; /* read when it is needed, since the products need the registers */
    unsigned lane = read_lane();
    int t = 0;
    unsigned tag = wni_tag_of(&plan, 0), copy = 0; /* the latter is added to a word of step 0 */
    unsigned fault = WNI_FAULT_NONE; /* why the team must stop, as far as this warp knows */

    __device__ void next_step()
    {
        tag = wni_tag_of(&plan, ++t);
        copy = plan.copy_words - copy;
    }

    __device__ unsigned thread() const
    {
        return seat->warp * WARP + lane;
    }

    __device__ void meet() const
    {
        barrier(seat->team + 1);
    }

    __device__ bool meet_any(bool flag) const
    {
        return barrier_any(seat->team + 1, flag);
    }

    __device__ Quad *at(unsigned word) const
    {
        return in_scratch(plan, word + copy);
    }

    __device__ void publish(Quad *to, Quad q) const
    {
        store_whole(to, tagged(q, tag));
    }

    /* Its last bit says whether a quad is stale. Many can be or-ed together. */
    __device__ unsigned mismatch(float w) const
    {
        return __float_as_uint(w) ^ tag;
    }

    __device__ bool any_stale(unsigned mismatches) const
    {
        return __any_sync(ALL_LANES, ready(mismatches) & 1);
    }

    /* Every wait is this loop, which ends when the device halts, or after some seconds. */
    template <class Ask, class Missing>
    __device__ void keep_asking(Ask ask, Missing missing)
    {
        unsigned tries = 0;
        do {
            ask();
            if (++tries % 256 == 0 &&
                __any_sync(ALL_LANES,
                           tries >> 24 || *static_cast<volatile int32_t *>(&state->halted))) {
                fault = WNI_FAULT_STALL;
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

    /* The same for the first `count` of some quads that lie `stride` apart. The others are zeros.
     */
    template <int MOST>
    __device__ void get(Quad (&quads)[MOST], int count, unsigned word, unsigned stride)
    {
        const Quad *first = at(word);
        for (int i = 0; i < MOST; i++)
            quads[i] = tagged(Quad{}, tag ^ (i < count));
        auto ask = [&] {
#pragma unroll
            for (int i = 0; i < MOST; i++)
                if (mismatch(quads[i].w) & 1)
                    quads[i] = load_whole(first + i * stride);
        };
        keep_asking(ask, [&] {
            unsigned mismatches = 0;
            for (Quad q : quads)
                mismatches |= mismatch(q.w);
            return any_stale(mismatches);
        });
        for (Quad &q : quads)
            q = tagged(q, 0);
    }

    /* The first report stands: a loss's is what makes the others give up. */
    __device__ void report_fault() const
    {
        if (fault == WNI_FAULT_LOSS)
            in_scratch<Progress>(plan, plan.progress)->done = t;
        if (fault)
            wni_raise(state, static_cast<wni_fault_kind>(fault), 0, 0, 0);
    }
};

/* Blocks that wait for each other must all run at once. This starts them together, or fails. */
inline void launch_resident(void (*kernel)(wni_fused_plan, wni_state *), int threads,
                            const wni_fused_plan &plan, const wni_machine *machine)
{
    void *parameters[] = {const_cast<wni_fused_plan *>(&plan),
                          const_cast<wni_state **>(&machine->state)};
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         WNI_SHARED_WORDS * sizeof(Quad));
    cudaLaunchCooperativeKernel(kernel, plan.blocks, threads, parameters,
                                plan.shared_words * sizeof(Quad), stream_of(machine));
}

#endif
