/* The float32 product for any GPU, and for small products on all of them.
 *
 * A block of eight warps computes an M x N tile of c, walking along k in steps of K, with the next
 * steps on their way into a ring in shared memory. Each warp computes a part of the tile. A small
 * tile has fewer parts than warps, so teams of warps share out every step, and their sums are added
 * in a fixed order at the end. */
#include <cuda_bf16.h>
#include <cuda_pipeline_primitives.h>

#include "ops/matmul/operand.cuh"

/* The size of the ring: all that Turing has, and on Hopper room for two blocks. */
constexpr int RING_FLOATS = 16 * 1024, HOPPER_RING_FLOATS = 24 * 1024;

/* A float as high + low / 2048, both TF32 numbers. The factor keeps tiny values whole. */
template <int GROUP>
struct halves {
    unsigned high[GROUP][4], low[GROUP][4];

    __device__ halves(const float (&x)[GROUP][4])
    {
#pragma unroll
        for (int n = 0, i = 0, k = 0; n < 4 * GROUP; n++, i = n / 4, k = n % 4) {
            high[i][k] = (__float_as_uint(x[i][k]) + 0x1000) & ~0x1fffU;
            low[i][k] = __float_as_uint((x[i][k] - __uint_as_float(high[i][k])) * 2048);
        }
    }
};

/* A warp adds a 16 x 16 by 16 x 8 product in TF32. A lane brings two lines of a and one of b. */
__device__ inline void add_tf32(float4 &d, const unsigned (*a)[4], const unsigned *b)
{
#pragma unroll
    for (int k = 0; k < 4; k += 2)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
            "{%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
            : "r"(a[0][k]), "r"(a[1][k]), "r"(a[0][k + 1]), "r"(a[1][k + 1]), "r"(b[k]),
              "r"(b[k + 1]));
}

/* The same product of floats that are rounded to bf16. */
__device__ inline float4 bf16_product(const float (*a)[4], const float *b)
{
    auto pair = [](const float *x) {
        __nv_bfloat162 both = __floats2bfloat162_rn(x[0], x[1]);
        return reinterpret_cast<unsigned &>(both);
    };
    float4 d = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
        : "r"(pair(a[0])), "r"(pair(a[1])), "r"(pair(a[0] + 2)), "r"(pair(a[1] + 2)), "r"(pair(b)),
          "r"(pair(b + 2)));
    return d;
}

/* A warp's part is eight groups of rows by eight of columns. Lane 4 y + x keeps the sums of row
 * group y, and of column groups 2 x and 2 x + 1. */
template <int M, int N, int K, bool TENSOR_CORES>
struct tile {
    static constexpr int ROWS = M < 32 ? 2 : 4, COLUMNS = N < 32 ? 2 : 4; /* of a group */
    static constexpr int ACROSS = N / COLUMNS / 8, PARTS = M / ROWS / 8 * ACROSS;
    static constexpr int TEAMS = THREADS / WARP / PARTS, SHARE = K / TEAMS;

    const wni_gemm &p;
    int slice, team, x, y, top, left; /* the last two are the part's first groups */
    int64_t row, column;
    float sums[ROWS][2 * COLUMNS] = {};

    __device__ tile(const wni_gemm &product, unsigned block) : p(product)
    {
        unsigned tiles_across = uint64_t(p.n + N - 1) / N, tiles_down = uint64_t(p.m + M - 1) / M;
        slice = block / tiles_across / tiles_down;
        row = int64_t(block / tiles_across % tiles_down) * M;
        column = int64_t(block % tiles_across) * N;
        unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        team = warp / PARTS, top = warp % PARTS / ACROSS * 8, left = warp % ACROSS * 8;
        x = lane % 4, y = lane / 4;
    }

    /* Adds the tensor cores' products of lines i and i + 1 of a with line j of b. */
    template <class Product>
    __device__ __forceinline__ void add_products(Product product)
    {
#pragma unroll
        for (int n = 0; n < ROWS / 2 * COLUMNS; n++) {
            int i = n % (ROWS / 2) * 2, j = n / (ROWS / 2);
            float4 d = product(i, j);
            sums[i][j] += d.x, sums[i][COLUMNS + j] += d.y;
            sums[i + 1][j] += d.z, sums[i + 1][COLUMNS + j] += d.w;
        }
    }

    /* Adds the 16 terms from `k` on. The tensor cores truncate as they add, so they start afresh.
     */
    template <class A, class B, bool BF16>
    __device__ __forceinline__ void add_terms(const float *step, int k)
    {
        float a[ROWS][4], b[COLUMNS][4];
        if constexpr (TENSOR_CORES) {
            A::fetch(step, top + y, k + 4 * x, 0, a);
            B::fetch(step + A::FLOATS, left + y, k + 4 * x, 0, b);
            if (BF16)
                return add_products([&](int i, int j) { return bf16_product(a + i, b[j]); });
            const halves<ROWS> u(a);
            const halves<COLUMNS> v(b);
            add_products([&](int i, int j) {
                float4 large = {}, small = {};
                add_tf32(small, u.low + i, v.high[j]);
                add_tf32(large, u.high + i, v.high[j]);
                add_tf32(small, u.high + i, v.low[j]);
                return large + each(small, [](float x) { return x / 2048; });
            });
        } else {
#pragma unroll
            for (int more = 0; more < 16; more += 4) {
                A::fetch(step, top + y, k, more, a);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    B::fetch(step + A::FLOATS, left + 2 * x + half, k, more, b);
#pragma unroll
                    for (int n = 0; n < 4 * ROWS * COLUMNS; n++) {
                        int j = n % COLUMNS, i = n / COLUMNS % ROWS, l = n / COLUMNS / ROWS;
                        sums[i][half * COLUMNS + j] += a[i][l] * b[j][l];
                    }
                }
            }
        }
    }

    template <bool A_ROWS, bool B_ROWS>
    __device__ __forceinline__ void multiply(float *ring)
    {
        using A = operand<M, K, ROWS, A_ROWS>;
        using B = operand<N, K, COLUMNS, B_ROWS>;
        constexpr int STEP = A::FLOATS + B::FLOATS;
        constexpr int AHEAD = (TENSOR_CORES ? HOPPER_RING_FLOATS : RING_FLOATS) / STEP - 1;
        int64_t first = slice * p.slice_length, to_copy = wni_min(p.slice_length, p.k - first);
        A a(p.a, p.m, row, first);
        B b(p.b, p.n, column, first);
        pdl_wait_and_trigger();

        /* The step to fill is just behind the one to multiply. */
        int to_fill = 0;
#pragma unroll 1
        for (int warming = AHEAD; to_copy > -AHEAD * K; to_copy -= K, warming -= warming > 0) {
            int step = to_fill == AHEAD * STEP ? 0 : to_fill + STEP,
                depth = at_most_a_tile(to_copy);
            if (!warming) {
                __pipeline_wait_prior(AHEAD - 1);
                if (!TENSOR_CORES && p.bf16)
                    a.round_to_bf16(ring + step), b.round_to_bf16(ring + step + A::FLOATS);
                __syncthreads();
            }
            if (depth > 0)
                a.start(ring + to_fill, depth), b.start(ring + to_fill + A::FLOATS, depth);
            __pipeline_commit();
            int end = warming ? 0 : min((team + 1) * SHARE, depth + AHEAD * K);
            if (TENSOR_CORES && p.bf16)
#pragma unroll 1
                for (int k = team * SHARE; k < end; k += 16)
                    add_terms<A, B, true>(ring + step, k);
            else
#pragma unroll 1
                for (int k = team * SHARE; k < end; k += 16)
                    add_terms<A, B, false>(ring + step, k);
            to_fill = step;
        }
    }

    /* Where quad j of row i waits to be written, permuted against bank conflicts. */
    static __device__ unsigned place(unsigned i, unsigned j)
    {
        return (i * (N / 4) + j) ^ i / ROWS % 2 * (COLUMNS == 4 ? 1 : 4);
    }

    /* The teams' sums meet in shared memory, and leave along rows. */
    __device__ __forceinline__ void write(const tile_writer &writer, float4 *meeting)
    {
        constexpr int QUADS = M * N / 4, ROUNDS = (QUADS + THREADS - 1) / THREADS;
        constexpr int DOWN = THREADS / (N / 4);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < 2 * COLUMNS; j += 4)
                meeting[team * QUADS +
                        place((top + y) * ROWS + i, ((left + 2 * x) * COLUMNS + j) / 4)] = {
                    sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]};
        float4 addends[ROUNDS];
        bool busy = QUADS >= THREADS || threadIdx.x < QUADS;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            addends[round] = busy && writer.plain ? writer.addend<true>(round * DOWN, 0) : float4{};
        __syncthreads();
        const float4 *own = meeting + place(threadIdx.x / (N / 4), threadIdx.x % (N / 4));
        auto total = [&](int round) {
            float4 sum = own[round * THREADS];
#pragma unroll
            for (int other = 1; other < TEAMS; other++)
                sum = sum + own[round * THREADS + other * QUADS];
            return sum;
        };
        if (busy && writer.plain) {
#pragma unroll
            for (int round = 0; round < ROUNDS; round++)
                writer.write<true>(round * DOWN, 0, total(round), addends[round]);
        } else if (busy) {
#pragma unroll 1
            for (int round = 0; round < ROUNDS; round++)
                writer.write<false>(round * DOWN, 0, total(round),
                                    writer.addend<false>(round * DOWN, 0));
        }
    }

    /* False if the tensor cores have met an Inf or NaN, which halves cannot carry. */
    __device__ __forceinline__ bool run(float4 *shared)
    {
        float *ring = &shared->x, zero = 0;
        if (p.a.in_rows)
            p.b.in_rows ? multiply<true, true>(ring) : multiply<true, false>(ring);
        else
            p.b.in_rows ? multiply<false, true>(ring) : multiply<false, false>(ring);
        const tile_writer writer(p, epilogue_of(p, slice), row + threadIdx.x / (N / 4),
                                 column + threadIdx.x % (N / 4) * 4);
#pragma unroll
        for (int n = 0; n < ROWS * 2 * COLUMNS && TENSOR_CORES; n++)
            zero += 0 * sums[n % ROWS][n / ROWS];
        if (__syncthreads_or(zero != 0))
            return false;
        write(writer, shared);
        return true;
    }
};

/* The products of a launch take its blocks one after the other. */
struct group {
    wni_gemm items[WNI_MAX_PRODUCTS];
    unsigned starts[WNI_MAX_PRODUCTS];
    bool hopper;

    __device__ int own() const
    {
        return (blockIdx.x >= starts[1]) + (blockIdx.x >= starts[2]);
    }
};

template <class Count>
static void launch_group(void (*kernel)(group), size_t shared_bytes, const void *arguments,
                         const wni_machine *machine, Count blocks_of)
{
    const wni_gemms &products = *static_cast<const wni_gemms *>(arguments);
    group all = {};
    all.hopper = machine->has.wgmma;
    unsigned blocks = 0;
    for (int i = 0; i < WNI_MAX_PRODUCTS; i++) {
        all.items[i] = products.items[i];
        all.starts[i] = blocks;
        blocks += i < products.count ? blocks_of(products.items[i]) : 0;
    }
    /* Blocks that start early crowd onto the multiprocessors that fall free first. If there is one
     * for each, asking for over half of its shared memory keeps them apart. */
    if (shared_bytes && machine->has.wgmma && blocks <= unsigned(machine->multiprocessors))
        shared_bytes = 120 * 1024;
    launch_dependent(kernel, blocks, THREADS, shared_bytes, all, machine);
}

template <bool TENSOR_CORES>
static __device__ __forceinline__ bool run_tile(const group &all)
{
    extern __shared__ float4 shared[];
    const wni_gemm &p = all.items[all.own()];
    unsigned block = blockIdx.x - all.starts[all.own()];
    switch (p.tile) {
#define X(m, n, k)                                                                                 \
    case WNI_TILE_NAME(m, n): return tile<m, n, k, TENSOR_CORES>(p, block).run(shared);
        WNI_TILES(X)
#undef X
    }
    return true;
}

static __global__ void __launch_bounds__(THREADS, 2) tiled(const __grid_constant__ group all)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (all.hopper && run_tile<true>(all))
        return;
#endif
    run_tile<false>(all);
}

WNI_LAUNCHER(wni_tiled_cuda)
{
    /* The limit is shared by all contexts on a GPU, so it is the same for a portable one. */
    int bytes = sizeof(float) * (machine->has.wgmma ? HOPPER_RING_FLOATS : RING_FLOATS), device,
        most;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    cudaFuncSetAttribute(tiled, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
    launch_group(tiled, bytes, arguments, machine, [](const wni_gemm &p) {
#define X(m, n, k) {m, n},
        const int2 tiles[] = {WNI_TILES(X)}, size = tiles[p.tile];
#undef X
        return wni_ceil_div(p.m, size.x) * wni_ceil_div(p.n, size.y) * p.slices;
    });
}

/* One thread a quad of c: it adds the slices in order, and applies the epilogue. */
static __global__ void join_slices(const __grid_constant__ group all)
{
    const wni_gemm &p = all.items[all.own()];
    unsigned quad = (blockIdx.x - all.starts[all.own()]) * THREADS + threadIdx.x;
    unsigned quads_across = wni_ceil_div(p.n, 4);
    int64_t row = quad / quads_across, column = quad % quads_across * 4;
    pdl_wait_and_trigger();
    if (row >= p.m)
        return;
    const tile_writer writer(p, p.out, row, column);
    const float *from = p.partials + row * p.n + column;
    float4 addend = writer.addend<false>(0, 0), sum = {};
    for (int first = 0; first < p.slices; first += 8) {
        float4 parts[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            parts[i] = load_quad(from + (first + i) * p.m * p.n,
                                 first + i < p.slices ? writer.columns : 0, p.n % 4 == 0);
        for (float4 part : parts)
            sum = sum + part;
    }
    writer.write<false>(0, 0, sum, addend);
}

WNI_LAUNCHER(wni_join_slices_cuda)
{
    launch_group(join_slices, 0, arguments, machine, [](const wni_gemm &p) {
        return p.slices > 1 ? wni_ceil_div(p.m * wni_ceil_div(p.n, 4), THREADS) : 0;
    });
}
