/* What the suites of engines share: tasks, and ways to compare two trainings of one. */
#ifndef TESTS_TRAINEE_H
#define TESTS_TRAINEE_H

#include "support/support.h"

typedef struct {
    wn_shape widths;
    int64_t rows, batch;
    wn_activation activation, last_activation;
    wn_loss_kind loss;
    bool pixels, class_weights, adamw;
    float smoothing, input_dropout, dropout;
    wn_sgd_options sgd;
    wn_schedule schedule;
    bool small_gpu; /* holds the context to 48 KB of shared memory and 24 multiprocessors */
} task;

typedef struct {
    wn_model *model;
    wn_optimizer *optimizer;
    wn_dataset *data;
    wn_fit_options options;
} trainee;

#define WIDTHS(...)                                                                                \
    {                                                                                              \
        sizeof((int[]){__VA_ARGS__}) / sizeof(int),                                                \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

#define END(tasks) ((tasks) + sizeof(tasks) / sizeof *(tasks))

extern const task small_tasks[15];

/* The fused engine that train() allows, "persistent" at first, and the precision of the contexts
 * that assert_matches opens. A test that changes them must change them back. */
extern const char *engine_way;
extern wn_precision engine_precision;

trainee set_up(wn_context *c, const task *t, wn_engine engine);
wn_fit_result train(const trainee *it);
/* Compares how far each parameter has moved, which is a harder test than where it is. */
void assert_same_moves(const wn_model *a, const wn_model *b, const wn_model *start,
                       double tolerance);
/* Trains on two engines, and replaces `ctx`. Both start from a state with moments in it, and must
 * also leave the same random counter. */
void assert_matches(const task *t, wn_engine engine, wn_engine reference, int64_t epochs,
                    int64_t max_steps, double tolerance);

#endif
