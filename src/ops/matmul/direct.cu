/* Matmuls so small that their time is latency: that of one trip to the L2 cache, and of the
 * instructions before and after it.
 *
 * The eight warps of a block share a 16 x 16 tile of c, and take turns along k, 16 terms at a time.
 * If k is too short for that, the block takes two or four tiles. No two warps of a tile need the
 * same values, so each loads its MMA fragments directly from global memory. The only barrier comes
 * before the warps' sums are added, in a fixed order. Addresses are worked out while the kernel
 * before is still running, and all that the epilogue reads is asked for together with the operands.
 *
 * In a recording, the epilogue goes on with the elementwise ops that follow the matmul. */
#include "ops/elementwise/interpreter.cuh"
#include "ops/matmul/epilogue.cuh"
#include "ops/matmul/patch.cuh"
#include "runtime/ptx.cuh"

namespace
{

constexpr int WARPS = 8, THREADS = WARPS * WARP, SIDE = WNI_DIRECT_SIDE, TERMS = 16;
constexpr int VECTORS = SIDE * SIDE / 4; /* of a tile; a thread finishes one */

/* A line is a row of a or a column of b. Term k of line i is data[i * across + k * along]. */
struct lines {
    const float *data; /* NULL stands for all ones */
    int count, across, along;
};

struct item {
    lines a, b;
    int k, tiles_across;
    int warp_bits; /* 2 to this power share a tile */
    bool aligned, bf16, fused;
    wni_epilogue out;
};

/* The matmuls of a launch take its blocks one after the other. */
struct grouped {
    unsigned starts[WNI_MAX_GEMMS];
    item items[WNI_MAX_GEMMS];
};

__device__ const float4 ONES = {1, 1, 1, 1};

enum Access { ALONG, ACROSS, SINGLY }; /* the direction in which a load takes a vector */

/* A lane's share of an operand: two neighbouring lines, at four neighbouring places along k. In
 * place of a line past the last it reads the first, whose sums are never stored. */
struct reader {
    const float *from[2];
    int along;

    __device__ reader(const lines &all, int line, int k) : along(all.along)
    {
        const float *data = all.data ? all.data : &ONES.x;
        for (int i = 0; i < 2; i++) {
            from[i] = data + ((line + i < all.count ? line + i : 0) * all.across + k * along);
            /* Without this, the compiler would put off the address until the load. */
            asm volatile("" : "+l"(from[i]));
        }
    }

    /* `depth` is what is left of k. Unless How is SINGLY, that is a multiple of four. */
    template <Access How>
    __device__ __forceinline__ void next(int depth, int step, float (&values)[2][4])
    {
        constexpr int RUN = How == ALONG ? 4 : How == ACROSS ? 2 : 1;
#pragma unroll
        for (int n = 0; n < 8; n += RUN) {
            int i = How == ACROSS ? 0 : n / 4, k = How == ACROSS ? n / 2 : n % 4;
            const float *at = from[i] + (How == ALONG ? 0 : k * along);
            __builtin_assume(__isGlobal(at));
            vec<float, RUN> run = {};
            if (depth > (How == SINGLY ? k : 0))
                run = *reinterpret_cast<const vec<float, RUN> *>(at);
#pragma unroll
            for (int j = 0; j < RUN; j++)
                (How == ACROSS ? values[j][k] : values[i][k + j]) = run.at[j];
        }
        for (const float *&line : from)
            line += step * (How == ALONG ? 1 : along);
    }
};

/* A warp's turns along k, which lie `step` terms apart. */
struct turns {
    reader a, b;
    int depth, step;
    bool bf16;
    float sums[2][4];

    /* Two turns' loads are in flight at a time, if the registers allow it. `meanwhile` is called
     * when the first have started. */
    template <Access A, Access B, class Meanwhile>
    __device__ __forceinline__ void multiply(Meanwhile meanwhile)
    {
        int own = threadIdx.x % 4 * 4;
        constexpr int AHEAD = A == SINGLY ? 1 : 2;
        float of_a[AHEAD][2][4], of_b[AHEAD][2][4];
        auto load = [&](int turn, int left) {
            a.next<A>(left - own, step, of_a[turn]);
            b.next<B>(left - own, step, of_b[turn]);
        };
        pdl_wait_and_trigger();
#pragma unroll
        for (int turn = 0; turn < AHEAD; turn++)
            load(turn, depth - turn * step);
        meanwhile();
#pragma unroll 1
        while (depth > 0) {
#pragma unroll
            for (int turn = 0; turn < AHEAD; turn++, depth -= step) {
                if (bf16)
                    add_mma<true>(sums, of_a[turn], of_b[turn]);
                else
                    add_mma<false>(sums, of_a[turn], of_b[turn]);
                if (depth <= step)
                    return;
                load(turn, depth - AHEAD * step);
            }
        }
    }

    template <class Meanwhile>
    __device__ __forceinline__ void run(bool aligned, Meanwhile meanwhile)
    {
        if (!aligned)
            multiply<SINGLY, SINGLY>(meanwhile);
        else if (a.along == 1)
            b.along == 1 ? multiply<ALONG, ALONG>(meanwhile) : multiply<ALONG, ACROSS>(meanwhile);
        else
            b.along == 1 ? multiply<ACROSS, ALONG>(meanwhile) : multiply<ACROSS, ACROSS>(meanwhile);
    }
};

/* For sums that have met an Inf or NaN, which 3xTF32 cannot carry. */
__device__ float4 sums_by_ffma(const item &p, int row, int column)
{
    float sums[4] = {};
#pragma unroll 1
    for (int k = 0; k < p.k; k++) {
        float a = p.a.data ? p.a.data[row * p.a.across + k * p.a.along] : 1;
        for (int j = 0; j < 4; j++)
            sums[j] +=
                a * (p.b.data
                         ? p.b.data[min(column + j, p.b.count - 1) * p.b.across + k * p.b.along]
                         : 1);
    }
    return as_float4(sums);
}

/* Adds the sums that the warps of a tile have staged, and carries out the epilogue. Its input waits
 * as value 0 of the program, and the result takes that place. */
__device__ __forceinline__ void finish(const item &p, const float4 *staged, const interpreter &rest)
{
    float4 sum = staged[0] + staged[VECTORS], input = *rest.values;
#pragma unroll
    for (int warp = 2; warp < WARPS; warp++)
        sum = sum + (warp >> p.warp_bits ? float4{} : staged[warp * VECTORS]);
    if (__builtin_expect(!isfinite(sum.x + sum.y + (sum.z + sum.w)) && !p.bf16, false))
        sum = sums_by_ffma(p, rest.first / p.b.count, rest.first % p.b.count);
    const wni_epilogue &out = p.out;
    float4 result =
        out.activation == WN_RELU ? activate(WN_RELU, out.gate, sum, input) : sum + input;
    if (out.activation > WN_RELU) {
        if (out.before)
            rest.store({out.before}, result);
        result = activate(out.activation, out.gate, sum, input);
    }
    rest.store({out.c}, result);
    if (p.fused) {
        *rest.values = result;
        rest.run();
    }
}

__global__ void __launch_bounds__(THREADS, 3)
    direct_gemm(const __grid_constant__ grouped all, const __grid_constant__ wni_program program)
{
    extern __shared__ float4 shared[]; /* each warp's sums, then the program's values */
    int own = (blockIdx.x >= all.starts[1]) + (blockIdx.x >= all.starts[2]);
    const item &p = all.items[own];
    int tiles = WARPS >> p.warp_bits, lane = threadIdx.x % WARP;
    int warp = warp_uniform(threadIdx.x / WARP);
    unsigned tile = (blockIdx.x - all.starts[own]) * tiles + (warp >> p.warp_bits);
    int top = tile / p.tiles_across * SIDE, left = tile % p.tiles_across * SIDE;
    int turn = warp & ((1 << p.warp_bits) - 1);

    /* A tile's last two warps finish it. Rows are staged in an order without bank conflicts. */
    int vector = (turn + 2 - (1 << p.warp_bits)) * WARP + lane, n = p.b.count;
    int row = top + vector % WARP / 4 * 2 + vector / WARP, column = left + vector % 4 * 4;
    bool finishes = vector >= 0 && row < p.a.count && column < n;
    const interpreter rest = {program, shared + (WARPS + (warp >> p.warp_bits)) * VECTORS + vector,
                              tiles * VECTORS, static_cast<uint32_t>(row * n + column), n - column};
    /* A layout counts from element 0, so that of the bias starts as many rows early. */
    const float *input = p.out.gate         ? p.out.gate
                         : p.out.accumulate ? p.out.c
                         : p.out.bias       ? p.out.bias - row * n
                                            : nullptr;
    if (finishes)
        *rest.values = {};
    if (finishes && p.fused)
        rest.prefetch_program();

    int k = turn * TERMS + lane % 4 * 4;
    turns mine = {{p.a, top + lane / 4 * 2, k},
                  {p.b, left + lane / 4 * 2, k},
                  p.k - turn * TERMS,
                  TERMS << p.warp_bits,
                  p.bf16};
    mine.run(p.aligned, [&] {
        if (finishes && input)
            rest.start_load(0, {const_cast<float *>(input)});
        if (finishes)
            rest.start_loads(p.fused ? 1 : WNI_MOST_INSTRUCTIONS);
    });
    shared[warp * VECTORS + lane] = as_float4(mine.sums[0]);
    shared[warp * VECTORS + WARP + lane] = as_float4(mine.sums[1]);
    __pipeline_wait_prior(0);
    __syncthreads();
    if (finishes)
        finish(p, shared + (warp - turn) * VECTORS + vector, rest);
}

lines lines_of(const wni_gemm_operand &x, int64_t count)
{
    int pitch = x.data ? static_cast<int>(x.pitch) : 0, next = x.data ? 1 : 0;
    return {x.data, static_cast<int>(count), x.k_major ? pitch : next, x.k_major ? next : pitch};
}

void launch(const wni_gemms &gemms, const wni_program &program, const wni_machine *machine)
{
    grouped all = {};
    unsigned blocks = 0;
    int values = 0; /* for each vector of a tile */
    for (int i = 0; i < WNI_MAX_GEMMS; i++) {
        all.starts[i] = blocks;
        if (i >= gemms.count)
            continue;
        const wni_gemm &p = gemms.items[i];
        int tiles = wni_direct_tiles(p.k), across = static_cast<int>(wni_ceil_div(p.n, SIDE));
        bool aligned =
            is_aligned(p.a.data) && is_aligned(p.b.data) && (p.a.pitch | p.b.pitch | p.k) % 4 == 0;
        bool fused = program.code[0].memory.data == p.out.c;
        all.items[i] = {lines_of(p.a, p.m),
                        lines_of(p.b, p.n),
                        static_cast<int>(p.k),
                        across,
                        __builtin_ctz(WARPS / tiles),
                        aligned,
                        p.bf16,
                        fused,
                        p.out};
        blocks += wni_ceil_div(wni_ceil_div(p.m, SIDE) * across, tiles);
        values = max(values, tiles * (fused ? program.length : 1));
    }
    size_t bytes = (WARPS + values) * VECTORS * sizeof(float4);
    if (bytes > 48 * 1024)
        allow_all_shared_memory(direct_gemm);
    launch_dependent(direct_gemm, blocks, THREADS, bytes, all, machine, program);
}

} // namespace

WNI_LAUNCHER(wni_direct_gemm_cuda)
{
    launch(*static_cast<const wni_gemms *>(arguments), {}, machine);
}

WNI_LAUNCHER(wni_fused_gemm_cuda)
{
    const auto &fused = *static_cast<const wni_fused_gemms *>(arguments);
    launch(fused.gemms, fused.program, machine);
}
