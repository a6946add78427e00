/* Bytes to UTF-8 text, by iconv. */
#include <errno.h>
#include <string.h>

#include "io/text.h"

enum { LONGEST_RUN = 256 };

static iconv_t open_iconv(const char *to, const char *from, wni_io_error *error)
{
    iconv_t converter = iconv_open(to, from);
    if ((intptr_t)converter != -1)
        return converter;
    if (errno == EINVAL)
        wni_io_fail(error, WN_ERROR_ARGUMENT,
                    "this system knows no encoding \"%.100s\"; `iconv -l` lists those it does",
                    from);
    wni_io_fail_errno(error, "convert from", from);
    return NULL;
}

bool wni_decoder_open(wni_decoder *decoder, const char *encoding, wni_io_error *error)
{
    *decoder = (wni_decoder){0};
    if (encoding)
        return (decoder->named = open_iconv("UTF-8", encoding, error));
    return (decoder->check = open_iconv("UTF-32LE", "UTF-8", error)) &&
           (decoder->legacy = open_iconv("UTF-8", "CP1252", error));
}

void wni_decoder_close(wni_decoder *decoder)
{
    iconv_t all[] = {decoder->named, decoder->check, decoder->legacy};
    for (int i = 0; i < 3; i++)
        if (all[i])
            iconv_close(all[i]);
    *decoder = (wni_decoder){0};
}

/* Gives 0, or iconv's errno: EINVAL if the bytes end inside a character. */
static int convert(iconv_t converter, const char **from, size_t size, char **to)
{
    size_t room = WNI_TEXT_GROWTH * size;
    char *next = (char *)*from;
    int cause = iconv(converter, &next, &size, to, &room) == (size_t)-1 ? errno : 0;
    *from = next;
    return cause;
}

/* Copies ASCII and then a run of other UTF-8, or else converts one byte from Windows-1252. False if
 * `end` cuts the run's first character. */
static bool decode_run(wni_decoder *decoder, const char **from, const char *end, bool last,
                       char **to)
{
    while (*from < end && (uint8_t)(*from)[0] < 0x80)
        *(*to)++ = *(*from)++;
    const char *start = *from, *stop = start;
    while (stop < end && stop < start + LONGEST_RUN && (uint8_t)*stop >= 0x80)
        stop++;
    char unused[WNI_TEXT_GROWTH * LONGEST_RUN];
    int cause = convert(decoder->check, from, (size_t)(stop - start), &(char *){unused});
    memcpy(*to, start, (size_t)(*from - start));
    *to += *from - start;
    if (!cause || *from > start)
        return true;
    if (cause == EINVAL && stop == end && !last)
        return false;
    decoder->guessed = true;
    if (convert(decoder->legacy, from, 1, to)) { /* five bytes are unassigned: as in Latin-1 */
        *(*to)++ = '\xc2';
        *(*to)++ = *(*from)++;
    }
    return true;
}

bool wni_decode(wni_decoder *decoder, const char **from, const char *end, bool last, char **to)
{
    if (decoder->named) {
        int cause = convert(decoder->named, from, (size_t)(end - *from), to);
        if (!cause && last) /* some converters hold a letter back, in case an accent follows */
            iconv(decoder->named, NULL, NULL, to, &(size_t){WNI_TEXT_GROWTH});
        return !cause || (cause == EINVAL && !last);
    }
    while (*from < end && decode_run(decoder, from, end, last, to))
        continue;
    return true;
}

bool wni_is_ascii(const char *bytes, size_t size)
{
    uint8_t all = 0;
#pragma omp simd reduction(| : all)
    for (size_t i = 0; i < size; i++)
        all |= (uint8_t)bytes[i];
    return all < 0x80;
}
