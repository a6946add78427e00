/* A team multiplies one tile, on the tensor cores and with float32's accuracy. */
#ifndef WNI_FUSED_PRODUCT_CUH
#define WNI_FUSED_PRODUCT_CUH

#include <type_traits>

#include "engines/persistent/operands.cuh"
#include "nn/loss_lanes.cuh"

/* A float is the sum of two TF32 numbers, and three of their four products give float32's accuracy.
 * A pixel is one such number, so it needs two. */
struct Split {
    Quad high, low;
};

/* The high part is rounded to the nearest, by adding and taking away a much larger number. */
__device__ inline Split split(Quad q)
{
    auto round = [](float x) { return fmaf(x, -8192, fmaf(x, 8192, x)); };
    Quad high = {round(q.x), round(q.y), round(q.z), round(q.w)};
    return {high, q - high};
}

/* Cutting it off is cheaper, and leaves the product unbiased as long as the other side rounds. */
__device__ inline Split cut(Quad q)
{
    auto top = [](float x) { return __uint_as_float(__float_as_uint(x) & ~0x1fffu); };
    Quad high = {top(q.x), top(q.y), top(q.z), top(q.w)};
    return {q, q - high}; /* the tensor cores cut q themselves */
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

/* Half a unit of the early operand, for each unit across. */
template <int WIDE>
struct Across {
    Split quads[WIDE];
};

/* Leaves each warp's partial product in shared memory, and for an update its sums of the late
 * operand's rows, which are the biases' gradients. Returns the quad at `other`.
 *
 * If a warp has at most two units (SHORT), it gets their early sides ready while it waits. Else it
 * keeps four on their way; and since the tensor cores round towards zero, the small terms then have
 * sums of their own, where there are registers for that. */
template <wni_phase_kind KIND, int VARIANT>
__device__ __forceinline__ Quad multiply(Worker &me, const Job &job, unsigned other)
{
    constexpr bool UPDATE = KIND == WNI_UPDATE, TURNED = UPDATE || KIND == WNI_BACKWARD;
    constexpr int WIDE = 1 << VARIANT % 4;
    constexpr bool PIXELS = VARIANT & PIXEL_VARIANT, SHORT = VARIANT & SHORT_VARIANT;
    constexpr bool APART = !SHORT && WIDE <= 2;
    constexpr int AHEAD = SHORT ? 2 : 4;
    Late<UPDATE, AHEAD> late(me, job, other);
    using Stored = std::conditional_t<PIXELS, unsigned, Quad>;
    const Stored *early = reinterpret_cast<const Stored *>(me.shared + job.read_from) +
                          parked(TURNED && !PIXELS, source_of(TURNED, me.lane));
    unsigned early_stride = job.read_stride * (sizeof(Quad) / sizeof(Stored));
    auto read_early = [&](int i, int half) {
        Across<WIDE> b = {};
#pragma unroll
        for (int j = 0; j < WIDE; j++) {
            Stored stored =
                early[i * early_stride + j * WNI_QUADS + half * source_of(TURNED, WARP)];
            if constexpr (PIXELS) {
                b.quads[j].high = ready_if(SHORT, transposed_if(TURNED, unpack(stored)));
            } else {
                Split parts = cut(transposed_if(TURNED, stored));
                b.quads[j] = {parts.high, ready_if(SHORT, parts.low)};
            }
        }
        return b;
    };
    Across<WIDE> in_hand[2][2];
#pragma unroll
    for (int i = 0; i < 4 && SHORT; i++)
        in_hand[i / 2][i % 2] = read_early(late.left > 1 ? i / 2 : 0, i % 2);

    unsigned to = ready(job.write_to + swizzled(place_of({me.lane / 4, me.lane % 4 * 2})));
    bool patient = uniform(job.patient), has_biases = UPDATE && uniform(job.has_biases);
    Sums large[WIDE] = {}, own_small[WIDE] = {}, *small = APART ? own_small : large;
    float upper_sum = 0, lower_sum = 0;
    do {
        late.await(me, patient);
#pragma unroll
        for (int i = 0; i < AHEAD && i < late.left; i++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Quad q = transposed_if(UPDATE, late.quads[2 * i + half]);
                upper_sum += q.x + q.y;
                lower_sum += q.z + q.w;
                Split a = split(q);
                if (!SHORT && half == 1)
                    late.ask(AHEAD + i);
                Across<WIDE> b = SHORT ? in_hand[i % 2][half] : read_early(i, half);
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    small[j].add(a.low, b.quads[j].high);
#pragma unroll
                for (int j = 0; j < WIDE && !PIXELS; j++)
                    small[j].add(a.high, b.quads[j].low);
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    large[j].add(a.high, b.quads[j].high);
            }
        }
        early += AHEAD * early_stride;
        late.first += AHEAD * late.stride;
    } while (!SHORT && (late.left -= AHEAD) > 0);

#pragma unroll
    for (int j = 0; j < WIDE; j++) {
        Quad even = large[j].even, odd = large[j].odd;
        if (APART)
            even = even + small[j].even, odd = odd + small[j].odd;
        me.shared[to + j * WNI_QUADS] = {even.x, odd.x, even.z, odd.z};
        me.shared[(to ^ 1) + j * WNI_QUADS] = {even.y, odd.y, even.w, odd.w};
    }
    if (has_biases) {
        Quad sums = {sum_of_lanes(upper_sum, 4), 0, sum_of_lanes(lower_sum, 4), 0};
        if (me.lane % 4 == 0)
            me.shared[job.sums_to + me.lane / 4] = sums;
    }
    return tagged(late.quads[2 * AHEAD], 0);
}

/* Calls the multiply() of a variant, choosing by one of its bits at a time. */
template <wni_phase_kind KIND, int KNOWN = 0, int BIT = SHORT_VARIANT>
__device__ __forceinline__ Quad multiply_variant(Worker &me, const Job &job, unsigned other,
                                                 int variant)
{
    if constexpr (BIT == 0) {
        return multiply<KIND, KNOWN>(me, job, other);
    } else {
        if constexpr (is_variant(KIND, KNOWN | BIT))
            if (variant & BIT)
                return multiply_variant<KIND, KNOWN | BIT, BIT / 2>(me, job, other, variant);
        return multiply_variant<KIND, KNOWN, BIT / 2>(me, job, other, variant);
    }
}

/* The whole product, up to the team's barrier after it. Returns the quad at `other`. Once the early
 * operand is there, look() may read it. */
template <wni_phase_kind KIND, class Look>
__device__ __forceinline__ Quad multiply_tile(Worker &me, const Job &job, const Early &early,
                                              unsigned other, Look look)
{
    int variant = uniform(job.variant);
    early.await(me);
    me.meet();
    look();
    return multiply_variant<KIND>(me, job, other, variant);
}

/* Adds up, in a fixed order, what the warps that shared the depth have left for a slot. */
struct Shares {
    unsigned count, stride;

    template <int COUNT>
    __device__ Quad sum_of(const Quad *first) const
    {
        if constexpr (COUNT == 1)
            return *first;
        else
            return sum_of<COUNT / 2>(first) + sum_of<COUNT / 2>(first + COUNT / 2 * stride);
    }

    __device__ Quad sum(const Quad *first) const
    {
        return count == 8   ? sum_of<8>(first)
               : count == 4 ? sum_of<4>(first)
               : count == 2 ? sum_of<2>(first)
                            : *first;
    }
};

#endif
