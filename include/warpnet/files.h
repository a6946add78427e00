/* Files: data sets and tensors in IDX, .npy and safetensors, and saved models.
 *
 * A format is told by content, never by name, and any file may be gzipped. Every write is atomic: a
 * kill or a full disk leaves the previous file whole. It also waits for the device, and writes
 * nothing if a kernel has reported an error. docs/files.md has the formats and their limits. */
#ifndef WARPNET_FILES_H
#define WARPNET_FILES_H

#include "tensor.h"

WN_BEGIN_API

/* ---- Data sets ---- */

typedef enum { WN_TRAIN, WN_TEST } wn_mnist_part;

/* Reads MNIST, or a set with the same file names such as Fashion-MNIST or EMNIST, from a folder or
 * its MNIST/raw. The inputs are uint8, [rows, 28, 28]. */
wn_dataset *wn_read_mnist(wn_context *ctx, const char *folder, wn_mnist_part part);
/* Reads two files of one array each, in any of the three formats. uint8 inputs stay uint8, which a
 * model reads as value / 255. Targets are class labels if they are one whole number a row. */
wn_dataset *wn_read_arrays(wn_context *ctx, const char *inputs, const char *targets);

/* ---- Tensors ---- */

/* `name` picks an array of a safetensors file, and is NULL for a file of one array. Floats become
 * float32, uint8 and bool become uint8, and other whole numbers become int32. */
wn_tensor *wn_read_tensor(wn_context *ctx, const char *path, const char *name);
/* These keep the type and the shape. `names` has one entry a tensor. */
wn_status wn_write_npy(const wn_tensor *t, const char *path);
wn_status wn_write_safetensors(wn_tensors tensors, const char *const *names, const char *path);

/* Writes any bytes, atomically like the others. */
wn_status wn_write_file(wn_context *ctx, const char *path, const void *bytes, size_t size);

/* ---- Models ---- */

/* Writes one safetensors file with the layers, the preprocessing, the class names, and the weights
 * under the names of PyTorch's nn.Sequential. Refuses weights that are not finite. */
wn_status wn_save(const wn_model *model, const char *path);
/* Reads what wn_save wrote, or the state dict of a PyTorch model of Linear, LayerNorm and BatchNorm
 * layers. Such a file lists neither their order nor the activations. If the names and shapes allow
 * just one order, this takes it, with ReLU between the layers, and a note says so. */
wn_model *wn_load(wn_context *ctx, const char *path);
/* Overwrites the parameters of a model that you built, which may have layers of any kind. The
 * file's layers, in their order, must have exactly the model's shapes; if not, the model stays as
 * it is. Batch norm is folded into the layer beside it. */
wn_status wn_load_weights(wn_model *model, const char *path);

/* What a file of PyTorch leaves open. */
typedef struct {
    /* Layers, or containers of them, in the order of their calls: "encoder,fc1,fc2". If it names
     * an activation, as "fc1,tanh,fc2,sigmoid" does, no others are put between its entries. */
    const char *order;
    const char *activation; /* between the layers, such as "tanh" or "identity"; default "relu" */
} wn_load_options;

wn_model *wn_load_with(wn_context *ctx, const char *path, const wn_load_options *options);
wn_status wn_load_weights_with(wn_model *model, const char *path, const wn_load_options *options);

typedef struct {
    const char *prefix; /* of every name in a header, or an ONNX graph's name; default "model" */
} wn_export_options;

/* Both exports compute the model from raw values to class probabilities or targets, and give an
 * ensemble's spread too. docs/files.md has their inputs and outputs. */

/* Writes one C99 header with const weights and no allocation. Its PREFIX_predict may be called
 * inside a CUDA kernel. */
wn_status wn_export_c(const wn_model *model, const char *path, const wn_export_options *options);
/* Writes an ONNX file of opset 17, whose first axis is the batch, of any size. */
wn_status wn_export_onnx(const wn_model *model, const char *path, const wn_export_options *options);

WN_END_API

#endif
