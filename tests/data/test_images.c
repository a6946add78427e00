/* Image files, and folders of them. */
#include <glob.h>
#include <stb_image_write.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/images/image.h"
#include "support/notes.h"

static uint8_t *pixels_of(const char *path, int height, int width, int channels)
{
    wni_io_error error = {0};
    uint8_t *read = wni_image_read(path, &(wni_image_shape){height, width, channels}, &error);
    if (!read)
        fail_msg("%s", error.message);
    size_t size = (size_t)height * width * channels;
    uint8_t *pixels = test_memory(size);
    if (read)
        memcpy(pixels, read, size);
    free(read);
    return pixels;
}

static const char *fault_of(const char *path)
{
    wni_io_error *error = test_memory(sizeof *error);
    assert_null(wni_image_read(path, &(wni_image_shape){1, 1, 1}, error));
    return error->message;
}

/* Makes the folders on the way too. */
static const char *put_png(const char *name, int height, int width, int channels,
                           const uint8_t *pixels)
{
    char *path = (char *)scratch_path(name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    assert_true(stbi_write_png(path, width, height, channels, pixels, 0));
    return path;
}

static const char *put_grey(const char *name, int side, int value)
{
    return put_png(name, side, side, 1,
                   memset(test_memory((size_t)side * side), value, (size_t)side * side));
}

TEST(resizing_averages_areas_and_transparency_lies_on_white)
{
    const char *path = put_png("a.png", 1, 3, 1, (uint8_t[]){0, 90, 240});
    assert_memory_equal(pixels_of(path, 1, 3, 1), ((uint8_t[]){0, 90, 240}), 3);
    assert_memory_equal(pixels_of(path, 2, 2, 1), ((uint8_t[]){30, 190, 30, 190}), 4);
    path = put_png("b.png", 1, 3, 4, (uint8_t[]){9, 9, 9, 0, 0, 0, 0, 51, 255, 0, 0, 255});
    assert_memory_equal(pixels_of(path, 1, 3, 3),
                        ((uint8_t[]){255, 255, 255, 204, 204, 204, 255, 0, 0}), 9);
    assert_memory_equal(pixels_of(path, 1, 3, 1), ((uint8_t[]){255, 204, 76}), 3);
}

TEST(one_image_is_written_and_read_as_a_tensor)
{
    float values[] = {0, 0.2f, 1, -3, 0.5f, 7};
    wn_write_image(wn_tensor_from(ctx, WN_SHAPE(1, 2, 3), values), scratch_path("a.png"));
    wn_tensor *colour = wn_read_image(ctx, scratch_path("a.png"), NULL);
    assert_true(wn_dim(colour, 0) == 1 && wn_dim(colour, 1) == 2 &&
                wn_dtype_of(colour) == WN_UINT8);
    assert_values(colour, 0, 0, 51, 255, 0, 128, 255);
    wn_write_image(wn_reshape(colour, WN_SHAPE(3, 2)), scratch_path("grey"));
    assert_values(wn_read_image(ctx, scratch_path("grey"), NULL), 0, 0, 51, 255, 0, 128, 255);
    assert_values(wn_read_image(ctx, scratch_path("grey"), &(wn_image_options){1, 1, 3, NULL}), 0,
                  115, 115, 115);
    wn_write_image(colour, scratch_path("a.BMP"));
    assert_memory_equal(content_of(scratch_path("a.BMP"), NULL), "BM", 2);
    assert_near(relative_error(wn_read_image(ctx, scratch_path("a.BMP"), NULL), colour), 0, 0);
    wn_write_image(wn_full(ctx, WN_SHAPE(1, 1), 0.4f), scratch_path("a.jpg"));
    assert_memory_equal(content_of(scratch_path("a.jpg"), NULL), "\xff\xd8", 2);
    assert_values(wn_read_image(ctx, scratch_path("a.jpg"), NULL), 1, 102, 102, 102);

    wn_write_image(wn_zeros(ctx, WN_SHAPE(3, 8, 8)), scratch_path("b.png"));
    assert_error(WN_ERROR_SHAPE, "[height, width, 1 or 3]");
    wn_write_image(colour, scratch_path("nowhere/b.png"));
    assert_error(WN_ERROR_FILE, "cannot write");
    assert_null(wn_read_image(ctx, put_text("c.png", "words"), NULL));
    assert_error(WN_ERROR_FORMAT, "it is text");
}

TEST(a_png_is_turned_by_its_exif_tag_too)
{
    size_t size;
    const char *png = content_of(put_png("a.png", 1, 2, 1, (uint8_t[]){10, 20}), &size);
    static const char exif[] = "\0\0\0\x1a"
                               "eXIfII*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\x08\0\0\0\0\0\0\0crc";
    char *tagged = memcpy(test_memory(size + sizeof exif), png, 33);
    memcpy(tagged + 33, exif, sizeof exif);
    memcpy(tagged + 33 + sizeof exif, png + 33, size - 33);
    wn_tensor *image = wn_read_image(ctx, put_file("b.png", tagged, size + sizeof exif), NULL);
    assert_int_equal(wn_dim(image, 0), 2);
    assert_values(image, 0, 20, 10);
}

TEST(what_only_has_the_name_of_an_image_is_passed_over)
{
    listen_with((wn_open_options){0});
    put_grey("set/a/1.png", 2, 1);
    put_grey("set/b/1.png", 2, 2);
    size_t size;
    const char *webp = content_of(fixture_path("images/webp-named.jpg"), &size);
    put_file("set/a/2.jpg", webp, size);
    assert_int_equal(mkfifo(scratch_path("set/b/2.png"), 0600), 0);
    assert_int_equal(wn_rows(wn_read_images(ctx, scratch_path("set"), NULL)), 2);
    assert_true(strstr(notes, "2.jpg is a WebP image") && strstr(notes, "2.png is a named pipe"));
    assert_non_null(strstr(fault_of(fixture_path("images/cmyk-without-marker.jpg")), "CMYK"));
}

TEST(sixteen_bits_keep_their_brightness)
{
    /* Two bytes of grey and alpha are laid out as one grey value of 16 bits. */
    size_t size;
    char *png = content_of(put_png("a.png", 1, 1, 2, (uint8_t[]){40000 >> 8, 40000 & 255}), &size);
    png[24] = 16, png[25] = 0;
    assert_near(*pixels_of(put_file("b.png", png, size), 1, 1, 1) / 255.0, 0.61, 0.003);
}

TEST(all_eight_exif_orientations_come_upright)
{
    /* The stored quarters are 0 1 over 2 3. */
    static const char upright[8][5] = {"0123", "1032", "3210", "2301",
                                       "0213", "2031", "3120", "1302"};
    uint8_t stored[16 * 32];
    for (int i = 0; i < 16 * 32; i++)
        stored[i] = (uint8_t)(80 * (i / (8 * 32) * 2 + i % 32 / 16));
    assert_true(stbi_write_jpg(scratch_path("a.jpg"), 32, 16, 1, stored, 100));
    size_t size;
    const char *jpeg = content_of(scratch_path("a.jpg"), &size);
    static const char exif[] = "\xff\xd8\xff\xe1\0\x22"
                               "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0?\0\0\0\0\0\0";
    char *tagged = memcpy(test_memory(sizeof exif + size), exif, sizeof exif);
    memcpy(tagged + sizeof exif, jpeg + 2, size - 2);
    for (int orientation = 1; orientation <= 8; orientation++) {
        tagged[30] = (char)orientation;
        const char *path = put_file("b.jpg", tagged, sizeof exif + size - 2);
        for (int i = 0; i < 4; i++)
            assert_near(pixels_of(path, 2, 2, 1)[i], 80 * (upright[orientation - 1][i] - '0'), 3);
        wni_image_shape shape;
        assert_true(wni_image_measure(path, &shape, &(wni_io_error){0}));
        assert_int_equal(shape.width, orientation > 4 ? 16 : 32);
    }
}

TEST(a_photo_taken_sideways_comes_upright)
{
    const uint8_t *a = pixels_of(data_path("images/exif/Portrait_1.jpg"), 30, 20, 3);
    const uint8_t *b = pixels_of(data_path("images/exif/Portrait_6.jpg"), 30, 20, 3);
    int distance = 0;
    for (int i = 0; i < 1800; i++)
        distance += abs(a[i] - b[i]);
    assert_near(distance / 1800.0, 0, 2);
}

TEST(all_of_pngsuite_loads_and_interlacing_changes_nothing)
{
    glob_t found;
    assert_int_equal(glob(data_path("images/pngsuite/*.png"), 0, NULL, &found), 0);
    assert_true(found.gl_pathc > 150);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i], *name = strrchr(path, '/') + 1;
        const uint8_t *pixels = pixels_of(path, 32, 32, 3);
        if (name[3] == 'i' && (*name == 's' || name[2] == 's')) {
            name[3] = 'n';
            assert_memory_equal(pixels, pixels_of(path, 32, 32, 3), 3072);
        }
        if (strncmp(name, "tb", 2) == 0)
            assert_int_equal(*pixels, 255); /* a transparent corner */
    }
    globfree(&found);
}

TEST(a_damaged_image_is_refused_by_name)
{
    size_t size;
    char *bytes = content_of(put_grey("a.png", 64, 7), &size);
    assert_non_null(strstr(fault_of(put_file("cut.png", bytes, size - 20)), "cut.png is damaged"));
    bytes[18] = bytes[22] = 0x30;
    assert_non_null(strstr(fault_of(put_file("b.png", bytes, size)),
                           "12352 x 12352 pixels that its header claims"));
    assert_true(stbi_write_jpg(scratch_path("a.jpg"), 64, 64, 1, test_memory(4096), 90));
    assert_true(stbi_write_bmp(scratch_path("a.bmp"), 64, 64, 1, test_memory(4096)));
    for (int i = 0; i < 2; i++) {
        const char *path = scratch_path(i ? "a.jpg" : "a.bmp");
        assert_int_equal(*pixels_of(path, 1, 1, 1), 0);
        bytes = content_of(path, &size);
        assert_non_null(strstr(fault_of(put_file("cut", bytes, size - 30)), "is cut short"));
    }
    assert_int_equal(*pixels_of(put_text("a.pgm", "P5 2 1 255 AC"), 1, 1, 1), 'B');
    assert_non_null(strstr(fault_of(put_text("b.pgm", "P5 3 1 255 AC")), "is cut short"));
    assert_non_null(strstr(fault_of(put_text("c.png", "x,y\n")), "it is text"));
}

TEST(a_jpeg_with_unsound_huffman_tables_never_reaches_the_decoder)
{
    assert_true(stbi_write_jpg(scratch_path("a.jpg"), 8, 8, 1, test_memory(64), 90));
    for (int i = 0; i < 2; i++) {
        size_t size;
        char *bytes = content_of(scratch_path("a.jpg"), &size), *tables = bytes;
        while (memcmp(tables, "\xff\xc4", 2) != 0)
            tables++;
        if (i)
            tables[1] = '\xfe'; /* they become a comment */
        else
            tables[19] = tables[20] = '\x96'; /* 300 more codes */
        assert_non_null(strstr(fault_of(put_file("b.jpg", bytes, size)), "Huffman tables"));
    }
}

TEST(a_folder_is_a_class_and_litter_is_passed_over)
{
    listen_with((wn_open_options){0});
    put_grey("set/10/b.PNG", 2, 30);
    put_grey("set/10/deeper/a.png", 2, 40);
    put_grey("set/9/a.png", 2, 20);
    put_grey("set/cat/a.png", 2, 50);
    put_grey("set/.ipynb_checkpoints/a.png", 2, 1);
    put_grey("set/9/.ipynb_checkpoints/a.png", 2, 1);
    put_text("set/.DS_Store", "x");
    put_text("set/9/._a.png", "x");
    put_text("set/9/Thumbs.db", "x");
    wn_dataset *data = wn_read_images(ctx, scratch_path("set"), NULL);
    assert_string_equal(notes, "");
    assert_values(wn_targets(data), 0, 1, 1, 0, 2);
    assert_values(wn_inputs(data), 0, 30, 30, 30, 30, 40, 40, 40, 40, 20, 20, 20, 20, 50, 50, 50,
                  50);
    assert_string_equal(wn_output_feature(data, 2).category, "cat");
    assert_true(wn_takes_images(data));

    put_png("test/cat/red.png", 1, 1, 3, (uint8_t[]){255, 0, 0});
    put_text("test/cat/a.heic", "x");
    wn_dataset *test = wn_read_images(ctx, scratch_path("test"), &(wn_image_options){.like = data});
    assert_note("a.heic");
    assert_values(wn_targets(test), 0, 2);
    assert_values(wn_inputs(test), 0, 76, 76, 76, 76);
    put_png("set/cat/red.png", 1, 1, 3, (uint8_t[]){255, 0, 0});
    assert_int_equal(wn_input_width(wn_read_images(ctx, scratch_path("set"), NULL)), 32 * 32 * 3);
    assert_note("resized to 32 x 32");
    assert_int_equal(wn_input_width(wn_read_images(ctx, scratch_path("set"),
                                                   &(wn_image_options){3, 5, 1, NULL})),
                     15);
}

TEST(a_wrong_folder_is_an_error_that_says_why)
{
    listen_with((wn_open_options){0});
    put_grey("all/train/cat/a.png", 2, 0);
    put_grey("all/test/cat/a.png", 2, 0);
    wn_read_images(ctx, scratch_path("all"), NULL);
    assert_error(WN_ERROR_FORMAT, "is already split");
    wn_read_images(ctx, scratch_path("all/train"), NULL);
    assert_error(WN_ERROR_FORMAT, "only one class, cat");
    wn_read_images(ctx, scratch_path("all/train/cat"), NULL);
    assert_error(WN_ERROR_FORMAT, "each class needs one");
    wn_read_images(ctx, scratch_path("none"), NULL);
    assert_error(WN_ERROR_FILE, "cannot list");
    wn_read_images(ctx, scratch_path("all"), &(wn_image_options){.height = 5});
    assert_error(WN_ERROR_ARGUMENT, "give both sides");
    put_grey("all/train/dog/a.png", 2, 0);
    put_text("all/train/dog/b.png", "");
    wn_read_images(ctx, scratch_path("all/train"), NULL);
    assert_error(WN_ERROR_FORMAT, "dog/b.png is empty");
    assert_int_equal(symlink("..", scratch_path("all/train/dog/loop")), 0);
    wn_read_images(ctx, scratch_path("all/train"), NULL);
    assert_error(WN_ERROR_FORMAT, "does a link make a loop?");
}

TEST(a_model_of_mnist_reads_digits_from_files)
{
    listen_with((wn_open_options){0});
    wn_model *net = wn_load(ctx, fixture_path("torch_mnist_784_64_10.safetensors"));
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 1e-9f}),
           wn_read_mnist(ctx, data_path("mnist"), WN_TEST),
           &(wn_fit_options){.epochs = 1, .max_steps = 1, .quiet = true});
    wn_dataset *digits = wn_read_images(ctx, data_path("images/mnist_png"), NULL);
    assert_true(wn_rows(digits) == 200 && wn_classes(digits) == 10 &&
                wn_input_width(digits) == 784);
    assert_true(wn_evaluate(net, digits, NULL).accuracy > 0.95);

    uint8_t *drawn = pixels_of(data_path("images/mnist_png/0/60003.png"), 300, 200, 3);
    for (int i = 0; i < 300 * 200 * 3; i++)
        drawn[i] ^= 255;
    const char *path = put_png("drawn.png", 300, 200, 3, drawn);
    wn_tensor *answer =
        wn_predict_images(net, &path, 1, &(wn_predict_images_options){.invert = true});
    assert_near(values_of(answer)[0], 1, 0.05);
    assert_null(strstr(notes, "inverted"));
    wn_predict_images(net, &path, 1, NULL);
    assert_note("drawn.png looks inverted");
}

TEST(a_huge_image_is_refused_from_its_start)
{
    const char *path = put_text("huge.pgm", "P5 20000 20000 255\n");
    assert_int_equal(truncate(path, 3 << 20), 0);
    assert_non_null(strstr(fault_of(path), "an image has 1 to 2^28"));
    assert_int_equal(truncate(path, INT64_C(1) << 31), 0);
    assert_non_null(strstr(fault_of(path), "under 2 GiB"));
    path = put_text("large.pgm", "P5 2000 1000 255\n");
    assert_int_equal(truncate(path, 17 + 2000000), 0);
    assert_int_equal(*pixels_of(path, 1, 1, 1), 0);
}

TEST(a_pnm_image_names_its_own_white)
{
    const char file[] = "P5 3 1 # four bits\n15\n\17\5\0";
    assert_memory_equal(pixels_of(put_file("dim.pgm", file, sizeof file - 1), 1, 3, 1),
                        ((uint8_t[]){255, 85, 0}), 3);
}
