/* Text formats that are no tables, though they would split into cells. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/tables/csv/internal.h"

enum { LINES = 16 };

static const char *next_line(const char *p)
{
    p += strcspn(p, "\r\n");
    return p + strspn(p, "\r\n");
}

static const char *past_comments(const char *p, char mark)
{
    for (p += strspn(p, " \t\r\n"); *p == mark;)
        p = next_line(p);
    return p;
}

/* Takes a number, and the spaces after it. */
static bool take_number(const char **p, double *value)
{
    const char *end = wni_plain_number(*p, '.', value);
    *p = end ? end + strspn(end, " \t") : *p;
    return end;
}

/* Lines like "+1 3:0.5 7:2". Times of day, as in "1 08:30 17:15", have that form too. */
static bool is_libsvm(const char *p)
{
    bool pairs = false;
    double number;
    for (int line = 0; line < LINES && *p; line++, p = next_line(p)) {
        if (!take_number(&p, &number))
            return false;
        while (!wni_ends_line(*p) && *p != '#') {
            size_t index = strncmp(p, "qid:", 4) ? strspn(p, "0123456789") : 3;
            const char *value = p + index + 1;
            if (!index || p[index] != ':' || !take_number((p = value, &p), &number))
                return false;
            pairs |= index > 2 || strspn(value, "0123456789") != 2;
        }
    }
    return pairs;
}

/* Three counts; then each pair of lines has as many inputs and outputs as the last two say. */
static bool is_fann(const char *p)
{
    double counts[3], number;
    for (int i = 0; i < 3; i++)
        if (!take_number(&p, &counts[i]))
            return false;
    int64_t lines = 0;
    for (; wni_ends_line(*p) && *(p = next_line(p)); lines++) {
        double found = 0;
        while (take_number(&p, &number))
            found++;
        if (found != counts[1 + lines % 2])
            return lines >= LINES && counts[1] != counts[2]; /* the sample may end inside a line */
    }
    return lines > 1 && (counts[1] != counts[2] || (double)lines == 2 * counts[0]);
}

/* Objects, in a list or one a line. One line of JSON above a table is only its title. */
static bool is_json(const char *p)
{
    const char *object = p + strspn(p, "[ \t\r\n"), *second = next_line(p);
    if (*object != '{' || object[1 + strspn(object + 1, " \t\r\n")] != '"')
        return false;
    second += strspn(second, " \t");
    return !*second || *second == '{' || object + strspn(object, "{ \t\r\n") >= second;
}

const char *wni_other_format(const char *text)
{
    if (is_json(text))
        return "JSON";
    if (strncmp(text, "<?xml", 5) == 0)
        return "XML";
    if (strncmp(text, "{\\rtf", 5) == 0)
        return "rich text (RTF)";
    if (strncasecmp(past_comments(text, '%'), "@relation", 9) == 0)
        return "Weka's ARFF";
    if (is_libsvm(past_comments(text, '#')))
        return "the LIBSVM (SVMlight)";
    return is_fann(text) ? "FANN's training data" : NULL;
}
