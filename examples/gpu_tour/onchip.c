/* Lesson 9: training tiny networks on chip. The kernels are in onchip.cu.
 *
 * A network has two square layers with tanh between them, and learns by SGD to add 1 to each of its
 * inputs. The job's a holds the batches, b gives the first weights, and n counts the models, which
 * differ in their learning rates. A model's result is its output for the last batch's first row. */
#include <math.h>

#include "tour.h"

GPU_STEP train_by_launches(job j), train_with_barriers(job j), train_in_shared_memory(job j),
    train_with_padding(job j), train_with_4_rows_a_thread(job j);

enum { SQUARE = WIDTH * WIDTH, LAST_BATCH = (TRAINING_STEPS - 1) * WIDTH, MODELS = 132 };

typedef struct {
    double weights[WIDTH][WIDTH], biases[WIDTH];
} layer;

static void forward(const layer *l, const double *in, double *out)
{
    for (int i = 0; i < WIDTH; i++) {
        double sum = l->biases[i];
        for (int k = 0; k < WIDTH; k++)
            sum += l->weights[i][k] * in[k];
        out[i] = sum;
    }
}

static void update(layer *l, const double *in, const double *gradient, double rate)
{
    for (int i = 0; i < WIDTH; i++) {
        l->biases[i] -= rate * gradient[i];
        for (int k = 0; k < WIDTH; k++)
            l->weights[i][k] -= rate * gradient[i] * in[k];
    }
}

static void train_one(job j, double rate, double *answer)
{
    layer layers[2] = {0};
    for (int i = 0; i < 2 * SQUARE; i++)
        layers[i / SQUARE].weights[i / WIDTH % WIDTH][i % WIDTH] = FIRST_WEIGHT(j.b[i]);
    for (int batch = 0; batch < TRAINING_STEPS; batch++) {
        const layer first = layers[0], second = layers[1]; /* as they were before this step */
        for (int row = 0; row < WIDTH; row++) {
            double x[WIDTH], h[WIDTH], y[WIDTH], dy[WIDTH], dh[WIDTH] = {0};
            for (int k = 0; k < WIDTH; k++)
                x[k] = j.a[(batch * WIDTH + row) * WIDTH + k];
            forward(&first, x, h);
            for (int k = 0; k < WIDTH; k++)
                h[k] = tanh(h[k]);
            forward(&second, h, y);
            for (int i = 0; i < WIDTH; i++) {
                answer[i] = row == 0 ? y[i] : answer[i];
                dy[i] = 2 * (y[i] - (x[i] + 1)) / SQUARE;
                for (int k = 0; k < WIDTH; k++)
                    dh[k] += dy[i] * second.weights[i][k] * (1 - h[k] * h[k]);
            }
            update(&layers[0], x, dh, rate);
            update(&layers[1], h, dy, rate);
        }
    }
}

static void solve(job j, double *answer)
{
#pragma omp parallel for
    for (int model = 0; model < j.n; model++)
        train_one(j, LEARNING_RATE(model), answer + (size_t)model * WIDTH);
}

static void train_on_the_cpu(job j)
{
    double answer[WIDTH];
    train_one(j, LEARNING_RATE(0), answer);
    for (int i = 0; i < WIDTH; i++)
        j.out[i] = (float)answer[i];
}

static wn_run run_of(wn_context *ctx, const wn_dataset *data, const float *b, int model)
{
    wn_model *net = wn_mlp(ctx, WN_SHAPE(WIDTH, WIDTH, WIDTH), WN_TANH);
    wn_tensors parameters = wn_parameters(net);
    for (int p = 0; p < parameters.count; p++) { /* weights and biases in turn */
        float values[SQUARE] = {0};
        for (int i = 0; i < SQUARE && p % 2 == 0; i++)
            values[i] = FIRST_WEIGHT(b[p / 2 * SQUARE + i]);
        wn_set(parameters.items[p], values, wn_count(parameters.items[p]));
    }
    wn_optimizer *sgd = wn_sgd(parameters, &(wn_sgd_options){.lr = LEARNING_RATE(model)});
    return (wn_run){net, sgd, data, .options = {.epochs = 1, .batch = WIDTH, .in_order = true}};
}

/* The second of two calls is timed, since the first also loads the kernels. */
static void on_warpnet_many(tour *t)
{
    if (stopped(t))
        return;
    wn_context *ctx = t->ctx;
    job j = job_in(t, RAM, RAM);
    wn_scope_begin(ctx);
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(LAST_BATCH, WIDTH), j.a);
    wn_tensor *last = wn_tensor_from(ctx, WN_SHAPE(1, WIDTH), j.a + (size_t)LAST_BATCH * WIDTH);
    wn_dataset *data = wn_dataset_from(x, wn_add(x, wn_ones(ctx, WN_SCALAR)));
    wn_run runs[MODELS] = {0};
    result r = {.on_device = t->gpu != NULL};
    for (int call = 0; call < 2; call++) {
        for (int model = 0; model < j.n; model++)
            runs[model] = run_of(ctx, data, j.b, model);
        wn_wait(ctx);
        double start = cli_seconds();
        wn_fit_many(runs, j.n, NULL);
        r.seconds = cli_seconds() - start;
    }
    for (int model = 0; model < j.n; model++)
        wn_get(wn_predict(runs[model].model, last), j.out + (size_t)model * WIDTH, WIDTH);
    wn_scope_end(ctx);
    check(t, &r);
    print_row(t, "warpnet, wn_fit_many", r);
}

static void pose_models(tour *t, int count)
{
    pose(t, (problem){.n = count,
                      .shape = WN_SHAPE(TRAINING_STEPS, WIDTH, WIDTH),
                      .has_b = true,
                      .outputs = (int64_t)count * WIDTH,
                      .solve = solve,
                      .flops = 5 * 2.0 * SQUARE * WIDTH * TRAINING_STEPS * count, /* five matmuls */
                      .tolerance = 1e-4});
    table(t, "Train %d network%s of %d-%d-%d for %d steps", count, count > 1 ? "s" : "", WIDTH,
          WIDTH, WIDTH, TRAINING_STEPS);
}

void onchip_lesson(tour *t)
{
    pose_models(t, 1);
    on_cpu(t, "CPU, a row at a time, in float64", train_on_the_cpu);
    on_gpu(t, "GPU, a launch for each phase", CUDA(train_by_launches));
    on_gpu(t, "GPU, one launch, with barriers", CUDA(train_with_barriers));
    on_gpu(t, "GPU, the model in shared memory", CUDA(train_in_shared_memory));
    on_gpu(t, "GPU, rows padded to 33", CUDA(train_with_padding));
    on_gpu(t, "GPU, 4 rows a thread", CUDA(train_with_4_rows_a_thread));
    on_warpnet_many(t);

    pose_models(t, t->quick ? 3 : MODELS);
    on_gpu(t, "GPU, a block for each model", CUDA(train_with_4_rows_a_thread));
    on_warpnet_many(t);
}
