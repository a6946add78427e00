/* Scores, against values that are worked out here from their definitions. */
#include <math.h>

#include "support/disk.h"

static wn_dataset *labelled(const int32_t *labels, int rows)
{
    return wn_dataset_from(wn_zeros(ctx, WN_SHAPE(rows, 1)),
                           wn_tensor_from_int32(ctx, WN_SHAPE(rows), labels));
}

static wn_scores scores_of(const float *chances, const int32_t *labels, int rows, int classes)
{
    wn_tensor *logits = wn_log(wn_tensor_from(ctx, WN_SHAPE(rows, classes), chances));
    return wn_score_outputs(wn_add_scalar(logits, 3), labelled(labels, rows));
}

TEST(two_classes_are_judged_by_the_second)
{
    const float chances[] = {.9f, .1f, .6f, .4f, .3f, .7f, .6f, .4f, .2f, .8f, .8f, .2f};
    wn_scores s = scores_of(chances, (int32_t[]){0, 0, 0, 1, 1, 1}, 6, 2);
    assert_near(s.accuracy, 0.5, 0);
    assert_near(s.log_loss, -log(.9 * .6 * .3 * .4 * .8 * .2) / 6, 1e-6);
    assert_near(s.auc, (1.5 + 3 + 1) / 9, 1e-12); /* one pair is a tie */
    assert_near(s.precision, 1 / 2.0, 1e-12);
    assert_near(s.recall, 1 / 3.0, 1e-12);
    assert_near(s.f1, 0.4, 1e-12);
    assert_true(s.rows == 6 && isnan(s.rmse));
    assert_true(isnan(scores_of(chances, (int32_t[]){1, 1}, 2, 2).auc));
    wn_tensor *sure = wn_tensor_from(ctx, WN_SHAPE(2, 2), (float[]){0, 50, 0, 200});
    s = wn_score_outputs(sure, labelled((int32_t[]){0, 1}, 2));
    assert_true(s.auc == 1 && s.log_loss == 25);
}

TEST(more_classes_are_averaged_over_those_that_occur)
{
    const float chances[] = {.6f, .2f,  .1f,  .1f, .3f, .5f, .1f, .1f,
                             .4f, .45f, .05f, .1f, .1f, .1f, .7f, .1f};
    wn_scores s = scores_of(chances, (int32_t[]){0, 0, 1, 2}, 4, 4);
    assert_near(s.recall, (0.5 + 1 + 1) / 3, 1e-12);
    assert_near(s.precision, (1 + 0.5 + 1) / 3, 1e-12);
    assert_near(s.f1, (2 / 3.0 + 2 / 3.0 + 1) / 3, 1e-12);
    assert_near(s.auc, (0.75 + 2 / 3.0 + 1) / 3, 1e-12);
    assert_true(isnan(scores_of(chances, (int32_t[]){4}, 1, 4).accuracy));
    assert_error(WN_ERROR_VALUE, "row 0 has label 4");
}

TEST(numbers_are_judged_in_the_units_of_the_file)
{
    wn_dataset *data = wn_read_table(ctx, put_text("t.csv", "x,y\n1,100\n2,300\n"), NULL);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    wn_set(wn_parameters(net).items[0], (float[]){0.7f}, 1); /* it answers 140 and 280 */
    wn_set(wn_parameters(net).items[1], (float[]){0.1f}, 1);
    wn_scores s = wn_score(net, data);
    assert_near(s.rmse, sqrt((1600 + 400) / 2.0), 1e-4);
    assert_near(s.mae, 30, 1e-4);
    assert_near(s.r2, 0.9, 1e-6);
    assert_true(isnan(s.accuracy));
    wn_score(wn_mlp(ctx, WN_SHAPE(1, 3), WN_RELU), data);
    assert_error(WN_ERROR_SHAPE, "a column for each target");
}

TEST(balanced_weights_give_each_class_the_same_total)
{
    assert_values(wn_balanced_weights(labelled((int32_t[]){0, 0, 0, 1, 2, 2}, 6)), 1e-6, 2 / 3.0, 2,
                  1);
}

TEST(outputs_that_are_nan_get_no_score)
{
    const float chances[] = {.9f, .1f, NAN, NAN, NAN, NAN};
    wn_scores s = scores_of(chances, (int32_t[]){1, 0, 0}, 3, 2);
    assert_true(s.rows == 3 && isnan(s.auc) && isnan(s.accuracy) && isnan(s.f1));
}

TEST(images_with_their_axes_in_another_order_are_refused)
{
    wn_model *net = wn_sequential_shaped(ctx, WN_SHAPE(4, 4, 3));
    wn_append_flatten(net);
    wn_append_dense(net, 2);
    wn_tensor *channels_first = wn_ones(ctx, WN_SHAPE(5, 3, 4, 4));
    wn_score(net, wn_dataset_from(channels_first, wn_integers(ctx, WN_SHAPE(5), 0, 2)));
    assert_error(WN_ERROR_SHAPE, "(height, width, channels)");
}

TEST(scoring_a_wide_model_takes_no_more_memory_than_evaluating_it)
{
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 1 << 14, 1), WN_RELU);
    wn_tensor *x = wn_ones(ctx, WN_SHAPE(3000, 1));
    wn_dataset *data = wn_dataset_from(x, x);
    double loss = wn_evaluate(net, data, NULL).loss;
    int64_t peak = wn_stats_of(ctx).peak_bytes;
    assert_near(wn_score(net, data).rmse, sqrt(loss), 1e-4);
    assert_in_range(wn_stats_of(ctx).peak_bytes, peak, peak + (1 << 25));
}

TEST(a_model_whose_rows_of_outputs_have_several_axes_is_scored)
{
    wn_model *net = wn_sequential_shaped(ctx, WN_SHAPE(3, 3, 1));
    wn_append_conv2d(net, 2, 3, NULL);
    wn_dataset *data = wn_dataset_from(wn_normal(ctx, WN_SHAPE(9, 3, 3, 1), 0, 1),
                                       wn_integers(ctx, WN_SHAPE(9), 0, 2));
    assert_near(wn_score(net, data).log_loss, wn_evaluate(net, data, NULL).loss, 1e-6);
    assert_values(wn_sum(wn_confusion(net, data), WN_ALL), 0, 9);
}
