/* What a lesson is written with. It poses a problem, and then names the steps that solve it. Each
 * step is run, timed, checked against the answer and printed as one row of a table. */
#ifndef TOUR_H
#define TOUR_H

#include "harness/gpu.h"
#include "job.h"
#include "support/cli.h"

/* Names a GPU step, in builds that have it. */
#ifdef TOUR_HAVE_CUDA
#define CUDA(step) step
#else
#define CUDA(step) NULL
#endif

typedef struct {
    int n;          /* for the job */
    wn_shape shape; /* of an input */
    bool has_b;
    int64_t outputs;
    void (*solve)(job j, double *answer);
    double bytes, flops; /* what any solution must move or compute; the table rates one of them */
    /* The inputs are small whole numbers, which floats add exactly in any order, so a step must be
     * exactly right. With a tolerance, they are fractions and this relative error passes. */
    double tolerance;
} problem;

typedef struct {
    void (*run)(job j);
    bool needs_gpu;
    place from, to; /* where the job's inputs and its output lie */
    bool once;      /* only the first run counts */
    bool wait;      /* for the GPU after each run, and not only after many */
} step;

typedef struct {
    cli app;
    wn_context *ctx;
    const gpu *gpu;   /* or NULL */
    char no_gpu[128]; /* why not */
    bool quick;       /* small sizes and no repeats */
    const char *lesson;

    /* The table that is open. */
    problem problem;
    char title[128];
    float *arrays[PLACES][3], *scratch;
    double *answer, baseline;
} tour;

/* Frees the problem before, makes this one's inputs and solves it. */
void pose(tour *t, problem p);
/* The problem's arrays in two places. */
job job_in(tour *t, place from, place to);

/* Starts a table, whose first row is the baseline of its speed-ups. */
__attribute__((format(printf, 2, 3))) void table(tour *t, const char *title, ...);
void on_cpu(tour *t, const char *name, void (*run)(job j));
void on_gpu(tour *t, const char *name, void (*run)(job j));
void on_step(tour *t, const char *name, step s);
/* Runs on the tour's device, which is the CPU if there is no GPU. */
void on_warpnet(tour *t, const char *name, wn_tensor *(*op)(const wn_tensor *, const wn_tensor *));

/* ---- For lessons that lay out rows of their own ---- */

typedef struct {
    double seconds, error;
    bool right, on_device;
    launch_shape grid;
} result;

result measure(tour *t, step s);
/* Compares the output in RAM with the answer. A NaN counts as an infinite error. */
void check(const tour *t, result *r);
void print_row(tour *t, const char *name, result r);
void print_not_run(tour *t, const char *name, const char *why);
/* True if the GPU is there; else it prints the row that says why the step did not run. */
bool have_gpu_for(tour *t, const char *name);
/* Prints nothing but notes the row for --json, and fails the tour if the result is wrong. */
void note_row(tour *t, const char *name, result r);
/* Whether a failure has ended the tour. */
bool stopped(const tour *t);

typedef struct {
    char text[32];
} label;

label show_time(double seconds);
label show_count(int64_t count); /* 1,000,000 */

void device_lesson(tour *t);
void dataflow_lesson(tour *t);
void vector_add_lesson(tour *t);
void matrix_add_lesson(tour *t);
void matmul_lesson(tour *t);
void reduce_lesson(tour *t);
void scan_lesson(tour *t);
void training_lesson(tour *t);
void onchip_lesson(tour *t);

#endif
