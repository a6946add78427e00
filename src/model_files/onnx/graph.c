/* ONNX's messages as protobuf. */
#include <stdlib.h>
#include <string.h>

#include "model_files/onnx/graph.h"

enum { IR_VERSION = 8, OPSET = 17 };

/* ---- Protobuf ---- */

enum { VARINT = 0, WITH_LENGTH = 2, FOUR_BYTES = 5 }; /* how a field is stored */

static void put_bytes(wni_onnx *g, const void *bytes, size_t size)
{
    wn_context *ctx = g->export.ctx;
    if (g->size + size > INT32_MAX)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the model needs more than the 2 GB of an ONNX file");
    if (ctx->status || !size)
        return;
    if (g->size + size > g->capacity) {
        uint8_t *grown = realloc(g->bytes, g->capacity = 2 * (g->size + size));
        if (!grown) {
            wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for the ONNX file");
            return;
        }
        g->bytes = grown;
    }
    memcpy(g->bytes + g->size, bytes, size);
    g->size += size;
}

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static void put_varint(wni_onnx *g, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_bytes(g, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put_bytes(g, &(uint8_t){(uint8_t)value}, 1);
}

static void put_integer(wni_onnx *g, int field, int64_t value)
{
    put_varint(g, field << 3 | VARINT);
    put_varint(g, (uint64_t)value);
}

static void put_data(wni_onnx *g, int field, const void *bytes, size_t size)
{
    put_varint(g, field << 3 | WITH_LENGTH);
    put_varint(g, size);
    put_bytes(g, bytes, size);
}

static void put_text(wni_onnx *g, int field, const char *text)
{
    put_data(g, field, text, strlen(text));
}

/* A message inside a message starts with its length, so closing it moves it up to make room. */
static size_t open_message(wni_onnx *g, int field)
{
    put_varint(g, field << 3 | WITH_LENGTH);
    return g->size;
}

static void close_message(wni_onnx *g, size_t start)
{
    size_t end = g->size;
    put_varint(g, end - start);
    if (g->export.ctx->status)
        return;
    uint8_t length[10];
    size_t room = g->size - end;
    memcpy(length, g->bytes + end, room);
    memmove(g->bytes + start + room, g->bytes + start, end - start);
    memcpy(g->bytes + start, length, room);
}

/* ---- ONNX ---- */

enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_CONSTANT = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };

static void put_name(wni_onnx *g, int field, wni_value value)
{
    static const char *const names[] = {"", "input", "output", "label", "spread"};
    char numbered[16];
    snprintf(numbered, sizeof numbered, "v%d", value);
    put_text(g, field, value <= WNI_ONNX_SPREAD ? names[value] : numbered);
}

static void put_attribute(wni_onnx *g, int field, const wni_attribute *a)
{
    enum { NAME = 1, REAL = 2, INTEGER = 3, INTEGERS = 8, TYPE = 20 };
    enum { IS_REAL = 1, IS_INTEGER = 2, IS_INTEGERS = 7 };
    size_t start = open_message(g, field);
    put_text(g, NAME, a->name);
    put_integer(g, TYPE, a->count ? IS_INTEGERS : a->real != 0 ? IS_REAL : IS_INTEGER);
    for (int i = 0; i < a->count; i++)
        put_integer(g, INTEGERS, a->integers[i]);
    if (a->real != 0) {
        put_varint(g, REAL << 3 | FOUR_BYTES);
        put_bytes(g, &a->real, sizeof a->real);
    } else if (!a->count) {
        put_integer(g, INTEGER, a->integers[0]);
    }
    close_message(g, start);
}

wni_value wni_onnx_add(wni_onnx *g, const wni_onnx_node *node)
{
    enum { INPUT = 1, OUTPUT = 2, OP = 4, ATTRIBUTE = 5 };
    wni_value output = node->output ? node->output : ++g->values;
    size_t start = open_message(g, GRAPH_NODE);
    for (int i = 0; i < 3 && node->inputs[i]; i++)
        put_name(g, INPUT, node->inputs[i]);
    for (const wni_value *input = node->more_inputs; input && *input; input++)
        put_name(g, INPUT, *input);
    put_name(g, OUTPUT, output);
    put_text(g, OP, node->op);
    for (int i = 0; i < 3 && node->attributes[i].name; i++)
        put_attribute(g, ATTRIBUTE, &node->attributes[i]);
    close_message(g, start);
    return output;
}

wni_value wni_onnx_constant(wni_onnx *g, wni_onnx_type type, wn_shape shape, const void *data)
{
    enum { DIM = 1, TYPE = 2, STRING = 6, NAME = 8, RAW = 9 };
    size_t start = open_message(g, GRAPH_CONSTANT), count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        put_integer(g, DIM, shape.dims[axis]);
        count *= (size_t)shape.dims[axis];
    }
    put_integer(g, TYPE, type);
    put_name(g, NAME, ++g->values);
    if (type != WNI_ONNX_STRING)
        put_data(g, RAW, data,
                 count * (type == WNI_ONNX_FLOAT  ? 4
                          : type == WNI_ONNX_BOOL ? 1
                                                  : 8));
    for (size_t i = 0; type == WNI_ONNX_STRING && i < count; i++)
        put_text(g, STRING, ((const char *const *)data)[i]);
    close_message(g, start);
    return g->values;
}

wni_value wni_onnx_scalar(wni_onnx *g, float value)
{
    return wni_onnx_constant(g, WNI_ONNX_FLOAT, (wn_shape){0}, &value);
}

void wni_onnx_declare(wni_onnx *g, wni_value value, wni_onnx_type type, wn_shape row)
{
    enum { NAME = 1, TYPE = 2, TENSOR = 1, ELEMENT = 1, SHAPE = 2, AXIS = 1, FIXED = 1, FREE = 2 };
    size_t info = open_message(g, value == WNI_ONNX_INPUT ? GRAPH_INPUT : GRAPH_OUTPUT);
    put_name(g, NAME, value);
    size_t any_type = open_message(g, TYPE), tensor = open_message(g, TENSOR);
    put_integer(g, ELEMENT, type);
    size_t shape = open_message(g, SHAPE);
    for (int i = -1; i < row.rank; i++) {
        size_t axis = open_message(g, AXIS);
        if (i < 0)
            put_text(g, FREE, "batch");
        else
            put_integer(g, FIXED, row.dims[i]);
        close_message(g, axis);
    }
    close_message(g, shape);
    close_message(g, tensor);
    close_message(g, any_type);
    close_message(g, info);
}

void wni_onnx_begin(wni_onnx *g)
{
    enum { IR = 1, PRODUCER = 2, PRODUCER_VERSION = 3, GRAPH = 7, IMPORT = 8, IMPORT_VERSION = 2 };
    put_integer(g, IR, IR_VERSION);
    put_text(g, PRODUCER, "warpnet");
    put_text(g, PRODUCER_VERSION, WN_VERSION);
    size_t import = open_message(g, IMPORT);
    put_integer(g, IMPORT_VERSION, OPSET);
    close_message(g, import);
    g->start = open_message(g, GRAPH);
    g->values = WNI_ONNX_SPREAD;
}

void wni_onnx_end(wni_onnx *g, json_t *metadata)
{
    enum { METADATA = 14, KEY = 1, VALUE = 2 };
    put_text(g, GRAPH_NAME, g->export.name);
    close_message(g, g->start);
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value)
    {
        char *text = wni_json_text(value);
        if (!text)
            wni_fail(g->export.ctx, WN_ERROR_MEMORY, "out of host memory for the ONNX file");
        size_t entry = open_message(g, METADATA);
        put_text(g, KEY, key);
        put_text(g, VALUE, text ? text : "");
        close_message(g, entry);
        free(text);
    }
}
