/* The markers of missing values: the usual ones, or the user's list. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/missing.h"
#include "data/names.h"

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof *(array)))

static const char *const usual[] = {"?",     "NA",     "N/A",    "NaN",  "null",    "\\N",
                                    "<NA>",  "#N/A",   "#NA",    "NaT",  "#DIV/0!", "#VALUE!",
                                    "#REF!", "#NAME?", "#NULL!", "#NUM!"};
static const char *const usual_among_numbers[] = {
    "-",   "--",   ".",    "..",       "\xe2\x80\x93", "\xe2\x80\x94", "None", "nil",
    "inf", "-inf", "+inf", "Infinity", "-Infinity",    "-nan",         "n.a.", "missing"};

bool wni_markers_add(wn_context *ctx, wni_markers *m, const char *text)
{
    double value;
    if (!wni_reserve(ctx, &m->texts, m->count, sizeof *m->texts) ||
        !(m->texts[m->count] = wni_copy_text(ctx, text)))
        return false;
    m->count++;
    if (wni_is_number(text, &value) && wni_reserve(ctx, &m->numbers, m->number_count, sizeof value))
        m->numbers[m->number_count++] = value;
    return !ctx->status;
}

void wni_markers_parse(wn_context *ctx, wni_markers *markers, const char *list)
{
    markers->custom = true;
    for (size_t length; *list; list += length + (list[length] == ',')) {
        wni_clean_text clean;
        length = strcspn(list, ",");
        if (*wni_clean_bytes(list, length, &clean))
            wni_markers_add(ctx, markers, clean.text);
    }
}

void wni_markers_free(wni_markers *markers)
{
    for (int64_t i = 0; i < markers->count; i++)
        free(markers->texts[i]);
    free(markers->texts);
    free(markers->numbers);
}

const char *const *wni_marker_texts(const wni_markers *markers, int64_t *count)
{
    *count = markers->custom ? markers->count : COUNT(usual);
    return markers->custom ? (const char *const *)markers->texts : usual;
}

static bool is_among(const char *text, const char *const *list, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if ((*text | 0x20) == (*list[i] | 0x20) && strcasecmp(text, list[i]) == 0)
            return true;
    return false;
}

bool wni_is_missing(const wni_markers *m, const char *text, bool among_numbers)
{
    double value;
    if (!*text)
        return true;
    if (m->custom)
        return is_among(text, (const char *const *)m->texts, m->count) ||
               (m->number_count && wni_is_number(text, &value) && wni_is_missing_number(m, value));
    if (wni_is_digit(*text) || (!among_numbers && strcmp(text, "Na") == 0)) /* sodium */
        return false;
    return is_among(text, usual, COUNT(usual)) ||
           (among_numbers && is_among(text, usual_among_numbers, COUNT(usual_among_numbers)));
}
