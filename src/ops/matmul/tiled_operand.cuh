/* An operand's way through shared memory in tiled.cu. A line is a row of a or a column of b. One
 * step of the operand, LINES lines of K, lies there the same way round as in global memory, so
 * asynchronous copies can bring it. A lane reads GROUP neighbouring lines at a time, at four
 * neighbouring places along k. */
#ifndef WNI_TILED_OPERAND_CUH
#define WNI_TILED_OPERAND_CUH

#include "ops/matmul/epilogue.cuh"

constexpr int THREADS = 256;

/* Starts a copy of COUNT floats, or of zeros if not `real`. Before Ampere it finishes at once. */
template <int COUNT>
__device__ inline void start_copy(float *to, const float *from, bool real)
{
#if __CUDA_ARCH__ >= 800
    unsigned address = __cvta_generic_to_shared(to), bytes = real ? 4 * COUNT : 0;
    if (COUNT == 4)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                     "r"(bytes));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                     "r"(bytes));
#else
    if (COUNT == 4)
        *reinterpret_cast<float4 *>(to) = load_float4(from, real, true);
    else
        *to = real ? *from : 0;
#endif
}

template <int LINES, int K, int GROUP, bool K_MAJOR>
struct operand {
    static constexpr int HEIGHT = K_MAJOR ? LINES : K, WIDTH = K_MAJOR ? K : LINES;
    static constexpr int ROWS_A_ROUND = THREADS / (WIDTH / 4), FLOATS = LINES * K;

    const float *from;
    int64_t pitch;
    int x, y, lines; /* this thread copies the float4 at (y, x), and one in each round below it */
    bool aligned, ones;

    __device__ operand(const wni_gemm_operand &source, int64_t count, int64_t line, int64_t k)
        : pitch(source.pitch), x(threadIdx.x % (WIDTH / 4) * 4), y(threadIdx.x / (WIDTH / 4)),
          lines(at_most_a_tile(count - line)), aligned(rows_are_aligned(pitch, source.data)),
          ones(!K_MAJOR && !source.data)
    {
        from = source.data + ((K_MAJOR ? line : k) + y) * pitch + (K_MAJOR ? k : line) + x;
    }

    /* Where an element is stored. The swizzle permutes the float4 of each 32 floats by their row,
     * which sends those that a warp reads together to different banks. */
    static __device__ unsigned swizzled(unsigned row, unsigned column)
    {
        unsigned group = row / (K_MAJOR ? GROUP : 4);
        return (row * WIDTH + column) ^
               (K_MAJOR ? group % 2 * 16 + group / 2 % 4 * 4 : group % 4 * 8);
    }

    /* Adds two swizzled offsets, so that a constant one becomes part of the instruction. */
    static __device__ unsigned beyond(unsigned first, unsigned constant)
    {
        return (first ^ constant % 32) + constant / 32 * 32;
    }

    /* `depth` is what is left of k. */
    __device__ void start(float *stage, int depth)
    {
        int width = (K_MAJOR ? depth : lines) - x, height = (K_MAJOR ? lines : depth) - y;
        const float *next = from;
        from += K_MAJOR ? K : K * pitch;
        if (aligned && !ones) {
#pragma unroll
            for (int down = 0; down < HEIGHT; down += ROWS_A_ROUND, next += ROWS_A_ROUND * pitch)
                start_copy<4>(stage + beyond(swizzled(y, x), swizzled(down, 0)), next,
                              down < height && width > 0);
            return;
        }
#pragma unroll 1
        for (int down = 0; down < HEIGHT; down += ROWS_A_ROUND, next += ROWS_A_ROUND * pitch) {
            float *to = stage + swizzled(y + down, x);
            if (ones)
                store_float4(to, 4, true, {1, 1, 1, 1});
            else
                for (int i = 0; i < 4; i++)
                    start_copy<1>(to + i, next + i, down < height && i < width);
        }
    }

    /* Rounds the values that this thread has copied. */
    __device__ void round_to_bf16(float *stage) const
    {
#pragma unroll 1
        for (int row = y; row < HEIGHT; row += ROWS_A_ROUND) {
            float *at = stage + swizzled(row, x);
            store_float4(at, 4, true, map4(load_float4(at, 4, true), wni_round_to_bf16));
        }
    }

    /* Reads values[line][k]. `more_k` is a constant that shares no bit with `k`. */
    static __device__ void fetch(const float *stage, int group, int k, int more_k,
                                 float (&values)[GROUP][4])
    {
        constexpr int RUN = K_MAJOR ? 4 : GROUP;
        using run = vec<float, RUN>;
        unsigned first = K_MAJOR ? swizzled(group * GROUP, k) : swizzled(k, group * GROUP);
#pragma unroll
        for (int i = 0; i < 4 * GROUP / RUN; i++) {
            run read = *reinterpret_cast<const run *>(
                stage + beyond(first, K_MAJOR ? swizzled(i, more_k) : swizzled(more_k + i, 0)));
#pragma unroll
            for (int j = 0; j < RUN; j++)
                (K_MAJOR ? values[i][j] : values[j][i]) = read.at[j];
        }
    }
};

#endif
