/* Tensors in .npy and safetensors files. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/disk.h"

static const char *put_npy(const char *header, const void *values, size_t size)
{
    char *bytes = test_memory(size + 300);
    int used = sprintf(bytes, "\x93NUMPY%c%c%c%c%s\n", 1, 0, (int)strlen(header) + 1, 0, header);
    memcpy(bytes + used, values, size);
    return put_file("array.npy", bytes, (size_t)used + size);
}

static void assert_shape(const wn_tensor *t, wn_dtype dtype, wn_shape shape)
{
    assert_non_null(t);
    wn_shape actual = wn_shape_of(t);
    assert_int_equal(wn_dtype_of(t), dtype);
    assert_int_equal(actual.rank, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++)
        assert_int_equal(actual.dims[axis], shape.dims[axis]);
}

TEST(tensors_come_back_from_both_formats)
{
    wn_tensors all = WN_TENSORS(wn_tensor_from_uint8(ctx, WN_SHAPE(3), (uint8_t[]){0, 7, 255}),
                                wn_tensor_from(ctx, WN_SHAPE(2, 1), (float[]){-0.1f, INFINITY}),
                                wn_tensor_from_int32(ctx, WN_SCALAR, (int32_t[]){INT32_MIN}),
                                wn_tensor_from(ctx, WN_SHAPE(0, 4), NULL));
    const char *names[] = {"bytes", "a \"quoted\" näme", "scalar", "empty"};
    const char *many = scratch_path("all.safetensors"), *one = scratch_path("one.npy");
    assert_int_equal(wn_write_safetensors(all, names, many), WN_OK);
    for (int i = 0; i < all.count; i++) {
        const wn_tensor *t = all.items[i];
        assert_int_equal(wn_write_npy(t, one), WN_OK);
        wn_tensor *back[] = {wn_read_tensor(ctx, many, names[i]), wn_read_tensor(ctx, one, NULL)};
        for (int k = 0; k < 2; k++) {
            assert_shape(back[k], wn_dtype_of(t), wn_shape_of(t));
            assert_memory_equal(values_of(back[k]), values_of(t), sizeof(double) * wn_count(t));
        }
    }
    assert_null(wn_read_tensor(ctx, many, "weights"));
    assert_error(WN_ERROR_FORMAT, "no array called weights; it holds a \"quoted\" näme, scalar");
    assert_null(wn_read_tensor(ctx, many, NULL));
    assert_error(WN_ERROR_FORMAT, "no single array");
    wn_write_safetensors(all, (const char *[]){"a", "b", "a", "c"}, many);
    assert_error(WN_ERROR_ARGUMENT, "the name a is taken");
    assert_values(wn_read_tensor(ctx, many, "bytes"), 0, 0, 7, 255);
}

static wn_tensor *read_public(const char *name, const char *array)
{
    char path[128];
    snprintf(path, sizeof path, "arrays/%s", name);
    return wn_read_tensor(ctx, data_path(path), array);
}

TEST(files_of_numpy_give_its_values)
{
    wn_tensor *t = read_public("data_float32_2x3_forder.npy", NULL);
    assert_shape(t, WN_FLOAT32, WN_SHAPE(2, 3));
    assert_values(t, 0, 0, 2, 4, 1, 3, 5);
    assert_values(read_public("data_float64_2x3_forder.npy", NULL), 0, 0, 2, 4, 1, 3, 5);
    assert_values(read_public("data_float32_2x3_corder.npy", NULL), 0, 0, 1, 2, 3, 4, 5);
    assert_values(read_public("data_int32_2x3_corder.npy", NULL), 0, 0, 1, 2, 3, 4, 5);
    assert_values(read_public("data_uint8_2x3_corder.npy", NULL), 0, 0, 1, 2, 3, 4, 5);
    t = read_public("data_int64_6x1_corder.npy", NULL);
    assert_shape(t, WN_INT32, WN_SHAPE(6, 1));
    assert_values(t, 0, 0, 1, 2, 3, 4, 5);
    t = read_public("data_float32_scalar_corder.npy", NULL);
    assert_shape(t, WN_FLOAT32, WN_SCALAR);
    assert_values(t, 0, 42);
    t = read_public("data_float64_2x3x4_corder.npy", NULL);
    assert_shape(t, WN_FLOAT32, WN_SHAPE(2, 3, 4));
    assert_near(values_of(t)[23], 23, 0);
    const double *odd = values_of(read_public("nans_inf.npy", NULL));
    assert_true(isnan(odd[0]) && odd[1] == -INFINITY && odd[2] == 0 && odd[3] == INFINITY);
}

TEST(unaligned_safetensors_load)
{
    assert_shape(read_public("fluent_mnist14_u8.safetensors", "Xtrain"), WN_UINT8,
                 WN_SHAPE(6000, 196));
    const double *one_hot = values_of(read_public("fluent_mnist14_u8.safetensors", "Ytest"));
    int set = 0;
    for (int i = 0; i < 10000; i++)
        set += one_hot[i] != 0;
    assert_int_equal(set, 1000);
}

static wn_tensor *read_pair_of(const char *type, const void *values, size_t size)
{
    char header[128];
    snprintf(header, sizeof header,
             "{\"x\":{\"dtype\":\"%s\",\"shape\":[2],\"data_offsets\":[0,%zu]}}", type, size);
    return wn_read_tensor(ctx, put_safetensors("pair", header, values, size), "x");
}

TEST(every_type_of_number_is_converted)
{
    assert_values(read_pair_of("F16", (uint16_t[]){0xc100, 0x0001}, 4), 0, -2.5, 0x1p-24);
    assert_values(read_pair_of("F16", (uint16_t[]){0x7bff, 0xfc00}, 4), 0, 65504, -INFINITY);
    assert_values(read_pair_of("BF16", (uint16_t[]){0x3fc0, 0xff7f}, 4), 0, 1.5, -0x1.fep127);
    assert_values(read_pair_of("F8_E4M3", (uint8_t[]){0x7e, 0x81}, 2), 0, 448, -0x1p-9);
    assert_values(read_pair_of("F8_E5M2", (uint8_t[]){0x7b, 0x7c}, 2), 0, 57344, INFINITY);
    assert_values(read_pair_of("F64", (double[]){0.25, -3}, 16), 0, 0.25, -3);
    assert_values(read_pair_of("I8", (int8_t[]){-128, 127}, 2), 0, -128, 127);
    assert_values(read_pair_of("U16", (uint16_t[]){65535, 1}, 4), 0, 65535, 1);
    assert_values(read_pair_of("BOOL", (uint8_t[]){1, 0}, 2), 0, 1, 0);
    const char *path = put_npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 1L, 2L), }",
                               "\xff\xfe\x01\x00\x00\x03\x00\x04", 8);
    assert_values(wn_read_tensor(ctx, path, NULL), 0, -2, 3, 256, 4);

    assert_null(read_pair_of("I64", (int64_t[]){0, 1700000000000}, 16));
    assert_error(WN_ERROR_VALUE, "element 1 of x is 1700000000000, which does not fit");
    assert_null(read_pair_of("F64", (double[]){1e300, 0}, 16));
    assert_error(WN_ERROR_VALUE, "1e+300");
    assert_null(read_pair_of("C64", (double[]){0, 0}, 16));
    assert_error(WN_ERROR_FORMAT, "of type C64");
}

TEST(a_header_that_claims_too_much_is_refused_before_any_allocation)
{
    static const char *const npy[][2] = {
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,), }", "cut short"},
        {"{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296), }",
         "no file"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (-2,), }", "damaged"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }", "goes on after"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", "objects"},
        {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (2,), }", "records"},
        {"{}", "damaged"},
    };
    static const char *const safetensors[][2] = {
        {"{\"x\":{\"dtype\":\"U8\",\"shape\":[99999999999],\"data_offsets\":[0,99999999999]}}",
         "cut short"},
        {"{\"x\":{\"dtype\":\"F32\",\"shape\":[1000],\"data_offsets\":[0,8]}}", "does not fit"},
        {"{\"x\":{\"dtype\":\"U8\",\"shape\":[8],\"data_offsets\":[-8,0]}}", "damaged"},
        {"{\"x\":{\"dtype\":\"U8\",\"shape\":[8],\"data_offsets\":[0,8]},"
         "\"y\":{\"dtype\":\"U8\",\"shape\":[8],\"data_offsets\":[0,8]}}",
         "cut short"},
        {"{\"x\":", "damaged"},
    };
    int64_t allocations = wn_stats_of(ctx).allocations;
    for (size_t i = 0; i < sizeof npy / sizeof *npy; i++) {
        assert_null(wn_read_tensor(ctx, put_npy(npy[i][0], "12345678", 8), NULL));
        assert_error(WN_ERROR_FORMAT, npy[i][1]);
    }
    for (size_t i = 0; i < sizeof safetensors / sizeof *safetensors; i++) {
        assert_null(
            wn_read_tensor(ctx, put_safetensors("x", safetensors[i][0], "12345678", 8), "x"));
        assert_error(WN_ERROR_FORMAT, safetensors[i][1]);
    }
    assert_null(wn_read_tensor(ctx, put_file("idx", "\0\0\x08\x01\xff\xff\xff\xff.", 9), NULL));
    assert_error(WN_ERROR_FORMAT, "holds 9 bytes, and its header claims 4294967303");
    assert_null(wn_read_tensor(ctx, put_text("arrays.npz", "PK\3\4 and so on"), NULL));
    assert_error(WN_ERROR_FORMAT, "it is a ZIP archive");
    assert_int_equal(wn_stats_of(ctx).allocations, allocations);
}

TEST(a_huge_file_is_refused_from_its_start)
{
    const char *starts[][2] = {{"PK\3\4 and so", "it is a ZIP archive"},
                               {"\0\0\x08\x01\0\2\0\0.", "goes on after the 131080 bytes"},
                               {"\0\0\0\x70\0\0\0\0{", "longer than 100 MB"}};
    for (int i = 0; i < 3; i++) {
        const char *path = put_file("huge", starts[i][0], 9);
        assert_int_equal(truncate(path, (off_t)1 << 40), 0); /* a hole, which takes no room */
        assert_null(wn_read_tensor(ctx, path, NULL));
        assert_error(WN_ERROR_FORMAT, starts[i][1]);
    }
}

TEST(a_file_may_end_anywhere_near_the_end_of_a_piece)
{
    for (int64_t count = 65536 - 140; count < 65536; count += count < 65536 - 50 ? 1 : 49) {
        wn_tensor *t = wn_cast(wn_integers(ctx, WN_SHAPE(count), 0, 256), WN_UINT8);
        wn_write_npy(t, scratch_path("a"));
        wn_write_safetensors(WN_TENSORS(t), (const char *[]){"x"}, scratch_path("b"));
        for (int i = 0; i < 2; i++)
            assert_near(relative_error(wn_read_tensor(ctx, scratch_path(i ? "a" : "b"), NULL), t),
                        0, 0);
    }
}

TEST(a_file_cut_at_any_byte_is_refused)
{
    wn_tensor *t = wn_tensor_from(ctx, WN_SHAPE(2), (float[]){1, 2});
    const char *path = scratch_path("whole");
    for (int format = 0; format < 2; format++) {
        if (format)
            wn_write_npy(t, path);
        else
            wn_write_safetensors(WN_TENSORS(t), (const char *[]){"t"}, path);
        size_t size;
        const char *whole = content_of(path, &size);
        while (size--) {
            assert_null(wn_read_tensor(ctx, put_file("cut", whole, size), NULL));
            assert_error(WN_ERROR_FORMAT, size > 8 ? "cut short" : "cut");
        }
    }
}
