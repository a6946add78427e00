/* wn_search, on problems whose best error is known. */
#include <math.h>

#include "support/support.h"

/* y jumps at two places of x0, which has an outlier in each 100 rows; x1 is a flag. */
static wn_dataset *stairs(int rows)
{
    const double *u = values_of(wn_uniform(ctx, WN_SHAPE(rows, 2), 0, 1));
    float *x = test_memory(sizeof *x * 2 * rows), *y = test_memory(sizeof *y * rows);
    for (int64_t i = 0; i < rows; i++) {
        x[2 * i] = i % 100 ? (float)(1000 + 50 * u[2 * i]) : 1e6f;
        x[2 * i + 1] = (float)(u[2 * i + 1] > 0.5);
        y[i] = (float)(x[2 * i] > 1020 && x[2 * i] < 1030) - x[2 * i + 1];
    }
    return wn_dataset_from(wn_tensor_from(ctx, WN_SHAPE(rows, 2), x),
                           wn_tensor_from(ctx, WN_SHAPE(rows), y));
}

static const wn_search_options brief = {.folds = 2, .settings = 3, .epochs = 12, .quiet = true};

TEST(the_model_takes_raw_inputs_and_scores_as_promised)
{
    wn_search_result found = wn_search(stairs(800), &brief);
    assert_true(found.settings == 3 && found.cross_validated.rows == 800);
    assert_true(found.cross_validated.r2 > 0.85);
    wn_save(found.model, scratch_path("model"));
    assert_near(wn_score(wn_load(ctx, scratch_path("model")), stairs(2000)).r2,
                found.cross_validated.r2, 0.06);
}

TEST(random_labels_are_not_predicted_and_a_seed_repeats)
{
    double losses[2];
    for (int i = 0; i < 2; i++) {
        reopen_with((wn_open_options){.seed = 5, .threads = 1 + 2 * i});
        wn_tensor *x = wn_normal(ctx, WN_SHAPE(300, 10), 0, 1);
        wn_dataset *data = wn_dataset_from(x, wn_integers(ctx, WN_SHAPE(300), 0, 3));
        losses[i] = wn_search(data, &brief).cross_validated.log_loss;
    }
    assert_near(losses[0], log(3), 0.03);
    assert_near(losses[1], losses[0], 0);
}

static bool has_turns_left(void *turns)
{
    return --*(_Atomic int *)turns >= 0;
}

TEST(a_search_can_be_stopped_or_refused)
{
    _Atomic int turns = on_gpu() ? 1 : 200; /* a GPU asks once for many runs */
    wn_search_options options = {.settings = 500,
                                 .epochs = 2,
                                 .quiet = true,
                                 .go_on = has_turns_left,
                                 .user = (void *)&turns};
    wn_search_result found = wn_search(stairs(50), &options);
    assert_true(found.model && found.settings < 500);
    assert_null(wn_search(stairs(50), &options).model);
    assert_error(WN_ERROR_STATE, "stopped before any setting was trained");
    assert_null(wn_search(stairs(4), NULL).model);
    assert_error(WN_ERROR_ARGUMENT, "cannot make 5 folds of 4 rows");
    wn_search(stairs(50), &(wn_search_options){.epochs = INT64_MAX, .quiet = true});
    assert_error(WN_ERROR_ARGUMENT, "at most 2^31 - 1 epochs");
    wn_tensor *zeros = wn_integers(ctx, WN_SHAPE(50), 0, 1);
    wn_search(wn_dataset_from(wn_inputs(stairs(50)), zeros), &brief);
    assert_error(WN_ERROR_VALUE, "two or more classes");
}
