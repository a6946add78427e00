/* What the exports to C and to ONNX share. Each has a table with one function for a kind of layer,
 * and takes the same raw inputs and gives the same answers as the other. */
#ifndef WNI_EXPORT_H
#define WNI_EXPORT_H

#include "data/preprocessing.h"
#include "io/tensors.h"

/* A column of text is given as the place of its category, or as one of these. */
enum { WNI_UNKNOWN_TEXT = -1, WNI_MISSING_TEXT = -2 };

typedef struct {
    wn_context *ctx;
    const wn_model *model;
    const char *name;           /* the prefix of a header, or the name of a graph */
    const wni_preprocessing *p; /* empty if the model has none */
    const wni_layer *ensemble;  /* the last layer if it is one: the export then gives its spread */
    wni_parcel parameters;      /* on the host */
    const wni_array *next;      /* of those; the layers take them in order */
} wni_export;

/* Checks the model and the options, and copies the parameters. Free them even if this fails. */
bool wni_export_begin(wni_export *export, const wn_model *model, const wn_export_options *options);
/* Records that a format has no way to write this layer. */
void wni_refuse_layer(const wni_export *export, const wni_layer *layer, const char *format);
/* The category that a missing text counts as, or WNI_UNKNOWN_TEXT for none. */
int64_t wni_missing_category(const wni_column *column);

#endif
