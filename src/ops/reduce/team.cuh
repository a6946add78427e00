/* How threads work together on one result: loads of 16 bytes, and letters between blocks. */
#ifndef WNI_TEAM_CUH
#define WNI_TEAM_CUH

#include <string.h>
#include <type_traits>

#include "runtime/kernel.cuh"

template <class T, int Width>
struct alignas(sizeof(T) * Width) pack {
    T at[Width];
};

__host__ __device__ inline bool is_aligned(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

/* The exponent of the first power of two that reaches `count`, or `most` if that is less. */
inline int bits_for(int64_t count, int most)
{
    int bits = 0;
    while (bits < most && (INT64_C(1) << bits) < count)
        bits++;
    return bits;
}

/* The mailbox is all zeros between kernels, so a word that is not zero has arrived. A letter is
 * the complement of a value's bits, and needs no flag and no fence. These accesses go past the L1
 * cache, which would never see another multiprocessor's store. */
template <class Word, class Value>
__device__ inline void post(Word *box, Value value)
{
    static_assert(sizeof(Word) == sizeof(Value));
    Word bits; /* never all ones: the GPU's own NaN has a clear sign bit */
    memcpy(&bits, &value, sizeof bits);
    *static_cast<volatile Word *>(box) = ~bits;
}

template <class Word>
__device__ inline Word peek(const Word *box)
{
    return *static_cast<const volatile Word *>(box);
}

template <class Value, class Word>
__device__ inline Value open_letter(Word letter)
{
    Value value;
    letter = ~letter;
    memcpy(&value, &letter, sizeof value);
    return value;
}

/* A block waits only for blocks before it, which the GPU starts first. Even so, it gives up after
 * this many looks, which take seconds. */
constexpr int PATIENCE = 1 << 24;

template <class Value, class Word>
__device__ inline Value receive(const Word *box, wni_state *state)
{
    Word letter = 0;
    for (int looks = 0; !letter && looks < PATIENCE; looks++)
        letter = peek(box);
    if (!letter)
        wni_raise(state, WNI_FAULT_STALL, 0, 0, 0);
    return open_letter<Value>(letter);
}

/* The first line of the mailbox counts the blocks that have read their mail. Every letter has a
 * reader, so after the last of them none is on its way. One warp of each block calls this. */
constexpr int COUNTER_BYTES = 128;

__device__ inline void sign_off(void *mailbox, unsigned readers, int64_t letter_bytes)
{
    int lane = threadIdx.x % WARP;
    unsigned before = lane == 0 ? atomicAdd(static_cast<unsigned *>(mailbox), 1) : 0;
    if (__shfl_sync(ALL_LANES, before, 0) == readers - 1)
        for (int64_t i = lane; 16 * i < COUNTER_BYTES + letter_bytes; i += WARP)
            static_cast<uint4 *>(mailbox)[i] = {};
}

/* A block that holds its tile while it waits for letters leaves the memory idle. So on large
 * operands every other block is a scout: it reads a tile some way ahead, posts its letter and ends.
 * The tile's own block then finds its letters there, and its data in the L2 cache. */
struct role {
    bool scout;
    unsigned tile; /* past the last, for the blocks at either end that have nothing to do */
};

__device__ inline role role_of(unsigned lead)
{
    bool scout = blockIdx.x % 2 == 0;
    return {scout, blockIdx.x / 2 - (scout ? 0 : lead)};
}

/* How far ahead scouts can be before the cache drops what they have read. */
inline int64_t lead_bytes()
{
    int device = 0, cache = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&cache, cudaDevAttrL2CacheSize, device);
    return cache / 4;
}

/* With `passing`, these tell the cache to drop the line first, which spares the scouts' tiles. */
template <class Pack>
__device__ inline Pack load(const Pack *from, bool passing)
{
    using Bits = std::conditional_t<sizeof(Pack) == 4, int, int4>;
    const Bits *at = reinterpret_cast<const Bits *>(from);
    Bits bits = passing ? __ldcs(at) : *at;
    Pack value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class Pack>
__device__ inline void store(Pack *to, Pack value, bool passing)
{
    std::conditional_t<sizeof(Pack) == 4, int, int4> bits;
    memcpy(&bits, &value, sizeof bits);
    if (passing)
        __stcs(reinterpret_cast<decltype(bits) *>(to), bits);
    else
        *to = value;
}

#endif
