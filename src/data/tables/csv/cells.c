/* Splitting text into rows and cells. */
#include <string.h>

#include "data/tables/csv/internal.h"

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

size_t wni_unquote(const char *from, size_t size, char *to)
{
    size_t count = 0;
    for (const char *p = from, *end = from + size; p < end; p++) {
        p += p + 1 < end && p[1] == '"' &&
             (*p == '"' || (*p == '\\' && (p + 2 == end || p[2] != '"')));
        to[count++] = *p;
    }
    return count;
}

const char *wni_cell_text(wni_cell cell, wni_clean_text *clean)
{
    char *text = clean->text;
    wni_clean(cell.at, cell.size, clean);
    if (cell.quoted && strchr(text, '"'))
        text[wni_unquote(text, strlen(text), text)] = '\0';
    return text;
}
