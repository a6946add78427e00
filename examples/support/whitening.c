/* Whitening by Gram-Schmidt, in double. Its memory is in proportion to the table, tall or wide. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "whitening.h"

static const double NOISE = 1e-6;         /* some roundings to float32 */
static const double MOST_INFLATION = 1e9; /* of a weight's variance, by the other columns */

double dot(const double *a, const double *b, int64_t count)
{
    double sums[8] = {0}; /* apart, so that the additions need not wait for each other */
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int k = 0; k < 8; k++)
            sums[k] += a[i + k] * b[i + k];
    for (; i < count; i++)
        sums[0] += a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

void add_multiple(double *to, double factor, const double *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

/* Replaces the first vectors with an orthonormal basis of all, and returns its size, which is at
 * most `most`. Row j of `parts`, [count, most], gets vector j in terms of that basis. */
static int64_t orthonormalise(double *vectors, int64_t count, int64_t length, double noise,
                              double *parts, int64_t most)
{
    int64_t rank = 0;
    for (int64_t j = 0; j < count; j++, parts += most) {
        double *rest = vectors + j * length, whole = sqrt(dot(rest, rest, length));
        for (int64_t i = 0; i < rank && whole > 0; i++) {
            parts[i] = dot(vectors + i * length, rest, length);
            add_multiple(rest, -parts[i], vectors + i * length, length);
        }
        double size = sqrt(dot(rest, rest, length));
        if (size <= noise * (1 + 1e-8 * whole) || rank == most)
            continue;
        for (int64_t i = 0; i < length; i++)
            vectors[rank * length + i] = rest[i] / size;
        parts[rank++] = size;
    }
    return rank;
}

static double *zeros(int64_t count)
{
    return calloc((size_t)count + 1, sizeof(double));
}

bool whiten(whitening *w, double *x, int64_t columns, int64_t rows)
{
    int64_t most = rows < columns ? rows : columns;
    *w = (whitening){rows, columns, 0, x, zeros(most * most), zeros(most * columns)};
    double *parts = zeros(columns * most);
    bool room = x && parts && w->l && w->v;
    if (room) {
        w->rank = orthonormalise(x, columns, rows, NOISE, parts, most);
        for (int64_t i = 0; i < w->rank; i++)
            for (int64_t j = 0; j < columns; j++)
                w->v[i * columns + j] = parts[j * most + i];
        orthonormalise(w->v, w->rank, columns, 0, w->l, w->rank);
    }
    free(parts);
    return room;
}

void whitening_free(whitening *w)
{
    free(w->q);
    free(w->l);
    free(w->v);
}

void unwhiten(const whitening *w, double *new_weights, double *old_weights)
{
    memset(old_weights, 0, (size_t)w->columns * sizeof *old_weights);
    for (int64_t i = 0; i < w->rank; i++) {
        const double *row = w->l + i * w->rank;
        new_weights[i] = (new_weights[i] - dot(row, new_weights, i)) / row[i];
        add_multiple(old_weights, new_weights[i], w->v + i * w->columns, w->columns);
    }
}

bool find_unsettled(const whitening *w, bool *unsettled)
{
    double *unit = zeros(w->rank + 3 * w->columns);
    if (!unit)
        return false;
    double *effect = unit + w->rank, *inflation = effect + w->columns,
           *reach = inflation + w->columns;
    for (int64_t i = 0; i < w->rank; i++) {
        for (int64_t k = 0; k < w->rank; k++)
            unit[k] = k == i;
        unwhiten(w, unit, effect);
        for (int64_t j = 0; j < w->columns; j++) {
            inflation[j] += effect[j] * effect[j];
            reach[j] += w->v[i * w->columns + j] * w->v[i * w->columns + j];
        }
    }
    /* The data see only the weights' part along v. A column of zeros has none, and no weight. */
    for (int64_t j = 0; j < w->columns; j++)
        unsettled[j] = (reach[j] > 0 && reach[j] < 1 - NOISE) || inflation[j] > MOST_INFLATION;
    free(unit);
    return true;
}
