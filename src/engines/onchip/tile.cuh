/* A warp multiplies a 16 x 16 tile of matrices in shared memory, at float32 accuracy: by 3xTF32 on
 * the tensor cores, or where there are none by FFMA.
 *
 * Training needs each matrix both as it is and transposed. So a matrix m is stored as a row-major
 * array of 2 x 2 squares, each a float4:
 *
 *     {m[r][c], m[r + 1][c], m[r][c + 1], m[r + 1][c + 1]}
 *
 * Either way round, one load of a square is then a lane's whole part of an MMA's operand. All
 * indices and strides here count squares. If the strides are odd, no access has a bank conflict. */
#ifndef WNI_ONCHIP_TILE_CUH
#define WNI_ONCHIP_TILE_CUH

#include "runtime/mma.cuh"
#include "runtime/ptx.cuh"

/* The same value, but one that the compiler has to keep in a register, and cannot work out afresh.
 * All lanes must call it. */
template <class T>
__device__ inline T kept(T value)
{
    return __shfl_sync(ALL_LANES, value, threadIdx.x);
}

/* The same address, which the compiler has to have at this point. */
template <class T>
__device__ inline T *worked_out(T *shared)
{
    unsigned address = __cvta_generic_to_shared(shared);
    asm volatile("" : "+r"(address));
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

struct thread_place {
    const int warp = warp_uniform(threadIdx.x / WARP), lane = kept(threadIdx.x % WARP);

    /* Of a tile's 8 x 8 squares, a lane gets two: (row, column) and (row, column + 4). The rows are
     * dealt out as 0 4 1 5 2 6 3 7, which spreads each eight lanes over all banks. */
    const int row = kept(lane / 8 + (lane & 4)), column = kept(lane % 4);

    /* Given the constant, the compiler would save the masking and spend more on moves instead. */
    const unsigned tf32_bits = TF32_BITS | blockIdx.y;
};

/* ---- Squares ---- */

__device__ inline float4 transposed(float4 x)
{
    return {x.x, x.z, x.y, x.w};
}

/* c + a b */
__device__ inline float4 multiply_add(float4 a, float4 b, float4 c)
{
    return {fmaf(a.z, b.y, fmaf(a.x, b.x, c.x)), fmaf(a.w, b.y, fmaf(a.y, b.x, c.y)),
            fmaf(a.z, b.w, fmaf(a.x, b.z, c.z)), fmaf(a.w, b.w, fmaf(a.y, b.z, c.w))};
}

/* Adds up the squares of four lanes, whose numbers differ in two bits. Each lane gets one element
 * of the sum: those bits are its row and its column. */
__device__ inline float reduce_scatter(float4 x, int lane, int row_bit, int column_bit)
{
    auto exchange = [=](int bit, float first, float second) {
        bool upper = lane & bit;
        return (upper ? second : first) + __shfl_xor_sync(ALL_LANES, upper ? first : second, bit);
    };
    return exchange(column_bit, exchange(row_bit, x.x, x.y), exchange(row_bit, x.z, x.w));
}

/* One row of such a matrix, to be indexed by column. */
struct matrix_row {
    float *first;

    __device__ matrix_row(float4 *matrix, int stride, unsigned row)
        : first(&matrix[row / 2 * stride].x + row % 2)
    {
    }

    __device__ float &operator[](int column) const
    {
        return first[2 * column];
    }
};

/* ---- Tiles ---- */

struct tile {
    float4 squares[2];
    float2 row_sums; /* of a, or a share of them; see row_sum */
};

/* An operand, seen as lines that run along k: the rows of a, or the columns of b. It is K_MAJOR if
 * those lines are the rows of the matrix as stored. */
template <bool K_MAJOR>
struct operand {
    const float4 *at;
    int stride;

    __device__ void move(int lines, int k)
    {
        at += K_MAJOR ? lines * stride + k : k * stride + lines;
    }

    /* With the lines as its rows. */
    __device__ float4 square(int lines = 0) const
    {
        return K_MAJOR ? at[lines * stride] : transposed(at[lines]);
    }
};

using k_major = operand<true>;
using line_major = operand<false>;

/* 3xTF32's cheapest split. With both operands truncated, a product is short by 3e-7 on average. */
__device__ inline tf32_split split_and_mask(float4 x, unsigned bits)
{
    float4 high = map4(x, [=](float v) { return __uint_as_float(__float_as_uint(v) & bits); });
    return {high, x - high};
}

/* A lane's share of b for a step of four squares along k: one square, split. By FFMA, where it is.
 */
template <class B>
__device__ __forceinline__ auto next_step(B &b, thread_place me)
{
    const B now = b;
    b.move(0, 4);
    if constexpr (COMPILED_WITH_MMA)
        return split_and_mask(now.square(), me.tf32_bits);
    else
        return now;
}

/* A tile's sums while they grow. */
struct tile_sums {
    /* The tensor cores take it as two halves of 16 x 8: its even columns, and its odd ones. */
    float4 even = {}, odd = {}, even_low = {}, odd_low = {};
    tile t = {{}, {-0.f, -0.f}}; /* adding to -0 costs no instruction */

    template <class A>
    __device__ __forceinline__ float4 load(A a)
    {
        const float4 square = a.square();
        t.row_sums.x += square.x + square.z;
        t.row_sums.y += square.y + square.w;
        return square;
    }

    /* Both of these add the terms of a step. */
    template <class A>
    __device__ __forceinline__ void add(A a, const tf32_split &y, thread_place me)
    {
        const tf32_split x = split_and_mask(transposed(load(a)), me.tf32_bits);
        mma_tf32(even_low, x.low, y.high.x, y.high.z);
        mma_tf32(odd_low, x.low, y.high.y, y.high.w);
        mma_tf32(even, x.high, y.high.x, y.high.z);
        mma_tf32(odd, x.high, y.high.y, y.high.w);
        mma_tf32(even_low, x.high, y.low.x, y.low.z);
        mma_tf32(odd_low, x.high, y.low.y, y.low.w);
    }

    template <class A, bool K_MAJOR>
    __device__ __forceinline__ void add(A a, operand<K_MAJOR> b, thread_place)
    {
#pragma unroll
        for (int k = 0; k < 4; k++, a.move(0, 1), b.move(0, 1)) {
            const float4 square = load(a);
            t.squares[0] = multiply_add(square, transposed(b.square(0)), t.squares[0]);
            t.squares[1] = multiply_add(square, transposed(b.square(4)), t.squares[1]);
        }
    }

    __device__ __forceinline__ tile total() const
    {
        const float4 x = even + even_low, y = odd + odd_low;
        return COMPILED_WITH_MMA ? tile{{{x.x, x.z, y.x, y.z}, {x.y, x.w, y.y, y.w}}, t.row_sums}
                                 : t;
    }
};

/* Moves operands from a tile's start to a lane's first squares. On the tensor cores, four lanes
 * share the depth, and each has one pair of b's lines. */
template <class A, class B>
__device__ __forceinline__ void move_to_lane(A &a, B &b, thread_place me)
{
    a.move(me.row, COMPILED_WITH_MMA ? me.column : 0);
    b.move(COMPILED_WITH_MMA ? me.row : me.column, COMPILED_WITH_MMA ? me.column : 0);
    a.at = worked_out(a.at), b.at = worked_out(b.at);
}

/* TILES tiles, one below the other, which share the loading and splitting of b. DEPTH counts
 * squares. It is 0 for any multiple of 8, which takes a loop. */
template <int TILES_, int DEPTH_>
struct tile_shape {
    static constexpr int TILES = TILES_, DEPTH = DEPTH_;
};

/* Calls use(i, tile) for each tile of a x b. Before it reads a it calls wait(), as late as it can.
 */
template <class Shape, class A, class B, class Wait, class Use>
__device__ __forceinline__ void multiply(A a, B b, int depth, thread_place me, Wait wait, Use use)
{
    constexpr int TILES = Shape::TILES;
    tile_sums sums[TILES];
    auto add = [&](const auto &step_of_b) {
#pragma unroll
        for (int i = 0; i < TILES; i++, a.move(8, 0))
            sums[i].add(a, step_of_b, me);
        a.move(-8 * TILES, 4);
    };
    /* A branch waits for the tensor cores to drain, so loops are unrolled. */
    auto add_squares = [&](int count) {
        depth -= count;
#pragma unroll
        for (int k = 0; k < count; k += 4)
            add(next_step(b, me));
    };
    if constexpr (Shape::DEPTH > 0) {
        decltype(next_step(b, me)) steps[Shape::DEPTH / 4];
#pragma unroll
        for (auto &step : steps)
            step = next_step(b, me);
        wait();
#pragma unroll
        for (const auto &step : steps)
            add(step);
    } else {
        wait();
        if (TILES == 1 && depth & 8)
            add_squares(8);
#pragma unroll 1
        do
            add_squares(16 / TILES);
        while (depth > 0);
    }
#pragma unroll
    for (int i = 0; i < TILES; i++)
        use(i, sums[i].total());
}

/* The sum along k of the lane's first row of a in even lanes, and of its second in odd ones. */
__device__ inline float row_sum(const tile &t, thread_place me)
{
    bool second = me.lane & 1;
    float own = second ? t.row_sums.y : t.row_sums.x;
    if constexpr (COMPILED_WITH_MMA) {
        own += __shfl_xor_sync(ALL_LANES, second ? t.row_sums.x : t.row_sums.y, 1);
        own += __shfl_xor_sync(ALL_LANES, own, 2);
    }
    return own;
}

#endif
