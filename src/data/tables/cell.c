/* Splitting text into cells, and the form in which a cell's text is kept. */
#include <string.h>

#include "data/tables/parse.h"

static bool is_padding(char c, char separator)
{
    return c == ' ' || (c == '\t' && separator != '\t');
}

static bool ends_cell(char c, char separator)
{
    return c == separator || wni_ends_line(c) || (separator == ' ' && c == '\t');
}

/* The quote that closes the one at `open`, or `end` if there is none. NULL if the next quote stands
 * in the middle of the cell, as in `"Big" Joe`, which makes both of them plain text. */
static const char *closing_quote(const char *open, const char *end, char separator)
{
    for (const char *p = open + 1;; p++) {
        while (p < end && *p != '"')
            p++;
        if (p >= end)
            return end;
        const char *after = p + 1;
        while (separator != ' ' && is_padding(*after, separator))
            after++;
        if (ends_cell(*after, separator))
            return p;
        if (p[-1] == '\\' && (p[1] != '"' || ends_cell(p[2], separator)))
            continue;
        if (*++p != '"')
            return NULL;
    }
}

size_t wni_whole_rows(const char *text, size_t size, char separator)
{
    const char *end = text + size - 1; /* the last byte may be half of a line end */
    const char *whole = text;
    for (const char *p = text; p < end;) {
        const char *quote = memchr(p, '"', (size_t)(end - p)), *back = quote ? quote : end;
        while (back > p && !wni_ends_line(back[-1]))
            back--;
        whole = back > p ? back : whole;
        if (!quote)
            break;
        for (back = quote; separator != ' ' && back > text && is_padding(back[-1], separator);)
            back--;
        bool opens = back == text || ends_cell(back[-1], separator);
        const char *close = opens ? closing_quote(quote, end, separator) : NULL;
        p = (close ? close : quote) + 1;
    }
    return (size_t)(whole - text) + (whole > text && whole[-1] == '\r' && *whole == '\n');
}

bool wni_end_cell(wni_cursor *cursor)
{
    const char *p = cursor->at;
    while (is_padding(*p, cursor->separator))
        p++;
    bool more = !wni_ends_line(*p);
    if (more)
        p += cursor->separator != ' ';
    else
        p += p[0] == '\r' && p[1] == '\n' ? 2 : 1;
    cursor->line += !more;
    cursor->at = p;
    return more;
}

bool wni_next_cell(wni_cursor *cursor, wni_cell *cell)
{
    char separator = cursor->separator;
    const char *p = cursor->at;
    while (is_padding(*p, separator))
        p++;
    const char *start = p, *close = *p == '"' ? closing_quote(p, cursor->end, separator) : NULL;
    if (close && close < cursor->end) {
        for (; p <= close; p++)
            cursor->line += *p == '\n' || (*p == '\r' && p[1] != '\n');
        *cell = (wni_cell){start + 1, (size_t)(close - start - 1), true};
    } else {
        cursor->open_quote |= close != NULL;
        while (!ends_cell(*p, separator))
            p++;
        *cell = (wni_cell){start, (size_t)(p - start), false};
    }
    cursor->at = p;
    return wni_end_cell(cursor);
}

/* ---- Text ---- */

char *wni_put_utf8(char *to, uint32_t code)
{
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(extra ? 0xff80 >> extra | code >> 6 * extra : code);
    while (extra--)
        *to++ = (char)(0x80 | (code >> 6 * extra & 0x3f));
    return to;
}

/* The length of the character at `p`, or 0 if it is not UTF-8. */
static int get_utf8(const uint8_t *p, const uint8_t *end, uint32_t *code)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    int extra = (*p >= 0xc0) + (*p >= 0xe0) + (*p >= 0xf0);
    *code = extra ? *p & (0x7f >> extra) : *p;
    for (int i = 1; i <= extra; i++) {
        if (p + i >= end || p[i] >> 6 != 2)
            return 0;
        *code = *code << 6 | (p[i] & 0x3f);
    }
    bool valid = *p >> 6 != 2 && *code >= least[extra] && *code <= 0x10ffff;
    return valid && *code >> 11 != 0xd800 >> 11 ? extra + 1 : 0;
}

static uint32_t from_windows_1252(uint8_t byte)
{
    static const uint16_t above_ascii[32] = {
        0x20ac, 0x81,   0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021, 0x2c6,  0x2030, 0x160,
        0x2039, 0x152,  0x8d,   0x17d,  0x8f,   0x90,   0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0x9d,   0x17e,  0x178};
    return byte >> 5 == 4 ? above_ascii[byte - 0x80] : byte;
}

/* The Latin-1 letter for an ASCII letter and a combining accent, as macOS stores it, or 0. */
static uint32_t compose(char letter, uint32_t accent)
{
    /* For U+00C0 to U+00DD: each one's letter, and its accent as a distance from U+0300. */
    static const char letters[] = "AAAAAA.CEEEEIIII.NOOOOO..UUUUY";
    static const char accents[] = "01238:.W01280128.301238..01281";
    for (uint32_t i = 0; letters[i]; i++)
        if (letters[i] != '.' && letters[i] == (letter & ~0x20) &&
            accent == 0x300u + accents[i] - '0')
            return 0xc0 + i + (letter & 0x20);
    return 0;
}

const char *wni_clean(const char *bytes, size_t size, wni_clean_text *clean)
{
    const uint8_t *p = (const uint8_t *)bytes, *end = p + size;
    const uint8_t *stop = size < WNI_CELL_BYTES - 3 ? end : p + WNI_CELL_BYTES - 3;
    char *start = clean->text, *to = start;
    while (p < stop) {
        uint32_t code = *p, composed;
        int length = code < 0x80 ? 1 : get_utf8(p, end, &code);
        code = length ? code : from_windows_1252(*p);
        p += length ? length : 1;
        if (code == 0xa0 || code == 0x2009 || code == 0x202f) /* no-break and thin spaces */
            code = ' ';
        if (code >= 0xff0d && code <= 0xff5a) /* full-width digits and letters */
            code -= 0xff00 - ' ';
        if (code == '\r') /* so that the kind of line end does not matter */
            code = p < end && *p == '\n' ? 0 : '\n';
        if (code >> 6 == 0x300 >> 6 && to > start && (composed = compose(to[-1], code)))
            to = wni_put_utf8(to - 1, composed);
        else if (code > ' ' || (code && to > start))
            to = wni_put_utf8(to, code);
    }
    while (to > start && (uint8_t)to[-1] <= ' ')
        to--;
    *to = '\0';
    return start;
}

const char *wni_cell_text(wni_cell cell, wni_clean_text *clean)
{
    wni_clean(cell.at, cell.size, clean);
    char *to = cell.quoted ? strchr(clean->text, '"') : NULL;
    if (!to)
        return clean->text;
    to = clean->text;
    for (const char *p = to; *p; p++) {
        p += (*p == '"' || *p == '\\') && p[1] == '"' && (*p == '"' || p[2] != '"');
        *to++ = *p;
    }
    *to = '\0';
    return clean->text;
}

/* The next letter, in lower case, or digit or other byte that is more than punctuation. */
static int next_letter(const char **text)
{
    for (; **text; ++*text) {
        int c = (uint8_t)(*text)[0], lower = c | 0x20;
        if (c >= 0x80 || wni_is_digit((char)c) || (lower >= 'a' && lower <= 'z')) {
            ++*text;
            return c < 0x80 ? lower : c;
        }
    }
    return 0;
}

bool wni_alike(const char *a, const char *b)
{
    int first, second;
    do {
        first = next_letter(&a);
        second = next_letter(&b);
    } while (first && first == second);
    return first == second;
}
