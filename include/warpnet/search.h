/* From a data set to a good model in one call. docs/data.md has the method and its results. */
#ifndef WARPNET_SEARCH_H
#define WARPNET_SEARCH_H

#include "metrics.h"

WN_BEGIN_API

typedef struct {
    int folds;                      /* default 5 */
    int settings;                   /* to try; by default, as many as the device can afford */
    int64_t epochs;                 /* of each run; default by the number of rows */
    const wn_tensor *class_weights; /* as in wn_loss_options, also for choosing */
    bool quiet;                     /* else progress and a table of what won go to stderr */
    /* As in wn_fit_many_options. After a false, it chooses among the settings that have been
     * trained on all folds; if none has, that is an error. */
    bool (*go_on)(void *user);
    void *user;
} wn_search_options;

typedef struct {
    wn_model *model; /* NULL after an error */
    /* Of each row by the networks that held it out. The same rows chose the epochs and the
     * settings, so new rows will score a little worse. */
    wn_scores cross_validated;
    int settings; /* that were tried */
    int networks; /* in the model */
} wn_search_result;

/* Trains small MLPs with many settings on all folds, by wn_fit_many, and joins the best in one
 * ensemble, which has the data set's preprocessing. It does not look at wn_validation's rows. It
 * scales a table's inputs itself; numeric targets should be of about unit size, as wn_read_table
 * makes them. Its folds and weights come from the context's seed. */
wn_search_result wn_search(const wn_dataset *data, const wn_search_options *options);

WN_END_API

#endif
