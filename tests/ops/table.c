/* Runs the rows of the table of op cases. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/tape.h"

#include "ops/table.h"

enum { GUARD = 4, LARGE = 50000, TOO_LARGE_FOR_GRADIENTS = 300000, SMALL = 4000 };

array new_array(wn_shape shape)
{
    array a = {shape, wni_shape_count(ctx, &shape), NULL};
    a.at = test_memory((size_t)a.count * sizeof *a.at);
    return a;
}

void coordinates_of(const array *a, int64_t index, int64_t *at)
{
    for (int axis = a->shape.rank - 1; axis >= 0; index /= a->shape.dims[axis--])
        at[axis] = index % a->shape.dims[axis];
}

double *element(const array *a, const int64_t *at, int rank)
{
    int64_t index = 0;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        int64_t size = a->shape.dims[axis];
        index = index * size + (size == 1 ? 0 : at[rank - a->shape.rank + axis]);
    }
    return &a->at[index];
}

array draw(wn_shape shape, op_input input, const int64_t *args, uint64_t seed)
{
    bool given = input.low != input.high;
    double low = given ? input.low : input.is_index ? 0 : -2;
    double high = given ? input.high : input.is_index ? (double)args[3] : 2;
    array a = new_array(shape);
    for (int64_t i = 0; i < a.count; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        double value = low + (high - low) * (double)(seed >> 11) * 0x1p-53;
        a.at[i] = input.dtype == WN_FLOAT32 ? (float)value : floor(value);
    }
    return a;
}

/* Guards on both sides are NaN or huge, and so spoil any result that reads them. */
wn_tensor *upload(const array *a, wn_dtype dtype, int offset)
{
    int64_t first = (int64_t)4 * GUARD + offset, total = first + a->count + GUARD;
    void *raw = memset(test_memory((size_t)total * 4), 0xff, (size_t)total * 4);
    for (int64_t i = 0; i < a->count; i++) {
        if (dtype == WN_FLOAT32)
            ((float *)raw)[first + i] = (float)a->at[i];
        else if (dtype == WN_INT32)
            ((int32_t *)raw)[first + i] = (int32_t)a->at[i];
        else
            ((uint8_t *)raw)[first + i] = (uint8_t)a->at[i];
    }
    return wni_view(wni_from_host(ctx, WN_SHAPE(total), dtype, raw), a->shape, first);
}

typedef struct {
    const op_case *op;
    const op_size *size;
    wn_tensor *in[OP_INPUTS];
} trial;

static wn_tensor *run(void *user)
{
    const trial *t = user;
    return t->op->run(t->in, t->size->args);
}

static void expect(const trial *t, bool holds, const char *what)
{
    if (!holds)
        fail_msg("%s at size %d, %s: %s %s", t->op->name, (int)(t->size - t->op->sizes),
                 wni_show(&t->size->shapes[0]).text, what, wn_error_message(ctx));
}

static void compare(const trial *t, const wn_tensor *y, const array *expected, double tolerance)
{
    wn_shape shape = wn_shape_of(y);
    expect(t, y && wni_same_shape(&shape, &expected->shape), "no result of the right shape");
    const double *actual = values_of(y);
    for (int64_t i = 0; i < expected->count; i++) {
        double a = actual[i], e = expected->at[i];
        if (a == e || (isnan(a) && isnan(e)) || fabs(a - e) <= tolerance * (1 + fabs(e)))
            continue;
        print_error("element %lld is %.9g, not %.9g\n", (long long)i, a, e);
        expect(t, false, "a wrong value");
    }
}

/* Derivatives of the op by all its float inputs, end to end. The sum that is differentiated has
 * trainable weights, so that the rules get a gradient that is on the tape. */
typedef struct {
    trial *trial;
    wn_tensor *tensors[OP_INPUTS + 2]; /* the inputs, then the weights for each order */
    int inputs, order;
} derivation;

static wn_tensor *derive(void *user)
{
    const derivation *d = user;
    wn_tensor *y = run(d->trial), *parts[OP_INPUTS];
    for (int order = 0; order < d->order; order++) {
        wn_derivatives(wn_mul(y, d->tensors[d->inputs + order]),
                       (wn_tensors){d->inputs, d->tensors}, parts);
        for (int k = 0; k < d->inputs; k++)
            parts[k] = wn_reshape(parts[k], WN_SHAPE(wn_count(parts[k])));
        y = wn_concat((wn_tensors){d->inputs, parts}, 0);
    }
    return y;
}

static array as_array(const wn_tensor *t)
{
    return (array){wn_shape_of(t), wn_count(t), values_of(t)};
}

static void check_derivatives(trial *t, wn_tensors floats)
{
    derivation d = {.trial = t};
    wn_tensor *y = run(t), *grads[OP_INPUTS];
    for (int k = 0; k < floats.count; k++) {
        if (wn_derivative(y, floats.items[k]))
            d.tensors[d.inputs++] = floats.items[k];
        else /* some rows use an input only for its shape */
            assert_error(WN_ERROR_ARGUMENT, "not computed from input 0");
    }
    for (d.order = 1; d.order <= 2; d.order++) {
        array weights = draw(wn_shape_of(y), (op_input)ANY, NULL, (uint64_t)d.order);
        d.tensors[d.inputs + d.order - 1] = wn_trainable(upload(&weights, WN_FLOAT32, 0));
        y = derive(&d);
        expect(t, y, "no derivative");
        if (d.order == 1) {
            wn_zero_grad(floats);
            wn_backward(wn_sum(wn_mul(run(t), d.tensors[d.inputs]), WN_ALL));
            for (int k = 0; k < d.inputs; k++)
                grads[k] = wn_reshape(wn_grad(d.tensors[k]), WN_SHAPE(wn_count(d.tensors[k])));
            array collected = as_array(wn_concat((wn_tensors){d.inputs, grads}, 0));
            compare(t, y, &collected, 2e-4);
        }
        if (t->op->first_order) {
            wn_backward(wn_sum(y, WN_ALL));
            assert_error(WN_ERROR_STATE, "has only a first derivative");
            return;
        }
        array expected = as_array(y);
        wn_record_begin(ctx);
        wn_tensor *replayed = derive(&d);
        wn_replay(wn_record_end(ctx));
        compare(t, replayed, &expected, 0);
        wn_tensors all = {d.inputs + d.order, d.tensors};
        wn_gradcheck_options options = {.tolerance = 5e-3, .directions = 1};
        expect(t, !wn_gradcheck(derive, &d, all, &options).status,
               d.order == 1 ? "at second order:" : "at third order:");
    }
}

static void check_gradients(trial *t, int64_t largest)
{
    wn_tensor *floats[OP_INPUTS];
    int count = 0;
    for (int k = 0; k < t->op->input_count; k++)
        if (wn_dtype_of(t->in[k]) == WN_FLOAT32)
            floats[count++] = wn_trainable(t->in[k]);
    wn_tensor *y = run(t);
    if (!count || wn_dtype_of(y) != WN_FLOAT32)
        return;
    expect(t, !wn_backward(wn_sum(y, WN_ALL)), "the backward pass failed"); /* empty ones too */
    wn_gradcheck_options options = {.tolerance = 2e-3, .directions = largest > LARGE ? 1 : 2};
    expect(t, !wn_gradcheck(run, t, (wn_tensors){count, floats}, &options).status, "");
    if (wni_is_taped(run(t)) && wni_max(largest, wn_count(y)) <= SMALL)
        check_derivatives(t, (wn_tensors){count, floats});
}

static void check_size(const op_case *op, const op_size *size)
{
    int64_t largest = 0;
    for (int k = 0; k < op->input_count; k++)
        largest = wni_max(largest, wni_shape_count(ctx, &size->shapes[k]));
    if (largest > LARGE && getenv("WARPNET_TEST_QUICK"))
        return;
    array in[OP_INPUTS];
    for (int k = 0; k < op->input_count; k++)
        in[k] = draw(size->shapes[k], op->inputs[k], size->args, (uint64_t)k * 977 + 1);
    array expected = op->reference(in, size->args);
    trial t = {op, size, {0}};
    for (int offset = 1; offset >= 0; offset--) {
        for (int k = 0; k < op->input_count; k++)
            t.in[k] = upload(&in[k], op->inputs[k].dtype, offset);
        compare(&t, run(&t), &expected, op->tolerance ? op->tolerance : 1e-6);
    }
    expected.at = values_of(run(&t));
    wn_record_begin(ctx);
    wn_tensor *replayed = run(&t);
    wn_replay(wn_record_end(ctx));
    compare(&t, replayed, &expected, 0);
    if (!op->no_gradient && largest < TOO_LARGE_FOR_GRADIENTS)
        check_gradients(&t, largest);
}

void check_op(const op_case *op)
{
    for (size_t i = 0; i < op->size_count; i++) {
        wn_scope_begin(ctx);
        check_size(op, &op->sizes[i]);
        wn_scope_end(ctx);
    }
}
