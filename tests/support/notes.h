/* What the suites of the readers share: the context's notes, and a table's values as text. */
#ifndef TESTS_NOTES_H
#define TESTS_NOTES_H

#include "support/disk.h"

/* Replaces `ctx` with one whose notes collect in `notes`. */
void listen_with(wn_open_options options);
extern char notes[8192];
/* Asserts that a note since the last such assertion holds this text. */
#define assert_note(text) check_note(text, __FILE__, __LINE__)
void check_note(const char *text, const char *file, int line);

/* A table's data set in the file's units again, like "a=1 b=red y=2;a=3 b=blue y=4;". */
const char *rows_of(const wn_dataset *data);

#endif
