/* An operand's way through shared memory in the tiled product. A step of it, LINES lines of K, lies
 * there the same way round as in global memory, so asynchronous copies can bring it. A lane reads
 * GROUP neighbouring lines at a time, at four places along k. */
#ifndef WNI_OPERAND_CUH
#define WNI_OPERAND_CUH

#include "ops/matmul/quad.cuh"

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
        *reinterpret_cast<float4 *>(to) = load_quad(from, real, true);
    else
        *to = real ? *from : 0;
#endif
}

template <int LINES, int K, int GROUP, bool IN_ROWS>
struct operand {
    static constexpr int HEIGHT = IN_ROWS ? LINES : K, WIDTH = IN_ROWS ? K : LINES;
    static constexpr int ROWS_A_ROUND = THREADS / (WIDTH / 4), FLOATS = LINES * K;

    const float *from;
    int64_t pitch;
    int x, y, lines; /* this thread copies the quad at (y, x), and one in each round below it */
    bool aligned, ones;

    __device__ operand(const wni_lines &source, int64_t count, int64_t line, int64_t k)
        : pitch(source.pitch), x(threadIdx.x % (WIDTH / 4) * 4), y(threadIdx.x / (WIDTH / 4)),
          lines(at_most_a_tile(count - line)), aligned(is_aligned(pitch, source.data)),
          ones(!IN_ROWS && !source.data)
    {
        from = source.data + ((IN_ROWS ? line : k) + y) * pitch + (IN_ROWS ? k : line) + x;
    }

    /* The quads of each 32 floats are permuted by their row, which sends those that a warp reads
     * together to different banks. */
    static __device__ unsigned place(unsigned row, unsigned column)
    {
        unsigned group = row / (IN_ROWS ? GROUP : 4);
        return (row * WIDTH + column) ^
               (IN_ROWS ? group % 2 * 16 + group / 2 % 4 * 4 : group % 4 * 8);
    }

    /* The sum of two places, written so that a constant one becomes an instruction's offset. */
    static __device__ unsigned beyond(unsigned first, unsigned constant)
    {
        return (first ^ constant % 32) + constant / 32 * 32;
    }

    /* `depth` is what is left of k. */
    __device__ void start(float *step, int depth)
    {
        int width = (IN_ROWS ? depth : lines) - x, height = (IN_ROWS ? lines : depth) - y;
        const float *next = from;
        from += IN_ROWS ? K : K * pitch;
        if (aligned && !ones) {
#pragma unroll
            for (int down = 0; down < HEIGHT; down += ROWS_A_ROUND, next += ROWS_A_ROUND * pitch)
                start_copy<4>(step + beyond(place(y, x), place(down, 0)), next,
                              down < height && width > 0);
            return;
        }
#pragma unroll 1
        for (int down = 0; down < HEIGHT; down += ROWS_A_ROUND, next += ROWS_A_ROUND * pitch) {
            float *to = step + place(y + down, x);
            if (ones)
                store_quad(to, 4, true, {1, 1, 1, 1});
            else
                for (int i = 0; i < 4; i++)
                    start_copy<1>(to + i, next + i, down < height && i < width);
        }
    }

    /* Rounds the quads that this thread has copied. */
    __device__ void round_to_bf16(float *step) const
    {
#pragma unroll 1
        for (int row = y; row < HEIGHT; row += ROWS_A_ROUND) {
            float *at = step + place(row, x);
            store_quad(at, 4, true, each(load_quad(at, 4, true), wni_round_to_bf16));
        }
    }

    /* Reads values[line][k]. `more_k` is a constant that shares no bit with `k`. */
    static __device__ void fetch(const float *step, int group, int k, int more_k,
                                 float (&values)[GROUP][4])
    {
        constexpr int RUN = IN_ROWS ? 4 : GROUP;
        struct alignas(4 * RUN) run {
            float at[RUN];
        };
        unsigned first = IN_ROWS ? place(group * GROUP, k) : place(k, group * GROUP);
#pragma unroll
        for (int i = 0; i < 4 * GROUP / RUN; i++) {
            run read = *reinterpret_cast<const run *>(
                step + beyond(first, IN_ROWS ? place(i, more_k) : place(more_k + i, 0)));
#pragma unroll
            for (int j = 0; j < RUN; j++)
                (IN_ROWS ? values[i][j] : values[j][i]) = read.at[j];
        }
    }
};

#endif
