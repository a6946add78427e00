/* Layer normalisation on the CPU. A row goes by in runs of columns, so that short arrays of ones
 * and zeros can stand in for an absent weight or bias. */
#include "nn/layer_norm.h"
#include "runtime/parallel.h"

#define INLINED static inline __attribute__((always_inline))

enum { RUN = 8 * WNI_NORM_COLUMNS };

typedef struct {
    const wni_norm_args *a;
    bool by_columns; /* the iterations are tiles of columns, and not rows */
    float ones[RUN], zeros[RUN];
} job;

typedef struct {
    int64_t count;
    const float *x, *grad, *weight, *bias;
} run;

INLINED run run_at(const job *work, int64_t row, int64_t column, int64_t most)
{
    const wni_norm_args *a = work->a;
    int64_t at = row * a->width + column;
    return (run){wni_min(most, a->width - column), a->x + at, a->grad ? a->grad + at : NULL,
                 a->weight ? a->weight + column : work->ones,
                 a->bias ? a->bias + column : work->zeros};
}

INLINED void forward_row(const job *work, int64_t row, wn_activation activation)
{
    const wni_norm_args *a = work->a;
    const float *x = a->x + row * a->width;
    double sum = 0, rest = 0, squares = 0, width = (double)a->width;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < a->width; i++)
        sum += x[i];
    float guess = (float)(sum / width);
#pragma omp simd reduction(+ : rest, squares)
    for (int64_t i = 0; i < a->width; i++) {
        rest += x[i] - guess;
        squares += (x[i] - guess) * (x[i] - guess);
    }
    wni_norm_stats stats =
        wni_norm_stats_of(guess, (float)(rest / width), (float)(squares / width));
    if (a->stats)
        a->stats[row] = stats;
    for (int64_t column = 0; column < a->width; column += RUN) {
        run r = run_at(work, row, column, RUN);
        float *y = a->result + row * a->width + column;
#pragma omp simd
        for (int64_t i = 0; i < r.count; i++)
            y[i] = wni_activation_value(activation,
                                        wni_normalised(stats, r.x[i]) * r.weight[i] + r.bias[i]);
    }
}

INLINED void backward_row(const job *work, int64_t row, wn_activation activation)
{
    const wni_norm_args *a = work->a;
    const wni_norm_stats stats = a->stats[row];
    const float *x = a->x + row * a->width;
    float *result = a->result + row * a->width;
    double grads = 0, products = 0, width = (double)a->width;
    for (int64_t column = 0; column < a->width; column += RUN) {
        run r = run_at(work, row, column, RUN);
#pragma omp simd reduction(+ : grads, products)
        for (int64_t i = 0; i < r.count; i++) {
            float normal = wni_normalised(stats, r.x[i]);
            float grad = wni_norm_through(activation, r.grad[i], normal, r.weight[i], r.bias[i]) *
                         r.weight[i];
            result[column + i] = grad;
            grads += grad;
            products += grad * normal;
        }
    }
    float mean_grad = (float)(grads / width), mean_product = (float)(products / width);
#pragma omp simd
    for (int64_t i = 0; i < a->width; i++)
        result[i] = wni_norm_gradient(stats, wni_normalised(stats, x[i]), result[i], mean_grad,
                                      mean_product);
}

INLINED void sum_columns(const job *work, int64_t column, wn_activation activation)
{
    const wni_norm_args *a = work->a;
    double sums[2][WNI_NORM_COLUMNS] = {0};
    for (int64_t row = 0; row < a->rows; row++) {
        const wni_norm_stats stats = a->stats[row];
        run r = run_at(work, row, column, WNI_NORM_COLUMNS);
#pragma omp simd
        for (int64_t i = 0; i < r.count; i++) {
            float normal = wni_normalised(stats, r.x[i]);
            float grad = wni_norm_through(activation, r.grad[i], normal, r.weight[i], r.bias[i]);
            sums[0][i] += grad * normal;
            sums[1][i] += grad;
        }
    }
    for (int which = 0; which < 2; which++)
        for (int64_t i = 0; a->sums[which] && i < wni_min(WNI_NORM_COLUMNS, a->width - column); i++)
            a->sums[which][column + i] += (float)sums[which][i];
}

INLINED void iteration(const job *work, int64_t i, wn_activation activation)
{
    if (!work->a->grad)
        forward_row(work, i, activation);
    else if (work->by_columns)
        sum_columns(work, i * WNI_NORM_COLUMNS, activation);
    else
        backward_row(work, i, activation);
}

/* A loop is vectorised only if the activation is a constant. */
WNI_VECTORIZED static void iterate(const job *work, int64_t first, int64_t end)
{
    for (int64_t i = first; i < end; i++)
        if (work->a->activation == WN_IDENTITY)
            iteration(work, i, WN_IDENTITY);
        else if (work->a->activation == WN_RELU)
            iteration(work, i, WN_RELU);
        else
            iteration(work, i, work->a->activation);
}

static void loop_body(const void *work, const wni_machine *machine, int64_t first, int64_t end)
{
    (void)machine;
    iterate(work, first, end);
}

static void norm_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_norm_args *a = arguments;
    job work = {.a = a};
    for (int i = 0; i < RUN; i++)
        work.ones[i] = 1;
    if (a->result)
        wni_parallel_for(machine, a->rows, wni_grain(16384, a->width), loop_body, &work);
    work.by_columns = true;
    if (a->bands)
        wni_parallel_for(machine, wni_ceil_div(a->width, WNI_NORM_COLUMNS),
                         wni_grain(16384, a->rows * WNI_NORM_COLUMNS), loop_body, &work);
}

const wni_kernel wni_norm_kernel = {"layer_norm", sizeof(wni_norm_args), norm_cpu,
                                    WNI_CUDA(wni_norm_cuda)};
