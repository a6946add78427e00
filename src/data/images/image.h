/* Image files, and folders of them. */
#ifndef WNI_IMAGE_H
#define WNI_IMAGE_H

#include "io/io.h"

typedef struct {
    int height, width, channels;
} wni_image_shape;

/* The shape of the upright image; its channels are 1 or 3. */
bool wni_image_measure(const char *path, wni_image_shape *shape, wni_io_error *error);
/* [height, width, channels] bytes, for free(): the upright image on white, stretched to that shape.
 * Fields of the shape that are 0 are set to the image's own. */
uint8_t *wni_image_read(const char *path, wni_image_shape *shape, wni_io_error *error);
/* Writes such bytes atomically, in the format that the path's ending names, or else as PNG. */
bool wni_image_write(const char *path, wni_image_shape shape, const uint8_t *pixels,
                     wni_io_error *error);

/* The images under each folder of a folder, in the order of their names' bytes. Starts as {0}. */
typedef struct {
    int64_t count, class_count;
    char **paths;
    struct wni_image_class {
        char *name;
        int64_t images; /* never 0 */
    } * classes;
    bool nested;     /* a class's folder holds images in further folders */
    int64_t skipped; /* files that are neither such images nor the system's own */
    char *first_skipped;
    /* Besides those, the first few that are named like images, and what they are instead. */
    int impostor_count;
    struct wni_impostor {
        char *path;
        const char *kind;
    } impostors[5];
} wni_image_list;

/* Free the list even if this fails. */
bool wni_image_list_read(wni_image_list *list, const char *folder, wni_io_error *error);
void wni_image_list_free(wni_image_list *list);

#endif
