/* Augmentation. Images whose two channels hold each pixel's own coordinates show, once distorted,
 * exactly where every pixel came from. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

static const wn_augment_options everything = {
    .shift = 2, .rotation = 15, .stretch = 0.15f, .shear = 0.2f, .elastic = 1.5f};

static wn_tensor *coordinates(int rows, int height, int width)
{
    float *values = test_memory(sizeof(float) * rows * height * width * 2), *next = values;
    for (int i = 0; i < rows * height; i++)
        for (int x = 0; x < width; x++)
            *next++ = (float)x, *next++ = (float)(i % height);
    return wn_tensor_from(ctx, WN_SHAPE(rows, height, width, 2), values);
}

static wn_tensor *noise(wn_context *owner, wn_shape shape, wn_dtype dtype)
{
    return wn_cast(wn_integers(owner, shape, 0, 256), dtype);
}

TEST(no_distortion_gives_the_same_images)
{
    const wn_shape shapes[] = {WN_SHAPE(3, 28, 28), WN_SHAPE(2, 33, 70, 3), WN_SHAPE(5, 1, 1)};
    for (int i = 0; i < 6; i++) {
        wn_tensor *images = noise(ctx, shapes[i / 2], i % 2 ? WN_UINT8 : WN_FLOAT32);
        wn_tensor *copy = wn_augment(images, NULL);
        assert_int_equal(wn_dtype_of(copy), wn_dtype_of(images));
        assert_near(relative_error(copy, images), 0, 0);
    }
    assert_int_equal(wn_count(wn_augment(wn_zeros(ctx, WN_SHAPE(0, 4, 4)), &everything)), 0);
}

enum { ROWS = 300, SIDE = 21, CENTRE = SIDE / 2 };

/* The affine map of one image, read off around its centre: shift, step right, step down. */
typedef struct {
    double shift[2], right[2], down[2];
} map;

static const map *maps_of(wn_augment_options options)
{
    const double *values = values_of(wn_augment(coordinates(ROWS, SIDE, SIDE), &options));
    map *maps = test_memory(ROWS * sizeof *maps);
    for (int64_t i = 0; i < ROWS; i++)
        for (int axis = 0; axis < 2; axis++) {
            const double *at = values + ((i * SIDE + CENTRE) * SIDE + CENTRE) * 2 + axis;
            maps[i].shift[axis] = at[0] - CENTRE;
            maps[i].right[axis] = at[2] - at[0];
            maps[i].down[axis] = at[2 * (int64_t)SIDE] - at[0];
        }
    return maps;
}

/* Asserts that ROWS amounts look uniform from -limit to limit. */
static void assert_spread(const double *amounts, double limit)
{
    double sum = 0, squares = 0, most = 0;
    for (int i = 0; i < ROWS; i++)
        sum += amounts[i], squares += amounts[i] * amounts[i], most = fmax(most, fabs(amounts[i]));
    assert_near(sum / ROWS / limit, 0, 0.12);
    assert_near(sqrt(3 * squares / ROWS) / limit, 1, 0.1);
    assert_near(most / limit, 0.99, 0.0101);
}

TEST(each_affine_amount_fills_its_range_and_changes_nothing_else)
{
    const map *shifted = maps_of((wn_augment_options){.shift = 3});
    const map *turned = maps_of((wn_augment_options){.rotation = 40});
    const map *stretched = maps_of((wn_augment_options){.stretch = 0.25f});
    const map *sheared = maps_of((wn_augment_options){.shear = 0.5f});
    double amounts[6][ROWS];
    for (int i = 0; i < ROWS; i++) {
        amounts[0][i] = shifted[i].shift[0] / 3;
        amounts[1][i] = shifted[i].shift[1] / 3;
        assert_near(shifted[i].right[0] * shifted[i].down[1], 1, 1e-5);
        amounts[2][i] = atan2(turned[i].right[1], turned[i].right[0]) * 45 / atan(1) / 40;
        assert_near(hypot(turned[i].right[0], turned[i].right[1]), 1, 1e-5);
        assert_near(turned[i].down[0], -turned[i].right[1], 1e-5);
        assert_near(turned[i].down[1], turned[i].right[0], 1e-5);
        assert_near(hypot(turned[i].shift[0], turned[i].shift[1]), 0, 1e-5);
        amounts[3][i] = (1 / stretched[i].right[0] - 1) / 0.25;
        amounts[4][i] = (1 / stretched[i].down[1] - 1) / 0.25;
        assert_near(hypot(stretched[i].right[1], stretched[i].down[0]), 0, 1e-5);
        amounts[5][i] = sheared[i].down[0] / 0.5;
        assert_near(hypot(sheared[i].right[0] - 1, sheared[i].right[1]), 0, 1e-5);
    }
    for (int k = 0; k < 6; k++)
        assert_spread(amounts[k], 1);
}

TEST(the_elastic_field_has_its_size_and_is_smooth_across_tiles)
{
    enum { COUNT = 40, HEIGHT = 75, WIDTH = 107, MARGIN = 4 }; /* which the edge cannot reach */
    const float spacings[] = {2, 6.5f};
    for (int k = 0; k < 2; k++) {
        wn_augment_options options = {.elastic = 1, .spacing = spacings[k]};
        const double *values = values_of(wn_augment(coordinates(COUNT, HEIGHT, WIDTH), &options));
        double squares = 0, product = 0, points = 0, bend = 0;
        for (int64_t i = 0; i < COUNT; i++)
            for (int y = MARGIN + 1; y < HEIGHT - MARGIN - 1; y++)
                for (int x = MARGIN + 1; x < WIDTH - MARGIN - 1; x++, points++) {
                    const int64_t line = 2 * (int64_t)WIDTH;
                    const double *at = values + (i * HEIGHT + y) * line + 2 * (int64_t)x;
                    squares += pow(at[0] - x, 2) + pow(at[1] - y, 2);
                    product += (at[0] - x) * (at[1] - y);
                    bend = fmax(bend, fabs(at[-2] - 2 * at[0] + at[2]));
                    bend = fmax(bend, fabs(at[-line] - 2 * at[0] + at[line]));
                }
        assert_near(sqrt(squares / points / 2), 1, 0.04);
        assert_near(product / points, 0, 0.05);
        /* A spline bends no more than its knots, which lie within 3.62. */
        assert_true(bend < 4 * 3.62 / pow(spacings[k], 2));
    }
}

TEST(pixels_are_the_rounded_floats_and_the_edge_is_repeated)
{
    wn_tensor *floats = wn_augment(noise(ctx, WN_SHAPE(9, 28, 28), WN_FLOAT32), &everything);
    const double *exact = values_of(floats);
    reopen_with((wn_open_options){.seed = 1});
    const double *bytes =
        values_of(wn_augment(noise(ctx, WN_SHAPE(9, 28, 28), WN_UINT8), &everything));
    for (int i = 0; i < 9 * 28 * 28; i++)
        assert_near(bytes[i], exact[i], 0.5001);
    wn_tensor *grey = wn_full(ctx, WN_SHAPE(9, 5, 7), 0.25f);
    wn_augment_options wild = {30000, 180, 0.9f, 10, 30000, 2};
    assert_near(relative_error(wn_augment(grey, &wild), grey), 0, 0);
}

TEST(the_gpu_and_the_cpu_distort_alike_and_each_replay_afresh)
{
    wn_context *cpu = open_with((wn_open_options){.device = "cpu", .seed = 1});
    wn_shape shape = WN_SHAPE(3300, 34, 33); /* more tiles than a grid has warps */
    shape.dims[0] = on_gpu() ? shape.dims[0] : 20;
    wn_tensor *mine = noise(ctx, shape, WN_FLOAT32), *theirs = noise(cpu, shape, WN_FLOAT32);
    wn_record_begin(ctx);
    wn_tensor *distorted = wn_augment(mine, &everything);
    wn_recording *recording = wn_record_end(ctx);
    wn_replay(recording);
    wn_tensor *first = wn_copy(distorted);
    assert_near(relative_error(first, wn_augment(theirs, &everything)), 0, 1e-5);
    wn_replay(recording);
    assert_near(relative_error(distorted, wn_augment(theirs, &everything)), 0, 1e-5);
    assert_true(relative_error(distorted, first) > 0.2);
    wn_close(cpu);
}

TEST(bad_images_and_options_are_refused)
{
    wn_tensor *images = wn_zeros(ctx, WN_SHAPE(2, 4, 4));
    assert_null(wn_augment(NULL, NULL));
    assert_null(wn_augment(wn_zeros(ctx, WN_SHAPE(2, 16)), NULL));
    assert_error(WN_ERROR_SHAPE, "cannot augment [2, 16]; reshape it");
    assert_null(wn_augment(wn_zeros(ctx, WN_SHAPE(1, 1, 40000)), NULL));
    assert_error(WN_ERROR_SHAPE, "sides of at most 32768");
    assert_null(wn_augment(wn_cast(images, WN_INT32), NULL));
    assert_error(WN_ERROR_ARGUMENT, "images to augment");
    const wn_augment_options bad[] = {{.shift = -1},       {.rotation = 181}, {.stretch = 1},
                                      {.shear = INFINITY}, {.elastic = NAN},  {.spacing = 1}};
    const char *names[] = {"shift", "rotation", "stretch", "shear", "elastic", "spacing"};
    for (int i = 0; i < 6; i++) {
        assert_null(wn_augment(images, &bad[i]));
        assert_error(WN_ERROR_ARGUMENT, names[i]);
    }
}

/* ---- In wn_fit ---- */

enum { EPOCHS = 3 };

typedef struct {
    double losses[EPOCHS];
    wn_stats stats;
} history;

static bool note_loss(const wn_epoch *epoch, void *user)
{
    ((history *)user)->losses[epoch->number - 1] = epoch->training.loss;
    return true;
}

static history train(wn_augment_options augment, wn_engine engine, float lr)
{
    reopen_with((wn_open_options){.seed = 1});
    wn_tensor *images = noise(ctx, WN_SHAPE(150, 8, 8), WN_UINT8), *before = wn_copy(images);
    wn_dataset *data = wn_dataset_from(images, wn_integers(ctx, WN_SHAPE(150), 0, 3));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(64, 16, 3), WN_TANH);
    wn_optimizer *sgd = wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = lr});
    history h = {0};
    wn_fit(net, sgd, data,
           &(wn_fit_options){.epochs = EPOCHS,
                             .augment = augment,
                             .engine = engine,
                             .on_epoch = note_loss,
                             .user = &h,
                             .quiet = true});
    h.stats = wn_stats_of(ctx);
    assert_near(relative_error(images, before), 0, 0);
    return h;
}

TEST(every_engine_trains_on_the_same_distorted_images)
{
    history eager = train(everything, WN_EAGER, 0.1f);
    history recorded = train(everything, WN_RECORDED, 0.1f);
    history fastest = train(everything, WN_FASTEST, 0.1f);
    history again = train(everything, WN_FASTEST, 0.1f);
    for (int i = 0; i < EPOCHS; i++) {
        assert_near(recorded.losses[i], eager.losses[i], 1e-5);
        assert_near(fastest.losses[i], eager.losses[i], 1e-5);
        assert_near(again.losses[i], fastest.losses[i], 0);
    }
}

TEST(each_epoch_is_fresh_for_one_launch_and_no_wait)
{
    /* With a rate this small, only the images can change the loss. */
    history plain = train((wn_augment_options){0}, WN_RECORDED, 1e-20f);
    history distorted = train(everything, WN_RECORDED, 1e-20f);
    for (int i = 1; i < EPOCHS; i++) {
        assert_near(plain.losses[i], plain.losses[i - 1], 1e-6);
        assert_true(fabs(distorted.losses[i] - distorted.losses[i - 1]) > 1e-5);
    }
    assert_int_equal(distorted.stats.waits, plain.stats.waits);
    assert_int_equal(distorted.stats.downloads, plain.stats.downloads);
    assert_in_range(distorted.stats.launches - plain.stats.launches, EPOCHS, EPOCHS + 1);
}

TEST(fit_refuses_to_augment_a_table)
{
    wn_tensor *x = wn_zeros(ctx, WN_SHAPE(4, 9));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(9, 9), WN_TANH);
    wn_fit(net, wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 1}), wn_dataset_from(x, x),
           &(wn_fit_options){.epochs = 1, .augment = {.shift = 1}, .quiet = true});
    assert_error(WN_ERROR_SHAPE, "wn_fit: cannot augment [4, 9]");
}
