/* PNG, JPEG, BMP, GIF and PNM files: data sets from folders of them, and predictions. An image is
 * turned upright by its EXIF tag, laid on white if it is transparent, and stretched to size. */
#ifndef WARPNET_IMAGES_H
#define WARPNET_IMAGES_H

#include "tensor.h"

WN_BEGIN_API

typedef struct {
    /* Default: the images' own size if all have the same, of up to 16,384 pixels; else 32 x 32. */
    int height, width;
    int channels; /* 1 or 3; default: 3 if any image is stored in colour */
    /* A data set or model whose shape and classes are used instead of the fields above. This is how
     * a folder of test images is read. */
    const void *like;
} wn_image_options;

/* Reads a folder that holds a folder a class. Classes are numbered in the order of their names, and
 * the inputs are uint8, [images, height, width, channels]. */
wn_dataset *wn_read_images(wn_context *ctx, const char *folder, const wn_image_options *options);

typedef struct {
    bool invert; /* swap dark and light; an image that seems to need this gets a note */
} wn_predict_images_options;

/* Each class's probability, [count, classes], by a model that was trained on images or on
 * wn_read_mnist. */
wn_tensor *wn_predict_images(const wn_model *model, const char *const *paths, int64_t count,
                             const wn_predict_images_options *options);

/* ---- One image as a tensor ---- */

/* uint8 [height, width, channels]. By default it has its own size and channels. */
wn_tensor *wn_read_image(wn_context *ctx, const char *path, const wn_image_options *options);
/* Takes [height, width] or [height, width, 1 or 3]: uint8, or float32 that is clamped to 0 to 1.
 * Writes a PNG file, or JPEG or BMP if the path ends in .jpg, .jpeg or .bmp. It is atomic. */
wn_status wn_write_image(const wn_tensor *image, const char *path);

WN_END_API

#endif
