/* Whitening: new columns that span what the old ones do, but are uncorrelated and of one size. The
 * squared error over them is a round bowl, so gradient descent goes straight to its bottom. */
#ifndef EXAMPLES_WHITENING_H
#define EXAMPLES_WHITENING_H

#include <stdbool.h>
#include <stdint.h>

/* The old columns are q R, where R = l v. The rows of q and of v are orthonormal. */
typedef struct {
    int64_t rows, columns, rank;
    double *q; /* [rank, rows]: the new columns */
    double *l; /* [rank, rank], lower triangular */
    double *v; /* [rank, columns] */
} whitening;

/* `x` is [columns, rows], from malloc, and is taken over. Each column should have a length of
 * about 1, since one that differs from the others' span by no more than float32's rounding is
 * taken to depend on them. False if memory runs out; call whitening_free either way. */
bool whiten(whitening *w, double *x, int64_t columns, int64_t rows);
void whitening_free(whitening *w);

/* From weights of the new columns, which it overwrites, to the smallest weights of the old ones
 * that give the same sums. */
void unwhiten(const whitening *w, double *new_weights, double *old_weights);
/* Marks the old columns whose weights the data leave open: those that the others can stand in for,
 * or so nearly that the rounding of the data decides. False if memory runs out. */
bool find_unsettled(const whitening *w, bool *unsettled);

double dot(const double *a, const double *b, int64_t count);
/* to += factor * from */
void add_multiple(double *to, double factor, const double *from, int64_t count);

#endif
