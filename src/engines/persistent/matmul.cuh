/* A warp group's matmul of one macrotile: split-K over the warps, in 3xTF32 on the tensor cores
 * (see runtime/mma.cuh). A pixel is exact in TF32, so with pixels two MMAs do the work of three. */
#ifndef WNI_PERSISTENT_MATMUL_CUH
#define WNI_PERSISTENT_MATMUL_CUH

#include <type_traits>

#include "engines/persistent/operands.cuh"

/* One tile of the result. A fragment of B spans two of the result's columns, and an MMA takes one
 * from each lane, so one MMA makes the tile's even columns and another its odd ones. */
struct TileAccumulator {
    float4 even, odd;

    __device__ void add(Fragment a, Fragment b)
    {
        mma_tf32(even, a, b.x, b.y);
        mma_tf32(odd, a, b.z, b.w);
    }
};

/* A slot's index in the partial sums. The XOR swizzle of each tile's right half keeps a warp's
 * stores free of bank conflicts. */
__device__ inline unsigned swizzle_slot(unsigned slot)
{
    return slot ^ (slot / WARP & 1);
}

/* What a lane holds of B for 8 terms along K: a fragment for each tile across. */
template <int WIDE>
struct BFragments {
    tf32_split across[WIDE];
};

/* Leaves each warp's partial sums in shared memory, added to those of any earlier chunks. For an
 * update it also leaves the sums of A's rows, which are the bias gradients. Returns the fragment
 * that it has received from `extra`.
 *
 * A SHORT variant has at most two tiles of A a warp, and gets all of its B into registers while it
 * waits for A. The other variants keep four tiles of A in flight. Their sums are long, and the
 * tensor cores truncate as they accumulate, so where registers allow, the two small terms of 3xTF32
 * get accumulators of their own.
 *
 * The operands keep their phase bits. Those change a number by at most its last bit, and in the
 * same way in every run (see wni_phase_bit). */
template <wni_op_kind KIND, int VARIANT>
__device__ __forceinline__ Fragment multiply(ThreadContext &me, const Job &job, unsigned extra)
{
    constexpr bool UPDATE = KIND == WNI_UPDATE_OP; /* only there is A read transposed */
    constexpr bool B_TRANSPOSED = UPDATE || KIND == WNI_BACKWARD_OP;
    constexpr int WIDE = 1 << VARIANT % 4;
    constexpr bool PIXELS = VARIANT & PIXEL_VARIANT, SHORT = VARIANT & SHORT_VARIANT;
    constexpr bool SMALL_APART = !SHORT && WIDE <= 2;
    constexpr int AHEAD = SHORT ? 2 : 4;
    TileReceiver<AHEAD, UPDATE, !UPDATE> a(me, me.in_buffer(job.a.offset), job.a.stride,
                                           job.a.count);
    if (!UPDATE)
        a.load_extra(me.in_buffer(extra), job.out.count);

    using Stored = std::conditional_t<PIXELS, unsigned, Fragment>;
    const Stored *b_from = reinterpret_cast<const Stored *>(me.shared + job.shared_b) +
                           swizzle_b(B_TRANSPOSED && !PIXELS, stored_index(B_TRANSPOSED, me.lane));
    unsigned b_stride = job.shared_b_stride * (sizeof(float4) / sizeof(Stored));
    auto read_b = [&](int tile, int half) {
        BFragments<WIDE> b = {};
#pragma unroll
        for (int j = 0; j < WIDE; j++) {
            Stored stored =
                b_from[tile * b_stride + j * TILE_SIZE + half * stored_index(B_TRANSPOSED, WARP)];
            if constexpr (PIXELS) {
                b.across[j].high =
                    precomputed_if(SHORT, transposed_if(B_TRANSPOSED, unpack_pixels(stored)));
            } else {
                tf32_split parts = split_tf32_truncating(transposed_if(B_TRANSPOSED, stored));
                b.across[j] = {parts.high, precomputed_if(SHORT, parts.low)};
            }
        }
        return b;
    };
    BFragments<WIDE> all_of_b[2][2];
#pragma unroll
    for (int i = 0; i < 4 && SHORT; i++)
        all_of_b[i / 2][i % 2] = read_b(a.left > 1 ? i / 2 : 0, i % 2);

    unsigned to =
        precomputed(job.partial + swizzle_slot(index_in_tile({me.lane / 4, me.lane % 4 * 2})));
    bool polls_one = warp_uniform(job.polls_one),
         has_biases = UPDATE && warp_uniform(job.has_biases);
    TileAccumulator large[WIDE] = {}, own_small[WIDE] = {},
                    *small = SMALL_APART ? own_small : large;
    bool cramped = warp_uniform(job.overlaps | job.earlier_chunks);
    float upper_sum = 0, lower_sum = 0;
    do {
        a.wait(me, polls_one);
#pragma unroll
        for (int i = 0; i < AHEAD && i < a.left; i++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Fragment f = transposed_if(UPDATE, a.fragments[2 * i + half]);
                upper_sum += f.x + f.y;
                lower_sum += f.z + f.w;
                tf32_split parts = split_tf32(f);
                if (!SHORT && half == 1)
                    a.load(AHEAD + i);
                BFragments<WIDE> b = SHORT ? all_of_b[i % 2][half] : read_b(i, half);
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    small[j].add(parts.low, b.across[j].high);
#pragma unroll
                for (int j = 0; j < WIDE && !PIXELS; j++)
                    small[j].add(parts.high, b.across[j].low);
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    large[j].add(parts.high, b.across[j].high);
            }
        }
        b_from += AHEAD * b_stride;
    } while (!SHORT && a.advance());

    Fragment results[2 * WIDE]; /* a lane's even and odd columns interleave into two fragments */
#pragma unroll
    for (int j = 0; j < WIDE; j++) {
        float4 even = large[j].even, odd = large[j].odd;
        if (SMALL_APART)
            even = even + small[j].even, odd = odd + small[j].odd;
        results[2 * j] = {even.x, odd.x, even.z, odd.z};
        results[2 * j + 1] = {even.y, odd.y, even.w, odd.w};
    }
    auto partial = [&](int i) -> Fragment & { return me.shared[(to ^ i % 2) + i / 2 * TILE_SIZE]; };
    bool earlier_chunks = KIND != WNI_HEAD_OP && job.earlier_chunks;
    if (__builtin_expect(cramped, false)) {
        me.sync_group_if(job.overlaps); /* until all warps are done with B */
        if (earlier_chunks) {
#pragma unroll
            for (int i = 0; i < 2 * WIDE; i++)
                results[i] = partial(i) + results[i];
        }
    }
#pragma unroll
    for (int i = 0; i < 2 * WIDE; i++)
        partial(i) = results[i];
    if (has_biases) {
        Fragment sums = {sum_of_lanes(upper_sum, 4), 0, sum_of_lanes(lower_sum, 4), 0};
        Fragment &row_sums = me.shared[job.row_sums + me.lane / 4];
        if (me.lane % 4 == 0)
            row_sums = earlier_chunks ? row_sums + sums : sums;
    }
    return without_phase(a.fragments[2 * AHEAD]);
}

/* Turns `variant` into a template argument, by branching on one of its bits at a time. */
template <wni_op_kind KIND, int KNOWN = 0, int BIT = SHORT_VARIANT>
__device__ __forceinline__ Fragment multiply_variant(ThreadContext &me, const Job &job,
                                                     unsigned extra, int variant)
{
    if constexpr (BIT == 0) {
        return multiply<KIND, KNOWN>(me, job, extra);
    } else {
        if constexpr (is_variant(KIND, KNOWN | BIT))
            if (variant & BIT)
                return multiply_variant<KIND, KNOWN | BIT, BIT / 2>(me, job, extra, variant);
        return multiply_variant<KIND, KNOWN, BIT / 2>(me, job, extra, variant);
    }
}

/* The whole matmul, but for the barrier that the caller needs before it reads the partial sums.
 * Returns the fragment at `extra`. It calls with_b() once B is in shared memory, before the wait
 * for A. */
template <wni_op_kind KIND, class WithB>
__device__ __forceinline__ Fragment multiply_macrotile(ThreadContext &me, const Job &job,
                                                       const Prefetcher &b, unsigned extra,
                                                       WithB with_b)
{
    int variant = warp_uniform(job.variant);
    b.wait(me);
    me.sync_group();
    with_b();
    return multiply_variant<KIND>(me, job, extra, variant);
}

/* The split-K reduction: adds up one slot's partial sums, in a fixed order. */
struct SplitK {
    unsigned count, stride;

    template <int COUNT>
    __device__ Fragment sum_of(const Fragment *first) const
    {
        if constexpr (COUNT == 1)
            return *first;
        else
            return sum_of<COUNT / 2>(first) + sum_of<COUNT / 2>(first + COUNT / 2 * stride);
    }

    __device__ Fragment sum(const Fragment *first) const
    {
        return count == 8   ? sum_of<8>(first)
               : count == 4 ? sum_of<4>(first)
               : count == 2 ? sum_of<2>(first)
                            : *first;
    }
};

#endif
