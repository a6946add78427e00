/* What a cell stands for: a number or a date. None of it depends on the locale. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "data/tables/csv/internal.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static bool take(const char **p, const char *word)
{
    size_t length = strlen(word);
    bool found = (**p | 0x20) == (*word | 0x20) && strncasecmp(*p, word, length) == 0;
    *p += found ? length : 0;
    return found;
}

/* ---- Numbers ---- */

static bool take_minus(const char **p)
{
    return take(p, "-") || take(p, "\xe2\x88\x92") || take(p, "\xe2\x80\x93");
}

static size_t count_digits(const char *p)
{
    size_t count = 0;
    while (wni_is_digit(p[count]))
        count++;
    return count;
}

/* A plain number whose whole part may come in groups: 1,234.5 or 1 234,5; as in Switzerland, with
 * a straight or curly apostrophe; or as in India, 1,23,456. */
static const char *grouped_number(const char *p, char mark, double *value)
{
    size_t lead = count_digits(p), length = lead;
    const char *between = p + lead;
    bool curly = strncmp(between, "\xe2\x80\x99", 3) == 0;
    bool grouped =
        curly || *between == (mark == '.' ? ',' : '.') || *between == ' ' || *between == '\'';
    if (!grouped || lead < 1 || lead > 3 || *p == '0')
        return *p == '-' ? NULL : wni_plain_number(p, mark, value);
    char joined[64];
    memcpy(joined, p, lead);
    size_t gap = curly ? 3 : 1;
    for (p = between; length < 30 && strncmp(p, between, gap) == 0;) {
        size_t digits = count_digits(p + gap);
        if (digits != 3 && !(digits == 2 && *p == ',' && p[3] == ','))
            break;
        memcpy(joined + length, p + gap, digits);
        length += digits;
        p += gap + digits;
    }
    joined[length] = '\0';
    strncat(joined, p, 30);
    return p + (wni_plain_number(joined, mark, value) - joined - length);
}

static bool read_number(const char *p, char mark, wni_value *v)
{
    char *unit = v->unit;
    static const char *const currencies[] = {"$", "\xe2\x82\xac", "\xc2\xa3", "\xc2\xa5",
                                             "\xe2\x82\xb9"};
    int minuses = take_minus(&p);
    bool bracket = take(&p, "(");
    for (size_t i = 0; i < COUNT(currencies) && !*unit; i++)
        if (take(&p, currencies[i])) {
            memcpy(unit, currencies[i], strlen(currencies[i]) + 1);
            take(&p, " ");
            bracket = bracket || take(&p, "(");
            minuses += take_minus(&p);
        }
    if (!(p = grouped_number(p, mark, &v->number)))
        return false;
    v->glued = (*p | 0x20) >= 'a' && (*p | 0x20) <= 'z';
    minuses += take_minus(&p) + bracket;
    take(&p, " ");
    size_t length = strcspn(p, "0123456789 .,:()+-");
    if (length && (*unit || length >= WNI_UNIT_BYTES))
        return false;
    strncat(unit, p, length);
    p += length;
    v->number = minuses ? -v->number : v->number;
    return (!bracket || take(&p, ")")) && !*p && minuses <= 1;
}

/* ---- Dates ---- */

/* Reads up to `most` digits. Gives -1 if there are none. */
static int take_digits(const char **p, int most)
{
    int value = wni_is_digit(**p) ? 0 : -1;
    for (; most > 0 && wni_is_digit(**p); most--)
        value = 10 * value + *(*p)++ - '0';
    return value;
}

static int take_month(const char **p)
{
    static const char *const names[] = {"January",   "February", "March",    "April",
                                        "May",       "June",     "July",     "August",
                                        "September", "October",  "November", "December"};
    for (int i = 0; i < 12 && !wni_is_digit(**p); i++)
        if (take(p, names[i]) || (i == 8 && take(p, "Sept")) ||
            take(p, (char[]){names[i][0], names[i][1], names[i][2], '\0'}))
            return i + 1;
    return 0;
}

static bool set_date(int year, int month, int day, wni_value *v)
{
    /* Years that start in March have their leap day at the end. */
    int y = year - (month < 3), m = (month + 9) % 12;
    int since_1970 = 365 * y + y / 4 - y / 100 + y / 400 + (153 * m + 2) / 5 + day - 719469;
    v->number = 86400.0 * since_1970;
    int longest =
        month == 2 ? 28 + (year % (year % 100 ? 4 : 400) == 0) : 30 + (month + month / 8) % 2;
    return month >= 1 && month <= 12 && day >= 1 && day <= longest;
}

/* 1964-01 or Jan 1964, as the month's first day. */
static bool read_month(const char *p, wni_value *v)
{
    int month = take_month(&p);
    if ((month && !take(&p, " ") && !take(&p, "-")) || count_digits(p) != 4)
        return false;
    int year = take_digits(&p, 4);
    if (!month && (take(&p, "-") || take(&p, "/")) && count_digits(p) == 2)
        month = take_digits(&p, 2);
    return v->doubtful = !*p && set_date(year, month, 1, v);
}

static bool take_day(const char **p, int style, wni_value *v)
{
    int parts[3], named = -1;
    size_t digits[3];
    char between = '\0';
    for (int i = 0; i < 3; i++) {
        if (i && !take(p, ", ")) {
            if (!**p || !strchr(named >= 0 || !wni_is_digit((*p)[1]) ? "-/. " : "-/.", **p))
                return false;
            between = *(*p)++;
        }
        digits[i] = count_digits(*p);
        if (i < 2 && named < 0 && (parts[i] = take_month(p)))
            named = i;
        else if ((parts[i] = take_digits(p, 4)) < 0)
            return false;
    }
    int year = parts[2], month = parts[1], day = parts[0];
    if (digits[0] == 4) {
        year = parts[0];
        day = parts[2];
    } else if (digits[2] == 2 &&
               (between == '/' || named >= 0 ||
                (v->doubtful = between == '.' && digits[0] == 2 && digits[1] == 2))) {
        v->short_year = true;
        year += year < 69 ? 2000 : 1900;
    } else if (digits[2] != 4) {
        return false;
    }
    if (digits[0] != 4 && (named >= 0 ? named == 0 : style == WNI_MONTH_FIRST && between != '.')) {
        month = parts[0];
        day = parts[1];
    }
    return set_date(year, month, day, v);
}

static bool take_time(const char **p, double *seconds)
{
    int hour = take_digits(p, 2), minute = take(p, ":") ? take_digits(p, 2) : -1;
    if (hour < 0 || hour > 24 || minute < 0 || minute > 59 ||
        (take(p, ":") && !(*p = wni_plain_number(*p, '.', seconds))))
        return false;
    take(p, " ");
    bool afternoon = take(p, "PM");
    if (afternoon || take(p, "AM"))
        hour = hour % 12 + 12 * afternoon;
    int sign = take(p, "+") ? 1 : -take(p, "-");
    if (sign && !wni_is_digit(**p))
        return false;
    if (sign) {
        hour -= sign * take_digits(p, 2);
        take(p, ":");
        minute -= wni_is_digit(**p) ? sign * take_digits(p, 2) : 0;
    } else if (!take(p, "Z")) {
        take(p, "UTC");
    }
    *seconds += 3600.0 * hour + 60.0 * minute;
    return true;
}

static bool read_date(const char *p, int style, wni_value *v)
{
    double seconds = 0;
    if (!take_day(&p, style, v) ||
        ((take(&p, "T") || take(&p, " ") || take(&p, ", ")) && !take_time(&p, &seconds)))
        return false;
    v->number += seconds;
    return !*p;
}

bool wni_read_value(const char *text, int style, wni_value *value)
{
    *value = (wni_value){0};
    if (style == WNI_POINT || style == WNI_COMMA)
        return read_number(text, style == WNI_POINT ? '.' : ',', value);
    return read_month(text, value) || read_date(text, style, value);
}

bool wni_is_in_unit(const wni_value *value, const char *unit)
{
    return strcmp(value->unit, unit) == 0 || (!*value->unit && value->number == 0);
}

bool wni_lone_number(const char *text, unsigned known, double *value, bool *is_date)
{
    *is_date = false;
    if (wni_is_number(text, value))
        return isfinite(*value);
    known |= count_digits(text) == 4 || take_month(&(const char *){text}) ? WNI_DATE_STYLES : 0;
    for (int style = 0; style < WNI_STYLES; style++) {
        wni_value v;
        if (known >> style & 1 && wni_read_value(text, style, &v) && !*v.unit) {
            *value = v.number;
            *is_date = style >= WNI_DAY_FIRST;
            return isfinite(*value);
        }
    }
    return false;
}

bool wni_holds_dates(const wni_table_column *column)
{
    return column->styles & WNI_DATE_STYLES;
}
