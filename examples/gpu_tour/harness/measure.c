/* A problem's arrays, and the timing and checking of a step. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../tour.h"

enum { A, B, OUT };

bool stopped(const tour *t)
{
    return t->app.status || wn_error(t->ctx);
}

static size_t count_of(const problem *p, int array)
{
    int64_t inputs = array == B && !p->has_b ? 0 : 1;
    for (int i = 0; i < p->shape.rank; i++)
        inputs *= p->shape.dims[i];
    return (size_t)(array == OUT ? p->outputs : inputs);
}

static void *allocate(tour *t, place where, size_t bytes)
{
    if (stopped(t) || !bytes)
        return NULL;
    void *memory = where == RAM ? malloc(bytes) : t->gpu->allocate(where, bytes);
    if (!memory)
        cli_fail(&t->app, CLI_FAILURE, "out of %s memory; --quick needs less",
                 where == DEVICE ? "device" : "host");
    return memory;
}

static void release(const tour *t, place where, void *memory)
{
    if (where == RAM)
        free(memory);
    else if (memory)
        t->gpu->release(where, memory);
}

static void fill(float *values, size_t count, bool fractions, uint64_t *state)
{
    static const float whole[] = {-4, -3, -2, -1, 1, 2, 3, 4};
    uint64_t bits = *state;
    for (size_t i = 0; i < count; i++) {
        bits = bits * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator */
        values[i] = fractions ? (float)(int)(bits >> 40) * 0x1p-24f : whole[bits >> 61];
    }
    *state = bits;
}

void pose(tour *t, problem p)
{
    for (place where = RAM; where < PLACES; where++)
        for (int i = A; i <= OUT; i++)
            release(t, where, t->arrays[where][i]);
    memset(t->arrays, 0, sizeof t->arrays);
    release(t, DEVICE, t->scratch);
    t->scratch = NULL;
    free(t->answer);

    t->problem = p;
    t->answer = allocate(t, RAM, count_of(&p, OUT) * sizeof(double));
    if (!t->answer)
        return;
    for (int i = A; i <= OUT; i++)
        t->arrays[RAM][i] = allocate(t, RAM, count_of(&p, i) * sizeof(float));
    if (stopped(t))
        return;
    uint64_t state = t->app.options.seed;
    for (int i = A; i <= B; i++)
        fill(t->arrays[RAM][i], count_of(&p, i), p.tolerance > 0, &state);
    p.solve(job_in(t, RAM, RAM), t->answer);
}

/* An array is made in pinned or device memory when a step first asks for it there. */
static float *array_in(tour *t, place where, int array)
{
    float **made = &t->arrays[where][array];
    size_t bytes = count_of(&t->problem, array) * sizeof(float);
    if (where != RAM && !*made && (*made = allocate(t, where, bytes)) && array != OUT)
        t->gpu->copy(*made, t->arrays[RAM][array], bytes);
    return *made;
}

job job_in(tour *t, place from, place to)
{
    return (job){array_in(t, from, A), array_in(t, from, B), array_in(t, to, OUT), t->scratch,
                 t->problem.n};
}

/* Calls `run` ever more times in a row, until the clock can be trusted, and returns the best mean.
 * The first run also loads code and warms caches, so it counts only if it is long. */
static double time_of(tour *t, void (*run)(tour *t, const void *what, int times), const void *what,
                      bool once)
{
    double best = INFINITY, enough = t->quick ? 0 : 0.015;
    for (int times = 0; !stopped(t); times = times ? 2 * times : 1) {
        double start = cli_seconds();
        run(t, what, times ? times : 1);
        double seconds = cli_seconds() - start;
        if (!times && (once || seconds > 0.25))
            return seconds;
        best = times ? fmin(best, seconds / times) : best;
        if (times && seconds > enough)
            break;
    }
    return best;
}

void check(const tour *t, result *r)
{
    const float *out = t->arrays[RAM][OUT];
    int64_t count = stopped(t) ? 0 : t->problem.outputs;
    for (int64_t i = 0; i < count; i++)
        if (out[i] != t->answer[i])
            r->error = fmax(r->error, isnan(out[i]) ? INFINITY : fabs(out[i] / t->answer[i] - 1));
    r->right = r->error <= t->problem.tolerance;
}

static void run_step(tour *t, const void *what, int times)
{
    const step *s = what;
    job j = job_in(t, s->from, s->to);
    for (int i = 1; i <= times; i++) {
        s->run(j);
        const char *failure = s->needs_gpu && (s->wait || i == times) ? t->gpu->wait() : NULL;
        if (failure) {
            cli_fail(&t->app, CLI_FAILURE, "the GPU failed: %s", failure);
            return;
        }
    }
}

result measure(tour *t, step s)
{
    result r = {.on_device = s.from == DEVICE && s.to == DEVICE};
    if (s.needs_gpu && !t->scratch)
        t->scratch = allocate(t, DEVICE, count_of(&t->problem, A) * sizeof(float));
    job j = job_in(t, s.from, s.to);
    if (stopped(t))
        return r;
    /* With NaN in the output, a step cannot pass on the work of the one before. */
    float *out = t->arrays[RAM][OUT];
    size_t bytes = count_of(&t->problem, OUT) * sizeof(float);
    memset(out, 0xff, bytes);
    if (s.to != RAM)
        t->gpu->copy(j.out, out, bytes);
    if (r.on_device)
        r.grid = t->gpu->shape_of(s.run, j);
    r.seconds = time_of(t, run_step, &s, s.once);
    if (s.to != RAM)
        t->gpu->copy(out, j.out, bytes);
    check(t, &r);
    return r;
}

void on_step(tour *t, const char *name, step s)
{
    if (!s.needs_gpu || have_gpu_for(t, name))
        print_row(t, name, measure(t, s));
}

void on_cpu(tour *t, const char *name, void (*run)(job j))
{
    on_step(t, name, (step){.run = run});
}

void on_gpu(tour *t, const char *name, void (*run)(job j))
{
    on_step(t, name, (step){.run = run, .needs_gpu = true, .from = DEVICE, .to = DEVICE});
}

typedef struct {
    wn_tensor *(*op)(const wn_tensor *a, const wn_tensor *b);
    const wn_tensor *a, *b;
} call;

static void run_op(tour *t, const void *what, int times)
{
    const call *c = what;
    for (int i = 0; i < times; i++)
        wn_free(c->op(c->a, c->b));
    wn_wait(t->ctx);
}

void on_warpnet(tour *t, const char *name, wn_tensor *(*op)(const wn_tensor *, const wn_tensor *))
{
    if (stopped(t))
        return;
    const problem *p = &t->problem;
    float **ram = t->arrays[RAM];
    wn_scope_begin(t->ctx);
    call c = {op, wn_tensor_from(t->ctx, p->shape, ram[A]),
              p->has_b ? wn_tensor_from(t->ctx, p->shape, ram[B]) : NULL};
    result r = {.seconds = time_of(t, run_op, &c, false), .on_device = t->gpu != NULL};
    wn_get(op(c.a, c.b), ram[OUT], p->outputs);
    wn_scope_end(t->ctx);
    check(t, &r);
    print_row(t, name, r);
}
