/* The work around a launch of steps. Staging packs the parameters, and does all that does not
 * depend on them for all steps at once: the shuffle, the step sizes, the losses' divisors.
 * Finishing unpacks them and keeps the books. In each kernel blockIdx.x is the run, and the blocks
 * along y share its work. */
#include "engines/onchip/run.h"
#include "nn/loss_lanes.cuh"

constexpr int THREADS = 256;

static __device__ int run_thread()
{
    return blockIdx.y * THREADS + threadIdx.x;
}

static __device__ int run_threads()
{
    return gridDim.y * THREADS;
}

/* The first threads move the parameters, so other slow work goes to the last. */
static __device__ int run_thread_from_end()
{
    return (gridDim.y - 1 - blockIdx.y) * THREADS + threadIdx.x;
}

/* Copies the first ARRAYS of the parameters and their moments into `packed`, or out of it. */
template <bool PACK, int ARRAYS>
static __device__ void move_parameters(const wni_onchip_run &run, float *packed)
{
    const int parameters = run.plan.parameters;
    for (int i = run_thread(), l = 0; i < parameters; i += run_threads()) {
        while (l + 1 < run.task.layer_count && i >= run.plan.layers[l + 1].start)
            l++;
        float *to[ARRAYS], values[ARRAYS]; /* all are loaded before the first is stored */
#pragma unroll
        for (int array = 0; array < ARRAYS; array++) {
            float *own = wni_unpacked(&run, l, i - run.plan.layers[l].start, array);
            float *copy = packed + array * parameters + i;
            to[array] = PACK ? copy : own;
            values[array] = !own ? 0 : PACK ? *own : *copy;
        }
#pragma unroll
        for (int array = 0; array < ARRAYS; array++)
            if (to[array])
                *to[array] = values[array];
    }
}

static __device__ int steps_to_make(const wni_onchip_run &run, const wni_onchip_launch &launch,
                                    const wni_state *state)
{
    if (state->halted || run.progress->diverged || run.progress->stopped)
        return 0;
    int64_t end = wni_min(launch.epoch * wni_epoch_steps(&run.task.order), run.last_step);
    return wni_min(wni_min(launch.steps, run.most_steps), end - run.task.clock->run_steps);
}

/* What a step's loss is divided by. Under class weights, a warp adds them up. */
static __device__ double weight_of_step(const wni_task &task, int64_t step)
{
    int64_t rows = wni_step_rows(&task.order, step);
    if (!task.loss.class_weights)
        return static_cast<double>(rows * task.target_width);
    double weight = 0;
    for (int64_t i = threadIdx.x % WARP; i < rows; i += WARP)
        weight += wni_class_weight(&task.loss, task.targets[wni_step_row(&task.order, step, i)]);
    return sum_of_lanes(weight);
}

static __global__ void __launch_bounds__(THREADS)
    stage(wni_onchip_launch launch, const wni_state *state)
{
    const wni_onchip_run &run = launch.runs[blockIdx.x];
    const wni_task &task = run.task;
    const wni_order order = task.order;
    int64_t first = task.clock->run_steps;
    int steps = steps_to_make(run, launch, state), listed = run.plan.listed_rows;
    int rows = steps ? (steps - 1) * order.batch + wni_step_rows(&order, first + steps - 1) : 0;
    if (run_thread_from_end() == THREADS - 1) {
        run.progress->steps = steps;
        run.progress->rows = rows;
        run.progress->listed = {task.inputs, task.targets, run.rows, steps * listed, task.pixels};
        run.progress->seed = run.seed ? run.seed : state->seed;
        if (!run.seed)
            run.progress->counter = state->counter;
    }
    if (!steps)
        return;
    move_parameters<true, 3>(run, run.packed);
    int lanes = task.loss.class_weights ? WARP : 1;
    for (int t = run_thread_from_end() / lanes; t < steps; t += run_threads() / lanes) {
        float scale = wni_mean_scale(weight_of_step(task, first + t));
        if (threadIdx.x % lanes == 0)
            run.steps[t] = {wni_step_sizes_of(&task.rule, task.clock, t), scale};
    }
    /* The steps are of one epoch, so their rows follow on from those of the first. */
    int32_t *const list = run.rows;
    const int batch = order.batch, more_steps = run_threads() / listed;
    for (int t = run_thread() / listed, row = run_thread() % listed; t < steps;) {
        int place = t * batch + row;
        int stored = wni_step_row(&order, first, min(place, rows - 1));
        list[t * listed + row] = row < batch && place < rows ? stored : -1;
        t += more_steps; /* with no division, which would be a third of the work */
        row += run_threads() - more_steps * listed;
        if (row >= listed)
            t++, row -= listed;
    }
}

static __global__ void __launch_bounds__(THREADS) finish(wni_onchip_launch launch, wni_state *state)
{
    pdl_wait();
    const wni_onchip_run &run = launch.runs[blockIdx.x];
    wni_onchip_progress &progress = *run.progress;
    if (!progress.steps)
        return;
    move_parameters<false, 3>(run, run.packed);
    if (run_thread_from_end() >= WARP)
        return;
    wni_accumulator sum = {};
    for (int block = threadIdx.x; block < run.plan.blocks; block += WARP)
        wni_accumulate(&sum, run.metrics[block]);
    sum = sum_of_warp(sum);
    if (threadIdx.x > 0)
        return;
    wni_accumulate(run.seed ? &progress.epoch.training : run.task.accumulator, sum);
    progress.epoch.steps += progress.done;
    if (progress.done)
        wni_clock_advance(&run.task.rule, run.task.clock, progress.done);
    progress.counter +=
        wni_min(progress.rows, progress.done * run.task.order.batch) * run.task.draws;
    if (!run.seed)
        state->counter = progress.counter;
    if (!run.seed && progress.diverged) { /* an error for the context, which may be cleared */
        wni_raise(state, WNI_FAULT_LOSS, 0, 0, 0);
        progress.diverged = false;
    }
}

static __global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ wni_onchip_run run)
{
    pdl_wait_and_trigger();
    move_parameters<true, 1>(run, run.packed);
}

/* ---- For many runs, what wn_fit does on the host for one. A block takes a run. ---- */

static __global__ void start_runs(wni_onchip_launch launch)
{
    const wni_onchip_run &run = launch.runs[blockIdx.x];
    run.task.clock->schedule = run.schedule;
    run.task.clock->run_steps = 0;
}

/* Returns whether the epoch is the best so far. */
static __device__ bool judge_epoch(const wni_onchip_run &run, int64_t number)
{
    wni_onchip_progress &progress = *run.progress;
    wni_onchip_epoch epoch = progress.epoch;
    progress.epoch = {};
    if (!epoch.steps || progress.diverged)
        return false;
    epoch.number = number;
    epoch.lr = run.task.clock->sizes.lr;
    for (int block = 0; run.validation.count && block < run.plan.blocks; block++)
        wni_accumulate(&epoch.validation, run.metrics[block]);
    double loss = epoch.validation.loss * wni_mean_scale(epoch.validation.weight);
    if ((progress.diverged = !isfinite(loss)))
        return false;
    progress.history[progress.epochs++ % WNI_ONCHIP_HISTORY] = epoch;
    if (!run.patience || epoch.steps < wni_epoch_steps(&run.task.order))
        return false;
    if (!progress.best_epoch || loss < progress.best_loss) {
        progress.best_epoch = number;
        progress.best_loss = loss;
    }
    progress.stopped = number - progress.best_epoch >= run.patience;
    return progress.best_epoch == number;
}

static __global__ void __launch_bounds__(THREADS) end_epoch(wni_onchip_launch launch)
{
    const wni_onchip_run &run = launch.runs[blockIdx.x];
    if (__syncthreads_or(threadIdx.x == 0 && judge_epoch(run, launch.epoch)))
        for (int i = threadIdx.x; i < run.plan.parameters; i += THREADS)
            run.best[i] = run.packed[i];
}

static __global__ void __launch_bounds__(THREADS) end_runs(wni_onchip_launch launch)
{
    const wni_onchip_run &run = launch.runs[blockIdx.x];
    if (run.progress->best_epoch && !run.progress->diverged)
        move_parameters<false, 1>(run, run.best);
    if (threadIdx.x == 0) {
        run.task.clock->schedule = {};
        run.task.clock->run_steps = 0;
    }
}

/* ---- Launchers ---- */

static const wni_onchip_launch &launch_of(const void *arguments)
{
    return *static_cast<const wni_onchip_launch *>(arguments);
}

/* Enough blocks for each run that all together fill the GPU. */
static dim3 shared_out(const wni_onchip_launch &launch, const wni_machine *machine)
{
    return dim3(launch.count, blocks_for(4 * machine->multiprocessors, launch.count));
}

WNI_LAUNCHER(wni_onchip_stage_cuda)
{
    auto &launch = launch_of(arguments);
    stage<<<shared_out(launch, machine), THREADS, 0, stream_of(machine)>>>(launch, machine->state);
}

WNI_LAUNCHER(wni_onchip_finish_cuda)
{
    auto &launch = launch_of(arguments);
    launch_dependent(finish, shared_out(launch, machine), THREADS, 0, launch, machine,
                     machine->state);
}

WNI_LAUNCHER(wni_onchip_pack_cuda)
{
    auto &run = static_cast<const wni_onchip_prediction *>(arguments)->run;
    launch_dependent(pack, dim3(1, blocks_for(run.plan.parameters, THREADS)), THREADS, 0, run,
                     machine);
}

WNI_LAUNCHER(wni_onchip_start_runs_cuda)
{
    auto &launch = launch_of(arguments);
    start_runs<<<launch.count, 1, 0, stream_of(machine)>>>(launch);
}

WNI_LAUNCHER(wni_onchip_end_epoch_cuda)
{
    auto &launch = launch_of(arguments);
    end_epoch<<<launch.count, THREADS, 0, stream_of(machine)>>>(launch);
}

WNI_LAUNCHER(wni_onchip_end_runs_cuda)
{
    auto &launch = launch_of(arguments);
    end_runs<<<launch.count, THREADS, 0, stream_of(machine)>>>(launch);
}
