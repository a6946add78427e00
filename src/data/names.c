/* The form in which names are kept, so that those which look the same are the same. */
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "data/names.h"
#include "runtime/runtime.h"

/* For a letter and a combining accent, as macOS stores them: how far past U+00C0 the Latin-1
 * letter lies. Else -1. */
static int compose(char letter, int accent)
{
    /* For U+00C0 to U+00DD: each one's letter, and its accent as a distance from U+0300. */
    static const char letters[] = "AAAAAA.CEEEEIIII.NOOOOO..UUUUY";
    static const char accents[] = "01238:.W01280128.301238..01281";
    for (int i = 0; letters[i]; i++)
        if (letters[i] != '.' && letters[i] == (letter & ~0x20) && accent == accents[i] - '0')
            return i + (letter & 0x20);
    return -1;
}

/* Takes a character that stands for an ASCII one and gives that; else takes and gives one byte. */
static uint8_t take_byte(const uint8_t **at)
{
    static const struct {
        const char *lead;
        uint8_t first, last, ascii; /* the range of its final byte, and what the first stands for */
    } twins[] = {{"\xc2", 0xa0, 0xa0, ' '},      /* no-break space */
                 {"\xe2\x80", 0x89, 0x89, ' '},  /* thin space */
                 {"\xe2\x80", 0xaf, 0xaf, ' '},  /* narrow no-break space */
                 {"\xef\xbc", 0x8d, 0xbf, '-'},  /* full-width digits and capitals */
                 {"\xef\xbd", 0x80, 0x9a, '`'}}; /* full-width small letters */
    const uint8_t *p = *at;
    for (size_t i = 0; *p >= 0xc2 && i < sizeof twins / sizeof *twins; i++) {
        size_t length = twins[i].lead[1] ? 2 : 1;
        if (strncmp((const char *)p, twins[i].lead, length) == 0 && p[length] >= twins[i].first &&
            p[length] <= twins[i].last) {
            *at += length + 1;
            return (uint8_t)(twins[i].ascii + p[length] - twins[i].first);
        }
    }
    return *(*at)++;
}

const char *wni_clean(const char *text, size_t size, wni_clean_text *clean)
{
    const uint8_t *p = (const uint8_t *)text, *end = p + size;
    const uint8_t *stop = size < WNI_CELL_BYTES - 3 ? end : p + WNI_CELL_BYTES - 3;
    while (stop < end && *stop >> 6 == 2) /* the rest of a character */
        stop++;
    char *start = clean->text, *to = start;
    while (p < stop) {
        uint8_t byte = take_byte(&p);
        int composed = byte == 0xcc && to > start ? compose(to[-1], *p - 0x80) : -1;
        if (byte == '\r') /* so that the kind of line end does not matter */
            byte = p < end && *p == '\n' ? 0 : '\n';
        if (composed >= 0) {
            to[-1] = '\xc3';
            *to++ = (char)(0x80 + composed);
            p++;
        } else if (byte > ' ' || (byte && to > start)) {
            *to++ = (char)byte;
        }
    }
    while (to > start && (uint8_t)to[-1] <= ' ')
        to--;
    *to = '\0';
    return start;
}

const char *wni_clean_bytes(const char *bytes, size_t size, wni_clean_text *clean)
{
    size = size < WNI_CELL_BYTES ? size : WNI_CELL_BYTES;
    if (wni_is_ascii(bytes, size))
        return wni_clean(bytes, size, clean);
    char text[WNI_TEXT_GROWTH * (WNI_CELL_BYTES + 1)], *to = text;
    wni_decoder decoder;
    if (wni_decoder_open(&decoder, NULL, &(wni_io_error){0}))
        wni_decode(&decoder, &bytes, bytes + size, true, &to);
    wni_decoder_close(&decoder);
    return wni_clean(text, (size_t)(to - text), clean);
}

static locale_t unicode; /* whatever the program's own locale is; NULL if the system lacks it */

static void open_unicode(void)
{
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

static void lower_beyond_ascii(wni_clean_text *key)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_unicode);
    if (!unicode)
        return;
    locale_t previous = uselocale(unicode);
    wchar_t wide[WNI_CELL_BYTES + 1];
    if (mbstowcs(wide, key->text, WNI_CELL_BYTES + 1) <= WNI_CELL_BYTES) {
        for (wchar_t *c = wide; *c; c++)
            *c = (wchar_t)towlower(towupper((wint_t)*c)); /* Greek has two small sigmas */
        wcstombs(key->text, wide, sizeof key->text);
    }
    uselocale(previous);
}

const char *wni_name_key(const char *name, wni_clean_text *key)
{
    char *to = key->text;
    name += strncmp(name, WNI_BOM, 3) == 0 ? 3 : 0; /* a model from 0.1.0 may have one */
    for (; *name && to < key->text + WNI_CELL_BYTES; name++) {
        int c = (uint8_t)*name, lower = c | 0x20;
        if (c >= 0x80 || (c >= '0' && c <= '9') || (lower >= 'a' && lower <= 'z'))
            *to++ = (char)(c < 0x80 ? lower : c);
    }
    *to = '\0';
    if (!wni_is_ascii(key->text, (size_t)(to - key->text)))
        lower_beyond_ascii(key);
    return key->text;
}

char *wni_copy_text(wn_context *ctx, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = wni_calloc(ctx, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}
