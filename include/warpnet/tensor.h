/* Tensors: contiguous, row-major arrays in the device's memory. A negative axis counts from the
 * end. Work is queued; only a call that returns values to the host waits for it. */
#ifndef WARPNET_TENSOR_H
#define WARPNET_TENSOR_H

#include "base.h"

typedef enum { WN_FLOAT32, WN_INT32, WN_UINT8 } wn_dtype;

#define WN_MAX_RANK 8  /* axes of a tensor */
#define WN_MAX_DIMS 16 /* entries of a wn_shape, which also lists a network's widths */

/* WN_SHAPE(2, 3), or at run time: wn_shape s = {0}; s.dims[s.rank++] = 2; */
typedef struct {
    int rank;
    int64_t dims[WN_MAX_DIMS];
} wn_shape;

/* WN_TENSORS(a, b), which takes const handles too, or at run time: (wn_tensors){count, array}. It
 * does not own the array. */
typedef struct {
    int count;
    wn_tensor *const *items;
} wn_tensors;

#ifdef __cplusplus
template <class... Sizes>
wn_shape wn_shape_list(Sizes... sizes)
{
    return wn_shape{sizeof...(sizes), {static_cast<int64_t>(sizes)...}};
}
template <int Count>
wn_tensors wn_tensor_list(const wn_tensor *const (&items)[Count])
{
    return wn_tensors{Count, const_cast<wn_tensor *const *>(items)};
}
#define WN_SHAPE(...) wn_shape_list(__VA_ARGS__)
#define WN_SCALAR wn_shape_list()
#define WN_TENSORS(...) wn_tensor_list({__VA_ARGS__}) /* in C++, only as a call's argument */
#else
#define WN_SHAPE(...)                                                                              \
    ((wn_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define WN_SCALAR ((wn_shape){0, {0}})
#define WN_TENSORS(...)                                                                            \
    ((wn_tensors){(int)(sizeof((const wn_tensor *[]){__VA_ARGS__}) / sizeof(wn_tensor *)),         \
                  (void *)(const wn_tensor *[]){__VA_ARGS__}})
#endif

WN_BEGIN_API

/* New tensors with a copy of host values. */
wn_tensor *wn_tensor_from(wn_context *ctx, wn_shape shape, const float *values);
wn_tensor *wn_tensor_from_int32(wn_context *ctx, wn_shape shape, const int32_t *values);
wn_tensor *wn_tensor_from_uint8(wn_context *ctx, wn_shape shape, const uint8_t *values);

/* New tensors made on the device. */
wn_tensor *wn_zeros(wn_context *ctx, wn_shape shape);
wn_tensor *wn_ones(wn_context *ctx, wn_shape shape);
wn_tensor *wn_full(wn_context *ctx, wn_shape shape, float value);
wn_tensor *wn_arange(wn_context *ctx, int64_t count); /* int32: 0, 1, ..., count - 1 */

/* These answer even while an error stands, and give zeros for a NULL handle. */
wn_shape wn_shape_of(const wn_tensor *t);
int64_t wn_dim(const wn_tensor *t, int axis);
int64_t wn_count(const wn_tensor *t);
wn_dtype wn_dtype_of(const wn_tensor *t);
wn_context *wn_context_of(const wn_tensor *t);

/* Copies to and from the host. `count` is the host array's length, and must be wn_count(t). */
wn_status wn_get(const wn_tensor *t, float *values, int64_t count);
wn_status wn_get_int32(const wn_tensor *t, int32_t *values, int64_t count);
wn_status wn_get_uint8(const wn_tensor *t, uint8_t *values, int64_t count);
wn_status wn_set(wn_tensor *t, const float *values, int64_t count);
wn_status wn_set_int32(wn_tensor *t, const int32_t *values, int64_t count);
wn_status wn_set_uint8(wn_tensor *t, const uint8_t *values, int64_t count);
/* The value of a tensor of one element, of any type. NaN on an error. */
double wn_item(const wn_tensor *t);
/* Prints the type, shape and values to stdout, leaving out the middle of long axes. */
wn_status wn_print(const wn_tensor *t);

WN_END_API

#endif
