/* One line of workloads.txt, and the data, models and optimizers that it stands for. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <warpnet.h>

typedef struct {
    const char *label;
    wn_shape widths;
    int64_t batch, rows, models;
    bool mnist;
    char kind[16];
} workload;

/* A label is a name in the table, or a line's other six fields with slashes between them. Options
 * may follow, each after a colon. Returns why it is none, or NULL. */
const char *parse_workload(workload *w, const char *label, const char *table);
bool has_option(const workload *w, const char *option);
bool is_kind(const workload *w, const char *kind);

/* `mnist` is the whole training set, if the workload needs it. */
wn_dataset *data_of(wn_context *ctx, const workload *w, const wn_dataset *mnist, int64_t rows);
/* A fresh model with its optimizer. */
wn_run run_of(wn_context *ctx, const workload *w, const wn_dataset *data, int64_t epochs);

#endif
