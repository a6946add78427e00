/* warpnet inside a CUDA program. The program's own kernel simulates shots through the air, on its
 * own stream and into its own memory, and a network learns where they land as the samples come.
 * Nothing crosses to the host until the end.
 *
 * Then a kernel calls a network with no library at all: an ensemble that was exported as a header
 * (see surrogate_model/). Its spread shows where it has left the shots that it was trained on.
 * With --device cpu, loops stand in for the kernels. */
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "landing.h"
#include "support/cli.h"
#include "surrogate_model/shot.h"

constexpr int SHOTS = 1024;

/* A thread follows one shot. */
static __global__ void shoot_all(const float *shots, float *landings)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < SHOTS)
        shoot(shots + i * INPUTS, landings + i * OUTPUTS);
}

struct simulation {
    cudaStream_t stream; /* NULL on the CPU */
    float *landings;
};

static void simulate(const simulation &sim, const float *shots)
{
    if (shots && sim.stream)
        shoot_all<<<SHOTS / 32, 32, 0, sim.stream>>>(shots, sim.landings);
    for (int i = 0; shots && !sim.stream && i < SHOTS; i++)
        shoot(shots + i * INPUTS, sim.landings + i * OUTPUTS);
}

static void learn(cli *app, wn_context *ctx, const simulation &sim, int steps)
{
    wn_tensor *shots = wn_uniform(ctx, WN_SHAPE(SHOTS, INPUTS), -1, 1);
    wn_tensor *landings = wn_wrap(ctx, WN_SHAPE(SHOTS, OUTPUTS), WN_FLOAT32, sim.landings);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(INPUTS, 64, 64, OUTPUTS), WN_SILU);
    wn_adamw_options options = {};
    options.lr = 0.01f;
    wn_optimizer *adam = wn_adamw(wn_parameters(net), &options);

    /* A step learns from the shots just simulated, and draws the next. */
    wn_record_begin(ctx);
    wn_backward(wn_mse(wn_forward(net, shots), landings));
    wn_step(adam);
    wn_assign(shots, wn_uniform(ctx, wn_shape_of(shots), -1, 1));
    wn_recording *step = wn_record_end(ctx);

    for (int i = 0; i < steps && !wn_error(ctx); i++) {
        simulate(sim, static_cast<const float *>(wn_data(shots)));
        wn_set_lr(adam, options.lr * (1 - static_cast<float>(i) / steps));
        wn_replay(step);
    }
    wn_stats traffic = wn_stats_of(ctx);

    simulate(sim, static_cast<const float *>(wn_data(shots))); /* the network has not seen these */
    float misses[OUTPUTS] = {};
    wn_tensor *miss = wn_mean(wn_abs(wn_sub(wn_predict(net, shots), landings)), 0);
    if (wn_get(miss, misses, OUTPUTS))
        return;
    long long crossed = traffic.uploaded_bytes + traffic.downloaded_bytes;
    printf("learned from %lld shots on %s, with %lld bytes to or from the host and %lld waits\n"
           "on new shots it misses by %.2f m and %.3f s on average\n",
           1LL * steps * SHOTS, wn_device_name(ctx), crossed, static_cast<long long>(traffic.waits),
           50 * misses[0], 3 * misses[1]);
    cli_json_number(app, "range_error", 50 * misses[0]);
    cli_json_number(app, "time_error", 3 * misses[1]);
    cli_json_number(app, "host_bytes", crossed);
    cli_json_number(app, "waits", traffic.waits);
}

/* The exported ensemble's miss in range, and its own estimate of that, both in metres. */
static __host__ __device__ void judge(const float *shot, float *verdict)
{
    float truth[OUTPUTS], mean[OUTPUTS], spread[OUTPUTS];
    shoot(shot, truth);
    landing_predict_spread(shot, mean, spread);
    verdict[0] = 50 * fabsf(mean[0] - truth[0]);
    verdict[1] = 50 * spread[0];
}

/* A thread runs the whole ensemble for one shot. The threads of a warp read the same weight at the
 * same time, so one load serves them all. */
static __global__ void judge_all(const float *shots, float *verdicts)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < SHOTS)
        judge(shots + i * INPUTS, verdicts + i * 2);
}

static void judge_by_speed(cli *app, wn_context *ctx, const simulation &sim)
{
    cli_json_begin_array(app, "ensemble");
    for (int band = 0; band < 3; band++) { /* only the first is the range of its training */
        const float faster[INPUTS] = {2.0f * band, 0, 0};
        wn_tensor *shots = wn_add(wn_uniform(ctx, WN_SHAPE(SHOTS, INPUTS), -1, 1),
                                  wn_tensor_from(ctx, WN_SHAPE(INPUTS), faster));
        wn_tensor *verdicts = wn_empty(ctx, WN_SHAPE(SHOTS, 2), WN_FLOAT32);
        const float *from = static_cast<const float *>(wn_data(shots));
        float *to = static_cast<float *>(wn_mutable_data(verdicts)), mean[2];
        if (to && sim.stream)
            judge_all<<<SHOTS / 32, 32, 0, sim.stream>>>(from, to);
        for (int i = 0; to && !sim.stream && i < SHOTS; i++)
            judge(from + i * INPUTS, to + i * 2);
        if (wn_get(wn_mean(verdicts, 0), mean, 2))
            break;
        printf("at %d to %d m/s the exported ensemble misses by %.2f m, with a spread of %.2f m\n",
               15 + 30 * band, 45 + 30 * band, mean[0], mean[1]);
        cli_json_begin_object(app, NULL);
        cli_json_number(app, "range_error", mean[0]);
        cli_json_number(app, "spread", mean[1]);
        cli_json_end(app);
    }
    cli_json_end(app);
}

int main(int argc, char **argv)
{
    int steps = 2000;
    const flag flags[] = {flag_int("--steps", &steps, 1, "batches of 1024 shots to learn from")};
    cli app;
    if (!cli_parse(&app, argc, argv, "Learns a simulation as it runs.", flags, COUNT(flags)))
        return app.status;

    /* The program sets up its GPU as any CUDA program does, and then lends warpnet its stream. */
    simulation sim = {};
    const char *device = app.options.device ? app.options.device : "auto",
               *index = strchr(device, ':');
    const size_t bytes = SHOTS * OUTPUTS * sizeof(float);
    if (strcmp(device, "cpu") != 0 && cudaSetDevice(index ? atoi(index + 1) : 0) == cudaSuccess &&
        cudaStreamCreate(&sim.stream) == cudaSuccess) {
        cudaMalloc(&sim.landings, bytes);
        app.options.use_stream = true;
        app.options.stream = sim.stream;
    } else {
        sim.landings = static_cast<float *>(malloc(bytes));
    }

    wn_context *ctx = cli_open(&app);
    learn(&app, ctx, sim, steps);
    judge_by_speed(&app, ctx, sim);
    int status = cli_close(&app, ctx);
    if (sim.stream) {
        cudaFree(sim.landings);
        cudaStreamDestroy(sim.stream);
    } else {
        free(sim.landings);
    }
    return status;
}
