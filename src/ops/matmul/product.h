/* One matrix product as its kernels see it, and the epilogue that they all share. */
#ifndef WNI_PRODUCT_H
#define WNI_PRODUCT_H

#include "ops/elementwise/activation.h"

/* An operand is a set of lines of length k: the rows of a, or the columns of b. Element p of line
 * i is data[i * across + p * along], so a transpose only swaps the two strides. */
typedef struct {
    const float *data; /* NULL stands for all ones */
    int64_t across, along;
} wni_lines;

/* c[m, n] = activation(a b + bias), or c += a b. */
typedef struct {
    int64_t m, n, k;
    wni_lines a, b;
    float *c;
    const float *bias; /* optional */
    float *before;     /* optional: c before the activation */
    wn_activation activation;
    bool accumulate;
} wni_product;

WNI_FORMULA float wni_line_element(const wni_lines *lines, int64_t i, int64_t p)
{
    return lines->data ? lines->data[i * lines->across + p * lines->along] : 1.0f;
}

WNI_FORMULA void wni_product_element(const wni_product *p, int64_t i, int64_t j)
{
    float x = 0;
    for (int64_t q = 0; q < p->k; q++)
        x += wni_line_element(&p->a, i, q) * wni_line_element(&p->b, j, q);
    int64_t at = i * p->n + j;
    x += p->bias ? p->bias[j] : p->accumulate ? p->c[at] : 0;
    if (p->before)
        p->before[at] = x;
    p->c[at] = wni_activation_value(p->activation, x);
}

/* out = grad times the activation's slope at x, where it gave y. */
typedef struct {
    int64_t count;
    const float *grad, *x, *y;
    float *out;
    wn_activation activation;
} wni_slope_pass;

WNI_FORMULA void wni_slope_element(const wni_slope_pass *s, int64_t i)
{
    s->out[i] = s->grad[i] * wni_activation_slope(s->activation, s->x ? s->x[i] : 0, s->y[i]);
}

WNI_LAUNCHER(wni_slope_pass_cuda);
WNI_LAUNCHER(wni_product_cuda);

#endif
