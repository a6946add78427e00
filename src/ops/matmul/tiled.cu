/* The float32 product for any GPU, and for small products on all of them.
 *
 * A block of 256 threads computes an M x N tile of c, walking along k in steps of K. While it
 * multiplies one step's tiles of a and b out of shared memory, the next ones are on their way into
 * registers. A thread keeps TM x TN sums. A small tile needs fewer than 256 threads, so several
 * teams each take a part of every step, and their sums are added in a fixed order at the end. */
#include "ops/matmul/quad.cuh"

constexpr int THREADS = 256, SHARED_FLOATS = 12 * 1024;

/* threadIdx.x, read afresh. Otherwise the compiler would keep the addresses of every way of loading
 * in registers through the main loop, and spill the sums. */
static __device__ unsigned thread_now()
{
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

/* Carries LINES x K elements of an operand from global to shared memory, where they lie as
 * [K][LINES] whichever way the operand is stored. */
template <int LINES, int K>
struct carrier {
    static constexpr int QUADS = LINES * K / 4, ROUNDS = (QUADS + THREADS - 1) / THREADS;
    static constexpr int RUN = K < 32 ? K / 4 : 8; /* neighbouring threads on one line */

    const float *from;
    int64_t pitch;
    int lines;
    bool in_rows, aligned, ones;
    float4 held[ROUNDS];

    /* A row of the operand goes into a column here. Permuting the quads of each 32 floats by k
     * spreads those stores over all the banks. */
    static __device__ int place(int k, int line)
    {
        return (k * LINES + line) ^ (LINES < 16 ? 0 : k / 4 % RUN * (32 / RUN));
    }

    /* The sum of two places, written so that a constant one becomes an instruction's offset. */
    static __device__ int beyond(int first, int constant)
    {
        return (first ^ constant % 32) + constant / 32 * 32;
    }

    /* Where a quad starts: x along the stored rows, y down them. */
    template <bool IN_ROWS>
    static __device__ int2 start(unsigned quad)
    {
        if (IN_ROWS)
            return {int(quad % RUN + quad / (RUN * LINES) * RUN) * 4, int(quad / RUN % LINES)};
        return {int(quad % (LINES / 4)) * 4, int(quad / (LINES / 4))};
    }

    __device__ carrier(const wni_lines &operand, int64_t count, int64_t line, int64_t k)
        : pitch(operand.pitch), lines(at_most_a_tile(count - line)), in_rows(operand.in_rows),
          aligned(is_aligned(pitch, operand.data)), ones(!operand.data)
    {
        int2 own = in_rows ? start<true>(threadIdx.x) : start<false>(threadIdx.x);
        from = operand.data + ((in_rows ? line : k) + own.y) * pitch + (in_rows ? k : line) + own.x;
    }

    template <bool IN_ROWS, bool ALIGNED>
    __device__ void load_as(int depth)
    {
        int2 own = start<IN_ROWS>(thread_now());
        asm volatile("" : "+l"(pitch));
        int width = (IN_ROWS ? depth : lines) - own.x, height = (IN_ROWS ? lines : depth) - own.y;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            int2 at = start<IN_ROWS>(round * THREADS);
            held[round] =
                load_quad(from + at.y * pitch + at.x, at.y < height ? width - at.x : 0, ALIGNED);
        }
        from += IN_ROWS ? K : K * pitch;
    }

    /* `depth` is what is left of k. */
    __device__ void load(int depth)
    {
        if (QUADS < THREADS && threadIdx.x >= QUADS)
            return;
        if (ones)
            for (float4 &quad : held)
                quad = {1, 1, 1, 1};
        else if (in_rows)
            aligned ? load_as<true, true>(depth) : load_as<true, false>(depth);
        else
            aligned ? load_as<false, true>(depth) : load_as<false, false>(depth);
    }

    __device__ void store(float *tile, bool bf16)
    {
        if (QUADS < THREADS && threadIdx.x >= QUADS)
            return;
        unsigned thread = thread_now();
        if (bf16)
            for (float4 &quad : held)
                quad = each(quad, wni_round_to_bf16);
        if (in_rows) {
#pragma unroll
            for (int round = 0; round < ROUNDS; round++) {
                int2 own = start<true>(thread), at = start<true>(round * THREADS);
                const float values[] = {held[round].x, held[round].y, held[round].z, held[round].w};
                for (int i = 0; i < 4; i++)
                    tile[beyond(place(own.x, own.y), place(at.x + i, at.y))] = values[i];
            }
        } else {
#pragma unroll
            for (int round = 0; round < ROUNDS; round++) {
                int2 own = start<false>(thread), at = start<false>(round * THREADS);
                *reinterpret_cast<float4 *>(tile + beyond(place(own.y, own.x), place(at.y, at.x))) =
                    held[round];
            }
        }
    }

    /* A thread's COUNT lines at one k: quads that are spread evenly over the tile. */
    template <int COUNT>
    static __device__ void fetch(const float *tile, int k, int more_k, int quad,
                                 float (&values)[COUNT])
    {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            int at = beyond(place(k, 4 * quad), place(more_k, i * LINES / COUNT));
            float4 x = *reinterpret_cast<const float4 *>(tile + at);
            values[i] = x.x, values[i + 1] = x.y, values[i + 2] = x.z, values[i + 3] = x.w;
        }
    }
};

template <int M, int N, int K, int TM, int TN>
static __device__ void multiply_tile(const wni_product &p, unsigned block, float *shared)
{
    constexpr int DOWN = M / TM, ACROSS = N / TN, TEAMS = THREADS / (DOWN * ACROSS);
    constexpr int SHARE = K / TEAMS, STEP_FLOATS = (M + N) * K;
    static_assert(2 * STEP_FLOATS <= SHARED_FLOATS && SHARE % 4 == 0);

    unsigned tiles_across = wni_ceil_div(p.n, N), tiles_down = wni_ceil_div(p.m, M);
    int slice = block / tiles_across / tiles_down;
    int64_t row = int64_t(block / tiles_across % tiles_down) * M;
    int64_t column = int64_t(block % tiles_across) * N, first = slice * p.slice_length;
    int64_t left = wni_min(p.slice_length, p.k - first);
    carrier<M, K> a(p.a, p.m, row, first);
    carrier<N, K> b(p.b, p.n, column, first);

    /* Four neighbouring lanes form a square, so pairs of them read the same quad of a or b, and
     * shared memory serves the warp in half the time. */
    unsigned team = threadIdx.x / (DOWN * ACROSS), member = threadIdx.x % (DOWN * ACROSS);
    int x = DOWN == 1 ? member : member % 2 + member / 4 % (ACROSS / 2) * 2;
    int y = DOWN == 1 ? 0 : member / 2 % 2 + member / (2 * ACROSS) * 2;

    float sums[TM][TN] = {};
    await_earlier_kernels();
    a.load(at_most_a_tile(left));
    b.load(at_most_a_tile(left));
    for (int side = 0; left > 0; side ^= 1) {
        float *a_tile = shared + side * STEP_FLOATS, *b_tile = a_tile + M * K;
        a.store(a_tile, p.bf16);
        b.store(b_tile, p.bf16);
        if ((left -= K) > 0) {
            a.load(at_most_a_tile(left));
            b.load(at_most_a_tile(left));
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SHARE; k++) {
            float a_values[TM], b_values[TN];
            a.fetch(a_tile, team * SHARE, k, y, a_values);
            b.fetch(b_tile, team * SHARE, k, x, b_values);
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++)
                    sums[i][j] += a_values[i] * b_values[j];
        }
    }
    admit_next_kernel();

    /* The teams' sums meet in shared memory, a band of rows at a time, and leave along rows. */
    constexpr int BAND = TM * TN > 32 ? M / 2 : M, QUADS = BAND * N / 4;
    constexpr int ROUNDS = (QUADS + THREADS - 1) / THREADS;
    constexpr int TEAM_QUADS = QUADS + (ACROSS < 8 ? 4 : 0); /* padded against bank conflicts */
    float4 *meeting = reinterpret_cast<float4 *>(shared);
    const tile_writer writer(p, epilogue_of(p, slice), row, column);
#pragma unroll
    for (int top = 0; top < M; top += BAND) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TM * BAND / M; i++)
#pragma unroll
            for (int j = 0; j < TN; j += 4) {
                const float *own = &sums[top * TM / M + i][j];
                int at = (i / 4 * 4 * DOWN + 4 * y + i % 4) * (N / 4) + j / 4 * ACROSS + x;
                meeting[team * TEAM_QUADS + at] = {own[0], own[1], own[2], own[3]};
            }
        float4 addends[ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            unsigned quad = threadIdx.x + round * THREADS;
            if (threadIdx.x < QUADS)
                addends[round] = writer.addend(top + quad / (N / 4), quad % (N / 4) * 4);
        }
        __syncthreads();
#pragma unroll
        for (int round = 0; round < ROUNDS && threadIdx.x < QUADS; round++) {
            unsigned quad = threadIdx.x + round * THREADS;
            float4 sum = meeting[quad];
            for (int other = 1; other < TEAMS; other++)
                sum = sum + meeting[other * TEAM_QUADS + quad];
            writer.write(top + quad / (N / 4), quad % (N / 4) * 4, sum + addends[round]);
        }
    }
}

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
static void launch_group(void (*kernel)(group), const void *arguments, const wni_machine *machine,
                         Count blocks_of)
{
    const wni_products &products = *static_cast<const wni_products *>(arguments);
    group all = {};
    unsigned blocks = 0;
    for (int i = 0; i < WNI_MAX_PRODUCTS; i++) {
        all.items[i] = products.items[i];
        all.starts[i] = blocks;
        blocks += i < products.count ? blocks_of(products.items[i]) : 0;
    }
    launch_early(kernel, blocks, THREADS, 0, all, machine);
}

static __global__ void __launch_bounds__(THREADS, 2) tiled(const __grid_constant__ group all)
{
    __shared__ __align__(128) float shared[SHARED_FLOATS];
    const wni_product &p = all.items[all.own()];
    unsigned block = blockIdx.x - all.starts[all.own()];
    switch (p.tile) {
#define X(m, n, k, thread_m, thread_n)                                                             \
    case WNI_TILE_NAME(m, n): return multiply_tile<m, n, k, thread_m, thread_n>(p, block, shared);
        WNI_TILES(X)
#undef X
    }
}

WNI_LAUNCHER(wni_tiled_cuda)
{
    launch_group(tiled, arguments, machine, [](const wni_product &p) {
#define X(m, n, k, thread_m, thread_n) {m, n},
        const int2 tiles[] = {WNI_TILES(X)}, tile = tiles[p.tile];
#undef X
        return wni_ceil_div(p.m, tile.x) * wni_ceil_div(p.n, tile.y) * p.slices;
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
    launch_group(join_slices, arguments, machine, [](const wni_product &p) {
        return p.slices > 1 ? wni_ceil_div(p.m * wni_ceil_div(p.n, 4), THREADS) : 0;
    });
}
