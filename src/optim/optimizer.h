/* An optimizer, as the trainer and checkpoints see it. */
#ifndef WNI_OPTIMIZER_H
#define WNI_OPTIMIZER_H

#include "optim/update.h"
#include "tensor/tensor.h"

typedef struct {
    wn_tensor *parameter;
    wn_tensor *moments[2]; /* the first wni_moment_count of them */
} wni_tracked;

struct wn_optimizer {
    wni_object object;
    wni_update_rule rule;
    float clip_norm;   /* 0 for none */
    wni_buffer *clock; /* one wni_clock */
    wni_tracked *tracked;
    int count;
    bool mid_step; /* wn_fit is working out its gradients */
};

extern const wni_kind wni_optimizer_kind;

/* Puts later steps under a schedule, of which `done` steps are behind. */
void wni_start_run(wn_optimizer *optimizer, wni_schedule schedule, int64_t done);
/* Goes back to a constant rate, even while an error stands. */
void wni_end_run(wn_optimizer *optimizer);

#endif
