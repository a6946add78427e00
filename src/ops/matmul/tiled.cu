/* The float32 product for any GPU, and for small products on all of them.
 *
 * A block of 256 threads computes an M x N tile of c, walking along k in steps of K. Asynchronous
 * copies keep several steps of a and b on their way into shared memory, where they lie the same way
 * round as in global memory. A thread keeps ROWS x 4 sums. A small tile needs fewer than 256
 * threads, so teams each take a part of every step, and their sums are added in a fixed order. */
#include <cuda_pipeline_primitives.h>

#include "ops/matmul/quad.cuh"

constexpr int THREADS = 256, SHARED_FLOATS = 16 * 1024;

/* Starts a copy of COUNT floats, or of zeros if not `real`. Before Ampere it finishes at once. */
template <int COUNT>
static __device__ void start_copy(float *to, const float *from, bool real)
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

/* One operand's part of a step: LINES lines of K, stored as HEIGHT rows of WIDTH. */
template <int LINES, int K, bool IN_ROWS>
struct operand {
    static constexpr int HEIGHT = IN_ROWS ? LINES : K, WIDTH = IN_ROWS ? K : LINES;
    static constexpr int PITCH = IN_ROWS ? K + 4 : LINES, FLOATS = HEIGHT * PITCH;
    static constexpr int ROWS_A_ROUND = THREADS / (WIDTH / 4);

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

    /* Threads multiply four neighbouring lines each. Dealing the lines out into four piles puts
     * those that a warp reads together into neighbouring rows, which the padding spreads over the
     * banks. */
    static __device__ int place(unsigned row)
    {
        return (IN_ROWS ? row % 4 * (LINES / 4) + row / 4 : row) * PITCH;
    }

    template <class Function>
    __device__ void for_own_quads(float *step, Function f) const
    {
#pragma unroll
        for (int down = 0; down < HEIGHT; down += ROWS_A_ROUND)
            if (ROWS_A_ROUND <= HEIGHT || y < HEIGHT)
                f(step + place(y) + place(down) + x, down);
    }

    /* `depth` is what is left of k. */
    __device__ void start(float *step, int depth)
    {
        int width = (IN_ROWS ? depth : lines) - x, height = (IN_ROWS ? lines : depth) - y;
        if (ones)
            for_own_quads(step, [](float *to, int) { store_quad(to, 4, true, {1, 1, 1, 1}); });
        else if (aligned)
            for_own_quads(step, [&](float *to, int down) {
                start_copy<4>(to, from + down * pitch, down < height && width > 0);
            });
        else
            for_own_quads(step, [&](float *to, int down) {
                for (int i = 0; i < 4; i++)
                    start_copy<1>(to + i, from + down * pitch + i, down < height && i < width);
            });
        from += IN_ROWS ? K : K * pitch;
    }

    __device__ void round_to_bf16(float *step) const
    {
        for_own_quads(step, [](float *at, int) {
            store_quad(at, 4, true, each(load_quad(at, 4, true), wni_round_to_bf16));
        });
    }

    /* Reads four lines from 4 * `quad` on, at four places from `k` on. */
    static __device__ void fetch(const float *step, int quad, int k, float (&values)[4][4])
    {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int at = IN_ROWS ? (i * (LINES / 4) + quad) * PITCH + k : (k + i) * PITCH + 4 * quad;
            float4 read = load_quad(step + at, 4, true);
            const float four[] = {read.x, read.y, read.z, read.w};
            for (int j = 0; j < 4; j++)
                (IN_ROWS ? values[i][j] : values[j][i]) = four[j];
        }
    }
};

template <int M, int N, int K, int ROWS>
struct tile {
    static constexpr int DOWN = M / ROWS, ACROSS = N / 4, TEAMS = THREADS / (DOWN * ACROSS);
    static constexpr int SHARE = K / TEAMS, QUADS = M * N / 4;
    static_assert(SHARE % 4 == 0);

    const wni_product &p;
    int slice, team, x, y;
    int64_t row, column;
    float sums[ROWS][4] = {};

    /* Four neighbouring lanes form a square, so pairs of them read the same quad of a or b, and
     * shared memory serves the warp in half the time. */
    __device__ tile(const wni_product &product, unsigned block) : p(product)
    {
        unsigned tiles_across = (p.n + N - 1) / unsigned{N},
                 tiles_down = (p.m + M - 1) / unsigned{M};
        slice = block / tiles_across / tiles_down;
        row = int64_t(block / tiles_across % tiles_down) * M;
        column = int64_t(block % tiles_across) * N;
        unsigned member = threadIdx.x % (DOWN * ACROSS);
        team = threadIdx.x / (DOWN * ACROSS);
        x = DOWN == 1 ? member : member % 2 + member / 4 % (ACROSS / 2) * 2;
        y = DOWN == 1 ? 0 : member / 2 % 2 + member / (2 * ACROSS) * 2;
    }

    template <class A, class B>
    __device__ __forceinline__ void multiply_step(const float *step)
    {
#pragma unroll
        for (int k = 0; k < SHARE; k += 4) {
            float a[4][4], b[4][4];
            B::fetch(step + A::FLOATS, x, team * SHARE + k, b);
#pragma unroll
            for (int top = 0; top < ROWS; top += 4) {
                A::fetch(step, top / 4 * DOWN + y, team * SHARE + k, a);
#pragma unroll
                for (int n = 0; n < 64; n++)
                    sums[top + n / 4 % 4][n % 4] += a[n / 4 % 4][n / 16] * b[n % 4][n / 16];
            }
        }
    }

    template <bool A_ROWS, bool B_ROWS>
    __device__ __forceinline__ void multiply(float *shared)
    {
        using A = operand<M, K, A_ROWS>;
        using B = operand<N, K, B_ROWS>;
        constexpr int STEP_FLOATS = A::FLOATS + B::FLOATS, FITTING = SHARED_FLOATS / STEP_FLOATS;
        constexpr int AHEAD = FITTING < 4 ? FITTING - 1 : 3;
        int64_t first = slice * p.slice_length, left = wni_min(p.slice_length, p.k - first);
        A a(p.a, p.m, row, first);
        B b(p.b, p.n, column, first);
        bool bf16 = p.bf16;
        await_earlier_kernels();
        admit_next_kernel();

        /* The steps lie in a ring, and the one to fill is just behind the one to multiply. */
        float *to_fill = shared;
#pragma unroll 1
        for (int warming = AHEAD; left > -AHEAD * K; left -= K, warming -= warming > 0) {
            float *step = to_fill == shared + AHEAD * STEP_FLOATS ? shared : to_fill + STEP_FLOATS;
            if (!warming) {
                __pipeline_wait_prior(AHEAD - 1);
                if (bf16)
                    a.round_to_bf16(step), b.round_to_bf16(step + A::FLOATS);
                __syncthreads();
            }
            if (left > 0) {
                a.start(to_fill, at_most_a_tile(left));
                b.start(to_fill + A::FLOATS, at_most_a_tile(left));
            }
            __pipeline_commit();
            if (!warming)
                multiply_step<A, B>(step);
            to_fill = step;
        }
    }

    /* The teams' sums meet in shared memory, and leave along rows. */
    __device__ __forceinline__ void write(float4 *meeting)
    {
        constexpr int ROUNDS = (QUADS + THREADS - 1) / THREADS;
        constexpr int TEAM_QUADS = QUADS + (ACROSS < 8 ? 4 : 0); /* padded against bank conflicts */
        const tile_writer writer(p, epilogue_of(p, slice), row + threadIdx.x / ACROSS,
                                 column + threadIdx.x % ACROSS * 4);
        float4 addends[ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS && threadIdx.x < QUADS; round++)
            addends[round] = writer.addend(round * (THREADS / ACROSS), 0);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            meeting[team * TEAM_QUADS + (i / 4 * 4 * DOWN + 4 * y + i % 4) * ACROSS + x] = {
                sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
        __syncthreads();
#pragma unroll
        for (int round = 0; round < ROUNDS && threadIdx.x < QUADS; round++) {
            const float4 *parts = meeting + threadIdx.x + round * THREADS;
            float4 sum = parts[0];
#pragma unroll
            for (int other = 1; other < TEAMS; other++)
                sum = sum + parts[other * TEAM_QUADS];
            writer.write(round * (THREADS / ACROSS), 0, sum + addends[round]);
        }
    }

    __device__ __forceinline__ void run(float4 *shared)
    {
        float *ring = &shared->x;
        if (p.a.in_rows)
            p.b.in_rows ? multiply<true, true>(ring) : multiply<true, false>(ring);
        else
            p.b.in_rows ? multiply<false, true>(ring) : multiply<false, false>(ring);
        write(shared);
    }
};

/* The products of a launch take its blocks one after the other. */
struct group {
    wni_product items[WNI_MAX_PRODUCTS];
    unsigned starts[WNI_MAX_PRODUCTS];

    __device__ int own() const
    {
        return (blockIdx.x >= starts[1]) + (blockIdx.x >= starts[2]);
    }
};

template <class Count>
static void launch_group(void (*kernel)(group), size_t shared_bytes, const void *arguments,
                         const wni_machine *machine, Count blocks_of)
{
    const wni_products &products = *static_cast<const wni_products *>(arguments);
    group all = {};
    unsigned blocks = 0;
    for (int i = 0; i < WNI_MAX_PRODUCTS; i++) {
        all.items[i] = products.items[i];
        all.starts[i] = blocks;
        blocks += i < products.count ? blocks_of(products.items[i]) : 0;
    }
    launch_early(kernel, blocks, THREADS, shared_bytes, all, machine);
}

static __global__ void __launch_bounds__(THREADS, 2) tiled(const __grid_constant__ group all)
{
    extern __shared__ float4 shared[];
    const wni_product &p = all.items[all.own()];
    unsigned block = blockIdx.x - all.starts[all.own()];
    switch (p.tile) {
#define X(m, n, k, rows)                                                                           \
    case WNI_TILE_NAME(m, n): return tile<m, n, k, rows>(p, block).run(shared);
        WNI_TILES(X)
#undef X
    }
}

WNI_LAUNCHER(wni_tiled_cuda)
{
    constexpr int BYTES = SHARED_FLOATS * sizeof(float);
    cudaFuncSetAttribute(tiled, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    launch_group(tiled, BYTES, arguments, machine, [](const wni_product &p) {
#define X(m, n, k, rows) {m, n},
        const int2 tiles[] = {WNI_TILES(X)}, size = tiles[p.tile];
#undef X
        return wni_ceil_div(p.m, size.x) * wni_ceil_div(p.n, size.y) * p.slices;
    });
}

/* One thread a quad of c: it adds the slices in order, and applies the epilogue. */
static __global__ void join_slices(const __grid_constant__ group all)
{
    const wni_product &p = all.items[all.own()];
    unsigned quad = (blockIdx.x - all.starts[all.own()]) * THREADS + threadIdx.x;
    unsigned quads_across = wni_ceil_div(p.n, 4);
    int64_t row = quad / quads_across, column = quad % quads_across * 4;
    await_earlier_kernels();
    if (row >= p.m)
        return;
    const tile_writer writer(p, p.out, row, column);
    const float *from = p.partials + row * p.n + column;
    float4 addend = writer.addend(0, 0), sum = {};
    for (int first = 0; first < p.slices; first += 8) {
        float4 parts[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            parts[i] = load_quad(from + (first + i) * p.m * p.n,
                                 first + i < p.slices ? writer.columns : 0, p.n % 4 == 0);
        for (float4 part : parts)
            sum = sum + part;
    }
    writer.write(0, 0, sum + addend);
}

WNI_LAUNCHER(wni_join_slices_cuda)
{
    launch_group(join_slices, 0, arguments, machine, [](const wni_product &p) {
        return p.slices > 1 ? wni_ceil_div(p.m * wni_ceil_div(p.n, 4), THREADS) : 0;
    });
}
