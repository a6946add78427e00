/* The table of op cases. A row names an op, a plain float64 reference and a list of sizes. At each
 * size, the op must match the reference, from aligned inputs and from views at an odd offset,
 * repeat its bits in a recording, and pass the gradient check, as must its first and second
 * derivatives. Outputs start out poisoned. */
#ifndef TESTS_OPS_TABLE_H
#define TESTS_OPS_TABLE_H

#include "support/support.h"

enum { OP_INPUTS = 3 };

typedef struct {
    wn_shape shape;
    int64_t count;
    double *at;
} array;

typedef struct {
    wn_shape shapes[OP_INPUTS];
    int64_t args[4]; /* whatever else the op takes, such as an axis */
} op_size;

typedef struct {
    wn_dtype dtype;
    double low, high; /* the range of its values; default -2 to 2 */
    bool is_index;    /* from 0 up to args[3] */
} op_input;

typedef struct {
    const char *name;
    wn_tensor *(*run)(wn_tensor *const *in, const int64_t *args);
    array (*reference)(const array *in, const int64_t *args);
    int input_count;
    const op_size *sizes;
    size_t size_count;
    op_input inputs[OP_INPUTS];
    double tolerance; /* of each element, times 1 + |expected|; default 1e-6 */
    bool no_gradient;
    bool first_order; /* a second derivative must fail, and say so */
} op_case;

/* clang-format off */
#define S(...) {(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}}
#define ONE {0, {0}}
#define AT(...) {.shapes = {__VA_ARGS__}}

#define ANY {WN_FLOAT32, -2, 2, false}
#define POSITIVE {WN_FLOAT32, 0.25, 3, false}
#define INTS {WN_INT32, -300, 300, false}
#define HUGE_INTS {WN_INT32, 0x1p30, 0x1p30 + 3, false} /* all one number as float32 */
#define BYTES {WN_UINT8, 0, 256, false}
#define INDEX {WN_INT32, 0, 0, true}
/* clang-format on */

#define STEP .no_gradient = true
#define EXACT .tolerance = 1e-30
#define SIZES(list) .sizes = (list), .size_count = sizeof(list) / sizeof *(list)

/* The op as an expression of the tensors a, b and c, and of `args`. */
#define RUN(name, call)                                                                            \
    static wn_tensor *run_##name(wn_tensor *const *in, const int64_t *args)                        \
    {                                                                                              \
        wn_tensor *a = in[0], *b = in[1], *c = in[2];                                              \
        (void)b, (void)c, (void)args;                                                              \
        return call;                                                                               \
    }

/* A row is a test of its own: OP(add, run_add, add_reference, 2, SIZES(pairs), EXACT). */
#define OP(name, ...)                                                                              \
    const op_case row_##name = {#name, __VA_ARGS__};                                               \
    TEST(op_##name)                                                                                \
    {                                                                                              \
        check_op(&row_##name);                                                                     \
    }
void check_op(const op_case *op);

/* For references: zeros that last until the test ends, and the two ways to name an element. In
 * `element`, the array is broadcast against `rank` axes. */
array new_array(wn_shape shape);
void coordinates_of(const array *a, int64_t index, int64_t *at);
double *element(const array *a, const int64_t *at, int rank);

/* Values for one input, and a copy of them on the device that starts `offset` elements past an
 * aligned address. */
array draw(wn_shape shape, op_input input, const int64_t *args, uint64_t seed);
wn_tensor *upload(const array *a, wn_dtype dtype, int offset);

#endif
