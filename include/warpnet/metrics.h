/* The measures that people judge a model by, as scikit-learn defines them. */
#ifndef WARPNET_METRICS_H
#define WARPNET_METRICS_H

#include "tensor.h"

WN_BEGIN_API

/* NaN stands for what does not apply, such as the AUC of rows that are all of one class. If an
 * output is NaN, so is every score. */
typedef struct {
    int64_t rows;
    /* For class labels. */
    double accuracy, log_loss;
    /* Of two classes, these are the second's. Of more, they are the mean over the classes that
     * occur, each against the rest. */
    double auc, f1, precision, recall;
    /* For numbers, in the units of the file that they were read from. The RMSE and the MAE are over
     * all targets, and R^2 is the mean of each one's. */
    double rmse, mae, r2;
} wn_scores;

/* Runs the model on all rows, with no dropout, and waits. Float32 targets count as numbers, even
 * those of a binary cross-entropy. */
wn_scores wn_score(const wn_model *model, const wn_dataset *data);
/* The same for outputs that you have, as from wn_predict: float32 [rows, logits or targets]. */
wn_scores wn_score_outputs(const wn_tensor *outputs, const wn_dataset *data);

/* For wn_loss_options.class_weights: weights that give every class the same total. */
wn_tensor *wn_balanced_weights(const wn_dataset *data);

WN_END_API

#endif
