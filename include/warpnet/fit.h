/* Training a model on a data set, and measuring it. Inside an epoch the host only queues work. */
#ifndef WARPNET_FIT_H
#define WARPNET_FIT_H

#include "augment.h"
#include "loss.h"

WN_BEGIN_API

/* NaN stands for what was not measured. */
typedef struct {
    double loss;     /* the mean over all rows */
    double accuracy; /* 0 to 1, under either cross-entropy */
} wn_metrics;

typedef struct {
    int64_t batch; /* rows at a time; it changes only the memory needed. Default: up to 4096 */
    wn_loss_options loss;
} wn_evaluate_options;

/* The loss and accuracy over all rows, with no dropout and no tape. */
wn_metrics wn_evaluate(const wn_model *model, const wn_dataset *data,
                       const wn_evaluate_options *options);

/* For class labels: float32 [classes, classes], where [i, j] counts the rows of class i that the
 * model takes for class j. */
wn_tensor *wn_confusion(const wn_model *model, const wn_dataset *data);

/* How the optimizer's rate is scaled at each step of a run, after any warm-up. */
typedef enum {
    WN_CONSTANT,
    WN_COSINE,    /* half a cosine wave, from 1 to 0 at the end of the last epoch */
    WN_STEP_DECAY /* times `decay` after every `decay_epochs` */
} wn_schedule;

/* How a step runs. All do the same training, within rounding. */
typedef enum {
    WN_FASTEST,  /* the fused engine where it applies and pays, else a recording */
    WN_FUSED,    /* many steps in one kernel; an error where that does not apply */
    WN_RECORDED, /* the layers' ops, recorded once and replayed */
    WN_EAGER     /* op by op */
} wn_engine;

const char *wn_engine_name(wn_engine engine); /* "fastest", "fused", "recorded" or "eager" */

typedef struct {
    int64_t number;      /* from 1 */
    wn_metrics training; /* of the batches, as they were trained on */
    wn_metrics validation;
    float lr;       /* of its last step */
    int64_t steps;  /* that it made */
    double seconds; /* that they took */
} wn_epoch;

typedef struct {
    int64_t epochs; /* required */
    int64_t batch;  /* default 32; an epoch's last batch may be shorter */
    wn_loss_options loss;
    const wn_dataset *validation; /* evaluated after each epoch */
    bool in_order;                /* do not shuffle the rows each epoch */
    wn_augment_options augment;   /* each epoch trains on a fresh distorted copy of the images */

    wn_schedule schedule;
    int64_t warmup_steps; /* the rate first rises in a line over this many steps */
    int64_t decay_epochs; /* required by WN_STEP_DECAY */
    float decay;          /* default 0.1 */

    /* A file that is written after each epoch, and when the run stops without an error. If it
     * exists, the run goes on from it, to the same bits as if it had never stopped. A file of
     * another run (other layers, data, seed or options) is an error, and is left as it is. */
    const char *checkpoint;
    double checkpoint_seconds; /* skip an epoch's write if the last is more recent than this */

    /* Stop once this many epochs in a row have not lowered the validation loss. However the run
     * ends, short of an error, all that it trains then gets back the values of its best epoch. */
    int64_t patience;
    int64_t max_steps; /* stop once the run has made this many; the schedule stays as it is */
    /* Called after each epoch, but not one that max_steps cuts short. Returns whether to go on. */
    bool (*on_epoch)(const wn_epoch *epoch, void *user);
    void *user;
    bool quiet; /* else a bar on a terminal, or a line an epoch, goes to stderr */
    wn_engine engine;
    /* If not zero, the run's shuffles, distortions and dropout come from this alone, and the
     * context's random numbers are left as they were. */
    uint64_t seed;
    bool keep_best; /* end with the best epoch's values, as with patience, but never stop early */
    /* An epoch's line adds the validation set's wn_score: AUC, F1 and recall for class labels, or
     * RMSE, MAE and R^2 where the outputs estimate numeric targets. */
    bool show_scores;
} wn_fit_options;

typedef struct {
    wn_status status;
    wn_engine engine;          /* the one that ran */
    const char *why_not_fused; /* "" if it was; a string constant */
    wn_epoch last;
    int64_t best_epoch; /* the one whose weights `patience` or `keep_best` restored, else 0 */
    int64_t steps;      /* that this call made */
    double seconds;     /* of all steps, without validation and callbacks */
    double us_per_step; /* in the median epoch; the first counts only if it is alone */
} wn_fit_result;

/* Trains the optimizer's parameters, starting from cleared gradients. */
wn_fit_result wn_fit(wn_model *model, wn_optimizer *optimizer, const wn_dataset *data,
                     const wn_fit_options *options);

typedef struct {
    int64_t count;
    const wn_epoch *epochs;
} wn_history;

/* The epochs that the model's latest wn_fit ran. The list lasts until the model trains again. */
wn_history wn_history_of(const wn_model *model);
/* The same as a CSV file with a header. What was not measured is an empty cell. */
wn_status wn_write_history(const wn_model *model, const char *path);

WN_END_API

#endif
