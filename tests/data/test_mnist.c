/* Data sets from IDX files, as people really have them. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "support/disk.h"

/* Three images of 1 x 2 pixels. As in EMNIST's letters, the labels count from 1. */
static const uint8_t images[] = {0, 0, 8, 3, 0, 0, 0, 3, 0, 0, 0,
                                 1, 0, 0, 0, 2, 9, 8, 7, 6, 5, 255};
static const uint8_t labels[] = {0, 0, 8, 1, 0, 0, 0, 3, 1, 26, 2};
static const uint8_t two_labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 1, 0};

static void assert_the_three_images(const wn_dataset *data)
{
    assert_non_null(data);
    assert_int_equal(wn_dtype_of(wn_inputs(data)), WN_UINT8);
    assert_int_equal(wn_dtype_of(wn_targets(data)), WN_INT32);
    assert_values(wn_inputs(data), 0, 9, 8, 7, 6, 5, 255);
    assert_values(wn_targets(data), 0, 1, 26, 2);
    assert_int_equal(wn_classes(data), 27);
}

TEST(every_usual_form_of_the_files_gives_the_same_data)
{
    static const struct {
        const char *images, *labels;
        bool zipped;
        wn_mnist_part part;
    } forms[] = {
        {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz", true, WN_TRAIN},
        {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz", false, WN_TRAIN},
        {"train-images-idx3-ubyte", "train-labels-idx1-ubyte", false, WN_TRAIN},
        {"t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte", false, WN_TEST},
        {"MNIST/raw/t10k-images-idx3-ubyte", "MNIST/raw/t10k-labels-idx1-ubyte", true, WN_TEST},
        {"emnist-letters-test-images-idx3-ubyte.gz", "emnist-letters-test-labels-idx1-ubyte.gz",
         true, WN_TEST},
    };
    mkdir(scratch_path("MNIST"), 0777);
    mkdir(scratch_path("MNIST/raw"), 0777);
    mkdir(scratch_path("t10k-images-idx3-ubyte"), 0777); /* what some unzippers leave */
    put_text("._train-images-idx3-ubyte", "a Mac's resource fork");
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        const char *x = (forms[i].zipped ? put_zipped : put_file)(forms[i].images, images, 22);
        const char *y = (forms[i].zipped ? put_zipped : put_file)(forms[i].labels, labels, 11);
        assert_the_three_images(wn_read_mnist(ctx, scratch_path(""), forms[i].part));
        assert_the_three_images(wn_read_arrays(ctx, x, y));
        assert_int_equal(remove(x) | remove(y), 0);
    }
}

static void assert_refused(const void *x, size_t x_size, const void *y, size_t y_size,
                           const char *why)
{
    put_file("train-images-idx3-ubyte.gz", x, x_size);
    put_file("train-labels-idx1-ubyte.gz", y, y_size);
    assert_null(wn_read_mnist(ctx, scratch_path(""), WN_TRAIN));
    assert_error(WN_ERROR_FORMAT, why);
}

TEST(wrong_files_are_named_for_what_they_are)
{
    const char *page = "<html><h1>403</h1>",
               *pointer = "version https://git-lfs.github.com/spec/v1";
    assert_refused(page, strlen(page), labels, 11, "train-images-idx3-ubyte.gz is an HTML page");
    assert_refused(images, 22, pointer, strlen(pointer), "idx1-ubyte.gz is a Git LFS pointer");
    assert_refused("Not Found", 9, labels, 11, "is not an IDX file: it is text");
    assert_refused(images, 20, labels, 11, "train-images-idx3-ubyte.gz is cut short");
    assert_refused(labels, 11, images, 22, "the files seem swapped");
    assert_refused(images, 22, two_labels, 10, "the counts differ");
    assert_refused(images, 22, images, 22, "train-labels-idx1-ubyte.gz does not hold labels");
    assert_refused(labels, 11, labels, 11, "train-images-idx3-ubyte.gz does not hold images");

    assert_null(wn_read_mnist(ctx, scratch_path(""), WN_TEST));
    assert_error(WN_ERROR_FILE, "found no t10k-images-idx3-ubyte");
    assert_null(wn_read_mnist(ctx, scratch_path("elsewhere"), WN_TRAIN));
    assert_error(WN_ERROR_FILE, "which is not a folder");
    put_file("emnist-digits-train-images-idx3-ubyte", images, 22);
    assert_null(wn_read_mnist(ctx, scratch_path(""), WN_TRAIN));
    assert_error(WN_ERROR_FILE, "are of different sets");
}

TEST(arrays_of_floats_make_a_regression)
{
    const char *x = scratch_path("x.npy"), *y = scratch_path("y.npy");
    wn_write_npy(wn_tensor_from_int32(ctx, WN_SHAPE(2, 2), (int32_t[]){1, 2, 3, 400}), x);
    wn_write_npy(wn_tensor_from(ctx, WN_SHAPE(2), (float[]){0.5f, -1}), y);
    wn_dataset *data = wn_read_arrays(ctx, x, y);
    assert_values(wn_inputs(data), 0, 1, 2, 3, 400);
    assert_values(wn_targets(data), 0, 0.5, -1);
    assert_int_equal(wn_classes(data), 0);
}

TEST(the_real_test_digits_load)
{
    wn_dataset *data = wn_read_mnist(ctx, data_path("mnist"), WN_TEST);
    assert_int_equal(wn_rows(data), 10000);
    assert_int_equal(wn_input_width(data), 784);
    const double *digits = values_of(wn_targets(data));
    assert_true(digits[0] == 7 && digits[1] == 2 && digits[9999] == 6);
}
