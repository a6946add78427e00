/* For qsort, in ascending order. */
#ifndef WNI_COMPARE_H
#define WNI_COMPARE_H

static inline int wni_compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static inline int wni_compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

#endif
