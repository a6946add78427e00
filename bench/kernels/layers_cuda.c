/* Layer norm and pooling, forward and backward, against a copy of as many bytes. The last rows of
 * each result are checked against the CPU backend, which the tests hold to float64. */
#include <math.h>
#include <stdlib.h>

#include "table.h"
#include "tensor/tape.h"

enum { CHECKED_ROWS = 4 };

typedef enum { LAYER_NORM, MAX_POOL, AVERAGE_POOL } layer;

typedef struct {
    layer layer;
    bool backward;
    wn_tensor *x, *weight, *bias, *y, *grad;
} layer_job;

static wn_tensor *forward(const layer_job *j)
{
    return j->layer == LAYER_NORM ? wn_layer_norm(j->x, j->weight, j->bias)
           : j->layer == MAX_POOL ? wn_max_pool(j->x, 2, NULL)
                                  : wn_average_pool(j->x, 2, NULL);
}

/* Going backward, it calls the op's gradient rule alone. */
static wn_tensor *run(const void *job)
{
    const layer_job *j = job;
    if (!j->backward || !j->y)
        return forward(j);
    wn_tensor *grads[WNI_MAX_INPUTS] = {0};
    j->y->node->rule(j->y->node, j->grad, grads);
    return grads[0];
}

static layer_job job_for(layer kind, bool backward, wn_tensor *x)
{
    wn_context *ctx = wn_context_of(x);
    wn_shape last = WN_SHAPE(wn_dim(x, -1));
    layer_job j = {kind, backward, x, wn_full(ctx, last, 1.5f), wn_full(ctx, last, 0.5f),
                   NULL, NULL};
    if (backward) {
        wn_trainable(j.x), wn_trainable(j.weight), wn_trainable(j.bias);
        j.y = forward(&j);
        j.grad = wn_sin(wn_detach(j.y));
    }
    return j;
}

static wn_tensor *last_rows_on(wn_context *cpu, const wn_tensor *t)
{
    wn_tensor *rows = wn_slice(t, 0, wn_dim(t, 0) - CHECKED_ROWS, wn_dim(t, 0));
    float *values = host_copy(rows);
    wn_tensor *copy = wn_tensor_from(cpu, wn_shape_of(rows), values);
    free(values);
    return copy;
}

/* The largest difference, over the largest value. */
static double error_of(const layer_job *j, const wn_tensor *result)
{
    wn_context *cpu = wn_open(&(wn_open_options){.device = "cpu"});
    layer_job same = job_for(j->layer, j->backward, last_rows_on(cpu, j->x));
    wn_tensor *expected = run(&same);
    double error = wn_item(wn_max(wn_abs(wn_sub(last_rows_on(cpu, result), expected)), WN_ALL)) /
                   wn_item(wn_max(wn_abs(expected), WN_ALL));
    return wn_close(cpu) ? INFINITY : error;
}

static void against_a_copy(layer kind, bool backward, wn_shape shape)
{
    static const char *const names[] = {"layer norm", "max pool", "average pool"};
    if (!next_row("%s%s, %lld %s", names[kind], backward ? " back" : "",
                  (long long)shape.dims[shape.rank - 1], kind == LAYER_NORM ? "wide" : "channels"))
        return;
    wn_scope_begin(gpu);
    layer_job j = job_for(kind, backward, wn_uniform(gpu, shape, -2, 2));
    timing own = time_work(gpu, run, &j);
    /* Going backward, layer norm also reads x, and max pooling the places of its maxima. */
    double each = kind == LAYER_NORM ? 2 + backward : kind == MAX_POOL && backward ? 1.5 : 1.25;
    double bytes = 4 * each * (double)wn_count(j.x);
    print_row((row){.seconds = own.seconds,
                    .portable_seconds = time_portable(run, &j).seconds,
                    .rival = "copy",
                    .rival_seconds = time_copy(bytes),
                    .floor = 0.8,
                    .bytes = bytes,
                    .error = own.repeats ? error_of(&j, own.result) : INFINITY,
                    .tolerance = 1e-6});
    wn_scope_end(gpu);
}

ROWS(layers)
{
    static const int64_t widths[] = {64, 768, 1001, 4096};
    for (int i = 0; i < 8; i++)
        against_a_copy(LAYER_NORM, i / 4, WN_SHAPE((1 << 26) / widths[i % 4], widths[i % 4]));
    for (int backward = 0; backward < 2; backward++) {
        against_a_copy(MAX_POOL, backward, WN_SHAPE(256, 64, 64, 64));
        against_a_copy(MAX_POOL, backward, WN_SHAPE(2730, 64, 64, 6));
        against_a_copy(AVERAGE_POOL, backward, WN_SHAPE(256, 64, 64, 64));
    }
}
