/* Seeded random expression graphs, made of the table's rows. Every value, and the gradient of every
 * leaf, must agree with float64, and so the two backends agree with each other. */
#include <math.h>
#include <stdlib.h>

#include "tensor/tensor.h"

#include "ops/table.h"

/* clang-format off */
#define ROWS \
    X(add, NO_AXIS) X(sub, NO_AXIS) X(mul, NO_AXIS) X(minimum, NO_AXIS) \
    X(maximum, NO_AXIS) X(neg, NO_AXIS) X(abs, NO_AXIS) X(sin, NO_AXIS) \
    X(exp, NO_AXIS) X(square, NO_AXIS) X(clamp, NO_AXIS) X(relu, NO_AXIS) \
    X(tanh, NO_AXIS) X(gelu, NO_AXIS) X(sigmoid, NO_AXIS) X(reshape, NO_AXIS) \
    X(matmul, NO_AXIS) X(concat, AXIS) X(slice, RANGE) X(transpose, AXES) X(sum, AXIS) \
    X(mean, AXIS) X(variance, AXIS) X(max, AXIS) X(softmax, AXIS) X(log_softmax, AXIS) \
    X(cumsum, AXIS) X(reversed_sum, AXIS)
/* clang-format on */

typedef enum { NO_AXIS, AXIS, RANGE, AXES } needs;

#define X(name, takes) extern const op_case row_##name;
ROWS
#undef X

    static const struct {
    const op_case *op;
    needs takes;
} rows[] = {
#define X(name, takes) {&row_##name, takes},
    ROWS
#undef X
};

enum { LEAVES = 4, NODES = 18, MOST_ELEMENTS = 2000 };

typedef struct {
    const op_case *op; /* NULL for a leaf */
    int from[OP_INPUTS];
    int64_t args[4];
    array value, weights; /* the loss is a weighted sum of all nodes */
    wn_tensor *tensor;
} node;

static uint64_t seed;

static int below(int64_t limit)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int)((seed >> 33) % (uint64_t)limit);
}

static array noise(wn_shape shape)
{
    return draw(shape, (op_input)ANY, NULL, (uint64_t)below(INT32_MAX));
}

static array reference_of(const node *n, const array *values)
{
    array in[OP_INPUTS];
    for (int k = 0; k < OP_INPUTS; k++)
        in[k] = values[n->from[k]];
    return n->op->reference(in, n->args);
}

/* Tries a random op on earlier nodes. False if it refuses their shapes, or the result is unwieldy.
 */
static bool grow(node *nodes, array *values, int count)
{
    node *n = &nodes[count];
    int row = below(sizeof rows / sizeof *rows);
    wn_tensor *in[OP_INPUTS];
    *n = (node){.op = rows[row].op};
    for (int k = 0; k < OP_INPUTS; k++)
        in[k] = nodes[n->from[k] = below(count)].tensor;
    wn_shape shape = wn_shape_of(in[0]);
    if (rows[row].takes != NO_AXIS && !shape.rank)
        return false;
    if (rows[row].takes != NO_AXIS) {
        n->args[0] = below(shape.rank);
        int64_t length = shape.dims[n->args[0]];
        n->args[1] = below(rows[row].takes == AXES ? shape.rank : length);
        n->args[2] = length - below(length - wni_min(n->args[1], length - 1));
    }
    n->tensor = n->op->run(in, n->args);
    if (!n->tensor) {
        assert_error(WN_ERROR_SHAPE, "");
        return false;
    }
    if (wn_count(n->tensor) > MOST_ELEMENTS)
        return false;
    values[count] = reference_of(n, values);
    for (int64_t i = 0; i < values[count].count; i++)
        if (fabs(values[count].at[i]) > 20)
            return false;
    return true;
}

/* The float64 loss, with one leaf moved along a direction. */
static double loss_at(const node *nodes, int leaf, const array *direction, double step)
{
    array values[NODES];
    double loss = 0;
    for (int n = 0; n < NODES; n++) {
        values[n] = nodes[n].op ? reference_of(&nodes[n], values) : new_array(nodes[n].value.shape);
        for (int64_t i = 0; i < values[n].count; i++) {
            if (!nodes[n].op)
                values[n].at[i] = nodes[n].value.at[i] + (n == leaf ? step * direction->at[i] : 0);
            loss += values[n].at[i] * nodes[n].weights.at[i];
        }
    }
    return loss;
}

static void check_leaf(int graph, const node *nodes, int leaf)
{
    const double step = 1e-7, *gradient = values_of(wn_grad(nodes[leaf].tensor));
    array direction = noise(nodes[leaf].value.shape);
    double claimed = 0, size = 1;
    for (int64_t i = 0; i < direction.count; i++) {
        claimed += gradient[i] * direction.at[i];
        size += fabs(gradient[i] * direction.at[i]);
    }
    double slope =
        (loss_at(nodes, leaf, &direction, step) - loss_at(nodes, leaf, &direction, -step)) /
        (2 * step);
    if (!(fabs(claimed - slope) <= 1e-4 * size))
        fail_msg("graph %d, leaf %d: a slope of %.9g, not %.9g", graph, leaf, claimed, slope);
}

static void check_graph(int graph)
{
    node nodes[NODES] = {0};
    array values[NODES];
    seed = (uint64_t)graph * 0x9e3779b97f4a7c15u;
    const int64_t sizes[] = {1, 2 + below(4), 2 + below(12)};
    wn_tensor *loss = wn_zeros(ctx, WN_SCALAR);
    for (int n = 0; n < NODES; n++) {
        if (n < LEAVES) {
            wn_shape shape = {.rank = n % 2 ? 2 : below(4)};
            for (int axis = 0; axis < shape.rank; axis++)
                shape.dims[axis] = sizes[below(3)];
            values[n] = noise(shape);
            nodes[n].tensor = wn_trainable(upload(&values[n], WN_FLOAT32, below(4)));
        }
        while (n >= LEAVES && !grow(nodes, values, n))
            continue;
        nodes[n].value = values[n];
        nodes[n].weights = noise(values[n].shape);
        const double *actual = values_of(nodes[n].tensor);
        for (int64_t i = 0; i < values[n].count; i++)
            if (!(fabs(actual[i] - values[n].at[i]) <= 5e-5 * (1 + fabs(values[n].at[i]))))
                fail_msg("graph %d, node %d: %.9g, not %.9g", graph, n, actual[i], values[n].at[i]);
        wn_tensor *weights = upload(&nodes[n].weights, WN_FLOAT32, 0);
        loss = wn_add(loss, wn_sum(wn_mul(nodes[n].tensor, weights), WN_ALL));
    }
    wn_backward(loss);
    for (int leaf = 0; leaf < LEAVES; leaf++)
        check_leaf(graph, nodes, leaf);
}

TEST(random_graphs_agree_with_float64)
{
    for (int graph = 0; graph < (getenv("WARPNET_TEST_QUICK") ? 20 : 500); graph++) {
        wn_scope_begin(ctx);
        check_graph(graph);
        wn_scope_end(ctx);
    }
}
