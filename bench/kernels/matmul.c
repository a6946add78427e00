/* Matmuls on the CPU against OpenBLAS, which is loaded if the system has it. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "matmul.h"

void make_operands(wn_context *ctx, matmul_job *job, float least)
{
    int m = job->m, n = job->n, k = job->k;
    job->a = wn_uniform(ctx, job->transpose_a ? WN_SHAPE(k, m) : WN_SHAPE(m, k), least, 1);
    job->b = wn_uniform(ctx, job->transpose_b ? WN_SHAPE(n, k) : WN_SHAPE(k, n), least, 1);
}

wn_tensor *our_matmul(const void *job)
{
    const matmul_job *p = job;
    return wn_matmul_with(
        p->a, p->b,
        &(wn_matmul_options){.transpose_a = p->transpose_a, .transpose_b = p->transpose_b});
}

wn_tensor *rival_matmul(const wni_kernel *kernel, const matmul_job *job)
{
    wn_context *ctx = job->a->object.ctx;
    wn_tensor *c = wni_empty(ctx, WN_SHAPE(job->m, job->n), WN_FLOAT32);
    wni_launch(ctx, kernel, &(gemm_args){*job, wni_read(job->a), wni_read(job->b), wni_write(c)});
    return c;
}

/* Some rows, or columns, spread evenly from the first to the last, as rows on the host. */
static float *sample(const wn_tensor *t, bool columns, int count, bool and_columns)
{
    wn_context *ctx = t->object.ctx;
    int32_t places[64];
    for (int pass = 0; pass <= and_columns; pass++) {
        t = columns || pass ? wn_transpose(t, 0, 1) : t;
        for (int i = 0; i < count; i++)
            places[i] = (int32_t)((wn_shape_of(t).dims[0] - 1) * i / (count - 1));
        t = wn_gather_rows(t, wni_from_host(ctx, WN_SHAPE(count), WN_INT32, places));
    }
    return host_copy(t);
}

double matmul_error(const matmul_job *job, timing t)
{
    enum { SIDE = 32 };
    if (!t.repeats)
        return INFINITY;
    float *a = sample(job->a, job->transpose_a, SIDE, false);
    float *b = sample(job->b, !job->transpose_b, SIDE, false);
    float *c = sample(t.result, false, SIDE, true);
    double error = 0, size = 0;
    for (int64_t at = 0; at < (int64_t)SIDE * SIDE; at++) {
        double sum = 0;
        for (int64_t l = 0; l < job->k; l++)
            sum += (double)a[at % SIDE * job->k + l] * b[at / SIDE * job->k + l];
        error += (c[at] - sum) * (c[at] - sum);
        size += sum * sum;
    }
    free(a), free(b), free(c);
    return sqrt(error / size);
}

static void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int,
                     float, float *, int);
static void (*set_threads)(int);

static void openblas_cpu(const void *arguments, const wni_machine *machine)
{
    enum { ROW_MAJOR = 101, AS_IT_IS = 111 };
    const gemm_args *g = arguments;
    const matmul_job *p = &g->job;
    (void)machine;
    sgemm(ROW_MAJOR, AS_IT_IS + p->transpose_a, AS_IT_IS + p->transpose_b, p->m, p->n, p->k, 1,
          g->a, p->transpose_a ? p->m : p->k, g->b, p->transpose_b ? p->k : p->n, 0, g->c, p->n);
}

static wn_tensor *openblas_matmul(const void *job)
{
    static const wni_kernel kernel = {"openblas", sizeof(gemm_args), openblas_cpu, NULL};
    return rival_matmul(&kernel, job);
}

static bool load_openblas(void)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (library) {
        *(void **)&sgemm = dlsym(library, "cblas_sgemm");
        *(void **)&set_threads = dlsym(library, "openblas_set_num_threads");
    }
    if (!sgemm || !set_threads)
        printf("The CPU's matmuls are skipped: libopenblas.so.0 is not installed\n");
    return sgemm && set_threads;
}

static int by_ratio(const void *a, const void *b)
{
    const row *x = a, *y = b;
    double difference = x->rival_seconds / x->seconds - y->rival_seconds / y->seconds;
    return (difference > 0) - (difference < 0);
}

/* A shared CPU's speed drifts, so the two take turns, and the row is the turn of median ratio. */
static void against_openblas(wn_context *cpu, int side)
{
    enum { TURNS = 5 };
    wn_scope_begin(cpu);
    matmul_job job = {.m = side, .n = side, .k = side};
    make_operands(cpu, &job, -1);
    set_threads(cpu->device->machine.threads);
    /* Each side's idle threads spin for a while, and would take cores from the other's. */
    struct timespec pause = {.tv_nsec = cpu->device->machine.threads > 1 ? 150000000 : 0};
    row turns[TURNS];
    double error = 0;
    for (int i = 0; i < TURNS; i++) {
        wn_scope_begin(cpu);
        nanosleep(&pause, NULL);
        timing own = time_work(cpu, our_matmul, &job);
        nanosleep(&pause, NULL);
        turns[i] = (row){.seconds = own.seconds,
                         .rival = "OpenBLAS",
                         .rival_seconds = time_work(cpu, openblas_matmul, &job).seconds,
                         .floor = 0.8,
                         .tolerance = 1e-6};
        double this_error = matmul_error(&job, own);
        error = this_error > error || isnan(this_error) ? this_error : error;
        wn_scope_end(cpu);
    }
    qsort(turns, TURNS, sizeof *turns, by_ratio);
    turns[TURNS / 2].error = error;
    print_row(turns[TURNS / 2]);
    wn_scope_end(cpu);
}

CPU_ROWS(matmuls_on_the_cpu)
{
    bool going = true;
    for (int threads = 1; threads >= 0 && going; threads--) { /* one, then the default */
        wn_context *cpu = wn_open(&(wn_open_options){.device = "cpu", .threads = threads});
        for (int side = 256; side <= 2048 && going; side *= 2)
            if (next_row("matmul %d^3, %s", side, wn_device_name(cpu)) && (going = load_openblas()))
                against_openblas(cpu, side);
        wn_close(cpu);
    }
}
