/* Writing a model as one C99 header. */
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "nn/layer_norm.h"
#include "ops/elementwise/activation.h"

enum { LONGEST_PREFIX = 32 };

typedef struct {
    FILE *stream;
    const char *prefix;
    const wn_model *model;
    const wni_preprocessing *p; /* empty if the model has none */
    int64_t flash, pointers;    /* the constants so far: bytes, and pointers to strings */
    int64_t widths[2];          /* of the two buffers, a and b, between which layers alternate */
} header;

/* As fprintf, but $ stands for the prefix and @ for it in capitals. Never pass it a user's text. */
WNI_PRINTF(2, 3) static void put(const header *h, const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    for (const char *c = text; *c; c++)
        if (*c != '$' && *c != '@')
            fputc(*c, h->stream);
        else
            for (const char *p = h->prefix; *p; p++)
                fputc(*c == '@' && *p >= 'a' && *p <= 'z' ? *p - 'a' + 'A' : *p, h->stream);
}

/* Octal escapes keep any bytes, and a "?" that is escaped starts no trigraph. */
static void put_string(header *h, const char *text)
{
    fputs("\n    \"", h->stream);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(h->stream, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
    fputs("\",", h->stream);
    h->flash += (int64_t)strlen(text) + 1;
    h->pointers++;
}

static void put_number(const header *h, wni_number_text number, const char *after)
{
    fprintf(h->stream, "%s%s%s", number.text, strpbrk(number.text, ".e") ? "" : ".0", after);
}

/* ---- Constants ---- */

static void put_parameter(header *h, const wni_array *array, const char *role, int layer)
{
    int64_t count = wni_array_bytes(array) / 4;
    put(h, "\nstatic const float $_%s%d[%" PRId64 "] = {", role, layer, count);
    for (int64_t i = 0; i < count; i++) {
        fputs(i % 6 ? " " : "\n    ", h->stream);
        put_number(h, wni_show_float(((const float *)array->data)[i]), "f,");
    }
    put(h, "\n};\n");
    h->flash += 4 * count;
}

/* `side` is "input" or "output". */
static void put_columns(header *h, const wni_columns *columns, const char *side)
{
    put(h, "\nstatic const char *const $_%s_names[] = {", side);
    for (int64_t i = 0; i < columns->count; i++)
        put_string(h, columns->items[i].name);
    put(h, "\n};\nstatic const struct { double offset, scale; long categories; } $_%ss[] = {\n",
        side);
    for (const wni_column *c = columns->items; c < columns->items + columns->count; c++) {
        put(h, "    {");
        put_number(h, wni_show_double(c->offset), ", ");
        put_number(h, wni_show_double(c->scale), ", ");
        put(h, "%" PRId64 "},\n", c->category_count);
    }
    put(h, "};\n");
    h->flash += 24 * columns->count;
}

static void put_categories(header *h, const wni_columns *columns, const char *name)
{
    put(h, "\nstatic const char *const $_%s[] = {", name);
    for (int64_t i = 0; i < columns->count; i++)
        for (int64_t k = 0; k < columns->items[i].category_count; k++)
            put_string(h, columns->items[i].categories[k]);
    put(h, "\n    0\n};\n");
    h->pointers++;
}

/* ---- Code ---- */

static const char category_function[] =
    "\n/* The value to give for a column of text: the place of `text` among the column's\n"
    " * categories, or -1 if training never saw it. */\n"
    "static inline long $_category(long column, const char *text)\n{\n"
    "    const char *const *names = $_categories;\n"
    "    for (long i = 0; i < column; i++)\n"
    "        names += $_inputs[i].categories;\n"
    "    for (long k = 0; k < $_inputs[column].categories; k++)\n"
    "        for (long i = 0; names[k][i] == text[i]; i++)\n"
    "            if (!text[i])\n"
    "                return k;\n"
    "    return -1;\n}\n";

static const char dense_function[] =
    "\nstatic inline void $_dense(const float *x, long inputs, float *y, long outputs,\n"
    "    const float *weight, const float *bias)\n{\n"
    "    for (long j = 0; j < outputs; j++) {\n"
    "        float sum = 0;\n"
    "        for (long i = 0; i < inputs; i++)\n"
    "            sum += *weight++ * x[i];\n"
    "        y[j] = bias ? sum + bias[j] : sum;\n"
    "    }\n}\n";

static const char norm_function[] =
    "\nstatic inline void $_norm(float *x, long width, float epsilon, const float *weight,\n"
    "    const float *bias)\n{\n"
    "    float mean = 0, variance = 0;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        mean += x[i] / (float)width;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        variance += (x[i] - mean) * (x[i] - mean) / (float)width;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        x[i] = (x[i] - mean) / sqrtf(variance + epsilon) * weight[i] + bias[i];\n}\n";

static const char encode_row[] =
    "    for (long i = 0, n = 0; i < @_INPUTS; i++) {\n"
    "        if (!$_inputs[i].categories)\n"
    "            a[n++] = (float)((input[i] - $_inputs[i].offset) / $_inputs[i].scale);\n"
    "        for (long k = 0; k < $_inputs[i].categories; k++)\n"
    "            a[n++] = input[i] > (double)k - 0.5 && input[i] < (double)k + 0.5 ? 1.0f : 0.0f;\n"
    "    }\n";

static const char softmax[] = "    float top = output[best], sum = 0;\n"
                              "    for (long i = 0; i < @_OUTPUTS; i++)\n"
                              "        sum += output[i] = expf(output[i] - top);\n"
                              "    for (long i = 0; i < @_OUTPUTS; i++)\n"
                              "        output[i] /= sum;\n";

static const char *formula_of(wn_activation activation)
{
#define wni_sin sinf
#define TEXT(expanded) #expanded
#define X(constant, name, needs_x, value, slope) TEXT(value),
    static const char *const formulas[] = {WNI_ACTIVATIONS(X)};
#undef X
#undef TEXT
    return formulas[activation];
}

/* Each of these writes the code of layer `i`, whose input is in the buffer `in`, and returns the
 * buffer that holds its output. */
typedef char (*layer_writer)(const header *h, const wni_layer *layer, int i, char in);

static char put_dense(const header *h, const wni_layer *layer, int i, char in)
{
    char out = in == 'a' ? 'b' : 'a';
    put(h, "    $_dense(%c, %" PRId64 ", %c, %" PRId64 ", $_weight%d, ", in,
        wni_width(&layer->input), out, layer->outputs, i);
    put(h, layer->bias ? "$_bias%d);\n" : "0);\n", i);
    return out;
}

static char put_activation(const header *h, const wni_layer *layer, int i, char in)
{
    (void)i;
    put(h,
        "    for (long i = 0; i < %" PRId64 "; i++) { /* %s */\n"
        "        float x = %c[i];\n        %c[i] = %s;\n    }\n",
        wni_width(&layer->input), wni_layer_name(layer), in, in, formula_of(layer->activation));
    return in;
}

static char put_layer_norm(const header *h, const wni_layer *layer, int i, char in)
{
    put(h, "    $_norm(%c, %" PRId64 ", %sf, $_weight%d, $_bias%d);\n", in,
        wni_width(&layer->input), wni_show_float(WNI_NORM_EPSILON).text, i, i);
    return in;
}

static char put_nothing(const header *h, const wni_layer *layer, int i, char in)
{
    (void)h, (void)layer, (void)i;
    return in;
}

static const layer_writer writers[WNI_LAYER_KINDS] = {[WNI_DENSE] = put_dense,
                                                      [WNI_ACTIVATION] = put_activation,
                                                      [WNI_DROPOUT] = put_nothing,
                                                      [WNI_LAYER_NORM] = put_layer_norm};

static char put_layers(const header *h)
{
    char in = 'a';
    for (int i = 0; i < h->model->layer_count; i++)
        in = writers[h->model->layers[i].kind](h, &h->model->layers[i], i, in);
    return in;
}

static void put_predict(const header *h, const char *input_type)
{
    put(h, "\nstatic inline long $_predict(const %s *input, float *output)\n{\n", input_type);
    put(h, "    float a[%" PRId64 "];\n", h->widths[0]);
    if (h->widths[1])
        put(h, "    float b[%" PRId64 "];\n", h->widths[1]);
    if (h->p->inputs.count)
        put(h, "%s", encode_row);
    else
        put(h, "    for (long i = 0; i < @_INPUTS; i++)\n        a[i] = %s;\n",
            h->p->image.channels ? "(float)input[i] / 255" : "input[i]");
    char last = put_layers(h);
    bool classes = wni_preprocessing_classes(h->p);
    put(h, "    long best = 0;\n    for (long i = 0; i < @_OUTPUTS; i++) {\n        output[i] = ");
    put(h,
        classes || !h->p->targets.count
            ? "%c[i];\n"
            : "(float)((double)%c[i] * $_outputs[i].scale + $_outputs[i].offset);\n",
        last);
    put(h, "        best = output[i] > output[best] ? i : best;\n    }\n");
    put(h, "%s    return best;\n}\n", classes ? softmax : "");
}

static void put_opening(const header *h, const char *input_type)
{
    const wni_preprocessing *p = h->p;
    put(h,
        "/* A trained network, exported by warpnet " WN_VERSION
        ". It is C99 and allocates nothing.\n *\n"
        " *     long $_predict(const %s input[@_INPUTS], float output[@_OUTPUTS]);\n *\n"
        " * Takes %s.\n * Gives %s.\n * Returns the place of the largest output.\n"
        " * Its needs, @_FLASH_BYTES and @_RAM_BYTES, are at the end of this file. */\n"
        "#ifndef @_WARPNET_H\n#define @_WARPNET_H\n\n#include <math.h>\n\n",
        input_type,
        p->inputs.count ? "a raw value for each of $_input_names.\n * A date is in seconds since "
                          "1970 began, in UTC; for text, see $_category"
        : p->image.channels ? "pixels from 0 to 255, in the order [@_HEIGHT][@_WIDTH][@_CHANNELS]"
                            : "the network's inputs; divide pixels by 255",
        wni_preprocessing_classes(p) ? "the probability of each of $_class_names"
        : p->targets.count           ? "each of $_output_names, in its own units"
                                     : "the last layer's outputs");
    put(h, "#define @_INPUTS %" PRId64 "\n#define @_OUTPUTS %" PRId64 "\n",
        p->inputs.count ? p->inputs.count : h->model->inputs, h->model->outputs);
    if (p->image.channels)
        put(h, "#define @_HEIGHT %d\n#define @_WIDTH %d\n#define @_CHANNELS %d\n", p->image.height,
            p->image.width, p->image.channels);
}

static void put_header(header *h, const wni_array *parameter)
{
    const wni_preprocessing *p = h->p;
    const char *input_type = p->inputs.count     ? "double"
                             : p->image.channels ? "unsigned char"
                                                 : "float";
    put_opening(h, input_type);
    if (p->inputs.count) {
        put_columns(h, &p->inputs, "input");
        put_categories(h, &p->inputs, "categories");
        put(h, "%s", category_function);
    }
    if (wni_preprocessing_classes(p))
        put_categories(h, &p->targets, "class_names");
    else if (p->targets.count)
        put_columns(h, &p->targets, "output");
    h->widths[0] = h->model->inputs;
    bool norms = false;
    for (int i = 0, side = 0; i < h->model->layer_count; i++) {
        const wni_layer *layer = &h->model->layers[i];
        if (layer->weight)
            put_parameter(h, parameter++, "weight", i);
        if (layer->bias)
            put_parameter(h, parameter++, "bias", i);
        norms |= layer->kind == WNI_LAYER_NORM;
        if (layer->kind == WNI_DENSE) {
            side = !side;
            h->widths[side] = wni_max(h->widths[side], layer->outputs);
        }
    }
    put(h, "%s%s", dense_function, norms ? norm_function : "");
    put_predict(h, input_type);
    put(h,
        "\n/* The constants, without the code; and the buffers that $_predict has on the stack. "
        "*/\n"
        "#define @_FLASH_BYTES (%" PRId64 " + %" PRId64 " * sizeof(char *))\n"
        "#define @_RAM_BYTES %" PRId64 "\n\n#endif\n",
        h->flash, h->pointers, 4 * (h->widths[0] + h->widths[1]));
}

static bool is_prefix(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return !text[length] && length <= LONGEST_PREFIX && isalpha((unsigned char)*text);
}

wn_status wn_export_c(const wn_model *model, const char *path, const wn_export_options *options)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    static const wni_preprocessing none;
    header h = {.prefix = options && options->prefix ? options->prefix : "model",
                .model = model,
                .p = model->preprocessing ? model->preprocessing : &none};
    if (!is_prefix(h.prefix))
        wni_fail(
            ctx, WN_ERROR_ARGUMENT,
            "the prefix is \"%s\"; give up to %d letters, digits and _, starting with a letter",
            h.prefix, LONGEST_PREFIX);
    if (h.p->targets.count && wni_preprocessing_outputs(h.p) != model->outputs)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "the model has %" PRId64 " outputs, and its data had %" PRId64, model->outputs,
                 wni_preprocessing_outputs(h.p));
    for (int i = 0; i < model->layer_count; i++)
        if (!writers[model->layers[i].kind] || model->layers[i].input.rank > 1)
            wni_fail(ctx, WN_ERROR_ARGUMENT, "layer %d, %s, cannot be exported", i,
                     wni_layer_name(&model->layers[i]));
    wni_parcel parcel = {0};
    wni_io_error error = {0};
    wni_writer writer;
    if (wni_pack_parameters(model, &parcel) && !wni_wait(ctx) && !ctx->muted &&
        wni_writer_open(&writer, path, &error)) {
        h.stream = writer.stream;
        put_header(&h, parcel.arrays);
        wni_writer_commit(&writer, &error);
    }
    wni_parcel_free(&parcel);
    wni_relay(ctx, &error);
    return ctx->status;
}
