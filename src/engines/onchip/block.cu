/* A thread block trains a model that lies wholly in its shared memory, and makes thousands of steps
 * in one launch. Only barriers within the block separate the phases of a step:
 *
 *     working warps:  forward -> loss -> backward  \
 *                                                    ->  all warps: gradients and update
 *     the others:     fetch the next rows          /
 *
 * A block takes a chunk of up to 128 rows at a time (block_layers.cuh). Gradients are summed over
 * the chunks of a batch, and applied with the last (block_gradients.cuh).
 *
 * A grid of such blocks trains a model each. Or its blocks take turns at the chunks of one large
 * batch, each with a copy of the weights, and all-reduce their gradients (all_reduce.cuh). */
#include "engines/onchip/all_reduce.cuh"
#include "engines/onchip/block_gradients.cuh"
#include "engines/onchip/block_layers.cuh"

extern __shared__ __align__(16) float shared_floats[];

static __device__ void copy_floats(float *to, float *from, int count)
{
#pragma unroll 1
    for (int i = 4 * threadIdx.x; i < count; i += 4 * blockDim.x)
        float4_at(to + i) = float4_at(from + i);
}

/* The block's last threads bring in the next chunk, by double buffering, several lanes to a row. */
struct row_fetcher {
    const wni_onchip_run &run;
    const wni_onchip_rows from;
    const int rows = run.plan.rows, stride = run.plan.layers[0].stride;
    const int features = run.task.layers[0].inputs, target_width = run.task.target_width;
    const int lanes = 1 << run.plan.log_fetch_lanes, lane = threadIdx.x & (lanes - 1);
    const int row = (blockDim.x - 1 - threadIdx.x) >> run.plan.log_fetch_lanes;

    __device__ int *targets(const chunk &c) const
    {
        return reinterpret_cast<int *>(c.inputs + rows * stride) + row * (target_width + 2);
    }

    /* Leaves with chunk `c` where this row of the chunk at `place` in the list is stored. */
    __device__ void look_up(const chunk &c, unsigned place) const
    {
        if (row >= rows || lane > 0)
            return;
        int *to = targets(c) + target_width + 1;
        place += row;
        if (place < unsigned(from.count) && from.list)
            __pipeline_memcpy_async(to, from.list + place, 4);
        else
            *to = place < unsigned(from.count) ? int(place) : -1;
    }

    __device__ __forceinline__ void fetch(const chunk &into, const chunk &before) const
    {
        if (threadIdx.x == blockDim.x - 1)
            __pipeline_memcpy_async(
                &into.sizes(), run.steps + max(0, min(into.step, run.progress->steps - 1)), 16);
        const int64_t stored = row < rows ? targets(before)[target_width + 1] : -1;
        if (row < rows && lane == 0)
            targets(into)[target_width] = stored >= 0;
        if (stored < 0)
            return;
        float *inputs = into.inputs + row * stride;
        const float *numbers = static_cast<const float *>(from.inputs) + stored * features;
        const uint8_t *pixels = static_cast<const uint8_t *>(from.inputs) + stored * features;
        if (!from.pixels && rows_are_aligned(features, from.inputs)) {
#pragma unroll 1
            for (int i = 4 * lane; i < features; i += 4 * lanes)
                __pipeline_memcpy_async(inputs + i, numbers + i, 16);
        } else if (!from.pixels) {
#pragma unroll 1
            for (int i = lane; i < features; i += lanes)
                __pipeline_memcpy_async(inputs + i, numbers + i, 4);
        } else {
#pragma unroll 4
            for (int i = lane; i < features; i += lanes)
                inputs[i] = wni_brightness(__ldg(pixels + i));
        }
#pragma unroll 1
        for (int i = lane; i < target_width; i += lanes)
            __pipeline_memcpy_async(targets(into) + i, from.targets + stored * target_width + i, 4);
    }
};

/* Ends a step of several blocks. Returns false if any has diverged. */
static __device__ bool exchange_weights(const wni_onchip_run &run, wni_step_sizes sizes,
                                        bool diverged, float *shared)
{
    if (!all_reduce_and_update(run, run.plan.blocks, sizes, diverged,
                               &float4_at(shared + run.plan.exchange)))
        return false;
#pragma unroll 1
    for (int i = 4 * threadIdx.x, count = run.plan.parameters; i < count; i += 4 * blockDim.x)
        __pipeline_memcpy_async(shared + i, run.packed + i, 16);
    return true;
}

/* Makes the launch's steps, or goes through the validation rows. Returns how many steps it made. */
template <int WIDTH>
static __device__ __forceinline__ int make_steps(const wni_onchip_run &run, bool training,
                                                 int block, metric_sums &sums)
{
    const wni_onchip_plan &plan = run.plan;
    float *const shared = pinned(shared_floats);
    const block_layers<WIDTH> net = {run, shared, training};
    const int steps = training ? run.progress->steps : 1, first_row = block * net.rows;
    const int batch = training ? plan.listed_rows : run.validation.count;
    const int rows_between = plan.blocks * net.rows; /* a block's chunks */
    const int both_chunks = plan.chunks[0] + plan.chunks[1], jobs = plan.jobs,
              job_count = plan.job_count;
    enum { FETCHES = 1, PLAIN = 2, AT_ONCE = 4 };
    const int way =
        pinned((net.top() >= net.rows) * FETCHES |
               (training && plan.relu && plan.thin && net.last && !run.task.input_dropout) * PLAIN |
               (training && batch == net.rows && plan.moments) * AT_ONCE);
    const wni_onchip_rows &source = training ? run.progress->listed : run.validation;

    /* The loop's first round has no rows yet, and only fetches. */
    int present = plan.chunks[1];
    chunk now = {shared + present, -1, batch - 1};
    row_fetcher{run, source}.look_up(now, first_row);
#pragma unroll 1
    do {
        const bool ends_step = batch - now.first_row <= rows_between;
        const chunk next = {shared + both_chunks - present, now.step + ends_step,
                            ends_step ? first_row : now.first_row + rows_between};
        await_async_copies();
        __syncthreads();
        if (way & FETCHES) {
            const row_fetcher fetcher = {run, source};
            fetcher.fetch(next, now);
            fetcher.look_up(next, unsigned(next.step) * batch + next.first_row + rows_between);
        }
        if (now.step >= 0) {
            if ((way & (FETCHES | PLAIN)) == PLAIN)
                net.template pass<true>(now, sums);
            else if (!(way & FETCHES))
                net.template pass<false>(now, sums);

            const auto *job_list = reinterpret_cast<gradient_job *>(shared + jobs);
            updating_sink update = {run.task.rule, now.sizes().sizes, shared, shared + plan.moments,
                                    plan.parameters};
            if (way & AT_ONCE) {
                if (do_jobs(shared, job_list, job_count, present, net.rows, sums.diverged, update))
                    break;
            } else if (training) {
                const bool alone = plan.blocks == 1;
                update.moments = plan.moments ? update.moments : run.packed + plan.parameters;
                summing_sink sink = {update,
                                     plan.gradients
                                         ? shared + plan.gradients
                                         : run.running + block * job_count * WNI_JOB_SUMS,
                                     now.first_row == first_row, ends_step,
                                     alone ? nullptr : run.partials + block * plan.parameters};
                bool diverged =
                    do_jobs(shared, job_list, job_count, present, net.rows, sums.diverged, sink);
                if (alone ? diverged
                          : ends_step && !exchange_weights(run, update.sizes, diverged, shared))
                    break;
            }
        }
        now = next;
        present = both_chunks - present;
    } while (now.step < steps);
    await_async_copies();
    __syncthreads();
    return now.step;
}

template <int WIDTH>
static __global__ void __launch_bounds__(WNI_BLOCK_WARPS *WARP, 1)
    train_in_blocks(wni_onchip_launch launch)
{
    /* A launch for runs of another form may start at once. Each ends after the one before it. */
    pdl_trigger();
    const wni_onchip_run &run = launch.runs[blockIdx.x / launch.blocks];
    const wni_onchip_plan &plan = run.plan;
    const bool training = !launch.validating;
    if (training ? run.progress->steps : run.progress->epoch.steps && run.validation.count) {
        const int block = blockIdx.x % launch.blocks, parameters = plan.parameters;
        const int moments = !plan.moments ? 0 : (run.task.rule.adamw ? 2 : 1) * parameters;
#pragma unroll 1
        for (int i = 4 * threadIdx.x; i < plan.shared_bytes / 4; i += 4 * blockDim.x)
            float4_at(shared_floats + i) = {};
        __syncthreads();
        copy_floats(shared_floats, run.packed, parameters);
        copy_floats(shared_floats + plan.moments, run.packed + parameters, moments);
#pragma unroll 1
        for (int job = threadIdx.x; job < plan.job_count; job += blockDim.x)
            reinterpret_cast<gradient_job *>(shared_floats + plan.jobs)[job] =
                describe_job(run, job);

        metric_sums sums;
        int done = make_steps<WIDTH>(run, training, block, sums);
        if (training && launch.blocks == 1) {
            copy_floats(run.packed, shared_floats, parameters);
            copy_floats(run.packed + parameters, shared_floats + plan.moments, moments);
        }
        if (training && done < run.progress->steps && threadIdx.x == 0)
            run.progress->diverged = true;
        report(run, block, sums, done, shared_floats + plan.chunks[0]);
    }
    if (blockIdx.x == 0)
        pdl_wait();
}

WNI_LAUNCHER(wni_onchip_block_cuda)
{
    auto &launch = *static_cast<const wni_onchip_launch *>(arguments);
    auto kernel = launch.width == 32   ? train_in_blocks<32>
                  : launch.width == 64 ? train_in_blocks<64>
                                       : train_in_blocks<128>;
    int threads = launch.warps * WARP;
    allow_all_shared_memory(kernel);
    if (launch.blocks > 1)
        launch_cooperative(kernel, launch.blocks, threads, launch.shared_bytes, launch, machine);
    else if (launch.beside_previous)
        launch_dependent(kernel, launch.count, threads, launch.shared_bytes, launch, machine);
    else
        kernel<<<launch.count, threads, launch.shared_bytes, stream_of(machine)>>>(launch);
}
