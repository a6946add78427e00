/* Moving elements on the GPU. */
#include "ops/elementwise/divisor.h"
#include "ops/rearrange/moves.h"
#include "runtime/kernel.cuh"

namespace
{

constexpr int THREADS = 256;

/* One thread for each unit of the result. A unit is as wide as the addresses allow, up to 16 bytes,
 * and neighbouring threads take neighbouring units, however short the rows are. */
template <class Unit>
__global__ void copy_rows(wni_rows_arguments a, wni_divisor units, wni_state *state)
{
    for (int64_t i = grid_thread(); i < a.rows * units.value; i += grid_threads()) {
        auto [row, unit] = wni_divide(i, units);
        int64_t source = a.indices ? wni_checked_index(a.indices, row, a.limit, state) : row;
        reinterpret_cast<Unit *>(a.to + row * a.to_pitch)[unit] =
            source < 0 ? Unit{}
                       : reinterpret_cast<const Unit *>(a.from + source * a.from_pitch)[unit];
    }
}

/* One thread for each listed element. */
template <class T>
__global__ void take(wni_indexed_arguments a, wni_divisor inner, wni_divisor listed,
                     wni_state *state)
{
    for (int64_t i = grid_thread(); i < a.outer * a.listed * a.inner; i += grid_threads()) {
        auto [line, n] = wni_divide(i, inner);
        int64_t index = wni_checked_index(a.indices, i, a.length, state);
        int64_t place = (wni_divide(line, listed).quotient * a.length + index) * a.inner + n;
        static_cast<T *>(a.to)[i] = index < 0 ? T{} : static_cast<const T *>(a.from)[place];
    }
}

/* Equal indices must land in order, with no atomics and no sort, so each place has one owner. A
 * warp owns a strip of columns in every row whose number is `owner` modulo `owners`. It reads all
 * the indices, 32 at a time, and a ballot tells it which of them are its own. */
template <class T>
__global__ void put(wni_indexed_arguments a, int64_t strips, int owners, wni_state *state)
{
    int lane = threadIdx.x % WARP;
    for (int64_t job = grid_thread() / WARP; job < a.outer * strips * owners;
         job += grid_threads() / WARP) {
        int owner = job % owners;
        int64_t strip = job / owners % strips, o = job / owners / strips;
        int64_t n = a.per_element ? strip : strip * WARP + lane;
        bool moves = a.per_element ? lane == 0 : n < a.inner;
        T *to = static_cast<T *>(a.to) + o * a.length * a.inner + n;
        const T *from = static_cast<const T *>(a.from) + o * a.listed * a.inner + n;

        int spread = a.per_element ? WARP : 1; /* idle lanes help to clear a single column */
        if (a.sums && n < a.inner)
            for (int64_t row = owner + lane % spread * owners; row < a.length;
                 row += spread * owners)
                to[row * a.inner] = 0;
        __syncwarp();

        for (int64_t first = 0; first < a.listed; first += WARP) {
            int64_t i = first + lane;
            int64_t position = a.per_element ? (o * a.listed + i) * a.inner + n : i;
            int index = i < a.listed ? wni_checked_index(a.indices, position, a.length, state) : -1;
            unsigned own = __ballot_sync(ALL_LANES, index >= 0 && (index & (owners - 1)) == owner);
            for (; own; own &= own - 1) {
                int next = __ffs(own) - 1;
                T *place = to + __shfl_sync(ALL_LANES, index, next) * a.inner;
                if (moves) {
                    T value = from[(first + next) * a.inner];
                    *place = a.sums ? *place + value : value;
                }
            }
        }
    }
}

/* A block turns one 64 x 64 tile in shared memory, so that it both reads and writes along rows. The
 * tile's extra column spreads each of its columns over all the banks. */
constexpr int TILE = 64, TILE_STEP = THREADS / TILE;

template <class T>
__global__ void __launch_bounds__(THREADS)
    transpose(wni_transpose_arguments a, wni_divisor down, wni_divisor across, wni_divisor middle)
{
    __shared__ T tile[TILE][TILE + 1];
    auto [rest, tile_row] = wni_divide(blockIdx.x, down);
    auto [plane, tile_column] = wni_divide(rest, across);
    auto [o, m] = wni_divide(plane, middle);
    int64_t top = tile_row * TILE, left = tile_column * TILE;
    int height = wni_min(TILE, a.rows - top), width = wni_min(TILE, a.columns - left);
    int x = threadIdx.x % TILE, y = threadIdx.x / TILE;

    const T *from = static_cast<const T *>(a.from) +
                    ((o * a.rows + top + y) * a.middle + m) * a.columns + left + x;
    T held[TILE / TILE_STEP]; /* every load is under way before the first is needed */
#pragma unroll
    for (int r = 0; r < TILE; r += TILE_STEP, from += TILE_STEP * a.middle * a.columns)
        held[r / TILE_STEP] = x < width && y + r < height ? *from : T{};
#pragma unroll
    for (int r = 0; r < TILE; r += TILE_STEP)
        tile[y + r][x] = held[r / TILE_STEP];
    __syncthreads();

    T *to = static_cast<T *>(a.to) + ((o * a.columns + left + y) * a.middle + m) * a.rows + top + x;
#pragma unroll
    for (int c = 0; c < TILE; c += TILE_STEP, to += TILE_STEP * a.middle * a.rows)
        if (x < height && y + c < width)
            *to = tile[x][y + c];
}

} // namespace

WNI_LAUNCHER(wni_rows_cuda)
{
    const auto &a = *static_cast<const wni_rows_arguments *>(arguments);
    uintptr_t all = reinterpret_cast<uintptr_t>(a.to) | reinterpret_cast<uintptr_t>(a.from) |
                    a.width | a.to_pitch | a.from_pitch;
    int unit = all % 16 == 0 ? 16 : all % 4 == 0 ? 4 : 1;
    auto kernel = unit == 16  ? copy_rows<uint4>
                  : unit == 4 ? copy_rows<uint32_t>
                              : copy_rows<uint8_t>;
    kernel<<<blocks_for(a.rows * a.width / unit, THREADS), THREADS, 0, stream_of(machine)>>>(
        a, wni_divisor_of(a.width / unit), machine->state);
}

WNI_LAUNCHER(wni_take_cuda)
{
    const auto &a = *static_cast<const wni_indexed_arguments *>(arguments);
    auto kernel = a.size == 1 ? take<uint8_t> : take<uint32_t>;
    kernel<<<blocks_for(a.outer * a.listed * a.inner, THREADS), THREADS, 0, stream_of(machine)>>>(
        a, wni_divisor_of(a.inner), wni_divisor_of(a.listed), machine->state);
}

WNI_LAUNCHER(wni_put_cuda)
{
    const auto &a = *static_cast<const wni_indexed_arguments *>(arguments);
    int64_t strips = a.per_element ? a.inner : wni_ceil_div(a.inner, WARP);
    int owners = 1; /* a power of two, and enough to fill the GPU */
    while (owners < a.length && a.outer * strips * owners < 16 * machine->multiprocessors)
        owners *= 2;
    auto kernel = a.size == 1 ? put<uint8_t> : a.sums ? put<float> : put<uint32_t>;
    kernel<<<blocks_for(a.outer * strips * owners, THREADS / WARP), THREADS, 0,
             stream_of(machine)>>>(a, strips, owners, machine->state);
}

WNI_LAUNCHER(wni_transpose_cuda)
{
    const auto &a = *static_cast<const wni_transpose_arguments *>(arguments);
    int64_t down = wni_ceil_div(a.rows, TILE), across = wni_ceil_div(a.columns, TILE);
    auto kernel = a.size == 1 ? transpose<uint8_t> : transpose<uint32_t>;
    kernel<<<blocks_for(a.outer * a.middle * down * across, 1), THREADS, 0, stream_of(machine)>>>(
        a, wni_divisor_of(down), wni_divisor_of(across), wni_divisor_of(a.middle));
}
