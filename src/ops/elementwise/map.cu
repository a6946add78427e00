/* Elementwise formulas on the GPU. Memory sets the speed, so a thread takes groups of four
 * neighbouring elements, which move in one 16-byte access, and asks for all its groups before it
 * computes any. A broadcast operand is small and stays in the cache; it is read one element at a
 * time, with one division for each run of the innermost axis. */
#include "ops/elementwise/formulas.h"
#include "runtime/vector.cuh"

namespace
{

constexpr int THREADS = 128, GROUPS = 2;

/* A view may start anywhere, and the last group may be short. */
template <class T>
__device__ bool moves_at_once(const T *address, int64_t left)
{
    return left >= 4 && is_aligned<vec<T>>(address);
}

template <class T, bool Strided>
__device__ vec<T> load(const wni_map_arguments &map, int k, int64_t first)
{
    const T *data = static_cast<const T *>(map.operands[k].data);
    T constant = static_cast<T>(map.operands[k].constant);
    vec<T> four = {{constant, constant, constant, constant}};
    int64_t left = map.count - first;
    if (!data || left <= 0)
        return four;
    if (Strided && map.operands[k].strided) {
        int64_t run = 0, offset = 0, stride = map.axes[0].strides[k];
#pragma unroll
        for (int j = 0; j < 4; j++, run--, offset += stride) {
            if (run == 0)
                offset = wni_locate(&map, k, first + j, &run);
            if (j < left)
                four.at[j] = data[offset];
        }
    } else if (moves_at_once(data + first, left)) {
        four = *reinterpret_cast<const vec<T> *>(data + first);
    } else {
#pragma unroll
        for (int j = 0; j < 4; j++)
            if (j < left)
                four.at[j] = data[first + j];
    }
    return four;
}

template <class T>
__device__ void store(T *to, vec<T> four, int64_t left)
{
    if (moves_at_once(to, left)) {
        *reinterpret_cast<vec<T> *>(to) = four;
        return;
    }
#pragma unroll
    for (int j = 0; j < 4; j++)
        if (j < left)
            to[j] = four.at[j];
}

template <class In, class Out, int Operands, Out Formula(In, In, In, int64_t, int), bool Strided>
__global__ void __launch_bounds__(THREADS) map_kernel(const __grid_constant__ wni_map_arguments map)
{
    pdl_wait_and_trigger();
    int64_t start = 4 * (int64_t{blockIdx.x} * THREADS * GROUPS + threadIdx.x);
    vec<In> in[GROUPS][WNI_MAP_OPERANDS] = {};
#pragma unroll
    for (int k = 0; k < Operands; k++)
#pragma unroll
        for (int g = 0; g < GROUPS; g++)
            in[g][k] = load<In, Strided>(map, k, start + 4 * THREADS * g);
#pragma unroll
    for (int g = 0; g < GROUPS; g++) {
        int64_t first = start + 4 * THREADS * g;
        vec<Out> out;
#pragma unroll
        for (int j = 0; j < 4; j++)
            out.at[j] =
                Formula(in[g][0].at[j], in[g][1].at[j], in[g][2].at[j], first + j, map.mode);
        store(static_cast<Out *>(map.result) + first, out, map.count - first);
    }
}

} // namespace

WNI_LAUNCHER(wni_map_cuda)
{
    const auto &map = *static_cast<const wni_map_arguments *>(arguments);
    bool strided = map.operands[0].strided || map.operands[1].strided || map.operands[2].strided;
    void (*kernel)(wni_map_arguments) = nullptr;
    switch (map.formula) {
#define X(name, In, Out, operands, broadcasts, formula)                                            \
    case WNI_##name:                                                                               \
        kernel = strided ? map_kernel<In, Out, operands, wni_formula_##name, broadcasts>           \
                         : map_kernel<In, Out, operands, wni_formula_##name, false>;               \
        break;
        WNI_FORMULAS
#undef X
    }
    launch_dependent(kernel, blocks_for(map.count, 4 * THREADS * GROUPS), THREADS, 0, map, machine);
}
