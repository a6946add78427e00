/* warpnet inside a CUDA program. The program's own kernel simulates shots through the air, on its
 * own stream and into its own memory, and a network learns where they land as the samples come.
 * Nothing crosses to the host until the end. With --device cpu, a loop stands in for the kernel. */
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/cli.h"

constexpr int INPUTS = 3, OUTPUTS = 2, SHOTS = 1024;

/* From a speed, an angle and a drag, each scaled to [-1, 1], to the range in units of 50 m and the
 * time of flight in units of 3 s. Drag that grows with the square of speed has no closed form. */
static __host__ __device__ void shoot(const float *shot, float *landing)
{
    const float dt = 0.02f, gravity = 9.81f;
    float speed = 30 + 15 * shot[0], angle = 0.8f + 0.5f * shot[1], drag = 0.011f + 0.01f * shot[2];
    float x = 0, y = 0, vx = speed * cosf(angle), vy = speed * sinf(angle), time = 0;
    for (; y >= 0; time += dt) {
        float braking = drag * sqrtf(vx * vx + vy * vy);
        vx -= dt * braking * vx;
        vy -= dt * (braking * vy + gravity);
        x += dt * vx;
        y += dt * vy;
    }
    float late = y / vy; /* the last step went below the ground */
    landing[0] = (x - late * vx) / 50;
    landing[1] = (time - late) / 3;
}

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
    int status = cli_close(&app, ctx);
    if (sim.stream) {
        cudaFree(sim.landings);
        cudaStreamDestroy(sim.stream);
    } else {
        free(sim.landings);
    }
    return status;
}
