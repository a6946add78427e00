/* A data set that lists another's rows acts as a copy of those rows would. */
#include "support/support.h"

enum { ROWS = 103 };

static wn_dataset *numbered_rows(void)
{
    wn_tensor *numbers = wn_cast(wn_arange(ctx, ROWS), WN_FLOAT32);
    return wn_dataset_from(numbers, wn_neg(numbers));
}

static wn_tensor *list(int count, const int32_t *numbers)
{
    return wn_tensor_from_int32(ctx, WN_SHAPE(count), numbers);
}

TEST(a_subset_has_the_listed_rows_and_may_be_of_a_subset)
{
    wn_tensor *rows = list(4, (int32_t[]){7, 102, 7, 0});
    wn_dataset *subset = wn_subset(numbered_rows(), rows);
    wn_assign(rows, list(4, (int32_t[]){1, 1, 1, 1}));
    assert_int_equal(wn_rows(subset), 4);
    assert_values(wn_inputs(subset), 0, 7, 102, 7, 0);
    assert_values(wn_targets(wn_subset(subset, list(2, (int32_t[]){3, 1}))), 0, 0, -102);
    wn_dataset *split = wn_split(subset, &(wn_split_options){0.25, .tail = true});
    assert_values(wn_inputs(split), 0, 7, 102, 7);
    assert_values(wn_inputs(wn_validation(split)), 0, 0);
}

TEST(folds_hold_each_row_out_once)
{
    wn_dataset *data = numbered_rows();
    int held[ROWS] = {0}, trained[ROWS] = {0};
    for (int k = 0; k < 5; k++) {
        const wn_dataset *fold = wn_fold(data, k, NULL), *rest = wn_validation(fold);
        assert_in_range(wn_rows(rest), 20, 21);
        const double *in = values_of(wn_inputs(fold)), *out = values_of(wn_inputs(rest));
        assert_true(out[19] - out[0] > 20);
        for (int i = 0; i < wn_rows(fold); i++)
            trained[(int)in[i]]++;
        for (int i = 0; i < wn_rows(rest); i++)
            held[(int)out[i]]++;
    }
    for (int i = 0; i < ROWS; i++)
        assert_true(held[i] == 1 && trained[i] == 4);
    wn_dataset *fold = wn_fold(data, 1, &(wn_fold_options){50, .in_order = true});
    assert_values(wn_inputs(wn_validation(fold)), 0, 2, 3);
    assert_true(relative_error(wn_inputs(wn_fold(data, 0, &(wn_fold_options){.seed = 9})),
                               wn_inputs(wn_fold(data, 0, NULL))) > 0);
}

TEST(stratified_folds_share_out_a_rare_class)
{
    wn_tensor *numbers = wn_cast(wn_arange(ctx, ROWS), WN_FLOAT32);
    wn_tensor *rare = wn_cast(wn_div_scalar(numbers, ROWS - 10.5f), WN_INT32); /* the last ten */
    wn_dataset *data = wn_dataset_from(numbers, rare);
    for (int k = 0; k < 5; k++) {
        const wn_dataset *rest =
            wn_validation(wn_fold(data, k, &(wn_fold_options){.stratified = true}));
        assert_near(wn_item(wn_sum(wn_cast(wn_targets(rest), WN_FLOAT32), WN_ALL)), 2, 0);
    }
}

TEST(indices_for_an_embedding_train_like_other_inputs)
{
    wn_tensor *words = wn_integers(ctx, WN_SHAPE(ROWS), 0, 4);
    wn_dataset *data = wn_fold(wn_dataset_from(words, words), 0, NULL);
    wn_model *model = wn_sequential(ctx, 1);
    wn_append_embedding(model, 4, 8);
    wn_append_flatten(model);
    wn_append_dense(model, 4);
    wn_run run = {model, wn_adamw(wn_parameters(model), &(wn_adamw_options){.lr = 0.05f}), data,
                  .options = {.epochs = 10, .validation = wn_validation(data)}};
    wn_fit_many(&run, 1, NULL);
    assert_near(run.score.accuracy, 1, 0);
    wn_evaluate(wn_mlp(ctx, WN_SHAPE(1, 4), WN_RELU), data, NULL);
    assert_error(WN_ERROR_ARGUMENT, "must be float32, not int32");
}

TEST(subsets_and_folds_refuse_rows_that_are_not_there)
{
    wn_dataset *data = numbered_rows();
    assert_null(wn_subset(data, list(2, (int32_t[]){0, ROWS})));
    assert_error(WN_ERROR_VALUE, "103 at position 1 is not one of the 103 rows");
    assert_null(wn_subset(data, wn_integers(ctx, WN_SHAPE(0), 0, 1)));
    assert_error(WN_ERROR_SHAPE, "give a list");
    assert_null(wn_subset(data, wn_zeros(ctx, WN_SHAPE(2))));
    assert_error(WN_ERROR_ARGUMENT, "row numbers");
    assert_null(wn_fold(data, 5, NULL));
    assert_error(WN_ERROR_ARGUMENT, "give 0 to 4");
    assert_null(wn_fold(data, 0, &(wn_fold_options){.folds = ROWS + 1}));
    assert_error(WN_ERROR_ARGUMENT, "104 folds of 103 rows");
}

static wn_model *trained_copy(const wn_model *start, const wn_dataset *data, wn_fit_options fit)
{
    wn_model *model = wn_copy_model(start);
    fit.epochs = 2, fit.batch = 16, fit.quiet = true, fit.seed = 77;
    wn_fit(model, wn_adamw(wn_parameters(model), &(wn_adamw_options){.lr = 0.01f}), data, &fit);
    return model;
}

static wn_model *model_with_dropout(void)
{
    wn_model *model = wn_sequential(ctx, 16);
    wn_append_dense(model, 8);
    wn_append_dropout(model, 0.2f);
    wn_append_dense(model, 3);
    return model;
}

TEST(training_and_measuring_on_a_subset_is_as_on_a_copy)
{
    wn_tensor *labels = wn_integers(ctx, WN_SHAPE(ROWS), 0, 3);
    wn_assign(wn_slice(labels, 0, 0, 1), list(1, (int32_t[]){-1})); /* in no subset */
    wn_dataset *all = wn_dataset_from(wn_uniform(ctx, WN_SHAPE(ROWS, 4, 4), 0, 1), labels);
    wn_dataset *subset = wn_subset(all, wn_integers(ctx, WN_SHAPE(150), 1, ROWS));
    wn_dataset *copy = wn_dataset_from(wn_inputs(subset), wn_targets(subset));
    wn_model *start = model_with_dropout();
    for (int i = 0; i < 4; i++) {
        wn_fit_options way = {.engine = i == 1 ? WN_EAGER : WN_FASTEST,
                              .in_order = i == 2,
                              .augment.shift = i == 3 ? 1 : 0};
        wn_model *a = trained_copy(start, subset, way), *b = trained_copy(start, copy, way);
        assert_near(relative_error(wn_parameters(a).items[0], wn_parameters(b).items[0]), 0, 0);
    }
    wn_evaluate_options in_parts = {.batch = 64};
    assert_near(wn_evaluate(start, subset, &in_parts).loss,
                wn_evaluate(start, copy, &in_parts).loss, 1e-6);
    assert_near(relative_error(wn_confusion(start, subset), wn_confusion(start, copy)), 0, 0);
    trained_copy(start, wn_subset(all, list(2, (int32_t[]){5, 0})), (wn_fit_options){0});
    assert_error(WN_ERROR_VALUE, "label -1 in row 1");
}

static bool draw_a_number(const wn_epoch *epoch, void *user)
{
    (void)epoch;
    *(double *)user = wn_item(wn_uniform(ctx, WN_SCALAR, 0, 1));
    return true;
}

TEST(a_run_with_a_seed_neither_uses_nor_moves_the_random_numbers_of_the_context)
{
    double drawn[2];
    wn_tensor *weights[2];
    wn_context *first = NULL;
    for (int i = 0; i < 2; i++) {
        wn_dataset *data = wn_dataset_from(wn_uniform(ctx, WN_SHAPE(ROWS, 16), 0, 1),
                                           wn_integers(ctx, WN_SHAPE(ROWS), 0, 3));
        wn_fit_options fit = {.on_epoch = i ? draw_a_number : NULL, .user = &drawn[i]};
        weights[i] = wn_parameters(trained_copy(model_with_dropout(), data, fit)).items[0];
        for (int epoch = 0; !i && epoch < 2; epoch++)
            draw_a_number(NULL, &drawn[i]);
        if (!i) {
            first = ctx;
            ctx = open_with((wn_open_options){.seed = 1});
        }
    }
    assert_near(drawn[0], drawn[1], 0);
    assert_near(relative_error(weights[0], weights[1]), 0, 0);
    assert_int_equal(wn_close(first), 0);
}
