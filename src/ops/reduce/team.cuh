/* How threads work together on one result: loads of 16 bytes, merging within a block, and letters
 * between blocks. */
#ifndef WNI_TEAM_CUH
#define WNI_TEAM_CUH

#include "runtime/kernel.cuh"

#include <stdlib.h> // TUNE
inline int tune(const char *name, int usual)
{
    const char *v = getenv(name);
    return v ? atoi(v) : usual;
} // TUNE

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
template <class Word>
__device__ inline void post(Word *box, Word letter)
{
    *static_cast<volatile Word *>(box) = letter;
}

template <class Word>
__device__ inline Word peek(const Word *box)
{
    return *static_cast<const volatile Word *>(box);
}

/* A block waits only for blocks before it, which the GPU starts first. Even so, it gives up after
 * this many looks, which take seconds. */
constexpr int PATIENCE = 1 << 24;

#endif
