/* Data sets from files of arrays, MNIST's among them. */
#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "data/dataset.h"
#include "data/preprocessing.h"
#include "io/tensors.h"

static bool holds_labels(const wni_array *a)
{
    return a->element->kind != 'f' &&
           (a->shape.rank == 1 || (a->shape.rank == 2 && a->shape.dims[1] == 1));
}

static bool are_a_pair(wn_context *ctx, const wni_archive *inputs, const wni_archive *targets)
{
    const wni_array *x = wni_pick_array(ctx, inputs, NULL), *y = wni_pick_array(ctx, targets, NULL);
    if (!x || !y)
        return false;
    if (holds_labels(x) && y->shape.rank > 1 && !holds_labels(y))
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "the files seem swapped: %s, given as the inputs, holds labels %s, and %s, given "
                 "as the targets, holds %s",
                 inputs->path, wni_show(&x->shape).text, targets->path, wni_show(&y->shape).text);
    else if (x->shape.dims[0] != y->shape.dims[0])
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "the counts differ: %s has %" PRId64 " rows, and %s has %" PRId64, inputs->path,
                 x->shape.dims[0], targets->path, y->shape.dims[0]);
    return !ctx->status;
}

/* Lets a model that is trained on these digits take image files, and name its classes. */
static wni_preprocessing *describe_digits(wn_context *ctx, const wni_archive *images,
                                          const wni_archive *labels)
{
    const wni_array *x = images->arrays, *y = labels->arrays;
    bool pictures = x->shape.rank == 3 && wni_array_is(x, WN_UINT8);
    if (!pictures || !holds_labels(y) || !wni_array_is(y, WN_UINT8)) {
        wni_fail(ctx, WN_ERROR_FORMAT, "%s does not hold %s: its array is %s %s",
                 (pictures ? labels : images)->path, pictures ? "labels" : "images",
                 (pictures ? y : x)->element->name, wni_show(&(pictures ? y : x)->shape).text);
        return NULL;
    }
    wni_preprocessing *p = wni_preprocessing_new(ctx);
    if (!p)
        return NULL;
    int64_t sampled = wni_min(wni_array_bytes(x), 1 << 20), sum = 0, highest = 0;
    for (int64_t i = 0; i < sampled; i++)
        sum += x->data[i];
    for (int64_t i = 0; i < y->shape.dims[0]; i++)
        highest = wni_max(highest, y->data[i]);
    p->image.height = (int)x->shape.dims[1];
    p->image.width = (int)x->shape.dims[2];
    p->image.channels = 1;
    p->image.brightness = (double)sum / 255 / (double)sampled;
    wni_column *classes = wni_column_add(ctx, &p->targets, "class");
    for (int64_t label = 0; classes && label <= highest; label++)
        wni_category_add(ctx, classes, wni_show_double((double)label).text);
    return p;
}

/* Both files are unzipped before the first call to the device, which may still be starting. */
static wn_dataset *read_pair(wn_context *ctx, const char *input_path, const char *target_path,
                             bool digits)
{
    const char *wanted = digits ? "an IDX file" : "an IDX, .npy or safetensors file";
    wni_archive inputs = {0}, targets = {0};
    wn_dataset *data = NULL;
    wni_begin(ctx);
    if (wni_open_archive(ctx, &inputs, input_path, wanted) &&
        wni_open_archive(ctx, &targets, target_path, wanted) &&
        are_a_pair(ctx, &inputs, &targets)) {
        const wni_array *x = inputs.arrays, *y = targets.arrays;
        wn_dtype x_type = x->element == wni_element_of(WN_UINT8) ? WN_UINT8 : WN_FLOAT32;
        wn_dtype y_type = holds_labels(y) ? WN_INT32 : WN_FLOAT32;
        data = wn_dataset_from(wni_from_array(ctx, x, x_type, input_path),
                               wni_from_array(ctx, y, y_type, target_path));
        if (data && digits)
            data->preprocessing = describe_digits(ctx, &inputs, &targets);
    }
    wni_archive_free(&inputs);
    wni_archive_free(&targets);
    return wni_end(ctx, data);
}

wn_dataset *wn_read_arrays(wn_context *ctx, const char *inputs, const char *targets)
{
    return wni_ready(ctx, __func__) ? read_pair(ctx, inputs, targets, false) : NULL;
}

/* ---- Finding MNIST's files ---- */

enum { PATH_BYTES = PATH_MAX + NAME_MAX + 16 };

/* How much of a name, such as "emnist-letters-", comes before the part's own words; -1 if the name
 * is not of this part and content. The test part is "t10k" or "test", and a hyphen may be a point.
 */
static int prefix_length(const char *name, wn_mnist_part part, const char *content)
{
    char plain[64], zipped[68];
    snprintf(plain, sizeof plain, "%s?%.6s?%s?ubyte", part == WN_TRAIN ? "train" : "t[1e][0s][kt]",
             content, content + strlen("images-"));
    snprintf(zipped, sizeof zipped, "%s.gz", plain);
    for (int at = 0; *name != '.' && name[at]; at++)
        if (fnmatch(plain, name + at, 0) == 0 || fnmatch(zipped, name + at, 0) == 0)
            return at;
    return -1;
}

/* Of several forms of one file, takes the shortest name, which is the unzipped one. */
static bool find_in(wn_context *ctx, const char *folder, const char *inside, wn_mnist_part part,
                    const char *content, char *found)
{
    char path[PATH_BYTES];
    size_t start = (size_t)snprintf(path, PATH_MAX, "%s/%s", folder, inside);
    DIR *listing = start < PATH_MAX ? opendir(path) : NULL;
    int found_prefix = -1;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        int prefix = prefix_length(entry->d_name, part, content);
        snprintf(path + start, sizeof path - start, "%s", entry->d_name);
        struct stat info;
        if (prefix < 0 || stat(path, &info) != 0 || S_ISDIR(info.st_mode))
            continue;
        if (found_prefix >= 0 &&
            (prefix != found_prefix || strncmp(found, path, start + (size_t)prefix) != 0))
            wni_fail(ctx, WN_ERROR_FILE,
                     "%s and %s are of different sets; keep one set a folder, or name the files "
                     "to wn_read_arrays",
                     found, path);
        if (found_prefix < 0 || strlen(path) < strlen(found) ||
            (strlen(path) == strlen(found) && strcmp(path, found) < 0))
            memcpy(found, path, strlen(path) + 1);
        found_prefix = prefix;
    }
    if (listing)
        closedir(listing);
    return found_prefix >= 0;
}

static bool find(wn_context *ctx, const char *folder, wn_mnist_part part, const char *content,
                 char *found)
{
    static const char *const places[] = {"", "raw/", "MNIST/raw/"};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        if (find_in(ctx, folder, places[i], part, content, found))
            return !ctx->status;
    struct stat info;
    bool is_folder = stat(folder, &info) == 0 && S_ISDIR(info.st_mode);
    wni_fail(ctx, WN_ERROR_FILE, "found no %s-%s-ubyte or .gz of it in %s%s; data/fetch gets MNIST",
             part == WN_TRAIN ? "train" : "t10k", content, folder,
             is_folder ? "" : ", which is not a folder");
    return false;
}

wn_dataset *wn_read_mnist(wn_context *ctx, const char *folder, wn_mnist_part part)
{
    if (!wni_ready(ctx, __func__))
        return NULL;
    char images[PATH_BYTES], labels[PATH_BYTES];
    if (!folder || !*folder || (part != WN_TRAIN && part != WN_TEST))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "give a folder, and WN_TRAIN or WN_TEST");
    else if (find(ctx, folder, part, "images-idx3", images) &&
             find(ctx, folder, part, "labels-idx1", labels))
        return read_pair(ctx, images, labels, true);
    return NULL;
}
