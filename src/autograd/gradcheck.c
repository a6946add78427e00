/* The gradient check. In float32, a step small enough to ignore a function's bends drowns in
 * rounding. So the check walks a longer line, and compares the change in the function with the
 * integral of its gradient along that line, which holds across any bend or kink. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/random/philox.h"
#include "tensor/tape.h"

enum { COARSE = 2, FINE = 32, ATTEMPTS = 8 };

typedef struct {
    wn_context *ctx;
    wn_tensor *(*function)(void *user);
    void *user;
    double tolerance;
    uint64_t counter; /* the context's, from which every call of the function starts */
    uint64_t draws;   /* of the check's own random numbers */

    /* A result of many elements becomes one number, by a sum with random weights. */
    wn_tensor *weights;
    float *host_weights, *result;
    double rounding; /* the least error of a difference of two such numbers */

    /* The tensor under test, and arrays of its size. */
    wn_tensor *x;
    float *start, *gradient, *direction, *points[2], *gradients[2];
    double size, norm; /* the root mean square of `start`, and the length of `gradient` */
} check;

/* What a walk along the direction showed, all as slopes. */
typedef struct {
    double reach;             /* it went from -reach to reach */
    double measured, claimed; /* by the function's values, and by its gradients */
    double noise, bend;       /* how far rounding, and what lies between the stops, may part them */
    double scale;             /* what the tolerance is relative to */
    bool flat;                /* the function never changed */
} walk;

static void randomize(check *c, float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i += 4) {
        wni_bits bits = wni_philox(0, 0, c->draws++);
        for (int j = 0; j < 4 && i + j < count; j++) /* 0.5 to 1.5, of either sign */
            values[i + j] = wni_unit_interval(bits.word[j]) + (bits.word[j] & 1 ? 0.5f : -1.5f);
    }
}

static wn_tensor *call_function(check *c)
{
    wn_context *ctx = c->ctx;
    wni_upload(ctx, &ctx->device->machine.state->counter, &c->counter, sizeof c->counter);
    wni_caller caller = wni_callback_begin(ctx);
    wn_tensor *y = ctx->status ? NULL : c->function(c->user);
    while (ctx->depth > ctx->floor) /* it may return from inside scopes of its own */
        wni_end(ctx, y && y->object.ctx == ctx ? y : NULL);
    wni_callback_end(ctx, caller);
    if (!y)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the function returned NULL");
    bool usable = y && wni_accept(ctx, y, &wni_tensor_kind) &&
                  wni_expect_dtype(y, WN_FLOAT32, "the function's result");
    return usable ? y : NULL;
}

/* The function's value and gradient at a point. */
static double evaluate(check *c, const float *point, float *gradient)
{
    wni_begin(c->ctx);
    wn_set(c->x, point, c->x->count);
    wn_zero_grad(WN_TENSORS(c->x));
    wn_tensor *y = call_function(c);
    wn_get(y, c->result, c->weights->count);
    if (wni_is_taped(y))
        wn_backward(wn_sum(wn_mul(y, c->weights), WN_ALL));
    wn_get(wn_grad(c->x), gradient, c->x->count);
    wni_end(c->ctx, NULL);
    double value = 0;
    for (int64_t i = 0; i < c->weights->count; i++)
        value += (double)c->result[i] * c->host_weights[i];
    return c->ctx->status ? NAN : value;
}

/* How far along the walk a stop lies, from 0 to 1. Even legs could fall in step with rounding. */
static double place_of(int stop, int legs)
{
    return (stop + (legs == FINE && stop < legs ? 0.4 * sin(stop * stop) : 0)) / legs;
}

/* The trapezoid rule, over the points as float32 rounds them. A wrong gradient misses in proportion
 * to a leg's length, while rounding and jumps make the misses scatter, which measures them. */
static walk take_walk(check *c, double reach, int legs)
{
    walk w = {.reach = reach, .flat = true};
    double before = 0, squares = 0, misses[FINE + 1];
    for (int stop = 0; stop <= legs; stop++) {
        float *x = c->points[stop & 1], *g = c->gradients[stop & 1];
        const float *last_x = c->points[~stop & 1], *last_g = c->gradients[~stop & 1];
        double along = reach * (2 * place_of(stop, legs) - 1);
        for (int64_t i = 0; i < c->x->count; i++)
            x[i] = (float)(c->start[i] + along * c->direction[i]);
        double value = evaluate(c, x, g), at_first = 0, at_last = 0;
        for (int64_t i = 0; stop && i < c->x->count; i++) {
            double step = isfinite(x[i]) ? (double)x[i] - last_x[i] : 0;
            at_first += last_g[i] * step;
            at_last += g[i] * step;
        }
        double change = stop ? value - before : 0, predicted = (at_first + at_last) / 2;
        w.measured += change / (2 * reach);
        w.claimed += predicted / (2 * reach);
        w.bend += fabs(at_last - at_first) / 2 / (2 * reach);
        w.flat &= change == 0;
        misses[stop] = (change - predicted) / (2 * reach);
        before = value;
    }
    for (int stop = 1; stop <= legs; stop++) {
        double length = place_of(stop, legs) - place_of(stop - 1, legs);
        squares += pow(misses[stop] - length * (w.measured - w.claimed), 2);
    }
    double scatter = sqrt(squares / legs);
    w.noise = c->rounding / (2 * reach) + (legs == FINE ? 6 * scatter : 0);
    w.scale = fmax(fmax(fabs(w.measured), fabs(w.claimed)), c->norm / sqrt((double)c->x->count));
    return w;
}

static double gap(const walk *w)
{
    return fabs(w->measured - w->claimed);
}

/* Whether a walk missed only because the function jumps on the way, as the derivative of a ReLU
 * does. Its misses then scatter widely, and shorter walks agree, where a wrong gradient would show
 * as large a gap in them. */
static bool crossed_jumps(check *c, const walk *missed, double shortest)
{
    int agreed = 0;
    double reach = missed->reach;
    while (gap(missed) < 4 * missed->noise && agreed < 2 && (reach /= 2) >= shortest) {
        walk w = take_walk(c, reach, COARSE);
        double allowed = c->tolerance * w.scale + w.noise;
        agreed += gap(&w) <= allowed && allowed < gap(missed) / 4;
    }
    return agreed == 2;
}

/* Whether the gradient is wrong along the direction. The walk is as short as rounding allows. A
 * quick one that agrees settles it; else careful ones follow until their length suits. */
static bool is_wrong(check *c, walk *w)
{
    double squares = 0, slope = 0, moving = 0;
    for (int64_t i = 0; i < c->x->count; i++) {
        squares += (double)c->direction[i] * c->direction[i];
        moving += c->direction[i] != 0;
    }
    for (int64_t i = 0; i < c->x->count; i++) {
        c->direction[i] = (float)(c->direction[i] / sqrt(squares));
        slope += (double)c->direction[i] * c->gradient[i];
    }
    slope = fmax(fabs(slope), c->norm / sqrt((double)c->x->count));
    double longest = 0.1 * fmax(c->size, 0.1) * sqrt(moving);
    double shortest = fmax(c->size, 1e-3) * 0x1p-16 * sqrt(moving);
    double reach = fmin(longest, fmax(shortest, 2 * c->rounding / (c->tolerance * slope)));

    for (int attempt = 0; attempt < ATTEMPTS && !c->ctx->status; attempt++) {
        *w = take_walk(c, reach, COARSE);
        if (gap(w) <= c->tolerance * w->scale + w->noise) {
            w->bend = 0;
            return false;
        }
        if (isfinite(gap(w)))
            *w = take_walk(c, reach, FINE);
        bool may_grow = reach < longest;
        if (gap(w) > c->tolerance * w->scale + w->noise + w->bend && !(w->flat && may_grow))
            return !crossed_jumps(c, w, shortest);
        if (gap(w) <= c->tolerance * w->scale)
            return false;
        if (!isfinite(gap(w)) || (w->bend > w->noise && !w->flat))
            reach = longest = reach / 8; /* it left the function's domain, or bends too much */
        else if (may_grow)
            reach = fmin(longest, 8 * reach);
        else
            break;
    }
    return false;
}

/* Halves a wrong direction down to one element, keeping the half that misses by more. */
static int64_t suspect(check *c, double reach, float *whole)
{
    size_t bytes = wni_bytes(c->x);
    memcpy(whole, c->direction, bytes);
    int64_t ends[3] = {0, 0, c->x->count};
    while (ends[2] - ends[0] > 1) {
        ends[1] = (ends[0] + ends[2]) / 2;
        walk halves[2];
        for (int h = 0; h < 2; h++) {
            memset(c->direction, 0, bytes);
            memcpy(c->direction + ends[h], whole + ends[h],
                   (size_t)(ends[h + 1] - ends[h]) * sizeof(float));
            halves[h] = take_walk(c, reach, 1);
        }
        ends[gap(&halves[0]) >= gap(&halves[1]) ? 2 : 0] = ends[1];
    }
    return ends[0];
}

static void report(check *c, const char *name, const char *along, walk w, float *spare,
                   wn_gradcheck_result *result)
{
    int64_t element = suspect(c, w.reach, spare);
    memset(c->direction, 0, wni_bytes(c->x));
    c->direction[element] = 1;
    walk one = {0};
    char detail[160];
    if (is_wrong(c, &one)) {
        result->element = element;
        snprintf(detail, sizeof detail, "element %" PRId64 " has %.4g and should have %.4g",
                 element, one.claimed, one.measured);
    } else {
        snprintf(detail, sizeof detail, "no single element stands out");
    }
    result->error = gap(&w) / w.scale;
    wni_fail(
        c->ctx, WN_ERROR_GRADIENT,
        "the gradient of %s, of shape %s, is wrong: along %s it gives a slope of %.4g, and the "
        "function has %.4g; %s (noise floor %.2g)",
        name, wni_show(&c->x->shape).text, along, w.claimed, w.measured, detail,
        one.noise + one.bend + c->tolerance * one.scale);
}

static void judge(check *c, const char *name, int directions, float *spare,
                  wn_gradcheck_result *result)
{
    int64_t count = c->x->count;
    evaluate(c, c->start, c->gradient);
    c->size = c->norm = 0;
    for (int64_t i = 0; i < count; i++) {
        c->size += isfinite(c->start[i]) ? (double)c->start[i] * c->start[i] : 0;
        c->norm += (double)c->gradient[i] * c->gradient[i];
        if (!isfinite(c->gradient[i]) && !c->ctx->status)
            wni_fail(c->ctx, WN_ERROR_GRADIENT, "the gradient of %s is %g at element %" PRId64,
                     name, c->gradient[i], result->element = i);
    }
    c->size = sqrt(c->size / (double)count);
    c->norm = sqrt(c->norm);
    for (int d = c->norm > 0 ? 0 : 1; d <= directions && !c->ctx->status; d++) {
        if (d == 0)
            memcpy(c->direction, c->gradient, wni_bytes(c->x));
        else
            randomize(c, c->direction, count);
        walk w = {0};
        if (is_wrong(c, &w)) {
            report(c, name, d ? "a random direction" : "itself", w, spare, result);
        } else if (d == 0) {
            result->error = fmax(result->error, gap(&w) / w.scale);
            result->noise =
                fmax(result->noise, isfinite(gap(&w)) ? (w.noise + w.bend) / w.scale : INFINITY);
        }
    }
}

/* Checks one tensor, and puts its values and gradient back whatever happens. */
static void check_tensor(check *c, const char *name, int directions, wn_gradcheck_result *result)
{
    wn_context *ctx = c->ctx;
    int64_t count = c->x->count;
    float *spare;
    float **arrays[] = {&c->start,     &c->gradient,     &c->direction,    &c->points[0],
                        &c->points[1], &c->gradients[0], &c->gradients[1], &spare};
    size_t array_count = sizeof arrays / sizeof *arrays;
    float *memory = wni_calloc(ctx, array_count, wni_bytes(c->x));
    if (!memory)
        return;
    for (size_t i = 0; i < array_count; i++)
        *arrays[i] = memory + i * (size_t)count;
    if (!wn_get(c->x, c->start, count)) {
        judge(c, name, directions, spare, result);
        ctx->device->backend->upload(ctx->device, wni_write(c->x), c->start, wni_bytes(c->x));
    }
    free(memory);
}

static void choose_weights(check *c)
{
    wni_begin(c->ctx);
    wn_tensor *y = call_function(c);
    c->host_weights = y ? wni_calloc(c->ctx, 2, wni_bytes(y)) : NULL;
    if (c->host_weights) {
        c->result = c->host_weights + y->count;
        randomize(c, c->host_weights, y->count);
        if (y->count)
            c->host_weights[0] = 1;
        c->weights = wn_tensor_from(c->ctx, y->shape, c->host_weights);
        wn_get(y, c->result, y->count);
        for (int64_t i = 0; i < y->count; i++)
            c->rounding += pow((double)c->result[i] * c->host_weights[i], 2);
        c->rounding = 2 * FLT_EPSILON * sqrt(c->rounding);
    }
    if (!isfinite(c->rounding))
        wni_fail(c->ctx, WN_ERROR_VALUE, "the function's result is not finite");
    c->weights = wni_end(c->ctx, c->weights);
}

/* A tensor under test collects the check's gradients in memory of the check's. */
typedef struct {
    wn_tensor *tensor;    /* held, whatever the function frees */
    wn_tensor *collected; /* its gradient from before */
} subject;

static bool swap_in(subject *s, const wn_tensor *t)
{
    wn_tensor *own = wn_zeros(t->object.ctx, t->shape);
    if (!own || !(s->tensor = wni_hold(t)))
        return false;
    s->collected = t->node->grad;
    t->node->grad = wni_adopt(own);
    return true;
}

static void swap_out(const subject *s)
{
    wni_drop(s->tensor->node->grad);
    s->tensor->node->grad = s->collected;
    wni_drop(s->tensor);
}

wn_gradcheck_result wn_gradcheck(wn_tensor *(*function)(void *user), void *user, wn_tensors tensors,
                                 const wn_gradcheck_options *options)
{
    wn_gradcheck_result result = {.tensor = -1, .element = -1};
    wn_gradcheck_options o = options ? *options : (wn_gradcheck_options){0};
    wn_context *ctx = wni_operands(__func__, tensors, true);
    if (!ctx) {
        result.status = wni_refusal(tensors.count > 0 && tensors.items ? tensors.items[0] : NULL);
        return result;
    }
    if (!function)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the function is NULL");
    if (!(o.tolerance >= 0) || o.directions < 0)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the tolerance and directions must not be negative");
    if (ctx->no_grad)
        wni_fail(ctx, WN_ERROR_STATE, "there are no gradients after wn_no_grad_begin");
    for (int i = 0; i < tensors.count; i++)
        wni_grad_of(tensors.items[i]);
    check c = {ctx, function, user, .tolerance = o.tolerance ? o.tolerance : 0.01};
    uint64_t *counter = &ctx->device->machine.state->counter;
    subject *subjects = wni_calloc(ctx, (size_t)tensors.count, sizeof *subjects);
    if (!function || !subjects || wni_download(ctx, &c.counter, counter, sizeof c.counter)) {
        free(subjects);
        result.status = ctx->status;
        return result;
    }

    wni_begin(ctx);
    int swapped = 0;
    while (swapped < tensors.count && swap_in(&subjects[swapped], tensors.items[swapped]))
        swapped++;
    wn_precision precision = ctx->options.precision;
    ctx->options.precision = WN_FP32;
    choose_weights(&c);
    for (int i = 0; i < swapped && c.weights && !ctx->status; i++) {
        char name[32];
        snprintf(name, sizeof name, "tensor %d", i);
        c.x = subjects[i].tensor;
        if (c.x->count && !c.x->node->frozen)
            check_tensor(&c, o.names ? o.names[i] : name, o.directions ? o.directions : 3, &result);
        result.tensor = ctx->status == WN_ERROR_GRADIENT ? i : -1;
    }
    ctx->options.precision = precision;
    while (swapped--)
        swap_out(&subjects[swapped]);
    wni_end(ctx, NULL);
    ctx->device->backend->upload(ctx->device, counter, &c.counter, sizeof c.counter);
    free(c.host_weights);
    free(subjects);
    result.status = ctx->status;
    return result;
}
