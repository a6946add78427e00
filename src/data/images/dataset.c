/* Data sets from folders of images, predictions for image files, and single images as tensors. */
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "data/images/image.h"
#include "data/readers.h"
#include "runtime/parallel.h"
#include "runtime/quota.h"

enum { LARGEST_KEPT = 128 * 128, USUAL_SIDE = 32, LONGEST_SIDE = 4096, MOST_WRITTEN = 1 << 28 };

/* Runs `work` on each image, on all threads. The first image to fail gives the error. */
typedef struct job {
    bool (*work)(const struct job *job, int64_t index, wni_io_error *error);
    const char *const *paths;
    wni_image_shape *shapes; /* one for each image, or the one that all are brought to */
    uint8_t *pixels;
    size_t image_bytes;
} job;

static bool measure_one(const job *j, int64_t index, wni_io_error *error)
{
    return wni_image_measure(j->paths[index], &j->shapes[index], error);
}

static bool read_one(const job *j, int64_t index, wni_io_error *error)
{
    wni_image_shape shape = *j->shapes;
    uint8_t *pixels = wni_image_read(j->paths[index], &shape, error);
    if (pixels)
        memcpy(j->pixels + (size_t)index * j->image_bytes, pixels, j->image_bytes);
    free(pixels);
    return !error->status;
}

typedef struct {
    const job *job;
    pthread_mutex_t lock; /* over these two: */
    int64_t failed;
    wni_io_error error;
} running_job;

static void run_part(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    (void)machine;
    running_job *r = (running_job *)arguments;
    wni_io_error error = {0};
    while (first < end && r->job->work(r->job, first, &error))
        first++;
    pthread_mutex_lock(&r->lock);
    if (first < end && first < r->failed) {
        r->failed = first;
        r->error = error;
    }
    pthread_mutex_unlock(&r->lock);
}

static bool run(wn_context *ctx, const job *j, int64_t count)
{
    running_job r = {j, PTHREAD_MUTEX_INITIALIZER, .failed = count};
    wni_parallel_for_once(wni_thread_count(&ctx->options), count, run_part, &r);
    pthread_mutex_destroy(&r.lock);
    return wni_relay(ctx, &r.error);
}

/* Gives [count, height, width, channels], and each image's mean value from 0 to 1. */
static wn_tensor *read_all(wn_context *ctx, const wni_preprocessing *p, const char *const *paths,
                           int64_t count, bool invert, double *brightness)
{
    wni_image_shape shape = {p->image.height, p->image.width, p->image.channels};
    wni_filler filler =
        wni_filler_open(ctx, WN_SHAPE(count, shape.height, shape.width, shape.channels), WN_UINT8);
    for (int64_t done = 0; done < count && filler.row_bytes && !ctx->status;) {
        int64_t batch = wni_min(count - done, (int64_t)(filler.capacity / filler.row_bytes));
        uint8_t *pixel = wni_filler_next(&filler, batch);
        run(ctx, &(job){read_one, paths + done, &shape, pixel, filler.row_bytes}, batch);
        for (; batch--; done++) {
            int64_t sum = 0;
            for (size_t k = 0; k < filler.row_bytes; k++)
                sum += *pixel++ ^= invert ? 255 : 0;
            brightness[done] = (double)sum / 255 / (double)filler.row_bytes;
        }
    }
    return wni_filler_close(&filler);
}

/* Light strokes on dark and dark strokes on light lie far apart; photographs lie between. */
static void look_for_inverted(wn_context *ctx, const wni_preprocessing *p, const char *const *paths,
                              int64_t count, const double *brightness, const char *cure)
{
    int64_t first = 0, inverted = 0;
    bool dark = p->image.brightness < 0.3;
    bool light = p->image.brightness > 0.7;
    for (int64_t i = 0; i < count; i++)
        if (((dark && brightness[i] > 0.7) || (light && brightness[i] < 0.3)) && !inverted++)
            first = i;
    if (inverted)
        wni_tell(ctx,
                 "%s looks inverted (%" PRId64 " of %" PRId64
                 " images do): the training images were %s; %s",
                 paths[first], inverted, count, dark ? "light on dark" : "dark on light", cure);
}

static void choose_shape(wn_context *ctx, wni_preprocessing *p, const wni_image_list *list,
                         const wn_image_options *o)
{
    wni_image_shape *shapes = wni_calloc(ctx, (size_t)list->count, sizeof *shapes);
    if (!shapes)
        return;
    if (!o->height || !o->channels)
        run(ctx, &(job){measure_one, (const char *const *)list->paths, shapes, NULL, 0},
            list->count);
    bool kept = (int64_t)shapes->height * shapes->width <= LARGEST_KEPT;
    int channels = 1;
    for (int64_t i = 0; i < list->count; i++) {
        kept &= shapes[i].height == shapes->height && shapes[i].width == shapes->width;
        channels = shapes[i].channels > 1 ? 3 : channels;
    }
    p->image.height = o->height ? o->height : kept ? shapes->height : USUAL_SIDE;
    p->image.width = o->width ? o->width : kept ? shapes->width : USUAL_SIDE;
    p->image.channels = o->channels ? o->channels : channels;
    if (!o->height && !kept)
        wni_tell(ctx, "the images are large or differ in size, and are resized to %d x %d",
                 USUAL_SIDE, USUAL_SIDE);
    free(shapes);
}

static void list_classes(wn_context *ctx, wni_preprocessing *p, const wni_image_list *list,
                         const char *folder)
{
    wni_column *column = wni_column_add(ctx, &p->targets, "class");
    for (int64_t k = 0; column && k < list->class_count; k++)
        wni_category_add(ctx, column, list->classes[k].name);
    if (!column || ctx->status)
        return;
    qsort(column->categories, (size_t)column->category_count, sizeof(char *), wni_compare_names);
    bool parts =
        wni_find_category(column, "train") >= 0 || wni_find_category(column, "training") >= 0;
    if (parts && column->category_count <= 3 && list->nested)
        wni_fail(ctx, WN_ERROR_FORMAT, "%s is already split; give its folder of training images",
                 folder);
    else if (column->category_count < 2)
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "%s holds only one class, %.100s; give the folder that holds a folder for each",
                 folder, *column->categories);
}

static wn_tensor *label_all(wn_context *ctx, const wni_preprocessing *p, const wni_image_list *list,
                            const char *folder)
{
    const wni_column *classes = wni_preprocessing_classes(p);
    wni_filler labels = wni_filler_open(ctx, WN_SHAPE(list->count), WN_INT32);
    for (int64_t k = 0; k < list->class_count && !ctx->status; k++) {
        int64_t label = classes ? wni_find_category(classes, list->classes[k].name) : -1;
        if (label < 0)
            wni_fail(ctx, WN_ERROR_VALUE, "%s: \"%.100s\" is none of the classes", folder,
                     list->classes[k].name);
        for (int64_t i = 0; i < list->classes[k].images; i++)
            *(int32_t *)wni_filler_next(&labels, 1) = (int32_t)label;
    }
    return wni_filler_close(&labels);
}

static wn_dataset *read_images(wn_context *ctx, wni_preprocessing *p, const wni_image_list *list,
                               const char *folder, const wn_image_options *o)
{
    for (int i = 0; i < list->impostor_count; i++)
        wni_tell(ctx, "%s is %s, and is skipped", list->impostors[i].path, list->impostors[i].kind);
    if (list->skipped)
        wni_tell(ctx,
                 "%s: %" PRId64 " files are skipped, such as %s; only PNG, JPEG, BMP, GIF and PNM "
                 "files in a class's folder are read",
                 folder, list->skipped, list->first_skipped);
    if (!o->like)
        list_classes(ctx, p, list, folder);
    if (!o->like && !ctx->status)
        choose_shape(ctx, p, list, o);
    if (!wni_expect_room(ctx, folder, list->count, (double)wni_preprocessing_inputs(p) + 4))
        return NULL;
    double *brightness = wni_calloc(ctx, (size_t)list->count, sizeof *brightness);
    if (!brightness)
        return NULL;
    const char *const *paths = (const char *const *)list->paths;
    wn_tensor *labels = label_all(ctx, p, list, folder);
    wn_tensor *pixels = read_all(ctx, p, paths, list->count, false, brightness);
    for (int64_t i = 0; i < list->count && !o->like; i++)
        p->image.brightness += brightness[i] / (double)list->count;
    if (o->like)
        look_for_inverted(ctx, p, paths, list->count, brightness, "invert the files");
    free(brightness);
    return wni_dataset_with(pixels, labels, p);
}

static wn_image_options checked(wn_context *ctx, const wn_image_options *options)
{
    wn_image_options o = options ? *options : (wn_image_options){0};
    if ((unsigned)o.height > LONGEST_SIDE || (unsigned)o.width > LONGEST_SIDE ||
        !o.height != !o.width || (o.channels && o.channels != 1 && o.channels != 3))
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "the shape is %d x %d x %d; give both sides, of up to %d, and 1 or 3 channels",
                 o.height, o.width, o.channels, LONGEST_SIDE);
    return o;
}

wn_dataset *wn_read_images(wn_context *ctx, const char *folder, const wn_image_options *options)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    wn_image_options o = checked(ctx, options);
    wni_preprocessing *p = o.like ? wni_preprocessing_hold(wni_preprocessing_of(ctx, o.like, true))
                                  : wni_preprocessing_new(ctx);
    wni_image_list list = {0};
    wni_io_error error = {0};
    if (!ctx->status)
        wni_image_list_read(&list, folder, &error);
    wni_begin(ctx);
    wn_dataset *data =
        wni_relay(ctx, &error) && p && list.paths ? read_images(ctx, p, &list, folder, &o) : NULL;
    wni_image_list_free(&list);
    wni_preprocessing_release(p);
    return wni_end(ctx, data);
}

wn_tensor *wn_predict_images(const wn_model *model, const char *const *paths, int64_t count,
                             const wn_predict_images_options *options)
{
    wn_context *ctx = wni_enter(__func__, model, &wni_model_kind);
    const wni_preprocessing *p = ctx ? wni_preprocessing_of(ctx, model, true) : NULL;
    if (!p)
        return NULL;
    if (!paths || count < 1) {
        wni_fail(ctx, WN_ERROR_ARGUMENT, "give one path or more");
        return NULL;
    }
    double *brightness = wni_calloc(ctx, (size_t)count, sizeof *brightness);
    if (!brightness)
        return NULL;
    bool invert = options && options->invert;
    wni_begin(ctx);
    wn_tensor *pixels = read_all(ctx, p, paths, count, invert, brightness);
    look_for_inverted(ctx, p, paths, count, brightness,
                      invert ? "leave out the invert option"
                             : "the invert option swaps dark and light");
    free(brightness);
    return wni_end(ctx, wni_answer(model, pixels));
}

wn_tensor *wn_read_image(wn_context *ctx, const char *path, const wn_image_options *options)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    wn_image_options o = checked(ctx, options);
    const wni_preprocessing *p = o.like ? wni_preprocessing_of(ctx, o.like, true) : NULL;
    if (p)
        o = (wn_image_options){p->image.height, p->image.width, p->image.channels, NULL};
    wni_image_shape shape = {o.height, o.width, o.channels};
    wni_io_error error = {0};
    uint8_t *pixels = ctx->status ? NULL : wni_image_read(path, &shape, &error);
    wni_relay(ctx, &error);
    wni_begin(ctx);
    wn_tensor *image =
        wn_tensor_from_uint8(ctx, WN_SHAPE(shape.height, shape.width, shape.channels), pixels);
    free(pixels);
    return wni_end(ctx, image);
}

wn_status wn_write_image(const wn_tensor *image, const char *path)
{
    wn_context *ctx = WNI_OPERANDS(__func__, image);
    if (!ctx)
        return wni_refusal(image);
    const wn_shape *s = &image->shape;
    int64_t channels = s->rank == 3 ? s->dims[2] : s->rank == 2;
    if ((channels != 1 && channels != 3) || !image->count || image->count > MOST_WRITTEN ||
        wni_max(s->dims[0], s->dims[1]) > UINT16_MAX)
        return wni_fail(ctx, WN_ERROR_SHAPE,
                        "the image has shape %s; give [height, width] or [height, width, 1 or 3], "
                        "with sides of 1 to 65535 and up to 2^28 values",
                        wni_show(s).text);
    uint8_t *pixels = wni_calloc(ctx, (size_t)image->count, 1);
    wni_begin(ctx);
    if (image->dtype != WN_UINT8) /* the cast drops the fraction, and saturates */
        image = wn_cast(wn_add_scalar(wn_mul_scalar(image, 255), 0.5f), WN_UINT8);
    wni_io_error error = {0};
    if (!wn_get_uint8(image, pixels, wn_count(image)) && !ctx->status && !ctx->muted)
        wni_image_write(path, (wni_image_shape){(int)s->dims[0], (int)s->dims[1], (int)channels},
                        pixels, &error);
    free(pixels);
    wni_end(ctx, NULL);
    wni_relay(ctx, &error);
    return ctx->status;
}
