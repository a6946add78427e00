/* Reading files, writing them atomically, and numbers as text. */
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/io.h"
#include "support/disk.h"

static void assert_unreadable(const char *path, wn_status status, const char *text)
{
    wni_io_error error = {0};
    wni_file file;
    assert_false(read_whole(path, &file, &error));
    assert_int_equal(error.status, status);
    assert_non_null(strstr(error.message, path));
    assert_non_null(strstr(error.message, text));
}

TEST(content_is_unzipped_whatever_the_name)
{
    enum { SIZE = 700001 };
    uint8_t *bytes = test_memory(SIZE);
    for (uint32_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)(i * i * 2654435761U >> 26);
    const char *paths[] = {put_file("plain.gz", bytes, SIZE), put_zipped("zipped", bytes, SIZE)};
    for (int i = 0; i < 2; i++) {
        size_t size;
        assert_memory_equal(content_of(paths[i], &size), bytes, SIZE);
        assert_int_equal(size, SIZE);
    }
    put_zipped("members", "one ", 4);
    assert_string_equal(content_of(put_zipped("members", "two", 3), NULL), "one two");
    assert_int_equal(truncate(scratch_path("members"), 512), 0); /* padded with zeros */
    assert_string_equal(content_of(scratch_path("members"), NULL), "one two");
}

TEST(a_wrong_file_is_called_what_it_is)
{
    assert_unreadable(scratch_path("missing"), WN_ERROR_FILE, "No such file");
    assert_unreadable(scratch_path(""), WN_ERROR_FILE, "Is a directory");
    assert_unreadable(put_text("a", ""), WN_ERROR_FORMAT, "is empty");
    assert_unreadable(put_text("b.gz", "\n<!DOCTYPE html><p>404"), WN_ERROR_FORMAT, "HTML page");
    assert_unreadable(put_zipped("page.gz", "<html><p>404", 12), WN_ERROR_FORMAT, "HTML page");
    assert_unreadable(put_text("c.gz", "version https://git-lfs.github.com/spec/v1\n"),
                      WN_ERROR_FORMAT, "Git LFS pointer");
    const char *path = put_zipped("d.gz", "some content that is long enough", 32);
    for (off_t size = 45; size > 3; size -= 7) {
        assert_int_equal(truncate(path, size), 0);
        assert_unreadable(path, WN_ERROR_FORMAT, "cut short");
    }
    assert_unreadable(put_text("e.gz", "\x1f\x8b\x08\xff not deflate"), WN_ERROR_FORMAT, "damaged");
}

static wn_status write_zeros(const char *path, size_t bytes)
{
    wni_io_error error = {0};
    wni_writer writer;
    if (wni_writer_open(&writer, path, &error)) {
        fwrite(test_memory(bytes), 1, bytes, writer.stream);
        wni_writer_commit(&writer, &error);
    }
    return error.status;
}

static int files_in(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count - 2;
}

TEST(a_full_disk_leaves_the_previous_file_whole)
{
    const char *path = put_text("model", "previous");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    wn_status buffered = write_zeros(path, 2000), direct = write_zeros(path, 1 << 20);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(buffered, WN_ERROR_FILE);
    assert_int_equal(direct, WN_ERROR_FILE);
    assert_string_equal(content_of(path, NULL), "previous");
    assert_int_equal(files_in(scratch_path("")), 1);
}

enum { WRITERS = 8 };

static void write_by(int writer, const char *path)
{
    wn_context *own = open_with((wn_open_options){.device = "cpu"});
    wn_model *member = wn_mlp(own, WN_SHAPE(9, 9), WN_RELU), *net = wn_ensemble(&member, 1, WN_MSE);
    wn_tensor *noise = wn_uniform(own, WN_SHAPE(9, 9), 0, 1);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.1f}),
           wn_dataset_from(noise, noise), &(wn_fit_options){1, .quiet = true});
    switch (writer) {
    case 0: wn_save(net, path); break;
    case 1: wn_export_c(net, path, NULL); break;
    case 2: wn_export_onnx(net, path, NULL); break;
    case 3: wn_write_history(net, path); break;
    case 4: wn_write_image(noise, path); break;
    case 5: wn_write_npy(noise, path); break;
    case 6: wn_write_safetensors(WN_TENSORS(noise), (const char *[]){"noise"}, path); break;
    default: wn_write_file(own, path, (char[64]){0}, 64);
    }
    wn_close(own);
}

/* The limit on a file's size kills the process in the middle of the write. */
TEST(a_kill_in_any_writer_leaves_the_previous_file_whole)
{
    for (int writer = 0; writer < WRITERS; writer++) {
        const char *path = put_text("file", "previous");
        pid_t child = fork();
        if (child == 0) {
            signal(SIGXFSZ, SIG_DFL);
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){32, 32});
            write_by(writer, path);
            _exit(1);
        }
        int status;
        waitpid(child, &status, 0);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
        assert_string_equal(content_of(path, NULL), "previous");
        write_by(writer, path);
        assert_string_not_equal(content_of(path, NULL), "previous");
    }
}

TEST(a_write_keeps_links_and_permissions)
{
    const char *path = put_text("model", "previous"), *link = scratch_path("latest");
    assert_int_equal(chmod(path, 0640) | symlink(path, link), 0);
    assert_int_equal(write_zeros(link, 3), WN_OK);
    struct stat info;
    assert_true(lstat(link, &info) == 0 && S_ISLNK(info.st_mode));
    assert_true(stat(path, &info) == 0 && (info.st_mode & 0777) == 0640 && info.st_size == 3);
    assert_int_equal(write_zeros(scratch_path("no/folder"), 3), WN_ERROR_FILE);
    assert_int_equal(write_zeros(scratch_path(""), 3), WN_ERROR_FILE);
}

TEST(a_link_may_lead_to_a_new_file_with_the_longest_name)
{
    char name[256] = {0};
    const char *link = scratch_path("latest");
    assert_int_equal(symlink(memset(name, 'n', 255), link), 0);
    assert_int_equal(wn_write_file(ctx, link, "new", 3), WN_OK);
    struct stat info;
    assert_true(lstat(link, &info) == 0 && S_ISLNK(info.st_mode));
    assert_string_equal(content_of(scratch_path(name), NULL), "new");
    assert_int_equal(symlink("loop", scratch_path("loop")), 0);
    assert_int_equal(write_zeros(scratch_path("loop"), 3), WN_ERROR_FILE);
}

TEST(standard_output_is_continued_and_not_replaced)
{
    capture_stdout();
    printf("before ");
    wn_write_file(ctx, "/dev/stdout", "file", 4);
    printf(" after");
    assert_string_equal(captured_stdout(), "before file after");
}

TEST(metadata_may_hold_a_zero)
{
    const char *header = "{\"__metadata__\":{\"note\":\"a\\u0000b\"},"
                         "\"x\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}";
    assert_values(wn_read_tensor(ctx, put_safetensors("a", header, (float[]){2}, 4), "x"), 0, 2);
}

TEST(numbers_are_short_and_read_back)
{
    assert_string_equal(wni_show_float(0.1f).text, "0.1");
    assert_string_equal(wni_show_float(16777215.0f).text, "16777215");
    assert_string_equal(wni_show_double(0.1 + 0.2).text, "0.30000000000000004");
}

TEST(numbers_have_a_point_in_a_german_locale)
{
    use_german_locale();
    assert_string_equal(wni_show_double(-1.5).text, "-1.5");
}
