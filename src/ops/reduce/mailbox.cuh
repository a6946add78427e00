/* How the blocks of one launch pass partial results to each other, as in a decoupled look-back.
 *
 * They go through the mailbox, global memory that is all zeros between kernels. A status
 * is the complement of a value's bits, in one store of 4 or 8 bytes, so a status that is not zero
 * has arrived whole. It needs no separate flag, and so no fence. */
#ifndef WNI_MAILBOX_CUH
#define WNI_MAILBOX_CUH

#include "runtime/vector.cuh"

/* The accesses are volatile to go past the L1 cache, which never sees another multiprocessor's
 * stores.
 *
 * The caller must not publish all ones, whose status would be zero. No count is, nor any result of
 * float32 arithmetic, since the GPU's own NaN has a clear sign bit. Nor is a status of 8 bytes,
 * which is a pair of words with at least one such number. */
template <class Status, class Value>
__device__ inline void publish(Status *slot, Value value)
{
    static_assert(sizeof(Status) == sizeof(Value));
    Status bits;
    memcpy(&bits, &value, sizeof bits);
    *static_cast<volatile Status *>(slot) = ~bits;
}

template <class Status>
__device__ inline Status poll(const Status *slot)
{
    return *static_cast<const volatile Status *>(slot);
}

template <class Value, class Status>
__device__ inline Value value_of(Status status)
{
    Value value;
    status = ~status;
    memcpy(&value, &status, sizeof value);
    return value;
}

/* A block waits only for blocks before it, which GPUs start first. CUDA does not promise that, so
 * it gives up after this many polls, which take seconds. */
constexpr int MAX_POLLS = 1 << 24;

template <class Value, class Status>
__device__ inline Value wait_for(const Status *slot, wni_state *state)
{
    Status status = 0;
    for (int polls = 0; !status && polls < MAX_POLLS; polls++)
        status = poll(slot);
    if (!status)
        wni_raise(state, WNI_FAULT_STALL, 0, 0, 0);
    return value_of<Value>(status);
}

/* Where a status has several readers, the mailbox starts with a count of the blocks that have done
 * reading, in a cache line of its own. */
constexpr int COUNTER_BYTES = 128;

/* One warp of each of the `readers` blocks calls this, and the last to do so zeroes the mailbox.
 * Every status has a reader, so by then none is still on its way. A prefetch block need not be
 * counted: it reads only before it publishes, and a counted block waits for what it publishes. */
__device__ inline void clear_if_last(void *mailbox, unsigned readers, int64_t status_bytes)
{
    int lane = threadIdx.x % WARP;
    unsigned before = lane == 0 ? atomicAdd(static_cast<unsigned *>(mailbox), 1) : 0;
    if (__shfl_sync(ALL_LANES, before, 0) == readers - 1)
        for (int64_t i = lane; 16 * i < COUNTER_BYTES + status_bytes; i += WARP)
            static_cast<uint4 *>(mailbox)[i] = {};
}

/* A block that holds its tile while it waits for others leaves the memory idle. So on large
 * operands a tile gets two blocks. Its prefetch block reads it, publishes its status and ends. Its
 * main block starts `distance` tiles later, and usually finds all statuses there and its data in
 * the L2 cache. Main blocks use streaming loads and stores, so as not to evict prefetched tiles. */
struct role {
    bool prefetches;
    /* Counted over all rows. It is past the last for the blocks that have nothing to do: those at
     * the grid's end, and the first main blocks, for which the subtraction wraps around. */
    unsigned tile;
};

/* The grid has 2 (tiles + distance) blocks, of which the even ones prefetch. */
__device__ inline role role_of(unsigned distance)
{
    bool prefetches = blockIdx.x % 2 == 0;
    return {prefetches, blockIdx.x / 2 - (prefetches ? 0 : distance)};
}

/* How far ahead prefetch blocks can be before the cache drops what they have read. */
inline int64_t prefetch_distance_bytes()
{
    int device = 0, cache = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&cache, cudaDevAttrL2CacheSize, device);
    return cache / 4;
}

#endif
