/* Lesson 8: a training step. The kernels of its second part are in training.cu. */
#include <math.h>

#include "tour.h"

GPU_STEP batches_on_one_stream(job j), batches_on_two_streams(job j);

enum { INPUTS = 784, HIDDEN = 128, CLASSES = 10, BATCH = 64, EPOCHS = 3 };

typedef struct {
    wn_fit_result fit;
    double launches;                 /* for each step */
    float weights[CLASSES * HIDDEN]; /* of the last layer */
} run;

/* Every run starts from the same seed, so it sees the same weights and batches on either device.
 * The task is to tell which of the first ten inputs is the largest. */
static run train(tour *t, const char *device, wn_engine engine)
{
    wn_context *ctx = wn_open(&(wn_open_options){.device = device, .seed = t->app.options.seed});
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(t->quick ? 2 * BATCH : 100 * BATCH, INPUTS), -1, 1);
    wn_dataset *data = wn_dataset_from(x, wn_argmax(wn_slice(x, 1, 0, CLASSES), 1));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(INPUTS, HIDDEN, CLASSES), WN_TANH);
    wn_optimizer *sgd =
        wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.02f, .momentum = 0.9f});

    int64_t launches = wn_stats_of(ctx).launches;
    wn_fit_options options = {.epochs = EPOCHS, .batch = BATCH, .engine = engine, .quiet = true};
    run r = {.fit = wn_fit(net, sgd, data, &options)};
    r.launches = (double)(wn_stats_of(ctx).launches - launches) / (double)r.fit.steps;
    if (!r.fit.status)
        wn_get(wn_parameters(net).items[2], r.weights, COUNT(r.weights));
    if (wn_close(ctx))
        cli_fail(&t->app, CLI_FAILURE, "training on %s failed", device);
    return r;
}

/* A run is right if it beats guessing, and ends with the weights of the reference. */
static void print_run(tour *t, const char *how, const run *r, const run *reference)
{
    double difference = 0, size = 0;
    for (int i = 0; i < COUNT(r->weights); i++) {
        difference += pow(r->weights[i] - reference->weights[i], 2);
        size += pow(reference->weights[i], 2);
    }
    result row = {.seconds = 1e-6 * r->fit.us_per_step, .error = sqrt(difference / size)};
    row.on_device = r != reference;
    row.right = r->fit.last.training.loss < log(CLASSES) && row.error < 1e-4;
    print_row(t, how, row);
}

static void compare_engines(tour *t)
{
    /* Each layer has a matmul forward and one for its weights; all but the first, one back. */
    pose(t, (problem){.flops = 2.0 * BATCH * (2 * INPUTS * HIDDEN + 3 * HIDDEN * CLASSES)});
    table(t, "One training step of a %d-%d-%d network on a batch of %d", INPUTS, HIDDEN, CLASSES,
          BATCH);
    const run reference = train(t, "cpu", WN_EAGER);
    print_run(t, "CPU, op by op", &reference, &reference);

    const char *names[] = {"GPU, op by op", "GPU, a recorded graph", "GPU, fused"};
    const wn_engine engines[] = {WN_EAGER, WN_RECORDED, WN_FASTEST};
    double launches[COUNT(engines)] = {0};
    for (int i = 0; i < COUNT(engines) && !stopped(t); i++) {
        if (!have_gpu_for(t, names[i]))
            continue;
        const run r = train(t, wn_device(t->ctx), engines[i]);
        launches[i] = r.launches;
        if (engines[i] == WN_FASTEST && r.fit.engine != WN_FUSED)
            print_not_run(t, names[i], r.fit.why_not_fused);
        else
            print_run(t, names[i], &r, &reference);
    }
    if (t->gpu && !stopped(t))
        printf("  Launches for each step: %.3g, %.3g and %.3g.\n", launches[0], launches[1],
               launches[2]);
}

static void solve_batches(job j, double *answer)
{
    for (int i = 0; i < j.n; i++)
        answer[i] = (double)j.a[i] + BATCH_WORK;
}

static void overlap_copies(tour *t)
{
    int n = t->quick ? 1 << 12 : 1 << 24;
    pose(t, (problem){.n = n, .shape = WN_SHAPE(n), .outputs = n, .solve = solve_batches});
    table(t, "Copy %s KiB to the device in batches, and work on each", show_count(n / 256).text);
    step batches = {.needs_gpu = true, .from = PINNED, .to = DEVICE};
    batches.run = CUDA(batches_on_one_stream);
    on_step(t, "one stream: copy, then work", batches);
    batches.run = CUDA(batches_on_two_streams);
    on_step(t, "two streams: copy during work", batches);
}

void training_lesson(tour *t)
{
    compare_engines(t);
    overlap_copies(t);
}
