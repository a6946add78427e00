/* Tensors to and from files, for the readers of data sets and models. */
#ifndef WNI_TENSOR_FILES_H
#define WNI_TENSOR_FILES_H

#include "io/array.h"
#include "tensor/tensor.h"

/* Puts a file's error, if there is one, on the context. Returns whether no error stands. */
bool wni_relay(wn_context *ctx, const wni_io_error *error);

/* wni_archive_read, with errors on the context. Free the archive even if this fails. */
bool wni_open_archive(wn_context *ctx, wni_archive *archive, const char *path, const char *wanted);
/* The array of this name, or the only one for NULL. Else NULL and an error that lists the names. */
const wni_array *wni_pick_array(wn_context *ctx, const wni_archive *archive, const char *name);
wn_tensor *wni_from_array(wn_context *ctx, const wni_array *array, wn_dtype dtype,
                          const char *path);

/* Copies of tensors on the host, on their way to a file. Starts as {0}. */
typedef struct {
    size_t count;
    wni_array *arrays;
} wni_parcel;

/* Waits for the device. Returns the copy's values, or NULL and an error. */
const void *wni_parcel_add(wni_parcel *parcel, const wn_tensor *t, const char *name);
/* Writes a safetensors file, unless an error stands. `metadata` may be NULL. */
void wni_parcel_write(wn_context *ctx, const wni_parcel *parcel, json_t *metadata,
                      const char *path);
void wni_parcel_free(wni_parcel *parcel);

#endif
