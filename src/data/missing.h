/* What stands in a cell whose value is missing. An empty cell always does. */
#ifndef WNI_MISSING_H
#define WNI_MISSING_H

#include "runtime/runtime.h"

/* All zeros stands for the usual markers, such as NA and ?. */
typedef struct {
    bool custom; /* these take their place: */
    int64_t count, number_count;
    char **texts;
    double *numbers; /* the values of those texts that are numbers, such as -200 */
} wni_markers;

/* Makes them custom, and adds each text of a list with commas, or one text. */
void wni_markers_parse(wn_context *ctx, wni_markers *markers, const char *list);
bool wni_markers_add(wn_context *ctx, wni_markers *markers, const char *text);
void wni_markers_free(wni_markers *markers);

/* The markers of a column of text. They match in any ASCII case, but the usual NA is not "Na". */
const char *const *wni_marker_texts(const wni_markers *markers, int64_t *count);
/* Among numbers, the usual markers also include some that can be categories, such as None. */
bool wni_is_missing(const wni_markers *markers, const char *text, bool among_numbers);

static inline bool wni_is_missing_number(const wni_markers *markers, double value)
{
    for (int64_t i = 0; i < markers->number_count; i++)
        if (markers->numbers[i] == value)
            return true;
    return false;
}

#endif
