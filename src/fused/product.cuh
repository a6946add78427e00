/* A team multiplies one tile. It parks the early operand in shared memory. Each warp then takes one
 * row of the late operand's units, and a share of their depth, straight into registers; so from the
 * moment that they arrive there are the products and one barrier to go. */
#ifndef WNI_FUSED_PRODUCT_CUH
#define WNI_FUSED_PRODUCT_CUH

#include <type_traits>

#include "fused/job.cuh"
#include "nn/loss_lanes.cuh"

/* Each quad of floats is copied to the place of the lane that will use it. Pixels were staged
 * before the launch, have no tags, and are copied as they are. */
template <bool TRANSPOSED>
struct Early {
    Run units;
    const Quad *first;
    bool pixels;

    __device__ Early(const Worker &me, const Job &job)
        : units(job.early), pixels(uniform(job.variant) >= PIXEL_VARIANTS)
    {
        first = in_scratch(me.plan,
                           units.word + (job.from_inputs ? me.t * me.plan.input_words : me.copy));
        ask(me);
    }

    __device__ void ask(const Worker &me) const
    {
        if (pixels) {
            auto *to = reinterpret_cast<uint2 *>(me.shared + me.early) + me.thread();
#pragma unroll 1
            for (int i = 0; i < units.count; i++)
                start_copy<8>(to + i * TEAM,
                              reinterpret_cast<const uint2 *>(first + i * units.stride) + me.lane);
            return;
        }
        const Quad *from = first + source_of(TRANSPOSED, me.lane);
        Quad *to = own_place(me);
#pragma unroll 1
        for (int i = 0; i < units.count; i++, from += units.stride, to += 2 * TEAM) {
            start_copy<16>(to, from);
            start_copy<16>(to + WARP, from + source_of(TRANSPOSED, WARP));
        }
    }

    __device__ Quad *own_place(const Worker &me) const
    {
        return me.shared + me.early + me.warp * WNI_QUADS + me.lane;
    }

    /* The team must meet after this, before it reads them. */
    __device__ void await(Worker &me) const
    {
        auto missing = [&] {
            finish_copies();
            unsigned mismatches = 0;
            const Quad *own = own_place(me);
#pragma unroll 2
            for (int i = 0; i < (pixels ? 0 : units.count); i++, own += 2 * TEAM)
                mismatches |= me.mismatch(own[0].w) | me.mismatch(own[WARP].w);
            return me.any_stale(mismatches);
        };
        if (missing()) {
            me.get(first); /* asking for all of it through a long wait would fill the cache's
                              bandwidth */
            me.keep_asking([&] { ask(me); }, missing);
        }
    }
};

/* A warp's next few units, as two quads a lane each, and one more quad that comes with them. */
template <bool TRANSPOSED>
struct Late {
    static constexpr int AHEAD = 4;
    Quad quads[AHEAD][2], other;
    const Quad *first, *other_from; /* the latter may be null */
    unsigned stride;
    int left;

    __device__ Late(const Worker &me, const Job &job, const Quad *other_word)
        : first(me.at(job.late.word + source_of(TRANSPOSED, me.lane))), other_from(other_word),
          stride(job.late.stride), left(uniform(job.late.count))
    {
        other = tagged({}, me.tag);
        for (auto &unit : quads)
            unit[0] = unit[1] = other;
    }

    __device__ void ask(int i)
    {
        if (i < left) {
            quads[i % AHEAD][0] = load_whole(first + i * stride);
            quads[i % AHEAD][1] = load_whole(first + i * stride + source_of(TRANSPOSED, WARP));
        }
    }

    __device__ void ask()
    {
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            ask(i);
        if (other_from)
            other = load_whole(other_from);
    }

    __device__ void await(Worker &me, bool patient)
    {
        auto missing = [&] {
            unsigned mismatches = me.mismatch(other.w);
            for (auto &unit : quads)
                mismatches |= me.mismatch(unit[0].w) | me.mismatch(unit[1].w);
            return me.any_stale(mismatches);
        };
        if (missing()) {
            if (patient)
                me.get(left > 0 ? first - source_of(TRANSPOSED, me.lane) : other_from);
            me.keep_asking([&] { ask(); }, missing);
        }
    }
};

/* A float is the sum of two TF32 numbers, and three of their four products give float32's accuracy.
 * A pixel is one such number, so it needs two. */
struct Split {
    Quad high, low;
};

__device__ inline Split split(Quad q)
{
    auto round = [](float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu); };
    Quad high = {round(q.x), round(q.y), round(q.z), round(q.w)};
    return {high, {q.x - high.x, q.y - high.y, q.z - high.z, q.w - high.w}};
}

/* A byte put at the end of 2^23 is a float without a conversion, which is slow. */
__device__ inline Quad unpack(unsigned pixels)
{
    auto at = [=](unsigned byte) {
        return __uint_as_float(__byte_perm(pixels, 0x4b000000, 0x7650 + byte)) - 8388608.0f;
    };
    return {at(0), at(1), at(2), at(3)};
}

/* A unit of the result, as the tensor cores hold it: its even columns, and its odd ones. */
struct Sums {
    Quad even, odd;

    __device__ void add(Quad a, Quad b)
    {
        add_product(even, a, b.x, b.y);
        add_product(odd, a, b.z, b.w);
    }
};

/* Moves a unit's right half by one place, so that a warp's stores meet in no bank. */
__device__ inline unsigned swizzled(unsigned slot)
{
    return slot ^ (slot / WARP & 1);
}

/* Leaves each warp's partial product in shared memory, and for an update its sums of the late
 * operand's rows, which are the biases' gradients. The tensor cores round towards zero, so where
 * there are registers for it the small terms have sums of their own. */
template <wni_phase_kind KIND, int WIDE, bool PIXELS, class Operand>
__device__ inline void multiply(Worker &me, const Job &job, Operand &late)
{
    constexpr bool UPDATE = KIND == WNI_UPDATE, TURNED = UPDATE || KIND == WNI_BACKWARD;
    using Stored = std::conditional_t<PIXELS, unsigned, Quad>;
    const Stored *early = reinterpret_cast<const Stored *>(me.shared + job.read_from) +
                          source_of(PIXELS && TURNED, me.lane);
    unsigned early_stride = job.read_stride * (sizeof(Quad) / sizeof(Stored));
    unsigned to = ready(job.write_to + swizzled(place_of({me.lane / 4, me.lane % 4 * 2})));
    bool patient = uniform(job.patient);
    Sums large[WIDE] = {}, own_small[WIDE] = {}, *small = WIDE <= 2 ? own_small : large;
    float upper_sum = 0, lower_sum = 0;
    do {
        late.await(me, patient);
#pragma unroll
        for (int i = 0; i < late.AHEAD && i < late.left; i++, early += early_stride) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Quad q = transposed_if(UPDATE, tagged(late.quads[i][half], 0));
                upper_sum += q.x + q.y;
                lower_sum += q.z + q.w;
                Split a = split(q), b[WIDE];
                if (half == 1)
                    late.ask(late.AHEAD + i);
#pragma unroll
                for (int j = 0; j < WIDE; j++) {
                    Stored stored = early[j * WNI_QUADS + half * source_of(PIXELS && TURNED, WARP)];
                    if constexpr (PIXELS)
                        b[j].high = transposed_if(TURNED, unpack(stored));
                    else
                        b[j] = split(transposed_if(TURNED, tagged(stored, 0)));
                    small[j].add(a.low, b[j].high);
                }
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    large[j].add(a.high, b[j].high);
#pragma unroll
                for (int j = 0; j < WIDE && !PIXELS; j++)
                    small[j].add(a.high, b[j].low);
            }
        }
        late.first += late.AHEAD * late.stride;
    } while ((late.left -= late.AHEAD) > 0);

#pragma unroll
    for (int j = 0; j < WIDE; j++) {
        Quad even = large[j].even, odd = large[j].odd;
        if (WIDE <= 2)
            even = even + small[j].even, odd = odd + small[j].odd;
        me.shared[to + j * WNI_QUADS] = {even.x, odd.x, even.z, odd.z};
        me.shared[(to ^ 1) + j * WNI_QUADS] = {even.y, odd.y, even.w, odd.w};
    }
    if (UPDATE) {
        Quad sums = {sum_of_lanes(upper_sum, 4), 0, sum_of_lanes(lower_sum, 4), 0};
        if (me.lane % 4 == 0)
            me.shared[job.sums_to + me.lane / 4] = sums;
    }
}

/* The whole product, up to the team's barrier after it. Returns the quad at `other`. */
template <wni_phase_kind KIND, class Operand>
__device__ inline Quad multiply_tile(Worker &me, const Job &job, const Operand &early,
                                     const Quad *other)
{
    Late<KIND == WNI_UPDATE> late(me, job, other);
    bool ask_first = KIND == WNI_UPDATE;
    if (ask_first)
        late.ask();
    early.await(me);
    if (!ask_first)
        late.ask();
    int variant = uniform(job.variant);
    me.meet();
    if (KIND != WNI_BACKWARD && variant >= PIXEL_VARIANTS)
        variant == PIXEL_VARIANTS + 2   ? multiply<KIND, 4, true>(me, job, late)
        : variant == PIXEL_VARIANTS + 1 ? multiply<KIND, 2, true>(me, job, late)
                                        : multiply<KIND, 1, true>(me, job, late);
    else
        variant == 1   ? multiply<KIND, 2, false>(me, job, late)
        : variant == 0 ? multiply<KIND, 1, false>(me, job, late)
                       : multiply<KIND, 4, false>(me, job, late);
    return tagged(late.other, 0);
}

/* Adds up, in a fixed order, what the warps that shared the depth have left for a slot. */
struct Shares {
    unsigned count, stride;

    __device__ Quad sum(const Quad *first) const
    {
        auto two = [&](int i) { return first[i * stride] + first[(i + 1) * stride]; };
        return count == 8   ? (two(0) + two(2)) + (two(4) + two(6))
               : count == 4 ? two(0) + two(2)
               : count == 2 ? two(0)
                            : *first;
    }
};

#endif
