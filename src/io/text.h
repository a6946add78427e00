/* Bytes to UTF-8 text, by iconv. */
#ifndef WNI_TEXT_H
#define WNI_TEXT_H

#include <iconv.h>

#include "io/io.h"

enum { WNI_TEXT_GROWTH = 4 }; /* the most bytes of UTF-8 that one byte becomes */

typedef struct {
    iconv_t named;         /* to UTF-8, if an encoding was named; else NULL and these two: */
    iconv_t check, legacy; /* from UTF-8, only to test it; and from Windows-1252 */
    bool guessed;          /* some bytes were not UTF-8 */
} wni_decoder;

/* `encoding` is one of iconv's names. NULL stands for UTF-8 in which any byte that does not fit is
 * Windows-1252, and then no input is invalid. Close the decoder even if this fails. */
bool wni_decoder_open(wni_decoder *decoder, const char *encoding, wni_io_error *error);
void wni_decoder_close(wni_decoder *decoder);

/* Converts from `*from` to `end`, and moves both pointers on; `*to` needs room for one byte more
 * than there are, times WNI_TEXT_GROWTH. Unless these bytes are the `last`, a
 * character that `end` cuts is left for the next call. False if it stops at an invalid byte. */
bool wni_decode(wni_decoder *decoder, const char **from, const char *end, bool last, char **to);

bool wni_is_ascii(const char *bytes, size_t size);

#endif
