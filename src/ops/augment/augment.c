/* wn_augment: its checks and its CPU code. The formulas are in distort.h. */
#include "ops/augment/augment.h"
#include "ops/augment/distort.h"
#include "runtime/parallel.h"

enum { MAX_SIDE = 1 << 15, GRAIN = 4 };

static void distort_tile(wni_distort_args a, int64_t number)
{
    wni_point knots[WNI_KNOTS * WNI_KNOTS], across[WNI_KNOTS][WNI_TILE], sources[WNI_TILE];
    wni_tile t = wni_tile_of(&a, number);
    wni_affine map = wni_draw_affine(&a, a.key, t.image);
    for (int k = 0; k < t.knots_across * t.knots_down; k++)
        knots[k] = wni_draw_knot(&a, a.key, &t, k);
    for (int row = 0; row < t.knots_down; row++)
        for (int x = 0; x < t.width; x++)
            across[row][x] = wni_spline_across(&t, knots, row, x);
    for (int y = 0; y < t.height; y++) {
        for (int x = 0; x < t.width; x++) /* on its own, this loop is vectorised */
            sources[x] = wni_source(&a, &t, &map, across, x, y);
        for (int x = 0; x < t.width; x++)
            wni_resample(&a, &t, x, y, sources[x]);
    }
}

static void distort_tiles(const void *arguments, const wni_machine *machine, int64_t first,
                          int64_t end)
{
    (void)machine;
    for (int64_t i = first; i < end; i++)
        distort_tile(*(const wni_distort_args *)arguments, i);
}

static void distort_cpu(const void *arguments, const wni_machine *machine)
{
    wni_distort_args a = *(const wni_distort_args *)arguments;
    if (a.draws_key)
        a.key = wni_key_of(wni_philox(machine->state->seed, 0, wni_claim(machine->state, 1)));
    wni_parallel_for(machine, wni_tile_count(&a), GRAIN, distort_tiles, &a);
}

static const wni_kernel distort_kernel = {"augment", sizeof(wni_distort_args), distort_cpu,
                                          WNI_CUDA(wni_distort_cuda)};

static void launch(wn_tensor *result, const wn_tensor *images, wni_distort_args a)
{
    if (!result || !images->count)
        return;
    const int64_t *dims = images->shape.dims;
    a.rows = dims[0];
    a.height = (int)dims[1];
    a.width = (int)dims[2];
    a.channels = images->shape.rank == 4 ? (int)dims[3] : 1;
    a.pixels = images->dtype == WN_UINT8;
    if (a.limits.spacing == 0)
        a.limits.spacing = fmaxf(2, (float)wni_max(a.height, a.width) / 4);
    a.images = wni_read(images);
    a.result = wni_write(result);
    wni_launch_declared(images->object.ctx, &distort_kernel, &a, WNI_AT(a.images), WNI_AT(a.result),
                        a.draws_key ? WNI_DRAWS : 0);
}

bool wni_distorts(const wn_augment_options *o)
{
    return o->shift != 0 || o->rotation != 0 || o->stretch != 0 || o->shear != 0 || o->elastic != 0;
}

static void expect_within(wn_context *ctx, const char *name, float value, float least, float most)
{
    if (value != 0 && !(value >= least && value <= most))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the augmentation's %s is %g; give %g to %g", name, value,
                 least, most);
}

bool wni_can_augment(const wn_tensor *images, const wn_augment_options *o)
{
    wn_context *ctx = images->object.ctx;
    const wn_shape *shape = &images->shape;
    if (images->dtype != WN_UINT8)
        wni_expect_dtype(images, WN_FLOAT32, "images to augment");
    if (shape->rank != 3 && shape->rank != 4)
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "cannot augment %s; reshape it to [rows, height, width] or [rows, height, width, "
                 "channels]",
                 wni_show(shape).text);
    else if (wni_max(shape->dims[1], shape->dims[2]) > MAX_SIDE ||
             (images->count && images->count / shape->dims[0] > INT32_MAX))
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "cannot augment %s; an image has sides of at most %d, and under 2^31 values",
                 wni_show(shape).text, MAX_SIDE);
    expect_within(ctx, "shift", o->shift, 0, MAX_SIDE);
    expect_within(ctx, "rotation", o->rotation, 0, 180);
    expect_within(ctx, "stretch", o->stretch, 0, 0.9f);
    expect_within(ctx, "shear", o->shear, 0, 10);
    expect_within(ctx, "elastic", o->elastic, 0, MAX_SIDE);
    expect_within(ctx, "spacing", o->spacing, 2, MAX_SIDE);
    return !ctx->status;
}

void wni_augment_epoch(wn_tensor *result, const wn_tensor *images,
                       const wn_augment_options *options, uint64_t key, int64_t epoch)
{
    /* Subsequence 1 of the key shuffles the rows. */
    launch(result, images,
           (wni_distort_args){*options, .key = wni_key_of(wni_philox(key, 2, (uint64_t)epoch))});
}

wn_tensor *wn_augment(const wn_tensor *images, const wn_augment_options *options)
{
    wn_context *ctx = WNI_OPERANDS(__func__, images);
    wni_distort_args a = {.limits = options ? *options : (wn_augment_options){0},
                          .draws_key = true};
    if (!ctx || !wni_can_augment(images, &a.limits))
        return NULL;
    wn_tensor *result = wni_empty(ctx, images->shape, images->dtype);
    launch(result, images, a);
    return ctx->status ? NULL : result;
}
