/* Numbers to and from text, whatever locale the program has set. */
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "io/io.h"

/* Within a few units of a double's last place, which is far finer than what is kept of it. */
static double times_power_of_ten(uint64_t digits, int64_t power)
{
    static const double exact[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    double value = (double)(int64_t)digits;
    if (power <= 0 && power >= -22)
        return value / exact[-power];
    return digits ? value * (power > 0 && power <= 22 ? exact[power] : pow(10, (double)power)) : 0;
}

/* Not strtod: a table may have decimal commas, and this is the inner loop of loading one. */
const char *wni_plain_number(const char *text, char mark, double *value)
{
    const uint64_t full = 100000000000000000; /* further digits only move the point */
    bool negative = *text == '-';
    const char *start = text + (negative | (*text == '+')), *p = start;
    uint64_t digits = 0;
    int64_t power = 0;
    for (; wni_is_digit(*p); p++)
        if (digits < full)
            digits = 10 * digits + (uint64_t)(*p - '0');
        else
            power++;
    if (*p == mark && (wni_is_digit(p[1]) || (p > start && mark == '.')))
        for (p++; wni_is_digit(*p); p++)
            if (digits < full) {
                digits = 10 * digits + (uint64_t)(*p - '0');
                power--;
            }
    if (p == start)
        return NULL;
    bool has_sign = (*p | 0x20) == 'e' && (p[1] == '-' || p[1] == '+');
    if ((*p | 0x20) == 'e' && wni_is_digit(p[1 + has_sign])) {
        int64_t exponent = 0, sign = p[1] == '-' ? -1 : 1;
        for (p += 1 + has_sign; wni_is_digit(*p); p++)
            exponent = exponent < 100000 ? 10 * exponent + (*p - '0') : exponent;
        power += sign * exponent;
    }
    *value = times_power_of_ten(digits, power) * (1 - 2 * negative);
    return p;
}

bool wni_is_number(const char *text, double *value)
{
    const char *end = wni_plain_number(text, '.', value);
    return end && !*end;
}

/* The calling thread borrows the locale "C". */
static wni_number_text show(double value, bool single)
{
    wni_number_text shown;
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0), previous = uselocale(c);
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(shown.text, sizeof shown.text, "%.*g", digits, value);
        if ((single ? strtof(shown.text, NULL) : strtod(shown.text, NULL)) == value)
            break;
    }
    uselocale(previous);
    if (c)
        freelocale(c);
    return shown;
}

wni_number_text wni_show_double(double value)
{
    return show(value, false);
}

wni_number_text wni_show_float(float value)
{
    return show(value, true);
}
