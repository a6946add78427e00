/* The names of columns, categories and classes: the form in which they are kept and compared. */
#ifndef WNI_NAMES_H
#define WNI_NAMES_H

#include "io/text.h"

enum { WNI_CELL_BYTES = 1000 };

typedef struct {
    char text[2 * WNI_CELL_BYTES];
} wni_clean_text;

/* The first WNI_CELL_BYTES of UTF-8 text: trimmed, with composed accents, and with plain spaces,
 * digits and line ends. */
const char *wni_clean(const char *text, size_t size, wni_clean_text *clean);
/* The same for bytes from a caller or a folder's name, which may also be Windows-1252. */
const char *wni_clean_bytes(const char *bytes, size_t size, wni_clean_text *clean);
/* What names share that differ only in letter case, spaces and punctuation. */
const char *wni_name_key(const char *name, wni_clean_text *key);
/* A copy for free(), or NULL and an error. */
char *wni_copy_text(wn_context *ctx, const char *text);

#endif
