#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "support/disk.h"

const char *put_file(const char *name, const void *bytes, size_t size)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    return path;
}

const char *put_text(const char *name, const char *text)
{
    return put_file(name, text, strlen(text));
}

const char *put_zipped(const char *name, const void *bytes, size_t size)
{
    const char *path = scratch_path(name);
    gzFile file = gzopen(path, "ab");
    assert_true(file && gzfwrite(bytes, 1, size, file) == size && gzclose(file) == Z_OK);
    return path;
}

const char *put_safetensors(const char *name, const char *header, const void *values, size_t size)
{
    uint64_t length = strlen(header);
    char *bytes = test_memory(8 + length + size + 1);
    memcpy(bytes, &length, 8);
    memcpy(stpcpy(bytes + 8, header), values, size);
    return put_file(name, bytes, 8 + length + size);
}

bool read_whole(const char *path, wni_file *file, wni_io_error *error)
{
    *file = (wni_file){0};
    wni_reader *reader = wni_reader_open(path, error);
    if (reader && !wni_reader_append(reader, file, PTRDIFF_MAX)) {
        free(file->data);
        *file = (wni_file){0};
    }
    wni_reader_close(reader);
    return file->data;
}

char *content_of(const char *path, size_t *size)
{
    wni_io_error error = {0};
    wni_file file;
    if (!read_whole(path, &file, &error)) {
        fail_msg("%s", error.message);
        return test_memory(1);
    }
    char *content = memcpy(test_memory(file.size + 1), file.data, file.size);
    free(file.data);
    if (size)
        *size = file.size;
    return content;
}

void use_german_locale(void)
{
    if (setlocale(LC_ALL, "de_DE.UTF-8"))
        return;
    print_message("skipped: the locale de_DE.UTF-8 is not installed\n");
    skip();
}

static int real_stdout;

void capture_stdout(void)
{
    fflush(stdout);
    real_stdout = dup(STDOUT_FILENO);
    FILE *file = fopen(scratch_path("stdout"), "w");
    assert_true(file && dup2(fileno(file), STDOUT_FILENO) >= 0 && fclose(file) == 0);
}

char *captured_stdout(void)
{
    fflush(stdout);
    dup2(real_stdout, STDOUT_FILENO);
    close(real_stdout);
    return content_of(scratch_path("stdout"), NULL);
}
