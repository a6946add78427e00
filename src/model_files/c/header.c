/* The C header as a whole: its opening, PREFIX_predict, and the sizes at its end. */
#include <stdarg.h>
#include <string.h>

#include "model_files/c/header.h"

void wni_put(const wni_header *h, const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file */
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    for (const char *c = text; h->stream && *c; c++)
        if (*c != '$' && *c != '@')
            fputc(*c, h->stream);
        else
            for (const char *p = h->export.name; *p; p++)
                fputc(*c == '@' && *p >= 'a' && *p <= 'z' ? *p - 'a' + 'A' : *p, h->stream);
}

void wni_put_number(const wni_header *h, wni_number_text number, const char *after)
{
    if (h->stream)
        fprintf(h->stream, "%s%s%s", number.text, strpbrk(number.text, ".e") ? "" : ".0", after);
}

static const char *input_type(const wni_export *export)
{
    return export->p->inputs.count            ? "double"
           : export->p->image.channels        ? "unsigned char"
           : wni_takes_indices(export->model) ? "long"
                                              : "float";
}

static void put_opening(const wni_header *h)
{
    const wn_model *model = h->export.model;
    const wni_preprocessing *p = h->export.p;
    wni_put(h,
            "/* A trained network, exported by warpnet " WN_VERSION
            ". It is C99 and allocates nothing.\n"
            " * Compiled as CUDA, it predicts inside kernels too.\n *\n"
            " *     long $_predict(const %s input[@_INPUTS], float output[@_OUTPUTS]);\n *\n"
            " * Takes %s.\n * Gives %s.\n * Returns the place of the largest output.\n",
            input_type(&h->export),
            p->inputs.count ? "a raw value for each of $_input_names, or NAN.\n * A date is in "
                              "seconds since 1970 began, in UTC; for text, see $_category"
            : p->image.channels
                ? "pixels from 0 to 255, in the order [@_HEIGHT][@_WIDTH][@_CHANNELS]"
            : wni_takes_indices(model) ? "an embedding's indices; one out of range gives NAN"
                                       : "the network's inputs; divide pixels by 255",
            wni_preprocessing_classes(p) ? "the probability of each of $_class_names"
            : p->targets.count           ? "each of $_output_names, in its own units"
                                         : "the last layer's outputs");
    if (h->export.ensemble)
        wni_put(h, " * $_predict_spread(input, output, spread) also gives each output's standard\n"
                   " * deviation over the members of the ensemble.\n");
    wni_put(h,
            " * Its needs, @_FLASH_BYTES and @_RAM_BYTES, are at the end of this file. */\n"
            "#ifndef @_WARPNET_H\n#define @_WARPNET_H\n\n#include <math.h>\n\n"
            "#ifdef __CUDACC__\n#define @_FUNCTION static inline __host__ __device__\n#else\n"
            "#define @_FUNCTION static inline\n#endif\n\n"
            "#define @_INPUTS " I64 "\n#define @_OUTPUTS " I64 "\n",
            p->inputs.count ? p->inputs.count : model->inputs, model->outputs);
    if (p->image.channels)
        wni_put(h, "#define @_HEIGHT %d\n#define @_WIDTH %d\n#define @_CHANNELS %d\n",
                p->image.height, p->image.width, p->image.channels);
}

static void put_answer(const wni_header *h, int last)
{
    bool classes = wni_preprocessing_classes(h->export.p);
    bool scaled = !classes && h->export.p->targets.count;
    wni_put(h, "    long best = 0;\n    for (long i = 0; i < @_OUTPUTS; i++) {\n");
    if (scaled)
        wni_put(h,
                "        const $_column *target = $_outputs() + i;\n"
                "        output[i] = (float)((double)b%d[i] * target->scale + target->offset);\n",
                last);
    else
        wni_put(h, "        output[i] = b%d[i];\n", last);
    if (scaled && h->export.ensemble)
        wni_put(h, "        if (spread)\n"
                   "            spread[i] = (float)((double)spread[i] * target->scale);\n");
    wni_put(h, "        best = output[i] > output[best] ? i : best;\n    }\n");
    if (classes)
        wni_put(h, "    float top = output[best], sum = 0;\n"
                   "    for (long i = 0; i < @_OUTPUTS; i++)\n"
                   "        sum += output[i] = expf(output[i] - top);\n"
                   "    for (long i = 0; i < @_OUTPUTS; i++)\n"
                   "        output[i] /= sum;\n");
    wni_put(h, "    return best;\n}\n");
}

static void put_predict(wni_header *h)
{
    const wni_export *export = &h->export;
    wni_put(h, "\n@_FUNCTION long $_predict%s(const %s *input, float *output%s)\n{\n",
            export->ensemble ? "_spread" : "", input_type(export),
            export->ensemble ? ", float *spread" : "");
    for (int i = 0; i < WNI_MOST_BUFFERS && h->widths[i]; i++)
        wni_put(h, "    float b%d[" I64 "];\n", i, h->widths[i]);
    int in = wni_take_buffer(h, export->model->inputs);
    if (export->p->inputs.count)
        wni_put_encoding(h);
    else
        wni_put(h, "    for (long i = 0; i < @_INPUTS; i++)\n        b0[i] = (float)input[i]%s;\n",
                export->p->image.channels ? " / 255" : "");
    int last = wni_put_layers(h, export->model, in);
    put_answer(h, last);
    h->busy[last] = false;
    if (export->ensemble)
        wni_put(h,
                "\n@_FUNCTION long $_predict(const %s *input, float *output)\n{\n"
                "    return $_predict_spread(input, output, 0);\n}\n",
                input_type(export));
}

static void put_header(wni_header *h)
{
    h->export.next = h->export.parameters.arrays;
    h->flash = h->pointers = 0;
    put_opening(h);
    wni_put_columns(h);
    wni_put_helpers(h);
    put_predict(h);
    int64_t floats = 0;
    for (int i = 0; i < WNI_MOST_BUFFERS; i++)
        floats += h->widths[i];
    wni_put(h,
            "\n/* The constants, without the code; and the buffers that $_predict has on the "
            "stack. */\n"
            "#define @_FLASH_BYTES (" I64 " + " I64 " * sizeof(char *))\n"
            "#define @_RAM_BYTES " I64 "\n\n#endif\n",
            h->flash, h->pointers, 4 * floats);
}

wn_status wn_export_c(const wn_model *model, const char *path, const wn_export_options *options)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    if (!ctx)
        return wni_refusal(model);
    wni_header h = {0};
    if (wni_export_begin(&h.export, model, options))
        put_header(&h);
    wni_io_error error = {0};
    wni_writer writer;
    if (!ctx->status && !ctx->muted && wni_writer_open(&writer, path, &error)) {
        h.stream = writer.stream;
        put_header(&h);
        wni_writer_commit(&writer, &error);
    }
    wni_parcel_free(&h.export.parameters);
    wni_relay(ctx, &error);
    return ctx->status;
}
