/* Writing an ONNX file, which is one protobuf message. A message is a run of fields in any order,
 * each a varint or a length and that many bytes, so nodes and constants are written as they come.
 * The field numbers are those of onnx.proto, and the operators those of opset 17. */
#ifndef WNI_ONNX_GRAPH_H
#define WNI_ONNX_GRAPH_H

#include "model_files/export.h"

typedef struct {
    wni_export export;
    uint8_t *bytes; /* nothing is added while an error stands */
    size_t size, capacity;
    size_t start; /* of the graph inside the model */
    int values;   /* how many have been named */
    int spread;   /* the value of export.ensemble's spread, once that has been written */
} wni_onnx;

/* The number of a node's result or of a constant. Its name in the file is like "v12". */
typedef int wni_value;

/* These few go by the names that a caller sees. */
enum { WNI_ONNX_INPUT = 1, WNI_ONNX_OUTPUT, WNI_ONNX_LABEL, WNI_ONNX_SPREAD };

typedef enum {
    WNI_ONNX_FLOAT = 1,
    WNI_ONNX_UINT8 = 2,
    WNI_ONNX_INT32 = 6,
    WNI_ONNX_INT64 = 7,
    WNI_ONNX_STRING = 8,
    WNI_ONNX_BOOL = 9,
    WNI_ONNX_DOUBLE = 11
} wni_onnx_type;

/* A list if `count` is not 0; else a float if `real` is not 0; else the one integer. */
typedef struct {
    const char *name;
    int64_t integers[4];
    int count;
    float real;
} wni_attribute;

typedef struct {
    const char *op;
    wni_value inputs[3];          /* end at a 0 */
    wni_attribute attributes[3];  /* end at one with no name */
    const wni_value *more_inputs; /* or NULL; they end at a 0 too */
    wni_value output;             /* 0 for a new value */
} wni_onnx_node;

/* The graph goes between these two. `metadata` is an object, whose values become JSON texts. */
void wni_onnx_begin(wni_onnx *g);
void wni_onnx_end(wni_onnx *g, json_t *metadata);

/* WNI_NODE(g, "Softmax", {x}, {{"axis", {1}}}) adds a node, and gives its result. */
#define WNI_NODE(g, ...) wni_onnx_add(g, &(wni_onnx_node){.op = __VA_ARGS__})
wni_value wni_onnx_add(wni_onnx *g, const wni_onnx_node *node);
/* The data of strings is an array of pointers. */
wni_value wni_onnx_constant(wni_onnx *g, wni_onnx_type type, wn_shape shape, const void *data);
wni_value wni_onnx_scalar(wni_onnx *g, float value);
/* Makes a named value the graph's input or one of its outputs, with a free first axis. */
void wni_onnx_declare(wni_onnx *g, wni_value value, wni_onnx_type type, wn_shape row);

/* ---- layers.c ---- */

/* Takes and gives [batch, ...row], with images channels-last as everywhere in warpnet. */
wni_value wni_onnx_network(wni_onnx *g, wni_value x);

#endif
