/* Numbers as text. The program may have set any locale, so the calling thread borrows "C". */
#include <float.h>
#include <locale.h>
#include <stdlib.h>

#include "io/io.h"

static locale_t borrow_c_locale(void)
{
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return c ? uselocale(c) : (locale_t)0;
}

static void restore_locale(locale_t previous)
{
    if (previous)
        freelocale(uselocale(previous));
}

static wni_number_text show(double value, bool single)
{
    wni_number_text shown;
    locale_t previous = borrow_c_locale();
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(shown.text, sizeof shown.text, "%.*g", digits, value);
        if ((single ? strtof(shown.text, NULL) : strtod(shown.text, NULL)) == value)
            break;
    }
    restore_locale(previous);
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
