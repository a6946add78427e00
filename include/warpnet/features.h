/* What a network's inputs and outputs stand for. A data set that was read from a table or from
 * images knows this, wn_fit hands it to the model, and wn_save keeps it. */
#ifndef WARPNET_FEATURES_H
#define WARPNET_FEATURES_H

#include "base.h"

WN_BEGIN_API

/* The strings are UTF-8, and last until the data set or model ends, or is trained on other data. */
typedef struct {
    const char *column; /* NULL if nothing is known, and past the last feature */
    /* The text that makes this input 1, which is "" for a missing value; or the class's name; else
     * NULL. */
    const char *category;
    /* The value in the file is feature * scale + offset. An input that always reads as 0, such as a
     * constant or an identifier, has a scale of 1e300. */
    double offset, scale;
} wn_feature;

/* `of` is a data set or a model. Pixels have no names. */
wn_feature wn_input_feature(const void *of, int64_t index);
wn_feature wn_output_feature(const void *of, int64_t index);
/* Whether it was read from images or trained on them, as wn_predict_images requires. */
bool wn_takes_images(const void *of);

WN_END_API

#endif
