/* Files for tests of readers and writers. */
#ifndef TESTS_DISK_H
#define TESTS_DISK_H

#include "io/io.h"
#include "support/support.h"

/* These make a file in the test's folder and return its path. put_zipped appends a gzip member. */
const char *put_file(const char *name, const void *bytes, size_t size);
const char *put_text(const char *name, const char *text);
const char *put_zipped(const char *name, const void *bytes, size_t size);
const char *put_safetensors(const char *name, const char *header, const void *values, size_t size);
/* Gives no data if it fails. */
bool read_whole(const char *path, wni_file *file, wni_io_error *error);
/* A file's unzipped content and a zero byte, which last until the test ends. `size` may be NULL. */
char *content_of(const char *path, size_t *size);
/* Gives the process decimal commas until the test ends, or skips it if no such locale is there. */
void use_german_locale(void);
/* What is printed between these two goes to a file, whose content the second returns. */
void capture_stdout(void);
char *captured_stdout(void);

#endif
