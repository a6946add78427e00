/* Joining trained models into one. The layer is in the core; what their preprocessing says about
 * them is checked here. */
#include <stdlib.h>

#include "data/preprocessing.h"

/* The preprocessing that the models share, or NULL if none has any. */
static wni_preprocessing *shared_preprocessing(wn_context *ctx, wn_model *const *models, int count)
{
    wni_preprocessing *shared = NULL;
    for (int m = 0; m < count && wni_accept(ctx, models[m], &wni_model_kind) && models[m]; m++) {
        wni_preprocessing *own = models[m]->preprocessing;
        if (shared && own && own != shared && !wni_preprocessing_same(shared, own))
            wni_fail(ctx, WN_ERROR_ARGUMENT,
                     "model %d was trained on other columns, scaling or classes than those before "
                     "it; train all on one data set, or on its folds",
                     m);
        shared = shared ? shared : own;
    }
    return shared;
}

wn_model *wn_ensemble(wn_model *const *models, int count, wn_loss_kind loss)
{
    const wn_model *first = NULL;
    for (int m = 0; models && !first && m < count; m++)
        first = models[m];
    wn_context *ctx = wni_enter(__func__, first, &wni_model_kind);
    if (!ctx || !first)
        return NULL;
    if ((unsigned)loss > WN_BINARY_CROSS_ENTROPY)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_loss_kind", (int)loss);
    wni_preprocessing *p = shared_preprocessing(ctx, models, count);
    if (loss == WN_DEFAULT_LOSS && wni_preprocessing_classes(p))
        loss = WN_CROSS_ENTROPY;

    wni_begin(ctx);
    wni_layer layer = {.kind = WNI_ENSEMBLE,
                       .mean = loss == WN_CROSS_ENTROPY          ? WNI_MEAN_OF_SOFTMAX
                               : loss == WN_BINARY_CROSS_ENTROPY ? WNI_MEAN_OF_SIGMOID
                                                                 : WNI_MEAN_OF_OUTPUTS,
                       .members = wni_calloc(ctx, (size_t)count, sizeof(wn_model *)),
                       .member_count = count};
    for (int m = 0; layer.members && m < count; m++)
        layer.members[m] = wn_copy_model(models[m]);
    wn_model *joined = wni_model_new(ctx, first->input);
    if (joined && !wni_append(joined, layer))
        wni_preprocessing_share(joined, p);
    free(layer.members);
    return wni_end(ctx, joined);
}
