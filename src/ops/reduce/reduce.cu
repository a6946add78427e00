/* Every reduction is one launch of one kernel. A block is [groups, lanes, columns] threads, each a
 * power of two: neighbours take neighbouring columns, so loads coalesce, and `lanes` threads share
 * the length of a column. If that gives too few blocks to fill the GPU, several blocks split the
 * length. They publish their partial results (mailbox.cuh), and the last of them merges those in a
 * fixed order. That costs less than a second launch, or than a fence and an atomic counter. */
#include "ops/reduce/mailbox.cuh"
#include "ops/reduce/reduce.h"
#include "ops/reduce/short_rows.cuh"

namespace
{

constexpr int THREAD_BITS = 8, THREADS = 1 << THREAD_BITS;
constexpr int STATUSES = 4; /* polled at once by a thread */

/* What one load brings. */
enum Load { ONE, FOUR_ALONG, FOUR_ACROSS };

struct Layout : wni_reduce_args {
    explicit Layout(const wni_reduce_args &a) : wni_reduce_args(a)
    {
    }

    int column_bits, lane_bits;
    int64_t columns; /* of the result, counted in loads */
    int64_t stride;  /* loads from one step of a column to the next */
    int64_t steps;   /* loads in a column */
    uint64_t *mailbox;
    wni_state *state;
};

template <Load How>
constexpr int LOADS = How == ONE ? 8 : 4; /* in flight for each thread */

/* Merges the partial results of threads whose numbers differ only in bits `low` to `high` - 1. The
 * first thread of each such set gets the result. */
template <wni_fold Fold, int Count>
__device__ void merge_threads(wni_partial (&mine)[Count], int low, int high)
{
    __shared__ wni_partial shared[Count][THREADS];
    for (int step = 1 << low; step < min(WARP, 1 << high); step *= 2)
        for (wni_partial &p : mine) {
            wni_partial other = {__shfl_xor_sync(ALL_LANES, p.value, step), {0}};
            if (Fold == WNI_FOLD_MAX || Fold == WNI_FOLD_SOFTMAX)
                other.index = __shfl_xor_sync(ALL_LANES, p.index, step);
            p = wni_fold_merge(Fold, p, other);
        }
    int step = max(WARP, 1 << low), members = 1 << high >> max(5, low);
    if (members <= 1)
        return;
    for (int c = 0; c < Count; c++)
        shared[c][threadIdx.x] = mine[c];
    __syncthreads();
    if (threadIdx.x % (1 << high) >> low == 0)
#pragma unroll
        for (int i = 1; i < THREADS / WARP; i++)
            for (int c = 0; c < Count; c++)
                if (i < members)
                    mine[c] = wni_fold_merge(Fold, mine[c], shared[c][threadIdx.x + i * step]);
}

/* Merges every THREADS-th of `count` statuses, and leaves their slots zeroed. */
template <wni_fold Fold>
__device__ wni_partial collect(uint64_t *slots, int count, wni_state *state)
{
    wni_partial total = wni_fold_nothing(Fold);
    for (int first = threadIdx.x; first < count; first += STATUSES * THREADS) {
        uint64_t statuses[STATUSES] = {};
        bool missing = true;
        for (int polls = 0; missing && polls < MAX_POLLS; polls++) {
            for (int i = 0; i < STATUSES; i++)
                if (first + i * THREADS < count && !statuses[i])
                    statuses[i] = poll(slots + first + i * THREADS);
            missing = false;
            for (int i = 0; i < STATUSES; i++)
                missing |= first + i * THREADS < count && !statuses[i];
        }
        if (missing)
            wni_raise(state, WNI_FAULT_STALL, 0, 0, 0);
        for (int i = 0; i < STATUSES; i++)
            if (first + i * THREADS < count) {
                total = wni_fold_merge(Fold, total, value_of<wni_partial>(statuses[i]));
                slots[first + i * THREADS] = 0;
            }
    }
    return total;
}

/* A thread's share of a column: batches of LOADS steps, dealt in turn to a split's blocks. */
template <wni_fold Fold, Load How, int Results>
__device__ void fold_column(const Layout &a, int64_t column, int lane, wni_partial (&mine)[Results])
{
    constexpr int WIDTH = How == ONE ? 1 : 4;
    using Vector = vec<float, WIDTH>;
    float settings[Results];
    for (int c = 0; c < Results; c++)
        settings[c] = Fold == WNI_FOLD_SQUARES ? a.centres[column * Results + c] : a.sign;
    int64_t stride = How == FOUR_ALONG ? 1 : a.stride;
    int64_t outer = stride == 1 ? column : column / stride;
    const Vector *x =
        reinterpret_cast<const Vector *>(a.x) + column + outer * (a.steps - 1) * stride;

    int lanes = 1 << a.lane_bits, batch = lanes * LOADS<How>;
    for (int64_t step = blockIdx.y * batch + lane; step < a.steps; step += gridDim.y * batch) {
        int left = static_cast<int>(wni_min(a.steps - step, batch));
        const Vector *from = x + step * stride;
        Vector loaded[LOADS<How>];
#pragma unroll
        for (int i = 0; i < LOADS<How>; i++) /* unconditional, so that all start at once */
            loaded[i] = from[(i * lanes < left ? i * lanes : 0) * stride];
#pragma unroll
        for (int i = 0; i < LOADS<How>; i++)
            for (int w = 0; w < WIDTH; w++) {
                int64_t index = How == FOUR_ALONG ? (step + i * lanes) * 4 + w : step + i * lanes;
                int c = w % Results;
                wni_partial one = wni_fold_lift(Fold, loaded[i].at[w], index, settings[c]);
                mine[c] =
                    wni_fold_merge(Fold, mine[c], i * lanes < left ? one : wni_fold_nothing(Fold));
            }
    }
}

template <wni_fold Fold, Load How>
__global__ void __launch_bounds__(THREADS, 4) reduce(const __grid_constant__ Layout a)
{
    constexpr int RESULT_BITS = How == FOUR_ACROSS ? 2 : 0, RESULTS = 1 << RESULT_BITS;
    int low = a.column_bits, high = low + a.lane_bits;
    int lane = threadIdx.x % (1 << high) >> low;
    int place = (threadIdx.x >> high << low) + threadIdx.x % (1 << low);
    int64_t first_column = static_cast<int64_t>(blockIdx.x) * (THREADS >> a.lane_bits);
    int64_t column = first_column + place;

    wni_partial mine[RESULTS];
    for (wni_partial &p : mine)
        p = wni_fold_nothing(Fold);
    pdl_wait_and_trigger();
    if (column < a.columns)
        fold_column<Fold, How>(a, column, lane, mine);
    merge_threads<Fold>(mine, low, high);
    if (gridDim.y == 1) {
        for (int c = 0; c < RESULTS; c++)
            if (lane == 0 && column < a.columns)
                wni_fold_store(Fold, &a, column * RESULTS + c, mine[c]);
        return;
    }

    int results = RESULTS << low; /* of this block, which is a single group */
    uint64_t *slots = a.mailbox + blockIdx.x * gridDim.y * results;
    for (int c = 0; c < RESULTS; c++)
        if (lane == 0)
            publish(slots + blockIdx.y * results + place * RESULTS + c, mine[c]);
    if (blockIdx.y + 1 < gridDim.y)
        return;
    __syncthreads(); /* the first merge is done with shared memory */
    wni_partial total[1] = {collect<Fold>(slots, gridDim.y * results, a.state)};
    merge_threads<Fold>(total, low + RESULT_BITS, THREAD_BITS);
    int64_t at = first_column * RESULTS + threadIdx.x;
    if (threadIdx.x < results && at < a.columns * RESULTS)
        wni_fold_store(Fold, &a, at, total[0]);
}

template <wni_fold Fold, Load How>
void launch(const wni_reduce_args &a, const wni_machine *machine)
{
    constexpr int RESULTS = How == FOUR_ACROSS ? 4 : 1;
    Layout layout(a);
    layout.stride = a.inner / RESULTS;
    layout.columns = a.outer * layout.stride;
    layout.steps = How == FOUR_ALONG ? a.length / 4 : a.length;
    layout.mailbox = static_cast<uint64_t *>(machine->mailbox);
    layout.state = machine->state;
    layout.column_bits = wni_bits_for(layout.stride, How == ONE ? 5 : 3);
    int64_t batches = wni_ceil_div(layout.steps, LOADS<How>);
    /* Where threads abound, each takes several batches, to spread the cost of merging. */
    bool abound = How == ONE && batches * layout.columns > 8192 * machine->multiprocessors;
    layout.lane_bits =
        wni_bits_for(wni_ceil_div(batches, abound ? 4 : 1), THREAD_BITS - layout.column_bits);

    int64_t tiles = wni_ceil_div(layout.columns, THREADS >> layout.lane_bits);
    int64_t rounds = wni_max(1, wni_ceil_div(batches, 1 << layout.lane_bits));
    int64_t room = WNI_MAILBOX_BYTES / sizeof(uint64_t) / (RESULTS << layout.column_bits);
    /* A multiprocessor gets half of the blocks that fit on it, or all of them. They then spread
     * evenly even if they start while the kernel before is still running. */
    constexpr int EACH = How == FOUR_ALONG ? 3 : How == FOUR_ACROSS ? 6 : 4;
    int64_t blocks = wni_min(room, EACH * machine->multiprocessors);
    int64_t splits = rounds <= 2 || layout.lane_bits + layout.column_bits < THREAD_BITS
                         ? 1
                         : wni_max(1, wni_min(rounds, blocks / tiles));
    splits = wni_ceil_div(rounds, wni_ceil_div(rounds, splits)); /* as many rounds for each */
    dim3 grid(static_cast<unsigned>(tiles), static_cast<unsigned>(splits));
    launch_dependent(reduce<Fold, How>, grid, THREADS, 0, layout, machine);
}

template <wni_fold Fold>
__global__ void reduce_short_rows(const __grid_constant__ wni_reduce_args a)
{
    int length = static_cast<int>(a.length);
    for_short_rows(a.x, nullptr, a.outer, length, [&](const float *row, int64_t at) {
        float setting = Fold == WNI_FOLD_SQUARES ? a.centres[at] : a.sign;
        wni_partial total = wni_fold_nothing(Fold);
        for (int i = 0; i < length; i++)
            total = wni_fold_merge(Fold, total, wni_fold_lift(Fold, row[i], i, setting));
        wni_fold_store(Fold, &a, at, total);
    });
}

template <wni_fold Fold>
void launch(const wni_reduce_args &a, const wni_machine *machine)
{
    /* In shared memory, rows of a multiple of eight would all start in a few banks. */
    bool short_rows = a.length % 4 ? a.length < (Fold == WNI_FOLD_MAX ? 128 : 256) : a.length == 4;
    if constexpr (Fold != WNI_FOLD_SOFTMAX) /* which has its own kernels for short rows */
        if (a.inner == 1 && short_rows)
            return launch_short_rows(reduce_short_rows<Fold>, a, machine);
    if (is_aligned(a.x) && a.inner % 4 == 0)
        launch<Fold, FOUR_ACROSS>(a, machine);
    else if (is_aligned(a.x) && a.inner == 1 && a.length % 4 == 0)
        launch<Fold, FOUR_ALONG>(a, machine);
    else
        launch<Fold, ONE>(a, machine);
}

} // namespace

WNI_LAUNCHER(wni_reduce_cuda)
{
    const wni_reduce_args &a = *static_cast<const wni_reduce_args *>(arguments);
    switch (a.fold) {
    case WNI_FOLD_SUM: return launch<WNI_FOLD_SUM>(a, machine);
    case WNI_FOLD_SQUARES: return launch<WNI_FOLD_SQUARES>(a, machine);
    case WNI_FOLD_MAX: return launch<WNI_FOLD_MAX>(a, machine);
    case WNI_FOLD_SOFTMAX: return launch<WNI_FOLD_SOFTMAX>(a, machine);
    }
}
