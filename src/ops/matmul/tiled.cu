#include "ops/matmul/product.h"
#include "runtime/kernel.cuh"

/* One thread an element of c. */
static __global__ void multiply(wni_product p)
{
    for (int64_t at = grid_thread(); at < p.m * p.n; at += grid_threads())
        wni_product_element(&p, at / p.n, at % p.n);
}

WNI_LAUNCHER(wni_product_cuda)
{
    const wni_product &p = *static_cast<const wni_product *>(arguments);
    multiply<<<blocks_for(p.m * p.n, 128), 128, 0, stream_of(machine)>>>(p);
}

static __global__ void slope(wni_slope_pass s)
{
    for (int64_t i = grid_thread(); i < s.count; i += grid_threads())
        wni_slope_element(&s, i);
}

WNI_LAUNCHER(wni_slope_pass_cuda)
{
    const wni_slope_pass &s = *static_cast<const wni_slope_pass *>(arguments);
    slope<<<blocks_for(s.count, 256), 256, 0, stream_of(machine)>>>(s);
}
