/* The layers in the C header: one function here for each kind, and the helpers that its code calls.
 * Rows are laid out as in the library, so images are channels-last. */
#include "model_files/c/header.h"
#include "nn/layer_norm.h"
#include "ops/elementwise/activation.h"

/* ---- Helpers ---- */

/* A compiler may not reorder a float sum, so a dot product is one slow chain of additions. Here
 * neighbouring outputs are summed side by side, each in its order, which vectorises. */
static void put_dense_helper(const wni_header *h)
{
    wni_put(h,
            "\n/* y = x weight + start, where the weight is [inputs][outputs]. `start` may be 0, "
            "or y. */\n"
            "@_FUNCTION void $_dense(const float *x, long inputs, float *y, long outputs,\n"
            "    const float *weight, const float *start)\n{\n    long j = 0;\n");
    static const int lanes[] = {32, 8, 1};
    for (int i = 0; i < 3; i++) {
        int n = lanes[i];
        wni_put(h,
                "    for (; j + %d <= outputs; j += %d) {\n"
                "        float sums[%d] = {0};\n"
                "        for (long i = 0; i < inputs; i++)\n"
                "            for (int k = 0; k < %d; k++)\n"
                "                sums[k] += x[i] * weight[i * outputs + j + k];\n"
                "        for (int k = 0; k < %d; k++)\n"
                "            y[j + k] = start ? sums[k] + start[j + k] : sums[k];\n"
                "    }\n",
                n, n, n, n, n);
    }
    wni_put(h, "}\n");
}

/* A call of tanhf for each value would be nine tenths of a small network's time. */
static const char tanh_helper[] =
    "\n/* tanh within a few roundings, in a form that vectorises: a Pade approximant at x / 4, "
    "and\n"
    " * then twice the formula for a doubled argument. */\n"
    "@_FUNCTION float $_tanh(float x)\n{\n"
    "    float t = (fabsf(x) > 10 ? copysignf(10, x) : x) / 4, u = t * t;\n"
    "    t = t * (945 + u * (105 + u)) / (945 + u * (420 + 15 * u));\n"
    "    t = 2 * t / (1 + t * t);\n"
    "    return 2 * t / (1 + t * t);\n}\n";

static const char norm_helper[] =
    "\n@_FUNCTION void $_norm(float *x, long width, float epsilon, const float *weight,\n"
    "    const float *bias)\n{\n"
    "    float mean = 0, variance = 0;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        mean += x[i] / (float)width;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        variance += (x[i] - mean) * (x[i] - mean) / (float)width;\n"
    "    for (long i = 0; i < width; i++)\n"
    "        x[i] = (x[i] - mean) / sqrtf(variance + epsilon) * weight[i] + bias[i];\n}\n";

static const char conv_helper[] =
    "\n/* One pixel of a convolution, whose window starts at (top, left). The pixels of a "
    "window's\n"
    " * row are neighbours in memory, so the part inside the image is one dense layer's input. */\n"
    "@_FUNCTION void $_conv(const float *x, long height, long width, long channels, long top,\n"
    "    long left, long size, float *y, long filters, const float *weight, const float *bias)\n{\n"
    "    long from = left < 0 ? -left : 0, to = left + size > width ? width - left : size;\n"
    "    for (long k = 0; k < filters; k++)\n"
    "        y[k] = bias ? bias[k] : 0;\n"
    "    for (long i = top < 0 ? -top : 0; from < to && i < size && top + i < height; i++)\n"
    "        $_dense(x + ((top + i) * width + left + from) * channels, (to - from) * channels, y,\n"
    "            filters, weight + (i * size + from) * channels * filters, y);\n}\n";

_Static_assert(WNI_MEAN_OF_SOFTMAX == 1 && WNI_MEAN_OF_SIGMOID == 2, "as in the text below");
static const char ensemble_helper[] =
    "\n@_FUNCTION float $_log_add(float a, float b)\n{\n"
    "    return (a > b ? a : b) + log1pf(expf(-fabsf(a - b)));\n}\n"
    "\n/* Averages all[members][count]: the numbers (kind 0), their softmaxes along `width` (1) "
    "or\n"
    " * their sigmoids (2). Probabilities are added as logarithms, and come back as logits. */\n"
    "@_FUNCTION void $_mean(float *all, long members, long count, long width, int kind, float *y,\n"
    "    float *spread)\n{\n"
    "    for (float *row = all; kind == 1 && row < all + members * count; row += width) {\n"
    "        float total = -1e30f;\n"
    "        for (long j = 0; j < width; j++)\n"
    "            total = $_log_add(total, row[j]);\n"
    "        for (long j = 0; j < width; j++)\n"
    "            row[j] -= total;\n"
    "    }\n"
    "    for (long j = 0; j < count; j++) {\n"
    "        float yes = -1e30f, no = -1e30f, mean = 0, squares = 0;\n"
    "        for (long m = 0; m < members; m++) {\n"
    "            float x = all[m * count + j];\n"
    "            if (kind == 2) {\n"
    "                no = $_log_add(no, -$_log_add(0, x));\n"
    "                x = -$_log_add(0, -x);\n"
    "            }\n"
    "            if (kind) {\n"
    "                yes = $_log_add(yes, x);\n"
    "                x = expf(x);\n"
    "            }\n"
    "            float step = x - mean; /* Welford's running variance */\n"
    "            mean += step / (float)(m + 1);\n"
    "            squares += step * (x - mean);\n"
    "        }\n"
    "        y[j] = kind == 2 ? yes - no : kind ? yes - logf((float)members) : mean;\n"
    "        if (spread)\n"
    "            spread[j] = sqrtf(squares / (float)members);\n"
    "    }\n}\n";

void wni_put_helpers(const wni_header *h)
{
    if (h->has_kind[WNI_DENSE] || h->has_kind[WNI_CONV2D])
        put_dense_helper(h);
    wni_put(h, "%s", h->has_tanh ? tanh_helper : "");
    wni_put(h, "%s", h->has_kind[WNI_LAYER_NORM] ? norm_helper : "");
    wni_put(h, "%s", h->has_kind[WNI_CONV2D] ? conv_helper : "");
    wni_put(h, "%s", h->has_kind[WNI_ENSEMBLE] ? ensemble_helper : "");
}

/* ---- Buffers and constants ---- */

static int64_t count_of(const wn_shape *shape)
{
    return shape->dims[0] * wni_span_of(shape, 0).inner;
}

int wni_take_buffer(wni_header *h, int64_t width)
{
    int buffer = 0;
    while (h->busy[buffer])
        buffer++;
    h->busy[buffer] = true;
    h->widths[buffer] = wni_max(h->widths[buffer], width);
    return buffer;
}

/* The buffer for the output of a layer that cannot work in place. That of its input is then free.
 */
static int output_buffer(wni_header *h, const wni_layer *layer, int in)
{
    int out = wni_take_buffer(h, count_of(&layer->output));
    h->busy[in] = false;
    return out;
}

/* Writes the next parameter. If `transposed`, a weight [outputs][inputs][window...] is written as
 * [window...][inputs][outputs]. */
static void put_parameter(wni_header *h, const char *name, bool transposed)
{
    const wni_array *array = h->export.next++;
    const float *values = (const float *)array->data;
    int64_t count = count_of(&array->shape);
    wni_span s = transposed ? wni_span_of(&array->shape, 1) : (wni_span){1, 1, count};
    wni_put(h, "        static const float %s[" I64 "] = {", name, count);
    for (int64_t i = 0; h->stream && i < count; i++) {
        int64_t output = i % s.outer, input = i / s.outer % s.length;
        fputs(i % 6 ? " " : "\n            ", h->stream);
        wni_put_number(
            h,
            wni_show_float(values[(output * s.length + input) * s.inner + i / s.outer / s.length]),
            "f,");
    }
    wni_put(h, "\n        };\n");
    h->flash += 4 * count;
}

static void put_loop(const wni_header *h, int64_t count)
{
    wni_put(h, "        for (long i = 0; i < " I64 "; i++)", count);
}

/* Opens a layer's braces, with its parameters and a loop of `count` turns. */
static void open_layer(wni_header *h, const wni_layer *layer, int64_t count)
{
    wni_put(h, "    { /* %s */\n", wni_layer_name(layer));
    if (layer->weight)
        put_parameter(h, "weight", layer->kind == WNI_DENSE || layer->kind == WNI_CONV2D);
    if (layer->bias)
        put_parameter(h, "bias", false);
    put_loop(h, count);
    wni_put(h, " {\n");
}

static int close_layer(const wni_header *h, int out)
{
    wni_put(h, "        }\n    }\n");
    return out;
}

/* ---- The kinds. Each takes the buffer of its input, and returns that of its output. ---- */

static int put_dense(wni_header *h, const wni_layer *layer, int in)
{
    int out = output_buffer(h, layer, in);
    int64_t inputs = wni_width(&layer->input), outputs = layer->outputs;
    open_layer(h, layer, count_of(&layer->input) / inputs);
    wni_put(h,
            "            $_dense(b%d + i * " I64 ", " I64 ", b%d + i * " I64 ", " I64
            ", weight, %s);\n",
            in, inputs, inputs, out, outputs, outputs, layer->bias ? "bias" : "0");
    return close_layer(h, out);
}

static int put_activation(wni_header *h, const wni_layer *layer, int in)
{
#define wni_sin sinf
#define TEXT(expanded) #expanded
#define X(constant, name, needs_x, value, ...) TEXT(value),
    static const char *const formulas[] = {WNI_ACTIVATIONS(X)};
#undef X
#undef TEXT
    open_layer(h, layer, count_of(&layer->input));
    bool own = layer->activation == WN_TANH;
    h->has_tanh |= own;
    wni_put(h, "            float x = b%d[i];\n            b%d[i] = %s;\n", in, in,
            own ? "$_tanh(x)" : formulas[layer->activation]);
    return close_layer(h, in);
}

static int put_nothing(wni_header *h, const wni_layer *layer, int in)
{
    (void)h, (void)layer;
    return in;
}

static int put_layer_norm(wni_header *h, const wni_layer *layer, int in)
{
    int64_t width = wni_width(&layer->input);
    open_layer(h, layer, count_of(&layer->input) / width);
    wni_put(h, "            $_norm(b%d + i * " I64 ", " I64 ", %sf, weight, bias);\n", in, width,
            width, wni_show_float(WNI_NORM_EPSILON).text);
    return close_layer(h, in);
}

static int put_flatten(wni_header *h, const wni_layer *layer, int in)
{
    int64_t channels = wni_width(&layer->input), pixels = layer->output.dims[0] / channels;
    if (!wni_is_image(&layer->input) || channels == 1)
        return in;
    int out = output_buffer(h, layer, in);
    open_layer(h, layer, pixels * channels);
    wni_put(h, "            b%d[i] = b%d[i %% " I64 " * " I64 " + i / " I64 "];\n", out, in, pixels,
            channels, pixels);
    return close_layer(h, out);
}

/* The buffers hold the indices as floats. */
static int put_embedding(wni_header *h, const wni_layer *layer, int in)
{
    if (layer->count > 1 << 24)
        wni_fail(h->export.ctx, WN_ERROR_ARGUMENT, "a header's embedding has at most 2^24 vectors");
    int out = output_buffer(h, layer, in);
    int64_t width = layer->outputs;
    open_layer(h, layer, count_of(&layer->output));
    wni_put(h,
            "            float k = b%d[i / " I64 "];\n"
            "            b%d[i] = k >= 0 && k < " I64 ".0f ? weight[(long)k * " I64 " + i %% " I64
            "] : NAN;\n",
            in, width, out, layer->count, width, width);
    return close_layer(h, out);
}

static int put_conv(wni_header *h, const wni_layer *layer, int in)
{
    int out = output_buffer(h, layer, in);
    const int64_t *image = layer->input.dims, across = layer->output.dims[1];
    open_layer(h, layer, layer->output.dims[0] * across);
    wni_put(h,
            "            long top = i / " I64 " * " I64 " - " I64 ", left = i %% " I64 " * " I64
            " - " I64 ";\n",
            across, layer->stride, layer->padding, across, layer->stride, layer->padding);
    wni_put(h,
            "            $_conv(b%d, " I64 ", " I64 ", " I64 ", top, left, " I64 ", b%d + i * " I64
            ", " I64 ", weight, %s);\n",
            in, image[0], image[1], image[2], layer->size, out, layer->outputs, layer->outputs,
            layer->bias ? "bias" : "0");
    return close_layer(h, out);
}

static int put_pool(wni_header *h, const wni_layer *layer, int in)
{
    int out = output_buffer(h, layer, in);
    bool max = layer->kind == WNI_MAX_POOL;
    int64_t channels = layer->input.dims[2], across = layer->output.dims[1], size = layer->size;
    int64_t line = layer->input.dims[1] * channels;
    open_layer(h, layer, count_of(&layer->output));
    wni_put(h,
            "            const float *window = b%d + i / " I64 " * " I64 " + i / " I64 " %% " I64
            " * " I64 " + i %% " I64 ";\n",
            in, across * channels, layer->stride * line, channels, across, layer->stride * channels,
            channels);
    wni_put(h,
            "            float y = %s;\n"
            "            for (long k = 0; k < " I64 "; k++) {\n"
            "                float x = window[k / " I64 " * " I64 " + k %% " I64 " * " I64 "];\n"
            "                y = %s;\n"
            "            }\n"
            "            b%d[i] = y / " I64 ";\n",
            max ? "*window" : "0", size * size, size, line, size, channels,
            max ? "x > y || isnan(x) ? x : y" : "y + x", out, max ? 1 : size * size);
    return close_layer(h, out);
}

/* Runs a member on a copy of the input, which the layer around it still needs. */
static int put_member(wni_header *h, const wn_model *member, int in)
{
    int copy = wni_take_buffer(h, member->inputs);
    wni_put(h, "    for (long i = 0; i < " I64 "; i++)\n        b%d[i] = b%d[i];\n", member->inputs,
            copy, in);
    int out = wni_put_layers(h, member, copy);
    h->busy[out] = false;
    return out;
}

static int put_residual(wni_header *h, const wni_layer *layer, int in)
{
    int body = put_member(h, layer->members[0], in);
    open_layer(h, layer, count_of(&layer->input));
    wni_put(h, "            b%d[i] += b%d[i];\n", in, body);
    return close_layer(h, in);
}

static int put_ensemble(wni_header *h, const wni_layer *layer, int in)
{
    int64_t count = count_of(&layer->output);
    int all = wni_take_buffer(h, layer->member_count * count);
    for (int m = 0; m < layer->member_count; m++) {
        int member = put_member(h, layer->members[m], in);
        wni_put(h,
                "    for (long i = 0; i < " I64 "; i++) /* the end of member %d */\n"
                "        b%d[" I64 " + i] = b%d[i];\n",
                count, m, all, m * count, member);
    }
    int out = output_buffer(h, layer, in);
    wni_put(h, "    $_mean(b%d, %d, " I64 ", " I64 ", " I64 ", b%d, %s);\n", all,
            layer->member_count, count, wni_width(&layer->output), layer->mean, out,
            layer == h->export.ensemble ? "spread" : "0");
    h->busy[all] = false;
    return out;
}

int wni_put_layers(wni_header *h, const wn_model *model, int in)
{
    static int (*const writers[WNI_LAYER_KINDS])(wni_header *, const wni_layer *, int) = {
        [WNI_DENSE] = put_dense,       [WNI_ACTIVATION] = put_activation,
        [WNI_DROPOUT] = put_nothing,   [WNI_LAYER_NORM] = put_layer_norm,
        [WNI_FLATTEN] = put_flatten,   [WNI_EMBEDDING] = put_embedding,
        [WNI_RESIDUAL] = put_residual, [WNI_ENSEMBLE] = put_ensemble,
        [WNI_CONV2D] = put_conv,       [WNI_MAX_POOL] = put_pool,
        [WNI_AVERAGE_POOL] = put_pool};
    for (int i = 0; i < model->layer_count && !h->export.ctx->status; i++) {
        const wni_layer *layer = &model->layers[i];
        h->has_kind[layer->kind] = true;
        if (writers[layer->kind])
            in = writers[layer->kind](h, layer, in);
        else
            wni_refuse_layer(&h->export, layer, "C");
    }
    return in;
}
