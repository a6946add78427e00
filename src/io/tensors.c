/* Tensors to and from files. */
#include <stdlib.h>
#include <string.h>

#include "io/tensors.h"

bool wni_relay(wn_context *ctx, const wni_io_error *error)
{
    if (error->status)
        wni_fail(ctx, error->status, "%s", error->message);
    return !ctx->status;
}

bool wni_open_archive(wn_context *ctx, wni_archive *archive, const char *path, const char *wanted)
{
    wni_io_error error = {0};
    wni_archive_read(archive, path, wanted, &error);
    return wni_relay(ctx, &error);
}

const wni_array *wni_pick_array(wn_context *ctx, const wni_archive *archive, const char *name)
{
    const wni_array *array = name ? wni_archive_find(archive, name) : archive->arrays;
    if (name ? array != NULL : archive->count == 1)
        return array;
    char names[400] = "";
    for (size_t i = 0, used = 0; i < archive->count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 archive->header ? archive->arrays[i].name : "one without a name");
    memcpy(names + sizeof names - 4, "...", 4);
    wni_fail(ctx, WN_ERROR_FORMAT, "%s has no %s%s; it holds %s", archive->path,
             name ? "array called " : "single array", name ? name : "", *names ? names : "none");
    return NULL;
}

wn_tensor *wni_from_array(wn_context *ctx, const wni_array *array, wn_dtype dtype, const char *path)
{
    if (!array || ctx->status)
        return NULL;
    if (wni_array_is(array, dtype))
        return wni_from_host(ctx, array->shape, dtype, array->data);
    size_t count = (size_t)(wni_array_bytes(array) / array->element->bytes);
    void *values = wni_calloc(ctx, count, wni_dtype_size(dtype));
    wni_io_error error = {0};
    if (values)
        wni_array_convert(array, dtype, values, path, &error);
    wn_tensor *t = wni_relay(ctx, &error) ? wni_from_host(ctx, array->shape, dtype, values) : NULL;
    free(values);
    return t;
}

wn_tensor *wn_read_tensor(wn_context *ctx, const char *path, const char *name)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    wni_archive archive;
    const wni_array *array = NULL;
    if (wni_open_archive(ctx, &archive, path, "an .npy, safetensors or IDX file"))
        array = wni_pick_array(ctx, &archive, name);
    wn_tensor *t = array ? wni_from_array(ctx, array, wni_array_dtype(array), path) : NULL;
    wni_archive_free(&archive);
    return t;
}

const void *wni_parcel_add(wni_parcel *parcel, const wn_tensor *t, const char *name)
{
    wn_context *ctx = t->object.ctx;
    if (ctx->status ||
        !wni_reserve(ctx, &parcel->arrays, (int64_t)parcel->count, sizeof(wni_array)))
        return NULL;
    size_t bytes = wni_bytes(t), name_bytes = strlen(name) + 1;
    uint8_t *data = wni_calloc(ctx, bytes + name_bytes, 1); /* the values, then the name */
    if (!data)
        return NULL;
    parcel->arrays[parcel->count++] = (wni_array){.name = memcpy(data + bytes, name, name_bytes),
                                                  .element = wni_element_of(t->dtype),
                                                  .shape = t->shape,
                                                  .data = data};
    return wni_download(ctx, data, wni_read(t), bytes) ? NULL : data;
}

void wni_parcel_write(wn_context *ctx, const wni_parcel *parcel, json_t *metadata, const char *path)
{
    wni_io_error error = {0};
    wni_writer writer;
    if (wni_wait(ctx) == WN_OK && !ctx->muted && wni_writer_open(&writer, path, &error)) {
        if (wni_safetensors_write(writer.stream, parcel->arrays, parcel->count, metadata, &error))
            wni_writer_commit(&writer, &error);
        else
            wni_writer_discard(&writer);
    }
    wni_relay(ctx, &error);
}

void wni_parcel_free(wni_parcel *parcel)
{
    for (size_t i = 0; i < parcel->count; i++)
        free((void *)parcel->arrays[i].data);
    free(parcel->arrays);
}

wn_status wn_write_npy(const wn_tensor *t, const char *path)
{
    wn_context *ctx = WNI_OPERANDS(__func__, t);
    if (!ctx)
        return wni_refusal(t);
    wni_parcel parcel = {0};
    wni_io_error error = {0};
    wni_writer writer;
    if (wni_parcel_add(&parcel, t, "") && !ctx->muted && wni_writer_open(&writer, path, &error)) {
        wni_npy_write(writer.stream, parcel.arrays);
        wni_writer_commit(&writer, &error);
    }
    wni_parcel_free(&parcel);
    wni_relay(ctx, &error);
    return ctx->status;
}

wn_status wn_write_safetensors(wn_tensors tensors, const char *const *names, const char *path)
{
    wn_context *ctx = wni_operands(__func__, tensors, false);
    if (!ctx) {
        for (int i = 0; tensors.items && i < tensors.count; i++)
            if (tensors.items[i])
                return wni_refusal(tensors.items[i]);
        return WN_ERROR_ARGUMENT;
    }
    wni_parcel parcel = {0};
    for (int i = 0; i < tensors.count; i++) {
        if (names && names[i])
            wni_parcel_add(&parcel, tensors.items[i], names[i]);
        else
            wni_fail(ctx, WN_ERROR_ARGUMENT, "tensor %d has no name", i);
    }
    wni_parcel_write(ctx, &parcel, NULL, path);
    wni_parcel_free(&parcel);
    return ctx->status;
}

wn_status wn_write_file(wn_context *ctx, const char *path, const void *bytes, size_t size)
{
    if (!wni_ready(ctx, __func__))
        return wn_error(ctx);
    if (!bytes)
        return wni_fail(ctx, WN_ERROR_ARGUMENT, "the bytes are NULL");
    wni_io_error error = {0};
    wni_writer writer;
    if (!wni_wait(ctx) && !ctx->muted && wni_writer_open(&writer, path, &error)) {
        fwrite(bytes, 1, size, writer.stream);
        wni_writer_commit(&writer, &error);
    }
    wni_relay(ctx, &error);
    return ctx->status;
}
